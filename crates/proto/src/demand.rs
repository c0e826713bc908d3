//! The demand API, by which a scheduler other than Slurm gets machines. Doc comments here reach its description.

mod openapi;

use std::collections::{BTreeMap, BTreeSet};

use fleet::Time;
use host::disk::Stored;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use openapi::openapi;

pub const PORT: u16 = 6816;
/// On the control host of a cluster without Slurm.
pub const SETTINGS: &str = "/etc/slurmyard/fleet/grid.json";
/// What an agent says has failed, once the cloud has given notice.
pub const NOTICE: &str = "the cloud is preempting its machine";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub token: String,
    /// The control host's names and address, for its certificate.
    pub names: Vec<String>,
    pub nodesets: BTreeMap<String, Kind>,
}

impl Stored for Settings {
    const FORMAT: u64 = 1;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kind {
    /// The least among the nodeset's machine types.
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: u64,
    /// A machine is ready once the cloud calls it running, and not only once it is set up.
    pub is_ready_when_running: bool,
}

/// What changes the demand, or asks after a change.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Call {
    Scale(String, Demand),
    Lease(String, Lease),
    Return(Return),
    /// Asks after a request, as its caller.
    Follow(String),
    /// Likewise, as anybody else.
    Show(String),
    /// The cluster is going down, and is to come back with no demand.
    Forget,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// How many machines the nodeset is to have, with its static ones and without those on lease.
    pub count: usize,
    /// The names of all that must not be taken. Left out, the last list holds.
    pub busy: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lease {
    /// How many more machines. Each is kept until it is returned, and is not replaced.
    pub count: usize,
    /// A repeat with this key gets the first request, and changes nothing.
    pub key: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Return {
    pub machines: Vec<Returned>,
    /// A repeat with this key gets the first request, and changes nothing.
    pub key: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Returned {
    pub name: String,
    /// The id of the request that leased it. A namesake of another lease is then left alone.
    pub lease: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    pub id: String,
    pub kind: RequestKind,
    /// A return has none.
    pub nodeset: Option<String>,
    pub state: RequestState,
    /// How many machines it is for.
    pub count: usize,
    /// How many are ready, or for a return are gone.
    pub done: usize,
    /// How many times a machine could not be had, or could not be returned.
    pub failed: usize,
    /// By cause, how many times.
    pub errors: BTreeMap<String, usize>,
    /// What the cloud was out of or refused meanwhile, even if another zone or type then served.
    pub setbacks: BTreeSet<String>,
    pub waiting_for: Option<String>,
    /// In seconds since 1970.
    pub since: Time,
    pub ended: Option<Time>,
    /// By name, those of a lease or a return. Empty in a list of requests.
    pub machines: BTreeMap<String, Item>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    #[default]
    Scale,
    Lease,
    Return,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    #[default]
    Running,
    Complete,
    CompleteWithError,
    /// Another count was asked for first.
    Superseded,
}

/// How a request went for one machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Item {
    pub result: ItemResult,
    /// For a return, the request that leased it.
    pub lease: Option<String>,
    pub address: Option<String>,
    pub ready_since: Option<Time>,
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ItemResult {
    #[default]
    Pending,
    Done,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nodeset {
    pub name: String,
    /// All the names that its machines can have, like `g-cpu-[0-99]`.
    pub nodes: String,
    pub r#static: usize,
    pub burst: usize,
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    #[serde(flatten)]
    pub kind: Kind,
    pub price_per_hour: Option<f64>,
    /// The count last asked for.
    pub wanted: usize,
    /// Its machines by state, those on lease too.
    pub starting: usize,
    pub ready: usize,
    pub leaving: usize,
    pub busy: usize,
    pub leased: usize,
    /// How many times a machine could not be had.
    pub failed: u64,
    /// How many went after they were ready, without being given up.
    pub lost: u64,
    /// Why it can get no machine now.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub name: String,
    pub nodeset: String,
    pub state: MachineState,
    pub address: Option<String>,
    /// It was called busy, or is on lease.
    pub is_busy: bool,
    /// The request that leased it.
    pub lease: Option<String>,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Starting,
    Ready,
    /// It works, and is replaced once it is not busy.
    Outdated,
    /// It is silent or has been given notice, and is deleted once it is not busy.
    Broken,
    /// It was on lease, and is gone.
    Lost,
    Leaving,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    pub nodesets: Vec<Nodeset>,
    pub machines: Vec<Machine>,
    /// The oldest first.
    pub requests: Vec<Request>,
    pub warnings: Vec<String>,
}

/// Nothing was changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// That of HTTP.
    pub status: u16,
    pub error: String,
}

impl Refusal {
    pub fn new(status: u16, error: impl Into<String>) -> Self {
        let error = error.into();
        Self { status, error }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.error)
    }
}

impl std::error::Error for Refusal {}

/// An enum's word in JSON.
pub fn word(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().into()
}

/// Reads a caller's JSON object. A mistake is told with its line and column.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, Refusal> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    // serde would take a list for the fields in their order.
    let parsed = match text.trim_ascii_start().first() {
        Some(b'{') => serde_json::from_slice(text),
        _ => serde_json::from_slice::<serde_json::Map<_, _>>(text)
            .and_then(|_| serde_json::from_slice(text)),
    };
    parsed.map_err(|error| Refusal::new(400, format!("malformed request: {error:.400}")))
}

/// A machine's name as the cluster has it, whatever its domain and its letter case.
pub fn short_name(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_told_with_its_place() {
        for (text, words) in [
            ("{\n \"count\": -1}", "line 2 column 12"),
            (r#"{"count": 1, "bussy": []}"#, "unknown field `bussy`"),
            (r#"{"count": 1, "count": 0}"#, "duplicate field"),
            (r#"{"busy": []}"#, "missing field `count`"),
            ("[0, []]", "expected a map at line 1"),
            ("", "line 1 column 0"),
        ] {
            let refusal = parse::<Demand>(text.as_bytes()).unwrap_err();
            assert!(refusal.error.contains(words), "{refusal}");
        }
        let with_mark = parse::<Demand>("\u{feff}{\"count\": 3}\r\n".as_bytes());
        assert_eq!(with_mark.unwrap().count, 3);
    }
}
