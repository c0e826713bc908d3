//! Analyses made-up `verify` results and writes their report, for `scripts/bench` to time.
//!
//! Usage: `verify-bench NODES RACKS REPORT.html`

use anyhow::{Result, bail, ensure};
use slurmyard_tools::verify::synthetic::Site;

fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [nodes, racks, report] = &args[..] else {
        bail!("usage: verify-bench NODES RACKS REPORT.html");
    };
    let (nodes, racks) = (nodes.parse()?, racks.parse()?);
    ensure!((16..=4096).contains(&nodes), "NODES must be 16 to 4096");
    ensure!((1..=255).contains(&racks), "RACKS must be 1 to 255");
    let (_, html) = Site::faulty(nodes, racks).verify();
    Ok(std::fs::write(report, html)?)
}
