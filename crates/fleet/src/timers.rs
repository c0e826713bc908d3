//! How long each node has been starting, unhealthy or unused. A restart resets these timers, which only delays a repair.

use crate::{Condition, Demand, DrainState, Machine, MachineState, Pool, Power, STALENESS, Time};

/// How many seconds between two passes count against a unhealthy node.
const LONGEST_GAP: u64 = 15;

#[derive(Debug, Default)]
pub(crate) struct NodeTimers {
    pub node: String,
    pub machine: String,
    /// This machine has worked.
    pub has_worked: bool,
    /// An earlier machine did, and the scheduler may still think that its jobs run.
    pub was_swapped: bool,
    pub unhealthy_since: Option<Time>,
    pub starting_since: Option<Time>,
    /// The scheduler has been told to begin its wait for this start again.
    pub was_renewed: bool,
    /// Since when the scheduler has listed the node as up.
    up_since: Option<Time>,
    /// Since when the node has been out of service, with a machine and no job.
    unused_since: Option<Time>,
    was_running: bool,
    updated_at: Time,
}

impl NodeTimers {
    pub fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            ..Self::default()
        }
    }

    pub fn update(
        &mut self,
        demand: &Demand,
        machine: Option<&Machine>,
        agent: Option<&Condition>,
        now: Time,
    ) {
        // What kept the driver from looking may have kept the node from answering.
        let unwatched = now.saturating_sub(self.updated_at + LONGEST_GAP);
        (self.unhealthy_since, self.updated_at) =
            (self.unhealthy_since.map(|since| since + unwatched), now);
        self.starting_since =
            (demand.power == Power::Starting).then(|| self.starting_since.unwrap_or(now));
        self.was_renewed &= demand.power == Power::Starting;
        let is_up = demand.power == Power::On && !demand.is_down;
        self.up_since = is_up.then(|| self.up_since.unwrap_or(now));
        let is_unused =
            machine.is_some() && !demand.is_busy && demand.drain_state != DrainState::InService;
        self.unused_since = is_unused.then(|| self.unused_since.unwrap_or(now));
        let is_running = machine.is_some_and(Machine::is_running);
        if let Some(machine) = machine.filter(|machine| machine.id != self.machine) {
            self.was_swapped |= self.has_worked && !self.is_newly_up(now);
            (self.machine, self.has_worked, self.unhealthy_since) =
                (machine.id.clone(), false, None);
        }
        // If the cloud brings it back, it boots afresh.
        if machine.is_some_and(|machine| {
            matches!(
                machine.state,
                MachineState::Repairing | MachineState::Stopped
            )
        }) {
            self.has_worked = false;
        }
        if is_running != self.was_running {
            (self.was_running, self.unhealthy_since) = (is_running, None);
        }
        let is_ready = agent == Some(&Condition::Ready);
        // Once the new machine is set up, the jobs may be its own.
        self.was_swapped &= is_up && !is_ready;
        // A scheduler does not look after a node that is down, so then the agent must confirm that the node works.
        let works = is_running
            && demand.power == Power::On
            && demand.is_responding
            && !self.was_swapped
            && (is_ready || demand.drain_state == DrainState::InService || demand.is_busy);
        self.has_worked |= works;
        self.unhealthy_since =
            (!works && machine.is_some()).then(|| self.unhealthy_since.unwrap_or(now));
    }

    /// A list may still show it as it was before it came up.
    pub fn is_newly_up(&self, now: Time) -> bool {
        self.up_since.is_some_and(|since| now <= since + STALENESS)
    }

    pub fn unhealthy_for(&self, now: Time) -> Option<u64> {
        self.unhealthy_since.map(|since| now.saturating_sub(since))
    }

    /// Why its machine is given up, if that has yet to work.
    pub fn boot_failure(
        &self,
        pool: &Pool,
        machine: &Machine,
        agent: Option<&Condition>,
        now: Time,
    ) -> Option<String> {
        if let Some(Condition::Failed(why)) = agent {
            return Some(format!("configuring the machine failed: {why}"));
        }
        let queue = (pool.queue_seconds).filter(|_| machine.state == MachineState::Starting);
        let is_late = self.unhealthy_for(now)? > queue.unwrap_or(0) + pool.boot_seconds;
        is_late.then(|| "its machine never joined".into())
    }

    pub fn unused_for(&self, now: Time) -> u64 {
        self.unused_since
            .map_or(0, |since| now.saturating_sub(since))
    }

    pub fn starting_for(&self, now: Time) -> u64 {
        self.starting_since
            .map_or(0, |since| now.saturating_sub(since))
    }
}
