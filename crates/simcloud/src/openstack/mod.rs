//! Keystone, Nova, Neutron, Cinder and Glance for one project, as a state machine that does no I/O and is told the
//! time.
//!
//! Servers are typed, since they look different in each microversion. Every other resource is stored as the document
//! that the API returns. Clients log in at `/identity`.

mod call;
mod cinder;
mod error;
mod faults;
mod glance;
mod guests;
mod keystone;
mod lists;
mod neutron;
mod nova;
mod quotas;
mod schema;
mod settings;
mod site;
mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use host::disk::Stored;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::faults::Fault;
pub use self::keystone::{CREDENTIAL_ID, CREDENTIAL_SECRET, PASSWORD, PROJECT, USER, clouds_yaml};
pub use self::settings::{Flavor, Network, Settings};
use crate::http::Request;
use crate::model::{Answer, Describes, Model};
pub use crate::model::{Calls, Misbehaviour};

#[derive(Serialize, Deserialize, Default)]
pub struct OpenStack {
    settings: Settings,
    /// Milliseconds since 1970.
    now: u64,
    /// The source of ids, which every change increments.
    counter: u64,
    /// By collection, such as `ports`, and then by id.
    documents: BTreeMap<String, BTreeMap<String, store::Entry>>,
    servers: BTreeMap<String, nova::Server>,
    /// Each deleted server's position in the list, since a deleted server can still be a marker.
    deleted_servers: BTreeMap<String, u64>,
    tokens: BTreeMap<String, keystone::Token>,
    /// When to look at a server or a volume again.
    agenda: BTreeSet<(u64, String)>,
    /// By subnet, the last address that was given out.
    last_leases: BTreeMap<String, u64>,
    /// By name, the machines of a site that bursts into this cloud.
    #[serde(default)]
    site: BTreeMap<String, site::Machine>,
    faults: faults::Active,
}

impl Stored for OpenStack {
    const FORMAT: u64 = 1;
}

impl Describes for Settings {
    type Model = OpenStack;

    fn cloud(self) -> OpenStack {
        let mut cloud = OpenStack::default();
        cloud.take_settings(self);
        cloud
    }
}

impl Model for OpenStack {
    type Settings = Settings;
    type Fault = Fault;

    fn take_settings(&mut self, settings: Settings) -> BTreeMap<String, Ipv4Addr> {
        if settings != self.settings || self.documents.is_empty() {
            self.configure(settings);
        }
        self.site_addresses()
    }

    fn advance(&mut self, now: u64) {
        while self.agenda.first().is_some_and(|(due, _)| *due <= now)
            && let Some((due, id)) = self.agenda.pop_first()
        {
            self.now = self.now.max(due);
            self.counter += 1;
            self.step_server(&id);
            self.step_volume(&id);
        }
        self.now = self.now.max(now);
    }

    fn revision(&self) -> u64 {
        self.counter
    }

    fn locate(&self, host: &str, port: u16) -> Option<Ipv4Addr> {
        self.reach_site(host).or_else(|| self.reach(host, port))
    }

    fn vm_count(&self) -> usize {
        self.servers.len()
    }

    /// Each is under `COLLECTION/NAME/ID`.
    fn inventory(&self) -> BTreeMap<String, Value> {
        let key = |kind: &str, name: &str, id: &str| format!("{kind}/{name}/{id}");
        let servers = self.servers.values().map(|server| {
            let shown = self.show_server(server, self.settings.microversion, "");
            (key("servers", &server.name, &server.id), shown)
        });
        let rest = self.documents.iter().flat_map(|(kind, entries)| {
            let made = entries.iter().filter(|(_, entry)| !entry.is_given);
            made.map(move |(id, entry)| {
                let name = entry.document["name"].as_str().unwrap_or_default();
                (key(kind, name, id), entry.document.clone())
            })
        });
        servers.chain(rest).collect()
    }

    fn inject(&mut self, fault: &Fault) -> anyhow::Result<()> {
        self.counter += 1;
        self.apply_fault(fault.clone())
    }

    fn answer(&mut self, request: &Request) -> Answer {
        self.take_call(request)
    }
}

impl OpenStack {
    /// Has the next step of a server or a volume fall due, in place of any other.
    fn plan(&mut self, id: &str, in_ms: u64) {
        self.counter += 1;
        self.agenda.retain(|(_, other)| other != id);
        let due = self.now + in_ms.clamp(1, 1 << 40);
        self.agenda.insert((due, id.into()));
    }

    fn step_ms(&self) -> u64 {
        self.faults
            .operation_ms
            .unwrap_or(self.settings.operation_ms)
    }
}

/// In UTC, to the second.
fn timestamp(ms: u64) -> String {
    let time = jiff::Timestamp::from_second((ms / 1000) as i64);
    time.unwrap_or_default().to_string()
}

/// With microseconds and no zone.
fn naive_timestamp(ms: u64) -> String {
    format!(
        "{}.{:03}000",
        timestamp(ms).trim_end_matches('Z'),
        ms % 1000
    )
}
