//! Reruns the command under sudo, since a sandbox needs root.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};

/// The environment variables that slurmyard reads and sudo would drop.
const PRESERVED_VARIABLES: [&str; 10] = [
    "SLURMYARD_LOG",
    "SLURMYARD_STATE_DIR",
    "SLURMYARD_CACHE_DIR",
    "SLURMYARD_HOST_BINARY",
    "SLURMYARD_REHEARSAL_IMAGE",
    "SLURMYARD_SIMCLOUD_LOGS",
    "NO_COLOR",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Returns if this process runs as root. Otherwise runs the same command again under sudo.
pub fn become_root(secrets: &[spec::Secret]) -> Result<()> {
    if rustix::process::geteuid().is_root() {
        rustix::process::umask(0o022.into());
        return Ok(());
    }
    // By name, since a proxy's address may hold a password, and arguments are public.
    let of_secrets = secrets.iter().filter_map(|secret| match &secret.source {
        spec::SecretSource::Env(name) => Some(name.as_str()),
        _ => None,
    });
    let kept: Vec<&str> = of_secrets
        .chain(PRESERVED_VARIABLES)
        .filter(|name| std::env::var_os(name).is_some())
        .collect();
    let error = Command::new("sudo")
        .args((!kept.is_empty()).then(|| format!("--preserve-env={}", kept.join(","))))
        .arg("--")
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .exec();
    Err(error).context("the sandbox needs root, but sudo can't be run; run this command as root")
}

/// The user who ran the command, as `user@host`.
pub fn operator() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!(
        "{user}@{}",
        rustix::system::uname().nodename().to_string_lossy()
    )
}
