//! Names what is missing before anything is made: the API, permissions, images, quota and free names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use spec::Os;
use spec::features::gce::{Access, Engine, Gce, Network, Vm, family};

use super::inventory::Kind;
use super::steps::{Request, Step};
use super::{Google, PlanInputs, catalog, vm};
use crate::gce::api::{self, ApiError, Disk, Reason};
use crate::gce::labels::Owner;
use host::Console;

/// A project or a region, of which only the quotas are asked for.
#[derive(Deserialize)]
struct Quotas {
    #[serde(default)]
    quotas: Vec<Quota>,
}

#[derive(Deserialize)]
struct Quota {
    metric: String,
    /// Negative if there is no limit.
    limit: Option<f64>,
    #[serde(default)]
    usage: f64,
}

/// The images and the quota that some machines need.
#[derive(Default)]
pub struct Demand {
    images: BTreeSet<String>,
    /// By the quotas that may count it, of which the first that the region has does.
    amounts: BTreeMap<Vec<String>, u64>,
}

impl Demand {
    pub fn add(&mut self, inputs: &PlanInputs<'_>, vm: &Vm, os: Os, count: u64) {
        self.images.insert(vm::image(vm, os));
        let machine_type = vm.machine_types.first().map_or("", String::as_str);
        let (size, family) = (inputs.catalog.size(machine_type), family::of(machine_type));
        let is_passing = vm.spot || vm.flex_start.is_some();
        let cpus = [format!("{}_CPUS", family.to_uppercase()), "CPUS".into()];
        let passing = is_passing.then(|| "PREEMPTIBLE_CPUS".into());
        self.count(
            passing.into_iter().chain(cpus),
            count * u64::from(size.cpus),
        );
        self.count(["INSTANCES"], count);
        self.disk(&vm.disk_type, count * vm.boot_disk_gib);
        vm.disks
            .iter()
            .for_each(|disk| self.disk(&disk.kind, count * disk.gib));
        if let Some((kind, gpus)) = vm.attached_gpus.as_ref().or(size.gpus.as_ref()) {
            let quota = format!("NVIDIA_{}_GPUS", catalog::model(kind).to_uppercase());
            let passing = is_passing.then(|| format!("PREEMPTIBLE_{quota}"));
            self.count(passing.into_iter().chain([quota]), count * u64::from(*gpus));
        }
    }

    fn count(&mut self, quotas: impl IntoIterator<Item = impl Into<String>>, amount: u64) {
        let quotas = quotas.into_iter().map(Into::into).collect();
        *self.amounts.entry(quotas).or_default() += amount;
    }

    fn disk(&mut self, kind: &str, gib: u64) {
        match kind {
            "pd-standard" => self.count(["DISKS_TOTAL_GB"], gib),
            "pd-balanced" | "pd-ssd" => self.count(["SSD_TOTAL_GB"], gib),
            _ => {}
        }
    }

    /// A line for each quota that is short. With `counts_usage`, what is in use is not among the demand.
    fn shortages(&self, quotas: &[Quota], counts_usage: bool) -> Vec<String> {
        let mut needs = BTreeMap::<&str, (u64, &Quota)>::new();
        for (names, amount) in &self.amounts {
            let find = |name: &String| quotas.iter().find(|quota| quota.metric == *name);
            // Without a quota of their own, Spot VMs use the usual one.
            let applies = |quota: &&Quota| {
                !quota.metric.starts_with("PREEMPTIBLE") || quota.limit > Some(0.0)
            };
            if let Some(quota) = names.iter().filter_map(find).find(applies) {
                needs.entry(&quota.metric).or_insert((0, quota)).0 += amount;
            }
        }
        let short = |(metric, (need, quota)): (&str, (u64, &Quota))| {
            let limit = quota.limit.filter(|limit| *limit >= 0.0)?;
            let used = if counts_usage { quota.usage } else { 0.0 };
            let room = (limit - used).max(0.0);
            (need as f64 > room)
                .then(|| format!("the quota {metric} has room for {room}, of the {need} needed"))
        };
        needs.into_iter().filter_map(short).collect()
    }
}

/// Checks before the network and the hosts are created.
pub fn hosts(
    google: &Google,
    inputs: &PlanInputs<'_>,
    steps: &[Step],
    console: &dyn Console,
) -> Result<()> {
    console.progress(None, "checking permissions and quota");
    let mut demand = Demand::default();
    for set in &inputs.cluster.nodesets {
        let vm = inputs.gce.nodesets.get(&set.name);
        demand
            .images
            .extend(vm.map(|vm| vm::image(vm, set.os.unwrap_or(inputs.os))));
    }
    for step in steps {
        let Request::Insert(body) = &step.work.request else {
            continue;
        };
        match step.work.kind {
            Kind::Network => demand.count(["NETWORKS"], 1),
            Kind::Subnetwork => demand.count(["SUBNETWORKS"], 1),
            Kind::Firewall => demand.count(["FIREWALLS"], 1),
            Kind::Router => demand.count(["ROUTERS"], 1),
            Kind::Address => demand.count(["INTERNAL_ADDRESSES"], 1),
            Kind::Disk => {
                let disk: Disk = api::parse(body.clone())?;
                demand.disk(api::last_part(&disk.disk_type), disk.size_gb);
            }
            _ => {}
        }
        let host = inputs
            .cluster
            .hosts
            .iter()
            .find(|host| step.work.kind == Kind::Vm && host.name == step.machine);
        if let Some((host, vm)) =
            host.and_then(|host| Some((host, inputs.gce.hosts.get(&host.name)?)))
        {
            // One that is replaced gives back about as much as it takes.
            let count = u64::from(inputs.inventory.vm(&host.name).is_none());
            demand.add(inputs, vm, host.os.unwrap_or(inputs.os), count);
            demand.count(
                ["IN_USE_ADDRESSES"],
                count * u64::from(inputs.gce.access == Access::Public),
            );
        }
    }
    let mut lacks = Vec::new();
    match missing_permissions(google) {
        Ok(missing) => lacks.extend(missing),
        Err(error) => console.note(&format!(
            "your permissions could not be checked first ({error})"
        )),
    }
    lacks.extend(demand.shortages(&quotas(google)?, true));
    refuse(google, &inputs.inventory.owner, &demand, steps, lacks)
}

