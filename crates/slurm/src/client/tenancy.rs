//! What tenant isolation asks of Slurm: holding jobs, and whether the submit policy is in force.

use super::columns::{ACCOUNT, MCS_LABEL, NUMBER, PARTITION, STATE, USER};
use super::{Client, Error, Job, JobId, Result};

impl Client<'_> {
    /// One job, with `number`, `state`, `user`, `account`, `partition` and `mcs_label`. With a node, the job is found
    /// only while it holds that node. `None` if Slurm has no such job.
    pub fn job_with_tenant(&self, number: u32, node: Option<&str>) -> Result<Option<Job>> {
        let filter = node.map_or("--states=all".into(), |node| format!("--nodelist={node}"));
        let columns = [NUMBER, STATE, USER, ACCOUNT, PARTITION, MCS_LABEL];
        match self.squeue(&[&format!("--jobs={number}"), &filter], columns) {
            Err(Error::Failed { stderr, .. }) if stderr.contains("Invalid job id") => Ok(None),
            // The number of an array lists all of its tasks.
            jobs => Ok(jobs?.into_iter().find(|job| job.number == number)),
        }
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
