//! Keeps the cluster's users out of a cloud image's groups that amount to root.
//!
//! Google's guest agent gives its groups the first free ids from 1000, where a site's users and groups begin.

use host::{Desired, Stage, Step};
use spec::{Cluster, Machine};

use crate::{Inputs, shell};

/// The agent makes any that is missing, at every start.
const OF_GOOGLE: [&str; 3] = ["google-sudoers", "docker", "lxd"];
const OTHERS: [&str; 5] = ["admin", "incus-admin", "libvirt", "sudo", "wheel"];

/// Before the users, whose ids it frees. A site's own machines keep the site's numbers.
pub(crate) fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(cloud) = &inputs.platform.cloud else {
        return;
    };
    if !inputs.is_on_cloud(machine) {
        return;
    }
    let is_google = cloud.metadata.is_some();
    let step = Step {
        unless: command(inputs.cluster, "check", is_google),
        ..Step::new(
            "move of privileged groups to system ids",
            command(inputs.cluster, "apply", is_google),
        )
    };
    out.add(Stage::Ground, step);
}

/// A line for a Compute Engine host's start-up script, so that the first plan finds those ids free.
pub fn google_startup_line(cluster: &Cluster) -> String {
    let argv = command(cluster, "apply", true);
    Vec::from_iter(argv.iter().map(|word| host::command::quoted(word))).join(" ") + "\n"
}

fn command(cluster: &Cluster, verb: &str, is_google: bool) -> Vec<String> {
    // A group that the file declares has the id and the members that the site chose.
    let undeclared = |names: &[&str]| {
        let is_declared = |name: &str| {
            cluster.groups.iter().any(|it| it.name == name)
                || cluster.users.iter().any(|it| it.name == name)
        };
        Vec::from_iter(names.iter().copied().filter(|it| !is_declared(it))).join(" ")
    };
    let to_move = undeclared(&[&OF_GOOGLE[..], &OTHERS].concat());
    let to_make = undeclared(if is_google { &OF_GOOGLE } else { &[] });
    shell(
        include_str!("privileged_groups.sh"),
        &[verb, &to_move, &to_make],
    )
}
