//! Runs a simulated cloud's VMs as sandbox machines, from the sandbox's supervisor process.

pub mod cloud_init;
mod dns;
mod environment;
pub mod google;
mod guest;
mod reconciler;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use host::disk::{self, Stored};
use providers::sandbox::guests::{GATEWAY, Guests, Root};
use serde::{Deserialize, Serialize};

pub use self::guest::{Guest, Hypervisor, Power, Shape, keep_output};
use crate::Simcloud;
use crate::gce::Compute;
use crate::http;
use crate::log::Log;
use crate::openstack::OpenStack;
use crate::service::{Shared, is_owner, log_error};

pub const API_PORT: u16 = 8080;
pub const METADATA_PORT: u16 = 80;
const PAUSE: Duration = Duration::from_millis(50);

/// A rehearsal's files, in the sandbox's data folder.
pub struct Files(pub PathBuf);

/// The root for each cloud image, by part of the image's name. The empty name is the default.
#[derive(Default, Serialize, Deserialize)]
pub struct Roots {
    pub by_name: BTreeMap<String, Root>,
}

impl Stored for Roots {
    const FORMAT: u64 = 1;
}

impl Files {
    /// The cloud's state file. Only a rehearsal's sandbox has this file, and for a single kind of cloud.
    pub fn state<C: Hypervisor>(&self) -> PathBuf {
        self.0.join(C::FILE)
    }

    pub fn endpoint(&self) -> PathBuf {
        self.0.join("endpoint")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("requests.jsonl")
    }

    pub fn roots(&self) -> PathBuf {
        self.0.join("images.json")
    }

    fn disks(&self) -> PathBuf {
        self.0.join("disks")
    }
}

/// The machine's name, which no other VM has had.
fn machine_name(guest: &Guest) -> String {
    format!("{:.40}-{}", guest.name(), guest.id)
}

/// If the sandbox is a rehearsal's, serves the rehearsal's cloud until this process ends.
pub fn serve_rehearsal(guests: Guests) -> Result<()> {
    let files = Files(guests.data());
    match (
        Compute::load(&files.state::<Compute>())?,
        OpenStack::load(&files.state::<OpenStack>())?,
    ) {
        (Some(cloud), _) => serve(cloud, guests, files),
        (_, Some(cloud)) => serve(cloud, guests, files),
        (None, None) => Ok(()),
    }
}

fn serve<C: Hypervisor>(mut model: C, guests: Guests, files: Files) -> Result<()> {
    model.expect_machines();
    let log = Log::at(&files.log())?;
    let cloud = Simcloud::serve(model, 0, Some(files.state::<C>()), log, is_owner)?;
    let (api, metadata, names) = guests.on_bridge(|| {
        let listen = |port| TcpListener::bind((GATEWAY, port));
        Ok((
            listen(API_PORT)?,
            listen(METADATA_PORT)?,
            UdpSocket::bind((GATEWAY, 53))?,
        ))
    })?;
    let (guests, shared) = (Arc::new(guests), cloud.shared.clone());
    serve_metadata(shared.clone(), metadata);
    dns::serve(shared.clone(), names)?;
    let (asked, inside) = (shared.clone(), guests.clone());
    shared.listen(api, false, move |caller, server| {
        has_credentials(&asked, &inside, caller, server).is_some()
    });
    disk::write(&files.endpoint(), cloud.endpoint().as_bytes(), 0o600, None)?;
    thread::Builder::new().spawn(move || follow(&cloud.shared, &guests, &files))?;
    Ok(())
}

/// The metadata server identifies a VM by source address.
fn serve_metadata<C: Hypervisor>(shared: Arc<Shared<C>>, listener: TcpListener) {
    let admit = move |caller: SocketAddr, _| {
        let IpAddr::V4(address) = caller.ip() else {
            return None;
        };
        let (guest, shared) = (
            shared.with(|cloud| cloud.guest_at(address))?,
            shared.clone(),
        );
        Some(move |request| Some(C::answer_metadata(&shared, &guest, &request)))
    };
    http::serve(listener, || false, admit);
}

/// Only root, on a machine that would have credentials, can call the API.
fn has_credentials(
    shared: &Shared<impl Hypervisor>,
    guests: &Guests,
    caller: SocketAddr,
    server: SocketAddr,
) -> Option<()> {
    let IpAddr::V4(address) = caller.ip() else {
        return None;
    };
    let guest = shared.with(|cloud| {
        cloud
            .guest_at(address)
            .filter(|guest| cloud.may_call(guest))
    })?;
    let leader = guests.leader(&machine_name(&guest))?;
    (http::caller_uid(&leader, caller, server)? == 0).then_some(())
}

/// Starts a reconciler thread for each VM, and removes what belongs to no VM or disk.
fn follow(shared: &Arc<Shared<impl Hypervisor>>, guests: &Arc<Guests>, files: &Files) -> ! {
    let wanted: Vec<String> =
        shared.with(|cloud| cloud.guests().map(|guest| machine_name(&guest)).collect());
    for stray in guests.names().iter().filter(|name| !wanted.contains(name)) {
        log_error(guests.remove(stray));
    }
    let (mut kept, mut linked, mut seen) = (BTreeSet::new(), None, None);
    loop {
        thread::sleep(PAUSE);
        let revision = shared.with(|cloud| cloud.revision());
        if seen.replace(revision) == Some(revision) {
            continue;
        }
        // Listed first, so that a folder made meanwhile is not taken for a stray.
        let folders = folders(&files.disks());
        let (all, disks, link) = shared.with(|cloud| {
            (
                BTreeSet::from_iter(cloud.guests()),
                cloud.disk_ids(),
                cloud.is_linked_to_site(),
            )
        });
        if linked.replace(link) != Some(link) {
            log_error(guests.route(link));
        }
        for guest in all.difference(&kept) {
            log_error(reconciler::start(
                shared.clone(),
                guests.clone(),
                guest.clone(),
            ));
        }
        kept = all;
        for id in folders.iter().filter(|id| !disks.contains(*id)) {
            log_error(disk::remove_tree(&files.disks().join(id)));
        }
    }
}

fn folders(dir: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().to_string_lossy().into())
        .collect()
}
