//! Quota, stock and reservations: whether there is room for a VM.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Failure, Kind, Result, require};
use super::json::Json;
use super::{Compute, catalog, link};

const AMPLE_QUOTA: u64 = 10_000_000;

/// Small, so that a copy can try a request out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// By metric, or by the path of a reservation.
    usage: BTreeMap<String, u64>,
    pub limits: BTreeMap<String, u64>,
    pub stockouts: Vec<Stockout>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stockout {
    pub zone: Option<String>,
    pub machine_type: Option<String>,
    pub only_spot: bool,
    /// How many more VMs can be created. Deleting a VM frees a place.
    pub spare: u32,
    pub size: u32,
}

/// What one running VM takes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Demand {
    pub zone: String,
    pub machine_type: String,
    spot: bool,
    charges: Vec<(String, u64)>,
    /// The reservation and the reservation's size.
    pub reservation: Option<(String, u64)>,
}

impl Stockout {
    fn applies_to(&self, demand: &Demand) -> bool {
        self.zone.as_ref().is_none_or(|zone| *zone == demand.zone)
            && self
                .machine_type
                .as_ref()
                .is_none_or(|name| *name == demand.machine_type)
            && (demand.spot || !self.only_spot)
            && demand.reservation.is_none()
    }
}

impl Ledger {
    pub fn used(&self, metric: &str) -> u64 {
        self.usage.get(metric).copied().unwrap_or(0)
    }

    fn limit(&self, metric: &str) -> u64 {
        self.limits.get(metric).copied().unwrap_or(AMPLE_QUOTA)
    }

    pub fn take(&mut self, demand: &Demand) -> Result<()> {
        let Demand {
            zone, machine_type, ..
        } = demand;
        for (metric, amount) in &demand.charges {
            let limit = self.limit(metric);
            if self.used(metric) + amount > limit {
                return Err(over_quota(
                    metric,
                    limit,
                    zone.rsplit_once('-').unwrap_or_default().0,
                ));
            }
        }
        if let Some((path, size)) = &demand.reservation
            && self.used(path) >= *size
        {
            return Err(Kind::Stockout.because(format!(
                "The reservation '{path}' does not have available resources."
            )));
        }
        if self
            .stockouts
            .iter()
            .any(|out| out.applies_to(demand) && out.spare == 0)
        {
            return Err(Kind::Stockout.because(format!(
                "The zone '{zone}' does not have enough resources available for a VM of type {machine_type}."
            )));
        }
        self.stockouts
            .iter_mut()
            .filter(|out| out.applies_to(demand))
            .for_each(|out| out.spare -= 1);
        for (metric, amount) in demand.all() {
            *self.usage.entry(metric.clone()).or_default() += amount;
        }
        Ok(())
    }

    pub fn release(&mut self, demand: &Demand) {
        for (metric, amount) in demand.all() {
            self.usage
                .insert(metric.clone(), self.used(metric).saturating_sub(amount));
        }
        for out in self
            .stockouts
            .iter_mut()
            .filter(|out| out.applies_to(demand))
        {
            out.spare = out.size.min(out.spare.saturating_add(1));
        }
    }
}

impl Demand {
    fn all(&self) -> impl Iterator<Item = (&String, u64)> {
        let charges = self
            .charges
            .iter()
            .map(|(metric, amount)| (metric, *amount));
        charges.chain(self.reservation.iter().map(|(path, _)| (path, 1)))
    }
}

fn over_quota(metric: &str, limit: u64, region: &str) -> Failure {
    let info = json!({"metricName": format!("compute.googleapis.com/{}", metric.to_lowercase()), "limit": limit,
        "limitName": format!("{}-per-project-region", metric.replace('_', "-")), "dimensions": {"region": region}});
    let message = format!("Quota '{metric}' exceeded.  Limit: {limit}.0 in region {region}.");
    Kind::Quota
        .because(message)
        .with(json!({"quotaInfo": info}))
}

fn cpu_metric(family: &str) -> String {
    match family {
        "n1" | "e2" => "CPUS".into(),
        other => format!("{}_CPUS", other.to_uppercase()),
    }
}

