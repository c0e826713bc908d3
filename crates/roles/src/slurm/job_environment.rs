//! What a job finds on its node: private folders, the node's mounts, SPANK plugins, and IPC that outlives a logout.

use host::{Desired, File, Stage, Step};
use slurm::keys::ConfFile;
use spec::{Cluster, Machine, Origin, Role};

use crate::part::Part;
use crate::resources::shell_step;
use crate::slurm::config::{JOB_TMP, Settings};
use crate::{HEADER, Inputs};

/// Not /etc/slurm/plugstack.conf: slurmctld reads that to send it to the nodes, and can't follow a glob.
pub const PLUGSTACK: &str = "/etc/slurmyard/plugstack.conf";
const DROP_INS: &str = "/etc/slurm/plugstack.conf.d/";
const AUTOMOUNTS: &str = "/etc/slurmyard/automounts";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if machine.is_standalone() {
        return;
    }
    out.add_file(Stage::Base, "/etc/slurm/plugstack.conf", HEADER);
    let include = format!("{HEADER}include {DROP_INS}*.conf\n");
    out.add_file(Stage::Base, PLUGSTACK, include);
    let theirs = &inputs.cluster.slurm.plugstack;
    if !theirs.is_empty() {
        let path = format!("{DROP_INS}00-slurmyard.conf");
        out.add_file(Stage::Base, path, format!("{HEADER}{theirs}"));
    }
    if !machine.has(Role::Compute) {
        return;
    }
    keep_ipc(out);
    if !inputs.slurm.jobs_see_later_mounts() {
        let script = File::executable(AUTOMOUNTS, include_str!("automounts.sh"));
        out.add(Stage::Base, script);
    }
}

/// slurmd looks for plugins with a prolog or an epilog only as it starts.
pub fn spank_drop_ins(out: &Desired) -> Vec<String> {
    let paths = out.files().map(|file| &file.path);
    Vec::from_iter(paths.filter(|path| path.starts_with(DROP_INS)).cloned())
}

pub fn job_container_conf(inputs: &Inputs<'_>) -> String {
    let mut line = Settings::new(ConfFile::JobContainer, inputs.slurm);
    line.set_all([
        ("BasePath", JOB_TMP),
        ("Dirs", "/tmp,/var/tmp,/dev/shm"),
        // Mounts then reach a job from its node, and never its node from a job.
        ("Shared", "true"),
    ]);
    // Slurm takes `InitScript` only on the line of `BasePath`.
    let line = line
        .with_overrides(&inputs.cluster.slurm.job_container)
        .line();
    format!("{HEADER}AutoBasePath=true\n{line}\n")
}

/// A line for the prolog, which runs before the job gets its own view of the mounts.
pub fn trigger_automounts(inputs: &Inputs<'_>) -> String {
    if inputs.slurm.jobs_see_later_mounts() {
        return String::new();
    }
    let shares = inputs.cluster.shares.iter();
    let existing = shares.filter(|share| share.origin == Origin::Existing);
    let folders = existing.map(|share| host::command::quoted(&share.path));
    let eessi = inputs.cluster.software.eessi;
    let folders = folders.chain(eessi.then(|| "/cvmfs/software.eessi.io".into()));
    folders.fold(AUTOMOUNTS.to_owned(), |line, folder| line + " " + &folder) + "\n"
}

/// By default, logind removes a user's semaphores and shared memory when their last session ends.
fn keep_ipc(out: &mut Desired) {
    let conf = format!("{HEADER}[Login]\nRemoveIPC=no\n");
    let path = "/etc/systemd/logind.conf.d/90-slurmyard.conf";
    out.add_file(Stage::Base, path, conf.as_str());
    let reload = "! systemctl -q is-active systemd-logind || systemctl kill --kill-who=main -s HUP systemd-logind";
    let step = Step {
        inputs: conf.into(),
        ..shell_step("reload of logind's settings", reload, &[])
    };
    out.add(Stage::Base, step);
}
