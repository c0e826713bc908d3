//! The site's own files, no two at the same path on one machine.

use std::collections::{HashMap, HashSet};

use super::hosts::Machines;
use super::people::People;
use super::{Sources, system};
use crate::features::secrets::SecretList;
use crate::file::File;
use crate::report::{Mistake, Report, quoted};
use crate::{SecretForm, Selector, Share, SiteFile};

pub fn resolve(
    file: &File,
    machines: &Machines<'_>,
    people: &People<'_>,
    shares: &[Share],
    sources: &mut Sources,
    secrets: &mut SecretList,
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
                let message = "`secret` can't be combined with `content` or `source`";
                report.key(&["files", name, "secret"], message, "keep one of them");
            }
            None
        };
        let Some(path) = table.path.as_deref() else {
            report.missing(&at, "path", "add it, like `path = \"/etc/motd\"`");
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
        ("is a system path", "use a file's full path, like /etc/motd")
    } else if shared.contains(path) || system::parents(path).any(|up| shared.contains(up)) {
        let help = "use a local path, or write the file from a hook with `roles = [\"storage\"]`";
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
        Some("topology.conf") => {
            "declare the switches as `[switches.NAME]`, or put its `lines` in `[slurm.topology]`"
        }
        Some("plugstack.conf") => {
            "put its `lines` in `[slurm.plugstack]`, or in /etc/slurm/plugstack.conf.d/NAME.conf"
        }
        Some("job_container.conf") => {
            "set its keys in `[slurm.job_container]`, and `scratch` on the nodesets"
        }
        Some("mpi.conf") => "set its keys in `[slurm.mpi]`",
        _ => "choose another path",
    }
}

/// A set of machines that a selector can name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target<'c> {
    Everywhere,
    Role(&'c str),
    Nodeset(&'c str),
    Machine(&'c str),
}

/// Compares targets instead of machines, since one target can have a million machines.
fn refuse_overlaps(files: &[SiteFile], machines: &Machines<'_>, report: &mut Report<'_>) {
    // For each path and target, the first file that selects the target, and the first that overlaps it.
    let mut filled = HashMap::new();
    let mut reached = HashMap::new();
    for file in files {
        let path = file.path.as_str();
        let own = targets(&file.on);
        let around = own.iter().flat_map(|target| overlapping(*target, machines));
        let around: Vec<Target<'_>> = around.collect();
        let other = (own.iter().find_map(|target| reached.get(&(path, *target)))).or_else(|| {
            around
                .iter()
                .find_map(|target| filled.get(&(path, *target)))
        });
        if let Some(other) = other.copied() {
            let message = format!(
                "the file {} has the same path on the same machine",
                quoted(other)
            );
            let help =
                "select different machines for the two files with `roles`, `nodesets` or `hosts`";
            report.value(&["files", &file.name, "path"], message, help);
            continue;
        }
        filled.extend(
            own.iter()
                .map(|target| ((path, *target), file.name.as_str())),
        );
        reached.extend(
            around
                .iter()
                .map(|target| ((path, *target), file.name.as_str())),
        );
    }
}

fn targets(selector: &Selector) -> Vec<Target<'_>> {
    if *selector == Selector::default() {
        return vec![Target::Everywhere];
    }
    let roles = selector.roles.iter().map(|role| Target::Role(role));
    let nodesets = selector.nodesets.iter().map(|name| Target::Nodeset(name));
    let hosts = selector.hosts.iter().map(|name| Target::Machine(name));
    roles.chain(nodesets).chain(hosts).collect()
}

/// The targets of the same kind or a wider kind that share a machine with this target.
fn overlapping<'c>(target: Target<'c>, machines: &Machines<'c>) -> Vec<Target<'c>> {
    let as_target = |role: &&'c str| Target::Role(role);
    let mut met = vec![target, Target::Everywhere];
    match target {
        Target::Everywhere => {}
        Target::Role(role) => {
            let sets = machines.role_sets.iter().filter(|set| set.contains(&role));
            met.extend(sets.flatten().map(as_target));
        }
        Target::Nodeset(name) | Target::Machine(name) => {
            let nodeset = machines.nodes.get(name).copied();
            let roles = machines.roles.get(nodeset.unwrap_or(name));
            met.extend(roles.into_iter().flatten().map(as_target));
            met.extend(nodeset.map(Target::Nodeset));
        }
    }
    met
}
