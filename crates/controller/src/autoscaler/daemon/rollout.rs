//! Applies the operator's rollout commands, and reserves and checks canaries.

use anyhow::{Result, anyhow, ensure};
use fleet::rollout::{Purpose, RolloutCommand, Step};
use fleet::{Decisions, DrainState, Event, Machine};
use proto::health::UNHEALTHY;
use proto::rollout::Report;

use super::Daemon;
use crate::autoscaler::message::{Message, RolloutMessage};
use crate::problems::attempt;

impl Daemon {
    pub(super) fn rollout_report(&self) -> Report {
        let pools = &self.published.config.pools;
        Report::of(&self.fleet.state, pools, self.machines())
    }

    fn machines(&self) -> &[Machine] {
        self.listing
            .as_ref()
            .map_or(&[], |listing| &listing.machines)
    }

    pub(super) fn needs_template(&self, pool: &str, template: &str) -> bool {
        let has_template = |machine: &Machine| machine.pool == pool && machine.template == template;
        self.listing.is_none()
            || self.fleet.state.needs_template(pool, template)
            || self.machines().iter().any(has_template)
    }

    pub(super) fn handle_rollout(&mut self, message: RolloutMessage) {
        match message {
            RolloutMessage::Command(command, answer) => {
                drop(answer.send(self.apply_command(command)))
            }
            RolloutMessage::Checked(Machine { node, id, .. }, fault) => {
                // The next pass asks for it again, on whichever controller is in charge.
                let was_disturbed = self.checks.running.remove(&id) == Some(true);
                if was_disturbed && fault.is_some() || !self.is_active {
                    return;
                }
                let state = &mut self.fleet.state;
                state.note_check(&node, &id, fault.as_deref(), local::service::now());
                let text = match fault {
                    None => "rollout: the canary passed its check".into(),
                    Some(fault) => format!("rollout: the canary failed its check: {fault}"),
                };
                self.events.push(Event { node, text });
            }
        }
    }

    fn apply_command(&mut self, command: RolloutCommand) -> Result<bool> {
        ensure!(
            self.is_active,
            "the other controller is in charge; see `slurmyard status`"
        );
        let machines = self.listing.as_ref().map(|listing| &listing.machines[..]);
        let is_blind = machines.is_none() && matches!(command, RolloutCommand::Start { .. });
        ensure!(
            !is_blind,
            "the daemon has not listed the cloud's machines yet; try again, or run `slurmyard doctor`"
        );
        let (pools, machines) = (&self.published.config.pools, machines.unwrap_or_default());
        let applied =
            self.fleet
                .state
                .apply_command(command, pools, machines, local::service::now());
        ensure!(
            self.save_state(),
            "the daemon can't save its state, so a restart would lose this command; see `slurmyard doctor`"
        );
        applied.map_err(|why| anyhow!(why))
    }

    /// Keeps users' jobs off the canaries. Runs before each pass.
    pub(super) fn reserve_canaries(&mut self) {
        for was_disturbed in self.checks.running.values_mut() {
            *was_disturbed |= self.poll.is_none() || local::service::is_up_running();
        }
        let (Some(poll), state) = (&mut self.poll, &self.fleet.state) else {
            return;
        };
        // Such a drain is left to an operator, unless the rollout's own machine has caused it.
        for (node, update) in &state.updates {
            if let Some(demand) = poll.demand.get_mut(node)
                && (update.purpose, update.step) == (Purpose::PutBack, Step::Draining)
                && demand.drain_state == DrainState::AdminDrained
                && demand.reason.starts_with(UNHEALTHY)
            {
                demand.drain_state = DrainState::ToReplace;
            }
        }
        let reserved = self
            .scheduler
            .reserve(&state.to_reserve().cloned().collect());
        self.fleet.reserved =
            attempt("can't create a canary's reservation", reserved).unwrap_or_default();
    }

    /// Starts the checks that a pass asked for. Runs once the pass is stored.
    pub(super) fn check_canaries(&mut self, decided: &Decisions) {
        let lifted = self.scheduler.unreserve(&decided.unreserve);
        attempt("can't delete a canary's reservation", lifted);
        let Some(rollout) = &self.fleet.state.rollout else {
            return;
        };
        if self.checks.logged.replace(rollout.phase) != Some(rollout.phase) {
            let why = rollout.failure.as_deref().unwrap_or_default();
            let text = format!("rollout: {:?} {why}", rollout.phase);
            tracing::info!("{}", local::service::one_line(&text));
        }
        for machine in &decided.checks {
            if self.checks.running.contains_key(&machine.id) {
                continue;
            }
            let (check, autoscaler) = (self.scheduler.canary_check(), self.autoscaler.clone());
            let (canary, expected) = (machine.clone(), rollout.check.clone());
            let run = move || {
                let fault = check(&canary.node, &expected)
                    .err()
                    .map(|error| format!("{error:#}"));
                autoscaler.tell(Message::Rollout(RolloutMessage::Checked(canary, fault)));
            };
            if std::thread::Builder::new().spawn(run).is_ok() {
                self.checks.running.insert(machine.id.clone(), false);
            }
        }
    }
}
