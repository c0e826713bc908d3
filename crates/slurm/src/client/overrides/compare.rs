//! Tells what was set by hand from what slurm.conf sets, and whether the next slurm.conf leaves room for it. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::{Override, Target};
use crate::conf::{Conf, Keys};
use crate::{TimeLimit, hostlist};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Kept,
    /// The next slurm.conf changes that very setting.
    Replaced,
    /// The setting names a node that the next slurm.conf lacks.
    NodeRemoved,
}

/// Keys of which only one holds at a time, and what `scontrol show` has for the first if none is set.
type Family = (&'static [&'static str], &'static str);

const OF_CONTROLLER: &[Family] = &[
    (&["DebugFlags"], ""),
    (&["FairShareDampeningFactor"], "1"),
    (&["SlurmctldDebug"], "info"),
    (&["SlurmSchedLogLevel"], "0"),
    (&["SuspendExcNodes"], ""),
    (&["SuspendExcParts"], ""),
    (&["SuspendExcStates"], ""),
];
const OF_NODE: &[Family] = &[
    (&["AvailableFeatures", "Features", "Feature"], ""),
    (&["Gres"], ""),
    (&["Weight"], "1"),
];
/// `Nodes` is last, so that a partition that is made again takes no job before it has its limits.
const OF_PARTITION: &[Family] = &[
    (&["AllocNodes"], "ALL"),
    (&["AllowAccounts", "DenyAccounts"], "ALL"),
    (&["AllowGroups"], "ALL"),
    (&["AllowQos", "DenyQos"], "ALL"),
    (&["Alternate"], ""),
    (&["CpuBind"], ""),
    (&["Default"], "NO"),
    (&["DefMemPerNode", "DefMemPerCPU"], "UNLIMITED"),
    (&["DisableRootJobs"], "NO"),
    (&["Exclusive"], "NO"),
    (&["ExclusiveTopo"], "NO"),
    (&["ExclusiveUser"], "NO"),
    (&["GraceTime"], "0"),
    (&["Hidden"], "NO"),
    (&["JobDefaults"], ""),
    (&["LLN"], "NO"),
    (&["MaxCPUsPerNode"], "UNLIMITED"),
    (&["MaxCPUsPerSocket"], "UNLIMITED"),
    (&["MaxMemPerNode", "MaxMemPerCPU"], "UNLIMITED"),
    (&["MaxNodes"], "UNLIMITED"),
    (&["MaxTime"], "UNLIMITED"),
    (&["DefaultTime"], ""),
    (&["MinNodes"], "0"),
    (&["OverSubscribe"], "NO"),
    (&["OverTimeLimit"], ""),
    (&["PowerDownOnIdle"], "NO"),
    (&["PreemptMode"], "OFF"),
    (&["PriorityJobFactor"], "1"),
    (&["PriorityTier"], "1"),
    (&["QoS"], ""),
    (&["ReqResv"], "NO"),
    (&["RootOnly"], "NO"),
    (&["TRESBillingWeights"], ""),
    (&["Nodes"], ""),
];
/// slurm.conf keeps the state of its own partitions across a reconfigure.
const STATE: Family = (&["State"], "UP");
const LOG_LEVELS: [&str; 10] = [
    "quiet", "fatal", "error", "info", "verbose", "debug", "debug2", "debug3", "debug4", "debug5",
];

/// What `running` has that `old` did not give it, and that `new` will not give it either.
pub fn overrides(running: &Conf, old: &Conf, new: &Conf) -> Vec<(Override, Fate)> {
    let mut all = Vec::new();
    let mut add = |target: Target, (key, value, fate): (&str, &str, Fate)| {
        let is_gone = |name: &String| !new.nodes.contains_key(name);
        let names_gone_node = ["Nodes", "SuspendExcNodes"].contains(&key)
            && hostlist::expand(as_typed(value), 1 << 22)
                .is_ok_and(|nodes| nodes.iter().any(is_gone));
        let fate = match fate {
            Fate::Kept if names_gone_node => Fate::NodeRemoved,
            fate => fate,
        };
        let (key, value) = (key.into(), value.into());
        all.push((Override { target, key, value }, fate));
    };
    for family in OF_CONTROLLER {
        if let Some(found) = compare(family, &running.general, &old.general, &new.general) {
            add(Target::Controller, found);
        }
    }
    let mut alike = BTreeMap::<_, Vec<String>>::new();
    for (name, shown) in &running.nodes {
        if let Some((was, next)) = old.nodes.get(name).zip(new.nodes.get(name)) {
            for found in OF_NODE
                .iter()
                .filter_map(|key| compare(key, shown, was, next))
            {
                alike.entry(found).or_default().push(name.clone());
            }
        }
    }
    for (found, names) in alike {
        add(Target::Nodes(names), found);
    }
    for (name, shown) in &running.partitions {
        let (was, next) = (partition(old, name), partition(new, name));
        let (target, state) = match (old.partitions.get(name), new.partitions.get(name)) {
            (Some(_), None) => continue,
            (None, None) => (Target::AddedPartition(name.clone()), Some(&STATE)),
            (_, Some(_)) => (Target::Partition(name.clone()), None),
        };
        for family in state.into_iter().chain(OF_PARTITION) {
            if let Some(found) = compare(family, shown, &was, &next) {
                add(target.clone(), found);
            }
        }
    }
    all
}

