//! Lmod, and the trees on its path.

use host::{Desired, File, Placement, Stage, Step};
use spec::{Machine, Os};

use crate::resources::shell_step;
use crate::{HEADER, Inputs, script, shell};

/// The name sorts after those of Lmod's own profiles.
pub const PROFILE: &str = "/etc/profile.d/zz-slurmyard-modules.sh";
const EESSI_MODULES: &str = "/cvmfs/software.eessi.io/init/modules";

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let (software, os) = (&inputs.cluster.software, inputs.os(machine.name));
    out.add_packages(Stage::Base, [os.pick("lmod", "Lmod")]);
    let (mut folders, mut commands) = (software.module_paths.clone(), String::new());
    if let Some(spack) = &software.spack {
        // Spack names its folders for the system, as in `linux-debian13-x86_64`.
        let system = os.name().replace('-', "");
        folders.push(format!("{spack}/share/spack/lmod/linux-{system}-*/Core"));
        folders.push(format!("{spack}/share/spack/modules/linux-{system}-*"));
        commands = format!(
            "case :$PATH: in *:{spack}/bin:*) ;; *) export PATH=\"$PATH:{spack}/bin\" ;; esac\n"
        );
    }
    if software.eessi && inputs.platform.sandbox.is_none() {
        folders.push(EESSI_MODULES.into());
        add_eessi(software.eessi_proxy.as_deref(), out);
    }
    out.add_file(
        Stage::Base,
        PROFILE,
        profile(os, &folders.join(" "), &commands),
    );
    // Below sshd, `bash -c` reads this file and not BASH_ENV. Red Hat's reads the profile by itself.
    if os.is_red_hat() {
        out.add(Stage::Base, prefer_lmod());
    } else {
        let line = format!("[ \"$EUID\" = 0 ] || shopt -q login_shell || . {PROFILE}\n");
        // First, since the host's own lines end early in a shell that is not interactive.
        let block = File {
            placement: Placement::FirstBlock,
            ..File::new("/etc/bash.bashrc", line)
        };
        out.add(Stage::Base, block);
    }
}

/// On Red Hat, `modules.sh` is a link that Environment Modules wins, and Open MPI may have brought that package.
fn prefer_lmod() -> Step {
    let lmod = ["/usr/share/lmod/lmod/init/profile"];
    Step {
        unless: shell(r#"[ /etc/profile.d/modules.sh -ef "$1" ]"#, &lmod),
        undo: shell("alternatives --auto modules.sh", &[]),
        ..shell_step(
            "choice of Lmod as the `module` command",
            r#"alternatives --set modules.sh "$1""#,
            &lmod,
        )
    }
}

fn profile(os: Os, folders: &str, commands: &str) -> String {
    let lmod = os.pick("/etc/profile.d/lmod.sh", "/etc/profile.d/modules.sh");
    let values = [
        ("@PROFILE@", PROFILE),
        ("@LMOD@", lmod),
        ("@FOLDERS@", folders),
    ];
    let lines = script::fill(include_str!("modules-profile.sh"), &values);
    format!("{HEADER}{lines}{commands}")
}

/// Gives `module` to a bash script whose job was not submitted from a login shell.
pub fn task_prolog() -> String {
    format!("[ -n \"$BASH_ENV\" ] || echo 'export BASH_ENV={PROFILE}'\n")
}

/// CernVM-FS's default configuration knows EESSI's servers and keys.
fn add_eessi(proxy: Option<&str>, out: &mut Desired) {
    out.add_packages(Stage::Base, ["cvmfs"]);
    // The site's default.local, if it has one, wins over this.
    let conf = format!(
        "{HEADER}CVMFS_HTTP_PROXY={}\nCVMFS_QUOTA_LIMIT=10000\n",
        proxy.unwrap_or("DIRECT")
    );
    out.add_file(
        Stage::Base,
        "/etc/cvmfs/default.d/90-slurmyard.conf",
        conf.as_str(),
    );
    let step = Step {
        inputs: conf.into(),
        undo: shell("cvmfs_config umount || true", &[]),
        ..shell_step(
            "set-up of CernVM-FS",
            "cvmfs_config setup; cvmfs_config reload; cvmfs_config probe software.eessi.io",
            &[],
        )
    };
    out.add(Stage::Base, step);
}
