//! The machine types that the file names, and the zones that offer them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use host::{Cpus, Facts};
use serde::Deserialize;
use spec::features::gce::{Gce, Vm, family};

use crate::cloud::facts;
use crate::gce::api::{self, Api};

/// By type and zone.
#[derive(Default)]
pub struct Catalog(BTreeMap<(String, String), Size>);

#[derive(Debug, Clone, PartialEq)]
pub struct Size {
    pub cpus: u32,
    memory_mib: u64,
    /// Google's name for their type, and their number.
    pub gpus: Option<(String, u32)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineType {
    guest_cpus: u32,
    memory_mb: u32,
    #[serde(default)]
    accelerators: Vec<Accelerator>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Accelerator {
    guest_accelerator_type: String,
    guest_accelerator_count: u32,
}

impl Catalog {
    pub fn read(api: &Api, gce: &Gce, all_zones: &[String]) -> Result<Self> {
        let vms = || gce.hosts.iter().chain(&gce.nodesets);
        for zone in vms().flat_map(|(_, vm)| &vm.zones) {
            let (region, known) = (&gce.region, all_zones.join(", "));
            ensure!(
                all_zones.contains(zone),
                "{region} has no zone {zone}; it has {known}"
            );
        }
        let types = BTreeSet::from_iter(vms().flat_map(|(_, vm)| &vm.machine_types));
        let pairs = types.into_iter().flat_map(|machine_type| {
            all_zones
                .iter()
                .map(|zone| (machine_type.clone(), zone.clone()))
        });
        let pairs = Vec::from_iter(pairs);
        let found = api::map_bounded(&pairs, |(name, zone)| {
            api.find(&format!(
                "projects/{}/zones/{zone}/machineTypes/{name}",
                gce.project
            ))
        });
        let mut catalog = Self::default();
        for (pair, found) in pairs.into_iter().zip(found) {
            let found = found.with_context(|| format!("can't read the machine type {}", pair.0))?;
            catalog.0.extend(found.map(|reply| (pair, Size::of(reply))));
        }
        for (name, vm) in vms() {
            for machine_type in &vm.machine_types {
                let zones = if vm.zones.is_empty() {
                    all_zones
                } else {
                    &vm.zones
                };
                ensure!(
                    !catalog.zones(vm, machine_type).is_empty(),
                    "{name} asks for the machine type {machine_type}, which is not offered in {}",
                    zones.join(" or ")
                );
            }
        }
        Ok(catalog)
    }

    /// Those of its zones that offer this type, best first.
    pub fn zones(&self, vm: &Vm, machine_type: &str) -> Vec<String> {
        let offering = self.0.keys().filter(|(own, _)| own == machine_type);
        let offering = Vec::from_iter(offering.map(|(_, zone)| zone.clone()));
        match vm.zones.is_empty() {
            true => offering,
            false => vm
                .zones
                .iter()
                .filter(|zone| offering.contains(zone))
                .cloned()
                .collect(),
        }
    }

    /// Guessed from its name, if it was not read.
    pub fn size(&self, machine_type: &str) -> Size {
        let known = self.0.iter().find(|((own, _), _)| own == machine_type);
        known.map_or_else(|| Size::guess(machine_type), |(_, size)| size.clone())
    }

    /// What every one of its machines has at least. The rest is as in `like`.
    pub fn least(&self, vm: &Vm, like: &Facts) -> Facts {
        let sizes = Vec::from_iter(vm.machine_types.iter().map(|name| self.size(name)));
        let cpus = sizes.iter().map(|size| size.cpus).min().unwrap_or(1).max(1);
        let memory_mib = sizes.iter().map(|size| size.memory_mib).min().unwrap_or(0);
        let has_threads = cpus % 2 == 0
            && !vm
                .machine_types
                .iter()
                .any(|name| family::has_whole_cores(name));
        let threads_per_core = if has_threads { 2 } else { 1 };
        let gpus = sizes
            .iter()
            .map(|size| vm.attached_gpus.as_ref().or(size.gpus.as_ref()));
        let gpu_cards = gpus
            .clone()
            .map(|gpus| gpus.map_or(0, |(_, count)| *count))
            .min()
            .unwrap_or(0);
        let models = BTreeSet::from_iter(gpus.flatten().map(|(name, _)| model(name)));
        Facts {
            cpus: Cpus {
                sockets: 1,
                cores_per_socket: cpus / threads_per_core,
                threads_per_core,
                restricted: false,
            },
            memory_mib: facts::usable_mib(memory_mib),
            gpus: match Vec::from_iter(models)[..] {
                [model] => vec![model.into(); gpu_cards as usize],
                _ => Vec::new(),
            },
            gpu_cards,
            ..like.clone()
        }
    }
}

impl Size {
    fn of(found: MachineType) -> Self {
        let gpus = found.accelerators.into_iter().next();
        Self {
            cpus: found.guest_cpus.min(65_533),
            memory_mib: found.memory_mb.into(),
            gpus: gpus.map(|gpus| {
                (
                    gpus.guest_accelerator_type,
                    gpus.guest_accelerator_count.min(1024),
                )
            }),
        }
    }

    fn guess(name: &str) -> Self {
        let words = || name.split('-').skip(1);
        let mut numbers = words().filter_map(|word| word.parse::<u32>().ok());
        let in_name = words().find_map(|word| word.strip_suffix('g')?.parse::<u32>().ok());
        let count = in_name.unwrap_or(1).min(16);
        let cpus = numbers
            .next()
            .unwrap_or(in_name.map_or(2, |_| 12 * count))
            .min(65_533);
        let per_cpu = match words().next().unwrap_or_default() {
            "highcpu" => 1024,
            "standard" => 4096,
            "micro" | "small" | "medium" => 1024,
            _ => 7168,
        };
        let gpu = match family::of(name) {
            "a2" => "a100",
            "a3" => "h100",
            "a4" => "b200",
            "g2" => "l4",
            _ => "",
        };
        Self {
            cpus,
            memory_mib: numbers.next().map_or(u64::from(cpus) * per_cpu, u64::from),
            gpus: (!gpu.is_empty()).then(|| (gpu.into(), count)),
        }
    }
}

/// The `a100` of `nvidia-tesla-a100` and of `nvidia-a100-80gb`.
pub fn model(accelerator: &str) -> &str {
    let mut words = accelerator.split('-');
    let model = words.find(|word| !matches!(*word, "nvidia" | "tesla"));
    model.unwrap_or("gpu")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_guessed_from_a_name() {
        let guess = |name| {
            let size = Size::guess(name);
            (size.cpus, size.memory_mib, size.gpus.map(|gpus| gpus.1))
        };
        assert_eq!(guess("n2-standard-8"), (8, 32_768, None));
        assert_eq!(guess("n2-custom-6-10240"), (6, 10_240, None));
        assert_eq!(guess("a2-highgpu-2g"), (24, 172_032, Some(2)));
    }
}
