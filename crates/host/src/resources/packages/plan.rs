//! Decides which packages to install, move to another version, hold and release. No I/O.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::installed::{Installed, is_of};
use super::{Family, Packages};
use crate::apply::applied_state::AppliedState;
use crate::{Action, Change, Cost, Subject};

#[derive(Debug, Default)]
pub struct PackagePlan {
    pub requests: Vec<InstallRequest>,
    pub holds: BTreeSet<String>,
    pub lifts: BTreeSet<String>,
    /// Holds of ours that are neither wanted nor there.
    pub lapsed: BTreeSet<String>,
}

/// A package to install.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct InstallRequest {
    pub name: String,
    /// The version that is there now.
    pub from: Option<String>,
    pub version: Option<String>,
    pub is_of_family: bool,
    /// The package stays as it is if the family's new release has no such package.
    pub may_be_gone: bool,
}

impl InstallRequest {
    /// The very version that was asked for, else the newest that starts with it.
    pub fn choose(&self, offered: &[String]) -> Result<String> {
        let (name, wanted) = (&self.name, self.version.as_deref().unwrap_or_default());
        let exact = offered.iter().find(|version| *version == wanted);
        match exact.or_else(|| offered.iter().find(|version| is_of(version, wanted))) {
            Some(version) => Ok(version.clone()),
            None if offered.is_empty() => bail!("no repository has {name}"),
            None => bail!(
                "no repository has {name} {wanted}, only {}; ask for one of those in the cluster file",
                offered.join(", ")
            ),
        }
    }
}

impl PackagePlan {
    pub fn of(wanted: &Packages, installed: &Installed, applied: &AppliedState) -> Result<Self> {
        let mut requests = Vec::new();
        for name in wanted.names.iter().filter(|name| !installed.has(name)) {
            requests.push(InstallRequest {
                name: name.clone(),
                version: wanted.versions.get(name).cloned(),
                ..InstallRequest::default()
            });
        }
        for (name, version) in &wanted.versions {
            let found = installed.all.get(name);
            requests.extend(
                found
                    .filter(|package| !is_of(&package.version, version))
                    .map(|package| InstallRequest {
                        name: name.clone(),
                        from: Some(package.version.clone()),
                        version: Some(version.clone()),
                        ..InstallRequest::default()
                    }),
            );
        }
        let mut held: BTreeSet<&String> =
            wanted.holds.iter().chain(wanted.versions.keys()).collect();
        if let Some(family) = &wanted.family {
            refuse_other_origin(family, applied)?;
            let members = keep_together(family, installed, &mut requests);
            held.extend(members.into_iter().filter(|_| family.is_held));
        }
        let is_theirs = |name: &str| installed.is_held(name) && !applied.held.contains(name);
        if let Some(InstallRequest { name, .. }) =
            requests.iter().find(|request| is_theirs(&request.name))
        {
            bail!(
                "{name} must change its version, but somebody else holds it here; release that hold with apt-mark or dnf versionlock"
            );
        }
        let unwanted = applied.held.iter().filter(|name| !held.contains(name));
        let (lifts, lapsed) = unwanted.cloned().partition(|name| installed.is_held(name));
        held.retain(|name| {
            installed
                .all
                .get(*name)
                .is_some_and(|package| !package.is_held)
        });
        Ok(Self {
            requests,
            holds: held.into_iter().cloned().collect(),
            lifts,
            lapsed,
        })
    }

    pub fn moves_family(&self) -> bool {
        let mut requests = self.requests.iter();
        requests.any(|request| request.is_of_family && request.from.is_some())
    }

    pub fn change(&self, applied: &AppliedState) -> Option<Change> {
        let (missing, moving): (Vec<_>, Vec<_>) = self
            .requests
            .iter()
            .partition(|request| request.from.is_none());
        let list = |names: Vec<&str>| Some(names.join(", ")).filter(|list| !list.is_empty());
        let moves = moving
            .iter()
            .filter(|request| !request.may_be_gone)
            .filter_map(|request| {
                let (from, to) = (request.from.as_ref()?, request.version.as_ref()?);
                Some(format!("{} from {from} to {to}", request.name))
            });
        let holds = [("hold", &self.holds), ("unhold", &self.lifts)].map(|(verb, names)| {
            list(names.iter().map(String::as_str).collect()).map(|names| format!("{verb} {names}"))
        });
        let details: Vec<String> = moves.chain(holds.into_iter().flatten()).collect();
        let change = match list(
            missing
                .iter()
                .map(|request| request.name.as_str())
                .collect(),
        ) {
            Some(names) => Change::new(Action::Add, Subject::Packages(Some(names))),
            None if details.is_empty() => return None,
            None => Change::new(Action::Change, Subject::Packages(None)),
        };
        let drift = missing
            .iter()
            .any(|request| applied.packages.contains(&request.name))
            || !self.holds.is_disjoint(&applied.held);
        let cost = match self.moves_family() {
            true => Cost::Drain,
            false => Cost::Live,
        };
        Some(change.cost(cost).drift(drift).detail(details.join("; ")))
    }
}

fn refuse_other_origin(family: &Family, applied: &AppliedState) -> Result<()> {
    let Family { title, origin, .. } = family;
    // A first install that failed has nothing to protect.
    let in_use = applied
        .origin
        .as_ref()
        .filter(|_| !applied.services.is_empty());
    match in_use.filter(|old| *old != origin) {
        Some(old) => bail!(
            "its {title} is from \"{old}\", and can't be swapped for one from \"{origin}\" while it is \
             in use; let the jobs end and run `slurmyard down` first, which keeps the data"
        ),
        None => Ok(()),
    }
}

/// Gives the family's install requests one version. Returns the members that are installed.
fn keep_together<'a>(
    family: &Family,
    installed: &'a Installed,
    requests: &mut Vec<InstallRequest>,
) -> Vec<&'a String> {
    let members = installed.all.iter();
    let members: Vec<_> = members
        .filter(|(_, package)| package.source == family.source)
        .collect();
    // An earlier release may have left a library behind, under a name of its own.
    let present = members
        .iter()
        .max_by_key(|(name, _)| family.names.contains(name));
    let present = present.map(|(_, package)| &package.version);
    let present =
        present.filter(|version| is_of(version, &family.release) || family.version.is_none());
    let mut version = present
        .or(family.version.as_ref())
        .unwrap_or(&family.release);
    if let Some(wanted) = &family.version {
        let is_of_release = |version: &str| is_of(version, &family.release);
        let changes_release = members
            .iter()
            .any(|(name, package)| family.names.contains(name) && !is_of_release(&package.version));
        for (name, package) in members
            .iter()
            .filter(|(_, package)| !is_of(&package.version, wanted))
        {
            if changes_release || is_of_release(&package.version) {
                requests.push(InstallRequest {
                    name: name.to_string(),
                    from: Some(package.version.clone()),
                    version: None,
                    is_of_family: true,
                    may_be_gone: changes_release && !family.names.contains(name),
                });
                version = wanted;
            }
        }
    }
    for request in requests {
        request.is_of_family |= family.names.contains(&request.name);
        if request.is_of_family {
            request.version = Some(version.clone());
        }
    }
    members.into_iter().map(|(name, _)| name).collect()
}
