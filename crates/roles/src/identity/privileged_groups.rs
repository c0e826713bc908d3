//! Keeps the cluster's users out of a machine's own groups that amount to root.
//!
//! Google's guest agent gives its groups the first free ids from 1000, where a site's users and groups begin.

use host::{Desired, Stage, Step};
use spec::{Cluster, Machine};

use crate::part::Part;
use crate::{Inputs, shell};

/// Google's guest agent creates any of these that is missing, at every start.
const OF_GOOGLE: [&str; 3] = ["google-sudoers", "docker", "lxd"];
const OTHERS: [&str; 5] = ["admin", "incus-admin", "libvirt", "sudo", "wheel"];

pub(crate) const ON_CLOUD: Part = Part {
    add: add_on_cloud,
    ..Part::EMPTY
};

pub(crate) const ON_SITE: Part = Part {
    add: add_on_site,
    ..Part::EMPTY
};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Google,
    OtherCloud,
    /// A site's own machine, where a group moves only if the directory has given its gid to another group.
    Site,
}

fn add_on_cloud(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cloud = inputs.platform.cloud.as_ref();
    if let Some(cloud) = cloud.filter(|_| inputs.is_on_cloud(machine)) {
        let place = cloud.metadata.map_or(Place::OtherCloud, |_| Place::Google);
        out.add(Stage::Prerequisites, step(inputs.cluster, place));
    }
}

fn add_on_site(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if !inputs.is_on_cloud(machine) && out.services().any(|service| service.name == "sssd") {
        out.add(Stage::Base, step(inputs.cluster, Place::Site));
    }
}

fn step(cluster: &Cluster, place: Place) -> Step {
    Step {
        unless: command(cluster, "check", place),
        ..Step::new(
            "move of privileged groups to system ids",
            command(cluster, "apply", place),
        )
    }
}

/// A line for a Compute Engine host's start-up script, so that the first plan finds those ids free.
pub fn google_startup_line(cluster: &Cluster) -> String {
    let argv = command(cluster, "apply", Place::Google);
    Vec::from_iter(argv.iter().map(|word| host::command::quoted(word))).join(" ") + "\n"
}

fn command(cluster: &Cluster, verb: &str, place: Place) -> Vec<String> {
    // A group that the file declares has the id and the members that the site chose.
    let undeclared = |names: &[&str]| {
        let is_declared = |name: &str| {
            cluster.groups.iter().any(|group| group.name == name)
                || cluster.users.iter().any(|user| user.name == name)
        };
        Vec::from_iter(names.iter().copied().filter(|name| !is_declared(name))).join(" ")
    };
    let to_move = undeclared(&[&OF_GOOGLE[..], &OTHERS].concat());
    let to_make = undeclared(if place == Place::Google {
        &OF_GOOGLE
    } else {
        &[]
    });
    let which = if place == Place::Site {
        "clashing"
    } else {
        "all"
    };
    shell(
        include_str!("privileged_groups.sh"),
        &[verb, which, &to_move, &to_make],
    )
}
