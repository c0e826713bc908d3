//! A firewall on each machine.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use schemars::JsonSchema;
use toml::de::DeValue;

use crate::Selector;
use crate::file::SelectorKeys;
use crate::read::{List, Named, Scalar, table};
use crate::report::{Mistake, Report, quoted};
use crate::resolve::hosts::Machines;
use crate::values::{Name, choices, integer, string};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Firewall {
    pub ssh_ports: Vec<Ports>,
    /// The networks that may use SSH on the login hosts.
    pub ssh_from: Vec<Network>,
    /// The networks that may use SSH on every machine.
    pub admin_from: Vec<Network>,
    pub rest_from: Vec<Network>,
    pub portal_from: Vec<Network>,
    pub trusted: Vec<Network>,
    pub openings: Vec<Opening>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Opening {
    pub on: Selector,
    pub protocol: Protocol,
    pub ports: Vec<Ports>,
    pub from: Vec<Network>,
}

/// An address like `"192.0.2.7"`, or a network like `"192.0.2.0/24"` or `"2001:db8::/32"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Network(IpNet);

/// A port like `3000`, or a range like `"8000-8010"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "crate::values::TextOrNumber")]
pub struct Ports(u16, u16);

/// A transport protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Network {
    const ANYWHERE: [Self; 2] = [
        Self(IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0))),
        Self(IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::UNSPECIFIED, 0))),
    ];

    /// The fewest networks that have exactly these addresses.
    pub fn covering(addresses: impl Iterator<Item = IpAddr>) -> Vec<Self> {
        let merged = IpNet::aggregate(&addresses.map(IpNet::from).collect());
        merged.into_iter().map(Self).collect()
    }

    pub fn is_one_address(self) -> bool {
        self.0.prefix_len() == self.0.max_prefix_len()
    }

    pub fn address(self) -> IpAddr {
        self.0.addr()
    }

    pub fn holds(self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }

    /// `None` for an IPv6 network.
    pub(super) fn ipv4_size(self) -> Option<u64> {
        match self.0 {
            IpNet::V4(network) => Some(u64::from(network.hostmask().to_bits()) + 1),
            IpNet::V6(_) => None,
        }
    }
}

/// The first address of the network with this prefix length that has `address`.
pub(super) fn first_of(address: IpAddr, prefix_length: u32) -> IpAddr {
    let network = |length| IpNet::new(address, length).ok();
    let network = prefix_length.try_into().ok().and_then(network);
    network.map_or(address, |network| network.network())
}

impl Scalar for Network {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let text = string(value)?;
        // ipnet's own parser takes leading zeros, which other programs read as octal.
        let parsed = || match text.split_once('/') {
            Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok(),
            None => text.parse::<IpAddr>().ok().map(IpNet::from),
        };
        let Some(network) = parsed() else {
            let message = format!("{} is not an IP address or a network", quoted(text));
            return Err(Mistake::new(message, "write it like \"192.0.2.0/24\""));
        };
        let (whole, address) = (network.trunc(), network.addr());
        match whole == network {
            true => Ok(Self(network)),
            false => Err(Mistake::new(
                format!(
                    "{} has host bits set, so it is not a network address",
                    quoted(text)
                ),
                format!("write \"{whole}\", or \"{address}\" for that address alone"),
            )),
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Ports {
    pub fn one(port: u16) -> Self {
        Self(port, port)
    }

    pub fn holds(self, port: u16) -> bool {
        (self.0..=self.1).contains(&port)
    }
}

impl Scalar for Ports {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let range = || {
            let (first, last) = value.as_str()?.split_once('-')?;
            Some(Self(first.parse().ok()?, last.parse().ok()?))
        };
        let one = integer(value).and_then(|port| port.try_into().ok());
        let ports = one.map(Self::one).or_else(range);
        let help = "use a number from 1 to 65535, or a range like \"8000-8010\"";
        ports
            .filter(|ports| ports.0 > 0 && ports.0 <= ports.1)
            .ok_or_else(|| Mistake::new("invalid port or port range", help))
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(first, last) if first == last => write!(f, "{first}"),
            Self(first, last) => write!(f, "{first}-{last}"),
        }
    }
}

choices!(Protocol, "protocol": Tcp = "tcp", Udp = "udp");

