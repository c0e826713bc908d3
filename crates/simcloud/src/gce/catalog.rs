//! Google's catalog: regions, zones, machine types, GPUs and public images.

use serde_json::{Value, json};

use super::error::{Failure, Result};
use super::json::Json;
use super::{Compute, link, lists};

const N2: &[u32] = &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128];
/// Each family's name, sizes, and MiB per CPU for `standard`, `highmem` and `highcpu`.
const FAMILIES: [(&str, &[u32], [u32; 3]); 17] = [
    ("c2", &[4, 8, 16, 30, 60], [4096, 0, 0]),
    ("c2d", &[2, 4, 8, 16, 32, 56, 112], [4096, 8192, 2048]),
    ("c3", &[4, 8, 22, 44, 88, 176], [4096, 8192, 2048]),
    ("c3d", &[4, 8, 16, 30, 60, 90, 180, 360], [4096, 8192, 2048]),
    (
        "c4",
        &[2, 4, 8, 16, 24, 32, 48, 96, 144, 192, 288],
        [3840, 7936, 2048],
    ),
    ("c4a", &[1, 2, 4, 8, 16, 32, 48, 64, 72], [4096, 8192, 2048]),
    (
        "c4d",
        &[2, 4, 8, 16, 32, 48, 64, 96, 192, 384],
        [3968, 8064, 1920],
    ),
    ("e2", &[2, 4, 8, 16, 32], [4096, 8192, 1024]),
    ("g2", &[4, 8, 12, 16, 24, 32, 48, 96], [4096, 0, 0]),
    ("h3", &[88], [4096, 0, 0]),
    ("h4d", &[192], [3840, 7936, 0]),
    ("n1", &[1, 2, 4, 8, 16, 32, 64, 96], [3840, 6656, 921]),
    ("n2", N2, [4096, 8192, 1024]),
    (
        "n2d",
        &[2, 4, 8, 16, 32, 48, 64, 80, 96, 128, 224],
        [4096, 8192, 1024],
    ),
    ("n4", &[2, 4, 8, 16, 32, 48, 64, 80], [4096, 8192, 2048]),
    ("t2a", &[1, 2, 4, 8, 16, 32, 48], [4096, 0, 0]),
    ("t2d", &[1, 2, 4, 8, 16, 32, 48, 60], [4096, 0, 0]),
];
const CLASSES: [&str; 3] = ["standard", "highmem", "highcpu"];
/// Each machine type's name, CPUs, GiB, and GPUs.
const OTHERS: [(&str, u32, u32, &str, u32); 19] = [
    ("e2-micro", 2, 1, "", 0),
    ("e2-small", 2, 2, "", 0),
    ("e2-medium", 2, 4, "", 0),
    ("a2-highgpu-1g", 12, 85, "nvidia-tesla-a100", 1),
    ("a2-highgpu-2g", 24, 170, "nvidia-tesla-a100", 2),
    ("a2-highgpu-4g", 48, 340, "nvidia-tesla-a100", 4),
    ("a2-highgpu-8g", 96, 680, "nvidia-tesla-a100", 8),
    ("a2-megagpu-16g", 96, 1360, "nvidia-tesla-a100", 16),
    ("a2-ultragpu-1g", 12, 170, "nvidia-a100-80gb", 1),
    ("a2-ultragpu-2g", 24, 340, "nvidia-a100-80gb", 2),
    ("a2-ultragpu-4g", 48, 680, "nvidia-a100-80gb", 4),
    ("a2-ultragpu-8g", 96, 1360, "nvidia-a100-80gb", 8),
    ("a3-highgpu-1g", 26, 234, "nvidia-h100-80gb", 1),
    ("a3-highgpu-2g", 52, 468, "nvidia-h100-80gb", 2),
    ("a3-highgpu-4g", 104, 936, "nvidia-h100-80gb", 4),
    ("a3-highgpu-8g", 208, 1872, "nvidia-h100-80gb", 8),
    ("a3-megagpu-8g", 208, 1872, "nvidia-h100-mega-80gb", 8),
    ("a3-ultragpu-8g", 224, 2952, "nvidia-h200-141gb", 8),
    ("a4-highgpu-8g", 224, 3968, "nvidia-b200", 8),
];
/// The GPU types that can be attached to an N1 machine.
pub const ATTACHABLE_GPUS: [&str; 4] = [
    "nvidia-tesla-p100",
    "nvidia-tesla-p4",
    "nvidia-tesla-t4",
    "nvidia-tesla-v100",
];
const PUBLIC_IMAGES: [(&str, &str, &str); 10] = [
    ("almalinux-cloud", "almalinux-9", "20"),
    ("cloud-hpc-image-public", "hpc-rocky-linux-9", "20"),
    ("debian-cloud", "debian-12", "10"),
    ("debian-cloud", "debian-12-arm64", "10"),
    ("debian-cloud", "debian-13", "10"),
    ("debian-cloud", "debian-13-arm64", "10"),
    ("rhel-cloud", "rhel-9", "20"),
    ("rocky-linux-cloud", "rocky-linux-9", "20"),
    ("rocky-linux-cloud", "rocky-linux-9-optimized-gcp", "20"),
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64", "10"),
];

