//! A firewall on each machine, in an nftables table of our own.
//!
//! The rules don't depend on who runs `up`. If they would shut that operator out, the machine is refused.

use std::collections::BTreeSet;
use std::net::IpAddr;

use host::{Desired, Service, Stage, Step};
use spec::features::firewall::{Firewall, Network, Ports, Protocol};
use spec::{Machine, Role};

use crate::part::Part;
use crate::resources::shell_step;
use crate::{HEADER, Inputs, Limitation, shell};

const RULES: &str = "/etc/slurmyard/firewall.nft";
const UNIT: &str = "/etc/systemd/system/slurmyard-firewall.service";
const TABLE: &str = "table inet slurmyard";

pub(crate) const PART: Part = Part {
    add,
    add_with_shared: super::host_firewall::add,
    preflight_errors,
    limitations,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(firewall) = wanted(inputs) else {
        return;
    };
    // The site's own unit flushes every table when it loads its rules.
    let unit = format!(
        "{HEADER}[Unit]\nDescription=The cluster's firewall\nDefaultDependencies=no\n\
         After=local-fs.target nftables.service\nWants=network-pre.target\nBefore=network-pre.target\n\
         PartOf=nftables.service\nReloadPropagatedFrom=nftables.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/sbin/nft -f {RULES}\n\
         ExecReload=/usr/sbin/nft -f {RULES}\nExecStop=-/usr/sbin/nft delete {TABLE}\n\n\
         [Install]\nWantedBy=sysinit.target\n"
    );
    // In the first stage, so that a file server admits a new node before that mounts from it.
    out.add_packages(Stage::Prerequisites, ["nftables"]);
    out.add_file(
        Stage::Prerequisites,
        RULES,
        rules(inputs, firewall, machine),
    );
    out.add_file(Stage::Prerequisites, UNIT, unit);
    let service = Service {
        reload_on: vec![RULES.into()],
        ..Service::exclusive("slurmyard-firewall")
    };
    out.add(Stage::Prerequisites, service);
    // A flush leaves the unit active.
    let reload = Step {
        unless: shell(
            "nft list chain inet slurmyard input | grep -q 'iif \"lo\"'",
            &[],
        ),
        ..shell_step("load of the firewall's rules", r#"nft -f "$1""#, &[RULES])
    };
    out.add(Stage::Prerequisites, reload);
}

/// Why this machine can't have what the file asks for.
fn preflight_errors(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<String> {
    let Some(firewall) = wanted(inputs) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    if let Some(name) = machine
        .internal_address()
        .filter(|address| address.parse::<IpAddr>().is_err())
    {
        all.push(format!(
            "the firewall loads before names resolve, so its internal address must be an IP address, not {name}"
        ));
    }
    let Some(login) = inputs.platform.logins.get(machine.name) else {
        return all;
    };
    let (from, port) = (login.from.to_canonical(), login.port);
    let is_among = |networks: &[Network]| networks.iter().any(|network| network.holds(from));
    if from.is_loopback()
        || is_among(&firewall.trusted)
        || members(inputs).any(|member| member == from)
    {
        return all;
    }
    if !firewall.ssh_ports.iter().any(|ports| ports.holds(port)) {
        all.push(format!(
            "the firewall would lock you out: you log in on port {port}, which is not in `ssh_ports`"
        ));
    }
    if !is_among(&ssh_sources(inputs, firewall, machine)) {
        all.push(format!(
            "the firewall would lock you out: you log in from {from}, which is not in `admin_from`"
        ));
    }
    all
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let is_left_out = inputs.cluster.firewall.is_some() && wanted(inputs).is_none();
    Vec::from_iter(is_left_out.then(|| {
        Limitation::new(
            "there is no firewall",
            "nothing outside a sandbox has a route into it",
        )
    }))
}

fn wanted<'a>(inputs: &Inputs<'a>) -> Option<&'a Firewall> {
    let firewall = inputs.cluster.firewall.as_ref();
    firewall.filter(|_| inputs.platform.sandbox.is_none())
}

/// The cluster's own addresses. A machine that has never been reached may have none yet.
pub(super) fn members<'a>(inputs: &'a Inputs<'_>) -> impl Iterator<Item = IpAddr> + 'a {
    let (machines, nodesets) = (inputs.cluster.machines(), inputs.cluster.nodesets.iter());
    let fabrics = nodesets.flat_map(|set| &set.equipment.fabric);
    machines
        .filter_map(|machine| inputs.address(machine.name).parse().ok())
        .chain(fabrics.flat_map(|fabric| fabric.addresses.iter().copied()))
}

/// Where the site gives the fabric its addresses, we know only its interface.
pub(super) fn unnumbered_fabric<'a>(machine: &Machine<'a>) -> Option<&'a str> {
    let fabric = machine.nodeset?.equipment.fabric.as_ref()?;
    fabric.addresses.is_empty().then_some(&fabric.interface)
}

fn ssh_sources(inputs: &Inputs<'_>, firewall: &Firewall, machine: &Machine<'_>) -> Vec<Network> {
    let has_users = machine.has(Role::Login) || machine.name == inputs.cluster.login_host();
    let users = firewall.ssh_from.iter().filter(|_| has_users);
    let all: BTreeSet<Network> = users.chain(&firewall.admin_from).copied().collect();
    all.into_iter().collect()
}

fn source(address: IpAddr) -> &'static str {
    if address.is_ipv4() {
        "ip saddr"
    } else {
        "ip6 saddr"
    }
}

/// A match for each pair, since older releases refuse a set whose ranges overlap.
fn openings(protocol: Protocol, ports: &[Ports], from: &[Network]) -> Vec<String> {
    let protocol = if protocol == Protocol::Tcp {
        "tcp"
    } else {
        "udp"
    };
    let pairs = from
        .iter()
        .flat_map(|from| ports.iter().map(move |ports| (from, ports)));
    pairs
        .map(|(from, ports)| format!("{} {from} {protocol} dport {ports}", source(from.address())))
        .collect()
}

