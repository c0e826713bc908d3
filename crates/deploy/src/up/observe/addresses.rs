//! Chooses the address at which the other machines reach each of the site's existing hosts. Pure.
//!
//! A head node is often logged in to from outside, at an address that its nodes have no route to.

use std::collections::HashMap;
use std::net::IpAddr;

use host::HostSnapshot;

/// From each machine's survey, in the file's order.
pub fn choose<'n>(surveys: &[(&'n str, &HostSnapshot)]) -> HashMap<&'n str, IpAddr> {
    let mut holders: HashMap<IpAddr, usize> = HashMap::new();
    for network in surveys.iter().flat_map(|(_, survey)| &survey.networks) {
        *holders.entry(network.address.into()).or_default() += 1;
    }
    // Container bridges and emulators give many machines one address.
    let is_own = |address: &IpAddr| {
        !address.is_loopback() && holders.get(address).is_none_or(|count| *count == 1)
    };
    let own = |survey: &'_ HostSnapshot| -> Vec<IpAddr> {
        survey
            .networks
            .iter()
            .map(|network| network.address.into())
            .filter(is_own)
            .collect()
    };
    let reached = |survey: &HostSnapshot| {
        let at = survey.login.as_ref().map(|login| login.at).filter(is_own);
        at.or_else(|| own(survey).first().copied())
    };
    // Nodes come last in the file.
    let nodes_network = surveys.iter().rev().find_map(|(_, survey)| {
        let at = reached(survey)?;
        survey.networks.iter().find(|network| network.holds(at))
    });
    let on_it = |address: &IpAddr| nodes_network.is_some_and(|network| network.holds(*address));
    let choose = |survey: &HostSnapshot| {
        let best = reached(survey)
            .filter(on_it)
            .or_else(|| own(survey).into_iter().find(on_it));
        best.or_else(|| reached(survey))
    };
    surveys
        .iter()
        .filter_map(|(name, survey)| Some((*name, choose(survey)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(at: &str, networks: &[&str]) -> HostSnapshot {
        let network = |address: &&str| host::Network {
            address: address.parse().unwrap(),
            mask: [255, 255, 255, 0].into(),
        };
        let at = at.parse().unwrap();
        HostSnapshot {
            networks: networks.iter().map(network).collect(),
            login: Some(host::Login {
                user: "root".into(),
                uid: 0,
                home: "/root".into(),
                from: at,
                at,
                port: 22,
            }),
            ..HostSnapshot::default()
        }
    }

    #[test]
    fn a_head_node_is_reached_on_the_nodes_network() {
        let node = survey("10.0.0.5", &["172.17.0.1", "10.1.0.5", "10.0.0.5"]);
        for at in ["198.51.100.7", "127.0.0.1"] {
            let head = survey(at, &["172.17.0.1", "198.51.100.7", "10.1.0.1", "10.0.0.1"]);
            let chosen = choose(&[("head", &head), ("n1", &node)]);
            assert_eq!(
                [chosen["head"], chosen["n1"]].map(|address| address.to_string()),
                ["10.0.0.1", "10.0.0.5"]
            );
        }
    }

    #[test]
    fn machines_on_routed_networks_keep_the_addresses_that_ssh_reached() {
        let (one, other) = (
            survey("10.0.1.5", &["10.0.1.5"]),
            survey("10.0.2.5", &["10.0.2.5"]),
        );
        assert_eq!(
            choose(&[("a", &one), ("b", &other)])["a"].to_string(),
            "10.0.1.5"
        );
    }
}
