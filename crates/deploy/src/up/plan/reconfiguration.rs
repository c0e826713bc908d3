//! What changes when slurmctld reads slurm.conf again: what jobs can ask for, and what was set with `scontrol`.

use std::collections::BTreeSet;
use std::fmt;

use slurm::client::Job;
use slurm::client::overrides::{self, Override};
use slurm::conf::Conf;
use spec::Cluster;

use super::losses::{self, Loss};
use crate::state::State;
use crate::up::observed::SlurmConf;

/// slurm.conf on either side of a change that has slurmctld read it again.
pub struct Reconfiguration {
    /// `None` if the controller has none, or if its queue is about to be replaced.
    pub old: Option<Conf>,
    pub new: Conf,
    /// What was set with `scontrol`, and will be set again.
    pub overrides: Vec<Override>,
}

/// A kind of thing that slurm.conf offers, and that jobs ask for by name.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    Partition,
    Licence,
    Feature,
    Gres,
}

impl Offer {
    pub const ALL: [Self; 4] = [Self::Partition, Self::Licence, Self::Feature, Self::Gres];

    pub fn offered_by(self, conf: &Conf) -> BTreeSet<&str> {
        match self {
            Self::Partition => conf.partitions.keys().map(String::as_str).collect(),
            Self::Licence => conf.licenses(),
            Self::Feature => conf.features(),
            Self::Gres => conf.gres(),
        }
    }

    /// Slurm ends the jobs of a partition that has gone, strips them of such a licence, and never starts the others.
    pub fn needed_by(self, job: &Job) -> Vec<&str> {
        let names = match self {
            Self::Partition => return job.partitions().collect(),
            Self::Licence => &job.licenses,
            Self::Feature if job.is_waiting() => &job.features,
            Self::Gres if job.is_waiting() => &job.gres,
            Self::Feature | Self::Gres => return Vec::new(),
        };
        names.iter().map(String::as_str).collect()
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Partition => "partition",
            Self::Licence => "licence",
            Self::Feature => "feature",
            Self::Gres => "GRES",
        })
    }
}

impl Reconfiguration {
    /// Also gives the settings that were made with `scontrol` and can't be made again.
    pub fn of(cluster: &Cluster, state: &State, conf: &SlurmConf) -> (Self, Vec<Loss>) {
        let (mut overrides, mut losses) = (state.overrides.clone().unwrap_or_default(), Vec::new());
        // An interrupted run may have written a file that slurmctld has yet to read.
        if let Some((old, running)) = conf.old.as_ref().zip(conf.running.as_ref())
            && (state.overrides.is_none()
                || running
                    .general
                    .get("hash_val")
                    .is_some_and(|hash| hash == "Match"))
        {
            let (current, lost) =
                losses::of_overrides(cluster, overrides::overrides(running, old, &conf.new));
            overrides.retain(|saved| {
                !current
                    .iter()
                    .any(|new| (&new.target, &new.key) == (&saved.target, &saved.key))
            });
            overrides.extend(current);
            losses = lost;
        }
        let (old, new) = (conf.old.clone(), conf.new.clone());
        (
            Self {
                old,
                new,
                overrides,
            },
            losses,
        )
    }

    /// What no job may ask for any more.
    pub fn withdrawn(&self) -> Vec<(Offer, &str)> {
        let mut all = Vec::new();
        for offer in Offer::ALL {
            let old = self.old.iter().flat_map(|old| offer.offered_by(old));
            let new = offer.offered_by(&self.new);
            all.extend(
                old.filter(|name| !new.contains(name))
                    .map(|name| (offer, name)),
            );
        }
        all
    }
}

/// What to put in place of a slurm.conf that was broken by hand, so that Slurm's commands work again.
///
/// The comment keeps the file different from the wanted one. So the next plan, even a later run's, still has the
/// repair: it is checked against the queue and reported, and slurmctld reads the file.
///
/// Those of `partitions` that `last_good` lacks get a line that keeps their jobs, and starts none.
pub fn interim_conf(last_good: &str, partitions: &[&str]) -> anyhow::Result<String> {
    let known = Conf::parse(last_good)?.partitions;
    // The names come from a broken file, and must not break this one.
    let is_name = |name: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        !name.is_empty() && name.chars().all(is_plain) && !name.eq_ignore_ascii_case("default")
    };
    let mut conf = format!(
        "{last_good}\n# Put back after an edit by hand. `slurmyard up` finishes the repair.\n"
    );
    for name in BTreeSet::from_iter(partitions) {
        if is_name(name) && !known.contains_key(*name) {
            conf += &format!("PartitionName={name} Nodes=ALL State=DOWN\n");
        }
    }
    Ok(conf)
}

/// Of the settings in slurmctld's memory, those that a new controller with the same `conf` should be given.
pub fn overrides_to_keep(cluster: &Cluster, running: &Conf, conf: &Conf) -> Vec<Override> {
    losses::of_overrides(cluster, overrides::overrides(running, conf, conf)).0
}
