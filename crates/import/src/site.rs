//! A site's hosts, partitions, switches and other keys, from Slurm's configuration.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use slurm::hostlist::fold;
use slurm::keys::{self, ConfFile, Lookup};
use toml::Value;

use crate::draft::{Draft, number_or_text};
use crate::lines::{Conf, Line};
use crate::nodes::Nodes;
use crate::{Error, Result, plain_name};

/// The keys that open a line of their own kind.
const RECORDS: [&str; 5] = [
    "NodeName",
    "NodeSet",
    "PartitionName",
    "DownNodes",
    "FrontendName",
];
/// The keys that become names and roles.
const OF_HOSTS: [&str; 7] = [
    "ClusterName",
    "SlurmctldHost",
    "ControlMachine",
    "ControlAddr",
    "BackupController",
    "BackupAddr",
    "AccountingStorageHost",
];
/// Those that slurmyard sets in just this way.
const AS_OURS: [(&str, &str); 8] = [
    ("AuthType", "auth/munge"),
    ("CredType", "cred/munge"),
    ("SlurmUser", "slurm"),
    ("SlurmdUser", "root"),
    ("SlurmctldPort", "6817"),
    ("SlurmdPort", "6818"),
    ("AccountingStoragePort", "6819"),
    ("AccountingStorageType", "accounting_storage/slurmdbd"),
];

/// What an inventory adds.
#[derive(Default)]
pub struct Known {
    /// The address to pass to `ssh` for each host.
    pub addresses: HashMap<String, String>,
    pub controllers: Vec<String>,
    pub accounting: Option<String>,
}

/// By name, with its roles.
pub type Hosts = BTreeMap<String, Vec<&'static str>>;

pub fn describe(conf: &Conf, known: &Known, path: &Path, draft: &mut Draft) -> Result<()> {
    let is_record = |line: &&Line| RECORDS.iter().any(|key| line.opens(key).is_some());
    let general = Vec::from_iter(conf.slurm.iter().filter(|line| !is_record(line)));
    let whole = path.display().to_string();
    let (place, name) = last(&general, "ClusterName").unwrap_or((&whole, "cluster"));
    name_cluster(name, place, draft);
    draft
        .table(&["providers", "site"], &whole)
        .set("kind", "ssh", &whole);

    let hosts = hosts(&general, known, &whole, draft);
    let nodes = Nodes::read(&conf.slurm, draft)?;
    if nodes.is_empty() {
        return Err(Error::at(
            whole,
            "the configuration has no node that is in a partition",
        ));
    }
    let nodesets = nodes.describe(&hosts, known, draft);
    partitions(&nodes, &nodesets, draft);
    nodes.check_gres(&conf.gres, draft)?;
    switches(&conf.topology, &nodes, draft)?;

    for line in conf.slurm.iter().filter(|line| {
        line.opens("DownNodes")
            .or(line.opens("FrontendName"))
            .is_some()
    }) {
        draft.remark(
            &line.place,
            "this line is left out; set a node's state with `scontrol update`",
        );
    }
    pass_through("conf", ConfFile::Slurm, general, draft);
    pass_through("cgroup", ConfFile::Cgroup, &conf.cgroup, draft);
    pass_through(
        "acct_gather",
        ConfFile::AcctGather,
        &conf.acct_gather,
        draft,
    );
    pass_through("dbd", ConfFile::Dbd, &conf.dbd, draft);
    Ok(())
}

pub fn name_cluster(name: &str, place: &str, draft: &mut Draft) {
    let plain = plain_name(name);
    let plain = format!(
        "{:.40}",
        plain.trim_start_matches(|c: char| !c.is_ascii_alphabetic())
    );
    let plain = Some(plain.trim_end_matches('-'))
        .filter(|name| !name.is_empty())
        .unwrap_or("cluster");
    if plain != name.to_lowercase() {
        draft.remark(place, format!("the cluster is named {plain}, since it can't be {name}; to accounting that is another cluster"));
    }
    draft.table(&["cluster"], place).set("name", plain, place);
}

fn last<'a>(lines: &[&'a Line], key: &str) -> Option<(&'a str, &'a str)> {
    lines
        .iter()
        .rev()
        .find_map(|line| Some((line.place.as_str(), line.get(key)?)))
}

