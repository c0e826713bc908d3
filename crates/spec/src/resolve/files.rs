//! The site's own files, no two at the same path on one machine.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::hosts::Machines;
use super::people::People;
use super::{Sources, system};
use crate::features::secrets::Supplied;
use crate::file::File;
use crate::report::{Mistake, Report, quoted};
use crate::{Role, SecretForm, Selector, Share, SiteFile};

pub fn resolve(
    file: &File,
    machines: &Machines<'_>,
    people: &People<'_>,
    shares: &[Share],
    sources: &mut Sources,
    secrets: &mut Supplied,
    report: &mut Report<'_>,
) -> Vec<SiteFile> {
    let shared: HashSet<&str> = shares.iter().map(|share| share.path.as_str()).collect();
    let mut files = Vec::new();
    for (name, table) in file.files.iter() {
        let at = ["files", name];
        let on = machines.select(at, &table.on, report);
        let (owner, group) = people.owners(at, &table.ownership, report);
        let inline = ("content", table.content.as_deref());
        let secret = secrets.add(&["files", name, "secret"], &table.secret, SecretForm::Bytes);
        let content = if !report.has(&["files", name, "secret"]) {
            sources.content(at, inline, table.source.as_deref(), report)
        } else {
            if table.content.is_some() || table.source.is_some() {
                let message = "`secret` can't be given beside `content` or `source`";
                report.key(&["files", name, "secret"], message, "keep one of them");
            }
            None
        };
        let Some(path) = table.path.as_deref() else {
            report.missing(
                &at,
                "path",
                "say where it goes, like `path = \"/etc/motd\"`",
            );
            continue;
        };
        if let Err(Mistake { message, help }) = check_path(path, &shared) {
            report.value(&["files", name, "path"], message, help);
        } else if let Some(on) = on {
            files.push(SiteFile {
                name: name.to_owned(),
                on,
                path: path.to_owned(),
                content: content.unwrap_or_default(),
                mode: table
                    .mode
                    .map_or(if secret.is_some() { 0o600 } else { 0o644 }, |mode| mode.0),
                secret,
                owner,
                group,
            });
        }
    }
    refuse_overlaps(&files, machines, report);
    files
}

pub fn check_path(path: &str, shared: &HashSet<&str>) -> Result<(), Mistake> {
    let (cause, help) = if system::is_owned(path) {
        ("is written by slurmyard", instead_of_writing(path))
    } else if system::is_unfit_for_file(path) {
        (
            "belongs to the system",
            "give a file's whole path, like /etc/motd",
        )
    } else if shared.contains(path) || system::parents(path).any(|up| shared.contains(up)) {
        let help = "choose a local path, or write it from a hook with `roles = [\"storage\"]`";
        ("is on a share, where every machine would write it", help)
    } else {
        return Ok(());
    };
    Err(Mistake::new(format!("{} {cause}", quoted(path)), help))
}

fn instead_of_writing(path: &str) -> &'static str {
    match path.strip_prefix("/etc/slurm/") {
        Some("slurm.conf") => "set its keys in `[slurm.conf]`, nodesets and partitions",
        Some("slurmdbd.conf") => "set its keys in `[slurm.dbd]`",
        Some("cgroup.conf") => "set its keys in `[slurm.cgroup]`",
        Some("acct_gather.conf") => "set its keys in `[slurm.acct_gather]`",
        Some("gres.conf") => "set `gpus` and `gres` on the nodesets",
        Some("topology.conf") => "declare the switches as `[switches.NAME]`",
        Some("plugstack.conf") => "put its lines in /etc/slurm/plugstack.conf.d/NAME.conf",
        Some("job_container.conf") => {
            "remove it; to keep jobs' /tmp on another disk, mount that at /var/spool/slurm-job-tmp"
        }
        Some("mpi.conf") => "remove it; a job can set PMIx's variables in its environment",
        _ => "choose another path",
    }
}

/// A set of machines that a selector can name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place<'c> {
    Everywhere,
    Role(&'static str),
    Nodeset(&'c str),
    Machine(&'c str),
}

/// Compares places and not machines, since a place can hold a million of those.
fn refuse_overlaps(files: &[SiteFile], machines: &Machines<'_>, report: &mut Report<'_>) {
    let role_sets: HashSet<_> = machines.hosts.values().map(|host| &host.roles).collect();
    // The first file at each path that fills a place, and the first that reaches into it.
    let mut filled = HashMap::new();
    let mut reached = HashMap::new();
    for file in files {
        let path = file.path.as_str();
        let own = places(&file.on);
        let around = own
            .iter()
            .flat_map(|place| places_met(*place, machines, &role_sets));
        let around: Vec<Place<'_>> = around.collect();
        let other = (own.iter().find_map(|place| reached.get(&(path, *place))))
            .or_else(|| around.iter().find_map(|place| filled.get(&(path, *place))));
        if let Some(other) = other.copied() {
            let message = format!(
                "the file {} has this path on the same machine",
                quoted(other)
            );
            let help = "keep them apart with `roles`, `nodesets` or `hosts`";
            report.value(&["files", &file.name, "path"], message, help);
            continue;
        }
        filled.extend(own.iter().map(|place| ((path, *place), file.name.as_str())));
        reached.extend(
            around
                .iter()
                .map(|place| ((path, *place), file.name.as_str())),
        );
    }
}

fn places(selector: &Selector) -> Vec<Place<'_>> {
    if *selector == Selector::default() {
        return vec![Place::Everywhere];
    }
    let roles = selector.roles.iter().map(|role| Place::Role(role.name()));
    let nodesets = selector.nodesets.iter().map(|name| Place::Nodeset(name));
    let hosts = selector.hosts.iter().map(|name| Place::Machine(name));
    roles.chain(nodesets).chain(hosts).collect()
}

/// The places of its own kind or a wider one that have a machine in common with this one.
fn places_met<'c>(
    place: Place<'c>,
    machines: &Machines<'c>,
    role_sets: &HashSet<&BTreeSet<Role>>,
) -> Vec<Place<'c>> {
    let as_place = |role: &Role| Place::Role(role.name());
    let mut met = vec![place, Place::Everywhere];
    match place {
        Place::Everywhere => {}
        Place::Role(_) => {
            let has_role =
                |roles: &&&BTreeSet<Role>| roles.iter().map(as_place).any(|p| p == place);
            met.extend(
                role_sets
                    .iter()
                    .filter(has_role)
                    .copied()
                    .flatten()
                    .map(as_place),
            );
        }
        Place::Nodeset(name) | Place::Machine(name) => {
            match machines.hosts.get(name) {
                Some(host) => met.extend(host.roles.iter().map(as_place)),
                None => met.push(as_place(&Role::Compute)),
            }
            met.extend(
                machines
                    .nodes
                    .get(name)
                    .map(|nodeset| Place::Nodeset(nodeset)),
            );
        }
    }
    met
}
