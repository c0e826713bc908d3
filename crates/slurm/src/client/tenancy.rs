//! What tenant isolation asks Slurm: which jobs ran on which nodes, and whether the submit policy is in force.

use super::records::{Format, hosts, present};
use super::usage::AccountedRun;
use super::{Client, JobId, Result, unexpected};

impl Client<'_> {
    /// Every run that had nodes at any time from `since`, which is in any form that sacct takes.
    ///
    /// Fills only `shown_id`, `user`, `account`, `partition`, `mcs_label`, `state`, `nodes`, `started` and `ended`.
    pub fn runs_since(&self, since: &str) -> Result<Vec<AccountedRun>> {
        let since = format!("--starttime={since}");
        let argv = [
            "sacct",
            "--allusers",
            "--allocations",
            "--duplicates",
            &since,
        ];
        let fields = [
            "JobID",
            "User",
            "Account",
            "Partition",
            "McsLabel",
            "State",
            "NodeList",
            "Start",
            "End",
        ];
        let mut runs = self.records(&argv, Format::Accounting, fields, |fields| {
            let [
                id,
                user,
                account,
                partition,
                label,
                state,
                nodes,
                start,
                end,
            ] = fields;
            Ok(AccountedRun {
                shown_id: id.into(),
                user: user.into(),
                account: present(account).unwrap_or_default().into(),
                partition: partition.into(),
                mcs_label: present(label).unwrap_or_default().into(),
                state: state.into(),
                nodes: hosts(nodes)?,
                started: time(start)?,
                ended: time(end)?,
                ..AccountedRun::default()
            })
        })?;
        runs.retain(|run| run.started.is_some() && !run.nodes.is_empty());
        Ok(runs)
    }

    /// Puts an administrator's hold on waiting jobs, which their owners can't release.
    pub fn hold_jobs_as_admin(&self, ids: &[JobId]) -> Result<()> {
        self.each_job(ids, &["scontrol", "hold"], "")
    }

    /// Sets the comment that `scontrol show job` shows, and that users can't change.
    pub fn set_admin_comment(&self, ids: &[JobId], text: &str) -> Result<()> {
        self.update_jobs(ids, &format!("AdminComment={text}"))
    }

    /// The standard error of `sbatch --test-only` for a job of this name. Nothing is queued.
    pub fn test_submission(&self, name: &str) -> Result<String> {
        let name = format!("--job-name={name}");
        let reply = self.run(&["sbatch", "--test-only", &name, "--wrap=true"])?;
        Ok(reply.output.stderr)
    }

    /// The configuration in force, in a form that [`crate::conf::value`] reads.
    pub fn running_conf(&self) -> Result<String> {
        let reply = self.run_checked(&["scontrol", "show", "config"])?;
        Ok(reply.output.stdout)
    }

    /// Whether the partition keeps each node for one user.
    pub fn is_for_one_user(&self, partition: &str) -> Result<bool> {
        let reply = self.run_checked(&["scontrol", "--all", "show", "partition", partition])?;
        let mut words = reply.output.stdout.split_whitespace();
        Ok(words.any(|word| matches!(word, "ExclusiveUser=YES" | "Exclusive=USER")))
    }
}

fn time(text: &str) -> Result<Option<u64>, String> {
    match text {
        "Unknown" | "None" => Ok(None),
        seconds => seconds.parse().map(Some).map_err(|_| unexpected(text)),
    }
}
