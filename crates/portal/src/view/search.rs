//! Filters, counts and pages the list of jobs.

use serde::{Deserialize, Serialize};
use slurm::client::history::JobRecord;

use super::{ClusterView, Phase, Row, slurm_text};
use crate::messages::Viewer;

const PAGE: usize = 50;

/// A filter. An empty field matches every job.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    /// Words that must all be in a job's id, name, user, account or nodes.
    pub text: String,
    pub phase: Option<Phase>,
    pub user: Option<String>,
    pub partition: Option<String>,
    pub node: Option<String>,
    /// Counted from 0.
    pub page: Option<String>,
}

#[derive(Serialize)]
pub struct Found<'a> {
    pub jobs: Vec<Shown<'a>>,
    /// How many match, whatever their phase, in the order of [`Phase`].
    pub counts: [usize; 6],
    pub total: usize,
    pub page_size: usize,
}

#[derive(Serialize)]
pub struct Shown<'a> {
    #[serde(flatten)]
    pub job: &'a JobRecord,
    phase: Phase,
    cpus: u32,
    /// Why the job is pending.
    why: Option<String>,
}

impl Row {
    pub fn shown(&self) -> Shown<'_> {
        Shown {
            job: &self.job,
            phase: self.phase,
            cpus: self.cpus,
            why: slurm_text::why_waiting(&self.job),
        }
    }
}

impl ClusterView {
    /// The newest first.
    pub fn search(&self, search: &Search, viewer: &Viewer) -> Found<'_> {
        let text = search.text.to_lowercase();
        let wanted = Vec::from_iter(text.split_whitespace().take(8));
        let node = search.node.as_ref().map(|name| self.node_numbers.get(name));
        let matches = |row: &&Row| {
            let is_in =
                |partition: &String| row.job.partition.split(',').any(|name| name == partition);
            row.is_for(viewer)
                && wanted.iter().all(|word| row.words.contains(word))
                && node.is_none_or(|node| node.is_some_and(|number| row.nodes.contains(number)))
                && search
                    .user
                    .as_ref()
                    .is_none_or(|user| row.job.user == *user)
                && search.partition.as_ref().is_none_or(is_in)
        };
        let page = search
            .page
            .as_ref()
            .and_then(|page| page.parse().ok())
            .unwrap_or(0);
        let first = PAGE.saturating_mul(page);
        let (mut jobs, mut counts, mut total) = (Vec::new(), [0; 6], 0);
        for row in self.jobs.values().rev().filter(matches) {
            counts[row.phase as usize] += 1;
            if search.phase.is_none_or(|phase| phase == row.phase) {
                if total >= first && jobs.len() < PAGE {
                    jobs.push(row.shown());
                }
                total += 1;
            }
        }
        Found {
            jobs,
            counts,
            total,
            page_size: PAGE,
        }
    }
}
