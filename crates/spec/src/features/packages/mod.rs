//! Where packages, and Slurm itself, come from.

mod install;
mod repositories;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use install::{Build, InstallTable, SelinuxMode, SlurmOrigin, Tarball};
pub use repositories::{Repository, RepositoryKey, RepositoryTable};

use super::Context;
use crate::read::{List, Named, table};
use crate::report::{Mistake, Report};
use crate::values::{Package, Url, check_chars, string_type};
use crate::{Os, Provider};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Installation {
    pub proxy: Option<String>,
    pub mirror: Option<String>,
    pub repositories: Vec<Repository>,
    pub holds: Vec<String>,
    /// Each package's version, or a prefix of the version.
    pub versions: BTreeMap<String, String>,
    pub origin: SlurmOrigin,
    /// Slurm's version or a prefix of it, which includes at least the release.
    pub version: Option<String>,
    pub holds_slurm: bool,
    /// Given if the origin is `Source`.
    pub build: Option<Build>,
    pub selinux: Option<SelinuxMode>,
}

table! {
    pub struct PackageSourcesTable {
        /// An HTTP proxy for packages, and for a tarball of Slurm. Default: each machine's own setting.
        pub proxy: Option<Url>,
        /// A copy of the distribution's archive, which slurmyard installs from in place of the machine's own sources.
        /// The machine's source lists are not changed. Default: the machine's own.
        pub mirror: Option<Url>,
        /// Packages that no upgrade may change, wherever they are installed. `[install]` has its own `hold` for Slurm's
        /// packages.
        pub hold: List<Package>,
        /// The version to install and hold for each package, on the machines that have the package. A prefix is enough:
        /// `"1.2"` installs the newest 1.2.x, and then accepts any 1.2.x.
        pub versions: Named<Package, Option<PackageVersion>>,
    }
}

string_type! {
    /// A package's version, or its first parts, like `"24.11"` or `"1:2.3-4"`.
    PackageVersion, |text| {
        let help = "write it like \"2.3\" or \"1:2.3-4\"";
        check_chars("a version", text, |c| c.is_ascii_alphanumeric() || ".+~:_-".contains(c), help)?;
        let is_whole = text.starts_with(|c: char| c.is_ascii_digit())
            && text.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '~');
        match is_whole && text.len() <= 100 {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new("invalid package version", help)),
        }
    }
}

impl Installation {
    /// The release of Slurm that a machine with this system gets.
    pub fn slurm_version(&self, os: Os) -> slurm::Version {
        release(self.version.as_deref()).unwrap_or(os.slurm_version())
    }
}

/// The release that pass-through keys are checked against.
pub(crate) fn slurm_version(file: &crate::file::File, os: Os) -> slurm::Version {
    release(file.install.version.as_deref()).unwrap_or(os.slurm_version())
}

fn release(version: Option<&str>) -> Option<slurm::Version> {
    version?.parse().ok()
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Installation {
    let file = context.file;
    let is_sandbox = matches!(context.cluster.provider, Provider::Sandbox { .. });
    if is_sandbox {
        refuse_in_sandbox(context);
    }
    let build = install::resolve(context);
    let repositories = repositories::resolve(context);
    let (table, report) = (&file.packages, &mut *context.report);
    for name in table
        .versions
        .names()
        .filter(|name| name.starts_with("slurm"))
    {
        report.key(
            &["packages", "versions", name],
            "Slurm's packages can't be pinned one by one",
            "set `version` in `[install]`",
        );
    }
    let versions = table.versions.iter();
    let mut url =
        |key, url: &Option<Url>| Some(url_without_login(&["packages", key], url.as_ref()?, report));
    Installation {
        proxy: url("proxy", &table.proxy),
        mirror: url("mirror", &table.mirror),
        repositories,
        holds: table.hold.strings(),
        versions: versions
            .filter_map(|(name, version)| Some((name.into(), version.as_deref()?.into())))
            .collect(),
        origin: file.install.from.unwrap_or_default(),
        version: file.install.version.as_deref().map(String::from),
        // Nothing upgrades a sandbox's machines.
        holds_slurm: file.install.hold.unwrap_or(!is_sandbox),
        build,
        selinux: file.install.selinux,
    }
}

fn refuse_in_sandbox(context: &mut Context<'_, '_>) {
    let origin = context.file.install.from.unwrap_or_default();
    let from = (origin != SlurmOrigin::Distribution).then_some(&["install", "from"][..]);
    let sources: [&[&str]; 3] = [
        &["packages", "proxy"],
        &["packages", "mirror"],
        &["repositories"],
    ];
    for path in sources.into_iter().chain(from) {
        if context.report.has(path) {
            context.report.key(
                path,
                "a sandbox gets its packages and Slurm only from the provider's `mirror`",
                "move the key to the environment that uses SSH, like `[env.production]`",
            );
        }
    }
}

/// Refuses a URL with a login, since plans show it and every user can read it. Removes a trailing `/`.
fn url_without_login(path: &[&str], url: &str, report: &mut Report<'_>) -> String {
    if url.split('/').nth(2).is_some_and(|host| host.contains('@')) {
        report.key(
            path,
            "the URL contains a login, which every user could read",
            "remove the login, and keep it in the package manager's own files on each machine",
        );
    }
    url.trim_end_matches('/').to_owned()
}
