//! The images and layers on this computer. An image exists once its manifest does.
//!
//! Roots hold set-uid programs, and are for root alone. Disks and manifests are for anyone, who can
//! then push them with their own credentials.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::Console;
use host::disk::{self, Stored};
use host::{Lock, wait};
use providers::Places;
use providers::sandbox::{built, image};
use serde::{Deserialize, Serialize};
use spec::Os;
use spec::features::image::os_of;

use super::Format;
use host::BadRequest;

const LAYER: &str = "layer-";
const SCRATCH: &str = "scratch-";
const LONGEST_BUILD: Duration = Duration::from_secs(3 * 60 * 60);

pub struct Store<'a> {
    places: &'a Places,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub os: Os,
    /// When, as RFC 3339 has it.
    pub built: String,
    pub by: String,
    /// The keys of the cached layers that it was made from.
    pub layers: Vec<String>,
    /// Of a disk's file.
    pub sha256: Option<String>,
    /// By package, its version.
    pub packages: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub format: Format,
    pub built: String,
    pub packages: usize,
    pub path: PathBuf,
    /// Of a disk's file.
    pub bytes: Option<u64>,
    #[serde(skip)]
    layers: Vec<String>,
}

impl Stored for Manifest {
    const FORMAT: u64 = 1;
}

impl<'a> Store<'a> {
    pub fn new(places: &'a Places) -> Self {
        Self { places }
    }

    fn public(&self) -> PathBuf {
        self.places.cache.join("built")
    }

    fn roots(&self) -> PathBuf {
        image::roots(&self.places.cache)
    }

    pub(super) fn path(&self, name: &str, format: Format) -> PathBuf {
        match format {
            Format::Sandbox => self.roots().join(name),
            Format::Qcow2 => self.public().join(format!("{name}.qcow2")),
            Format::Gce => self.public().join(format!("{name}.tar.gz")),
        }
    }

    pub(super) fn manifest_path(&self, name: &str, format: Format) -> PathBuf {
        self.public().join(format!("{name}.{}.json", format.name()))
    }

    pub(super) fn layer(&self, key: &str) -> PathBuf {
        self.roots().join(format!("{LAYER}{key:.16}"))
    }

    /// Where the holder of this path's lock works.
    pub(super) fn scratch(&self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap_or_default();
        self.roots().join(format!("{SCRATCH}{}", name.display()))
    }

    pub(super) fn lock(&self, path: &Path, console: &dyn Console) -> Result<Lock> {
        let name = path.file_name().unwrap_or_default().display();
        let waiting =
            |holder: &str| console.progress(None, &format!("waiting for {holder} to build {name}"));
        let (lock, holder) = (
            format!("{name}.lock"),
            format!("process {}", std::process::id()),
        );
        Lock::take(&self.roots().join(lock), &holder, LONGEST_BUILD, &waiting)
    }

    /// Builds hold this together, and the removal of layers holds it alone.
    fn turn(&self) -> Result<File> {
        disk::make_dir(&self.public(), 0o755)?;
        disk::make_dir(&self.roots(), 0o700)?;
        // A sandbox makes the cache for root alone.
        let mode = fs::metadata(&self.places.cache)?.permissions().mode();
        fs::set_permissions(&self.places.cache, fs::Permissions::from_mode(mode | 0o011))?;
        Ok(File::open(self.roots())?)
    }

    pub(super) fn share(&self, console: &dyn Console) -> Result<File> {
        let turn = self.turn()?;
        wait::until_true("old layers to be removed", LONGEST_BUILD, || {
            let taken = turn.try_lock_shared();
            taken
                .inspect_err(|_| console.progress(None, "waiting for old layers to be removed"))
                .is_ok()
        })?;
        Ok(turn)
    }

    pub fn manifest(&self, name: &str, format: Format) -> Result<Option<Manifest>> {
        if os_of(name).is_none() {
            let why =
                format!("{name:.80?} is not the name of a built image; see `slurmyard image list`");
            bail!(BadRequest(why));
        }
        let is_lost = matches!(self.path(name, format).try_exists(), Ok(false));
        Ok(Manifest::load(&self.manifest_path(name, format))?.filter(|_| !is_lost))
    }

    pub(super) fn record(&self, manifest: &Manifest, format: Format) -> Result<()> {
        let path = self.manifest_path(&manifest.name, format);
        disk::write(&path, manifest.encode()?.as_bytes(), 0o644, None)
    }

