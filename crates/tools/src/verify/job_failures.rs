//! Runs a test's jobs, retries them without the nodes that fail, and turns each job failure into a finding.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use proto::health::Culprit;

use super::jobs::{Ending, Job, JobResult};
use super::suite::Suite;
use slurm::hostlist::short_list;

/// Limited because each job is an `srun` process on this host.
pub const JOBS_AT_ONCE: usize = 200;
/// How often a job on many nodes is tried, each time without those that were lost.
const TRIES: usize = 3;
const DEAD_LINKS_NAMED: usize = 100;

impl Suite<'_> {
    /// Excludes nodes whose job Slurm refused or kept waiting. These nodes are not faulty, but they are untested.
    fn skip_nodes(&mut self, nodes: Vec<String>, ending: &Ending) {
        self.leave_out(&nodes);
        let wait = self.request.wait.as_secs();
        let problem = match ending {
            Ending::NeverStarted(why) => format!("the job waited for {wait} s ({why})"),
            Ending::Refused(why) => format!("Slurm refused the job: {why}"),
            Ending::CutShort(why) => format!("the job was {why}"),
            _ => return,
        };
        let is_minor = matches!(ending, Ending::NeverStarted(_)) && self.request.nodes.is_empty();
        match is_minor && !self.nodes.is_empty() {
            true => self.note(format!(
                "not tested from {} on, because {problem}: {}",
                self.test.name(),
                short_list(&nodes)
            )),
            false => self.add_finding(Culprit::Cluster, nodes, problem),
        }
    }

    /// Runs jobs of one node each. Gives those that succeeded, by node; the other nodes leave the run.
    pub fn run_on_each_node(
        &mut self,
        jobs: &[Job],
        at_once: usize,
    ) -> BTreeMap<String, JobResult> {
        let (mut done, mut faults) = (BTreeMap::new(), Vec::new());
        let mut skipped = Vec::<(Ending, Vec<String>)>::new();
        for (job, result) in jobs.iter().zip(self.launcher.run_each(jobs, at_once)) {
            let node = job.nodes.concat();
            match result.ending {
                Ending::Done => drop(done.insert(node, result)),
                Ending::Lost(lost) => faults.extend(lost),
                Ending::Failed(why) => faults.push((node, format!("the job failed: {why}"))),
                ending => match skipped.iter_mut().find(|(its, _)| *its == ending) {
                    Some((_, nodes)) => nodes.push(node),
                    None => skipped.push((ending, vec![node])),
                },
            }
        }
        self.blame_nodes_or_cluster(&faults, faults.len() + done.len());
        for (ending, nodes) in skipped {
            self.skip_nodes(nodes, &ending);
        }
        done
    }

    /// When a test fails on every one of several nodes, the cause is more likely the test or the cluster.
    fn blame_nodes_or_cluster(&mut self, faults: &[(String, String)], tried: usize) {
        let (Some((node, problem)), true) = (faults.first(), tried > 1 && faults.len() == tried)
        else {
            return self.blame_and_exclude(faults);
        };
        let nodes = Vec::from_iter(faults.iter().map(|(node, _)| node.clone()));
        self.leave_out(&nodes);
        self.add_finding(
            Culprit::Cluster,
            nodes,
            format!("every node fails; on {node}, {problem}"),
        );
    }

    /// Runs a job on many nodes, and retries it without the nodes that fail. `make` returns `None` if too few are left.
    /// A failed job is returned too, for its output.
    pub fn run_across_nodes(&mut self, make: &dyn Fn(&Self) -> Option<Job>) -> Option<JobResult> {
        for tries_left in (0..TRIES).rev() {
            let job = make(self)?;
            let (result, before) = (self.launcher.run(&job), self.nodes.len());
            match &result.ending {
                Ending::Done => return Some(result),
                Ending::Lost(lost) => self.blame_and_exclude(lost),
                Ending::Failed(_) | Ending::CutShort(_) => {
                    self.retry_each_node_alone(&job);
                    if self.nodes.len() == before
                        && self.blame_dead_links(&result, job.nodes.len())
                        && self.nodes.len() == before
                    {
                        return Some(result);
                    }
                }
                Ending::NeverStarted(_) if tries_left > 0 => {
                    let states = self.launcher.slurm.client().partitions_nodes();
                    let states = states.into_iter().flatten();
                    let busy = states
                        .filter(|node| node.state.is_busy())
                        .map(|node| node.name);
                    let busy: HashSet<String> = busy.collect();
                    let busy = Vec::from_iter(
                        job.nodes
                            .iter()
                            .filter(|node| busy.contains(*node))
                            .cloned(),
                    );
                    if !busy.is_empty() {
                        self.skip_nodes(busy, &result.ending);
                    }
                }
                Ending::NeverStarted(_) | Ending::Refused(_) => {}
            }
            if self.nodes.len() == before {
                self.explain_failure(job.nodes, &result);
                return Some(result);
            }
        }
        let problem = format!("the job lost nodes on each of {TRIES} attempts");
        self.add_finding(Culprit::Cluster, Vec::new(), problem);
        None
    }

    /// Runs the job on each of its nodes alone, or else an empty job, to find the faulty nodes.
    fn retry_each_node_alone(&mut self, job: &Job) {
        self.progress("the job failed, so each of its nodes is tried alone");
        let mut alone = Job {
            nodes: Vec::new(),
            ..job.clone()
        };
        match alone.args_alone.take() {
            Some(args) => alone.args = args,
            None => (alone.script, alone.input) = ("", Vec::new()),
        }
        let on = |node: &String| Job {
            nodes: vec![node.clone()],
            ..alone.clone()
        };
        let at_once = if self.takes_turns() { 1 } else { JOBS_AT_ONCE };
        self.run_on_each_node(&Vec::from_iter(job.nodes.iter().map(on)), at_once);
    }

    /// Returns whether the MPI program found dead links. One end of each is excluded, or later jobs would hang too.
    fn blame_dead_links(&mut self, result: &JobResult, job_size: usize) -> bool {
        let names: HashMap<&str, &str> = result
            .lines_after("rank")
            .filter_map(|line| line.split_once(' '))
            .collect();
        let link = |ranks: &str| {
            let (a, b) = ranks.split_once(' ')?;
            let (a, b) = (*names.get(a)?, *names.get(b)?);
            Some([a.min(b), a.max(b)].map(String::from))
        };
        let mut stuck = HashSet::new();
        for line in result.stdout.lines() {
            match line.split_once(' ') {
                Some(("stuck", ranks)) => stuck.insert(ranks),
                Some(("unstuck", ranks)) => stuck.remove(ranks),
                _ => continue,
            };
        }
        let mut links: BTreeSet<[String; 2]> = stuck.into_iter().filter_map(link).collect();
        if links.is_empty() {
            return false;
        }
        let mut counts = BTreeMap::<String, usize>::new();
        (links.iter().flatten()).for_each(|end| *counts.entry(end.clone()).or_default() += 1);
        counts.retain(|_, count| *count > 1 && *count * 2 >= job_size);
        links.retain(|ends| !ends.iter().any(|end| counts.contains_key(end)));
        let problem = "the node takes jobs, but MPI's messages to most other nodes don't arrive";
        self.blame_and_exclude(&Vec::from_iter(
            counts.into_keys().map(|node| (node, problem.into())),
        ));
        let ends = BTreeSet::from_iter(links.iter().map(|[_, end]| end.clone()));
        for ends in links.into_iter().take(DEAD_LINKS_NAMED) {
            let problem = "both nodes take jobs, but MPI's messages between them don't arrive";
            self.add_finding(Culprit::Link, ends.into(), problem.into());
        }
        // Of only two nodes, nothing tells which to go on with.
        if job_size > 2 && !ends.is_empty() {
            let ends = Vec::from_iter(ends);
            self.note(format!(
                "not tested further, because of a dead link: {}",
                short_list(&ends)
            ));
            self.leave_out(&ends);
        }
        true
    }

    fn explain_failure(&mut self, nodes: Vec<String>, result: &JobResult) {
        let problem = match &result.ending {
            Ending::Refused(why) => format!("Slurm refused the job: {why}"),
            Ending::NeverStarted(why) => format!("the job never started ({why})"),
            Ending::Failed(why) => format!("the job failed: {why}"),
            Ending::CutShort(why) => format!("the job was {why}"),
            Ending::Done | Ending::Lost(_) => return,
        };
        self.add_finding(Culprit::Cluster, nodes, problem);
    }
}
