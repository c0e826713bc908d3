//! Listing jobs with squeue. Each query fetches only the columns that its callers need.

use std::collections::HashMap;

use super::columns::*;
use super::records::Format;
use super::{Client, Job, JobId, Result};

impl Client<'_> {
    /// Every unfinished job, with what it asks for: the fields of [`Job`] from `id` to `mcs_label`.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let columns = [
            ID,
            USER,
            ACCOUNT,
            QOS,
            PARTITION,
            STATE,
            NODES,
            REQUIRED_NODES,
            EXCLUDED_NODES,
            MCS_LABEL,
            LICENSES,
            FEATURES,
            GRES_PER_JOB,
            GRES_PER_NODE,
            GRES_PER_SOCKET,
            GRES_PER_TASK,
        ];
        let (mut jobs, stderr) = self.squeue_with_stderr(&[], columns)?;
        if stderr.contains("ExcNodes") && !jobs.is_empty() {
            self.add_excluded_nodes(&mut jobs)?;
        }
        Ok(jobs)
    }

    /// Before Slurm 24.05, squeue shows excluded nodes only through `--format=%x`.
    fn add_excluded_nodes(&self, jobs: &mut [Job]) -> Result<()> {
        let read =
            |[id, nodes]: [&str; 2]| Ok((JobId::from(id).submitted_as(), named_nodes(nodes)));
        let mut excluded = HashMap::<JobId, Vec<String>>::new();
        for (id, nodes) in self.records(&["squeue"], Format::Letters, ["%i", "%x"], read)? {
            let all = excluded.entry(id).or_default();
            all.extend(nodes);
            all.sort();
            all.dedup();
        }
        for job in jobs {
            let nodes = excluded.get(&job.id.submitted_as());
            job.named_nodes.extend(nodes.into_iter().flatten().cloned());
        }
        Ok(())
    }

    /// Every unfinished job, with `id`, `user`, `account`, `partition`, `mcs_label`, `state`, `nodes`, `started` and
    /// the `gres` that it asks for on each node.
    pub fn jobs_with_tenants(&self) -> Result<Vec<Job>> {
        let columns = [
            ID,
            USER,
            ACCOUNT,
            PARTITION,
            MCS_LABEL,
            STATE,
            NODES,
            STARTED,
            GRES_PER_NODE,
        ];
        self.squeue(&[], columns)
    }

    /// Every job and array task that slurmctld remembers, ended or not, with `id`, `submitted`, `state`, `nodes`,
    /// `can_requeue`, `is_batch` and `dependency`.
    pub fn known_jobs(&self) -> Result<Vec<Job>> {
        let columns = [
            ID,
            SUBMITTED,
            STATE,
            NODES,
            CAN_REQUEUE,
            IS_BATCH,
            DEPENDENCY,
        ];
        self.squeue(&["--array", "--states=all"], columns)
    }

    /// The jobs that hold nodes, with `id`, `number`, `state`, `can_requeue`, `is_batch`, `account`, `cpus`, `nodes`,
    /// `reason`, `started` and `host`.
    pub fn allocations(&self) -> Result<Vec<Job>> {
        let columns = [
            ID,
            NUMBER,
            STATE,
            REASON,
            STARTED,
            HOST,
            CAN_REQUEUE,
            IS_BATCH,
            ACCOUNT,
            CPUS,
            NODES,
        ];
        self.squeue(&["--states=CF,R,S,CG"], columns)
    }

    /// Succeeds if slurmctld answers, and knows the job. Unlike a ping, this does not wait for a dead backup.
    pub fn check_known(&self, job: u32) -> Result<()> {
        self.squeue(&["--jobs", &job.to_string()], [ID]).map(drop)
    }

    /// Every waiting job and array task, with `id`, `submitted` and `eligible`.
    pub fn waiting_jobs(&self) -> Result<Vec<Job>> {
        self.squeue(&["--array", "--states=PD"], [ID, SUBMITTED, ELIGIBLE])
    }

    /// The jobs that ended as FAILED, and that slurmctld still remembers.
    pub fn failed_jobs(&self) -> Result<Vec<JobId>> {
        let jobs = self.squeue(&["--array", "--states=F"], [ID])?;
        Ok(jobs.into_iter().map(|job| job.id).collect())
    }

    /// The jobs that are starting, running or suspended, with `id`, `number`, `state`, `can_requeue`, `is_batch`,
    /// `started`, `host` and `nodes`. A heterogeneous job is listed once, with the nodes of all its components.
    pub fn running_jobs(&self) -> Result<Vec<Job>> {
        let columns = [
            ID,
            NUMBER,
            STATE,
            CAN_REQUEUE,
            IS_BATCH,
            STARTED,
            HOST,
            NODES,
        ];
        let mut components = self.squeue(&["--states=CF,R,S,ST"], columns)?;
        // The first component has the lowest number, and the batch script.
        components.sort_by_key(|job| job.number);
        let (mut jobs, mut indices) = (Vec::<Job>::new(), HashMap::new());
        for mut component in components {
            component.id = component.id.whole();
            let index = *indices.entry(component.id.clone()).or_insert(jobs.len());
            match jobs.get_mut(index) {
                Some(job) => {
                    job.can_requeue &= component.can_requeue;
                    if component.is_configuring() {
                        job.state = component.state;
                    }
                    job.nodes.extend(component.nodes);
                }
                None => jobs.push(component),
            }
        }
        Ok(jobs)
    }

    /// The caller's waiting and running jobs of this name, with `id`, `state`, `reason` and, as `named_nodes`, the
    /// nodes that they require.
    pub fn own_jobs(&self, name: &str) -> Result<Vec<Job>> {
        let options = ["--me", "--states=PD,CF,R,S", "--name", name];
        self.squeue(&options, [ID, STATE, REASON, REQUIRED_NODES])
    }

    /// A user's waiting and running jobs of this name, except those on a draining node, with `number`, `state`,
    /// `reason`, `tres`, `time_limit`, `time_left` and `nodes`.
    pub fn usable_jobs(&self, uid: u32, name: &str) -> Result<Vec<Job>> {
        let (user, name) = (format!("--user={uid}"), format!("--name={name}"));
        let options = [&user, &name, "--states=PENDING,CONFIGURING,RUNNING"];
        let columns = [NUMBER, STATE, REASON, TRES, TIME_LIMIT, TIME_LEFT, NODES];
        let draining = || {
            let argv = ["sinfo", "--Node", "--states=DRAIN"];
            self.records(&argv, Format::Letters, ["%N"], |[node]| Ok(node.to_owned()))
        };
        // In parallel, since a user's command waits for both.
        let (jobs, draining) = std::thread::scope(|scope| {
            let draining = scope.spawn(draining);
            (self.squeue(&options, columns), draining.join())
        });
        // A site may hide its nodes from users.
        let draining = draining.ok().and_then(Result::ok).unwrap_or_default();
        let mut jobs = jobs?;
        jobs.retain(|job| !job.nodes.iter().any(|node| draining.contains(node)));
        Ok(jobs)
    }

    /// The number of each interactive job, and the host on which its `srun` or `salloc` runs.
    pub fn interactive_jobs(&self) -> Result<Vec<(String, String)>> {
        let fields = ["JobID", "BatchFlag", "AllocNodes"];
        let read =
            |[id, batch, host]: [&str; 3]| Ok((batch == "0").then(|| (id.into(), host.into())));
        let all = self.records(&["squeue"], Format::Names, fields, read)?;
        Ok(all.into_iter().flatten().collect())
    }
}
