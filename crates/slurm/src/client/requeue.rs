//! Putting running jobs back in the queue, and changing jobs of every kind by their ids.

use std::collections::HashSet;

use super::{Client, Job, JobId, NAMES_PER_COMMAND, Result};

#[derive(Clone, Copy)]
pub enum JobAction {
    Cancel,
    Hold,
    Release,
}

impl Client<'_> {
    /// Requeues jobs from [`Client::running_jobs`]. Returns the ids of those that can't be requeued, which keep running.
    ///
    /// An error means that a job which can be requeued may still be running.
    pub fn requeue(&self, jobs: &[Job]) -> Result<Vec<JobId>> {
        let (can, cannot): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.can_requeue);
        let ids = Vec::from_iter(can.iter().map(|job| job.id.clone()));
        // Without `Incomplete`, a job that has just ended would run again.
        let outcome = self.each_job(&ids, &["scontrol", "requeue", "Incomplete"], "");
        if outcome.is_err() {
            // scontrol also fails for a job that Slurm has forgotten since.
            let runs = HashSet::<_>::from_iter(can.iter().map(|job| (&job.id, job.started)));
            let is_same_run = |job: &Job| runs.contains(&(&job.id, job.started));
            if self.running_jobs()?.iter().any(is_same_run) {
                outcome?;
            }
        }
        // An administrator's `scontrol suspend` would live on as a hold.
        let suspended = can.iter().filter(|job| job.state == "SUSPENDED");
        let suspended = Vec::from_iter(suspended.map(|job| job.id.clone()));
        self.each_job(&suspended, &["scontrol", "release"], "")?;
        Ok(cannot.iter().map(|job| job.id.clone()).collect())
    }

    /// Has jobs that have ended run again.
    pub fn requeue_ended(&self, ids: &[JobId]) -> Result<()> {
        self.each_job(ids, &["scontrol", "requeue"], "")
    }

    /// For how many seconds Slurm holds a requeued job: `cred_expire` in `AuthInfo`.
    pub fn requeue_delay(&self) -> Result<u64> {
        let conf = self.running_conf()?;
        let mut options = crate::conf::value(&conf, "AuthInfo")
            .unwrap_or_default()
            .split(',');
        let seconds = options.find_map(|option| option.strip_prefix("cred_expire=")?.parse().ok());
        Ok(seconds.filter(|seconds| *seconds >= 5).unwrap_or(120))
    }

    /// Requeues the ended components of a heterogeneous job whose first component waits. Check the queue afterwards.
    pub fn requeue_ended_components(&self, id: &JobId) -> Result<()> {
        // scontrol always fails for the component that already waits, and still requeues the others.
        self.run(&["scontrol", "requeue", id.as_str()]).map(drop)
    }

    /// A job that has ended already is no error.
    pub fn cancel_jobs(&self, ids: &[JobId]) -> Result<()> {
        self.each_job(ids, &["scancel", "--quiet"], "")
    }

    /// Sends SIGTERM to every process of these jobs.
    pub fn terminate_jobs(&self, ids: &[JobId]) -> Result<()> {
        self.each_job(ids, &["scancel", "--quiet", "--full", "--signal=TERM"], "")
    }

    /// Holds waiting jobs so that their owners can release them.
    pub fn hold_jobs(&self, ids: &[JobId]) -> Result<()> {
        self.each_job(ids, &["scontrol", "uhold"], "")
    }

    /// Does what a user asked for with one job. Unlike [`Self::cancel_jobs`], it fails for a job that has ended.
    pub fn control_job(&self, id: &JobId, action: JobAction) -> Result<()> {
        let reply = self.run_checked(&match action {
            JobAction::Cancel => ["scancel", "--", id.as_str()],
            JobAction::Hold => ["scontrol", "uhold", id.as_str()],
            JobAction::Release => ["scontrol", "release", id.as_str()],
        })?;
        // scancel reports some failures with an exit code of 0.
        match reply.output.stderr.contains("error") {
            true => Err(reply.failure()),
            false => Ok(()),
        }
    }

    /// `setting` is as `scontrol update` takes it, such as `StartTime=now`.
    pub fn update_jobs(&self, ids: &[JobId], setting: &str) -> Result<()> {
        self.each_job(ids, &["scontrol", "update", setting], "JobId=")
    }

    /// Has slurmctld write its queue to disk within seconds, as it does after any request to requeue.
    pub fn request_save(&self) -> Result<()> {
        // No job has this id, so the request always fails.
        self.run(&["scontrol", "requeue", "Incomplete", "0"])
            .map(drop)
    }

    /// Has slurmctld write all of its state, with fair-share usage, which it otherwise does every five minutes.
    ///
    /// Only a reconfigure and the deletion of a partition make it do so, and a reconfigure disturbs every node.
    pub fn request_full_save(&self) -> Result<()> {
        let name = "PartitionName=slurmyard-backup";
        let empty = ["scontrol", "create", name, "Hidden=YES", "State=INACTIVE"];
        // A backup that was killed may have left it, so only the deletion must succeed.
        let created = self.run_checked(&empty).map(drop);
        let deleted = self.run_checked(&["scontrol", "delete", name]).map(drop);
        deleted.or_else(|error| created.and(Err(error)))
    }

    /// Tries every job, and gives the first failure.
    pub(super) fn each_job(&self, ids: &[JobId], command: &[&str], prefix: &str) -> Result<()> {
        let arguments = Vec::from_iter(ids.iter().flat_map(JobId::arguments));
        let mut outcome = Ok(());
        for few in arguments.chunks(NAMES_PER_COMMAND) {
            let list = format!("{prefix}{}", few.join(","));
            let reply = self.run(&[command, &[&list]].concat())?;
            outcome = outcome.and(reply.checked().map(drop));
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::Canned;
    use super::*;

    const RUNNING: &str = "2+1¦3¦RUNNING¦1¦1¦90¦n2¦n2¦\n2+0¦2¦RUNNING¦1¦1¦90¦n1¦n1¦\n\
        4_9¦4¦SUSPENDED¦1¦1¦91¦n1¦n1¦\n5¦5¦RUNNING¦0¦1¦92¦n1¦n1¦\n6¦6¦RUNNING¦1¦0¦93¦login¦n2¦\n";

    #[test]
    fn a_heterogeneous_job_is_requeued_whole_and_an_arrays_last_task_alone() {
        let slurm = Canned::default().prints("squeue", RUNNING);
        let slurm = slurm.prints("requeue", "").prints("release", "");
        let jobs = Client::new(&slurm).running_jobs().unwrap();
        assert_eq!((&*jobs[0].host, jobs[0].nodes.len()), ("n1", 2));
        let left = Client::new(&slurm).requeue(&jobs).unwrap();
        assert_eq!(left, ["5".into(), "6".into()]);
        let calls = slurm.calls.lock().unwrap();
        assert_eq!(
            calls[1..],
            ["scontrol requeue Incomplete 2,4_9", "scontrol release 4_9"]
        );
    }

    #[test]
    fn a_failed_requeue_is_an_error_only_while_the_job_runs() {
        let failing = |queue| {
            let slurm = Canned::default().prints("squeue", queue);
            slurm
                .exits("requeue", 1, "", "Socket timed out")
                .prints("release", "")
        };
        let jobs = Client::new(&failing(RUNNING)).running_jobs().unwrap();
        assert!(Client::new(&failing(RUNNING)).requeue(&jobs).is_err());
        assert!(Client::new(&failing("")).requeue(&jobs).is_ok());
    }
}
