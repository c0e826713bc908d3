//! Names what is missing before anything is made: the API, permissions, images, quota and free names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result, anyhow, ensure};
use serde_json::Value;
use spec::Os;
use spec::features::gce::{Access, Engine, Gce, Network, Vm, family};

use super::steps::{Deed, Step};
use super::survey::Kind;
use super::{Google, Scene, catalog, vm};
use crate::gce::api::{self, Reason, Refusal, text};
use crate::gce::mark::Owner;
use host::Console;

/// What some machines take.
#[derive(Default)]
pub struct Demand {
    images: BTreeSet<String>,
    /// By the quotas that may count it, of which the first that the region has does.
    amounts: BTreeMap<Vec<String>, u64>,
}

impl Demand {
    pub fn add(&mut self, scene: &Scene<'_>, vm: &Vm, os: Os, count: u64) {
        self.images.insert(vm::image(vm, os));
        let machine_type = vm.machine_types.first().map_or("", String::as_str);
        let (size, family) = (scene.catalog.size(machine_type), family::of(machine_type));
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
            .for_each(|it| self.disk(&it.kind, count * it.gib));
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
    fn shortages(&self, quotas: &[Value], counts_usage: bool) -> Vec<String> {
        let mut needs = BTreeMap::<&str, (u64, &Value)>::new();
        for (names, amount) in &self.amounts {
            let find = |name: &String| quotas.iter().find(|it| it["metric"] == **name);
            // Without a quota of their own, Spot VMs use the usual one.
            let applies = |it: &&Value| {
                !text(&it["metric"]).starts_with("PREEMPTIBLE") || it["limit"].as_f64() > Some(0.0)
            };
            if let Some(quota) = names.iter().filter_map(find).find(applies) {
                needs.entry(text(&quota["metric"])).or_insert((0, quota)).0 += amount;
            }
        }
        let short = |(metric, (need, quota)): (&str, (u64, &Value))| {
            let limit = quota["limit"].as_f64().filter(|limit| *limit >= 0.0)?;
            let used = quota["usage"]
                .as_f64()
                .filter(|_| counts_usage)
                .unwrap_or(0.0);
            let room = (limit - used).max(0.0);
            (need as f64 > room)
                .then(|| format!("the quota {metric} has room for {room}, of the {need} needed"))
        };
        needs.into_iter().filter_map(short).collect()
    }
}

/// Before the network and the hosts are made.
pub fn hosts(
    google: &Google,
    scene: &Scene<'_>,
    steps: &[Step],
    console: &dyn Console,
) -> Result<()> {
    console.progress(None, "checking permissions and quota");
    let mut demand = Demand::default();
    for set in &scene.cluster.nodesets {
        let vm = scene.gce.nodesets.get(&set.name);
        demand
            .images
            .extend(vm.map(|vm| vm::image(vm, set.os.unwrap_or(scene.os))));
    }
    for step in steps {
        let Deed::Insert(body) = &step.deed else {
            continue;
        };
        match step.kind {
            Kind::Network => demand.count(["NETWORKS"], 1),
            Kind::Subnetwork => demand.count(["SUBNETWORKS"], 1),
            Kind::Firewall => demand.count(["FIREWALLS"], 1),
            Kind::Router => demand.count(["ROUTERS"], 1),
            Kind::Address => demand.count(["INTERNAL_ADDRESSES"], 1),
            Kind::Disk => demand.disk(api::name_of(&body["type"]), api::number(&body["sizeGb"])),
            _ => {}
        }
        let host = scene
            .cluster
            .hosts
            .iter()
            .find(|it| step.kind == Kind::Vm && it.name == step.machine);
        if let Some((host, vm)) = host.and_then(|it| Some((it, scene.gce.hosts.get(&it.name)?))) {
            // One that is replaced gives back about as much as it takes.
            let count = u64::from(scene.survey.of_host(Kind::Vm, &host.name).is_none());
            demand.add(scene, vm, host.os.unwrap_or(scene.os), count);
            demand.count(
                ["IN_USE_ADDRESSES"],
                count * u64::from(scene.gce.access == Access::Public),
            );
        }
    }
    let mut lacks = Vec::new();
    match missing_permissions(google) {
        Ok(missing) => lacks.extend(missing),
        Err(refusal) => console.note(&format!(
            "your permissions could not be checked first ({refusal})"
        )),
    }
    lacks.extend(demand.shortages(&quotas(google)?, true));
    refuse(google, &scene.survey.owner, &demand, steps, lacks)
}

/// Before what nodes are made from is. Too little quota is no error, since the fleet makes what it can.
pub fn nodes(
    google: &Google,
    owner: &Owner,
    demand: &Demand,
    steps: &[Step],
    console: &dyn Console,
) -> Result<()> {
    for shortage in demand.shortages(&quotas(google)?, false) {
        console.note(&format!("not all static nodes can be made: {shortage}"));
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
            .get(image, &[])
            .is_err_and(|it| it.reason == Reason::Missing)
        {
            lacks.push(format!("there is no image {image}"));
        }
    }
    let new = Vec::from_iter(steps.iter().filter(|it| matches!(it.deed, Deed::Insert(_))));
    for (step, is_owned) in new
        .iter()
        .zip(api::a_few_at_once(&new, |it| it.is_owned(google, owner)))
    {
        if matches!(is_owned, Ok(Some(false))) {
            lacks.push(format!(
                "{} exists, and is not this cluster's; rename one of them",
                step.subject()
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

/// The region's, then the project's.
fn quotas(google: &Google) -> Result<Vec<Value>> {
    let Gce {
        project, region, ..
    } = &google.gce;
    let mut quotas = Vec::new();
    for path in [
        format!("projects/{project}/regions/{region}"),
        format!("projects/{project}"),
    ] {
        let found = google.api.get(&path, &[("fields", "quotas")]);
        match found {
            Err(refusal) if refusal.reason == Reason::Denied => {}
            found => quotas.extend_from_slice(api::items(&found?["quotas"])),
        }
    }
    Ok(quotas)
}

/// Google names only the first permission that is missing, and not how to enable its API.
pub fn explain(google: &Google, error: Error) -> Error {
    let project = &google.gce.project;
    match error.downcast_ref::<Refusal>().map(|it| it.reason) {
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

fn missing_permissions(google: &Google) -> Result<Option<String>, Refusal> {
    let needed = permissions(&google.gce);
    let needed = Vec::from_iter(needed.iter().map(String::as_str));
    let granted = google.api.granted(&google.gce.project, &needed)?;
    let missing = Vec::from_iter(
        needed
            .into_iter()
            .filter(|it| !granted.iter().any(|own| own == it)),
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
    all.into_iter().map(|it| format!("compute.{it}")).collect()
}
