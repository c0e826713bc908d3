//! Applies the sync's associations to Slurm's accounting, and records which of them the sync created.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::directory_sync::members::{self, Answer, Decision};
use anyhow::{Context, Result};
use host::Console;
use host::command::Run;
use host::disk::{self, NewerFormat, Stored};
use host::{Lock, Passwd, wait};
use proto::directory::RECORD;
use proto::directory::SyncSettings;
use serde::{Deserialize, Serialize};
use slurm::accounting::{self, Action, Owned, Plan};
use slurm::client::Client;

use super::lookup;

const COPY: &str = "/var/lib/slurmyard/cluster/directory.copy.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    accounting: Owned,
    /// By uid, the name that the directory last gave it.
    #[serde(default)]
    names: BTreeMap<u32, String>,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

impl Record {
    /// A damaged record is set aside.
    fn read(path: &str) -> Result<Option<Self>> {
        match disk::read(path.as_ref())?.map(|bytes| Self::decode(&bytes)) {
            Some(Err(error)) if !error.is::<NewerFormat>() => {
                let aside = Path::new(path).with_extension("damaged");
                std::fs::rename(path, aside).with_context(|| format!("can't set {path} aside"))?;
                Ok(None)
            }
            record => record
                .transpose()
                .with_context(|| format!("can't use {path}")),
        }
    }
}

pub fn has_record() -> bool {
    [RECORD, COPY].iter().any(|path| Path::new(path).exists())
}

pub fn remove_record() -> Result<()> {
    disk::remove_file(COPY.as_ref())?;
    disk::remove_file(RECORD.as_ref())
}

/// The lock on the sync's associations, which one process holds at a time.
pub struct Accounts {
    record: Record,
    _lock: Lock,
}

pub fn are_reachable() -> bool {
    let state = Run::new(["systemctl", "is-active", "slurmctld"]).output();
    state.is_ok_and(|state| state.code == 0)
        && Client::new(&local::LocalSlurm::USUAL).ping().is_ok()
}

impl Accounts {
    pub fn open() -> Result<Self> {
        let _lock = super::lock("accounts.lock")?;
        let record = match (Record::read(RECORD)?, Record::read(COPY)?) {
            (Some(record), copy) => {
                if copy.as_ref() != Some(&record) {
                    record.save(COPY.as_ref())?;
                }
                record
            }
            (None, Some(copy)) => copy.save(RECORD.as_ref()).map(|()| copy)?,
            (None, None) => Record::default(),
        };
        Ok(Self { record, _lock })
    }

    pub fn made(&self) -> impl Iterator<Item = (String, String)> {
        self.record
            .accounting
            .made_members()
            .map(|(user, account)| (user.into(), account.into()))
    }

    /// Follows the directory's renames, since Slurm identifies a user by uid and refuses a second name.
    pub fn follow_renames(
        &mut self,
        settings: &SyncSettings,
        users: &[Passwd],
        console: &dyn Console,
    ) -> Result<()> {
        let (mut renames, mut names) = (BTreeMap::new(), self.record.names.clone());
        for Passwd { name, uid, .. } in users {
            if let Some(old) = names.insert(*uid, name.clone()).filter(|old| old != name) {
                lookup::expire(&["--user", &old])?;
                if lookup::users(&[&old])?.is_empty() {
                    renames.insert(old, name.clone());
                }
            }
        }
        if !renames.is_empty() {
            let observed = Client::new(&local::LocalSlurm::USUAL).accounting(&settings.cluster)?;
            let plan = accounting::plan_renames(&renames, &observed, &self.record.accounting);
            plan.blockers.iter().for_each(|why| console.note(why));
            self.apply(&plan, console)?;
        }
        self.update(|record| record.names = names)
    }

    /// Returns whether all is done, with no removal still waiting for a job.
    pub fn converge(
        &mut self,
        settings: &SyncSettings,
        answer: &Answer,
        may_remove: bool,
        console: &dyn Console,
    ) -> Result<bool> {
        let slurm = Client::new(&local::LocalSlurm::USUAL);
        let conf = disk::read_text("/etc/slurm/slurm.conf")?;
        let enforced = slurm::conf::value(&conf, "AccountingStorageEnforce").unwrap_or_default();
        let observed = slurm.accounting(&settings.cluster)?.enforcing(enforced);
        let decide = |jobs: &[_]| {
            members::decide(
                settings,
                answer,
                (&observed, &self.record.accounting),
                jobs,
                may_remove,
            )
        };
        let mut decision = decide(&[]);
        if decision
            .plan
            .changes
            .iter()
            .any(|change| change.removes.is_some())
        {
            decision = decide(&slurm.jobs()?);
        }
        let Decision { plan, waiting } = decision;
        self.apply(&plan, console)?;
        for (user, account) in &waiting {
            console.note(&format!(
                "user {user} stays in {account} until their jobs there have ended"
            ));
        }
        if !may_remove && !plan.commands.is_empty() {
            answer
                .members
                .values()
                .flatten()
                .take(1)
                .try_for_each(|user| wait_until_known(user))?;
        }
        Ok(waiting.is_empty())
    }

    fn apply(&mut self, plan: &Plan, console: &dyn Console) -> Result<()> {
        if !plan.commands.is_empty() {
            self.update(|record| record.accounting = plan.owned_during.clone())?;
            Client::new(&local::LocalSlurm(plan.command_timeout())).apply_accounting(plan)?;
        }
        self.update(|record| record.accounting = plan.owned_after.clone())?;
        for change in &plan.changes {
            let done = match change.action {
                Action::Add => "added",
                Action::Modify => "changed",
                Action::Rename => "renamed",
                Action::Reopen => "reopened",
                Action::Remove => "removed",
            };
            console.note(&format!("{done} {}", change.subject));
        }
        Ok(())
    }

    /// Saves the record if `edit` changed it.
    fn update(&mut self, edit: impl FnOnce(&mut Record)) -> Result<()> {
        let before = self.record.clone();
        edit(&mut self.record);
        if self.record != before {
            self.record.save(RECORD.as_ref())?;
            self.record.save(COPY.as_ref())?;
        }
        Ok(())
    }
}

/// slurmdbd tells slurmctld only after sacctmgr has returned.
fn wait_until_known(user: &str) -> Result<()> {
    let patience = Duration::from_secs(5);
    wait::until_true(&format!("slurmctld to know {user}"), patience, || {
        Client::new(&local::LocalSlurm(patience)).takes_jobs_of(user) == Ok(true)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_releases_record_opens_whole() {
        let name = "constructed/directory.json";
        host::released::check_round_trip::<super::Record>(name).unwrap();
    }
}
