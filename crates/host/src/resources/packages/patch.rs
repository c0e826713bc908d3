//! Upgrades a host's packages. The family stays within its release, and other holds stay as they are.

use std::path::Path;

use anyhow::{Context, Result};

use super::installed::{Installed, Package, is_of};
use super::{Family, Kind, Packages, manager};
use crate::Desired;
use crate::apply::Applier;

/// Returns the packages whose versions changed. No service is restarted.
pub fn patch(progress: &dyn Fn(&str)) -> Result<Vec<String>> {
    let (root, nothing) = (Path::new("/"), Desired::default());
    let _lock = Applier::lock(root, progress)?;
    let mut host = Applier::open(root, &nothing, progress)?;
    let wanted = (host.applied.wanted_packages.clone())
        .context("an earlier release of slurmyard set this machine up; run `slurmyard up`")?;
    let before = manager().installed()?;
    // A source that does not answer may be the one that has the fix.
    let unanswered = manager().refresh(&wanted.sources)?;
    anyhow::ensure!(
        unanswered.is_empty(),
        "not every source of packages answered{unanswered}"
    );
    let mut patched = wanted.clone();
    if let Some(family) = &mut patched.family {
        if let Some((name, _)) = before.member_of(family) {
            let offered = manager().offered(&wanted.sources, name)?;
            family.version = fix_for(family, &before, &offered).cloned();
        }
        // Whoever built the family, a general upgrade must not bring its next release.
        let title = family.title.to_lowercase();
        let members = (before.all.iter()).filter(|(_, package)| package.source.starts_with(&title));
        patched.holds.extend(members.map(|(name, _)| name.clone()));
    }
    host.applied.systemd_is_stale = true;
    host.save()?;
    let upgraded = settle(&patched, &mut host).and_then(|()| manager().upgrade(&wanted.sources));
    host.system.forget();
    upgraded.and(settle(&wanted, &mut host))?;
    crate::resources::refresh_systemd(&mut host)?;
    host.save()?;
    let after = manager().installed()?.all.into_iter();
    let is_new = |(name, new): &(String, Package)| {
        (before.all.get(name)).is_none_or(|old| old.version != new.version)
    };
    Ok(after.filter(is_new).map(|(name, _)| name).collect())
}

fn settle(packages: &Packages, host: &mut Applier<'_>) -> Result<()> {
    // Unlike `Kind::change`, this leaves no restart for the next `up`.
    match packages.plan(host)?.change(&host.applied) {
        Some(change) => packages.apply(host, &change),
        None => Ok(()),
    }
}

/// The newest version that the cluster file allows, if it is newer than the installed one. `offered` is newest first.
pub(super) fn fix_for<'a>(
    family: &Family,
    installed: &Installed,
    offered: &'a [String],
) -> Option<&'a String> {
    let (_, package) = installed.member_of(family)?;
    let allowed = family.version.as_ref().unwrap_or(&family.release);
    let is_allowed = |version: &str| is_of(version, allowed);
    let newest = offered.iter().find(|version| is_allowed(version))?;
    let ranked = super::dnf::newest_first(&format!("{newest} {}", package.version));
    (is_allowed(&package.version) && ranked.first() != Some(&package.version)).then_some(newest)
}

impl Installed {
    fn member_of<'a>(&'a self, family: &Family) -> Option<(&'a String, &'a Package)> {
        let mut members = (family.names.iter()).filter_map(|name| self.all.get_key_value(name));
        members.find(|(_, package)| package.source == family.source)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fix_is_newer_and_within_the_release_and_any_pin() {
        let status = "Package: slurmd\nStatus: hold ok installed\nSource: slurm-wlm\nVersion: 24.11.5-4+deb13u1\n";
        let installed = super::super::apt::parse_status(status);
        let fix = |pin: Option<&str>, offered: &str| {
            let family = Family {
                source: "slurm-wlm".into(),
                names: vec!["slurmd".into()],
                release: "24.11".into(),
                version: pin.map(String::from),
                ..Family::default()
            };
            let offered = Vec::from_iter(offered.split(' ').map(String::from));
            fix_for(&family, &installed, &offered).cloned()
        };
        let all = "25.05.1-1 24.11.7-1 24.11.5-4+deb13u2 24.11.5-4";
        assert_eq!(fix(None, all).unwrap(), "24.11.7-1");
        assert_eq!(fix(Some("24.11.5"), all).unwrap(), "24.11.5-4+deb13u2");
        assert_eq!(fix(None, "25.05.1-1 24.11.5-4+deb13u1"), None);
        assert_eq!(fix(None, "24.11.5-4"), None);
        assert_eq!(fix(Some("25.05"), all), None);
    }
}
