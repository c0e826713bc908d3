//! Selects the next nodes to update, and ends the rollout when none is left.

use std::collections::HashSet;

use super::{NodeUpdate, Phase, Purpose, ROLLING};
use crate::decide::Pass;
use crate::reconcile::Member;
use crate::{DrainState, Event, FleetState, Pool};

/// The static nodes that a rollout has yet to move.
#[derive(Default)]
pub(crate) struct Waiting<'a> {
    ready: Vec<Candidate<'a>>,
    /// Some can't be given an update just now.
    has_more: bool,
    /// How many nodes are still drained for a cancelled update.
    lingering: usize,
}

/// The best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    takes_room: bool,
    is_after_canary: bool,
    lacks_machine: bool,
    is_busy: bool,
    place: usize,
    node: &'a str,
    pool: &'a str,
}

impl<'a> Pass<'a> {
    pub(crate) fn collect_candidates(
        &mut self,
        pool: &'a Pool,
        statics: &[Member<'a, '_>],
        state: &FleetState,
    ) {
        let Some(rollout) = state.rollout.as_ref().filter(|rollout| rollout.is_active()) else {
            return;
        };
        let goes_back = rollout.phase == Phase::RollingBack;
        let is_dropped_short = (state.shortages.iter())
            .any(|shortage| shortage.pool == pool.name && !pool.choices.contains(&shortage.choice));
        let without_update = statics
            .iter()
            .filter(|member| !state.updates.contains_key(member.name));
        for member in
            without_update.filter(|member| member.demand.drain_state != DrainState::AdminDrained)
        {
            let (node, demand) = (member.name, member.demand);
            let lingers = demand.drain_state == DrainState::ToReplace && demand.reason == ROLLING;
            self.waiting.lingering += usize::from(lingers);
            let Some(moved) = rollout.moves.get(&pool.name) else {
                continue;
            };
            let needs_canary = !goes_back && moved.proved_by.is_none();
            let is_behind = member
                .machine
                .map_or(needs_canary, |machine| match goes_back {
                    true if moved.from != pool.template
                        && pool.place_of(&moved.from, node).is_none() =>
                    {
                        false
                    }
                    true => machine.template == moved.to,
                    false => pool.awaits_rollout(machine),
                });
            let is_changing = self.pending.contains_key(node)
                || member.machine.is_none() && state.may_exist(pool, node, self.now);
            self.waiting.has_more |= is_behind || is_changing;
            // If the earlier image is gone, or the earlier type is out of stock, only an update gets such a node a machine.
            let is_stranded =
                member.machine.is_none() && (state.backoffs.contains_key(node) || is_dropped_short);
            if is_behind && !is_changing && (member.is_running() || is_stranded) {
                self.waiting.ready.push(Candidate {
                    takes_room: !lingers,
                    is_after_canary: !needs_canary,
                    lacks_machine: is_stranded,
                    is_busy: demand.is_busy,
                    place: self.waiting.ready.len(),
                    pool: &pool.name,
                    node,
                });
            }
        }
    }

    pub(crate) fn start_next_batch(&mut self, state: &mut FleetState) {
        let is_unsure = self.observed.operator_at_work || self.now < state.blind_until;
        let rollout = state.rollout.as_mut();
        let Some(rollout) = rollout.filter(|rollout| rollout.is_active() && !is_unsure) else {
            return;
        };
        let (updates, goes_back) = (&mut state.updates, rollout.phase == Phase::RollingBack);
        let is_own = |update: &NodeUpdate| {
            update.purpose != Purpose::Reimage && rollout.moves.contains_key(&update.pool)
        };
        if !self.waiting.has_more && !updates.values().any(is_own) {
            rollout.phase = if goes_back {
                Phase::RolledBack
            } else {
                Phase::Done
            };
            (rollout.is_paused, rollout.ended) = (false, Some(self.now));
        }
        if rollout.is_paused {
            return;
        }
        let out = updates.len() + self.waiting.lingering;
        let mut room = rollout.max_unavailable.saturating_sub(out);
        let reserved = updates.values().filter(|update| update.is_reserved);
        let mut has_canary =
            HashSet::<String>::from_iter(reserved.map(|update| update.pool.clone()));
        self.waiting.ready.sort();
        for candidate in &self.waiting.ready {
            let has_room = room > 0 || !candidate.takes_room && out <= rollout.max_unavailable;
            let Some(moved) = rollout.moves.get(candidate.pool).filter(|_| has_room) else {
                continue;
            };
            let (template, purpose, text) = match candidate.is_after_canary {
                _ if goes_back => (&moved.from, Purpose::PutBack, "chosen to roll back"),
                true => (
                    &moved.to,
                    Purpose::Batch,
                    "chosen to move to the new template",
                ),
                false if has_canary.insert(candidate.pool.into()) => {
                    (&moved.to, Purpose::Canary, "chosen as the canary")
                }
                false => continue,
            };
            room -= usize::from(candidate.takes_room);
            // They were with another template.
            state.backoffs.remove(candidate.node);
            updates.insert(
                candidate.node.into(),
                NodeUpdate::new(candidate.pool, template, purpose, self.now),
            );
            self.out
                .events
                .push(Event::new(candidate.node, format!("rollout: {text}")));
        }
    }
}
