//! Parses Slurm's states, TRES lists and file patterns, and explains pending reasons in plain words.

use proto::portal::Node;
use slurm::client::NodeState;
use slurm::client::history::JobRecord;

use super::Phase;

pub fn phase(state: &str) -> Phase {
    match state {
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_HOLD" | "SPECIAL_EXIT"
        | "RESV_DEL_HOLD" => Phase::Waiting,
        "COMPLETED" => Phase::Completed,
        "CANCELLED" | "PREEMPTED" => Phase::Cancelled,
        "FAILED" | "TIMEOUT" | "OUT_OF_MEMORY" | "NODE_FAIL" | "BOOT_FAIL" | "DEADLINE" => {
            Phase::Failed
        }
        _ => Phase::Running,
    }
}

/// From a list like `cpu=4,mem=1G`.
pub fn count_in(tres: &str, name: &str) -> u32 {
    let value = tres
        .split(',')
        .find_map(|item| item.strip_prefix(name)?.strip_prefix('='));
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}

/// The job's id as scancel and scontrol take it: without an array's limit on running tasks.
pub fn scontrol_id(job: &JobRecord) -> String {
    match job.shown_id.split_once('%') {
        Some((start, _)) => format!("{start}]"),
        None => job.shown_id.to_string(),
    }
}

/// Explanations of a pending job, by the prefix of Slurm's reason.
#[rustfmt::skip]
const REASONS: &[(&str, &str)] = &[
    ("Priority", "Jobs with a higher priority are ahead of this job."),
    ("Resources", "The job is next in line, and waits for running jobs to free resources."),
    ("Nodes required", "The nodes that the job needs are down, drained, or reserved for another partition."),
    ("ReqNodeNotAvail, Reserved", "The job would not end before a reservation begins. A shorter time limit may let it start."),
    ("ReqNodeNotAvail", "A node that the job needs is down, drained or reserved."),
    ("DependencyNeverSatisfied", "The job's dependency can never be satisfied, so the job will never start. Cancel it."),
    ("Dependency", "The job waits for another job."),
    ("JobHeldUser", "The job is held. Release it to let it start."),
    ("JobHeldAdmin", "An administrator holds the job, and only an administrator can release it."),
    ("JobHoldMaxRequeue", "The job was requeued too often, and is held."),
    ("launch failed", "The job failed to start on a node, and is held. Release it to try again."),
    ("BeginTime", "The job's start time has not come. A requeued job also waits a short while."),
    ("JobArrayTaskLimit", "The job's array is at its limit of running tasks."),
    ("PartitionTimeLimit", "The job's time limit is longer than its partition allows. Ask for less with --time."),
    ("PartitionNodeLimit", "The job asks for more nodes than its partition allows or has. Ask for fewer with --nodes."),
    ("PartitionConfig", "The job asks for more resources than its partition has."),
    ("Partition", "The job's partition is not starting jobs now."),
    ("BadConstraints", "No node satisfies the job's constraints."),
    ("Licenses", "The job waits for a license."),
    ("Reservation", "The job waits for its reservation to begin."),
    ("InvalidAccount", "The job's account does not exist, or is not yours. Change --account."),
    ("InvalidQOS", "The job's QOS does not exist, or is not yours. Change --qos."),
    ("Cleaning", "The job's previous run is still being cleaned up."),
    ("Prolog", "The prolog is running on the job's nodes."),
    ("None", "The scheduler has not considered the job yet."),
];

pub fn why_waiting(job: &JobRecord) -> Option<String> {
    if phase(&job.state) != Phase::Waiting {
        return None;
    }
    let reason = &job.reason;
    let known = REASONS.iter().find(|(start, _)| reason.starts_with(start));
    let whose = if reason.starts_with("QOS") {
        "QOS"
    } else {
        "account"
    };
    let is_limit = reason.contains("Max") || reason.contains("Grp");
    let mut text = match known {
        _ if job.state == "CONFIGURING" => "The job's nodes are starting.".into(),
        Some((_, text)) => String::from(*text),
        None if is_limit && reason.contains("PerJob") => {
            format!("The job asks for more than its {whose} allows one job ({reason}).")
        }
        None if is_limit => format!("A limit of the job's {whose} is reached ({reason})."),
        None => format!("Slurm gives the reason {reason}."),
    };
    if reason.starts_with("Dependency") {
        text += &format!(" The job depends on {}.", job.dependency);
    }
    if let Some(note) = job.admin_comment.strip_prefix("slurmyard: ") {
        text += &format!(" The cluster adds: {note}");
    }
    Some(text)
}

/// The path of the job's standard output, with Slurm's patterns filled in.
pub fn output_path(job: &JobRecord) -> String {
    let (array, task) = job.shown_id.split_once('_').unzip();
    let pattern = match &*job.output {
        "" if task.is_some() => "slurm-%A_%a.out",
        "" => "slurm-%j.out",
        pattern => pattern,
    };
    let (id, nodes) = (
        job.id.to_string(),
        slurm::hostlist::expand(&job.nodes, 1 << 20),
    );
    let node = nodes
        .ok()
        .and_then(|nodes| nodes.into_iter().next())
        .unwrap_or_default();
    let (mut path, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%').filter(|_| !pattern.contains('\\')) {
        let (digits, after) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        let width = digits.parse().unwrap_or(0).min(10);
        let (padded, mut letters) = (|number: &str| format!("{number:0>width$}"), after.chars());
        path += before;
        path += &match letters.next() {
            Some('j' | 'J') => padded(&id),
            Some('A') => padded(array.unwrap_or(&id)),
            Some('a') => padded(task.unwrap_or("4294967294")),
            Some('n' | 't') => padded("0"),
            Some('s') => "batch".into(),
            Some('u') => job.user.clone(),
            Some('x') => job.name.clone(),
            Some('N') => node.clone(),
            Some('%') => "%".into(),
            other => format!("%{digits}{}", String::from_iter(other)),
        };
        rest = letters.as_str();
    }
    path += &rest.replace('\\', "");
    std::path::Path::new(&job.directory)
        .join(path)
        .to_string_lossy()
        .into()
}

pub fn condition(node: &Node) -> &'static str {
    let Ok(state) = node.state.parse::<NodeState>() else {
        return "down";
    };
    let has = |flag| state.has_flag(flag);
    if has("powering_up") {
        "starting"
    } else if state.is_drained() || has("fail") || has("maintenance") {
        "drained"
    } else if !state.is_down() && (has("powered_down") || has("powering_down")) {
        "off"
    } else if state.is_down() || !state.is_responding() {
        "down"
    } else if node.allocated_cpus >= node.cpus {
        "full"
    } else if state.is_busy() {
        "busy"
    } else {
        "idle"
    }
}

/// The text of an event, if the node has left service or come back.
pub fn change(old: &Node, new: &Node) -> Option<String> {
    let trouble = |node| Some(condition(node)).filter(|state| ["down", "drained"].contains(state));
    match (trouble(old), trouble(new), &new.reason) {
        (before, after, _) if before == after => None,
        (_, Some(now), Some(reason)) => Some(format!("is {now}: {reason}")),
        (_, Some(now), None) => Some(format!("is {now}")),
        (_, None, _) => Some("is back in service".into()),
    }
}
