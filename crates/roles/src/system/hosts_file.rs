//! The cluster's block in /etc/hosts, so that a cluster needs no DNS.

use std::net::IpAddr;

use host::{Content, Desired, File, Stage};

use crate::{DesiredCluster, Inputs};

pub fn render(inputs: &Inputs<'_>) -> Content {
    let lines = inputs.cluster.machines().filter_map(|machine| {
        let address = inputs.address(machine.name).parse::<IpAddr>().ok();
        // The placeholder address of a machine that has yet to be reached must not hide what DNS says.
        let address = address.filter(|address| !address.is_multicast())?;
        Some(match inputs.hostname(machine.name) {
            own if own == machine.name || own == "localhost" => {
                format!("{address} {}\n", machine.name)
            }
            own => format!("{address} {} {own}\n", machine.name),
        })
    });
    lines.collect::<String>().into()
}

pub fn add(desired_cluster: &DesiredCluster<'_>, out: &mut Desired) {
    out.add(
        Stage::Prerequisites,
        File::block("/etc/hosts", desired_cluster.hosts_file.clone()),
    );
}
