//! What an administrator has set with `scontrol`, and that a reconfigure would make Slurm forget.

mod compare;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::records::{Format, hosts, scontrol_records};
use super::{Client, Result};
use crate::conf::{self, Conf, Keys};
use crate::hostlist;

pub use compare::{Fate, overrides};

/// One value that slurmctld has, and that its slurm.conf does not give it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Override {
    pub target: Target,
    /// As `scontrol` spells it.
    pub key: String,
    pub value: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Controller,
    Nodes(Vec<String>),
    Partition(String),
    /// A partition that slurm.conf does not have at all.
    AddedPartition(String),
}

impl Client<'_> {
    /// The settings that slurmctld runs with now, in the words of `scontrol show`.
    pub fn running_settings(&self) -> Result<Conf> {
        let config = self.run_checked(&["scontrol", "show", "config"])?;
        let pairs = config
            .output
            .stdout
            .lines()
            .filter_map(|line| line.split_once(" = "));
        let general = pairs.map(|(key, value)| (key.trim().to_ascii_lowercase(), value.into()));

        let shown = self.run_checked(&["scontrol", "--all", "--oneliner", "show", "partitions"])?;
        let partitions = shown.parse(|text| {
            let records = scontrol_records(text, "PartitionName=", "No partitions in the system")?;
            let records = records.filter_map(|record| record.split_once(' '));
            Ok(records
                .map(|(name, rest)| (name.into(), conf::keys(rest)))
                .collect())
        })?;

        let fields = ["NodeList", "Weight", "Features", "Gres"];
        let read = |[names, values @ ..]: [&str; 4]| {
            let keys = ["weight", "availablefeatures", "gres"].map(String::from);
            let keys = Keys::from_iter(keys.into_iter().zip(values.map(String::from)));
            Ok((hosts(names)?, Arc::new(keys)))
        };
        let mut nodes = BTreeMap::new();
        for (names, keys) in self.records(&["sinfo", "--exact"], Format::Names, fields, read)? {
            nodes.extend(names.into_iter().map(|name| (name, keys.clone())));
        }
        Ok(Conf {
            general: general.collect(),
            partitions,
            nodes,
        })
    }

    /// Sets those again that slurmctld no longer has. Gives those that it refused, each with its complaint.
    pub fn put_back(&self, overrides: &[Override]) -> Result<Vec<(Override, String)>> {
        if overrides.is_empty() {
            return Ok(Vec::new());
        }
        let (mut running, mut refused) = (self.running_settings()?, Vec::new());
        for setting in overrides {
            let mut commands = setting.commands(&running);
            if let Target::AddedPartition(name) = &setting.target
                && running
                    .partitions
                    .insert(name.clone(), Keys::new())
                    .is_none()
            {
                commands.insert(0, vec!["create".into(), format!("PartitionName={name}")]);
            }
            for words in commands {
                let reply = self.run(&[&["scontrol".into()], &words[..]].concat())?;
                if let Err(error) = reply.checked() {
                    // Only a controller that answers has refused.
                    self.ping()?;
                    refused.push((setting.clone(), error.to_string()));
                }
            }
        }
        Ok(refused)
    }

    /// Has slurmctld read its unchanged slurm.conf and its other files again, and keeps what was set by hand.
    pub fn reconfigure_keeping_overrides(&self, conf: &Conf) -> Result<Vec<(Override, String)>> {
        let found = overrides(&self.running_settings()?, conf, conf);
        self.run_checked(&["scontrol", "reconfigure"])?;
        self.put_back(&Vec::from_iter(
            found.into_iter().map(|(setting, _)| setting),
        ))
    }
}

impl Override {
    /// The arguments of each `scontrol` that sets it.
    fn commands(&self, running: &Conf) -> Vec<Vec<String>> {
        let Self { target, key, value } = self;
        let setting = format!("{key}={}", compare::as_typed(value));
        let update = |subject: String| vec!["update".into(), subject, setting.clone()];
        let single = |verb: &str| vec![vec![verb.into(), value.clone()]];
        match (target, key.as_str()) {
            (Target::Partition(name) | Target::AddedPartition(name), _) => {
                vec![update(format!("PartitionName={name}"))]
            }
            (Target::Nodes(names), _) => (names.chunks(super::NAMES_PER_COMMAND))
                .map(|names| update(format!("NodeName={}", hostlist::fold(names))))
                .collect(),
            (Target::Controller, "SlurmctldDebug") => single("setdebug"),
            (Target::Controller, "SlurmSchedLogLevel") => single("schedloglevel"),
            (Target::Controller, "FairShareDampeningFactor") => single("fsdampeningfactor"),
            (Target::Controller, "DebugFlags") => {
                let now = running.general.get("debugflags").map_or("", String::as_str);
                let flags = |sign: char, list: &str| {
                    let flags = compare::as_typed(list)
                        .split(',')
                        .filter(|flag| !flag.is_empty());
                    let flags = Vec::from_iter(flags.map(|flag| format!("{sign}{flag}")));
                    (!flags.is_empty()).then(|| [vec!["setdebugflags".into()], flags].concat())
                };
                flags('-', now)
                    .into_iter()
                    .chain(flags('+', value))
                    .collect()
            }
            (Target::Controller, _) => vec![vec!["update".into(), setting]],
        }
    }
}

impl std::fmt::Display for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={} of ", self.key, self.value)?;
        match &self.target {
            Target::Controller => write!(f, "slurmctld"),
            Target::Nodes(names) => write!(f, "node {}", hostlist::fold(names)),
            Target::Partition(name) | Target::AddedPartition(name) => write!(f, "partition {name}"),
        }
    }
}
