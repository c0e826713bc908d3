//! What this machine must have to run a sandbox.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::command::{PATH, Run};
use host::disk;

use host::Console;

/// A program or a file, and the Debian package that has it.
pub type Need = (&'static str, &'static str);

pub const TO_RUN: [Need; 4] = [
    ("systemd-nspawn", "systemd-container"),
    ("ip", "iproute2"),
    ("ssh-keygen", "openssh-client"),
    ("nsenter", "util-linux"),
];

pub const TO_BUILD: [Need; 3] = [
    ("mmdebstrap", "mmdebstrap"),
    ("gpg", "gpg"),
    (
        "/usr/share/keyrings/debian-archive-keyring.gpg",
        "debian-archive-keyring",
    ),
];

const INOTIFY_PER_MACHINE: usize = 6;

/// Offers to install what is missing.
pub fn install(needs: &[Need], console: &dyn Console) -> Result<()> {
    let missing = needs.iter().filter(|(name, _)| !exists(name));
    let packages: Vec<&str> = missing.map(|(_, package)| *package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let list = packages.join(", ");
    if !exists("apt-get") {
        bail!("this needs what Debian packages as {list}; install that and run this again");
    }
    console.confirm(&format!("This needs {list}. Install with apt-get?"))?;
    console.progress(None, &format!("installing {list}"));
    let apt = || {
        Run::new(["apt-get", "-qy", "-oDPkg::Lock::Timeout=300"])
            .env("DEBIAN_FRONTEND", "noninteractive")
            .envs(&proxy_environment())
            .timeout(Duration::from_secs(20 * 60))
    };
    // One broken source fails an update without being in our way.
    apt().args(["update"]).output()?;
    let install = apt()
        .args(["install", "--no-install-recommends"])
        .args(&packages);
    install
        .stdout()
        .map(drop)
        .with_context(|| format!("can't install {list}"))
}

/// Running out of these shows up as services that fail for no stated reason.
pub fn check_inotify(machines: usize) -> Result<()> {
    let limit = disk::read_text("/proc/sys/fs/inotify/max_user_instances").ok();
    let needed = INOTIFY_PER_MACHINE * machines + 16;
    match limit.and_then(|text| text.trim().parse::<usize>().ok()) {
        Some(limit) if limit < needed => bail!(
            "{machines} machines need about {needed} inotify instances, and the kernel allows {limit}; \
             run `sudo sysctl fs.inotify.max_user_instances={}`",
            2 * needed
        ),
        _ => Ok(()),
    }
}

/// The operator's proxy settings, for programs that download.
pub fn proxy_environment() -> Vec<(String, String)> {
    let set = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    ["http_proxy", "https_proxy", "no_proxy"]
        .into_iter()
        .filter_map(set)
        .collect()
}

fn exists(program_or_path: &str) -> bool {
    PATH.split(':')
        .any(|dir| Path::new(dir).join(program_or_path).exists())
}
