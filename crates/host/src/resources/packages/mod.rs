//! Packages, by apt or dnf. They are installed when missing, and never removed. One that is there
//! changes its version only if a version is asked for.

mod apt;
mod dnf;
mod installed;
mod patch;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

pub use installed::Installed;
pub use patch::patch;

use self::plan::{InstallRequest, PackagePlan};
use super::Kind;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::command::{Output, Run};
use crate::{Change, Cost, Resource};

const TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Packages {
    pub names: Vec<String>,
    /// Those of `names` that a machine from a built image has or lacks as that image does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub of_image: Vec<String>,
    /// By package, the start of the version that it has if it is here at all. These are held.
    pub versions: BTreeMap<String, String>,
    /// Held, if they are here.
    pub holds: Vec<String>,
    pub family: Option<Family>,
    pub sources: Sources,
}

/// Packages built from one source, which work only at one and the same version.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Family {
    /// What people call them all.
    pub title: String,
    /// Who builds the packages. That can't change while the host is ours.
    pub origin: String,
    /// The name of their source package.
    pub source: String,
    /// Those of `Packages::names` that belong to it.
    pub names: Vec<String>,
    /// The start of the version that a first install gets.
    pub release: String,
    /// The start of the version to bring them to, from any other.
    pub version: Option<String>,
    pub is_held: bool,
    /// Restarted after a change of version.
    pub services: Vec<String>,
}

/// How our own installs find packages. The files that it names are resources of their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    /// Given to each command that downloads.
    pub options: Vec<String>,
    /// For apt, a list of sources that must all answer. The host's own may fail.
    pub required: Option<String>,
    /// Packages that bring repositories, and so are installed before the others.
    pub first: Vec<String>,
}

/// What differs between apt and dnf.
trait Manager {
    fn installed(&self) -> Result<Installed>;

    /// Gets ready to install. Returns what went wrong with sources that may not matter.
    fn refresh(&self, sources: &Sources) -> Result<String>;

    /// The versions that can be installed, newest first.
    fn offered(&self, sources: &Sources, name: &str) -> Result<Vec<String>>;

    /// Each has an exact version, or none. `family` is a source package and its exact version.
    fn install(
        &self,
        sources: &Sources,
        requests: &[InstallRequest],
        family: Option<(&str, &str)>,
    ) -> Result<()>;

    /// Upgrades every package that is not held, and removes none.
    fn upgrade(&self, sources: &Sources) -> Result<()>;

    fn set_held(&self, names: &BTreeSet<String>, is_held: bool) -> Result<()>;
}

fn manager() -> &'static dyn Manager {
    match Path::new("/etc/debian_version").exists() {
        true => &apt::Apt,
        false => &dnf::Dnf,
    }
}

/// A command that changes packages. It outlives the operator's login, and starts and stops no service.
fn transaction(program: &str) -> Run {
    let scope = ["systemd-run", "--quiet", "--scope", "--collect", "--"];
    let has_systemd = Path::new("/run/systemd/system").exists();
    // Packages' scripts still enable their units, but systemctl ignores their other requests.
    let quiet = [
        "SYSTEMD_OFFLINE=1",
        "NEEDRESTART_SUSPEND=1",
        "DEBIAN_FRONTEND=noninteractive",
    ];
    Run::new(scope.into_iter().filter(|_| has_systemd))
        .args(["env"].into_iter().chain(quiet))
        .args([program])
        .timeout(TIMEOUT)
        .uninterrupted()
}

/// A transaction's own words are too many to show with its error.
fn succeeded(what: &str, output: &Output) -> Result<()> {
    match output.code {
        0 => Ok(()),
        code => bail!("`{what}` exited with {code}{}", output.last_words()),
    }
}

impl Packages {
    pub fn named<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Self {
        Self {
            names: names.into_iter().map(|name| name.as_ref().into()).collect(),
            ..Self::default()
        }
    }

    /// Whether a host that has `old` may get another version of the family.
    pub(crate) fn moves_family_from(&self, old: &Self) -> bool {
        let wanted = self
            .family
            .as_ref()
            .and_then(|family| family.version.as_ref());
        let had =
            (old.family.as_ref()).map(|family| family.version.as_ref().unwrap_or(&family.release));
        (wanted.zip(had)).is_some_and(|(wanted, had)| !installed::is_of(had, wanted))
    }

    fn plan(&self, host: &mut Applier<'_>) -> Result<PackagePlan> {
        let mut wanted = self.clone();
        if host.path(crate::IMAGE_MANIFEST).exists() {
            wanted.names.retain(|name| !self.of_image.contains(name));
        }
        PackagePlan::of(&wanted, host.system.packages()?, &host.applied)
    }