    /// The newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let files = names_in(&self.public())?;
        let names = files.iter().filter_map(|file| file.split('.').next());
        let mut all = Vec::new();
        for name in BTreeSet::from_iter(names.filter(|name| os_of(name).is_some())) {
            for format in Format::ALL {
                let path = self.path(name, format);
                let file = fs::metadata(&path)
                    .ok()
                    .filter(|metadata| metadata.is_file());
                all.extend(self.manifest(name, format)?.map(|manifest| Listed {
                    name: name.into(),
                    format,
                    built: manifest.built,
                    packages: manifest.packages.len(),
                    bytes: file.map(|metadata| metadata.len()),
                    layers: manifest.layers,
                    path,
                }));
            }
        }
        all.sort_by(|a, b| b.built.cmp(&a.built));
        Ok(all)
    }

    /// Removes these in every format, or none of them.
    pub fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        let all = self.list()?;
        for name in names {
            if !all.iter().any(|image| image.name == *name) {
                let why = format!("there is no image {name:.80?} here; see `slurmyard image list`");
                bail!(BadRequest(why));
            }
            if let Some(user) = self.user_of(name)? {
                bail!("{name} is in use by {user}; take that cluster down first");
            }
        }
        for (name, format) in names
            .iter()
            .flat_map(|image| Format::ALL.map(|format| (image, format)))
        {
            let path = self.path(name, format);
            let _alone = self.lock(&path, console)?;
            disk::remove_file(&self.manifest_path(name, format))?;
            match format {
                Format::Sandbox => self.discard(&path)?,
                _ => disk::remove_file(&path)?,
            }
        }
        Ok(())
    }

    /// The images that are not among the newest, nor named, nor in use.
    pub fn old(&self, keep: usize, named: &[&str]) -> Result<Vec<String>> {
        let mut seen = BTreeSet::new();
        let mut names = Vec::from_iter(self.list()?.into_iter().map(|image| image.name));
        names.retain(|name| seen.insert(name.clone()));
        let mut old = Vec::new();
        for name in names.into_iter().skip(keep) {
            if !named.contains(&&*name) && self.user_of(&name)?.is_none() {
                old.push(name);
            }
        }
        Ok(old)
    }

    /// Removes the layers that no image was made from, and what killed builds left. Gives how many
    /// layers, or `None` if a build is running.
    pub fn sweep(&self) -> Result<Option<usize>> {
        let turn = self.turn()?;
        if turn.try_lock().is_err() {
            return Ok(None);
        }
        let keys = self.list()?.into_iter().flat_map(|image| image.layers);
        let used = BTreeSet::from_iter(keys.map(|key| self.layer(&key)));
        let mut count = 0;
        for name in names_in(&self.roots())? {
            let path = self.roots().join(&name);
            if name.starts_with(SCRATCH) {
                disk::remove_tree(&path)?;
            } else if name.starts_with(LAYER) && path.is_dir() && !used.contains(&path) {
                self.discard(&path)?;
                count += 1;
            }
        }
        Ok(Some(count))
    }

    /// In one step, so that half of a root is never taken for a whole one.
    fn discard(&self, root: &Path) -> Result<()> {
        let doomed = self.scratch(root);
        disk::remove_tree(&doomed)?;
        disk::absent_is_fine(fs::rename(root, &doomed))?;
        disk::remove_tree(&doomed)
    }

    fn user_of(&self, name: &str) -> Result<Option<String>> {
        let root = self.path(name, Format::Sandbox);
        if let Some(cluster) = built::cluster_on(&self.places.state, &root)? {
            return Ok(Some(format!("the cluster {cluster}")));
        }
        // That of another state directory shows only in its own mounts.
        let mounted = format!("/images/{name} ");
        let mut processes = names_in("/proc".as_ref())?.into_iter();
        let user = processes.find(|pid| {
            disk::read_text(format!("/proc/{pid}/mountinfo"))
                .is_ok_and(|mounts| mounts.contains(&mounted))
        });
        Ok(user.map(|pid| format!("a sandbox's machine (process {pid})")))
    }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = disk::absent_is_fine(fs::read_dir(folder))
        .with_context(|| format!("can't read {}", folder.display()))?;
    let entries = entries.into_iter().flatten().flatten();
    Ok(Vec::from_iter(entries.map(|entry| {
        entry.file_name().to_string_lossy().into_owned()
    })))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_releases_manifest_opens_whole() {
        let name = "features/image.json";
        host::released::check_round_trip::<super::Manifest>(name).unwrap();
    }
}
