//! Checks a new maintenance window, and decides what the operator must agree to. No I/O.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use host::BadRequest;
use slurm::Version;
use slurm::client::Reservation;
use slurm::client::maintenance::{JobEnd, OWN_PREFIX, Window};
use slurm::hostlist;
use tools::maintenance::Clock;

use crate::targets::{Candidate, Selection};

const MOST_REASON_CHARACTERS: usize = 300;
/// How long Slurm expects a job with no time limit to run.
const YEAR_SECONDS: u64 = 365 * 86_400;
const FIRST_WITH_COMMENTS: Version = Version::new(23, 2);

/// As the operator wrote it.
pub struct Request<'a> {
    pub name: Option<&'a str>,
    pub start: &'a str,
    pub end: End<'a>,
    /// Hostlists, nodesets or `all`.
    pub nodes: &'a str,
    pub reason: Option<&'a str>,
}

pub enum End<'a> {
    At(&'a str),
    After(Duration),
}

pub struct Observed<'a> {
    pub machines: Vec<Candidate<'a>>,
    pub release: Option<Version>,
    pub reservations: Vec<Reservation>,
    pub jobs: Vec<JobEnd>,
    pub unlimited_partitions: Vec<(String, Vec<String>)>,
}

/// The window, still without its nodes.
pub fn window(request: &Request<'_>, clock: &Clock) -> Result<Window> {
    let time = |option, text| {
        (clock.parse(text)).map_err(|error| BadRequest(format!("{option}: {error:#}")))
    };
    let start = time("--start", request.start)?;
    let end = match request.end {
        End::At(text) => time("--end", text)?,
        End::After(duration) => start.saturating_add(duration.as_secs()),
    };
    // The minute that has just begun still counts as now.
    ensure!(
        start.saturating_add(60) > clock.now,
        BadRequest(format!("--start: {} is in the past", clock.show(start)))
    );
    ensure!(
        end >= start.max(clock.now).saturating_add(60),
        BadRequest("a window must end at least a minute after it starts".into())
    );
    // Slurm and its database keep times in 32 bits.
    ensure!(
        end < u64::from(u32::MAX - 1),
        BadRequest("the window ends later than Slurm can store".into())
    );
    let name = match request.name {
        Some(name) => name.into(),
        None => clock.format(start, "maintenance-%Y%m%d-%H%M"),
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    ensure!(
        name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(is_plain)
            && !name.starts_with(OWN_PREFIX),
        BadRequest(format!(
            "--name: use up to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit but not with `{OWN_PREFIX}`"
        ))
    );
    let reason = request
        .reason
        .map(str::trim)
        .filter(|text| !text.is_empty());
    ensure!(
        reason.is_none_or(|text| !text.contains(char::is_control)
            && text.chars().count() <= MOST_REASON_CHARACTERS),
        BadRequest(format!(
            "--reason: use one line of at most {MOST_REASON_CHARACTERS} characters, without control characters"
        ))
    );
    Ok(Window {
        name,
        start,
        end: Some(end),
        reason: reason.map(String::from),
        ..Window::default()
    })
}

/// Gives the window its nodes. Also returns the questions to ask before it is made.
pub fn place(
    mut window: Window,
    nodes: &str,
    cluster: Observed<'_>,
    clock: &Clock,
) -> Result<(Window, Vec<String>)> {
    let name = &window.name;
    ensure!(
        cluster.reservations.iter().all(|other| other.name != *name),
        BadRequest(format!(
            "there is already a reservation {name}; remove it, or choose another --name"
        ))
    );
    if let Some(release) = cluster
        .release
        .filter(|release| *release < FIRST_WITH_COMMENTS)
    {
        ensure!(
            window.reason.is_none(),
            BadRequest(format!(
                "--reason needs Slurm {FIRST_WITH_COMMENTS}, and the cluster has {release}; users see the --name instead"
            ))
        );
    }
    let selection = Selection::parse("--nodes", &[nodes])?;
    let (nodes, hosts): (Vec<_>, Vec<_>) =
        (selection.pick(cluster.machines)?.into_iter()).partition(|machine| machine.is_node);
    if let Some(host) = hosts.first().filter(|_| !selection.is_all()) {
        let message = format!(
            "--nodes: {} runs no jobs, so Slurm can't reserve it",
            host.name
        );
        return Err(BadRequest(message).into());
    }
    let nodes = Vec::from_iter(nodes.iter().map(|node| node.name));
    (window.nodes, window.all_nodes) = (hostlist::fold(&nodes), selection.is_all());

    let nodes = HashSet::<&str>::from_iter(nodes);
    let overlaps = |theirs: &[String]| theirs.iter().any(|node| nodes.contains(node.as_str()));
    let late = (cluster.jobs.iter())
        .filter(|job| job.end.is_none_or(|end| end > window.start) && overlaps(&job.nodes));
    let late = Vec::from_iter(late.map(|job| job.id.clone()));
    let unlimited = (cluster.unlimited_partitions.iter())
        .filter(|(name, nodes)| !name.starts_with(roles::fleet::IDLE_PARTITION) && overlaps(nodes));
    let unlimited = Vec::from_iter(BTreeSet::from_iter(
        unlimited.map(|(name, _)| name.as_str()),
    ));

    let mut questions = Vec::new();
    if !late.is_empty() {
        questions.push(format!(
            "Job {} may still be running at {}, and the window ends no job. Add the window anyway?",
            crate::job_ids::few(&late),
            clock.show(window.start)
        ));
    }
    let is_within_reach = window.start > clock.now && window.start - clock.now < YEAR_SECONDS;
    if !unlimited.is_empty() && is_within_reach {
        questions.push(format!(
            "A job without --time has no time limit in partition {}, so from now until the window is over, \
             no such job starts on {}. To avoid that, first set the partition's `default_time`. Add the window anyway?",
            unlimited.join(", "),
            hostlist::short_list(&Vec::from_iter(BTreeSet::from_iter(nodes)))
        ));
    }
    Ok((window, questions))
}

#[cfg(test)]
mod tests {
    use spec::Role;

    use super::*;

    const TOMORROW: Request<'_> = Request {
        name: None,
        start: "now+24h",
        end: End::After(Duration::from_secs(3600)),
        nodes: "all",
        reason: None,
    };

    /// n1 has a job for an hour, n2 one for two days and n3 one without a limit. Only n4's partition has no limit.
    fn plan(request: Request<'_>, release: Version) -> Result<(Window, Vec<String>)> {
        let clock = Clock::here();
        let job = |id: &str, hours: Option<u64>| JobEnd {
            id: id.into(),
            nodes: vec![format!("n{id}")],
            end: hours.map(|hours| clock.now + hours * 3600),
        };
        let mut machines = vec![Candidate::new("head", None, &[Role::Control], &[], true)];
        machines.extend(
            ["n1", "n2", "n3", "n4"].map(|name| Candidate::new(name, Some("cpu"), &[], &[], true)),
        );
        let cluster = Observed {
            machines,
            release: Some(release),
            reservations: vec![Reservation {
                name: "course".into(),
                ..Reservation::default()
            }],
            jobs: vec![job("1", Some(1)), job("2", Some(48)), job("3", None)],
            unlimited_partitions: vec![("long".into(), vec!["n4".into()])],
        };
        place(window(&request, &clock)?, request.nodes, cluster, &clock)
    }

    #[test]
    fn only_jobs_and_partitions_that_the_window_affects_are_asked_about() {
        let ask = |nodes, start| {
            plan(
                Request {
                    nodes,
                    start,
                    ..TOMORROW
                },
                FIRST_WITH_COMMENTS,
            )
            .unwrap()
        };
        let (window, questions) = ask("all", "now+24h");
        assert!(window.all_nodes && window.nodes == "n[1-4]");
        assert!(questions[0].starts_with("Job 2, 3 may"), "{questions:?}");
        assert!(questions[1].contains("partition long"), "{questions:?}");
        assert!(!ask("cpu", "now").0.all_nodes);
        assert_eq!(
            [ask("n1", "now+24h").1.len(), ask("n1", "now").1.len()],
            [0, 1]
        );
        assert_eq!(
            [ask("n4", "now+24h").1.len(), ask("n4", "now").1.len()],
            [1, 0]
        );
    }

    #[test]
    fn each_mistake_is_named() {
        for (request, cause) in [
            (
                Request {
                    start: "2020-01-01T00:00Z",
                    ..TOMORROW
                },
                "in the past",
            ),
            (
                Request {
                    end: End::At("now+1h"),
                    ..TOMORROW
                },
                "at least a minute",
            ),
            (
                Request {
                    end: End::After(Duration::MAX),
                    ..TOMORROW
                },
                "later than Slurm",
            ),
            (
                Request {
                    name: Some("a'b"),
                    ..TOMORROW
                },
                "--name",
            ),
            (
                Request {
                    name: Some("slurmyard-x"),
                    ..TOMORROW
                },
                "--name",
            ),
            (
                Request {
                    name: Some("course"),
                    ..TOMORROW
                },
                "already a reservation",
            ),
            (
                Request {
                    reason: Some("two\nlines"),
                    ..TOMORROW
                },
                "one line",
            ),
            (
                Request {
                    reason: Some("why"),
                    ..TOMORROW
                },
                "needs Slurm 23.02",
            ),
            (
                Request {
                    nodes: "n1,head",
                    ..TOMORROW
                },
                "head runs no jobs",
            ),
        ] {
            let error = plan(request, Version::new(22, 5)).unwrap_err();
            assert!(
                error.is::<BadRequest>() && error.to_string().contains(cause),
                "{error}"
            );
        }
    }
}
