//! Monitoring: how its services are reached, what they are asked, and what a job's report holds.
//!
//! Every one of them speaks HTTPS, and wants a certificate that no ordinary user can read.

pub mod charts;
pub mod page;
pub mod report;
pub mod usage;

use host::disk::Stored;
use serde::{Deserialize, Serialize};

/// An [`Access`] for root, on hosts with the `monitor` or `portal` role. It is there only if the cluster is monitored.
pub const ACCESS: &str = "/etc/slurmyard/monitor/access.json";
/// The name in the certificate that all of monitoring's clients and servers have.
pub const NAME: &str = "monitor.slurmyard.internal";

pub const PROMETHEUS_PORT: u16 = 9090;
pub const ALERTMANAGER_PORT: u16 = 9093;
pub const NODE_EXPORTER_PORT: u16 = 9100;
pub const AGENT_PORT: u16 = 9306;
pub const DAEMON_PORT: u16 = 9341;

/// Whoever has it reads every user's metrics, and so must check who is asking.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// The address of Prometheus and Alertmanager.
    pub host: String,
    /// The time between two samples.
    pub scrape_seconds: u64,
    /// In PEM, as are the next two.
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Stored for Access {
    const FORMAT: u64 = 1;
}

/// One line of a chart. It has no point where nothing is known.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Series {
    pub labels: Labels,
    /// Seconds since 1970, and the value.
    pub points: Vec<(f64, f64)>,
}

pub type Labels = std::collections::BTreeMap<String, String>;

/// An alert that fires and is not silenced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// `alertname`, `severity` (`warning` or `critical`), and `node` if it is about one machine.
    pub labels: Labels,
    /// `summary` is a sentence.
    pub annotations: Labels,
    /// In RFC 3339.
    #[serde(rename = "startsAt")]
    pub since: String,
}
