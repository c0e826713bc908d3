//! The cluster and its nodes at a glance. Of other users' jobs, a viewer learns only how many there are.

use std::collections::{BTreeMap, HashMap, HashSet};

use proto::portal::{Event, Node};
use serde::Serialize;
use serde_json::{Value, json};

use super::{ClusterView, Phase, Row, slurm_text};
use crate::messages::{ApiError, ApiResult, Viewer};

const POINTS: u64 = 120;

#[derive(Serialize)]
struct ShownNode<'a> {
    #[serde(flatten)]
    node: Node,
    condition: &'static str,
    nodeset: Option<&'a str>,
    /// The node runs one of the viewer's own jobs.
    is_mine: bool,
}

/// Who is looking, and what the cluster file says that they may know.
pub struct Audience<'a> {
    pub viewer: &'a Viewer,
    pub is_private: bool,
    /// By node.
    pub nodesets: &'a HashMap<String, String>,
    /// From when until when, in seconds since 1970.
    pub span: (u64, u64),
}

impl ClusterView {
    pub fn overview(&self, audience: &Audience<'_>) -> Value {
        let mut partitions = BTreeMap::<&str, [u32; 4]>::new();
        for row in self.queue() {
            let first = row.job.partition.split(',').next().unwrap_or_default();
            let (counts, place) = (
                partitions.entry(first).or_default(),
                usize::from(row.phase == Phase::Waiting),
            );
            let jobs = row.job.shown_id.count();
            counts[place] = counts[place].saturating_add(jobs);
            counts[place + 2] = counts[place + 2].saturating_add(jobs.saturating_mul(row.cpus));
        }
        let partition = |(name, [running, waiting, cpus, waiting_cpus]): (_, [u32; 4])| json!({"name": name, "running": running, "waiting": waiting, "cpus": cpus, "waiting_cpus": waiting_cpus});
        let visible = self.queue().rev().filter(|row| row.is_for(audience.viewer));
        json!({
            "nodes": self.show_nodes(self.nodes.iter(), audience),
            "partitions": Vec::from_iter(partitions.into_iter().map(partition)),
            "queue": Vec::from_iter(visible.take(8).map(Row::shown)),
            "allocated": allocated(self.jobs.values().map(|row| (row, f64::from(row.cpus))), audience.span),
            "events": Vec::from_iter(self.events.iter().rev().take(8)),
        })
    }

    pub fn node(&self, name: &str, audience: &Audience<'_>) -> ApiResult<Value> {
        let node = self.nodes.iter().find(|node| node.name == name);
        let node =
            node.ok_or_else(|| ApiError::not_found(format!("There is no node {name:.80}.")))?;
        let number = self.node_numbers.get(name);
        let rows = self
            .jobs
            .values()
            .filter(|row| number.is_some_and(|number| row.nodes.contains(number)));
        let shares = rows.map(|row| (row, f64::from(row.cpus) / row.nodes.len() as f64));
        let events = self.events.iter().rev().filter(|event| event.node == name);
        Ok(json!({
            "node": self.show_nodes([node].into_iter(), audience).first(),
            "allocated": allocated(shares, audience.span),
            "events": events.take(100).collect::<Vec<&Event>>(),
        }))
    }

    fn show_nodes<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        audience: &Audience<'a>,
    ) -> Vec<ShownNode<'a>> {
        let own = self.queue().filter(|row| row.uid == audience.viewer.uid);
        let mine: HashSet<&u32> = own.flat_map(|row| &row.nodes).collect();
        let show = |node: &Node| {
            let is_mine = self
                .node_numbers
                .get(&node.name)
                .is_some_and(|number| mine.contains(number));
            let mut node = node.clone();
            if audience.is_private && !audience.viewer.is_admin && !is_mine {
                node.tenant = node.tenant.map(|_| "another tenant".into());
            }
            ShownNode {
                condition: slurm_text::condition(&node),
                nodeset: audience.nodesets.get(&node.name).map(String::as_str),
                is_mine,
                node,
            }
        };
        nodes.map(show).collect()
    }
}

/// The mean number of allocated CPUs in each step of a span, by the step's end.
fn allocated<'a>(
    jobs: impl Iterator<Item = (&'a Row, f64)>,
    (from, to): (u64, u64),
) -> Vec<(u64, f64)> {
    let step = ((to - from) / POINTS).max(1);
    let from = to.saturating_sub(step * POINTS);
    let mut points = Vec::from_iter((1..=POINTS).map(|index| (from + index * step, 0.0)));
    for (row, cpus) in jobs {
        let Some(start) = row.started.map(|started| started.max(from)) else {
            continue;
        };
        let end = row.ended.unwrap_or(to);
        for (until, mean) in points.iter_mut().skip(((start - from) / step) as usize) {
            let seconds = end.min(*until).saturating_sub(start.max(*until - step));
            if seconds == 0 {
                break;
            }
            *mean += cpus * seconds as f64 / step as f64;
        }
    }
    points
}
