//! The state of one `verify` run: the nodes still under test, and the findings so far.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use anyhow::{Context, Result};
use host::Console;
use proto::health::{Culprit, Figure, Finding, Outcome, RunSummary, TestResult};
use slurm::client::benchmarks::{Capacity, Switch};

use super::jobs::{CallersSlurm, Launcher};
use super::report::Plots;
use super::select::{ClusterState, select};
use super::smoke::NodeFacts;
use super::{Pace, Request, Test};
use slurm::hostlist::short_list;

pub const DRAIN_REASON: &str = "slurmyard verify: ";

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub capacity: Capacity,
    /// The node's nodeset, or else a description that identical nodes share.
    pub kind: String,
    pub seen: NodeFacts,
}

/// How a test ended. Whether it passed follows from its findings.
pub enum TestEnd {
    Completed(String),
    Skipped(String),
}

pub struct Suite<'a> {
    pub request: &'a Request,
    pub console: &'a dyn Console,
    pub launcher: Launcher,
    pub nodes: Vec<Node>,
    pub switches: Vec<Switch>,
    pub summary: RunSummary,
    pub plots: Plots,
    pub test: Test,
    /// What MPI jobs give `srun`.
    pub mpi_option: String,
    /// Our MPI program, if it has been built here.
    pub ping: Option<Vec<u8>>,
}

impl<'a> Suite<'a> {
    pub fn new(request: &'a Request, console: &'a dyn Console) -> Result<Self> {
        let runner = CallersSlurm::new();
        let slurm = runner.client();
        let cluster = ClusterState {
            capacities: slurm.capacities()?,
            states: slurm.partitions_nodes()?,
            partitions: slurm.partition_terms()?,
            reservations: slurm.reservations()?,
        };
        let selection = select(request, &cluster)?;
        let mpi = match request.mpi.clone().or(slurm.config_value("MpiDefault")?) {
            Some(name) if name != "none" || request.mpi.is_some() => name,
            _ if slurm.mpi_plugins()?.contains(&"pmix".into()) => "pmix".into(),
            _ => "pmi2".into(),
        };
        let now = jiff::Timestamp::now();
        let id = format!(
            "{}-{}",
            now.strftime("%Y%m%d-%H%M%S"),
            host::random::hex(2)?
        );
        let meant = (selection.nodes.iter().map(|node| &node.name))
            .chain(selection.broken.iter().map(|(name, _)| name));
        let summary = RunSummary {
            cluster: slurm
                .config_value("ClusterName")?
                .context("`scontrol show config` shows no ClusterName")?,
            partition: selection.partition.name.clone(),
            started: now.as_second().unsigned_abs(),
            quick: request.quick,
            nodes: slurm::hostlist::fold(&Vec::from_iter(meant)),
            notes: selection.notes,
            id,
            ..RunSummary::default()
        };
        let nodes = selection.nodes.into_iter().map(|capacity| Node {
            kind: (request.expected.nodesets.get(&capacity.name).cloned())
                .unwrap_or_else(|| description(&capacity)),
            seen: NodeFacts::default(),
            capacity,
        });
        let mut suite = Self {
            switches: slurm.switches()?,
            launcher: Launcher::new(runner, request, &selection.partition, &summary.id)?,
            nodes: nodes.collect(),
            plots: Plots::default(),
            test: Test::Smoke,
            mpi_option: format!("--mpi={mpi}"),
            ping: None,
            request,
            console,
            summary,
        };
        suite.blame_and_exclude(&selection.broken);
        Ok(suite)
    }

    pub fn run_test(&mut self, test: Test, run: impl FnOnce(&mut Self) -> TestEnd) {
        let start = Instant::now();
        self.test = test;
        let (outcome, detail) = match run(self) {
            TestEnd::Completed(detail) => (Outcome::Passed, detail),
            TestEnd::Skipped(why) => (Outcome::Skipped, why),
        };
        let has_failed = (self.summary.findings.iter()).any(|finding| finding.test == test.name());
        self.summary.tests.push(TestResult {
            name: test.name().into(),
            outcome: if has_failed { Outcome::Failed } else { outcome },
            seconds: start.elapsed().as_secs_f64(),
            detail,
        });
    }

    pub fn finish(mut self) -> (RunSummary, Plots) {
        if self.request.drain
            && let Err(error) = self.drain()
        {
            self.note(format!("can't drain the nodes at fault: {error:#}"));
        }
        self.launcher.finish();
        self.summary.passed = self.summary.findings.is_empty();
        (self.summary, self.plots)
    }

