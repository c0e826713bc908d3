//! What must be installed, moved to another version, held and let go. Pure.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::installed::{Installed, is_of};
use super::{Family, Packages};
use crate::ledger::Ledger;
use crate::{Action, Change, Cost, Subject};

#[derive(Debug, Default)]
pub struct Work {
    pub wishes: Vec<Wish>,
    pub holds: BTreeSet<String>,
    pub lifts: BTreeSet<String>,
    /// Holds of ours that are neither wanted nor there.
    pub lapsed: BTreeSet<String>,
}

/// A package to install.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wish {
    pub name: String,
    /// The version that is there now.
    pub from: Option<String>,
    pub version: Option<String>,
    pub is_of_family: bool,
    /// It stays as it is if the family's new release has no such package.
    pub may_be_gone: bool,
}

impl Wish {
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

impl Work {
    pub fn of(wanted: &Packages, installed: &Installed, ledger: &Ledger) -> Result<Self> {
        let mut wishes = Vec::new();
        for name in wanted.names.iter().filter(|name| !installed.has(name)) {
            wishes.push(Wish {
                name: name.clone(),
                version: wanted.versions.get(name).cloned(),
                ..Wish::default()
            });
        }
        for (name, version) in &wanted.versions {
            let found = installed.all.get(name);
            wishes.extend(
                found
                    .filter(|it| !is_of(&it.version, version))
                    .map(|it| Wish {
                        name: name.clone(),
                        from: Some(it.version.clone()),
                        version: Some(version.clone()),
                        ..Wish::default()
                    }),
            );
        }
        let mut held: BTreeSet<&String> =
            wanted.holds.iter().chain(wanted.versions.keys()).collect();
        if let Some(family) = &wanted.family {
            refuse_other_origin(family, ledger)?;
            let members = keep_together(family, installed, &mut wishes);
            held.extend(members.into_iter().filter(|_| family.is_held));
        }
        let is_theirs = |name: &str| installed.is_held(name) && !ledger.held.contains(name);
        if let Some(Wish { name, .. }) = wishes.iter().find(|wish| is_theirs(&wish.name)) {
            bail!(
                "{name} must change its version, but somebody else holds it here; lift that hold"
            );
        }
        let unwanted = ledger.held.iter().filter(|name| !held.contains(name));
        let (lifts, lapsed) = unwanted.cloned().partition(|name| installed.is_held(name));
        held.retain(|name| installed.all.get(*name).is_some_and(|it| !it.is_held));
        Ok(Self {
            wishes,
            holds: held.into_iter().cloned().collect(),
            lifts,
            lapsed,
        })
    }

    pub fn moves_family(&self) -> bool {
        let mut wishes = self.wishes.iter();
        wishes.any(|wish| wish.is_of_family && wish.from.is_some())
    }

    pub fn change(&self, ledger: &Ledger) -> Option<Change> {
        let (missing, moving): (Vec<_>, Vec<_>) =
            self.wishes.iter().partition(|it| it.from.is_none());
        let list = |names: Vec<&str>| Some(names.join(", ")).filter(|list| !list.is_empty());
        let moves = moving
            .iter()
            .filter(|it| !it.may_be_gone)
            .filter_map(|wish| {
                let (from, to) = (wish.from.as_ref()?, wish.version.as_ref()?);
                Some(format!("{} from {from} to {to}", wish.name))
            });
        let holds = [("hold", &self.holds), ("let go of", &self.lifts)].map(|(verb, names)| {
            list(names.iter().map(String::as_str).collect()).map(|names| format!("{verb} {names}"))
        });
        let details: Vec<String> = moves.chain(holds.into_iter().flatten()).collect();
        let change = match list(missing.iter().map(|wish| wish.name.as_str()).collect()) {
            Some(names) => Change::new(Action::Add, Subject::Packages(Some(names))),
            None if details.is_empty() => return None,
            None => Change::new(Action::Change, Subject::Packages(None)),
        };
        let drift = missing
            .iter()
            .any(|wish| ledger.packages.contains(&wish.name))
            || !self.holds.is_disjoint(&ledger.held);
        let cost = match self.moves_family() {
            true => Cost::Drain,
            false => Cost::Live,
        };
        Some(change.cost(cost).drift(drift).detail(details.join("; ")))
    }
}

fn refuse_other_origin(family: &Family, ledger: &Ledger) -> Result<()> {
    let Family { title, origin, .. } = family;
    // A first install that failed has nothing to protect.
    let in_use = ledger
        .origin
        .as_ref()
        .filter(|_| !ledger.services.is_empty());
    match in_use.filter(|old| *old != origin) {
        Some(old) => bail!(
            "its {title} is from \"{old}\", and can't be swapped for one from \"{origin}\" while it is \
             in use; let the jobs end and run `slurmyard down` first, which keeps the data"
        ),
        None => Ok(()),
    }
}

/// Gives the family's wishes one version. Returns the members that are installed.
fn keep_together<'a>(
    family: &Family,
    installed: &'a Installed,
    wishes: &mut Vec<Wish>,
) -> Vec<&'a String> {
    let members = installed.all.iter();
    let members: Vec<_> = members
        .filter(|(_, it)| it.source == family.source)
        .collect();
    // An earlier release may have left a library behind, under a name of its own.
    let present = members
        .iter()
        .max_by_key(|(name, _)| family.names.contains(name));
    let present = present.map(|(_, package)| &package.version);
    let present = present.filter(|it| is_of(it, &family.release) || family.version.is_none());
    let mut version = present
        .or(family.version.as_ref())
        .unwrap_or(&family.release);
    if let Some(wanted) = &family.version {
        let is_of_release = |version: &str| is_of(version, &family.release);
        let changes_release = members
            .iter()
            .any(|(name, it)| family.names.contains(name) && !is_of_release(&it.version));
        for (name, package) in members.iter().filter(|(_, it)| !is_of(&it.version, wanted)) {
            if changes_release || is_of_release(&package.version) {
                wishes.push(Wish {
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
    for wish in wishes {
        wish.is_of_family |= family.names.contains(&wish.name);
        if wish.is_of_family {
            wish.version = Some(version.clone());
        }
    }
    members.into_iter().map(|(name, _)| name).collect()
}