#[derive(Debug, Clone)]
pub struct MachineType {
    pub family: String,
    pub cpus: u32,
    pub memory_mb: u32,
    pub gpus: Option<(&'static str, u32)>,
}

pub fn machine_type(name: &str) -> Option<MachineType> {
    let parts: Vec<&str> = name.split('-').collect();
    let (family, cpus, memory_mb, gpus) =
        match (OTHERS.iter().find(|row| row.0 == name), &parts[..]) {
            (Some(&(_, cpus, gib, gpu, count)), [family, ..]) => {
                (*family, cpus, gib * 1024, (gpu, count))
            }
            (
                _,
                ["custom", cpus, memory] | ["e2" | "n2" | "n2d" | "n4", "custom", cpus, memory],
            ) => {
                let (cpus, memory): (u8, u32) = (cpus.parse().ok()?, memory.parse().ok()?);
                let good = cpus > 0 && memory > 0 && memory.is_multiple_of(256);
                let family = if parts.len() == 3 { "n1" } else { parts[0] };
                good.then_some((family, cpus.into(), memory, ("", 0)))?
            }
            (
                _,
                [family, class, cpus]
                | [
                    family @ ("c3" | "c3d" | "c4" | "c4a" | "c4d" | "h4d"),
                    class,
                    cpus,
                    "lssd",
                ],
            ) => {
                let (_, sizes, memory) = FAMILIES.iter().find(|row| row.0 == *family)?;
                let each = memory[CLASSES.iter().position(|known| known == class)?];
                let cpus = cpus
                    .parse()
                    .ok()
                    .filter(|cpus| sizes.contains(cpus) && each > 0)?;
                let gpus = match (*family, cpus) {
                    ("g2", 24 | 48 | 96) => cpus / 12,
                    ("g2", _) => 1,
                    _ => 0,
                };
                (*family, cpus, cpus * each, ("nvidia-l4", gpus))
            }
            _ => return None,
        };
    let gpus = Some(gpus).filter(|(_, count)| *count > 0);
    Some(MachineType {
        family: family.into(),
        cpus,
        memory_mb,
        gpus,
    })
}

impl MachineType {
    pub fn architecture(&self) -> &'static str {
        if ["t2a", "c4a"].contains(&self.family.as_str()) {
            "ARM64"
        } else {
            "X86_64"
        }
    }

    pub fn takes_disk(&self, disk_type: &str) -> bool {
        match self.family.as_str() {
            _ if disk_type == "local-ssd" => {
                !["e2", "t2d", "t2a", "n4", "h3"].contains(&self.family.as_str())
            }
            "n4" | "c4" | "c4a" | "c4d" | "h4d" | "a4" => disk_type.starts_with("hyperdisk-"),
            "c3" | "c3d" | "h3" | "g2" | "a3" => disk_type != "pd-standard",
            _ => disk_type != "hyperdisk-balanced",
        }
    }

    /// The machine type's default disk type.
    pub fn default_disk(&self) -> &'static str {
        let mut kinds = ["pd-standard", "pd-balanced"].into_iter();
        kinds
            .find(|kind| self.takes_disk(kind))
            .unwrap_or("hyperdisk-balanced")
    }
}