/// A partition's keys as `scontrol show` would have them.
fn partition(conf: &Conf, name: &str) -> Keys {
    let inherited = ["disablerootjobs", "preemptmode"].into_iter();
    let inherited = inherited.filter_map(|key| Some((key.into(), conf.general.get(key)?.clone())));
    let mut keys = Keys::from_iter(inherited);
    keys.extend(conf.partitions.get(name).cloned().unwrap_or_default());
    let job_defaults = ["defcpupergpu", "defmempergpu"].into_iter();
    let job_defaults = job_defaults.filter_map(|key| Some(format!("{key}={}", keys.get(key)?)));
    let job_defaults = Vec::from_iter(job_defaults).join(",");
    keys.insert("jobdefaults".into(), job_defaults);
    // From 26.05, these two show as `Exclusive`.
    let is = |key: &str, value: &str| {
        keys.get(key)
            .is_some_and(|known| known.eq_ignore_ascii_case(value))
    };
    let exclusive = [
        ("oversubscribe", "exclusive", "NODE"),
        ("exclusiveuser", "yes", "USER"),
    ];
    if let Some((.., shown)) = exclusive.into_iter().find(|(key, value, _)| is(key, value)) {
        keys.entry("exclusive".into()).or_insert(shown.into());
    }
    keys
}

fn compare<'a>(
    (keys, unset): &Family,
    shown: &'a Keys,
    old: &Keys,
    new: &Keys,
) -> Option<(&'static str, &'a str, Fate)> {
    let find = |among: &Keys| {
        let has = |key: &&&str| among.contains_key(&key.to_ascii_lowercase());
        keys.iter().rfind(has).copied()
    };
    let meaning = |among: &Keys| match find(among) {
        Some(key) => meaning(key, &among[&key.to_ascii_lowercase()]),
        None => meaning(keys[0], unset),
    };
    let key = find(shown)?;
    let (now, was, next) = (meaning(shown), meaning(old), meaning(new));
    let fate = if was == next {
        Fate::Kept
    } else {
        Fate::Replaced
    };
    let value = shown.get(&key.to_ascii_lowercase())?;
    (now != was && now != next).then_some((key, value, fate))
}

/// Equal for two ways to write one setting.
fn meaning(key: &'static str, value: &str) -> (&'static str, BTreeSet<String>) {
    let (value, one) = (as_typed(value), |text: &str| BTreeSet::from([text.into()]));
    let lower = value.to_ascii_lowercase();
    let items = || lower.split(',').filter(|item| !item.is_empty());
    let list = || items().map(String::from).collect();
    match (key, lower.as_str()) {
        ("Features" | "Feature", _) => ("AvailableFeatures", list()),
        ("Nodes" | "AllocNodes" | "SuspendExcNodes", _) => {
            let names = hostlist::expand(value, 1 << 22);
            (key, names.map_or_else(|_| list(), BTreeSet::from_iter))
        }
        ("MaxTime" | "DefaultTime", _) if let Ok(time) = value.parse::<TimeLimit>() => {
            (key, one(&time.to_string()))
        }
        ("SlurmctldDebug", _) if let Ok(level) = value.parse::<usize>() => {
            (key, one(LOG_LEVELS.get(level).unwrap_or(&"debug5")))
        }
        ("Gres", _) => (key, gres(&lower)),
        ("OverSubscribe", "yes" | "force") => (key, one(&format!("{lower}:4"))),
        // A partition that scontrol makes has the one, and one in slurm.conf the other.
        ("MinNodes", "1") => (key, one("0")),
        (_, "true") => (key, one("yes")),
        (_, "false") => (key, one("no")),
        (_, "infinite") => (key, one("unlimited")),
        _ => (key, list()),
    }
}

/// Without the sockets that a node reports, and with each count in full.
fn gres(list: &str) -> BTreeSet<String> {
    let outside = list.split(['(', ')']).step_by(2).collect::<String>();
    let in_full = |item: &str| {
        let (name, count) = item.rsplit_once(':')?;
        let digits = count.trim_end_matches(['k', 'm', 'g', 't']);
        let unit = ["", "k", "m", "g", "t"]
            .iter()
            .position(|unit| count[digits.len()..] == **unit)?;
        let count = digits.parse::<u128>().ok()?.checked_mul(1 << (10 * unit))?;
        Some(format!("{name}:{count}"))
    };
    let items = outside.split(',').filter(|item| !item.is_empty());
    items
        .map(|item| in_full(item).unwrap_or_else(|| format!("{item}:1")))
        .collect()
}

/// Without the words that `scontrol show` has for no value.
pub fn as_typed(shown: &str) -> &str {
    match shown.trim() {
        "(null)" | "N/A" | "NONE" => "",
        value => value,
    }
}
