//! Whether the project has room for what is about to be made.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::openstack::api::{Api, Service};

/// Each quota's word here, the service's own, and its words for the limit and the use.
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
    let calls = [
        (Service::Compute, "limits"),
        (Service::Volume, "limits"),
        (Service::Network, &*details),
    ];
    let replies = host::parallel::map(calls, |(service, path)| {
        api.get(service, path, &[]).unwrap_or_default()
    });
    let shortfall = |(quota, needed): (&str, i64)| {
        let in_limits = |table: &[[&'static str; 4]], place: usize| {
            let [_, name, limit, used] = *table.iter().find(|row| row[0] == quota)?;
            let limits = &replies.get(place)?["limits"]["absolute"];
            Some((name, limits[limit].as_i64()?, limits[used].as_i64()?))
        };
        let in_neutron = || {
            let amounts = &replies.get(2)?["quota"][quota];
            Some((quota, amounts["limit"].as_i64()?, amounts["used"].as_i64()?))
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