fn gpu_metric(kind: &str) -> String {
    format!(
        "{}_GPUS",
        kind.replace("tesla-", "").replace('-', "_").to_uppercase()
    )
}

pub fn is_spot(properties: &Value) -> bool {
    let scheduling = &properties["scheduling"];
    scheduling["provisioningModel"] == "SPOT" || scheduling["preemptible"] == true
}

impl Compute {
    /// Also checks that the properties suit the machine type, which need not be theirs.
    pub(super) fn demand(
        &self,
        properties: &Value,
        zone: &str,
        machine_type: &str,
    ) -> Result<Demand> {
        let machine = self.check_fit(properties, machine_type)?;
        let spot = is_spot(properties);
        let cpus = if spot {
            "PREEMPTIBLE_CPUS".into()
        } else {
            cpu_metric(&machine.family)
        };
        let mut charges = vec![("INSTANCES".into(), 1), (cpus, machine.cpus.into())];
        let attached = properties["guestAccelerators"].items().first();
        let attached = attached.map(|gpu| {
            (
                link::name(gpu["acceleratorType"].text()),
                gpu["acceleratorCount"].number().unwrap_or(0) as u32,
            )
        });
        if let Some((kind, count)) = machine.gpus.or(attached) {
            charges.push((
                format!(
                    "{}{}",
                    if spot { "PREEMPTIBLE_" } else { "" },
                    gpu_metric(kind)
                ),
                count.into(),
            ));
        }
        if !properties["networkInterfaces"][0]["accessConfigs"]
            .items()
            .is_empty()
        {
            charges.push(("IN_USE_ADDRESSES".into(), 1));
        }
        let mut reservation = None;
        if let Some(name) = properties["reservationAffinity"]["values"][0].as_str() {
            let path = match name.split('/').collect::<Vec<_>>()[..] {
                ["projects", owner, "reservations", name, ..] => {
                    format!("projects/{owner}/zones/{zone}/reservations/{name}")
                }
                _ => format!("{}/reservations/{name}", self.settings.zone_path(zone)),
            };
            let held = &self.ready(&path)?["specificReservation"];
            let fits = held["instanceProperties"]["machineType"] == machine_type;
            require(
                fits,
                &format!("The reservation '{path}' is for another machine type."),
            )?;
            reservation = Some((path, held["count"].number().unwrap_or(0) as u64));
        }
        Ok(Demand {
            zone: zone.into(),
            machine_type: machine_type.into(),
            spot,
            charges,
            reservation,
        })
    }

    /// Updates the use that a reservation's document shows.
    pub(super) fn note_reservation(&mut self, demand: &Demand) {
        if let Some((path, _)) = &demand.reservation {
            let used = self.ledger.used(path).to_string();
            self.edit(path, |document| {
                document["specificReservation"]["inUseCount"] = used.into()
            });
        }
    }

    pub(super) fn quotas(&self) -> Vec<Value> {
        let mut metrics = vec!["CPUS".to_owned(), "INSTANCES".into()];
        if !self.settings.doubts.few_quotas_listed {
            // The region's list has never caught up with the newer kinds.
            let old = ["a2", "c2", "c2d", "c3", "n2", "n2d", "t2a", "t2d"];
            metrics.extend(
                catalog::families()
                    .filter(|family| old.contains(family))
                    .map(cpu_metric),
            );
            let gpus =
                catalog::gpu_types().filter(|kind| !kind.contains("-h") && !kind.contains("-b2"));
            metrics.extend(
                gpus.map(gpu_metric)
                    .flat_map(|metric| [format!("PREEMPTIBLE_{metric}"), metric]),
            );
            metrics.extend(["PREEMPTIBLE_CPUS".into(), "IN_USE_ADDRESSES".into()]);
        }
        let quota = |metric: &String| json!({"metric": metric, "limit": self.ledger.limit(metric), "usage": self.ledger.used(metric)});
        metrics.iter().map(quota).collect()
    }
}