/// Checks before the nodes' templates and groups are created. Too little quota is no error, since the fleet makes what it can.
pub fn nodes(
    google: &Google,
    owner: &Owner,
    demand: &Demand,
    steps: &[Step],
    console: &dyn Console,
) -> Result<()> {
    for shortage in demand.shortages(&quotas(google)?, false) {
        console.note(&format!(
            "not all static nodes can be created: {shortage}; ask Google to raise the quota"
        ));
    }
    refuse(google, owner, demand, steps, Vec::new())
}

fn refuse(
    google: &Google,
    owner: &Owner,
    demand: &Demand,
    steps: &[Step],
    mut lacks: Vec<String>,
) -> Result<()> {
    for image in &demand.images {
        // The right to boot from an image does not include the right to read it.
        if google
            .api
            .get::<IgnoredAny>(image, &[])
            .is_err_and(|error| error.reason == Reason::Missing)
        {
            lacks.push(format!("there is no image {image}"));
        }
    }
    let new = Vec::from_iter(
        steps
            .iter()
            .filter(|step| matches!(step.work.request, Request::Insert(_))),
    );
    for (step, is_owned) in new
        .iter()
        .zip(api::map_bounded(&new, |step| step.is_owned(google, owner)))
    {
        if matches!(is_owned, Ok(Some(false))) {
            lacks.push(format!(
                "{} exists, and is not this cluster's; delete that resource, or rename the cluster",
                step.the_subject()
            ));
        }
    }
    let Gce {
        project, region, ..
    } = &google.gce;
    ensure!(
        lacks.is_empty(),
        "nothing was made in {project}, {region}:\n  {}",
        lacks.join("\n  ")
    );
    Ok(())
}

/// The region's quotas, then the project's.
fn quotas(google: &Google) -> Result<Vec<Quota>> {
    let Gce {
        project, region, ..
    } = &google.gce;
    let mut quotas = Vec::new();
    for path in [
        format!("projects/{project}/regions/{region}"),
        format!("projects/{project}"),
    ] {
        match google.api.get::<Quotas>(&path, &[("fields", "quotas")]) {
            Err(error) if error.reason == Reason::Denied => {}
            found => quotas.extend(found?.quotas),
        }
    }
    Ok(quotas)
}

/// Google names only the first permission that is missing, and not how to enable its API.
pub fn explain(google: &Google, error: Error) -> Error {
    let project = &google.gce.project;
    match error.downcast_ref::<ApiError>().map(|error| error.reason) {
        Some(Reason::Disabled) => anyhow!(
            "the Compute Engine API is not enabled in {project}; run \
             `gcloud services enable compute.googleapis.com --project {project}`"
        ),
        Some(Reason::Denied) => match missing_permissions(google) {
            Ok(Some(missing)) => error.context(missing),
            _ => error,
        },
        _ => error,
    }
}

fn missing_permissions(google: &Google) -> Result<Option<String>, ApiError> {
    let needed = permissions(&google.gce);
    let needed = Vec::from_iter(needed.iter().map(String::as_str));
    let granted = google.api.granted(&google.gce.project, &needed)?;
    let missing = Vec::from_iter(
        needed
            .into_iter()
            .filter(|permission| !granted.iter().any(|own| own == permission)),
    );
    Ok((!missing.is_empty()).then(|| format!("you lack the permissions {}", missing.join(", "))))
}

fn permissions(gce: &Gce) -> Vec<String> {
    let any = |is: fn(&Vm) -> bool| gce.nodesets.values().any(is);
    let (is_own, has_hosts) = (
        matches!(gce.network, Network::Own { .. }),
        !gce.hosts.is_empty(),
    );
    let is_shared = matches!(&gce.network, Network::Existing { subnetwork, .. } if subnetwork.split('/').nth(1) != Some(&gce.project));
    let made = [
        ("networks", is_own),
        ("subnetworks", is_own),
        ("routers", is_own),
        ("firewalls", !is_shared),
        ("addresses", false),
        ("disks", has_hosts),
        ("instances", true),
        ("instanceTemplates", true),
        ("instanceGroupManagers", any(|vm| vm.engine == Engine::Mig)),
        ("healthChecks", any(|vm| vm.health_check_port.is_some())),
        ("resourcePolicies", any(|vm| vm.compact)),
    ];
    let mut all = vec!["regions.get".to_owned(), "machineTypes.get".into()];
    for (collection, is_made) in made {
        let verbs = ["list", "create", "delete"]
            .into_iter()
            .take(if is_made { 3 } else { 1 });
        all.extend(verbs.map(|verb| format!("{collection}.{verb}")));
    }
    let of_hosts = "addresses.createInternal addresses.deleteInternal instances.setMetadata \
        instances.setServiceAccount instances.getGuestAttributes";
    all.extend(of_hosts.split(' ').filter(|_| has_hosts).map(String::from));
    all.into_iter()
        .map(|permission| format!("compute.{permission}"))
        .collect()
}
