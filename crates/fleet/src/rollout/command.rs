//! The operator's rollout commands: start, pause, resume and rollback.

use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Move, Phase, Purpose, Rollout, Step};
use crate::{FleetState, Machine, Pool, Time};

pub(super) const DEFAULT_LIMIT: Limit = Limit::Percent(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutCommand {
    /// For a running rollout, changes the limit, and adds pools only if one of them has a stuck node.
    /// Replaces a running rollback.
    Start {
        /// Empty means all pools.
        pools: Vec<String>,
        limit: Option<Limit>,
        check: String,
    },
    Pause,
    /// A failed rollout begins again with a canary.
    Resume,
    Rollback,
}

/// How many static nodes may be out at once. It is never less than one.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Nodes(usize),
    Percent(usize),
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (_, Ok(nodes @ 1..)) => Ok(Self::Nodes(nodes)),
            _ => Err("expected a number of nodes from 1 on, or a percentage from 1% to 100%"),
        }
    }
}

impl Limit {
    fn of(self, pools: &[Pool], moves: &BTreeMap<String, Move>) -> usize {
        let moved = pools.iter().filter(|pool| moves.contains_key(&pool.name));
        self.of_nodes(moved.map(|pool| pool.statics).sum())
    }

    pub(super) fn of_nodes(self, all: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => all * percent / 100,
        }
        .max(1)
    }
}

impl Pool {
    /// The machines of this pool's static nodes that await a rollout.
    pub fn behind<'m>(&self, machines: &'m [Machine]) -> Vec<&'m Machine> {
        self.static_machines(
            machines
                .iter()
                .filter(|machine| self.awaits_rollout(machine)),
        )
    }

    /// Keeps only the machines of this pool's static nodes.
    pub fn static_machines<'m>(&self, all: impl Iterator<Item = &'m Machine>) -> Vec<&'m Machine> {
        let mut own = Vec::from_iter(all.filter(|machine| machine.pool == self.name));
        if !own.is_empty() {
            let statics = HashSet::<&String>::from_iter(self.nodes.iter().take(self.statics));
            own.retain(|machine| statics.contains(&machine.node));
        }
        own
    }
}

impl FleetState {
    /// Returns whether there was anything to do, or why the command is refused.
    pub fn apply_command(
        &mut self,
        command: RolloutCommand,
        pools: &[Pool],
        machines: &[Machine],
        now: Time,
    ) -> Result<bool, String> {
        let rollout = match (command.clone(), &mut self.rollout) {
            (
                RolloutCommand::Start {
                    pools: names,
                    limit,
                    check,
                },
                _,
            ) => {
                let moves = self.moves(&names, pools, machines)?;
                return self.start(moves, limit, check, pools, now);
            }
            (_, None) => {
                return Err("no rollout has been started; `slurmyard rollout` starts one".into());
            }
            (_, Some(rollout)) => rollout,
        };
        let pool = |name: &String| pools.iter().find(|pool| pool.name == *name);
        match (command, rollout.phase) {
            (RolloutCommand::Pause, _) if rollout.is_active() => rollout.is_paused = true,
            (RolloutCommand::Resume, _) if rollout.is_active() => rollout.is_paused = false,
            (RolloutCommand::Resume, Phase::Failed) => {
                let mut moves = rollout.moves.iter();
                if moves
                    .any(|(name, moved)| pool(name).is_some_and(|pool| moved.is_overtaken(pool)))
                {
                    return Err("the nodesets have changed since; start another rollout".into());
                }
                (rollout.phase, rollout.failure, rollout.ended) = (Phase::Moving, None, None);
            }
            (RolloutCommand::Rollback, _) => {
                for (name, moved) in &rollout.moves {
                    if pool(name).is_some_and(|pool| !pool.can_make(&moved.from)) {
                        return Err(format!(
                            "the earlier node template of {name} is no longer kept; undo the edit, and run `up` and `rollout`"
                        ));
                    }
                }
                (rollout.phase, rollout.is_paused) = (Phase::RollingBack, false);
                rollout.ended = None;
                self.revert(now);
            }
            _ => return Err(super::NONE_UNDER_WAY.into()),
        }
        Ok(true)
    }

    fn moves(
        &self,
        names: &[String],
        pools: &[Pool],
        machines: &[Machine],
    ) -> Result<BTreeMap<String, Move>, String> {
        if let Some(name) = (names.iter()).find(|name| pools.iter().all(|pool| pool.name != **name))
        {
            return Err(format!(
                "slurmyard creates no machines for a nodeset {name:?}; check `--nodeset`"
            ));
        }
        let moved = |pool: &Pool| {
            let settled = Some(self.settled_template(pool)).filter(|name| *name != pool.template);
            let from = settled.or_else(|| pool.latest_earlier(pool.behind(machines).into_iter()));
            // A node that can't be put back may have no machine to tell of it.
            let mut updates = self
                .updates
                .values()
                .filter(|update| update.pool == pool.name);
            let back = updates.find(|update| {
                update.purpose == Purpose::PutBack && update.template != pool.template
            });
            let moved = Move {
                from: from.or(back.map(|update| &*update.template))?.into(),
                choices: pool.choices.clone(),
                to: pool.template.clone(),
                proved_by: None,
            };
            Some((pool.name.clone(), moved))
        };
        let meant = (pools.iter()).filter(|pool| names.is_empty() || names.contains(&pool.name));
        Ok(meant.filter_map(moved).collect())
    }

    fn start(
        &mut self,
        mut moves: BTreeMap<String, Move>,
        limit: Option<Limit>,
        check: String,
        pools: &[Pool],
        now: Time,
    ) -> Result<bool, String> {
        match self
            .rollout
            .as_mut()
            .filter(|rollout| rollout.phase == Phase::Moving)
        {
            Some(rollout) => {
                moves.retain(|name, _| !rollout.moves.contains_key(name));
                // A stuck node may hold the only place there is, and nothing else would free it.
                let is_stuck = |name: &String| {
                    let mut updates = self.updates.values();
                    updates.any(|update| update.pool == *name && update.step == Step::Stuck)
                };
                if let Some(name) = moves.keys().next().filter(|_| !moves.keys().any(is_stuck)) {
                    return Err(format!(
                        "a rollout without {name} is under way; wait for it to end"
                    ));
                }
                rollout.moves.append(&mut moves);
                rollout.max_unavailable =
                    limit.map_or(rollout.max_unavailable, |n| n.of(pools, &rollout.moves));
            }
            None if moves.is_empty() => return Ok(false),
            None => {
                self.rollout = Some(Rollout {
                    phase: Phase::Moving,
                    is_paused: false,
                    max_unavailable: limit.unwrap_or(DEFAULT_LIMIT).of(pools, &moves),
                    moves,
                    failure: None,
                    began: now,
                    ended: None,
                    check,
                });
            }
        }
        Ok(true)
    }
}
