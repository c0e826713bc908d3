//! Carries a rollout on: takes an operator's wishes, and has canaries reserved and checked.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, anyhow, ensure};
use fleet::rollout::{Phase, Purpose, Step, Wish};
use fleet::{Decisions, Event, Machine, Standing};
use proto::health::UNHEALTHY;
use proto::rollout::Report;

use super::{Daemon, Message, Shared};
use crate::troubles::attempt;

pub(crate) enum News {
    /// It is answered once it is stored, with whether there was anything to do.
    Wish(Wish, Sender<Result<bool>>),
    /// With what is wrong with the canary, if anything is.
    Checked(Machine, Option<String>),
}

#[derive(Default)]
pub struct Checks {
    /// By the id of each machine that is being checked, whether the scheduler was away or an `up` ran meanwhile.
    running: HashMap<String, bool>,
    /// What the log last said of the rollout.
    logged: Option<Phase>,
}

pub fn ask(shared: &Shared, wish: Wish) -> Result<bool> {
    let (sender, answer) = std::sync::mpsc::channel();
    shared.tell(Message::Rollout(News::Wish(wish, sender)));
    let answer = answer.recv_timeout(proto::daemon::PATIENCE);
    answer.context("the daemon is waiting for Slurm; see `slurmyard rollout status`")?
}

impl Daemon {
    pub(super) fn rollout_report(&self) -> Report {
        let pools = &self.published.config.pools;
        Report::of(&self.fleet.memory, pools, self.machines())
    }

    fn machines(&self) -> &[Machine] {
        self.listing.as_ref().map_or(&[], |it| &it.machines)
    }

    pub(super) fn needs_shape(&self, pool: &str, shape: &str) -> bool {
        let has_it = |it: &Machine| it.pool == pool && it.shape == shape;
        self.listing.is_none()
            || self.fleet.memory.needs_shape(pool, shape)
            || self.machines().iter().any(has_it)
    }

    pub(super) fn hear_of_rollout(&mut self, news: News) {
        match news {
            News::Wish(wish, answer) => drop(answer.send(self.grant(wish))),
            News::Checked(Machine { node, id, .. }, fault) => {
                // The next pass asks for it again, on whichever controller is in charge.
                let was_disturbed = self.checks.running.remove(&id) == Some(true);
                if was_disturbed && fault.is_some() || !self.is_active {
                    return;
                }
                let memory = &mut self.fleet.memory;
                memory.note_check(&node, &id, fault.as_deref(), local::service::now());
                let text = match fault {
                    None => "rollout: it passed its check".into(),
                    Some(fault) => format!("rollout: it failed its check: {fault}"),
                };
                self.events.push(Event { node, text });
            }
        }
    }

    fn grant(&mut self, wish: Wish) -> Result<bool> {
        ensure!(self.is_active, "the other controller is in charge");
        let machines = self.listing.as_ref().map(|it| &it.machines[..]);
        let is_blind = machines.is_none() && matches!(wish, Wish::Start { .. });
        ensure!(!is_blind, "the daemon has yet to hear from the cloud");
        let (pools, machines) = (&self.published.config.pools, machines.unwrap_or_default());
        let granted = self
            .fleet
            .memory
            .grant(wish, pools, machines, local::service::now());
        ensure!(
            self.remember(),
            "the daemon can save nothing, so it would forget this at a restart; see `slurmyard doctor`"
        );
        granted.map_err(|why| anyhow!(why))
    }

    /// Before a pass.
    pub(super) fn guard_canaries(&mut self) {
        for was_disturbed in self.checks.running.values_mut() {
            let lock = std::path::Path::new(host::APPLY_LOCK);
            *was_disturbed |= self.poll.is_none() || host::Lock::is_held(lock);
        }
        let (Some(poll), memory) = (&mut self.poll, &self.fleet.memory) else {
            return;
        };
        // Such a drain is left to an operator, unless the rollout's own machine has caused it.
        for (node, turn) in &memory.turns {
            if let Some(demand) = poll.demand.get_mut(node)
                && (turn.purpose, turn.step) == (Purpose::PutBack, Step::Draining)
                && demand.standing == Standing::Held
                && demand.reason.starts_with(UNHEALTHY)
            {
                demand.standing = Standing::Doomed;
            }
        }
        let reserved = self
            .scheduler
            .reserve(&memory.to_reserve().cloned().collect());
        self.fleet.reserved = attempt("a canary can't be reserved", reserved).unwrap_or_default();
    }

    /// After a pass, once that is stored.
    pub(super) fn tend_canaries(&mut self, decided: &Decisions) {
        let lifted = self.scheduler.unreserve(&decided.unreserve);
        attempt("a canary's reservation can't be lifted", lifted);
        let Some(rollout) = &self.fleet.memory.rollout else {
            return;
        };
        if self.checks.logged.replace(rollout.phase) != Some(rollout.phase) {
            let why = rollout.failure.as_deref().unwrap_or_default();
            local::service::log(&local::service::one_line(&format!(
                "rollout: {:?} {why}",
                rollout.phase
            )));
        }
        for machine in &decided.checks {
            if self.checks.running.contains_key(&machine.id) {
                continue;
            }
            let (check, shared) = (self.scheduler.canary_check(), self.shared.clone());
            let (canary, expected) = (machine.clone(), rollout.check.clone());
            let run = move || {
                let fault = check(&canary.node, &expected)
                    .err()
                    .map(|it| format!("{it:#}"));
                shared.tell(Message::Rollout(News::Checked(canary, fault)));
            };
            if std::thread::Builder::new().spawn(run).is_ok() {
                self.checks.running.insert(machine.id.clone(), false);
            }
        }
    }
}