fn rules(inputs: &Inputs<'_>, firewall: &Firewall, machine: &Machine<'_>) -> String {
    let mut accepted = crate::words([
        "iif \"lo\"",
        "ct state established,related",
        "meta l4proto { icmp, ipv6-icmp }",
        // DHCP's answers don't come from the address that was asked.
        "meta nfproto ipv4 udp sport 67 udp dport 68",
        "ip6 saddr fe80::/10 udp dport 546",
    ]);
    let members: BTreeSet<IpAddr> = members(inputs).collect();
    let (v4, v6): (Vec<IpAddr>, Vec<IpAddr>) = members.into_iter().partition(IpAddr::is_ipv4);
    for family in [v4, v6] {
        let lines: String = family
            .iter()
            .map(|address| format!("            {address},\n"))
            .collect();
        accepted.extend(
            family
                .first()
                .map(|first| format!("{} {{\n{lines}        }}", source(*first))),
        );
    }
    accepted.extend(unnumbered_fabric(machine).map(|interface| format!("iifname \"{interface}\"")));
    accepted.extend(
        firewall
            .trusted
            .iter()
            .map(|network| format!("{} {network}", source(network.address()))),
    );

    accepted.extend(
        inputs
            .cloud_networks()
            .iter()
            .map(|range| format!("ip saddr {range}")),
    );

    let ssh_from = ssh_sources(inputs, firewall, machine);
    accepted.extend(openings(Protocol::Tcp, &firewall.ssh_ports, &ssh_from));
    if let Some(listen) =
        crate::slurm::rest::listen(inputs, machine).filter(|listen| !listen.ip().is_loopback())
    {
        accepted.extend(openings(
            Protocol::Tcp,
            &[Ports::one(listen.port())],
            &firewall.rest_from,
        ));
    }
    let portal = inputs.cluster.portal.as_ref();
    if let Some(portal) = portal.filter(|portal| portal.host == machine.name) {
        let ports = portal.ports().map(Ports::one);
        accepted.extend(openings(Protocol::Tcp, &ports, &firewall.portal_from));
    }
    for opening in firewall
        .openings
        .iter()
        .filter(|opening| opening.on.matches(machine))
    {
        accepted.extend(openings(opening.protocol, &opening.ports, &opening.from));
    }
    let lines: String = accepted
        .iter()
        .map(|rule| format!("        {rule} accept\n"))
        .collect();
    // A file is one transaction, so no packet meets a half-made table.
    format!(
        "{HEADER}{TABLE}\ndelete {TABLE}\n{TABLE} {{\n    chain input {{\n        \
         type filter hook input priority filter; policy drop;\n{lines}    }}\n}}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Secrets;
    use crate::tests::{on_site, server, site};
    use proto::Platform;

    #[test]
    fn each_machine_opens_what_its_role_needs() {
        let cluster = site(
            "[rest]\nlisten = '0.0.0.0'\n[firewall]\nssh_from = '198.51.100.0/24'\nadmin_from = '2001:db8::7'\n\
             open.metrics = { ports = '9100-9101', protocol = 'udp', from = '203.0.113.1', roles = 'compute' }",
        );
        let opened = |name| -> Vec<String> {
            let desired = on_site(&cluster, &server(), name);
            let rules = desired
                .files()
                .find(|file| file.path == RULES)
                .unwrap()
                .content
                .text();
            let lines = rules
                .lines()
                .map(str::trim)
                .skip_while(|line| *line != "} accept");
            lines
                .filter(|line| line.contains("dport"))
                .map(String::from)
                .collect()
        };
        let admin = "ip6 saddr 2001:db8::7/128 tcp dport 22 accept";
        let office = |port| format!("ip saddr 198.51.100.0/24 tcp dport {port} accept");
        assert_eq!(opened("head"), [&office(22), admin, &office(6820)]);
        assert_eq!(
            opened("n1"),
            [admin, "ip saddr 203.0.113.1/32 udp dport 9100-9101 accept"]
        );
    }

    #[test]
    fn the_operator_is_never_locked_out() {
        let errors = |keys: &str, name: &str, from: &str, port| {
            let cluster = site(&format!("[firewall]\n{keys}"));
            let (from, facts) = (from.parse().unwrap(), server());
            let login = host::Login {
                user: "root".into(),
                uid: 0,
                home: "/root".into(),
                from,
                at: from,
                port,
            };
            let inputs = Inputs {
                cluster: &cluster,
                id: "id",
                inherited: &Default::default(),
                platform: &Platform {
                    addresses: [("head".into(), "192.0.2.1".into())].into(),
                    logins: [(name.into(), login)].into(),
                    ..Platform::default()
                },
                facts: &|_| &facts,
                secrets: &Secrets::masked(),
                slurm: slurm::Version::new(24, 11),
            };
            let machine = cluster
                .machines()
                .find(|machine| machine.name == name)
                .unwrap();
            preflight_errors(&inputs, &machine).concat()
        };
        let (outside, jump_only) = ("198.51.100.7", "admin_from = []");
        assert_eq!(errors("", "n1", outside, 22), "");
        assert_eq!(errors(jump_only, "head", outside, 22), "");
        assert_eq!(errors(jump_only, "n1", "192.0.2.1", 2222), "");
        assert_eq!(
            errors("trusted = '198.51.100.0/24'", "n1", outside, 2222),
            ""
        );
        assert!(errors(jump_only, "n1", outside, 22).contains("from 198.51.100.7"));
        assert!(errors("", "head", outside, 2222).contains("port 2222"));
    }
}
