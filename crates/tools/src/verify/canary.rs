//! The check that a canary must pass: `verify`'s smoke test, in the canary's reservation.

use std::time::Duration;

use anyhow::{Result, bail};
use host::Console;
use proto::health::Culprit;
use spec::Cluster;

use crate::verify::{self, Expected, Request};

/// Slurm or its accounting may be restarting, which says nothing against the canary.
const TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_secs(15);

/// The expectations that the daemon passes on to [`check`].
pub fn expectations(cluster: &Cluster) -> Result<String> {
    Ok(serde_json::to_string(&Expected {
        nodesets: Default::default(),
        ..Expected::of(cluster)
    })?)
}

/// On a control host.
pub fn check(
    node: &str,
    reservation: &str,
    expectations: &str,
    console: &dyn Console,
) -> Result<()> {
    let request = Request {
        nodes: vec![node.into()],
        reservation: Some(reservation.into()),
        wait: Duration::from_secs(120),
        ..Request::new(serde_json::from_str(expectations)?)
    };
    let mut why = String::new();
    for tried in 0..TRIES {
        std::thread::sleep(PAUSE * tried);
        match verify::smoke(request.clone(), console) {
            Ok(summary) if summary.passed => return Ok(()),
            Ok(summary) => {
                why = Vec::from_iter(summary.findings.iter().map(|finding| &*finding.problem))
                    .join("; ");
                if (summary.findings.iter()).any(|finding| finding.culprit == Culprit::Node) {
                    break;
                }
            }
            Err(error) => why = format!("{error:#}"),
        }
    }
    bail!(why)
}
