//! Groups a pool's wanted machines into launches.

use std::collections::BTreeMap;

use crate::{Choice, Launch, Pool};

/// Past this many jobs at once, calls matter more than keeping each job's machines together.
const MAX_SEPARATE_LAUNCHES: usize = 8;

/// A large scale-out comes in several waves, and a cloud takes only so many launches at once.
const LARGE_WAVE: usize = 200;

pub(crate) struct Wanted<'a> {
    pub node: &'a str,
    pub job: Option<&'a str>,
    /// The node has failed before, and must not make other nodes' launches fail.
    pub is_suspect: bool,
}

pub(crate) fn group(pool: &Pool, choices: &[Choice], wanted: &[Wanted<'_>]) -> Vec<Launch> {
    let launch = |nodes: &[&Wanted<'_>], job: Option<&str>| Launch {
        pool: pool.name.clone(),
        all_or_none: job.is_some() && nodes.len() > 1,
        nodes: nodes.iter().map(|wanted| wanted.node.into()).collect(),
        choices: choices.to_vec(),
        job: job.map(String::from),
    };
    let (mut launches, mut rest) = (Vec::new(), Vec::new());
    let mut by_job = BTreeMap::<&str, Vec<&Wanted<'_>>>::new();
    for one in wanted {
        match one.job {
            Some(job) => by_job.entry(job).or_default().push(one),
            None => rest.push(one),
        }
    }
    let mut jobs = Vec::from_iter(by_job);
    jobs.sort_by_key(|(_, nodes)| std::cmp::Reverse(nodes.len()));
    let few_jobs = jobs.len() <= MAX_SEPARATE_LAUNCHES;
    let most_apart = if wanted.len() > LARGE_WAVE {
        0
    } else {
        MAX_SEPARATE_LAUNCHES
    };
    for (rank, (job, nodes)) in jobs.into_iter().enumerate() {
        if pool.launches_per_job || few_jobs || (rank < most_apart && nodes.len() > 1) {
            launches.push(launch(&nodes, Some(job)));
        } else {
            rest.extend(nodes);
        }
    }
    let (suspects, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|wanted| wanted.is_suspect);
    launches.extend(apart(&suspects).map(|nodes| launch(nodes, None)));
    launches.extend((!rest.is_empty()).then(|| launch(&rest, None)));
    launches
}

/// Splits those that have failed into a few parts. The part with the culprit fails again and is
/// split again, so it is soon alone, at a few calls a round.
pub(crate) fn apart<T>(suspects: &[T]) -> impl Iterator<Item = &[T]> {
    suspects.chunks(suspects.len().div_ceil(MAX_SEPARATE_LAUNCHES).max(1))
}
