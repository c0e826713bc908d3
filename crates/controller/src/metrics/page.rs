//! The daemon's Prometheus metrics, from its last snapshot of Slurm.

use std::collections::BTreeMap;

use fleet::Time;
use proto::daemon::Status;
use proto::monitor::page::{Page, labels};
use slurm::client::Job;
use slurm::client::{Node, NodeState};

use crate::poller::PollResult;

/// Snapshots come at least three times as often, unless slurmctld hangs.
const STALE_SECONDS: u64 = 60;
const STATES: [&str; 6] = ["drained", "down", "off", "starting", "busy", "idle"];

/// Whether one of Slurm's daemons responds, and when it last did.
#[derive(Clone, Copy)]
pub struct Liveness {
    pub is_up: bool,
    pub last: Option<Time>,
}

pub fn of(
    polled: &PollResult,
    accounting: Option<Liveness>,
    mixed: Option<Vec<String>>,
    now: Time,
) -> Page {
    let (mut page, last) = (
        Page::default(),
        polled.snapshot.as_ref().map(|snapshot| snapshot.time),
    );
    let is_fresh = last.is_some_and(|time| now.saturating_sub(time) <= STALE_SECONDS);
    let is_up = polled.problem.is_none() && is_fresh;
    // A standby has neither a snapshot nor a problem, and leaves this metric to the active daemon.
    let control = (last.is_some() || polled.problem.is_some()).then_some(Liveness { is_up, last });
    let daemons = [("slurmctld", control), ("slurmdbd", accounting)];
    let daemons = daemons.map(|(name, daemon)| Some((labels(&[("daemon", name)]), daemon?)));
    let daemons = daemons.iter().flatten();
    page.add(
        "slurm_up",
        "Whether the daemon answers. While slurmctld does not, the figures of nodes and jobs are stale.",
        daemons.clone().map(|(own, daemon)| (own, daemon.is_up.into())),
    );
    page.add(
        "slurm_answer_age_seconds",
        "The time since the daemon last answered.",
        daemons.filter_map(|(own, daemon)| Some((own, now.saturating_sub(daemon.last?) as f64))),
    );
    let help = "Whether the slurmctld beside this daemon is in charge, and answers.";
    page.one("daemon_in_charge", help, Some(is_up.into()));
    if let Some(snapshot) = &polled.snapshot {
        add_nodes(&snapshot.nodes, &mut page);
        add_queue(snapshot.jobs(), now, &mut page);
    }
    if let Some(fleet) = polled.fleet.as_ref().filter(|fleet| fleet.is_active) {
        add_fleet(fleet, &mut page);
    }
    let help = "How many nodes the audit finds with more than one tenant.";
    page.one(
        "mixed_nodes",
        help,
        mixed.as_ref().map(|nodes| nodes.len() as f64),
    );
    let mixed = mixed.iter().flatten();
    let mixed = mixed.map(|node| (labels(&[("node", node)]), 1.0));
    page.add(
        "node_mixed_tenants",
        "A node on which the audit finds more than one tenant.",
        mixed,
    );
    page
}

fn state_of(state: &NodeState) -> &'static str {
    let has = |flag| state.has_flag(flag);
    match () {
        _ if state.is_drained() || has("fail") => "drained",
        _ if state.is_down() => "down",
        _ if has("powered_down") || has("powering_down") => "off",
        _ if has("powering_up") || has("reboot_issued") => "starting",
        _ if !state.is_responding() => "down",
        _ if state.is_busy() => "busy",
        _ => "idle",
    }
}

fn sums(samples: impl Iterator<Item = (String, f64)>) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    samples.for_each(|(own, value)| *sums.entry(own).or_default() += value);
    sums
}

fn add_nodes(nodes: &[Node], page: &mut Page) {
    let counts = STATES.map(|state| (state, 0.0)).into_iter();
    let counts = counts.chain(nodes.iter().map(|node| (state_of(&node.state), 1.0)));
    let counts = sums(counts.map(|(state, count)| (labels(&[("state", state)]), count)));
    page.add("nodes", "Nodes by state.", counts);
    // A large cloud's nodes are mostly off.
    let nodes = nodes.iter().filter(|node| state_of(&node.state) != "off");
    let with_state =
        |node: &Node| labels(&[("node", &node.name), ("state", state_of(&node.state))]);
    let states = nodes.clone().map(|node| (with_state(node), 1.0));
    page.add(
        "node_state",
        "The state of each node that is not powered down.",
        states,
    );
    let mut add = |name, help, value: fn(&Node) -> f64| {
        let sample = |node: &Node| (labels(&[("node", &node.name)]), value(node));
        page.add(name, help, nodes.clone().map(sample));
    };
    add("node_cpus", "The node's CPUs.", |node| node.cpus.into());
    add(
        "node_allocated_cpus",
        "The node's CPUs that jobs hold.",
        |node| node.allocated_cpus.into(),
    );
    add("node_memory_bytes", "The node's memory for jobs.", |node| {
        node.memory_mib as f64 * 1_048_576.0
    });
}

