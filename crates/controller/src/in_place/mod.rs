//! Carries out a rollout that patches, reboots or runs a command. `fleet::rollout::in_place` decides.
//!
//! Only the primary controller has the record, so such a rollout waits while the backup is in charge.

mod nodes;
mod worker;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use fleet::rollout::RolloutCommand;
use fleet::rollout::in_place::{InPlace, Progress, Start};
use host::disk::Stored;
use host::parallel::locked;
use local::service::{is_up_running, now, one_line};
use proto::rollout::{FAILED_REASON, RESERVATION_PREFIX, Report};
use serde::{Deserialize, Serialize};

use self::nodes::{AfterFailure, Nodes};
use self::worker::Worker;
use crate::autoscaler::handle::HandleSlot;
use crate::autoscaler::place::Place;
use crate::problems::attempt;
use crate::storage::{Document, Folders};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Record {
    rollout: InPlace,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

pub struct Rollouts {
    place: Place,
    fleet: HandleSlot,
    document: Document,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_loaded: bool,
    latest: Option<InPlace>,
    /// Slurm has none of our reservations, and nothing is to be done until the next command.
    is_settled: bool,
}

impl Rollouts {
    pub fn start(place: Place, fleet: HandleSlot) -> Result<Arc<Self>> {
        let rollouts = Arc::new(Self {
            place,
            fleet,
            document: Document::new(&Folders::of_host(), "rollout-in-place.json"),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let driver = rollouts.clone();
        if place != Place::Backup {
            std::thread::Builder::new().spawn(move || driver.drive())?;
        }
        Ok(rollouts)
    }

    pub fn report(&self) -> Result<Option<Report>> {
        Ok(self.state()?.latest.as_ref().map(Report::of_in_place))
    }

    pub fn begin(&self, start: Start) -> Result<()> {
        ensure!(
            self.place != Place::Backup,
            "only the primary controller patches or reboots nodes; see `slurmyard status`"
        );
        self.change(|latest| InPlace::start(latest, start, now()).map_err(|why| anyhow!(why)))
    }

    pub fn apply_command(&self, command: &RolloutCommand) -> Result<()> {
        self.edit(|rollout| rollout.apply_command(command).map_err(|why| anyhow!(why)))
    }

    fn note(&self, node: &str, progress: Progress) -> Result<()> {
        self.edit(|rollout| {
            rollout.note(node, progress, now());
            Ok(())
        })
    }

    fn edit(&self, edit: impl FnOnce(&mut InPlace) -> Result<()>) -> Result<()> {
        self.change(|latest| {
            let mut rollout = latest.context("no rollout has been started")?.clone();
            edit(&mut rollout).map(|()| rollout)
        })
    }

    /// Nothing takes effect unless it is saved.
    fn change(&self, change: impl FnOnce(Option<&InPlace>) -> Result<InPlace>) -> Result<()> {
        let mut state = self.state()?;
        let record = Record {
            rollout: change(state.latest.as_ref())?,
        };
        if state.latest.as_ref() != Some(&record.rollout) {
            self.document.save(&record)?;
            (state.latest, state.is_settled) = (Some(record.rollout), false);
            self.changed.notify_all();
        }
        Ok(())
    }

    fn state(&self) -> Result<std::sync::MutexGuard<'_, State>> {
        let mut state = locked(&self.state);
        if !state.is_loaded {
            state.latest = self.document.load()?.map(|Record { rollout }| rollout);
            state.is_loaded = true;
        }
        Ok(state)
    }

    fn drive(self: &Arc<Self>) {
        let mut workers = HashMap::new();
        loop {
            // With no rollout, a pass only looks for reservations whose record was lost. Slurm may not be there yet.
            let outcome = self.pass(&mut workers);
            let is_idle = self.state().is_ok_and(|state| state.latest.is_none());
            let pause = if is_idle { PAUSE * 30 } else { PAUSE };
            attempt(
                "the rollout is held up",
                outcome.or_else(|error| if is_idle { Ok(()) } else { Err(error) }),
            );
            let is_unchanged = |state: &mut State| !is_idle || state.latest.is_none();
            let waited =
                (self.changed).wait_timeout_while(locked(&self.state), pause, is_unchanged);
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            drop(self.changed.wait_while(state, |state| state.is_settled));
        }
    }

    fn pass(self: &Arc<Self>, workers: &mut HashMap<String, JoinHandle<()>>) -> Result<()> {
        if !self.place.is_in_charge()? {
            return Ok(());
        }
        workers.retain(|_, worker| !worker.is_finished());
        let reservations = local::slurm().reservations()?.into_iter();
        let reserved = reservations.filter_map(|reservation| {
            Some(
                reservation
                    .name
                    .strip_prefix(RESERVATION_PREFIX)?
                    .to_owned(),
            )
        });
        let reserved = BTreeSet::from_iter(reserved);
        if self.state()?.latest.is_none() {
            return self.release_orphans(&reserved);
        }
        let nodes = Nodes::ask()?;
        // `up` may be about to restart Slurm, or to change these nodes.
        if !is_up_running() {
            let availability = |node: &str| nodes.availability(node);
            self.edit(|rollout| {
                rollout.decide(availability, &reserved, now());
                Ok(())
            })?;
        }
        let rollout = self
            .state()?
            .latest
            .clone()
            .context("the rollout has gone")?;
        for node in rollout
            .to_work_on()
            .filter(|node| reserved.contains(&node.name) || !nodes.has(&node.name))
        {
            if !workers.contains_key(&node.name) {
                let worker = Worker::new(self.clone(), &rollout, node);
                let thread = std::thread::Builder::new().spawn(move || worker.run())?;
                workers.insert(node.name.clone(), thread);
            }
        }
        for (node, why) in rollout.to_drain() {
            match nodes.after_failure(node, self.is_healed(node)?) {
                AfterFailure::Drain => drain(node, why)?,
                AfterFailure::Leave => {}
                AfterFailure::Wait => continue,
            }
            self.note(node, Progress::Waiting)?;
        }
        let wanted = BTreeSet::from_iter(rollout.to_reserve().map(|node| node.name.clone()));
        for node in wanted.difference(&reserved).filter(|node| nodes.has(node)) {
            local::slurm().reserve_for_root(&reservation(node), node)?;
        }
        let mut is_clear = true;
        for node in reserved.difference(&wanted) {
            match local::slurm().delete_reservation(&reservation(node)) {
                // Slurm refuses until the check's job has ended.
                Err(_) if nodes.has_job(node) => is_clear = false,
                deleted => deleted?,
            }
        }
        let mut state = self.state()?;
        state.is_settled =
            is_clear && rollout.is_at_rest() && state.latest.as_ref() == Some(&rollout);
        Ok(())
    }

    /// Whether the autoscaler replaces the node's machine when that dies.
    fn is_healed(&self, node: &str) -> Result<bool> {
        let status = self.fleet.get().map(|autoscaler| autoscaler.status());
        Ok((status.transpose()?).is_some_and(|status| status.nodes.contains_key(node)))
    }

    /// After a restore, or on a new primary, nobody knows what was done on these nodes.
    fn release_orphans(&self, reserved: &BTreeSet<String>) -> Result<()> {
        for node in reserved {
            if Nodes::ask()?.after_failure(node, false) == AfterFailure::Drain {
                drain(node, "the controller has no record of this rollout")?;
            }
            local::slurm().delete_reservation(&reservation(node))?;
        }
        let mut state = self.state()?;
        state.is_settled = state.latest.is_none();
        Ok(())
    }
}

fn reservation(node: &str) -> String {
    format!("{RESERVATION_PREFIX}{node}")
}

fn drain(node: &str, why: &str) -> Result<()> {
    let reason = one_line(&format!("{FAILED_REASON}{why}"));
    Ok(local::slurm().drain(&[node.into()], &reason)?)
}
