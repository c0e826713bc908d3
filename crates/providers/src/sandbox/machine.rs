//! A machine's record and its root's upper layer.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use host::disk::{self, Stored};
use serde::{Deserialize, Serialize};

use super::layout::Layout;

/// The supervisor's address on the bridge. The network exists only in the sandbox's namespaces.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub const PREFIX_LENGTH: u8 = 16;

pub const RECORD: &str = "machine.json";
const LEAVING: &str = "leaving.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    /// From 1. Gives its address and the name of its link.
    pub number: u16,
    pub image: PathBuf,
    /// Tells the image from a later build at the same path.
    pub image_build: String,
    pub volumes: Vec<Volume>,
    /// The supervisor's socket is mounted into it.
    pub controls: bool,
    /// It stands in for a site's own machine, and has nothing of ours.
    pub is_bare: bool,
    /// What it runs at each boot, if the daemon asked for it.
    #[serde(default)]
    pub script: Option<String>,
}

/// A directory that outlives its machine.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub name: String,
    pub path: String,
}

impl Stored for Machine {
    const FORMAT: u64 = 1;
}

/// The error for a running machine whose programs are gone.
#[derive(Debug, thiserror::Error)]
#[error("{}; run `slurmyard down`, and then `slurmyard up`", self.cause())]
pub struct ImageDeleted {
    pub machine: String,
    pub image: PathBuf,
}

impl ImageDeleted {
    pub fn cause(&self) -> String {
        format!(
            "its image {} was deleted while it ran",
            self.image.display()
        )
    }
}

impl Machine {
    /// A machine is only an upper layer, of no use without the very image that it was laid on.
    pub fn has_lost_image(&self) -> bool {
        super::image::build_id(&self.image).as_ref() != Some(&self.image_build)
    }

    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(GATEWAY.to_bits() + u32::from(self.number))
    }

    pub fn number_of(address: Ipv4Addr) -> u16 {
        u16::try_from(address.to_bits().saturating_sub(GATEWAY.to_bits())).unwrap_or_default()
    }

    /// Tells it from every other that has had its name.
    pub fn id(layout: &Layout, name: &str) -> Option<String> {
        let id = disk::read_text(layout.machine(name).join("upper/etc/machine-id")).ok()?;
        Some(format!("{id:.16}"))
    }

    pub fn link(&self) -> String {
        format!("machine{}", self.number)
    }

    pub fn find(layout: &Layout, name: &str) -> Result<Option<Self>> {
        Self::load(&layout.machine(name).join(RECORD))
    }

    /// Those that are not being removed, by number.
    pub fn all(layout: &Layout) -> Result<Vec<Self>> {
        let mut machines = Vec::new();
        for name in directories(layout)? {
            machines.extend(Self::find(layout, &name)?);
        }
        machines.sort_by_key(|machine| machine.number);
        Ok(machines)
    }

    /// Makes its directory, whole or not at all.
    pub fn create(&self, layout: &Layout) -> Result<()> {
        let dir = layout.machine(&self.name);
        let staged = disk::temporary_name(&dir);
        disk::remove_tree(&staged)?;
        for empty in ["work", "upper"] {
            disk::make_dir(&staged.join(empty), 0o755)?;
        }
        let put = |path: &str, bytes: &[u8], mode| {
            disk::write(&staged.join("upper/etc").join(path), bytes, mode, None)
        };
        put("hostname", format!("{}\n", self.name).as_bytes(), 0o644)?;
        put(
            "machine-id",
            format!("{}\n", host::random::hex(16)?).as_bytes(),
            0o444,
        )?;
        let key = layout.host_key();
        put("ssh/ssh_host_ed25519_key", &fs::read(&key)?, 0o600)?;
        put(
            "ssh/ssh_host_ed25519_key.pub",
            &fs::read(key.with_extension("pub"))?,
            0o644,
        )?;
        if self.is_bare {
            put(
                "ssh/operator-key",
                &fs::read(layout.operator_key().with_extension("pub"))?,
                0o644,
            )?;
        }
        if let Some(script) = &self.script {
            let unit = "[Service]\nExecStart=/etc/startup-script\nStandardOutput=append:/var/log/startup-script.log\n";
            put("startup-script", script.as_bytes(), 0o700)?;
            put(
                "systemd/system/startup-script.service",
                unit.as_bytes(),
                0o644,
            )?;
            put(
                "systemd/system/multi-user.target.d/startup-script.conf",
                b"[Unit]\nWants=startup-script.service\n",
                0o644,
            )?;
        }
        self.save(&staged.join(RECORD))?;
        fs::rename(&staged, &dir).with_context(|| format!("can't make {}", dir.display()))
    }

    /// From here on it counts as gone, and any later command finishes removing it.
    pub fn mark_leaving(layout: &Layout, name: &str) -> Result<()> {
        let dir = layout.machine(name);
        disk::absent_is_fine(fs::rename(dir.join(RECORD), dir.join(LEAVING)))?;
        Ok(())
    }

    /// The names of those being removed, each with whether it holds data.
    pub fn leaving(layout: &Layout) -> Result<Vec<(String, bool)>> {
        let mut leaving = Vec::new();
        for name in directories(layout)? {
            let dir = layout.machine(&name);
            if !dir.join(RECORD).try_exists()? {
                let record = Self::load(&dir.join(LEAVING)).unwrap_or_default();
                leaving.push((
                    name,
                    record.is_some_and(|machine| !machine.volumes.is_empty()),
                ));
            }
        }
        Ok(leaving)
    }
}

pub fn console_log(dir: &Path) -> PathBuf {
    dir.join("console.log")
}

fn directories(layout: &Layout) -> Result<Vec<String>> {
    let entries = disk::absent_is_fine(fs::read_dir(layout.machines()))
        .with_context(|| format!("can't read {}", layout.machines().display()))?;
    let mut names = Vec::new();
    for entry in entries.into_iter().flatten() {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    Ok(names)
}
