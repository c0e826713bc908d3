//! Each machine's packages, and where they come from.

mod names;
mod releases;
pub mod source;
mod sources;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use host::{Desired, Family, Packages, Stage};
use spec::{Machine, Os};

pub use releases::{installed_release, lacks_pmix, sets_release, slurm_version};

use crate::Inputs;
use crate::part::Part;

const DAEMONS: [&str; 4] = ["slurmdbd", "slurmctld", "slurmd", "slurmrestd"];

pub(crate) const PART: Part = Part {
    add: super::selinux::add,
    preflight_errors,
    ..Part::EMPTY
};

fn preflight_errors(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<String> {
    let mut all = releases::preflight_errors(inputs, machine);
    all.extend(sources::preflight_errors(
        inputs.cluster,
        inputs.os(machine.name),
    ));
    all
}

/// What an image needs to serve any role.
pub fn for_image<'a>(cluster: &spec::Cluster, os: Os) -> impl Iterator<Item = &'a str> {
    let monitoring =
        (cluster.monitor.iter()).flat_map(move |_| crate::monitoring::metrics::packages(os));
    of_any_role(os).chain(monitoring)
}

pub(crate) fn of_any_role<'a>(os: Os) -> impl Iterator<Item = &'a str> {
    names::system(os, |_| true).chain(names::slurm(|_| true))
}

/// Adds the machine's packages, with those that other modules have asked for. Slurm's own are asked
/// for by Debian's names. `later` is all that the other modules want.
pub(crate) fn add(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    asked: Vec<String>,
    later: &mut Desired,
    out: &mut Desired,
) {
    let (cluster, os) = (inputs.cluster, inputs.os(machine.name));
    let installation = &cluster.installation;
    let (has, has_slurm) = (|role| machine.has(role), cluster.has_slurm_on(machine));
    let ours = names::system(os, has)
        .filter(|name| *name != "mariadb-server" || inputs.external_database().is_none())
        .chain(installation.build.iter().flat_map(|_| names::to_build(os)));
    let is_needed = |name: &&str| has_slurm || names::is_for_any_scheduler(name);
    let extra = cluster
        .packages
        .iter()
        .filter(|packages| packages.on.matches(machine));
    let theirs = extra.flat_map(|packages| &packages.names).chain(&asked);
    let ours = Vec::from_iter(ours.chain(names::slurm(has)).filter(is_needed));
    let is_only_baked = |name: &&String| {
        !ours.contains(&name.as_str()) && !theirs.clone().any(|wanted| wanted == *name)
    };
    let of_image = cluster
        .image_packages
        .iter()
        .filter(is_only_baked)
        .cloned()
        .collect();
    // A machine made from a stock image gets the image's packages too, and needs no replacing.
    let theirs = theirs.chain(&cluster.image_packages);
    let (of_slurm, others): (BTreeSet<&str>, BTreeSet<&str>) = (ours.into_iter())
        .map(|name| -> &str { name })
        .chain(theirs.map(String::as_str))
        .partition(|name| names::is_slurm(name));
    let of_slurm = of_slurm.into_iter();
    let of_slurm = of_slurm.filter_map(|name| names::translate(name, installation.origin, os));
    let family = family(inputs, machine, of_slurm.collect(), later);

    let mut all: BTreeSet<String> = others.into_iter().map(String::from).collect();
    all.extend(family.names.iter().cloned());
    if os.is_red_hat()
        && (family.is_held && has_slurm
            || installation.holds.len() + installation.versions.len() > 0)
    {
        all.insert(names::VERSIONLOCK.into());
    }
    let sources = sources::add(installation, os, out);
    crate::system::time::prepare(inputs, machine, &sources.options, out);
    all.extend(sources.first.iter().cloned());
    let packages = Packages {
        names: all.into_iter().collect(),
        of_image,
        versions: installation.versions.clone(),
        holds: installation.holds.clone(),
        family: has_slurm.then_some(family),
        sources,
    };
    out.add(Stage::Prerequisites, packages);
    if let Some(build) = installation.build.as_ref().filter(|_| has_slurm) {
        source::add(inputs, machine, build, later, out);
    }
}

fn family(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    names: BTreeSet<String>,
    later: &Desired,
) -> Family {
    let installation = &inputs.cluster.installation;
    let source = names::source_package(installation.origin, inputs.os(machine.name));
    let services = later.services().map(|service| service.name.clone());
    Family {
        title: "Slurm".into(),
        origin: installation.origin.name().into(),
        source: source.unwrap_or("none").into(),
        names: names.into_iter().collect(),
        release: releases::of(inputs, machine.name).to_string(),
        version: installation.version.clone(),
        is_held: installation.holds_slurm && source.is_some(),
        services: services.filter(|name| DAEMONS.contains(&&**name)).collect(),
    }
}
