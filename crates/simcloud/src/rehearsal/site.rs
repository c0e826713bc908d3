//! Stands containers in for the machines of a site that bursts into a cloud.

use std::net::Ipv4Addr;

use anyhow::Result;
use host::{Console, disk};
use spec::{Cluster, Machine, SshAccess};

use super::{RehearsalEnv, Rehearsed, Setup, build_images};

/// The names of the site's machines. Empty if the whole cluster is on a cloud.
pub fn machines(cluster: &Cluster) -> Vec<String> {
    let on_site = |machine: &Machine<'_>| !cluster.provider.is_cloud() && machine.is_pushed();
    let machines = cluster.machines().filter(on_site);
    machines.map(|machine| machine.name.into()).collect()
}

/// Configures the cloud, which boots the site's machines, and puts those in the place of the real ones.
pub fn start<C: Rehearsed>(
    env: &RehearsalEnv<C>,
    settings: &C::Settings,
    cluster: &mut Cluster,
    setup: &Setup,
    console: &dyn Console,
) -> Result<()> {
    // A site's machines are there before any `up`.
    build_images(env, cluster, &setup.bootstrap, console)?;
    let addresses = env.configure(settings)?;
    let address = |name: &String| addresses.get(name).map(Ipv4Addr::to_string);
    for host in &mut cluster.hosts {
        (host.address, host.internal_address) = (address(&host.name), None);
    }
    for set in cluster.nodesets.iter_mut().filter(|set| !set.is_on_cloud) {
        set.addresses = set.nodes.iter().filter_map(address).collect();
        set.internal_addresses.clear();
    }
    let (proxy, keys) = (
        env.proxy_command(&std::env::current_exe()?),
        env.sandbox().keys(),
    );
    let key = |name| {
        format!(
            "\"{}\"",
            keys.join(name).display().to_string().replace('%', "%%")
        )
    };
    let text = format!(
        "ProxyCommand {proxy}\nHostKeyAlias sandbox\nUserKnownHostsFile {}\nIdentityFile {}\n\
         IdentitiesOnly yes\nIdentityAgent none\nUpdateHostKeys no\n",
        key("known_hosts"),
        key("operator"),
    );
    let config = keys.join("site.conf");
    if disk::read(&config)?.as_deref() != Some(text.as_bytes()) {
        disk::write(&config, text.as_bytes(), 0o600, None)?;
    }
    cluster.provider = spec::Provider::Ssh(SshAccess {
        user: Some("root".into()),
        config: Some(config),
    });
    env.await_site(&addresses)
}
