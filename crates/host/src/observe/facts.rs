//! What a host is: its hardware and what its kernel lets Slurm enforce.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::command::Run;
use crate::disk::read_text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    /// Such as `debian-13`: os-release's `ID` and `VERSION_ID`.
    pub os: String,
    /// The hostname up to its first dot. Empty for a machine that will be given its name.
    pub hostname: String,
    /// The models of the GPUs that NVIDIA's driver has, such as `a100`.
    pub gpus: Vec<String>,
    /// NVIDIA's cards, with or without a driver.
    pub gpu_cards: u32,
    /// The machine shares its kernel, and so its clock and its modules, with a host.
    #[serde(default)]
    pub is_container: bool,
    pub slurm_uid: Option<u32>,
    pub cpus: Cpus,
    pub memory_mib: u64,
    /// What `slurmd -V` or its like printed, if Slurm is installed.
    pub slurm_version: Option<String>,
    /// Slurm is installed, and was built without its PMIx plugin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_pmix: bool,
    pub cgroups: Cgroups,
    /// Whether a service can lift the limit on locked memory.
    pub unlimited_memlock: bool,
    /// The type and the key, as in `known_hosts`.
    pub ssh_host_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpus {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// Some of them are withheld from this host, as in a container.
    pub restricted: bool,
}

/// Where the controllers that Slurm needs are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cgroups {
    V2,
    V1 { mountpoint: String },
    Missing,
}

impl Cpus {
    pub fn count(&self) -> u32 {
        self.sockets
            .saturating_mul(self.cores_per_socket)
            .saturating_mul(self.threads_per_core)
    }

    /// From the socket and core of each CPU. A machine with cores of two kinds counts as plain CPUs.
    fn from_threads(threads: &[(String, String)], usable: u32) -> Self {
        let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX).max(1);
        let total = count(threads.len());
        let cores = count(threads.iter().collect::<HashSet<_>>().len());
        let sockets = threads.iter().map(|(socket, _)| socket);
        let sockets = count(sockets.collect::<HashSet<_>>().len());
        let even = total == usable && total % cores == 0 && cores % sockets == 0;
        Self {
            sockets: if even { sockets } else { 1 },
            cores_per_socket: if even { cores / sockets } else { usable },
            threads_per_core: if even { total / cores } else { 1 },
            restricted: usable < total,
        }
    }
}

impl Facts {
    pub fn gather() -> Result<Self> {
        let slurm_version = ["slurmd", "sinfo"]
            .iter()
            .find_map(|program| Run::new([program, "-V"]).stdout().ok());
        let key = read_text("/etc/ssh/ssh_host_ed25519_key.pub").ok();
        Ok(Self {
            os: os_release(&read_text("/etc/os-release").unwrap_or_default()),
            hostname: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .split('.')
                .take(1)
                .collect(),
            gpus: each_in("/proc/driver/nvidia/gpus")
                .filter_map(|gpu| Some(gpu_model(&read_text(gpu.join("information")).ok()?)))
                .collect(),
            gpu_cards: each_in("/sys/bus/pci/devices")
                .map(|device| u32::from(is_gpu(&device)))
                .sum(),
            is_container: Path::new("/run/systemd/container").exists(),
            slurm_uid: crate::observe::system::System::default()
                .user("slurm")?
                .map(|user| user.uid),
            lacks_pmix: slurm_version.is_some() && lacks_pmix(),
            slurm_version: slurm_version.map(|text| text.trim().to_owned()),
            ssh_host_key: key
                .map(|key| key.split_whitespace().take(2).collect::<Vec<_>>().join(" ")),
            ..Self::of_kernel()?
        })
    }

    /// Only what the kernel knows, which a container shares with its host.
    pub fn of_kernel() -> Result<Self> {
        let controllers = read_text("/sys/fs/cgroup/cgroup.controllers").unwrap_or_default();
        Ok(Self {
            os: String::new(),
            hostname: String::new(),
            gpus: Vec::new(),
            gpu_cards: 0,
            is_container: false,
            slurm_uid: None,
            cpus: cpus()?,
            memory_mib: memory_mib()?,
            slurm_version: None,
            lacks_pmix: false,
            cgroups: cgroups(&controllers, &read_text("/proc/self/mounts")?),
            unlimited_memlock: can_lift_memlock(),
            ssh_host_key: None,
        })
    }
}

/// A broken Slurm must not stop the `up` that repairs it. If it does lack PMIx, the probe job shows that.
fn lacks_pmix() -> bool {
    let list = Run::new(["sh", "-c", include_str!("mpi-plugins.sh")]).stdout();
    list.is_ok_and(|list| list.contains("pmi2") && !list.contains("pmix"))
}

