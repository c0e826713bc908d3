//! A snapshot of a host: its clock, free space, networks, mounts and owner, and any Slurm that somebody
//! else set up. Unlike its facts, a snapshot is never stored.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::command::Run;
use crate::disk::{self, Stored, read_text};
use crate::observe::system::System;
use crate::{Content, OWNER};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSnapshot {
    /// The host's clock, in seconds. The session makes it relative to the operator's.
    pub clock: f64,
    /// The system folder with the least room, and that room in MiB.
    pub fullest: (String, u64),
    /// Tells two names for one machine.
    pub boot_id: String,
    pub runs_systemd: bool,
    #[serde(default)]
    pub selinux_enforces: bool,
    pub networks: Vec<Network>,
    pub mounts: Vec<String>,
    pub login: Option<Login>,
    pub owner: Option<Owner>,
    pub foreign: Option<ForeignSlurm>,
    /// By service that runs but keeps failing, its error.
    pub problems: BTreeMap<String, String>,
}

/// An IPv4 address of the host's, on a network that it is attached to.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub address: Ipv4Addr,
    pub mask: Ipv4Addr,
}

/// The operator's SSH connection.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub user: String,
    pub uid: u32,
    pub home: String,
    pub from: IpAddr,
    /// The host's own end of it.
    pub at: IpAddr,
    pub port: u16,
}

/// The cluster that a host belongs to, as its owner file says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub cluster: String,
    pub id: String,
    pub machine: String,
}

/// A Slurm that somebody else set up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ForeignSlurm {
    pub running: Vec<String>,
    /// With the files that it includes; likewise the next.
    pub conf: Option<Content>,
    pub dbd_conf: Option<Content>,
    pub munge_key: Option<Content>,
}

impl Stored for Owner {
    const FORMAT: u64 = 1;
}

impl Network {
    pub fn holds(&self, address: IpAddr) -> bool {
        matches!(address, IpAddr::V4(address) if address & self.mask == self.address & self.mask)
    }
}

impl HostSnapshot {
    pub fn take() -> Result<Self> {
        let owner = Owner::load(OWNER.as_ref())?;
        let mounts = read_text("/proc/self/mounts")?;
        let room = |dir: &str| {
            let found = rustix::fs::statvfs(dir).ok()?;
            Some((
                found.f_bavail.saturating_mul(found.f_frsize) >> 20,
                dir.to_owned(),
            ))
        };
        let least = ["/", "/usr", "/var", "/var/lib", "/var/spool"]
            .into_iter()
            // On a cloud, each of these is a disk of its own.
            .chain(["/var/spool/slurmctld", "/var/lib/mysql", crate::STATE_DIR])
            .filter_map(room)
            .min();
        Ok(Self {
            fullest: least.map(|(mib, dir)| (dir, mib)).unwrap_or_default(),
            boot_id: read_text("/proc/sys/kernel/random/boot_id")?,
            runs_systemd: Path::new("/run/systemd/system").exists(),
            selinux_enforces: super::selinux::enforces()?,
            networks: routes(&read_text("/proc/net/route").unwrap_or_default())
                .filter_map(network)
                .collect(),
            mounts: mounts
                .lines()
                .filter_map(|line| line.split(' ').nth(1))
                .map(String::from)
                .collect(),
            login: login(),
            foreign: if owner.is_some() { None } else { foreign()? },
            owner,
            problems: crate::problem::all()?,
            clock: crate::now().as_secs_f64(),
        })
    }
}

/// The address and the mask of each network that needs no gateway.
fn routes(table: &str) -> impl Iterator<Item = (Ipv4Addr, Ipv4Addr)> {
    let address = |hex: &str| {
        Some(Ipv4Addr::from(
            u32::from_str_radix(hex, 16).ok()?.to_ne_bytes(),
        ))
    };
    table.lines().filter_map(
        move |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, to, "00000000", _, _, _, _, mask, ..] if mask != "00000000" => {
                address(to).zip(address(mask))
            }
            _ => None,
        },
    )
}

fn network((to, mask): (Ipv4Addr, Ipv4Addr)) -> Option<Network> {
    // Connecting a datagram socket sends nothing, but has the kernel choose our end.
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket
        .connect((to | (!mask & Ipv4Addr::from_bits(1)), 9))
        .ok()?;
    match socket.local_addr().ok()?.ip() {
        IpAddr::V4(address) if !address.is_link_local() => Some(Network { address, mask }),
        _ => None,
    }
}

fn login() -> Option<Login> {
    let connection = std::env::var("SSH_CONNECTION").ok()?;
    let [from, _, at, port] = connection.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let uid = std::env::var("SUDO_UID").unwrap_or("0".into());
    let user = System::default().user(&uid).ok()??;
    Some(Login {
        user: user.name,
        uid: user.uid,
        home: user.home,
        from: from.parse().ok()?,
        at: at.parse().ok()?,
        port: port.parse().ok()?,
    })
}

fn foreign() -> Result<Option<ForeignSlurm>> {
    let daemons = ["slurmctld", "slurmdbd", "slurmd"];
    let states = Run::new(["systemctl", "is-active"]).args(daemons).output();
    let states = states.map(|output| output.stdout).unwrap_or_default();
    let running = daemons
        .iter()
        .zip(states.lines())
        .filter(|(_, state)| *state == "active");
    let found = ForeignSlurm {
        running: running.map(|(name, _)| name.to_string()).collect(),
        conf: with_includes("slurm.conf", 0)?.map(Content::from),
        dbd_conf: with_includes("slurmdbd.conf", 0)?.map(Content::from),
        munge_key: None,
    };
    if found == ForeignSlurm::default() {
        return Ok(None);
    }
    let munge_key = disk::read("/etc/munge/munge.key".as_ref())?.map(|key| key[..].into());
    Ok(Some(ForeignSlurm { munge_key, ..found }))
}

fn with_includes(name: &str, depth: u8) -> Result<Option<String>> {
    let Some(bytes) = disk::read(&Path::new("/etc/slurm").join(name))?.filter(|_| depth < 4) else {
        return Ok(None);
    };
    let mut text = String::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [word, file, ..] if word.eq_ignore_ascii_case("include") => {
                text.extend(with_includes(file, depth + 1)?)
            }
            _ => text.extend([line, "\n"]),
        }
    }
    Ok(Some(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn only_attached_networks_count() {
        let table = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU\n\
            eth0 00000000 010200C0 0003 0 0 0 00000000 0\n\
            eth0 000200C0 00000000 0001 0 0 0 00FFFFFF 0\n";
        let found: Vec<_> = routes(table)
            .map(|(to, mask)| format!("{to}/{mask}"))
            .collect();
        assert_eq!(found, ["192.0.2.0/255.255.255.0"]);
    }
}
