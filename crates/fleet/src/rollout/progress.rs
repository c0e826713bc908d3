//! Advances each node's update until the node serves again, or the update fails.

use std::collections::HashMap;

use super::{NodeUpdate, Phase, Purpose, REIMAGE, Step};
use crate::decide::Pass;
use crate::reconcile::Member;
use crate::{Condition, DrainState, FleetState, Pool};

/// A preemption or a cloud's error may say nothing about the template, but not this many.
const MAX_TRIES: usize = 3;

enum Transition {
    Continue(Step),
    Finish,
    Restart(NodeUpdate),
    Fail(String),
}

impl<'a> Pass<'a> {
    /// Stops a rollout, and drops updates, that an edit of the cluster file has made obsolete.
    pub(crate) fn review_rollout(&self, pools: &[Pool], state: &mut FleetState) {
        let pool = |name: &str| pools.iter().find(|pool| pool.name == name);
        if let Some(rollout) = &mut state.rollout {
            rollout.moves.retain(|name, _| pool(name).is_some());
            let changed = rollout.moves.iter().find(|(name, moved)| {
                pool(name).is_some_and(|pool| match rollout.phase {
                    Phase::Moving => moved.is_overtaken(pool),
                    Phase::RollingBack => !pool.can_make(&moved.from),
                    _ => false,
                })
            });
            if let Some((name, _)) = changed {
                let why = format!("the nodeset {name} was changed during the rollout");
                state.stop_rollout(why, self.now);
            }
        }
        state.settled.retain(|name, _| pool(name).is_some());
        if state.updates.is_empty() {
            return;
        }
        let statics = pools.iter().flat_map(|pool| {
            pool.nodes
                .iter()
                .take(pool.statics)
                .map(move |node| (node, pool))
        });
        let statics = HashMap::<_, _>::from_iter(statics);
        state.updates.retain(|node, update| {
            let Some(pool) = statics.get(node).filter(|pool| pool.name == update.pool) else {
                return false;
            };
            if pool.place_of(&update.template, node).is_none() {
                update.template.clone_from(&pool.template);
            }
            true
        });
    }

    /// Adds the updates that no rollout started: an operator's reimage, and a canary that another driver left.
    pub(crate) fn adopt_updates(
        &self,
        pool: &Pool,
        statics: &[Member<'_, '_>],
        state: &mut FleetState,
    ) {
        for member in statics {
            if member.demand.drain_state == DrainState::ToReplace && member.demand.reason == REIMAGE
            {
                let new =
                    || NodeUpdate::new(&pool.name, &pool.template, Purpose::Reimage, self.now);
                let update = state.updates.entry(member.name.into()).or_insert_with(new);
                update.replaces =
                    (update.replaces.take()).or(member.machine.map(|machine| machine.id.clone()));
            } else if member.is_reserved && !state.updates.contains_key(member.name) {
                let may_be_new = member
                    .machine
                    .is_none_or(|machine| machine.template == pool.template)
                    || state.may_exist(pool, member.name, self.now);
                let settled = state.settled.get(&pool.name).map(String::as_str);
                let others = statics
                    .iter()
                    .filter(|member| !member.is_reserved)
                    .filter_map(|member| member.machine);
                let template = settled
                    .or(pool.latest_earlier(others))
                    .or(pool.last_usable());
                let template = template
                    .filter(|name| may_be_new && pool.place_of(name, member.name).is_some());
                if let Some(template) = template {
                    let mut update =
                        NodeUpdate::new(&pool.name, template, Purpose::PutBack, self.now);
                    update.is_reserved = true;
                    state.updates.insert(member.name.into(), update);
                }
            }
        }
    }

    /// Must run before the nodes are decided on, or a machine could be deleted for a cancelled update.
    pub(crate) fn cancel_updates(&self, statics: &[Member<'_, '_>], state: &mut FleetState) {
        if state.updates.is_empty() || self.now < state.blind_until {
            return;
        }
        let is_paused = state
            .rollout
            .as_ref()
            .is_some_and(|rollout| rollout.is_paused);
        for member in statics {
            let Some(update) = state.updates.get(member.name) else {
                continue;
            };
            let is_untouched = member
                .machine
                .is_some_and(|machine| !update.is_met_by(machine))
                && !self.pending.contains_key(member.name);
            let may_end = match update.purpose {
                Purpose::Canary => update.tried.is_empty(),
                Purpose::Batch | Purpose::PutBack => !update.is_reserved,
                Purpose::Reimage => false,
            };
            let is_held = member.demand.drain_state == DrainState::AdminDrained;
            if is_untouched && may_end && (is_held || is_paused && !update.is_begun) {
                state.updates.remove(member.name);
            }
        }
    }

