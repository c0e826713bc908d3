//! Prepares a simulated OpenStack project for a cluster's rehearsal.

use anyhow::{Result, bail};
use host::{BadRequest, Console, disk};
use providers::{Bootstrap, Fault, Places, Provider};
use spec::features::openstack::{self as file, CREDENTIALS, Network};
use spec::{Cluster, Secret, SecretForm, SecretSource};

use super::{Hosts, RehearsalEnv, Rehearsed, Setup, no_cloud, open_env, site};
use crate::openstack::{self, Flavor, OpenStack, Settings};

impl Rehearsed for OpenStack {
    const KEPT: &str = "volumes/";
    const STOCK: &[&str] = &["cloud-init"];

    fn prepare(
        cluster: &mut Cluster,
        setup: &Setup,
        console: &dyn Console,
    ) -> Result<RehearsalEnv<Self>> {
        let cloud = cluster.openstack.as_mut().ok_or_else(no_cloud)?;
        let is_site = cloud.hosts.is_empty();
        (cloud.cloud, cloud.has_credentials, cloud.ssh.config) = (None, is_site, None);
        let cloud = cloud.clone();
        cluster.secrets.retain(|secret| secret.key != CREDENTIALS);
        let env: RehearsalEnv<Self> = open_env(cluster, setup, console)?;
        let settings = settings(cluster, &cloud);
        if !is_site {
            env.configure(&settings)?;
            cluster.provider = spec::Provider::OpenStack(cloud.ssh);
            return Ok(env);
        }
        // A site's controller gets the credential that the file supplies, so the simulated cloud's takes its place.
        let (folder, name) = (env.sandbox().data(), "controller-clouds.yaml");
        let clouds = openstack::clouds_yaml(&env.endpoint_inside());
        disk::write(&folder.join(name), clouds.as_bytes(), 0o600, None)?;
        cluster.secrets.push(Secret {
            key: CREDENTIALS.into(),
            source: SecretSource::File(name.into()),
            form: SecretForm::Bytes,
            folder,
        });
        site::start(&env, &settings, cluster, setup, console)?;
        Ok(env)
    }

    fn provider(
        env: &RehearsalEnv<Self>,
        cluster: &Cluster,
        places: Places,
        _: &Bootstrap,
    ) -> Result<Box<dyn Provider>> {
        let cloud = env.for_openstack(&std::env::current_exe()?)?;
        providers::openstack::provider(cluster, places, Some(cloud))
    }

    fn fault(fault: Fault, hosts: &Hosts) -> Result<openstack::Fault> {
        Ok(match fault {
            Fault::Kill(name) if hosts.has(&name) => openstack::Fault::Reset(hosts.vm(name)),
            Fault::Kill(name) => openstack::Fault::Delete(name),
            Fault::Hang(name) => openstack::Fault::Hang(hosts.vm(name)),
            Fault::Preempt { .. } => bail!(BadRequest(
                "OpenStack preempts no server; `fault kill` takes one away unannounced".into()
            )),
            Fault::Stockout { zone, machine_type } => openstack::Fault::Stockout {
                zone,
                machine_type,
                spare: 0,
            },
            Fault::Quota(nodes) => openstack::Fault::Quota {
                metric: "instances".into(),
                limit: hosts.with_nodes(nodes),
            },
            Fault::Clear => openstack::Fault::Clear,
        })
    }
}

/// A cloud that has all that the file takes for granted.
fn settings(cluster: &Cluster, cloud: &file::OpenStack) -> Settings {
    let mut settings = Settings {
        // Slurm ignores a node whose boot time precedes the request to resume the node.
        operation_ms: 100,
        boot_ms: 2000,
        hides_links: true,
        site: site::machines(cluster),
        ..Settings::default()
    };
    settings.region = cloud.region.clone().unwrap_or(settings.region);
    let external = cloud.external_network.as_deref().unwrap_or("public");
    settings.networks = vec![openstack::Network::external(external)];
    if let Network::Existing { name } = &cloud.network {
        settings.networks.push(openstack::Network::private(name));
    }
    let usual = settings.flavors.len();
    for (name, server) in cloud.hosts.iter().chain(&cloud.nodesets) {
        add(&mut settings.images, [&server.image]);
        add(&mut settings.zones, &server.zones);
        add(&mut settings.volume_types, &server.disk_type);
        let set = cluster.nodesets.iter().find(|set| set.name == *name);
        let cpus = set.and_then(|set| set.cpus).unwrap_or(2).into();
        // With room for what the kernel and the system keep.
        let ram_mb = set
            .and_then(|set| set.memory_mib)
            .map_or(4096, |mib| mib + mib / 4 + 2048);
        for flavor in &server.flavors {
            match settings
                .flavors
                .iter_mut()
                .enumerate()
                .find(|(_, known)| known.name == *flavor)
            {
                Some((index, _)) if index < usual => {}
                Some((_, known)) => {
                    (known.vcpus, known.ram_mb) = (known.vcpus.max(cpus), known.ram_mb.max(ram_mb))
                }
                None => settings
                    .flavors
                    .push(Flavor::new(flavor, cpus, ram_mb, 100)),
            }
        }
    }
    settings
}

fn add<'a>(names: &mut Vec<String>, more: impl IntoIterator<Item = &'a String>) {
    for name in more {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
}
