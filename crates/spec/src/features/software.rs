//! Software for jobs.

use super::Context;
use crate::Os;
use crate::read::{List, table};
use crate::values::{Folder, Url};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Software {
    /// Set whenever something is on the module path.
    pub lmod: bool,
    pub module_paths: Vec<String>,
    pub spack: Option<String>,
    pub eessi: bool,
    pub eessi_proxy: Option<String>,
    pub apptainer: bool,
    pub podman: bool,
}

table! {
    pub struct SoftwareTable {
        /// Whether to install Lmod's `module` command, for logins and jobs. Default: `true` with `module_paths`,
        /// `spack` or `eessi`.
        pub lmod: Option<bool>,
        /// Folders of module files, the most preferred first.
        pub module_paths: List<Folder>,
        /// A Spack tree that every machine sees. Its modules go on the module path, and `spack` on `PATH`.
        pub spack: Option<Folder>,
        /// Mounts EESSI through CernVM-FS, and puts it on the module path. The package `cvmfs` must be
        /// in one of `[repositories]`. Default: `false`.
        pub eessi: Option<bool>,
        /// The caching proxy through which machines fetch EESSI. Default: none.
        pub eessi_proxy: Option<Url>,
        /// Whether to install Apptainer. Outside the Red Hat family, its package must be in one of `[repositories]`.
        /// Default: `false`.
        pub apptainer: Option<bool>,
        /// Whether to install rootless Podman for every user. Default: `false`.
        pub podman: Option<bool>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Software {
    let (table, report) = (&context.file.software, &mut *context.report);
    let (eessi, apptainer) = (table.eessi == Some(true), table.apptainer == Some(true));
    let has_modules = !table.module_paths.is_empty() || table.spack.is_some() || eessi;
    if has_modules && table.lmod == Some(false) {
        let help = "remove `lmod = false`";
        report.value(&["software", "lmod"], "a module path needs Lmod", help);
    }
    if table.eessi_proxy.is_some() && table.eessi.is_none() {
        report.missing(&["software"], "eessi", "add `eessi = true`");
    }
    let lacks_apptainer = apptainer && !context.cluster.os.is_some_and(Os::is_red_hat);
    let foreign = [
        ("eessi", "cvmfs", eessi),
        ("apptainer", "apptainer", lacks_apptainer),
    ];
    let is_sandbox = matches!(context.cluster.provider, crate::Provider::Sandbox { .. });
    for (key, package, is_needed) in foreign {
        if is_needed && !is_sandbox && !report.has(&["repositories"]) {
            let message = format!("the distribution has no package `{package}`");
            let help = "add a `[repositories.NAME]` table for a repository that has the package";
            report.value(&["software", key], message, help);
        }
    }
    Software {
        lmod: has_modules || table.lmod == Some(true),
        module_paths: table.module_paths.strings(),
        spack: table.spack.as_deref().map(Into::into),
        eessi,
        eessi_proxy: table.eessi_proxy.as_deref().map(Into::into),
        apptainer,
        podman: table.podman == Some(true),
    }
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused, refused_alone};

    #[test]
    fn a_module_path_brings_lmod() {
        assert!(cluster("[software]\nspack = '/apps/spack'").software.lmod);
        assert!(!cluster("[software]\npodman = true").software.lmod);
        refused("[software]\neessi = true\nlmod = false #!!", "needs Lmod");
        refused(
            "[software]\nmodule_paths = '/a:$(b)' #!!",
            "can't contain `:`",
        );
    }

    #[test]
    fn what_the_distribution_lacks_needs_a_repository() {
        let site = "[cluster]\nname = 'c'\n[providers.metal]\nkind = 'ssh'\n\
                    [hosts.head]\nroles = ['control', 'compute']\n[software]\n";
        refused_alone(
            &format!("{site}apptainer = true #!!"),
            "no package `apptainer`",
        );
        refused_alone(&format!("{site}eessi = true #!!"), "no package `cvmfs`");
    }
}
