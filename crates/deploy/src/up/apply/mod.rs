//! Carries a plan out, step by step.
//!
//! Some steps change what can be observed: a controller that was stopped shows its queue, and users submit jobs
//! during a drain. After such a step the one loop in [`run`] observes, plans and asks for consent again.

mod accounts;
mod builds;
mod consent;
mod drain;
mod executor;
mod joining;
mod probe;
mod registration;
mod reinstall;
mod restart;
mod rollback;
mod slurmctld;

use std::time::Duration;

use anyhow::{Context as _, Result};
use host::{Action, Change, Cost};

pub use executor::Executor;
pub use probe::probe_job;
pub use restart::SlurmctldRestart;

use self::consent::Consent;
use super::observe::observe;
use super::observed::{Observed, replaced};
use super::plan::{Plan, plan};
use super::report::{Deployed, Located};
use super::request::{Request, UpOptions};
use crate::hosts::Hosts;

/// In the order in which they are taken. A step with nothing to do does nothing.
#[derive(Clone, Copy)]
enum Step {
    ConfirmReinstalls,
    /// Starts a stopped slurmctld, to ask about its jobs. A `Drain` follows.
    StartSlurmctld(Before),
    Drain(Before),
    PrepareReinstalls,
    StartMachines,
    RestoreHostKeys,
    PrepareUpgrade,
    Upgrade,
    Change,
}

/// What nodes are being drained for.
#[derive(Clone, Copy)]
enum Before {
    Reinstalls,
    Upgrade,
    Change,
}

enum Next {
    /// The plan still holds.
    Continue(Step),
    Replan(Step),
    Done(Deployed),
}

/// What lasts from one plan to the next.
struct Run<'a> {
    request: Request<'a>,
    drain_timeout: Duration,
    hosts: Hosts,
    /// The first plan's changes to machines.
    machine_changes: Vec<(String, Change)>,
    done: Vec<Located>,
}

pub fn run(request: Request<'_>, options: UpOptions<'_>) -> Result<Deployed> {
    let context = request.context;
    let _lock = context
        .provider
        .lock(request.holder.as_deref().unwrap_or_default())?;
    let mut run = Run {
        request,
        drain_timeout: options.drain_timeout,
        hosts: Hosts::default(),
        machine_changes: Vec::new(),
        done: Vec::new(),
    };
    let (mut consent, mut step) = (Consent::default(), Step::ConfirmReinstalls);
    let mut started: Option<String> = None;
    loop {
        let (observed, plan) = run.agreed_plan(&mut consent).inspect_err(|_| {
            if let Some(note) = &started {
                context.console.note(note);
            }
        })?;
        started = started.or(plan.note_of_started_machines());
        step = loop {
            match run.take(step, &observed, &plan)? {
                Next::Continue(next) => step = next,
                Next::Replan(next) => break next,
                Next::Done(deployed) => return Ok(deployed),
            }
        };
    }
}

