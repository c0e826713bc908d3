//! Keeps users off a canary with a reservation, since a drain would keep the check's job off too.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use host::command::Run;

const PREFIX: &str = "slurmyard-canary-";

#[derive(Default)]
pub struct Canaries {
    /// Slurm was last seen to have none of our reservations, so it need not be asked.
    is_clear: bool,
}

impl Canaries {
    /// While another controller is in charge, that may make some.
    pub fn forget(&mut self) {
        self.is_clear = false;
    }

    pub fn reserve(&mut self, wanted: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        if self.is_clear && wanted.is_empty() {
            return Ok(BTreeSet::new());
        }
        self.is_clear = false;
        let all = local::slurm().reservations()?;
        let ours = all
            .iter()
            .filter_map(|reservation| reservation.name.strip_prefix(PREFIX));
        let mut reserved = BTreeSet::from_iter(ours.map(String::from));
        for node in wanted {
            if reserved.insert(node.clone()) {
                local::slurm().reserve_for_root(&format!("{PREFIX}{node}"), node)?;
            }
        }
        self.is_clear = reserved.is_empty();
        Ok(reserved)
    }
}

pub fn unreserve(node: &str) -> Result<()> {
    Ok(local::slurm().delete_reservation(&format!("{PREFIX}{node}"))?)
}

pub fn check(node: &str, expected: &str) -> Result<()> {
    check_node(node, &format!("{PREFIX}{node}"), expected)
}

/// In a process of its own, whose job is cancelled if the daemon is stopped.
pub fn check_node(node: &str, reservation: &str, expected: &str) -> Result<()> {
    let output = Run::new([
        host::BINARY,
        "internal",
        "check-canary",
        "--",
        node,
        reservation,
    ])
    .stdin(expected.as_bytes())
    .timeout(Duration::from_secs(3600))
    .output()?;
    let why = output.stderr.rsplit_once("error: ").map(|(_, why)| why);
    ensure!(
        output.code == 0,
        "{}",
        local::service::one_line(why.unwrap_or(&output.stderr))
    );
    Ok(())
}
