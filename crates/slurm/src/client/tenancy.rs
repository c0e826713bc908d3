//! Who holds which nodes, now and in the past, and whether the submit policy is in force.

use super::records::{Format, hosts, present};
use super::{Client, JobId, Result, unexpected};

/// One run of a job.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Holding {
    pub id: JobId,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub mcs_label: String,
    pub state: String,
    pub nodes: Vec<String>,
    /// The names of the resources that it asked for on each node. Accounting does not keep them.
    pub gres: Vec<String>,
    /// In seconds since 1970. A waiting job's start is Slurm's estimate, and only accounting tells an end.
    pub start: Option<u64>,
    pub end: Option<u64>,
}

impl Client<'_> {
    /// Every job that has not finished.
    pub fn tenancies(&self) -> Result<Vec<Holding>> {
        let fields = [
            "JobArrayID",
            "UserName",
            "Account",
            "Partition",
            "MCSLabel",
            "State",
            "NodeList",
            "StartTime",
            "tres-per-node",
        ];
        self.records(&["squeue"], Format::Names, fields, |fields| {
            let [common @ .., start, gres] = fields;
            Ok(Holding {
                start: start.parse().ok(),
                gres: gres_names(gres),
                ..holding(common)?
            })
        })
    }

    /// Every run that had nodes at any time from `since`, which is in any form that sacct takes.
    pub fn past_tenancies(&self, since: &str) -> Result<Vec<Holding>> {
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
            let [common @ .., start, end] = fields;
            Ok(Holding {
                start: time(start)?,
                end: time(end)?,
                ..holding(common)?
            })
        })?;
        runs.retain(|run| run.start.is_some() && !run.nodes.is_empty());
        Ok(runs)
    }

    /// Holds waiting jobs so that their owners can't release them.
    pub fn hold_for_good(&self, ids: &[JobId]) -> Result<()> {
        self.each_job(ids, &["scontrol", "hold"], "")
    }

    /// Sets the comment that `scontrol show job` shows, and that users can't change.
    pub fn set_admin_comment(&self, ids: &[JobId], text: &str) -> Result<()> {
        self.update_jobs(ids, &format!("AdminComment={text}"))
    }

    /// What the controller says to a job of this name. Nothing is queued.
    pub fn answer_to_trial(&self, name: &str) -> Result<String> {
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

fn holding(
    [id, user, account, partition, mcs_label, state, nodes]: [&str; 7],
) -> Result<Holding, String> {
    let text = |text| present(text).unwrap_or_default().to_owned();
    Ok(Holding {
        id: id.into(),
        user: user.into(),
        account: text(account),
        partition: partition.into(),
        mcs_label: text(mcs_label),
        state: state.into(),
        nodes: hosts(nodes)?,
        ..Holding::default()
    })
}

fn time(text: &str) -> Result<Option<u64>, String> {
    match text {
        "Unknown" | "None" => Ok(None),
        seconds => seconds.parse().map(Some).map_err(|_| unexpected(text)),
    }
}

/// From `gres/a:1,gres/b`, or the `gres:a:1` of older releases.
fn gres_names(list: &str) -> Vec<String> {
    let names = list.split(',').filter_map(|entry| {
        let entry = entry.strip_prefix("gres")?.strip_prefix([':', '/'])?;
        entry.split([':', '=']).next()
    });
    names.map(String::from).collect()
}