impl Run<'_> {
    /// A plan that has no refusals, and that the operator has agreed to.
    fn agreed_plan(&mut self, consent: &mut Consent) -> Result<(Observed, Plan)> {
        let request = &self.request;
        let observed = observe(request, &mut self.hosts)?;
        let plan = plan(request.loaded, &request.limit, &observed)?;
        plan.fail_if_refused()?;
        consent.obtain(request.context, &observed, &plan)?;
        Ok((observed, plan))
    }

    fn take(&mut self, step: Step, observed: &Observed, plan: &Plan) -> Result<Next> {
        let (context, timeout) = (self.request.context, self.drain_timeout);
        let (is_plan_stale, next) = match step {
            Step::ConfirmReinstalls => {
                self.machine_changes = observed.machines.changes.clone();
                let names = Vec::from_iter(replaced(&self.machine_changes));
                if names.is_empty() {
                    return Ok(Next::Continue(Step::StartMachines));
                }
                reinstall::confirm(context, plan, &names)?;
                (false, Step::StartSlurmctld(Before::Reinstalls))
            }
            Step::StartSlurmctld(before) => {
                slurmctld::use_previous_saves(&self.hosts, observed)?;
                let may_answer = slurmctld::start_to_ask(context, &self.hosts, observed, plan)?;
                (may_answer, Step::Drain(before))
            }
            Step::Drain(before) => {
                let all = || plan.nodes.drains.keys().cloned().collect();
                let (nodes, next) = match before {
                    Before::Reinstalls => (all(), Step::PrepareReinstalls),
                    Before::Upgrade => (plan.upgrade_drains.clone(), Step::Upgrade),
                    Before::Change => (all(), Step::Change),
                };
                let waited = drain::empty(context, &self.hosts, observed, plan, &nodes, timeout)?;
                (waited, next)
            }
            Step::PrepareReinstalls => {
                slurmctld::require_saved_queue(&self.hosts, observed, plan)?;
                let names = Vec::from_iter(replaced(&self.machine_changes).map(String::from));
                reinstall::prepare(
                    &self.request,
                    &mut self.hosts,
                    observed,
                    plan,
                    &names,
                    timeout,
                )?;
                (false, Step::StartMachines)
            }
            Step::StartMachines => (self.start_machines(observed)?, Step::RestoreHostKeys),
            Step::RestoreHostKeys => {
                let restored = reinstall::restore_host_keys(context, &mut self.hosts, observed)?;
                (restored, Step::PrepareUpgrade)
            }
            Step::PrepareUpgrade => match &plan.upgrade {
                // The new release's commands can't ask the old slurmctld. The run that installed them has drained.
                Some(upgrade) if upgrade.is_unstarted || observed.live.is_some() => {
                    (false, Step::StartSlurmctld(Before::Upgrade))
                }
                None if !plan.one_by_one.is_empty() => (false, Step::Drain(Before::Upgrade)),
                _ => (false, Step::Upgrade),
            },
            Step::Upgrade => {
                if let Some(upgrade) = &plan.upgrade {
                    self.done = self.executor(observed, plan)?.upgrade(upgrade, timeout)?;
                } else if !plan.one_by_one.is_empty() {
                    slurmctld::require_saved_queue(&self.hosts, observed, plan)?;
                    self.done = self.executor(observed, plan)?.change_one_by_one(timeout)?;
                } else {
                    return Ok(Next::Continue(Step::StartSlurmctld(Before::Change)));
                }
                self.hosts.refresh_facts(|_| true);
                (true, Step::StartSlurmctld(Before::Change))
            }
            Step::Change => {
                slurmctld::require_saved_queue(&self.hosts, observed, plan)?;
                return self.executor(observed, plan)?.run().map(Next::Done);
            }
        };
        Ok(match is_plan_stale {
            true => Next::Replan(next),
            false => Next::Continue(next),
        })
    }

    /// Says whether any machine was created, started or replaced. Those that leave are deleted last of all.
    fn start_machines(&mut self, observed: &Observed) -> Result<bool> {
        let (context, cluster) = (self.request.context, &self.request.loaded.cluster);
        context
            .provider
            .start(cluster, &observed.machines, context.console)?;
        self.request.reimaged.clear();
        let stays = |change: &Change| change.action != Action::Remove;
        let made = self
            .machine_changes
            .iter()
            .filter(|(_, change)| stays(change) || change.cost == Cost::Replace);
        self.done
            .extend(made.map(|(name, change)| (Some(name.clone()), change.clone())));
        Ok(self.machine_changes.iter().any(|(_, change)| stays(change)))
    }

    fn executor<'a>(&'a mut self, observed: &'a Observed, plan: &'a Plan) -> Result<Executor<'a>> {
        let state = observed
            .state
            .clone()
            .context("the control host stopped; run `slurmyard up` again")?;
        let done = std::mem::take(&mut self.done);
        Executor::new(&self.request, &self.hosts, observed, plan, state, done)
    }
}
