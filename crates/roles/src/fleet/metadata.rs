//! nftables rules that let only root reach a cloud's metadata server.

use host::{Desired, Service, Stage};

use crate::HEADER;
use crate::resources::unit_file;

const GUARD_RULES: &str = "/etc/slurmyard/metadata.nft";

/// Whoever reaches the metadata server has the machine's cloud credentials.
pub fn guard((address, port): (std::net::Ipv4Addr, u16), out: &mut Desired) {
    const TABLE: &str = "table inet slurmyard-metadata";
    // The server also listens on ports 443 and 8080, and on this IPv6 address.
    let rules = format!(
        "{HEADER}{TABLE}\ndelete {TABLE}\n{TABLE} {{\n    chain output {{\n        type filter hook output priority filter;\n        \
         ip daddr {address} tcp dport {{ {port}, 443, 8080 }} meta skuid != 0 reject with tcp reset\n        \
         ip6 daddr fd20:ce::254 tcp dport != 53 meta skuid != 0 reject with tcp reset\n    }}\n}}\n"
    );
    let text = format!(
        "[Unit]\nDescription=Keeps users from the cloud's metadata server\nDefaultDependencies=no\nAfter=local-fs.target nftables.service\n\
         Wants=network-pre.target\nBefore=network-pre.target\nPartOf=nftables.service\nReloadPropagatedFrom=nftables.service\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/sbin/nft -f {GUARD_RULES}\nExecReload=/usr/sbin/nft -f {GUARD_RULES}\n\n\
         [Install]\nWantedBy=sysinit.target\n"
    );
    out.add_packages(Stage::Prerequisites, ["nftables"]);
    out.add_file(Stage::Prerequisites, GUARD_RULES, rules);
    out.add(
        Stage::Prerequisites,
        unit_file("slurmyard-metadata.service", &text),
    );
    out.add(
        Stage::Prerequisites,
        Service {
            reload_on: vec![GUARD_RULES.into()],
            ..Service::exclusive("slurmyard-metadata")
        },
    );
}
