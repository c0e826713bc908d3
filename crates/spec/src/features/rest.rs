//! slurmrestd.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::Context;
use crate::read::{List, table};
use crate::report::{Mistake, quoted};
use crate::values::{HostName, Int, string_type};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rest {
    /// Never empty.
    pub hosts: Vec<String>,
    pub listen: SocketAddr,
}

string_type! {
    /// An IPv4 or IPv6 address.
    Ip, |text| match text.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) => Err(Mistake::new(
            format!("{} is not an IP address", quoted(text)),
            "write it like \"192.0.2.1\", or \"0.0.0.0\" for all of a host's addresses",
        )),
    }
}

table! {
    pub struct RestTable {
        /// Set to `false` to turn off slurmrestd, for example in an environment's overlay. Default: `true`, if the
        /// table is present.
        pub enabled: Option<bool>,
        /// The hosts that run slurmrestd. Default: the controller.
        pub hosts: List<HostName>,
        /// The address that slurmrestd listens on. slurmrestd has no TLS, so on any address but loopback, tokens cross
        /// the network in the clear. Default: `"127.0.0.1"`.
        pub listen: Option<Ip>,
        /// The TCP port. slurmrestd runs unprivileged, so it can't use a port below 1024. Default: `6820`.
        pub port: Option<Int<1024, 65_535>>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Rest> {
    let (table, report) = (&context.file.rest, &mut *context.report);
    let known = || context.cluster.hosts.iter().map(|host| host.name.as_str());
    for host in table.hosts.strs() {
        if !known().any(|name| name == host) && !report.is_invalid(&["hosts"]) {
            let help = report.suggest(host, known(), "name a host from `[hosts]`");
            let message = format!("there is no host {}", quoted(host));
            report.item(&["rest", "hosts"], host, message, help);
        }
        let mut hosts = context.cluster.hosts.iter();
        if hosts.any(|known| known.name == host && known.roles.is_empty())
            && !report.is_invalid(&["hosts", host, "roles"])
        {
            let message = format!("{} has no built-in role, and so has no Slurm", quoted(host));
            report.item(
                &["rest", "hosts"],
                host,
                message,
                "name another host, or give this one a role",
            );
        }
    }
    if report.is_empty_list(&["rest", "hosts"]) {
        let help = "list a host, or remove the key to use the controller";
        report.value(&["rest", "hosts"], "`hosts` is empty", help);
    }
    let port = table.port.map_or(6820, Int::u16);
    if [3306, 6817, 6818, 6819].contains(&port) {
        let message = "a Slurm daemon or MariaDB already uses this port";
        report.value(&["rest", "port"], message, "use another port, like 6820");
    }
    let address = table.listen.as_deref().and_then(|text| text.parse().ok());
    let address = address.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
    if table.hosts.len() > 1 && !address.is_loopback() && !address.is_unspecified() {
        let message = "several hosts can't all listen on one address";
        report.value(&["rest", "listen"], message, "use \"0.0.0.0\"");
    }
    (report.has(&["rest"]) && table.enabled != Some(false)).then(|| Rest {
        hosts: match table.hosts.is_empty() {
            true => vec![context.cluster.control_host().into()],
            false => table.hosts.strings(),
        },
        listen: SocketAddr::new(address, port),
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn by_default_only_the_controller_itself_reaches_it() {
        assert_eq!(cluster("").rest, None);
        let rest = cluster("[rest]").rest.unwrap();
        assert_eq!(rest.hosts, ["ctl"]);
        assert_eq!(rest.listen.to_string(), "127.0.0.1:6820");
    }

    #[test]
    fn mistakes() {
        refused("[rest]\nhosts = 'ctk' #!!", "did you mean `ctl`");
        refused("[rest]\nhosts = [] #!!", "`hosts` is empty");
        refused("[rest]\nlisten = '0.0.0.0:80' #!!", "not an IP address");
        refused("[rest]\nport = 80 #!!", "too small");
        refused("[rest]\nport = 6817 #!!", "uses this port");
        refused(
            "[hosts.in]\nroles = ['login']\n[rest]\nhosts = ['ctl', 'in']\nlisten = '192.0.2.1' #!!",
            "can't all listen",
        );
    }
}
