//! The results of `verify` that this machine keeps.

use std::path::Path;

use host::disk::Stored;
use proto::health::{RunSummary, SUMMARY_FILE, is_run_id};

/// The runs in a folder like [`proto::health::RUNS_DIR`], the newest first. Those that can't be read are left out.
pub fn saved_runs(dir: &Path) -> Vec<RunSummary> {
    let folders = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let mut runs: Vec<RunSummary> = folders
        .filter_map(|folder| RunSummary::load(&folder.path().join(SUMMARY_FILE)).ok()?)
        .filter(|run| is_run_id(&run.id))
        .collect();
    runs.sort_by(|a, b| b.id.cmp(&a.id));
    runs
}
