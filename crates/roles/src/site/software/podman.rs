//! Podman without root. Its storage needs owners that NFS refuses, so it is never in a home.
//!
//! A job has storage of its own in its private `/tmp`: jobs can't see each other's locks, and
//! would spoil a store that they shared.

use host::{Desired, Directory, File, Stage};
use spec::{Machine, Os, Role};

use crate::{HEADER, Inputs, script};

const PREPARE: &str = "/etc/slurmyard/podman/prepare-user";
const JOB_STORAGE: &str = "/etc/slurmyard/podman/job-storage.conf";
/// Holds a folder for each user, for use outside jobs.
const STORES: &str = "/var/lib/containers/users";
const JOB_FOLDER: &str = "/tmp/podman-$SLURM_JOB_ID";

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let os = inputs.os(machine.name);
    // Podman 5 makes a container's own network with pasta, and 4 with slirp4netns.
    let network = match os {
        Os::Debian13 | Os::Rocky9 | Os::Alma9 | Os::Rhel9 => "passt",
        Os::Debian12 | Os::Ubuntu2404 => "slirp4netns",
    };
    let ids = os.pick("uidmap", "shadow-utils");
    out.add_packages(Stage::Base, ["podman", "ca-certificates", ids, network]);
    out.add(Stage::Base, Directory::of("root", STORES, 0o755));

    let script = script::with_header(include_str!("prepare-user.sh"));
    let script = script.replace("@STORES@", STORES);
    out.add(Stage::Base, File::executable(PREPARE, script));
    // A container's own root is an overlay, on which no other can be laid.
    let is_container = inputs.is_container(machine.name);
    let driver = if is_container { "vfs" } else { "overlay" };
    let storage = |root: &str, run: &str, rootless: &str| {
        format!(
            "{HEADER}[storage]\ndriver = \"{driver}\"\ngraphroot = \"{root}\"\nrunroot = \"{run}\"\n\
             rootless_storage_path = \"{rootless}\"\n"
        )
    };
    let usual = storage(
        "/var/lib/containers/storage",
        "/run/containers/storage",
        &format!("{STORES}/$UID"),
    );
    out.add_file(Stage::Base, "/etc/containers/storage.conf", usual);

    // With no cgroup or network of its own, a container is bound by its job or session, and has the fabric.
    let conf = format!(
        "{HEADER}[containers]\ncgroups = \"disabled\"\ncgroupns = \"host\"\nnetns = \"host\"\nkeyring = false\nlog_driver = \"k8s-file\"\n\n\
         [engine]\ncgroup_manager = \"cgroupfs\"\nevents_logger = \"file\"\n"
    );
    out.add_file(
        Stage::Base,
        "/etc/containers/containers.conf.d/50-slurmyard.conf",
        conf,
    );
    if machine.has(Role::Compute) {
        let store = format!("{JOB_FOLDER}/storage");
        let of_job = storage(&store, &format!("{JOB_FOLDER}/containers"), &store);
        out.add_file(Stage::Base, JOB_STORAGE, of_job);
    }
}

/// A line for root to run, where `variable` has a user's name or number.
pub fn prepare(variable: &str) -> String {
    format!("timeout -k 1 5 {PREPARE} \"${variable}\"\n")
}

pub fn task_prolog() -> String {
    let values = [("@FOLDER@", JOB_FOLDER), ("@STORAGE@", JOB_STORAGE)];
    script::fill(include_str!("podman-task-prolog.sh"), &values)
}
