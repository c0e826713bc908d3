//! What `doctor` reports.

use std::path::PathBuf;

use serde::Serialize;

use crate::Probe;

#[derive(Debug, Serialize)]
pub struct Report {
    pub cluster: String,
    /// Nothing is broken, though there may be warnings.
    pub healthy: bool,
    /// The machines that were examined.
    pub machines: Vec<String>,
    /// Causes come before what they may cause.
    pub findings: Vec<Finding>,
    pub probe: Probe,
    pub bundle: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub link: Link,
    pub severity: Severity,
    /// Empty if the finding concerns the whole cluster.
    pub machines: Vec<String>,
    pub problem: String,
    pub fix: String,
}

/// The parts of a working cluster. Each link may depend on the earlier links.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    Machine,
    Disk,
    State,
    Clock,
    Dns,
    Certificate,
    Munge,
    Share,
    Database,
    Service,
    Network,
    Fleet,
    Slurm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Broken,
    Warning,
}

impl Link {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
