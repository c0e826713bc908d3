//! The files that turn a bare Debian root into a cloud VM or a site's machine.

use std::path::Path;

use anyhow::Result;
use host::disk;
use providers::sandbox::guests::GATEWAY;

use super::Shape;

/// `site_keys` are the sandbox's, with which root logs in to a site's machine.
pub fn install_guest_files(
    upper: &Path,
    image: &Path,
    name: &str,
    shape: &Shape,
    site_keys: Option<&Path>,
) -> Result<()> {
    let put = |path: &str, text: &str, mode| put(upper, path, text, mode);
    let Shape {
        address,
        full_name,
        search,
        ..
    } = shape;
    let short = full_name.split('.').next().unwrap_or(name);
    put("etc/hostname", &format!("{short}\n"), 0o644)?;
    put(
        "etc/hosts",
        &format!("127.0.0.1 localhost\n::1 localhost\n{address} {full_name} {short}\n"),
        0o644,
    )?;
    put(
        "etc/resolv.conf",
        &format!("search {search}\nnameserver {GATEWAY}\n"),
        0o644,
    )?;
    if let Some(keys) = site_keys {
        disk::make_dir(&upper.join("root/.ssh"), 0o700)?;
        put(
            "root/.ssh/authorized_keys",
            &disk::read_text(keys.join("operator.pub"))?,
            0o600,
        )?;
        put(
            "etc/ssh/ssh_host_ed25519_key",
            &disk::read_text(keys.join("host"))?,
            0o600,
        )?;
        return put(
            "etc/ssh/ssh_host_ed25519_key.pub",
            &disk::read_text(keys.join("host.pub"))?,
            0o644,
        );
    }
    let sshd = disk::read_text(image.join("etc/ssh/sshd_config"))?;
    put(
        "etc/ssh/sshd_config",
        &format!("{sshd}PasswordAuthentication no\n"),
        0o644,
    )
}

pub fn put(upper: &Path, path: &str, text: &str, mode: u32) -> Result<()> {
    disk::write(&upper.join(path), text.as_bytes(), mode, None)
}

/// Installs a service that starts at boot.
pub fn enable(upper: &Path, name: &str, unit: &str) -> Result<()> {
    let wanted = upper.join("etc/systemd/system/multi-user.target.wants");
    disk::make_dir(&wanted, 0o755)?;
    put(
        upper,
        &format!("etc/systemd/system/{name}.service"),
        unit,
        0o644,
    )?;
    Ok(std::os::unix::fs::symlink(
        format!("../{name}.service"),
        wanted.join(format!("{name}.service")),
    )?)
}