    /// A node that is already out keeps its reason.
    fn drain(&mut self) -> Result<()> {
        let slurm = self.launcher.slurm.client();
        let nodes = slurm.partitions_nodes()?.into_iter();
        let serving = nodes.filter(|node| !node.state.is_drained() && !node.state.is_down());
        let mut serving: HashSet<String> = serving.map(|node| node.name).collect();
        for finding in &self.summary.findings {
            if finding.culprit == Culprit::Node
                && finding.nodes.iter().all(|node| serving.remove(node))
            {
                let reason = format!("{DRAIN_REASON}{}: {:.300}", finding.test, finding.problem);
                let reason = reason.replace(|c: char| c.is_control() || "\"\\".contains(c), " ");
                slurm.drain(&finding.nodes, &reason)?;
                self.summary.drained.extend(finding.nodes.clone());
            }
        }
        Ok(())
    }

    pub fn names(&self) -> Vec<String> {
        (self.nodes.iter().map(|node| node.capacity.name.clone())).collect()
    }

    /// Whether the nodes have their cores from one host.
    pub fn shares_cores(&self) -> bool {
        self.nodes.iter().all(|node| node.seen.is_container)
    }

    pub fn takes_turns(&self) -> bool {
        match self.request.pace {
            Pace::Auto => self.shares_cores(),
            pace => pace == Pace::InTurn,
        }
    }

    pub fn progress(&self, what: &str) {
        (self.console).progress(None, &format!("{}: {what}", self.test.name()));
    }

    pub fn note(&mut self, text: String) {
        self.summary.notes.push(text);
    }

    pub fn figure(&mut self, name: &str, value: impl Into<f64>, unit: &str) {
        self.summary.figures.push(Figure {
            test: self.test.name().into(),
            name: name.into(),
            value: value.into(),
            unit: unit.into(),
            before: None,
        });
    }

    pub fn add_finding(&mut self, culprit: Culprit, nodes: Vec<String>, problem: String) {
        (self.summary.findings).push(finding(self.test, culprit, nodes, problem));
    }

    /// A test that was asked for by name fails when it can't run.
    pub fn cannot_run(&mut self, why: &str) -> TestEnd {
        if self.request.tests.contains(&self.test) {
            self.add_finding(Culprit::Cluster, Vec::new(), why.into());
        }
        TestEnd::Skipped(why.into())
    }

    /// Adds a finding for each node and its problem. A problem that all of several nodes have is blamed on the cluster.
    pub fn blame(&mut self, faults: &[(String, String)]) {
        let mut alike = BTreeMap::<&String, Vec<String>>::new();
        for (node, problem) in faults {
            alike.entry(problem).or_default().push(node.clone());
        }
        for (problem, nodes) in alike {
            let distinct: HashSet<&String> = nodes.iter().collect();
            if nodes.len() > 1 && self.names().iter().all(|node| distinct.contains(node)) {
                self.add_finding(Culprit::Cluster, nodes, problem.clone());
                continue;
            }
            for node in nodes {
                self.add_finding(Culprit::Node, vec![node], problem.clone());
            }
        }
    }

    /// Adds a finding for each node, and excludes the nodes from the remaining tests.
    pub fn blame_and_exclude(&mut self, faults: &[(String, String)]) {
        self.blame(faults);
        self.leave_out(&Vec::from_iter(faults.iter().map(|(node, _)| node.clone())));
    }

    pub fn leave_out(&mut self, nodes: &[String]) {
        let nodes: HashSet<&String> = nodes.iter().collect();
        self.nodes
            .retain(|node| !nodes.contains(&node.capacity.name));
    }
}

pub fn finding(test: Test, culprit: Culprit, nodes: Vec<String>, problem: String) -> Finding {
    let subject = match culprit {
        Culprit::Node => format!("node {}", nodes.concat()),
        Culprit::Link => format!("link {}", nodes.join(" - ")),
        _ if nodes.is_empty() => "the cluster".into(),
        _ => format!("nodes {}", short_list(&nodes)),
    };
    Finding {
        test: test.name().into(),
        culprit,
        nodes,
        subject,
        problem,
    }
}

fn description(node: &Capacity) -> String {
    let mut text = super::counted(node.cores as usize, "core");
    if node.gpus > 0 {
        text += &format!(", {}", super::counted(node.gpus as usize, "GPU"));
    }
    text
}
