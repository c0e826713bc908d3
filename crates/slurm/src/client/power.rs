//! The autoscaler's commands: powering nodes up and down, setting their addresses, and notifying their jobs.

use super::records::Format;
use super::{Client, Job, NAMES_PER_COMMAND, Result};

impl Client<'_> {
    /// Sets nodes down. Slurm requeues their jobs, and ends the jobs that can't be requeued.
    pub fn set_down(&self, nodes: &[String], reason: &str) -> Result<()> {
        let reason = format!("Reason=\"{reason}\"");
        self.update_nodes(nodes, &["State=DOWN", &reason])
    }

    /// Has Slurm stop expecting nodes that are down, even if they are starting.
    pub fn power_down(&self, nodes: &[String], reason: &str) -> Result<()> {
        let reason = format!("Reason=\"{reason}\"");
        self.update_nodes(nodes, &["State=POWER_DOWN_FORCE", &reason])
    }

    /// Lets any job that has the nodes finish first.
    pub fn power_down_when_idle(&self, nodes: &[String]) -> Result<()> {
        self.update_nodes(nodes, &["State=POWER_DOWN"])
    }

    /// Returns powered-down nodes to service. Unlike [`Client::resume`], it does not mark them as not responding.
    pub fn set_idle(&self, nodes: &[String]) -> Result<()> {
        self.update_nodes(nodes, &["State=IDLE"])
    }

    /// For nodes that are starting, Slurm begins `ResumeTimeout` again, and takes only a machine that boots from now on.
    pub fn power_up(&self, nodes: &[String]) -> Result<()> {
        self.update_nodes(nodes, &["State=POWER_UP"])
    }

    /// Slurm runs `RebootProgram` once the node has no job, and returns the node to service when it has booted.
    pub fn reboot(&self, node: &str) -> Result<()> {
        self.run_checked(&["scontrol", "reboot", node]).map(drop)
    }

    /// A partition that has the node and starts jobs.
    pub fn open_partition_of(&self, node: &str) -> Result<Option<String>> {
        let read = |[name, state]: [&str; 2]| Ok((state == "up").then(|| name.to_owned()));
        let argv = ["sinfo", "--Node", "--nodes", node];
        let all = self.records(&argv, Format::Names, ["PartitionName", "Available"], read)?;
        Ok(all.into_iter().flatten().next())
    }

    pub fn set_address(&self, node: &str, address: &str) -> Result<()> {
        self.update_nodes(&[node.into()], &[&format!("NodeAddr={address}")])
    }

    /// Gives the nodes the address [`crate::nowhere`], which Slurm forgets once a cloud node is powered down.
    pub fn point_nowhere(&self, nodes: &[String]) -> Result<()> {
        nodes.chunks(NAMES_PER_COMMAND).try_for_each(|nodes| {
            let addresses = vec![crate::nowhere(0).to_string(); nodes.len()].join(",");
            self.update_nodes(nodes, &[&format!("NodeAddr={addresses}")])
        })
    }

    /// Like [`Client::point_nowhere`], but only for the nodes whose address is their own name.
    pub fn point_unaddressed_nowhere(&self, nodes: &[String]) -> Result<()> {
        nodes.chunks(NAMES_PER_COMMAND).try_for_each(|nodes| {
            let argv = ["sinfo", "--Node", "--nodes", &crate::hostlist::fold(nodes)];
            let read = |[node, address]: [&str; 2]| Ok((node == address).then(|| node.to_owned()));
            let found = self.records(&argv, Format::Names, ["NodeList", "NodeAddr"], read)?;
            let unaddressed = std::collections::BTreeSet::from_iter(found.into_iter().flatten());
            self.point_nowhere(&Vec::from_iter(unaddressed))
        })
    }

    /// Shows in `scontrol show job`, and on the terminal of an `srun` or `salloc`.
    pub fn tell_job(&self, job: &Job, text: &str) -> Result<()> {
        // A batch job's goes to its first node. Debian's slurmctld stalls for ten seconds if that has no address yet.
        if !job.is_batch {
            self.run(&["scontrol", "notify", &job.number.to_string(), text])?;
        }
        self.set_admin_comment(std::slice::from_ref(&job.id), text)
    }

    /// Has Slurm write its queue down within seconds, by a change to this job that changes nothing.
    pub fn save_queue(&self, job: &Job) -> Result<()> {
        let same = format!("Requeue={}", u8::from(job.can_requeue));
        self.update_jobs(std::slice::from_ref(&job.id), &same)
    }

    pub fn is_primary_up(&self) -> Result<bool> {
        let reply = self.run(&["scontrol", "ping"])?;
        let primary = reply
            .output
            .stdout
            .lines()
            .find(|line| line.contains("(primary)"));
        match primary.map(|line| line.ends_with(" is UP")) {
            Some(is_up) => Ok(is_up),
            None => Err(reply.failure()),
        }
    }
}
