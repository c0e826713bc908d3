//! What the long-running services on a cluster's machines share.

use std::os::unix::fs::MetadataExt;

/// Logs a line at the level `info`, for code that takes a callback.
pub fn log(text: &str) {
    tracing::info!("{text}");
}

pub fn now() -> u64 {
    host::now().as_secs()
}

/// Whether another build has been installed. The service then exits, and systemd starts the new build.
pub fn is_superseded() -> bool {
    let identity = |path| {
        std::fs::metadata(path)
            .map(|file| (file.len(), file.ino()))
            .ok()
    };
    identity(host::BINARY).is_some_and(|installed| Some(installed) != identity("/proc/self/exe"))
}

/// Whether `up`, or another command that changes the cluster, holds this controller's lock.
pub fn is_up_running() -> bool {
    host::Lock::is_held(host::APPLY_LOCK.as_ref())
}

/// Returns once another build has been installed.
pub fn wait_until_superseded() {
    while !is_superseded() {
        std::thread::sleep(std::time::Duration::from_secs(5));
    }
}

/// Shortens a cloud's or a script's message to one line that Slurm accepts as a node's reason.
pub fn one_line(text: &str) -> String {
    let words = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty());
    let line = words
        .collect::<Vec<_>>()
        .join(" ")
        .replace(['"', '\\'], "'");
    format!("{line:.400}").trim_end().into()
}

/// The digest of the running binary.
pub fn build() -> anyhow::Result<String> {
    host::disk::digest_of("/proc/self/exe".as_ref())
}
