//! Google Compute Engine: the project, the network and each machine's VM settings.

pub mod family;
mod keys;
mod machine;
mod rules;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

pub(crate) use self::keys::{GceMachineKeys, GceProviderKeys};
pub use self::machine::{Disk, FlexStart, Vm};
pub use self::values::Engine;
pub use super::cloud::Access;

use self::machine::Defaults;
use self::values::{GceImage, GceName, GceNetwork, valid_names};
use super::Context;
use super::cloud::{self, CloudMachineKeys, Common};
use crate::SshAccess;
use crate::file::ProviderTable;
use crate::report::quoted;
use crate::values::ProviderKind;

/// The key of the secret that a controller is given as its credentials.
pub const CREDENTIALS: &str = "gce.credentials";

const IAP_RANGE: &str = "35.235.240.0/20";

/// The project, and the VM settings of each host and nodeset on GCE.
#[derive(Debug, Clone, PartialEq)]
pub struct Gce {
    pub project: String,
    pub region: String,
    pub network: Network,
    pub access: Access,
    pub ssh: SshAccess,
    /// The ranges that may connect to SSH on the hosts.
    pub ssh_from: Vec<String>,
    /// The ranges that reach every port, as the cluster's own machines do.
    pub trusted_ranges: Vec<String>,
    /// There is a secret [`CREDENTIALS`].
    pub has_credentials: bool,
    /// An emulator's URL, in place of Google's. No credentials are sent to it.
    pub endpoint: Option<String>,
    pub state_disk_gib: u64,
    pub home_disk_gib: u64,
    /// Empty if the hosts are on premises.
    pub hosts: BTreeMap<String, Vm>,
    pub nodesets: BTreeMap<String, Vm>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Network {
    Own {
        range: String,
    },
    /// Both are paths from `projects/` on.
    Existing {
        network: Option<String>,
        subnetwork: String,
    },
}

/// `None` unless a host or a nodeset is on GCE.
pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Gce> {
    let (file, cluster) = (context.file, context.cluster);
    let provider @ (name, table) = cloud::used_provider(context, ProviderKind::Gce)?;
    let (keys, shared, report) = (&table.gce, &table.on_cloud, &mut *context.report);
    let path = |key| ["providers", name, key];
    for (key, given, example) in [
        ("project", keys.project.is_some(), "my-project"),
        ("region", shared.region.is_some(), "us-central1"),
    ] {
        if !given {
            let help = format!("add it, like `{key} = \"{example}\"`");
            report.missing(&["providers", name], key, help);
        }
    }
    let project = keys.project.as_deref().unwrap_or_default();
    let region = valid_names::<GceName>(&path("region"), &shared.region, report).pop();
    let region = region.as_deref().unwrap_or_default();
    if let Some((proper, _)) = region
        .rsplit_once('-')
        .filter(|(_, letter)| letter.len() == 1)
    {
        report.value(
            &path("region"),
            "`region` names a zone",
            format!("write `region = \"{proper}\"`, and name the zone in `zones`"),
        );
    }
    let defaults = Defaults {
        has_slurm: cluster.has_slurm(),
        zones: valid_names::<GceName>(&path("zones"), &*shared.zones, report),
        image: valid_names::<GceImage>(&path("image"), &shared.image, report).pop(),
        has_credentials: shared.credentials.is_some(),
        keys,
        region,
    };
    rules::check_zones(&path("zones"), &defaults.zones, region, report);
    rules::check_labels(&path("labels"), &keys.labels, report);

    let mut common = Common::resolve(provider, CREDENTIALS, context);
    if common.access == Access::Iap {
        common.ssh_from.push(IAP_RANGE.into());
    }
    let mut gce = Gce {
        project: project.into(),
        region: region.into(),
        network: network(provider, region, context),
        access: common.access,
        ssh: common.ssh,
        ssh_from: common.ssh_from,
        trusted_ranges: common.trusted_ranges,
        has_credentials: defaults.has_credentials,
        endpoint: (keys.endpoint.as_deref()).map(|url| url.trim_end_matches('/').into()),
        state_disk_gib: common.state_disk_gib,
        home_disk_gib: common.home_disk_gib,
        hosts: BTreeMap::new(),
        nodesets: BTreeMap::new(),
    };
    let report = &mut *context.report;
    let none = (CloudMachineKeys::default(), GceMachineKeys::default());
    for host in cluster.hosts.iter().filter(|_| cluster.provider.is_cloud()) {
        let own = file.hosts.iter().find(|(name, _)| *name == host.name);
        let own = own.map_or((&none.0, &none.1), |(_, table)| {
            (&table.on_cloud, &table.gce)
        });
        let vm = machine::of_host(cluster, host, own, &defaults, report);
        gce.hosts.insert(host.name.clone(), vm);
    }
    let declared = &cluster.nodesets[cluster.nodesets.len() - file.nodesets.iter().len()..];
    for (set, (_, table)) in declared.iter().zip(file.nodesets.iter()) {
        if set.is_on_cloud {
            let vm = machine::of_nodeset(set, (&table.on_cloud, &table.gce), &defaults, report);
            gce.nodesets.insert(set.name.clone(), vm);
        }
    }
    rules::check_cluster(cluster, &gce, report);
    Some(gce)
}

fn network(
    provider @ (name, table): (&str, &ProviderTable),
    region: &str,
    context: &mut Context<'_, '_>,
) -> Network {
    let (keys, report) = (&table.gce, &mut *context.report);
    let path = |key| ["providers", name, key];
    let project = keys.project.as_deref().unwrap_or_default();
    let network =
        valid_names::<GceNetwork>(&path("network"), &table.on_cloud.network, report).pop();
    let network = network
        .as_deref()
        .map(|network| match network.contains('/') {
            true => network.to_owned(),
            false => format!("projects/{project}/global/networks/{network}"),
        });
    // An automatic network has a subnetwork of its own name in each region.
    let Some(given) = keys.subnetwork.as_deref().or(network.as_deref()) else {
        if !context.cluster.provider.is_cloud() && !report.is_invalid(&path("network")) {
            let help =
                "name the subnetwork that the site's VPN reaches, like `subnetwork = \"hpc\"`";
            report.missing(&["providers", name], "subnetwork", help);
        }
        let range = cloud::own_range(provider, context);
        return Network::Own { range };
    };
    cloud::refuse_with_existing(name, "range", report);
    let subnetwork = match given.split('/').collect::<Vec<_>>()[..] {
        [_, _, "regions", own, ..] => {
            if own != region && !region.is_empty() {
                let message = format!("the subnetwork is not in the region {}", quoted(region));
                report.value(
                    &path("subnetwork"),
                    message,
                    "name one in the provider's `region`",
                );
            }
            given.to_owned()
        }
        [_, owner, .., last] => format!("projects/{owner}/regions/{region}/subnetworks/{last}"),
        _ => {
            let owner = network
                .as_deref()
                .and_then(|network| network.split('/').nth(1));
            let owner = owner.unwrap_or(project);
            format!("projects/{owner}/regions/{region}/subnetworks/{given}")
        }
    };
    Network::Existing {
        network,
        subnetwork,
    }
}
