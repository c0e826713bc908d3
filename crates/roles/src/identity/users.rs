//! Unix users and groups, their homes and their rights.

use host::{Desired, File, Group, Home, Stage, Step, User};
use spec::{Cluster, Machine, Origin};

use crate::part::Part;
use crate::resources::shell_step;
use crate::{HEADER, Inputs, script, words};

pub(crate) const ACCOUNTS: Part = Part {
    add: add_accounts,
    ..Part::EMPTY
};

pub(crate) const HOMES: Part = Part {
    add: add_homes,
    ..Part::EMPTY
};

/// The controller's uid for Slurm, else the number that Debian reserves for Slurm.
pub fn slurm_uid(control: &host::Facts) -> u32 {
    control.slurm_uid.unwrap_or(64030)
}

/// Slurm's daemons trust each other by number, and not every package fixes it.
pub fn add_slurm(inputs: &Inputs<'_>, out: &mut Desired) {
    let uid = slurm_uid((inputs.facts)(inputs.cluster.control_host())).to_string();
    let script = script::body(include_str!("add-slurm-user.sh"));
    let step = Step {
        unless: words(["getent", "passwd", "slurm"]),
        ..shell_step("set-up of the user slurm", script, &[&uid])
    };
    out.add(Stage::Prerequisites, step);
}

fn add_accounts(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    let shared = cluster
        .groups
        .iter()
        .map(|group| (&group.name, group.gid, &group.renamed_from));
    let own = cluster
        .users
        .iter()
        .map(|user| (&user.name, user.uid, &user.renamed_from));
    for (name, gid, renamed_from) in shared.chain(own) {
        out.add(
            Stage::Prerequisites,
            Group {
                name: name.clone(),
                gid,
                renamed_from: renamed_from.clone(),
            },
        );
    }
    for user in &cluster.users {
        let account = User {
            name: user.name.clone(),
            uid: user.uid,
            groups: user.groups.clone(),
            home: user.home.clone(),
            shell: user.shell.clone(),
            renamed_from: user.renamed_from.clone(),
        };
        out.add(Stage::Prerequisites, account);
    }

    let rules: String = administrators(cluster)
        .map(|name| format!("{name} ALL=(ALL:ALL) NOPASSWD: ALL\n"))
        .collect();
    if !rules.is_empty() {
        out.add(
            Stage::Base,
            File::new("/etc/sudoers.d/slurmyard", format!("{HEADER}{rules}")).mode(0o440),
        );
    }
    // PAM refuses the login if it can't set a limit.
    if (inputs.facts)(machine.name).unlimited_memlock {
        let limits = format!("{HEADER}* - memlock unlimited\n");
        out.add_file(
            Stage::Base,
            "/etc/security/limits.d/50-slurmyard.conf",
            limits,
        );
    }
}

/// Whether this machine is the one to make a home there.
pub fn makes_home(inputs: &Inputs<'_>, machine: &Machine<'_>, home: &str) -> bool {
    match inputs.cluster.share_of(home).map(|share| &share.origin) {
        None => true,
        Some(Origin::Served { server, .. }) => server == machine.name,
        Some(_) => inputs.cluster.control_host() == machine.name,
    }
}

fn add_homes(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    for user in cluster
        .users
        .iter()
        .filter(|user| makes_home(inputs, machine, &user.home))
    {
        let is_external = cluster
            .share_of(&user.home)
            .is_some_and(|share| !matches!(share.origin, Origin::Served { .. }));
        out.add(
            Stage::Base,
            Home {
                path: user.home.clone(),
                uid: user.uid,
                gid: user.uid,
                is_external,
                moved_from: user.former_home.clone(),
            },
        );
    }
}

pub fn administrators(cluster: &Cluster) -> impl Iterator<Item = &str> {
    cluster
        .users
        .iter()
        .filter(|user| user.sudo)
        .map(|user| user.name.as_str())
}
