//! The programs that slurmctld runs as nodes start and stop. They tell the daemon, which would notice by itself in a moment.
//!
//! The resume program also sees to it that each starting node has some address, since slurmctld stalls on a name that has none, and the
//! daemon may be away.

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use proto::daemon::Request;
use serde_json::Value;
use slurm::hostlist;

pub(crate) const MOST_NODES: usize = 1_000_000;
const STOP_TIMEOUT: Duration = Duration::from_secs(120);

pub fn resume(nodes: Option<&str>) -> Result<()> {
    let file = std::env::var_os("SLURM_RESUME_FILE").and_then(|path| std::fs::read(path).ok());
    let wanted = wanted(nodes.unwrap_or_default(), &file.unwrap_or_default())?;
    let names = hostlist::expand(nodes.unwrap_or_default(), MOST_NODES)?;
    let (pointed, told) = host::parallel::both(
        || local::slurm().point_unaddressed_nowhere(&names),
        || local::daemon::ask(&Request::Resume(wanted)),
    );
    pointed?;
    told
}

/// The end of a job's `PrologSlurmctld`. Returns when the job's nodes are up, or when the daemon can't tell.
pub fn await_nodes(job: u32, hostlist: String, timeout: Duration) -> Result<()> {
    let (sender, ended) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let request = Request::AwaitNodes(job, hostlist);
        while local::daemon::ask(&request).unwrap_or(false) {}
        // A slurmctld that is stopping drops the launch of a job whose prolog ends. It also answers no more, and soon
        // kills this prolog, which the next slurmctld runs again.
        let answers = || local::slurm().check_known(job).is_ok();
        let _ = host::wait::until_true("slurmctld", STOP_TIMEOUT, answers);
        sender.send(())
    })?;
    // However the wait ends, Slurm's own tick starts the job.
    let _ = ended.recv_timeout(timeout);
    Ok(())
}

/// Each node by its short name, with the job that it is for.
fn wanted(nodes: &str, resume_file: &[u8]) -> Result<Vec<(String, Option<String>)>> {
    let file: Value = serde_json::from_slice(resume_file).unwrap_or_default();
    let mut jobs = HashMap::new();
    for job in file["jobs"].as_array().into_iter().flatten() {
        let own = job["nodes_resume"]
            .as_str()
            .or(job["nodes"].as_str())
            .unwrap_or_default();
        let id = job["job_id"].as_u64().map(|id| id.to_string());
        jobs.extend(
            hostlist::expand(own, MOST_NODES)?
                .into_iter()
                .map(|node| (node, id.clone())),
        );
    }
    let short = |node: &str| node.split('.').next().unwrap_or_default().to_owned();
    Ok(hostlist::expand(nodes, MOST_NODES)?
        .iter()
        .map(|node| (short(node), jobs.remove(node).flatten()))
        .collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_forms_of_the_file_and_qualified_names_are_understood() {
        for key in ["nodes", "nodes_resume"] {
            let file = format!(r#"{{"jobs": [{{"job_id": 7, "{key}": "n1.example.org"}}]}}"#);
            let wanted = super::wanted("n[1-2].example.org", file.as_bytes()).unwrap();
            assert_eq!(
                wanted,
                [("n1".into(), Some("7".into())), ("n2".into(), None)]
            );
        }
    }
}
