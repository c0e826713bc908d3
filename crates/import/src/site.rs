//! A site's hosts, partitions, switches and other keys, from Slurm's configuration.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use slurm::hostlist::fold;
use slurm::keys::{self, ConfFile, Lookup};
use toml::Value;

use crate::draft::{Draft, number_or_text};
use crate::lines::{Conf, Line};
use crate::nodes::Nodes;
use crate::{Error, Result, valid_name};

/// The keys that start a record, as opposed to a general setting.
const RECORDS: [&str; 5] = [
    "NodeName",
    "NodeSet",
    "PartitionName",
    "DownNodes",
    "FrontendName",
];
/// The keys that become names and roles.
const HOST_KEYS: [&str; 7] = [
    "ClusterName",
    "SlurmctldHost",
    "ControlMachine",
    "ControlAddr",
    "BackupController",
    "BackupAddr",
    "AccountingStorageHost",
];
/// The settings that have the same value in slurmyard's own configuration.
const SAME_AS_BUILT_IN: [(&str, &str); 8] = [
    ("AuthType", "auth/munge"),
    ("CredType", "cred/munge"),
    ("SlurmUser", "slurm"),
    ("SlurmdUser", "root"),
    ("SlurmctldPort", "6817"),
    ("SlurmdPort", "6818"),
    ("AccountingStoragePort", "6819"),
    ("AccountingStorageType", "accounting_storage/slurmdbd"),
];

/// What an Ansible inventory says about the hosts.
#[derive(Default)]
pub struct InventoryHosts {
    /// The address to pass to `ssh` for each host.
    pub addresses: HashMap<String, String>,
    pub controllers: Vec<String>,
    pub accounting: Option<String>,
}

/// Each host's roles, by host name.
pub type Hosts = BTreeMap<String, Vec<&'static str>>;

pub fn describe(conf: &Conf, known: &InventoryHosts, path: &Path, draft: &mut Draft) -> Result<()> {
    let is_record = |line: &&Line| RECORDS.iter().any(|key| line.opens(key).is_some());
    let general = Vec::from_iter(conf.slurm.iter().filter(|line| !is_record(line)));
    let whole = path.display().to_string();
    let (place, name) = last(&general, "ClusterName").unwrap_or((&whole, ""));
    name_cluster(name, place, draft);
    draft
        .table(&["providers", "site"], &whole)
        .set("kind", "ssh", &whole);

    let hosts = hosts(&general, known, &whole, draft);
    let nodes = Nodes::read(&conf.slurm, draft)?;
    if nodes.is_empty() {
        let cause = "the configuration has no node that is in a partition";
        return Err(Error::at(whole, cause));
    }
    let nodesets = nodes.describe(&hosts, known, draft);
    partitions(&nodes, &nodesets, draft);
    nodes.check_gres(&conf.gres, draft)?;
    switches(&conf.topology, &nodes, draft)?;

    let is_state = |line: &&Line| {
        line.opens("DownNodes")
            .or(line.opens("FrontendName"))
            .is_some()
    };
    for line in conf.slurm.iter().filter(is_state) {
        let text = "this line is left out; set a node's state with `scontrol update`";
        draft.remark(&line.place, text);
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
    let plain = valid_name(name);
    let plain = format!(
        "{:.40}",
        plain.trim_start_matches(|c: char| !c.is_ascii_alphabetic())
    );
    let plain = Some(plain.trim_end_matches('-'))
        .filter(|name| !name.is_empty())
        .unwrap_or("cluster");
    if name.is_empty() {
        let text = "no cluster name is set; replace the placeholder `name` in `[cluster]`";
        draft.remark(place, text);
    } else if plain != name.to_lowercase() {
        let text = format!("{name} is not a valid cluster name, so the file uses {plain}");
        draft.remark(
            place,
            text + "; accounting will treat that as a new cluster",
        );
    }
    draft.table(&["cluster"], place).set("name", plain, place);
}

fn last<'a>(lines: &[&'a Line], key: &str) -> Option<(&'a str, &'a str)> {
    lines
        .iter()
        .rev()
        .find_map(|line| Some((line.place.as_str(), line.get(key)?)))
}

fn hosts(general: &[&Line], known: &InventoryHosts, whole: &str, draft: &mut Draft) -> Hosts {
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
            "the configuration names no controller; rename `[hosts.ctl]`, or set its `address`",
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
            Err(_) => valid_name(written.split('.').next().unwrap_or_default()),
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
    // Slurm uses the last partition with `Default=YES`.
    let default = nodes
        .partitions
        .iter()
        .rposition(|line| line.get("Default").is_some_and(is_yes));
    if let Some(first) = nodes.partitions.first().filter(|_| default.is_none()) {
        draft.remark(
            &first.place,
            "no partition was the default, so the first partition becomes the default",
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
                // `AllowGroups` and the like are passed through, since the typed keys would need those groups declared.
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
            "all switches are left out: each node must be on exactly one switch",
        );
        return Ok(());
    }
    // A switch whose nodes were all left out is dropped, which may leave its parent empty too.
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
            let is_said = file == ConfFile::Slurm
                && HOST_KEYS.iter().any(|own| own.eq_ignore_ascii_case(key));
            if is_said || SAME_AS_BUILT_IN.contains(&(key, value)) {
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

/// The key's spelling in Slurm's manual, if any release has the key.
pub fn spelling(file: ConfFile, key: &str) -> &str {
    match keys::lookup(file, key, slurm::Version::NEWEST) {
        Lookup::Known(name) | Lookup::TooNew { name, .. } | Lookup::Removed { name, .. } => name,
        Lookup::Unknown => key,
    }
}
