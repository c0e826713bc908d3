//! Compute Engine's guest environment: the files in a VM, and the metadata server.

mod metadata;

use std::path::Path;

use anyhow::Result;
use host::disk;
use providers::sandbox::guests::GATEWAY;

pub use self::metadata::answer_metadata;
use super::environment::{enable, put};

const AGENT: &str = "/usr/libexec/simcloud-guest";

pub fn install_guest_agent(upper: &Path) -> Result<()> {
    put(upper, &AGENT[1..], include_str!("guest.sh"), 0o755)
}

pub fn install_guest_files(upper: &Path) -> Result<()> {
    let put = |path: &str, text: &str, mode| put(upper, path, text, mode);
    let sshd = disk::read_text(upper.join("etc/ssh/sshd_config"))?;
    put(
        "etc/ssh/sshd_config",
        &(sshd + "PermitRootLogin no\n"),
        0o644,
    )?;
    put(
        "etc/sudoers.d/google_sudoers",
        "%google-sudoers ALL=(ALL:ALL) NOPASSWD:ALL\n",
        0o440,
    )?;
    let agent = format!(
        "[Unit]\nBefore=ssh.service\n[Service]\nExecStartPre={AGENT} {GATEWAY} boot\nExecStart={AGENT} {GATEWAY} watch\nRestart=always\n"
    );
    let scripts = |command, after| {
        format!(
            "[Unit]\nAfter={after}\n[Service]\nType=oneshot\nRemainAfterExit=yes\nKillMode=process\n{command}\n"
        )
    };
    let units = [
        ("google-guest-agent", agent),
        (
            "google-startup-scripts",
            scripts(
                format!("ExecStart={AGENT} {GATEWAY} startup-script"),
                "google-guest-agent.service",
            ),
        ),
        (
            "google-shutdown-scripts",
            scripts(
                format!("ExecStop={AGENT} {GATEWAY} shutdown-script"),
                "network.target",
            ),
        ),
    ];
    units
        .iter()
        .try_for_each(|(name, unit)| enable(upper, name, unit))
}
