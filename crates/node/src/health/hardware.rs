//! Checks memory, network links and GPUs by reading /proc and /sys. No program is started.

use std::io::Read;
use std::path::Path;

use proto::health::HealthConfig;

use super::Health;

/// A new kernel keeps a little more for itself, and a lost module takes more than this.
const MEMORY_PERCENT: u64 = 95;

pub fn check(config: &HealthConfig, root: &Path) -> Health {
    let links = || (config.links.iter()).find_map(|name| link(root, name, config.min_link_mbps));
    let fault = (config.memory_mib.and_then(|mib| memory(root, mib)))
        .or_else(links)
        .or_else(|| {
            config
                .rdma_ports
                .iter()
                .find_map(|name| rdma_port(root, name))
        })
        .or_else(|| gpus(root, &config.gpu_files));
    fault.map_or(Health::Good, Health::Bad)
}

fn read(root: &Path, path: &str) -> Option<String> {
    Some(std::fs::read_to_string(root.join(path)).ok()?.trim().into())
}

fn memory(root: &Path, wanted_mib: u64) -> Option<String> {
    let text = read(root, "proc/meminfo")?;
    let mut words = text
        .split_whitespace()
        .skip_while(|word| *word != "MemTotal:");
    let mib = words.nth(1)?.parse::<u64>().ok()? / 1024;
    (mib * 100 < wanted_mib.saturating_mul(MEMORY_PERCENT))
        .then(|| format!("the node has {mib} MiB of memory, and should have {wanted_mib}"))
}

fn link(root: &Path, name: &str, min_mbps: Option<u64>) -> Option<String> {
    let file = |file| read(root, &format!("sys/class/net/{name}/{file}"));
    match file("operstate").as_deref() {
        None => Some(format!("the link {name} is missing")),
        // Some drivers never say more than "unknown", and give a speed of -1.
        Some("up" | "unknown") => {
            let (least, speed) = (min_mbps?, file("speed")?.parse::<u64>().ok()?);
            (speed < least).then(|| format!("the link {name} runs at {speed} Mbit/s, not {least}"))
        }
        Some(_) => Some(format!("the link {name} is down")),
    }
}

fn rdma_port(root: &Path, name: &str) -> Option<String> {
    let (device, port) = name.split_once(':')?;
    let state = read(
        root,
        &format!("sys/class/infiniband/{device}/ports/{port}/state"),
    );
    (!state.is_some_and(|state| state.ends_with("ACTIVE")))
        .then(|| format!("the RDMA port {name} is not active"))
}

fn gpus(root: &Path, files: &[String]) -> Option<String> {
    let wanted = Some(files.len()).filter(|count| *count > 0)?;
    let exists = |file: &&String| root.join(file.trim_start_matches('/')).exists();
    let mut found = files.iter().filter(exists).count();
    // The driver goes on listing a card that has fallen off the bus, whose registers then read as ones.
    if let Ok(cards) = std::fs::read_dir(root.join("proc/driver/nvidia/gpus")) {
        let is_there = |card: &std::fs::DirEntry| {
            let device = root.join("sys/bus/pci/devices").join(card.file_name());
            let mut vendor = [0; 2];
            let file = std::fs::File::open(device.join("config"));
            file.and_then(|mut file| file.read_exact(&mut vendor))
                .is_err()
                || vendor != [0xff; 2]
        };
        // A sandbox's stand-ins have nothing to do with its host's cards.
        if files.iter().all(|file| file.starts_with("/dev/nvidia")) {
            found = found.min(cards.flatten().filter(is_there).count());
        }
    }
    (found < wanted).then(|| format!("the node has {found} of its {wanted} GPUs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_is_named() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, bytes: &[u8]| {
            host::disk::write(&root.path().join(path), bytes, 0o644, None).unwrap()
        };
        let config = HealthConfig {
            memory_mib: Some(1000),
            links: vec!["ib0".into()],
            min_link_mbps: Some(100_000),
            rdma_ports: vec!["mlx5_0:1".into()],
            gpu_files: vec!["/dev/nvidia0".into()],
            ..HealthConfig::default()
        };
        let parts: [(&str, &[u8], &[u8], &str); 5] = [
            (
                "proc/meminfo",
                b"MemTotal: 1000000 kB",
                b"MemTotal: 900000 kB",
                "878 MiB",
            ),
            (
                "sys/class/net/ib0/operstate",
                b"up\n",
                b"down\n",
                "ib0 is down",
            ),
            (
                "sys/class/net/ib0/speed",
                b"-1",
                b"25000",
                "at 25000 Mbit/s",
            ),
            (
                "sys/class/infiniband/mlx5_0/ports/1/state",
                b"4: ACTIVE",
                b"2: INIT",
                "not active",
            ),
            (
                "sys/bus/pci/devices/card/config",
                b"\xde\x10",
                b"\xff\xff",
                "0 of its 1 GPUs",
            ),
        ];
        write("dev/nvidia0", b"");
        write("proc/driver/nvidia/gpus/card/information", b"");
        parts.iter().for_each(|(path, good, ..)| write(path, good));
        for (path, good, bad, words) in parts {
            assert_eq!(check(&config, root.path()), Health::Good);
            write(path, bad);
            let health = check(&config, root.path());
            assert!(
                matches!(&health, Health::Bad(cause) if cause.contains(words)),
                "{health:?}"
            );
            write(path, good);
        }
    }
}
