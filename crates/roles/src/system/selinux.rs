//! SELinux. Red Hat's policy lets sshd neither reach slurmstepd, for pam_slurm_adopt, nor read keys in an NFS home.
//!
//! The preflight refuses a site's enforcing machine until the cluster file says what to do about that.

use host::{Desired, Stage, Step};
use spec::features::packages::SelinuxMode;
use spec::{Machine, Origin};

use crate::resources::shell_step;
use crate::{Inputs, script, shell, words};

const SWITCH: &str = "change of SELinux to permissive";
/// Exists only where SELinux is enabled.
const ENFORCE: &str = "/sys/fs/selinux/enforce";
const CONFIG: &str = "/etc/selinux/config";

pub(super) fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if inputs.is_container(machine.name) || machine.is_standalone() {
        return;
    }
    let step = match inputs.cluster.installation.selinux {
        Some(SelinuxMode::Enforcing) => return allow_nfs_homes(inputs, out),
        Some(SelinuxMode::Permissive) => make_permissive(),
        None if inputs.is_on_cloud(machine) => make_permissive(),
        // A grid has no pam_slurm_adopt, and no `[install]`.
        None if !inputs.cluster.has_slurm() => return allow_nfs_homes(inputs, out),
        // Never run, but still wanted: undoing it when the key is deleted would lock users out.
        None => Step {
            unless: words(["true"]),
            ..make_permissive()
        },
    };
    out.add(Stage::Prerequisites, step);
}

fn make_permissive() -> Step {
    let script = script::body(include_str!("selinux.sh"));
    let run = |verb| shell(script, &[verb, ENFORCE, CONFIG]);
    Step {
        unless: run("check"),
        undo: run("restore"),
        ..Step::new(SWITCH, run("relax"))
    }
}

/// Before any share is mounted over a home that has the operator's key.
fn allow_nfs_homes(inputs: &Inputs<'_>, out: &mut Desired) {
    if (inputs.cluster.shares.iter()).all(|share| share.origin == Origin::Existing) {
        return;
    }
    let is_allowed = r#"[ ! -e "$1" ] || getsebool use_nfs_home_dirs | grep -q ' on$'"#;
    let step = Step {
        unless: shell(is_allowed, &[ENFORCE]),
        undo: words(["setsebool", "-P", "use_nfs_home_dirs", "off"]),
        ..shell_step(
            "permission for sshd to read keys in NFS homes",
            "setsebool -P use_nfs_home_dirs on",
            &[],
        )
    };
    out.add(Stage::Prerequisites, step);
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use host::Resource;

    use super::*;
    use crate::tests::{on_site, server, site};

    #[test]
    fn a_sites_machine_is_switched_only_when_the_file_says_so() {
        let check = |more| {
            let desired = on_site(&site(more), &server(), "n1");
            let mut steps = desired.iter().filter_map(|resource| match resource {
                Resource::Step(step) if step.name == SWITCH => Some(step.unless[0].clone()),
                _ => None,
            });
            steps.next()
        };
        assert_eq!(check("").unwrap(), "true");
        assert_eq!(check("[install]\nselinux = 'permissive'").unwrap(), "sh");
        assert_eq!(check("[install]\nselinux = 'enforcing'"), None);
    }

    #[test]
    fn the_switch_outlasts_a_boot_and_is_undone_exactly() {
        let folder = tempfile::tempdir().unwrap();
        let [enforce, config] = ["enforce", "config"].map(|name| folder.path().join(name));
        let run = |verb| {
            let mut sh = Command::new("sh");
            sh.args(["-c", include_str!("selinux.sh"), "sh", verb]);
            sh.args([&enforce, &config]).status().unwrap().success()
        };
        let read = || [&enforce, &config].map(|path| fs::read_to_string(path).unwrap());
        let stock =
            "# SELINUX= can take one of three values\nSELINUX=enforcing\nSELINUXTYPE=targeted\n";
        fs::write(&config, stock).unwrap();
        assert!(run("check"), "SELinux is disabled");

        for now in ["0", "1"] {
            fs::write(&enforce, now).unwrap();
            assert!(!run("check") && run("relax") && run("relax") && run("check"));
            assert!(read()[1].contains("\nSELINUX=permissive\n"));
            assert!(run("restore"));
            assert_eq!(read(), ["1\n", stock]);
        }
    }
}
