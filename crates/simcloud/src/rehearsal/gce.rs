//! Prepares a simulated Compute Engine project, and any site machines, for a cluster's rehearsal.

use std::collections::BTreeSet;

use anyhow::Result;
use host::Console;
use providers::{Bootstrap, Fault, Places, Provider};
use spec::features::gce::{CREDENTIALS, Gce, Network};
use spec::{Cluster, Role};

use super::{Hosts, RehearsalEnv, Rehearsed, Setup, no_cloud, open_env, site};
use crate::gce::{self, Compute, Existing, Settings};

/// What an existing subnetwork is taken to have.
const EXISTING_RANGE: &str = "10.128.0.0/16";

impl Rehearsed for Compute {
    const KEPT: &str = "/disks/";
    const STOCK: &[&str] = &[];

    fn prepare(
        cluster: &mut Cluster,
        setup: &Setup,
        console: &dyn Console,
    ) -> Result<RehearsalEnv> {
        let cloud = cluster.gce.as_mut().ok_or_else(no_cloud)?;
        (cloud.endpoint, cloud.has_credentials, cloud.ssh.config) = (None, false, None);
        let cloud = cloud.clone();
        cluster.secrets.retain(|secret| secret.key != CREDENTIALS);
        let (env, settings): (RehearsalEnv, _) = (
            open_env(cluster, setup, console)?,
            settings(cluster, &cloud),
        );
        if settings.site.is_empty() {
            env.configure(&settings)?;
            cluster.provider = spec::Provider::Gce(cloud.ssh);
        } else {
            site::start(&env, &settings, cluster, setup, console)?;
        }
        Ok(env)
    }

    fn provider(
        env: &RehearsalEnv,
        cluster: &Cluster,
        places: Places,
        bootstrap: &Bootstrap,
    ) -> Result<Box<dyn Provider>> {
        let cloud = env.for_gce(&std::env::current_exe()?);
        providers::gce::provider(cluster, places, bootstrap, Some(cloud))
    }

    fn fault(fault: Fault, hosts: &Hosts) -> Result<gce::Fault> {
        Ok(match fault {
            Fault::Kill(name) if hosts.has(&name) => gce::Fault::Reset(hosts.vm(name)),
            Fault::Kill(name) => gce::Fault::Delete(name),
            Fault::Hang(name) => gce::Fault::Hang(hosts.vm(name)),
            Fault::Preempt {
                node,
                notice_seconds,
            } => gce::Fault::Preempt {
                vm: hosts.vm(node),
                notice_seconds: (notice_seconds > 0)
                    .then(|| u32::try_from(notice_seconds).unwrap_or(u32::MAX)),
            },
            Fault::Stockout { zone, machine_type } => gce::Fault::Stockout {
                zone,
                machine_type,
                spare: 0,
            },
            Fault::Quota(nodes) => gce::Fault::Quota {
                metric: "INSTANCES".into(),
                limit: hosts.with_nodes(nodes),
            },
            Fault::Clear => gce::Fault::Clear,
        })
    }
}

/// A cloud that has all that the file takes for granted.
fn settings(cluster: &Cluster, cloud: &Gce) -> Settings {
    let (project, region) = (&cloud.project, &cloud.region);
    let vms = || cloud.hosts.values().chain(cloud.nodesets.values());
    let mut zones: BTreeSet<String> = vms().flat_map(|vm| vm.zones.clone()).collect();
    zones.extend(["a", "b", "c"].map(|letter| format!("{region}-{letter}")));
    let mut settings = Settings::new(project, region, &Vec::from_iter(zones));
    // Slurm ignores a node whose boot time precedes the request to resume the node.
    (settings.operation_ms, settings.boot_ms) = (100, 2000);
    (settings.repair_ms, settings.queue_ms) = (3000, 3000);
    let names = |host: &str| {
        [
            host.to_owned(),
            providers::gce::host_vm_name(&cluster.name, host),
        ]
    };
    settings.key_holders = cluster.hosts_with(Role::Control).flat_map(names).collect();
    settings.site = site::machines(cluster);
    if let Network::Existing {
        network,
        subnetwork,
    } = &cloud.network
    {
        let namesake =
            || subnetwork.replace(&format!("regions/{region}/subnetworks"), "global/networks");
        let (network, subnetwork) = (network.clone().unwrap_or_else(namesake), subnetwork.clone());
        settings.existing.push(Existing::Network {
            network,
            subnetwork,
            range: EXISTING_RANGE.into(),
        });
    }
    settings
        .existing
        .extend(vms().filter_map(|vm| vm.image.clone()).map(Existing::Image));
    for vm in vms() {
        let (Some(given), Some(machine_type)) = (&vm.reservation, vm.machine_types.first()) else {
            continue;
        };
        let (owner, name) = match given.split('/').collect::<Vec<_>>()[..] {
            ["projects", owner, .., name] => (owner, name),
            _ => (project.as_str(), given.as_str()),
        };
        let zone = vm
            .zones
            .first()
            .cloned()
            .unwrap_or_else(|| format!("{region}-a"));
        settings.existing.push(Existing::Reservation {
            path: format!("projects/{owner}/zones/{zone}/reservations/{name}"),
            machine_type: machine_type.clone(),
            count: u32::try_from(cluster.machines().count()).unwrap_or(u32::MAX),
        });
    }
    settings
}
