//! Plans and applies a host's resources, in order.

pub mod applied_state;
mod batch;
pub mod setup;
pub mod teardown;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::apply::applied_state::AppliedState;
use crate::apply::batch::Batch;
use crate::disk::Stored;
use crate::observe::system::System;
use crate::resources::{self, Kind, Leftover};
use crate::{Change, Cost, Desired, LAST_GOOD, Lock, Resource, Service, Stage, Subject};

pub const APPLIED_STATE: &str = "/var/lib/slurmyard/ledger.json";
const LOCK: &str = "/var/lib/slurmyard/applier.lock";
/// An earlier apply whose operator went away may still be installing packages.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Applier<'a> {
    /// `/`, except in tests.
    root: &'a Path,
    pub desired: &'a Desired,
    pub applied: AppliedState,
    saved: AppliedState,
    pub system: System,
    pub batch: Batch,
    /// Those of `desired`, which each changed file would otherwise search for.
    pub services: Vec<&'a Service>,
    pub progress: &'a dyn Fn(&str),
}

/// The services that roll back, and their files, as they last worked.
#[derive(PartialEq, Serialize, Deserialize)]
struct LastGood {
    desired: Desired,
}

impl Stored for LastGood {
    const FORMAT: u64 = 1;
}

impl<'a> Applier<'a> {
    pub fn open(root: &'a Path, desired: &'a Desired, progress: &'a dyn Fn(&str)) -> Result<Self> {
        let applied = AppliedState::load(&under(root, APPLIED_STATE))?.unwrap_or_default();
        Ok(Self {
            root,
            desired,
            saved: applied.clone(),
            applied,
            system: System::default(),
            batch: Batch::default(),
            services: desired.services().collect(),
            progress,
        })
    }

    /// Keeps two appliers from changing this host at once.
    pub fn lock(root: &Path, progress: &dyn Fn(&str)) -> Result<Lock> {
        let holder = format!("an earlier apply (process {})", std::process::id());
        let waiting = |holder: &str| progress(&format!("waiting for {holder} to end"));
        Lock::take(&under(root, LOCK), &holder, LOCK_TIMEOUT, &waiting)
    }

    /// What `apply` would do. Changes nothing.
    pub fn plan(mut self) -> Result<Vec<Change>> {
        let mut changes = Vec::from_iter(self.applied.repair_needed());
        let leftovers = resources::leftovers(&self.applied, self.desired);
        self.expect(self.desired.iter());
        for leftover in &leftovers {
            if let Leftover::File(path, _) = leftover {
                self.mark_watchers(path);
            }
        }
        for resource in self.desired.iter() {
            let change = kind_of(resource, |kind| kind.change(&mut self))?;
            if let (Resource::File(file), Some(_)) = (resource, &change) {
                self.mark_watchers(&file.path);
            }
            changes.extend(change);
        }
        changes.extend(leftovers.iter().map(Leftover::change));
        Ok(changes)
    }

    pub fn apply(mut self, stage: Stage) -> Result<Vec<Change>> {
        let mut changes = Vec::from_iter(self.applied.repair(&under(self.root, APPLIED_STATE))?);
        let outcome = self.apply_stage(stage, &mut changes);
        self.save().and(outcome).map(|()| changes)
    }

    fn apply_stage(&mut self, stage: Stage, changes: &mut Vec<Change>) -> Result<()> {
        // Units are looked up in every stage, and thousands of users need be in only their own.
        let needed = (self.desired.resources.iter())
            .filter(|(of, resource)| *of == stage || matches!(resource, Resource::Enabled(_)));
        self.expect(needed.map(|(_, resource)| resource));
        if stage == Stage::Prerequisites {
            resources::note_preexisting(self)?;
        }
        let in_stage = self.desired.resources.iter().filter(|(of, _)| *of == stage);
        // A file that a service reads goes before that service's turn, so that the service takes its absence up.
        let is_read = |path: &str| {
            in_stage.clone().any(|(_, resource)| {
                matches!(resource, Resource::Service(service) if service.cost_of_changing(path).is_some())
            })
        };
        changes.extend(self.remove_leftovers(|leftover| {
            leftover.stage() == stage
                || matches!(leftover, Leftover::File(path, _) if is_read(path))
        })?);
        self.apply_all(in_stage.map(|(_, resource)| resource), changes)?;
        resources::refresh_systemd(self)
    }

    fn expect(&mut self, all: impl Iterator<Item = &'a Resource>) {
        for resource in all {
            kind_of(resource, |kind| kind.expect(&mut self.system.expected));
        }
    }