fn hosts(general: &[&Line], known: &Known, whole: &str, draft: &mut Draft) -> Hosts {
    let mut controllers = Vec::new();
    for line in general {
        for host in line
            .get("SlurmctldHost")
            .into_iter()
            .flat_map(|list| list.split(','))
        {
            let (name, address) = host.split_once('(').unzip();
            controllers.push((
                line.place.as_str(),
                name.unwrap_or(host),
                address.map(|address| address.trim_end_matches(')')),
            ));
        }
    }
    for (name, address) in [
        ("ControlMachine", "ControlAddr"),
        ("BackupController", "BackupAddr"),
    ] {
        let address = last(general, address).map(|setting| setting.1);
        controllers.extend(last(general, name).map(|(place, name)| (place, name, address)));
    }
    if controllers.is_empty() {
        controllers.extend(
            known
                .controllers
                .iter()
                .map(|name| (whole, name.as_str(), None)),
        );
    }
    if controllers
        .first()
        .is_none_or(|(_, name, _)| *name == "localhost")
    {
        draft.remark(
            whole,
            "no controller is named, so the file calls it ctl; give it its name or `address`",
        );
        controllers = vec![(whole, "ctl", None)];
    }
    for (place, name, _) in controllers.iter().skip(2) {
        draft.remark(
            place,
            format!("the controller {name} is left out: a cluster has at most two"),
        );
    }
    controllers.truncate(2);

    let is_controller = |host: &str| {
        host == "localhost"
            || host == "127.0.0.1"
            || controllers
                .first()
                .is_some_and(|controller| controller.2 == Some(host))
    };
    let accounting =
        last(general, "AccountingStorageHost").filter(|(_, host)| !is_controller(host));
    let accounting = accounting.or(known.accounting.as_deref().map(|host| (whole, host)));
    let all = controllers
        .iter()
        .map(|(place, name, address)| (*place, *name, *address, "control"));
    let mut hosts = Hosts::new();
    for (place, written, internal, role) in
        all.chain(accounting.map(|(place, name)| (place, name, None, "accounting")))
    {
        let name = match written.parse::<std::net::IpAddr>() {
            Ok(_) => role.into(),
            Err(_) => plain_name(written.split('.').next().unwrap_or_default()),
        };
        let roles = hosts.entry(name.clone()).or_default();
        roles.push(role);
        let table = draft
            .table(&["hosts", &name], place)
            .set("roles", roles.clone(), place);
        let address = known.addresses.get(written).map_or(written, String::as_str);
        if address != name {
            table.set("address", address, place);
        }
        if let Some(internal) = internal {
            table.set("internal_address", internal, place);
        }
    }
    if let Some((place, state)) =
        last(general, "StateSaveLocation").filter(|_| controllers.len() > 1)
    {
        draft
            .table(&["shares", "state"], place)
            .set("path", state, place)
            .set("type", "existing", place);
        draft
            .table(&["failover"], place)
            .set("share", "state", place);
    }
    hosts
}

fn partitions(nodes: &Nodes, nodesets: &[Vec<String>], draft: &mut Draft) {
    let is_yes = |value: &str| ["yes", "true", "1"].contains(&&*value.to_lowercase());
    // To Slurm, the last that says so.
    let default = nodes
        .partitions
        .iter()
        .rposition(|line| line.get("Default").is_some_and(is_yes));
    if let Some(first) = nodes.partitions.first().filter(|_| default.is_none()) {
        draft.remark(
            &first.place,
            "no partition was the default, so the first becomes it",
        );
    }
    for (index, (line, nodesets)) in nodes.partitions.iter().zip(nodesets).enumerate() {
        let (name, place) = (line.get("PartitionName").unwrap_or_default(), &line.place);
        if nodesets.is_empty() {
            draft.remark(
                place,
                format!("the partition {name} is left out: it has no node"),
            );
            continue;
        }
        let table =
            draft
                .table(&["partitions", name], place)
                .set("nodesets", nodesets.clone(), place);
        if default == Some(index) {
            table.set("default", true, place);
        }
        for (key, value) in line.pairs.iter().skip(1) {
            let lower = value.to_lowercase();
            let is_unlimited = ["infinite", "unlimited"].contains(&&*lower);
            let (own, value) = match key.to_lowercase().as_str() {
                "nodes" | "default" => continue,
                "state" if lower == "up" => continue,
                "allowgroups" | "allowaccounts" | "allowqos" if lower == "all" => continue,
                "maxtime" | "maxnodes" if is_unlimited => continue,
                "maxtime" => ("max_time", number_or_text(value)),
                "defaulttime" if !is_unlimited && lower != "none" => {
                    ("default_time", number_or_text(value))
                }
                "maxnodes" if value.parse::<u32>().is_ok() => ("max_nodes", number_or_text(value)),
                "prioritytier" => ("priority", number_or_text(value)),
                "oversubscribe" if lower == "exclusive" => ("exclusive", true.into()),
                // Groups, accounts and QOS are the site's, and the file's own keys would demand their tables.
                _ => {
                    let key = spelling(ConfFile::PartitionLine, key);
                    draft.table(&["partitions", name, "slurm"], place).set(
                        key,
                        number_or_text(value),
                        place,
                    );
                    continue;
                }
            };
            draft
                .table(&["partitions", name], place)
                .set(own, value, place);
        }
    }
}

