//! Finds the maintenance windows inside which a probe job can run, since that is when changes are made.

use std::collections::HashMap;

use anyhow::Result;
use host::session::Session;

use crate::scheduler::Scheduler;

/// By node, the name of a window that holds the node now.
pub fn held_nodes(control: &Session) -> Result<HashMap<String, String>> {
    let mut held = HashMap::new();
    for window in Scheduler::on(control).client().maintenance_windows()? {
        if window.is_under_way(local::service::now()) {
            let nodes = slurm::hostlist::expand(&window.nodes, spec::MAX_NODES)?;
            held.extend(nodes.into_iter().map(|node| (node, window.name.clone())));
        }
    }
    Ok(held)
}