    /// Resources of one kind that follow each other are written as one batch.
    fn apply_all(
        &mut self,
        all: impl Iterator<Item = &'a Resource>,
        changes: &mut Vec<Change>,
    ) -> Result<()> {
        for run in Vec::from_iter(all).chunk_by(|one, next| batch::can_share(one, next)) {
            for resource in run {
                kind_of(resource, |kind| -> Result<()> {
                    if let Some(change) = kind.change(self)? {
                        kind.apply(self, &change)
                            .with_context(|| failed_to(&change))?;
                        changes.push(change);
                    }
                    Ok(())
                })?;
            }
            self.write_batch()?;
            for resource in run {
                kind_of(resource, |kind| kind.record(&mut self.applied));
            }
        }
        Ok(())
    }

    pub fn remove_leftovers(&mut self, is_due: impl Fn(&Leftover) -> bool) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for leftover in resources::leftovers(&self.applied, self.desired)
            .into_iter()
            .filter(is_due)
        {
            let change = leftover.change();
            leftover.remove(self).with_context(|| failed_to(&change))?;
            self.save()?;
            changes.push(change);
        }
        Ok(changes)
    }

    /// Keeps the present configuration as the one to go back to.
    pub fn commit(root: &Path, desired: &Desired) -> Result<()> {
        let services = Vec::from_iter(desired.services().filter(|service| service.rolls_back));
        let guarded = |path: &String| {
            (services.iter()).any(|service| service.cost_of_changing(path).is_some())
        };
        let kept = desired
            .resources
            .iter()
            .filter(|(_, resource)| match resource {
                Resource::Service(service) => service.rolls_back,
                Resource::File(file) => guarded(&file.path),
                _ => false,
            });
        let desired = Desired {
            resources: kept.cloned().collect(),
        };
        let (path, good) = (under(root, LAST_GOOD), LastGood { desired });
        if good.desired.resources.is_empty() {
            return crate::disk::remove_file(&path);
        }
        // A damaged copy is replaced too.
        if !LastGood::load(&path).is_ok_and(|saved| saved.as_ref() == Some(&good)) {
            good.save(&path)?;
        }
        Ok(())
    }

    /// Goes back to the last committed configuration. Says whether that changed a file.
    pub fn roll_back(root: &Path, progress: &dyn Fn(&str)) -> Result<bool> {
        let Some(LastGood { desired }) = LastGood::load(&under(root, LAST_GOOD))? else {
            return Ok(false);
        };
        let mut applier = Applier::open(root, &desired, progress)?;
        let mut changes = Vec::new();
        applier.apply_all(desired.iter(), &mut changes)?;
        applier.save()?;
        Ok((changes.iter()).any(|change| matches!(change.subject, Subject::File(_))))
    }

    /// Notes that the services that read this file have to take it up.
    pub fn mark_watchers(&mut self, path: &str) {
        for service in &self.services {
            if let Some(cost) = service.cost_of_changing(path) {
                let pending = self.applied.pending.entry(service.name.clone());
                let pending = pending.or_insert(Cost::Live);
                *pending = cost.max(*pending);
            }
        }
        self.applied.systemd_is_stale |= path.starts_with("/etc/systemd/") || path == "/etc/fstab";
    }

    /// Call it before acting, so that a crash forgets nothing that is then owed.
    pub fn save(&mut self) -> Result<()> {
        if self.applied != self.saved {
            self.applied.save(&under(self.root, APPLIED_STATE))?;
            self.saved = self.applied.clone();
        }
        Ok(())
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        under(self.root, absolute)
    }
}

/// Takes this host through every stage, with no other host to wait for.
pub fn converge(desired: &Desired, progress: &dyn Fn(&str)) -> Result<Vec<Change>> {
    let root = Path::new("/");
    crate::disk::make_dir(crate::DATA_DIR.as_ref(), 0o700)?;
    let (_lock, mut changes) = (Applier::lock(root, progress)?, Vec::new());
    for stage in Stage::ALL {
        changes.extend(Applier::open(root, desired, progress)?.apply(stage)?);
    }
    Ok(changes)
}

/// Whether anything was ever applied to this host.
pub fn is_configured() -> bool {
    Path::new(APPLIED_STATE).exists()
}

fn under(root: &Path, absolute: &str) -> PathBuf {
    root.join(absolute.trim_start_matches('/'))
}

fn failed_to(change: &Change) -> String {
    format!("can't {} {}", change.action.name(), change.subject)
}

fn kind_of<T>(resource: &Resource, with: impl FnOnce(&dyn Kind) -> T) -> T {
    match resource {
        Resource::Binary => with(&resources::Binary),
        Resource::Packages(packages) => with(packages),
        Resource::Group(group) => with(group),
        Resource::User(user) => with(user),
        Resource::Home(home) => with(home),
        Resource::Directory(directory) => with(directory),
        Resource::File(file) => with(file),
        Resource::Mount(mount) => with(mount),
        Resource::Enabled(units) => with(&resources::Enabled(units)),
        Resource::Service(service) => with(service),
        Resource::Step(step) => with(step),
    }
}