    fn install(&self, host: &mut Applier<'_>, plan: &PackagePlan) -> Result<()> {
        let (manager, sources) = (manager(), &self.sources);
        (host.progress)("waiting for the lists of packages");
        let mut warnings = manager.refresh(sources)?;
        let (first, rest): (Vec<_>, Vec<_>) = (plan.requests.iter().cloned())
            .partition(|request| sources.first.contains(&request.name));
        // Packages' scripts can't have systemd read their units.
        host.applied.systemd_is_stale = true;
        host.save()?;
        if !first.is_empty() {
            self.install_together(host, first)?;
            warnings = manager.refresh(sources)?;
        }
        let outcome = self.install_together(host, rest);
        outcome.map_err(|error| anyhow!("{error:#}{warnings}"))?;
        start_timers(host)
    }

    fn install_together(
        &self,
        host: &mut Applier<'_>,
        mut requests: Vec<InstallRequest>,
    ) -> Result<()> {
        let (manager, sources) = (manager(), &self.sources);
        let mut of_family = None;
        let unsure = Vec::from_iter(requests.extract_if(.., |request| request.may_be_gone));
        for request in &mut requests {
            request.version = match (&request.version, request.is_of_family) {
                (None, _) => None,
                (Some(_), true) if of_family.is_some() => of_family.clone(),
                (Some(_), _) => Some(request.choose(&manager.offered(sources, &request.name)?)?),
            };
            if request.is_of_family {
                of_family.clone_from(&request.version);
            }
        }
        for mut request in unsure {
            let offered = manager.offered(sources, &request.name)?;
            request.version = of_family
                .clone()
                .filter(|version| offered.contains(version));
            requests.extend(request.version.is_some().then_some(request));
        }
        if requests.is_empty() {
            return Ok(());
        }
        let moving = requests.iter().filter(|request| request.from.is_some());
        let moving: BTreeSet<String> = moving.map(|request| request.name.clone()).collect();
        (host.progress)(&format!("installing {} packages", requests.len()));
        manager.set_held(&(&moving & &host.applied.held), false)?;
        let source = self.family.as_ref().map(|family| family.source.as_str());
        manager.install(sources, &requests, source.zip(of_family.as_deref()))
    }

    fn apply_holds(&self, host: &mut Applier<'_>) -> Result<()> {
        let plan = self.plan(host)?;
        // Noted first, or after a crash they would look like the site's own.
        host.applied.held.extend(plan.holds.iter().cloned());
        host.save()?;
        manager().set_held(&plan.holds, true)?;
        manager().set_held(&plan.lifts, false)?;
        host.system.forget_packages();
        Ok(())
    }
}

impl Kind for Packages {
    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let plan = self.plan(host)?;
        if plan.moves_family() {
            let services = self.family.iter().flat_map(|family| &family.services);
            let owed = services.map(|name| (name.clone(), Cost::Restart));
            host.applied.pending.extend(owed);
        }
        // A hold that somebody else has lifted is no longer ours, should they make it again.
        host.applied.held.retain(|name| !plan.lapsed.contains(name));
        Ok(plan.change(&host.applied))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        let plan = self.plan(host)?;
        let mut outcome = Ok(());
        if !plan.requests.is_empty() {
            outcome = self.install(host, &plan);
            host.system.forget();
        }
        // Even after a failure, since holds were lifted for the install.
        let settled = self.apply_holds(host).context("can't hold packages");
        outcome.and(settled)?;
        host.applied.held.retain(|name| !plan.lifts.contains(name));
        Ok(())
    }

    fn record(&self, applied: &mut AppliedState) {
        applied.packages = self.names.iter().cloned().collect();
        applied.wanted_packages = Some(self.clone());
        applied.origin = self.family.as_ref().map(|family| family.origin.clone());
    }
}

/// A timer that we only enable would otherwise wait for the next boot.
fn start_timers(host: &mut Applier<'_>) -> Result<()> {
    super::refresh_systemd(host)?;
    for resource in host.desired.iter() {
        if let Resource::Enabled(units) = resource {
            let is_service =
                |unit: &str| host.desired.services().any(|service| service.name == unit);
            for timer in units
                .iter()
                .filter(|unit| unit.ends_with(".timer") && !is_service(unit))
            {
                Run::new(["systemctl", "start", "--", timer]).output()?;
            }
        }
    }
    Ok(())
}

pub fn installed() -> Result<Installed> {
    manager().installed()
}

/// Gives the host's packages back to the site.
pub fn lift_holds(host: &mut Applier<'_>) -> Result<()> {
    let installed = host.system.packages()?;
    let ours = host
        .applied
        .held
        .iter()
        .filter(|name| installed.is_held(name));
    manager().set_held(&ours.cloned().collect(), false)?;
    host.system.forget_packages();
    (host.applied.held, host.applied.origin) = Default::default();
    Ok(())
}
