//! Whether the project has room for what is about to be made.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::openstack::api::{self, Api, Reply, Service};

/// Each quota's name in a step, its name in the service, and the service's names for its limit and its use.
const NOVA: [[&str; 4]; 3] = [
    [
        "server",
        "instances",
        "maxTotalInstances",
        "totalInstancesUsed",
    ],
    ["cores", "cores", "maxTotalCores", "totalCoresUsed"],
    ["ram", "ram", "maxTotalRAMSize", "totalRAMUsed"],
];
const CINDER: [[&str; 4]; 2] = [
    ["volume", "volumes", "maxTotalVolumes", "totalVolumesUsed"],
    [
        "gigabytes",
        "gigabytes",
        "maxTotalVolumeGigabytes",
        "totalGigabytesUsed",
    ],
];

/// Nova's or Cinder's limits and usage.
#[derive(Deserialize)]
struct Limits {
    absolute: BTreeMap<String, i64>,
}

/// One of Neutron's quotas.
#[derive(Deserialize)]
struct Quota {
    limit: i64,
    used: i64,
}

/// A line for each quota that is too small. One that can't be read is left for the cloud to enforce.
pub fn shortfalls(
    api: &Api,
    needs: impl IntoIterator<Item = (&'static str, i64)>,
) -> Result<Vec<String>> {
    let mut sums = BTreeMap::<_, i64>::new();
    for (quota, amount) in needs {
        let sum = sums.entry(quota).or_default();
        *sum = sum.saturating_add(amount);
    }
    sums.retain(|_, sum| *sum > 0);
    if sums.is_empty() {
        return Ok(Vec::new());
    }
    let details = format!("quotas/{}/details", api.identity()?.project);
    let limits =
        |service| -> Reply<Limits> { api::member(&mut api.get(service, "limits", &[])?, "limits") };
    let quotas = || -> Reply<BTreeMap<String, Quota>> {
        api::member(&mut api.get(Service::Network, &details, &[])?, "quota")
    };
    let (limits, neutron) = host::parallel::both(
        || host::parallel::map([Service::Compute, Service::Volume], limits),
        quotas,
    );
    let shortfall = |(quota, needed): (&str, i64)| {
        let in_limits = |table: &[[&'static str; 4]], place: usize| {
            let [_, name, limit, used] = *table.iter().find(|row| row[0] == quota)?;
            let amounts = &limits.get(place)?.as_ref().ok()?.absolute;
            Some((name, *amounts.get(limit)?, *amounts.get(used)?))
        };
        let in_neutron = || {
            let amounts = neutron.as_ref().ok()?.get(quota)?;
            Some((quota, amounts.limit, amounts.used))
        };
        let (name, limit, used) = in_limits(&NOVA, 0)
            .or_else(|| in_limits(&CINDER, 1))
            .or_else(in_neutron)?;
        let left = limit.saturating_sub(used).max(0);
        (limit >= 0 && needed > left)
            .then(|| format!("`{name}` needs {needed} more, and has {left} of {limit} left"))
    };
    Ok(sums.into_iter().filter_map(shortfall).collect())
}
