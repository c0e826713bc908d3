//! Shortens lists of job ids for messages.

use std::borrow::Borrow;

use slurm::client::JobId;

/// The first few, and how many more.
pub fn few<S: Borrow<str>>(ids: &[S]) -> String {
    abridged(ids, 8)
}

/// A screenful at most, and how many more.
pub fn listed(ids: &[JobId]) -> String {
    abridged(&Vec::from_iter(ids.iter().map(JobId::as_str)), 100)
}

fn abridged<S: Borrow<str>>(ids: &[S], most: usize) -> String {
    let (shown, rest) = ids.split_at(ids.len().min(most));
    match rest.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