    pub(crate) fn advance_updates(
        &mut self,
        pool: &Pool,
        statics: &[Member<'a, '_>],
        state: &mut FleetState,
    ) {
        if state.updates.is_empty() || self.now < state.blind_until {
            return;
        }
        for member in statics {
            let Some(mut update) = state.updates.remove(member.name) else {
                continue;
            };
            let machine = member.machine.filter(|machine| update.is_met_by(machine));
            let id = machine.map(|machine| &machine.id);
            let id = id.filter(|id| !id.is_empty() && !update.tried.contains(id));
            update.is_begun |= member.machine.is_none() || self.pending.contains_key(member.name);
            if update.goes_forward() {
                update.tried.extend(id.cloned());
            }
            match self.transition(pool, member, &update, state) {
                Transition::Finish => {}
                Transition::Restart(mut update) => {
                    update.is_begun = true;
                    state.updates.insert(member.name.into(), update);
                    state.backoffs.remove(member.name);
                }
                Transition::Continue(step) => {
                    // An `up` may have drained it.
                    if step == Step::Checking && !self.observed.operator_at_work {
                        self.out.checks.extend(machine.cloned());
                    }
                    state
                        .updates
                        .insert(member.name.into(), NodeUpdate { step, ..update });
                    let goes_back = (state.rollout.as_ref())
                        .is_some_and(|rollout| rollout.phase == Phase::RollingBack);
                    let backoff = state.backoffs.get(member.name);
                    if let Some(backoff) = backoff.filter(|_| goes_back && step == Step::Stuck) {
                        let why = format!("{} can't go back: {}", member.name, backoff.reason);
                        state.stop_rollout(why, self.now);
                    }
                }
                Transition::Fail(why) => {
                    let who = if update.is_reserved {
                        "the canary "
                    } else {
                        ""
                    };
                    state.updates.insert(member.name.into(), update);
                    state.stop_rollout(format!("{who}{} failed: {why}", member.name), self.now);
                }
            }
        }
    }

    fn transition(
        &self,
        pool: &Pool,
        member: &Member<'_, '_>,
        update: &NodeUpdate,
        state: &FleetState,
    ) -> Transition {
        let (name, demand) = (member.name, member.demand);
        let is_pending = self.pending.contains_key(name);
        let new = member
            .machine
            .filter(|machine| update.is_met_by(machine) && !is_pending);
        let is_untouched = new.is_none() && member.machine.is_some() && !is_pending;
        let is_held = demand.drain_state == DrainState::AdminDrained;
        let serves = new.is_some()
            && member.works()
            && member.agent == Some(&Condition::Ready)
            && demand.drain_state == DrainState::InService;
        let backoff = state.backoffs.get(name);
        let failure = new
            .filter(|_| !member.timers.has_worked && !demand.is_busy)
            .and_then(|machine| (member.timers).boot_failure(pool, machine, member.agent, self.now))
            .or(backoff
                .filter(|backoff| backoff.count as usize >= MAX_TRIES)
                .map(|backoff| backoff.reason.clone()))
            .or((update.tried.len() > MAX_TRIES).then(|| "its new machines keep failing".into()));
        // Where no agent is heard, as behind a link that seems down, no machine is ever given up.
        let is_overdue = new.is_some_and(|_| !member.timers.has_worked)
            && self.now > update.since + MAX_TRIES as u64 * pool.boot_seconds;
        let moving = state
            .rollout
            .as_ref()
            .filter(|rollout| rollout.phase == Phase::Moving);
        let next = moving.and_then(|rollout| rollout.moves.get(&pool.name));
        let is_closed = failure.is_some() || is_overdue;
        match (update.purpose, failure) {
            (Purpose::Canary, _) if serves => Transition::Continue(Step::Checking),
            (Purpose::Canary | Purpose::Batch, _) if is_held && new.is_some() => {
                Transition::Fail(format!("the node was drained: {}", demand.reason))
            }
            _ if serves || is_held && (new.is_some() || !update.is_reserved) => Transition::Finish,
            (Purpose::Canary | Purpose::Batch, Some(why)) => Transition::Fail(why),
            // The way back is closed, as when an image was deleted, and must not close the way on.
            (Purpose::PutBack, _) if let Some(next) = next.filter(|_| is_closed) => {
                let purpose = match next.proved_by {
                    Some(_) => Purpose::Batch,
                    None => Purpose::Canary,
                };
                Transition::Restart(NodeUpdate::new(&pool.name, &next.to, purpose, self.now))
            }
            (Purpose::PutBack, _)
                if backoff.is_some_and(|backoff| backoff.count as usize >= MAX_TRIES) =>
            {
                Transition::Continue(Step::Stuck)
            }
            // Its next machine is of the settled template.
            (Purpose::Reimage, _) if is_closed && !is_untouched => Transition::Finish,
            _ if is_untouched => Transition::Continue(Step::Draining),
            _ => Transition::Continue(Step::Replacing),
        }
    }
}
