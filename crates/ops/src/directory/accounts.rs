//! The sync's associations in Slurm's accounting, and its record of them.

use std::time::Duration;

use anyhow::Result;
use host::command::Run;
use host::disk::Stored;
use host::{Lock, wait};
use providers::Console;
use roles::directory::members::{self, Answer, Decision};
use roles::directory::{RECORD, SyncSettings};
use serde::{Deserialize, Serialize};
use slurm::accounting::{Action, Owned};
use slurm::client::Client;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    accounting: Owned,
}

impl Stored for Record {
    const FORMAT: u64 = 1;
}

/// The right to change them, which one process has at a time.
pub struct Accounts {
    owned: Owned,
    _lock: Lock,
}

pub fn are_within_reach() -> bool {
    let state = Run::new(["systemctl", "is-active", "slurmctld"]).output();
    state.is_ok_and(|state| state.code == 0) && Client::new(&api::LocalSlurm::USUAL).ping().is_ok()
}

impl Accounts {
    pub fn open() -> Result<Self> {
        let _lock = super::lock("accounts.lock")?;
        let owned = Record::load(RECORD.as_ref())?
            .unwrap_or_default()
            .accounting;
        Ok(Self { owned, _lock })
    }

    pub fn made(&self) -> impl Iterator<Item = (String, String)> {
        self.owned
            .made_members()
            .map(|(user, account)| (user.into(), account.into()))
    }

    /// Says whether it is all done, with no removal left to wait for a job.
    pub fn converge(
        &self,
        settings: &SyncSettings,
        answer: &Answer,
        may_remove: bool,
        console: &dyn Console,
    ) -> Result<bool> {
        let slurm = Client::new(&api::LocalSlurm::USUAL);
        let conf = host::disk::read_text("/etc/slurm/slurm.conf")?;
        let enforced = slurm::conf::value(&conf, "AccountingStorageEnforce").unwrap_or_default();
        let observed = slurm.accounting(&settings.cluster)?.enforcing(enforced);
        let decide = |jobs: &[_]| {
            members::decide(settings, answer, (&observed, &self.owned), jobs, may_remove)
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
        let save = |owned: &Owned| {
            Record {
                accounting: owned.clone(),
            }
            .save(RECORD.as_ref())
        };
        if !plan.commands.is_empty() {
            save(&plan.owned_during)?;
            slurm.apply_accounting(&plan)?;
        }
        if !plan.commands.is_empty() || plan.owned_after != self.owned {
            save(&plan.owned_after)?;
        }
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
        for (user, account) in &waiting {
            console.note(&format!(
                "user {user} stays in {account} until its jobs there have ended"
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
}

/// slurmdbd tells slurmctld only after sacctmgr has returned.
fn wait_until_known(user: &str) -> Result<()> {
    let (patience, only) = (Duration::from_secs(5), format!("users={user}"));
    let show = Run::new(["scontrol", "show", "assoc_mgr", "flags=assoc", &only]).timeout(patience);
    // A closed association takes no jobs.
    let is_open =
        |it: &str| it.contains(&format!("UserName={user}(")) && !it.contains("GrpSubmitJobs=0(");
    wait::until_true(&format!("slurmctld to know {user}"), patience, || {
        show.stdout()
            .is_ok_and(|text| text.split("ClusterName=").any(is_open))
    })
}
