//! The provider that a cluster uses, and what it asks of the machines.

use std::collections::HashMap;
use std::path::Path;

use super::Names;
use crate::file::{File, ProviderTable};
use crate::report::{Report, quoted};
use crate::values::ProviderKind;
use crate::{Cluster, Machine, Provider, SshAccess};

pub fn resolve(file: &File, folder: &Path, report: &mut Report<'_>) -> Provider {
    for (name, table) in file.providers.iter() {
        if table.kind.is_none() {
            report.missing(
                &["providers", name],
                "kind",
                "add `kind = \"sandbox\"`, `\"ssh\"`, `\"gce\"` or `\"openstack\"`",
            );
        }
    }
    let known = Names::new("provider", "providers", file.providers.names());
    let chosen = file.cluster.provider.as_deref();
    known.check_all(&["cluster", "provider"], chosen, report);
    let of_hosts = file
        .hosts
        .iter()
        .map(|(name, host)| ("hosts", name, &host.provider));
    let of_nodesets = file
        .nodesets
        .iter()
        .map(|(name, set)| ("nodesets", name, &set.provider));
    let named: Vec<_> = of_hosts
        .chain(of_nodesets)
        .map(|(table, name, provider)| (table, name, provider.as_deref()))
        .collect();
    let is_kind = |name, wanted| kind(file, name) == Some(wanted);
    // A site that bursts names the cloud provider on some nodesets, and need not name the SSH provider.
    let bursts_to = named
        .iter()
        .find(|(table, _, provider)| {
            *table == "nodesets" && kind(file, *provider).is_some_and(ProviderKind::is_cloud)
        })
        .and_then(|entry| entry.2);
    let others: Vec<&str> = file
        .providers
        .names()
        .filter(|name| Some(*name) != bursts_to)
        .collect();
    let site = others
        .first()
        .copied()
        .filter(|provider| others.len() == 1 && is_kind(Some(provider), ProviderKind::Ssh));
    let of_a_host = named
        .iter()
        .filter(|(table, ..)| *table == "hosts")
        .find_map(|entry| entry.2);
    let used = chosen
        .or(of_a_host)
        .or(site)
        .or(named.iter().find_map(|entry| entry.2));
    for (table, name, provider) in named {
        let path = [table, name, "provider"];
        let is_burst =
            table == "nodesets" && provider == bursts_to && is_kind(used, ProviderKind::Ssh);
        if known.check_all(&path, provider, report)
            && provider.is_some()
            && provider != used
            && !is_burst
        {
            let help = "use one provider for all machines, or an `ssh` provider with some nodesets on a cloud";
            report.value(&path, "these two providers can't share a cluster", help);
        }
    }
    if let Some(second) = file.providers.names().nth(1).filter(|_| used.is_none())
        && !report.is_invalid(&["cluster", "provider"])
    {
        let site = file
            .providers
            .names()
            .find(|provider| is_kind(Some(provider), ProviderKind::Ssh));
        let help = format!(
            "choose one in `[cluster]`, like `provider = \"{}\"`",
            site.unwrap_or(second)
        );
        report.key(
            &["providers", second],
            "there are several providers, and the cluster names none",
            help,
        );
    }

    let mut tables = file.providers.iter();
    let table = tables.find(|(name, _)| used.is_none_or(|used| used == *name));
    let access = |table: &ProviderTable| SshAccess {
        user: table.user.as_deref().map(String::from),
        config: table.ssh_config.as_ref().map(|path| folder.join(path)),
    };
    match table.map(|(_, table)| table) {
        Some(table) if table.kind == Some(ProviderKind::Ssh) => Provider::Ssh(access(table)),
        Some(table) if table.kind == Some(ProviderKind::Gce) => Provider::Gce(access(table)),
        Some(table) if table.kind == Some(ProviderKind::OpenStack) => {
            Provider::OpenStack(access(table))
        }
        table => Provider::Sandbox {
            mirror: table
                .and_then(|table| table.mirror.as_deref())
                .map(String::from),
        },
    }
}

pub fn kind(file: &File, provider: Option<&str>) -> Option<ProviderKind> {
    let (_, table) = file
        .providers
        .iter()
        .find(|(name, _)| Some(*name) == provider)?;
    table.kind
}

pub fn check_machines(cluster: &Cluster, report: &mut Report<'_>) {
    match cluster.provider {
        Provider::Sandbox { .. } => check_sandbox_os(cluster, report),
        Provider::Ssh(_) => refuse_shared_addresses(cluster, report),
        Provider::Gce(_) | Provider::OpenStack(_) => {}
    }
}

fn check_sandbox_os(cluster: &Cluster, report: &mut Report<'_>) {
    let os = cluster.os.unwrap_or_default();
    if !os.name().starts_with("debian") {
        let message = format!("a sandbox can't run {}", os.name());
        report.value(
            &["cluster", "os"],
            message,
            "choose `debian-13` or `debian-12`",
        );
    }
    let of_hosts = cluster
        .hosts
        .iter()
        .map(|host| ("hosts", &host.name, host.os));
    let of_nodesets = cluster
        .nodesets
        .iter()
        .map(|set| ("nodesets", &set.name, set.os));
    for (table, name, own) in of_hosts.chain(of_nodesets) {
        if own.is_some_and(|own| own != os) {
            let message = "all of a sandbox's machines must run the same operating system";
            report.value(&[table, name, "os"], message, "set `os` in `[cluster]`");
        }
    }
}

fn refuse_shared_addresses(cluster: &Cluster, report: &mut Report<'_>) {
    let mut holders: HashMap<&str, &str> = HashMap::new();
    let mut machines = cluster.machines();
    let clash = machines.find_map(|machine| {
        let other = holders.insert(machine.address(), machine.name)?;
        (other != machine.name).then_some((machine, other))
    });
    if let Some((machine @ Machine { name, .. }, other)) = clash {
        let path = match machine.nodeset.filter(|_| machine.host.is_none()) {
            Some(nodeset) => ["nodesets", &nodeset.name, "addresses"],
            None => ["hosts", name, "address"],
        };
        let message = format!(
            "{name} and {other} both have the address {}",
            quoted(machine.address())
        );
        report.value(
            &path,
            message,
            "use distinct addresses; to share a machine, give one host several roles",
        );
    }
}