pub fn machine_type_document(path: &str) -> Option<Value> {
    let found = machine_type(link::name(path))?;
    let gpus = found.gpus.map(
        |(kind, count)| json!([{"guestAcceleratorType": kind, "guestAcceleratorCount": count}]),
    );
    let mut document = json!({"guestCpus": found.cpus, "memoryMb": found.memory_mb, "accelerators": gpus,
        "architecture": found.architecture(), "isSharedCpu": found.family == "e2" && link::name(path).matches('-').count() == 1});
    link::describe(path, &mut document);
    document["zone"] = link::place(path).into();
    Some(document)
}

pub fn is_public(project: &str) -> bool {
    PUBLIC_IMAGES.iter().any(|row| row.0 == project)
}

pub fn gpu_types() -> impl Iterator<Item = &'static str> {
    let built_in = OTHERS
        .iter()
        .map(|row| row.3)
        .filter(|name| !name.is_empty());
    let all: std::collections::BTreeSet<_> = built_in
        .chain(ATTACHABLE_GPUS)
        .chain(["nvidia-l4"])
        .collect();
    all.into_iter()
}

pub fn families() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().map(|row| row.0).chain(["a2"])
}

impl Compute {
    /// The members of a collection that are Google's, not a client's.
    pub(super) fn fixed(&self, collection: &str) -> Vec<Value> {
        let settings = &self.settings;
        let one = |name: &str, mut document: Value| {
            link::describe(&format!("{collection}/{name}"), &mut document);
            document
        };
        match link::name(collection) {
            "projects" => vec![one(
                &settings.project,
                json!({"id": "123456789012",
                "defaultServiceAccount": "123456789012-compute@developer.gserviceaccount.com",
                "commonInstanceMetadata": {"kind": "compute#metadata"},
                "vmDnsSetting": if settings.doubts.global_dns { "GLOBAL_DEFAULT" } else { "ZONAL_ONLY" }}),
            )],
            "regions" => {
                let zones: Vec<_> = settings
                    .zones
                    .iter()
                    .map(|zone| link::url(&settings.zone_path(zone)))
                    .collect();
                vec![one(
                    &settings.region,
                    json!({"status": "UP", "zones": zones, "quotas": self.quotas()}),
                )]
            }
            "zones" => {
                let zone = json!({"status": "UP", "region": link::url(&settings.region_path())});
                settings
                    .zones
                    .iter()
                    .map(|name| one(name, zone.clone()))
                    .collect()
            }
            "acceleratorTypes" => gpu_types()
                .map(|name| one(name, json!({"maximumCardsPerInstance": 8})))
                .collect(),
            "machineTypes" => {
                let mut names: Vec<String> = OTHERS.iter().map(|row| row.0.into()).collect();
                for (family, sizes, _) in FAMILIES {
                    for class in CLASSES {
                        names.extend(sizes.iter().map(|size| format!("{family}-{class}-{size}")));
                    }
                }
                names
                    .iter()
                    .filter_map(|name| machine_type_document(&format!("{collection}/{name}")))
                    .collect()
            }
            "images" => {
                let rows = PUBLIC_IMAGES
                    .iter()
                    .filter(|row| collection.split('/').nth(1) == Some(row.0));
                let image = |(_, family, size): &(&str, &str, &str)| {
                    let architecture = if family.ends_with("arm64") {
                        "ARM64"
                    } else {
                        "X86_64"
                    };
                    let document = json!({"family": family, "status": "READY", "diskSizeGb": size, "architecture": architecture,
                        "guestOsFeatures": [{"type": "UEFI_COMPATIBLE"}, {"type": "GVNIC"}]});
                    one(&format!("{family}-v20260101"), document)
                };
                rows.map(image).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Finds an image by path, or the newest image of a family.
    pub(super) fn image(&self, path: &str) -> Result<Value> {
        let collection = format!("{}/images", link::scope(path));
        let key = if link::kind(path) == "family" {
            "family"
        } else {
            "name"
        };
        let made = lists::within(&self.documents, &collection).map(|(_, image)| image.clone());
        let images = made.chain(self.fixed(&collection));
        let images =
            images.filter(|image| image[key] == link::name(path) && path.starts_with(&collection));
        let newest = images.max_by_key(|image| image["creationTimestamp"].text().to_owned());
        newest.ok_or_else(|| Failure::not_found(path))
    }
}
