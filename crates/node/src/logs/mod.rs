//! Ships finished jobs and the journal to OpenSearch or Elasticsearch.
//!
//! Nothing is queued: the journal and accounting already hold what has yet to go. A bookmark moves
//! only when the server has taken all before it, so nothing is lost. A document's id and index
//! follow from its source and it is only ever created, so sending it again doubles nothing.

mod jobs;
mod journal;
mod shipper;

pub use shipper::{ship, ship_last_lines};

use std::path::Path;

use anyhow::{Context, Result};
use host::disk::Stored;

pub fn settings<T: Stored>(path: impl AsRef<Path>) -> Result<T> {
    let path = path.as_ref();
    T::load(path)?
        .with_context(|| format!("there is no {}; `slurmyard up` writes it", path.display()))
}

fn now() -> u64 {
    host::now().as_secs()
}
