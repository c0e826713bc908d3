//! Listing jobs.

use std::collections::HashMap;

use super::records::{Format, hosts, present};
use super::tenancy::Holding;
use super::{Client, JobId, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Job {
    pub id: JobId,
    pub user: String,
    /// Empty without accounting.
    pub account: String,
    /// Empty without accounting. From 24.11, a waiting job may list several with commas.
    pub qos: String,
    /// A waiting job may have several.
    pub partitions: Vec<String>,
    /// `PENDING`, `RUNNING`, `COMPLETING` and so on.
    pub state: String,
    /// The nodes that it holds.
    pub nodes: Vec<String>,
    /// The nodes that it requires or excludes by name.
    pub named_nodes: Vec<String>,
    /// The names of the licences that it asks for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub licenses: Vec<String>,
    /// The names in its `--constraint`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// What it asks for by job, node, socket or task, such as `gpu` or `gpu:a100`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gres: Vec<String>,
    /// Empty if it has none, and `None` in a queue that was stored without labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcs_label: Option<String>,
}

impl Job {
    /// Whether it has yet to start, or to start again.
    pub fn is_waiting(&self) -> bool {
        matches!(
            self.state.as_str(),
            "PENDING"
                | "REQUEUED"
                | "REQUEUE_FED"
                | "REQUEUE_HOLD"
                | "RESV_DEL_HOLD"
                | "SPECIAL_EXIT"
        )
    }

    /// `None` if its label was not recorded.
    pub fn holding(&self) -> Option<Holding> {
        let kinds = self.gres.iter().filter_map(|name| name.split(':').next());
        Some(Holding {
            id: self.id.clone(),
            user: self.user.clone(),
            account: self.account.clone(),
            partition: self.partitions.join(","),
            mcs_label: self.mcs_label.clone()?,
            state: self.state.clone(),
            nodes: self.nodes.clone(),
            gres: kinds.map(String::from).collect(),
            ..Holding::default()
        })
    }
}

impl Client<'_> {
    /// Every job that has not finished.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let fields = [
            "JobArrayID",
            "UserName",
            "Account",
            "QOS",
            "Partition",
            "State",
            "NodeList",
            "ReqNodes",
            "ExcNodes",
            "MCSLabel",
            "Licenses",
            "Feature",
            "tres-per-job",
            "tres-per-node",
            "tres-per-socket",
            "tres-per-task",
        ];
        let (mut jobs, stderr) =
            self.records_and_stderr(&["squeue"], Format::Names, fields, from_squeue)?;
        // Before 24.05 the excluded nodes have only a letter, and squeue leaves that field empty.
        if stderr.contains("ExcNodes") && !jobs.is_empty() {
            let read = |[id, nodes]: [&str; 2]| Ok((JobId::from(id).submitted_as(), named(nodes)));
            let mut excluded = HashMap::<JobId, Vec<String>>::new();
            for (id, nodes) in self.records(&["squeue"], Format::Letters, ["%i", "%x"], read)? {
                let all = excluded.entry(id).or_default();
                all.extend(nodes);
                all.sort();
                all.dedup();
            }
            for job in &mut jobs {
                let nodes = excluded.get(&job.id.submitted_as());
                job.named_nodes.extend(nodes.into_iter().flatten().cloned());
            }
        }
        Ok(jobs)
    }

    /// The id of each job that is no batch job, and the host on which its `srun` or `salloc` runs.
    pub fn interactive_jobs(&self) -> Result<Vec<(String, String)>> {
        let fields = ["JobID", "BatchFlag", "AllocNodes"];
        let read =
            |[id, batch, host]: [&str; 3]| Ok((batch == "0").then(|| (id.into(), host.into())));
        let all = self.records(&["squeue"], Format::Names, fields, read)?;
        Ok(all.into_iter().flatten().collect())
    }
}

fn from_squeue(fields: [&str; 16]) -> Result<Job, String> {
    let [
        id,
        user,
        account,
        qos,
        partitions,
        state,
        nodes,
        required,
        excluded,
        label,
        licenses,
        features,
        tres @ ..,
    ] = fields;
    Ok(Job {
        id: id.into(),
        user: user.to_owned(),
        account: present(account).unwrap_or_default().to_owned(),
        qos: present(qos).unwrap_or_default().to_owned(),
        partitions: partitions
            .split(',')
            .filter_map(present)
            .map(str::to_owned)
            .collect(),
        state: state.to_owned(),
        nodes: hosts(nodes)?,
        named_nodes: [named(required), named(excluded)].concat(),
        // As in `a:2,b@server|c(n1)`, and `[a*2&b]|(c,d)`.
        licenses: names(licenses, &[',', ';', '|'], &[':', '=', '*', '(']),
        features: names(features, &[',', '&', '|', '[', ']', '(', ')'], &['*']),
        gres: (tres.iter().flat_map(|list| list.split(',')))
            .filter_map(gres_name)
            .collect(),
        mcs_label: Some(present(label).unwrap_or_default().into()),
    })
}

/// A user wrote the list, and one odd list must not hide the whole queue.
fn named(list: &str) -> Vec<String> {
    hosts(list).unwrap_or_else(|_| vec![list.to_owned()])
}

fn names(list: &str, separators: &[char], before_count: &[char]) -> Vec<String> {
    let entries = present(list).unwrap_or_default().split(separators);
    let names = entries.filter_map(|entry| present(entry.split(before_count).next()?));
    names.map(String::from).collect()
}

/// From `gres/gpu:a100=2`, `gres/gpu:2`, or the `gres:gpu:a100:2` of older releases.
fn gres_name(entry: &str) -> Option<String> {
    let entry = entry.strip_prefix("gres")?.strip_prefix([':', '/'])?;
    let is_count = |text: &str| {
        let digits = text.trim_end_matches(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T', 'p', 'P']);
        digits.parse::<u64>().is_ok()
    };
    let name = match entry.rsplit_once([':', '=']) {
        Some((name, count)) if is_count(count) => name,
        _ => entry,
    };
    Some(name.into())
}