table! {
    pub struct FirewallTable {
        /// Set to `false` to turn off the firewall, for example in an environment's overlay. Default: `true`, if the
        /// table is present.
        pub enabled: Option<bool>,
        /// The networks that may connect to SSH on the login hosts, or on the controller if there is no login host.
        /// Default: anyone.
        pub ssh_from: List<Network>,
        /// The networks that may connect to SSH on every machine, which operators need. With `[]`, operators jump
        /// through a login host. Default: as `ssh_from`.
        pub admin_from: List<Network>,
        /// Where sshd listens. Default: `22`.
        pub ssh_ports: List<Ports>,
        /// The networks that may connect to slurmrestd, if it listens beyond the loopback address. Default: as
        /// `ssh_from`.
        pub rest_from: List<Network>,
        /// The networks that may connect to the portal. Default: as `ssh_from`.
        pub portal_from: List<Network>,
        /// The networks that may connect to every port, as the cluster's own machines may.
        pub trusted: List<Network>,
        /// More ports to open.
        pub open: Named<Name, OpeningTable>,
    }
}

table! {
    pub struct OpeningTable {
        /// The ports. Required.
        pub ports: List<Ports>,
        /// The ports' protocol. Default: `"tcp"`.
        pub protocol: Option<Protocol>,
        /// The networks that may connect to these ports. Default: anyone.
        pub from: List<Network>,
        ..on: SelectorKeys,
    }
}

pub(crate) fn resolve(
    table: &FirewallTable,
    machines: &Machines<'_>,
    report: &mut Report<'_>,
) -> Option<Firewall> {
    let opening = |(name, table)| opening(name, table, machines, report);
    let openings = table.open.iter().filter_map(opening).collect();
    if report.is_empty_list(&["firewall", "ssh_ports"]) {
        let message = "an empty `ssh_ports` would lock everybody out";
        let help = "list sshd's port, or remove the key to use 22";
        report.value(&["firewall", "ssh_ports"], message, help);
    }
    // An empty list allows nobody, so only an absent key takes the default.
    let sources = |key, given: &[Network], default: &[Network]| match report.has(&["firewall", key])
    {
        true => given.to_vec(),
        false => default.to_vec(),
    };
    let ssh_from = sources("ssh_from", &table.ssh_from, &Network::ANYWHERE);
    (report.has(&["firewall"]) && table.enabled != Some(false)).then(|| Firewall {
        ssh_ports: match table.ssh_ports.is_empty() {
            true => vec![Ports::one(22)],
            false => table.ssh_ports.to_vec(),
        },
        admin_from: sources("admin_from", &table.admin_from, &ssh_from),
        rest_from: sources("rest_from", &table.rest_from, &ssh_from),
        portal_from: sources("portal_from", &table.portal_from, &ssh_from),
        ssh_from,
        trusted: table.trusted.to_vec(),
        openings,
    })
}

fn opening(
    name: &str,
    table: &OpeningTable,
    machines: &Machines<'_>,
    report: &mut Report<'_>,
) -> Option<Opening> {
    let at = ["firewall", "open", name];
    if table.ports.is_empty() {
        report.missing(&at, "ports", "list the ports, like `ports = [3000]`");
    }
    Some(Opening {
        on: machines.select(at, &table.on, report)?,
        protocol: table.protocol.unwrap_or(Protocol::Tcp),
        ports: table.ports.to_vec(),
        from: match report.has(&["firewall", "open", name, "from"]) {
            true => table.from.to_vec(),
            false => Network::ANYWHERE.into(),
        },
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn networks_hold_their_own_addresses() {
        let holds = |from: &str, address: &str| {
            let firewall = cluster(&format!("[firewall]\n{from}")).firewall.unwrap();
            let mut networks = firewall.admin_from.iter();
            networks.any(|network| network.holds(address.parse().unwrap()))
        };
        assert!(holds("", "198.51.100.1") && holds("", "2001:db8::1"));
        let office = "ssh_from = '192.0.2.128/25'";
        assert!(holds(office, "192.0.2.255") && holds(office, "::ffff:192.0.2.128"));
        assert!(!holds(office, "192.0.2.127") && !holds(office, "2001:db8::1"));
        assert!(!holds("ssh_from = '2001:db8::1'", "192.0.2.1"));
        assert!(!holds("admin_from = []", "192.0.2.1"));
    }

    #[test]
    fn mistakes() {
        for (line, words) in [
            ("trusted = 'office.example'", "not an IP address"),
            ("trusted = '192.0.2.0/33'", "not an IP address"),
            ("trusted = '192.0.2.7/24'", "\"192.0.2.0/24\""),
            ("ssh_ports = []", "lock everybody out"),
            ("ssh_ports = 0", "invalid port"),
            ("open.web.ports = '90-80'", "invalid port"),
            ("open.web.ports = 65536", "invalid port"),
            ("open.web.from = '192.0.2.1'", "has no `ports`"),
            ("open.web = { ports = 80, protocol = 'icmp' }", "protocol"),
            ("open.web = { ports = 80, nodesets = 'cpy' }", "`cpu`"),
        ] {
            refused(&format!("[firewall]\n{line} #!!"), words);
        }
    }
}