fn each_in(dir: &str) -> impl Iterator<Item = std::path::PathBuf> {
    std::fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn os_release(text: &str) -> String {
    let value = |key| {
        text.lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap_or("unknown")
            .trim_matches(['"', '\''])
    };
    format!("{}-{}", value("ID="), value("VERSION_ID="))
}

fn is_gpu(device: &Path) -> bool {
    let starts =
        |file, start| read_text(device.join(file)).is_ok_and(|text| text.starts_with(start));
    starts("vendor", "0x10de") && starts("class", "0x03")
}

/// The first word with a digit in it, as people name a GPU: `a100` for "NVIDIA A100-SXM4-80GB".
fn gpu_model(information: &str) -> String {
    let model = information
        .lines()
        .find_map(|line| line.strip_prefix("Model:"));
    let mut words = model
        .unwrap_or_default()
        .split(|c: char| !c.is_ascii_alphanumeric());
    match words.find(|word| word.contains(|c: char| c.is_ascii_digit())) {
        // Slurm would read a bare number as a count.
        Some(word) if word.starts_with(|c: char| c.is_ascii_digit()) => {
            format!("rtx{}", word.to_lowercase())
        }
        word => word.unwrap_or("nvidia").to_lowercase(),
    }
}

fn cpus() -> Result<Cpus> {
    let mut threads = Vec::new();
    for cpu in each_in("/sys/devices/system/cpu") {
        let topology = cpu.join("topology");
        let read = |name| read_text(topology.join(name)).ok();
        threads.extend(read("physical_package_id").zip(read("thread_siblings_list")));
    }
    let usable = rustix::thread::sched_getaffinity(None)?.count();
    Ok(Cpus::from_threads(&threads, usable))
}

fn memory_mib() -> Result<u64> {
    let kib = read_text("/proc/meminfo")?.lines().find_map(|line| {
        line.strip_prefix("MemTotal:")?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    });
    Ok(kib.context("/proc/meminfo has no MemTotal")? / 1024)
}

fn cgroups(v2_controllers: &str, mounts: &str) -> Cgroups {
    let v2: HashSet<&str> = v2_controllers.split_whitespace().collect();
    if ["cpuset", "cpu", "memory"]
        .iter()
        .all(|name| v2.contains(name))
    {
        return Cgroups::V2;
    }
    let v1 = mounts.lines().find_map(|line| {
        let [_, path, "cgroup", ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let path = Path::new(path);
        path.parent().filter(|_| path.ends_with("memory"))
    });
    v1.map_or(Cgroups::Missing, |parent| Cgroups::V1 {
        mountpoint: parent.display().to_string(),
    })
}

fn can_lift_memlock() -> bool {
    let before = getrlimit(Resource::Memlock);
    let lifted = Rlimit {
        maximum: None,
        ..before
    };
    setrlimit(Resource::Memlock, lifted).is_ok() && setrlimit(Resource::Memlock, before).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(threads: &[(&str, &str)], usable: u32) -> (u32, u32, u32, bool) {
        let threads: Vec<_> = threads
            .iter()
            .map(|(s, c)| (s.to_string(), c.to_string()))
            .collect();
        let cpus = Cpus::from_threads(&threads, usable);
        (
            cpus.sockets,
            cpus.cores_per_socket,
            cpus.threads_per_core,
            cpus.restricted,
        )
    }

    #[test]
    fn systems_and_gpus_get_their_usual_names() {
        assert_eq!(
            os_release("NAME=x\nVERSION_ID=\"9.4\"\nID=\"rocky\"\nID_LIKE=rhel"),
            "rocky-9.4"
        );
        let models = [
            "NVIDIA A100-SXM4-80GB",
            "Tesla T4",
            "NVIDIA GeForce RTX 4090",
            "Unknown",
        ];
        let named = models.map(|model| gpu_model(&format!("Model: \t\t {model}\nIRQ: 11\n")));
        assert_eq!(named, ["a100", "t4", "rtx4090", "nvidia"]);
    }

    #[test]
    fn cpu_shapes() {
        let two_sockets = [("0", "0,2"), ("1", "1,3"), ("0", "0,2"), ("1", "1,3")];
        assert_eq!(shape(&two_sockets, 4), (2, 1, 2, false));
        assert_eq!(shape(&two_sockets, 3), (1, 3, 1, true));
        let two_kinds_of_core = [("0", "0-1"), ("0", "0-1"), ("0", "2")];
        assert_eq!(shape(&two_kinds_of_core, 3), (1, 3, 1, false));
    }

    #[test]
    fn version_1_is_used_only_where_version_2_lacks_the_controllers() {
        let mounts = "cgroup /run/cg/memory cgroup rw,memory 0 0\n";
        assert_eq!(cgroups("cpuset cpu io memory", mounts), Cgroups::V2);
        let mountpoint = "/run/cg".into();
        assert_eq!(cgroups("hugetlb", mounts), Cgroups::V1 { mountpoint });
        assert_eq!(cgroups("pids", ""), Cgroups::Missing);
    }
}