fn add_queue(jobs: impl Iterator<Item = Job>, now: Time, page: &mut Page) {
    // Counted by kind first, so that labels are written for few of a long queue's jobs.
    let mut kinds = BTreeMap::<_, f64>::new();
    let (mut oldest, mut started) = (now, Vec::new());
    for job in jobs {
        let is_waiting = job.state == "PENDING";
        match is_waiting {
            true => oldest = oldest.min(job.submitted),
            false => started.push((job_info(&job), 1.0)),
        }
        let reason = job.reason.split([' ', ',']).next().filter(|_| is_waiting);
        let kind = (job.state, job.partition, reason.map(String::from));
        *kinds.entry(kind).or_default() += f64::from(job.id.count());
    }
    let of_state = |state: &str| labels(&[("state", &state.to_lowercase())]);
    let mut states = sums((kinds.iter()).map(|((state, ..), count)| (of_state(state), *count)));
    for always in ["pending", "running"] {
        states.entry(of_state(always)).or_default();
    }
    page.add("jobs", "Jobs by state.", states);
    let of_partitions = kinds.iter().map(|((state, partition, _), count)| {
        (
            labels(&[("partition", partition)]) + "," + &of_state(state),
            *count,
        )
    });
    page.add(
        "partition_jobs",
        "Jobs by partition and state.",
        sums(of_partitions),
    );
    let reasons = (kinds.iter()).filter_map(|((.., reason), count)| {
        Some((labels(&[("reason", reason.as_ref()?)]), *count))
    });
    page.add("waiting_jobs", "Pending jobs by reason.", sums(reasons));
    page.one(
        "longest_wait_seconds",
        "The age of the oldest waiting job.",
        Some((now - oldest) as f64),
    );
    page.add("job_info", "A job that has started.", started);
}

fn job_info(job: &Job) -> String {
    labels(&[
        ("job_id", &job.number.to_string()),
        ("shown_id", &job.id),
        ("user", &job.user),
        ("account", &job.account),
        ("partition", &job.partition),
        ("name", &format!("{:.100}", job.name)),
    ])
}

fn add_fleet(fleet: &Status, page: &mut Page) {
    let machines = fleet
        .nodes
        .values()
        .filter_map(|node| node.machine.as_ref());
    let machines = machines.map(|machine| {
        let state = format!("{:?}", machine.state).to_lowercase();
        (
            labels(&[("nodeset", &machine.pool), ("state", &state)]),
            1.0,
        )
    });
    page.add(
        "fleet_machines",
        "Machines by nodeset and state.",
        sums(machines),
    );
    let shortages = fleet.shortages.iter().map(|shortage| {
        let own = labels(&[
            ("nodeset", &shortage.pool),
            ("zone", &shortage.choice.zone),
            ("machine_type", &shortage.choice.machine_type),
            ("spot", &shortage.choice.spot.to_string()),
        ]);
        (own, 1.0)
    });
    page.add(
        "fleet_shortage",
        "A machine type and zone for which the cloud recently had no capacity.",
        sums(shortages),
    );
    let failing = fleet
        .nodes
        .values()
        .filter(|node| node.error.is_some())
        .count();
    let spending = fleet.spending.as_ref();
    #[rustfmt::skip]
    let single = [
        ("fleet_failing_nodes", "Nodes whose machines could not be created, configured or deleted.", Some(failing as f64)),
        ("fleet_problems", "Autoscaling problems that `slurmyard status` lists.", Some(fleet.problems.len() as f64)),
        ("fleet_month_spending", "This month's spending, by the cluster file's prices.", spending.map(|spending| spending.total)),
        ("fleet_month_budget", "The monthly budget.", spending.and_then(|spending| spending.budget)),
    ];
    for (name, help, value) in single {
        page.one(name, help, value);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::poller::Snapshot;

    fn polled() -> PollResult {
        let node = |(state, number): (&str, u8)| Node {
            name: format!("n{number}"),
            state: state.parse().unwrap(),
            reason: None,
            cpus: 2,
            allocated_cpus: 0,
            memory_mib: 1,
        };
        let states = "idle+cloud+powered_down idle+not_responding mixed+drain allocated+powering_up+not_responding";
        let nodes = states.split(' ').zip(1..).map(node).collect();
        PollResult {
            snapshot: Some(Arc::new(Snapshot {
                time: 1000,
                nodes,
                queue: Vec::new(),
            })),
            ..PollResult::default()
        }
    }

    #[track_caller]
    fn assert_lines(page: &Page, lines: &[&str]) {
        for line in lines {
            assert!(
                page.0.contains(&format!("\nslurmyard_{line}\n")),
                "no {line} in {}",
                page.0
            );
        }
    }

    #[test]
    fn nodes_arrays_names_and_the_audit() {
        let job = |shown_id: &str, state: &str| Job {
            id: shown_id.into(),
            state: state.into(),
            name: "a\"} 1\n\\".into(),
            ..Job::default()
        };
        let mut page = of(&polled(), None, Some(vec!["n3".into()]), 1001);
        let jobs = [job("7_[1-9:2,12%3]", "PENDING"), job("8", "RUNNING")];
        add_queue(jobs.into_iter(), 1001, &mut page);
        let lines = [
            r#"slurm_up{daemon="slurmctld"} 1"#,
            r#"nodes{state="off"} 1"#,
            r#"nodes{state="idle"} 0"#,
            r#"node_state{node="n2",state="down"} 1"#,
            r#"node_state{node="n3",state="drained"} 1"#,
            r#"node_state{node="n4",state="starting"} 1"#,
            r#"jobs{state="pending"} 6"#,
            r#"job_info{job_id="0",shown_id="8",user="",account="",partition="",name="a\"} 1\n\\"} 1"#,
            r#"node_mixed_tenants{node="n3"} 1"#,
        ];
        assert_lines(&page, &lines);
    }

    #[test]
    fn an_old_look_is_marked_and_what_is_unknown_is_left_out() {
        let page = of(&polled(), None, None, 1100);
        let lines = [
            r#"slurm_up{daemon="slurmctld"} 0"#,
            r#"slurm_answer_age_seconds{daemon="slurmctld"} 100"#,
        ];
        assert_lines(&page, &lines);
        let standby = of(&PollResult::default(), None, None, 1100).0;
        let samples = Vec::from_iter(standby.lines().filter(|line| !line.starts_with('#')));
        assert_eq!(samples, ["slurmyard_daemon_in_charge 0"]);
    }
}
