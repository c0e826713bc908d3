//! What is needed to start and stop nodes for jobs.

use super::records::{Format, hosts, number, present};
use super::{Client, NAMES_PER_COMMAND, Result};

/// A job that holds nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allocation {
    pub id: super::JobId,
    /// Slurm's plain number, which is all that `scontrol notify` takes.
    pub number: u32,
    /// It waits for a node to start.
    pub is_configuring: bool,
    pub is_batch: bool,
    pub can_requeue: bool,
    pub account: String,
    pub cpus: u32,
    pub nodes: Vec<String>,
}

impl Client<'_> {
    pub fn allocations(&self) -> Result<Vec<Allocation>> {
        let fields = [
            "JobArrayID",
            "JobID",
            "State",
            "Requeue",
            "BatchFlag",
            "Account",
            "NumCPUs",
            "NodeList",
        ];
        self.records(
            &["squeue", "--states=CF,R,S,CG"],
            Format::Names,
            fields,
            |[id, plain, state, requeue, batch, account, cpus, nodes]| {
                Ok(Allocation {
                    id: id.into(),
                    number: number(plain)?,
                    is_configuring: state == "CONFIGURING",
                    is_batch: batch != "0",
                    can_requeue: requeue != "0" && batch != "0",
                    account: present(account).unwrap_or_default().into(),
                    cpus: number(cpus)?,
                    nodes: hosts(nodes)?,
                })
            },
        )
    }

    /// Requeues their jobs, and ends those that can't be.
    pub fn set_down(&self, nodes: &[String], reason: &str) -> Result<()> {
        let reason = format!("Reason=\"{reason}\"");
        nodes
            .chunks(NAMES_PER_COMMAND)
            .try_for_each(|nodes| self.update_nodes(nodes, &["State=DOWN", &reason]))
    }

    /// Has Slurm stop expecting nodes that are down, even if they are starting.
    pub fn power_down(&self, nodes: &[String], reason: &str) -> Result<()> {
        let reason = format!("Reason=\"{reason}\"");
        nodes
            .chunks(NAMES_PER_COMMAND)
            .try_for_each(|nodes| self.update_nodes(nodes, &["State=POWER_DOWN_FORCE", &reason]))
    }

    /// For nodes that are starting, Slurm begins `ResumeTimeout` again, and takes only a machine that boots from now on.
    pub fn power_up(&self, nodes: &[String]) -> Result<()> {
        nodes
            .chunks(NAMES_PER_COMMAND)
            .try_for_each(|nodes| self.update_nodes(nodes, &["State=POWER_UP"]))
    }

    pub fn set_address(&self, node: &str, address: &str) -> Result<()> {
        self.update_nodes(&[node.into()], &[&format!("NodeAddr={address}")])
    }

    /// Gives them the address [`crate::nowhere`], which Slurm forgets once a cloud node is powered down.
    pub fn point_nowhere(&self, nodes: &[String]) -> Result<()> {
        nodes.chunks(NAMES_PER_COMMAND).try_for_each(|nodes| {
            let addresses = vec![crate::nowhere(0).to_string(); nodes.len()].join(",");
            self.update_nodes(nodes, &[&format!("NodeAddr={addresses}")])
        })
    }

    /// Likewise, but only those whose address is their own name.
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
    pub fn tell_job(&self, job: &Allocation, text: &str) -> Result<()> {
        // A batch job's goes to its first node. Debian's slurmctld stalls for ten seconds if that has no address yet.
        if !job.is_batch {
            self.run(&["scontrol", "notify", &job.number.to_string(), text])?;
        }
        self.set_admin_comment(std::slice::from_ref(&job.id), text)
    }

    /// Has Slurm write its queue down within seconds, by a change to this job that changes nothing.
    pub fn save_queue(&self, job: &Allocation) -> Result<()> {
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
