//! What is assumed of a cloud's machines before they exist.

use std::net::Ipv4Addr;

use anyhow::Result;
use host::{Cgroups, Facts};
use ipnet::Ipv4Net;
use spec::Cluster;

/// All facts of a new machine but its size.
pub fn basis(cluster: &Cluster, is_rehearsal: bool) -> Result<Facts> {
    Ok(match is_rehearsal {
        true => Facts {
            is_container: true,
            ..crate::sandbox::preview(cluster)?.new_machine
        },
        false => Facts {
            cgroups: Cgroups::V2,
            unlimited_memlock: true,
            ..Facts::of_kernel()?
        },
    })
}

/// One guess serves for all new hosts, and none may seem to have less than the file declares.
pub fn largest(hosts: impl Iterator<Item = Facts>) -> Option<Facts> {
    hosts.reduce(|mut most, next| {
        most.cpus = std::cmp::max_by_key(most.cpus, next.cpus, host::Cpus::count);
        most.memory_mib = most.memory_mib.max(next.memory_mib);
        most.gpu_cards = most.gpu_cards.max(next.gpu_cards);
        most
    })
}

/// The firmware and the kernel keep some memory, and more on a larger machine.
pub fn usable_mib(memory_mib: u64) -> u64 {
    memory_mib - (400 + memory_mib / 32).min(memory_mib / 2)
}

/// What the roles are told about a cloud. `shares_dir` is given in a rehearsal.
///
/// A host whose address the cloud has yet to choose gets a placeholder, until `up` plans again.
pub fn platform<'h>(
    hosts: impl Iterator<Item = (&'h String, Option<Ipv4Addr>)>,
    cloud: proto::Cloud,
    shares_dir: Option<&String>,
) -> proto::Platform {
    let range = cloud
        .networks
        .first()
        .and_then(|range| range.parse::<Ipv4Net>().ok());
    let first = range.map_or(Ipv4Addr::new(10, 0, 0, 0), |range| range.addr());
    let addresses = hosts.zip(2..).map(|((name, address), offset)| {
        let placeholder = Ipv4Addr::from_bits(first.to_bits().saturating_add(offset));
        (name.clone(), address.unwrap_or(placeholder).to_string())
    });
    proto::Platform {
        addresses: addresses.collect(),
        cloud: Some(cloud),
        sandbox: shares_dir.map(|dir| proto::Sandbox {
            shares_dir: dir.clone(),
            operator_key: None,
        }),
        ..Default::default()
    }
}