fn switches(lines: &[Line], nodes: &Nodes, draft: &mut Draft) -> Result<()> {
    let (mut switches, mut placed, mut places) = (Vec::new(), HashSet::new(), 0);
    for line in lines {
        let Some(name) = line.opens("SwitchName") else {
            draft.remark(
                &line.place,
                "this line is left out: only trees of switches are carried over",
            );
            continue;
        };
        if line.get("LinkSpeed").is_some() {
            draft.remark(
                &line.place,
                "`LinkSpeed` is left out: Slurm does not use it",
            );
        }
        let members = Vec::from_iter(
            line.hosts("Nodes")?
                .iter()
                .filter_map(|node| nodes.new_name(node)),
        );
        places += members.len();
        placed.extend(members.iter().cloned());
        switches.push((name, line, members, line.hosts("Switches")?));
    }
    if let Some((_, line, ..)) = switches
        .first()
        .filter(|_| places != nodes.len() || placed.len() != places)
    {
        draft.remark(
            &line.place,
            "all switches are left out: each node must be on exactly one",
        );
        return Ok(());
    }
    // One whose nodes were all left out goes too, and then maybe the one above it.
    let mut empty = HashSet::new();
    while let Some(index) = switches.iter().position(|(.., members, below)| {
        members.is_empty() && below.iter().all(|name| empty.contains(name.as_str()))
    }) {
        let (name, line, ..) = switches.remove(index);
        draft.remark(
            &line.place,
            format!("the switch {name} is left out: it has no node"),
        );
        empty.insert(name);
    }
    for (name, Line { place, .. }, members, mut below) in switches {
        below.retain(|name| !empty.contains(name.as_str()));
        let table = draft.table(&["switches", name], place);
        match members.is_empty() {
            true => table.set("switches", below, place),
            false => table.set("nodes", fold(&members), place),
        };
    }
    Ok(())
}

fn pass_through<'a>(
    table: &str,
    file: ConfFile,
    lines: impl IntoIterator<Item = &'a Line>,
    draft: &mut Draft,
) {
    for Line { place, pairs } in lines {
        for (key, value) in pairs {
            let key = spelling(file, key);
            let is_said =
                file == ConfFile::Slurm && OF_HOSTS.iter().any(|own| own.eq_ignore_ascii_case(key));
            if is_said || AS_OURS.contains(&(key, value)) {
                continue;
            }
            let table = draft.table(&["slurm", table], place);
            let value = match table
                .get(key)
                .filter(|_| keys::is_repeatable(file, key))
                .cloned()
            {
                Some(Value::Array(earlier)) => {
                    [earlier, vec![value.as_str().into()]].concat().into()
                }
                Some(earlier) => vec![earlier, value.as_str().into()].into(),
                None => number_or_text(value),
            };
            table.set(key, value, place);
        }
    }
}

/// As in Slurm's manual, if any release has the key.
pub fn spelling(file: ConfFile, key: &str) -> &str {
    match keys::lookup(file, key, slurm::Version::NEWEST) {
        Lookup::Known(name) | Lookup::TooNew { name, .. } | Lookup::Removed { name, .. } => name,
        Lookup::Unknown => key,
    }
}
