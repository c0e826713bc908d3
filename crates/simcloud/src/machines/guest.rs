//! The interface between a simulated cloud and the sandbox machines that run the cloud's VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;

use crate::http::{Request, Response};
use crate::model::Model;
use crate::service::Shared;

const OUTPUT_KEPT: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Power {
    On { boot: u32, hung: bool },
    ShuttingDown,
    Off,
}

/// A VM with a particular root disk, or a site's machine.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guest {
    /// The VM's path in the cloud, which ends in the VM's name.
    pub(crate) path: String,
    pub id: String,
    pub is_on_site: bool,
}

/// The configuration of a guest's machine.
pub struct Shape {
    pub full_name: String,
    /// The guest's DNS search domains.
    pub search: String,
    pub address: Ipv4Addr,
    pub prefix_length: u32,
    /// The name of the boot disk's image.
    pub image: String,
    /// By name in `/dev/disk/by-id`, the id of each other disk that is attached at boot. A local SSD has no id.
    pub disks: Vec<(String, Option<String>)>,
}

impl Guest {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

pub trait Hypervisor: Model {
    /// The file in which a rehearsal saves the cloud's state.
    const FILE: &str;

    /// From now on, a VM is not stopped or gone until the VM's machine is reported to be off.
    fn expect_machines(&mut self);

    fn guests(&self) -> impl Iterator<Item = Guest>;

    fn guest_at(&self, internal: Ipv4Addr) -> Option<Guest>;

    /// Whether the guest would have credentials for the API.
    fn may_call(&self, guest: &Guest) -> bool;

    fn shape(&self, guest: &Guest) -> Option<Shape>;

    /// By name in `/dev/disk/by-id`, the ids of the guest's disks, if this cloud can hot-plug disks.
    fn plugged(&self, _: &Guest) -> Option<BTreeMap<String, String>> {
        None
    }

    fn disk_ids(&self) -> BTreeSet<String>;

    fn is_linked_to_site(&self) -> bool;

    /// The power state that the guest's machine should have, or `None` once the VM is gone.
    fn power(&mut self, guest: &Guest) -> Option<Power>;

    /// Records that the guest's machine is off, whether or not the cloud asked for that.
    fn report_off(&mut self, guest: &Guest);

    /// Appends to the guest's console output.
    fn report_output(&mut self, guest: &Guest, text: &str);

    /// The port at which the cloud checks the guest's health.
    fn checked_port(&self, _: &Guest) -> Option<u16> {
        None
    }

    fn report_health(&mut self, _: &Guest, _answers: bool) {}

    fn resolve(&self, asker: Ipv4Addr, name: &str) -> Option<Ipv4Addr>;

    fn resolve_back(&self, asker: Ipv4Addr, wanted: Ipv4Addr) -> Option<String>;

    /// At each boot, so that the agent is always the one that goes with this metadata server.
    fn install_guest_agent(_upper: &Path) -> Result<()> {
        Ok(())
    }

    /// Lays what the cloud's own images have over a bare Debian.
    fn install_guest_files(
        shared: &Shared<Self>,
        guest: &Guest,
        upper: &Path,
        image: &Path,
    ) -> Result<()>;

    /// Answers a guest's request to the metadata server.
    fn answer_metadata(shared: &Shared<Self>, guest: &Guest, request: &Request) -> Response;
}

/// Appends to a console's output, and returns how many bytes were dropped from the start.
pub fn keep_output(kept: &mut String, text: &str) -> usize {
    *kept += text;
    let excess = kept.ceil_char_boundary(kept.len().saturating_sub(OUTPUT_KEPT));
    kept.drain(..excess);
    excess
}
