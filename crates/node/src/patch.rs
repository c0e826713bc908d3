//! Upgrades this machine's packages, and restarts the cluster's services that still run the old ones.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use proto::rollout::Patched;

/// In the order of their restarts. slurmctld is left to the operator's command, which keeps its settings.
const SERVICES: [&str; 8] = [
    "munge",
    "sssd",
    "ssh",
    "sshd",
    "mariadb",
    "slurmdbd",
    "slurmd",
    "slurmrestd",
];

pub fn patch(progress: &dyn Fn(&str)) -> Result<Patched> {
    let upgraded = host::patch(progress)?;
    let mut restarted = Vec::new();
    for service in SERVICES {
        if is_stale(service)? {
            let restart = Run::new(["systemctl", "restart", service]);
            restart.timeout(Duration::from_secs(600)).stdout()?;
            restarted.push(service.into());
        }
    }
    Ok(Patched {
        upgraded,
        restarted,
        is_slurmctld_stale: is_stale("slurmctld")?,
    })
}

/// Whether the service runs a program or a library that has been replaced since it started.
fn is_stale(service: &str) -> Result<bool> {
    let show = |property| {
        Run::new(["systemctl", "show", "--timestamp=unix", "--value"])
            .args(["--property", property, service])
            .stdout()
    };
    let pid = show("MainPID")?;
    if pid.trim() == "0" {
        return Ok(false);
    }
    let started = show("ActiveEnterTimestamp")?;
    let started: i64 = (started.trim().trim_start_matches('@').parse())
        .with_context(|| format!("systemd does not say when {service} started"))?;
    let maps = host::disk::read_text(format!("/proc/{}/maps", pid.trim()))?;
    // Linux adds " (deleted)" to the path of a file that has gone, except on an overlay.
    let is_replaced =
        |path: &str| std::fs::metadata(path).map_or(true, |file| file.ctime() > started);
    Ok(code_files(&maps).any(is_replaced))
}

fn code_files(maps: &str) -> impl Iterator<Item = &str> {
    maps.lines().filter_map(|line| {
        let is_code = line.split(' ').nth(1)?.contains('x');
        let path = &line[line.find('/')?..];
        (is_code
            && ["/usr/", "/lib", "/opt/"]
                .iter()
                .any(|start| path.starts_with(start)))
        .then_some(path)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mapped_code_of_packages_counts() {
        let maps = "55-56 r-xp 0 fe:00 1   /usr/sbin/munged (deleted)\n\
                    56-57 rw-p 0 fe:00 1   /usr/lib/locale/archive\n\
                    57-58 r-xp 0 00:01 2   /memfd:jit (deleted)\n\
                    58-59 r-xp 0 00:00 0   [vdso]\n";
        let files = Vec::from_iter(super::code_files(maps));
        assert_eq!(files, ["/usr/sbin/munged (deleted)"]);
    }
}
