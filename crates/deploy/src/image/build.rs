//! `image build`: makes the layers that are not cached, and then the image.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::Console;
use host::IMAGE_MANIFEST;
use host::command::Run;
use host::disk::{self, Stored};
use providers::Places;
use providers::sandbox::image::{BUILD_ID, build_id};
use providers::sandbox::prerequisites::{self, Need};
use serde::Serialize;

use super::layer::Layer;
use super::store::{Manifest, Store};
use super::workshop::Workshop;
use super::{Format, Recipe, disk_layers};
use host::BadRequest;

const LIST_PACKAGES: &str =
    "dpkg-query --show --showformat='${db:Status-Status} ${binary:Package} ${Version}\\n'";

#[derive(Debug, Serialize)]
pub struct Built {
    pub name: String,
    pub format: Format,
    pub path: PathBuf,
    pub manifest: PathBuf,
    pub packages: usize,
    /// The layers that were not cached. With none, the image was there already.
    pub made: Vec<&'static str>,
}

struct Builder<'a> {
    recipe: &'a Recipe,
    format: Format,
    store: Store<'a>,
    binary: &'a Path,
    console: &'a dyn Console,
}

pub fn build(
    recipe: &Recipe,
    format: Format,
    places: &Places,
    console: &dyn Console,
) -> Result<Built> {
    if format != Format::Sandbox && std::env::consts::ARCH != "x86_64" {
        bail!(BadRequest("a disk can be built only on x86-64".into()));
    }
    let builder = Builder {
        recipe,
        format,
        store: Store::new(places),
        binary: &places.binary,
        console,
    };
    let (store, name) = (&builder.store, &recipe.name);
    let _building = store.share(console)?;
    let _alone = store.lock(&store.path(name, format), console)?;
    let mut made = Vec::new();
    let manifest = match store.manifest(name, format)? {
        Some(manifest) => manifest,
        None => {
            let manifest = builder.make(&mut made);
            let manifest = manifest.with_context(|| format!("can't build {name}"))?;
            store.record(&manifest, format)?;
            manifest
        }
    };
    Ok(Built {
        name: name.clone(),
        format,
        path: store.path(name, format),
        manifest: store.manifest_path(name, format),
        packages: manifest.packages.len(),
        made,
    })
}

impl Builder<'_> {
    fn make(&self, made: &mut Vec<&'static str>) -> Result<Manifest> {
        let (recipe, store) = (self.recipe, &self.store);
        prerequisites::install(self.tools(), self.console)?;
        let path = store.path(&recipe.name, self.format);
        // A root is whole once it has its name, and machines may be running on it.
        if path.is_dir() {
            let own = Manifest::load(&path.join(IMAGE_MANIFEST.trim_start_matches('/')))?;
            return own.with_context(|| format!("{} has no manifest", path.display()));
        }
        let (below, layers) = self.layers(made)?;
        let workshop = self.apply(&recipe.site, &below, &path)?;
        made.push(recipe.site.title);

        let mut manifest = Manifest {
            name: recipe.name.clone(),
            os: recipe.os,
            built: format!("{:.3}", jiff::Timestamp::now()),
            by: concat!("slurmyard ", env!("CARGO_PKG_VERSION")).into(),
            layers,
            sha256: None,
            packages: installed(&workshop.script(LIST_PACKAGES, &[])?).collect(),
        };
        let note = format!(
            "cat >{IMAGE_MANIFEST}; echo {} >/{BUILD_ID}",
            host::random::hex(16)?
        );
        workshop.script(&note, manifest.encode()?.as_bytes())?;
        if self.format == Format::Sandbox {
            workshop.keep(&path)?;
        } else {
            manifest.sha256 = Some(self.pack(&workshop, &path)?);
        }
        Ok(manifest)
    }

    fn tools(&self) -> &'static [Need] {
        match self.format {
            Format::Sandbox => &[],
            Format::Qcow2 => &[("qemu-img", "qemu-utils")],
            Format::Gce => &[("igzip", "isal")],
        }
    }

    /// The root beneath the site's own layer, and the keys of those that lead to it.
    fn layers(&self, made: &mut Vec<&'static str>) -> Result<(PathBuf, Vec<String>)> {
        let (system, store) = (&self.recipe.system, &self.store);
        let keyed = self.recipe.keyed(self.format)?;
        let cached = keyed.iter().rposition(|(key, _)| store.layer(key).exists());
        let mut below = match cached {
            Some(highest) => store.layer(&keyed[highest].0),
            None => system.path.clone(),
        };
        if cached.is_none() && build_id(&system.path).is_none() {
            prerequisites::install(&prerequisites::TO_BUILD, self.console)?;
            system.ensure(self.console)?;
            made.push("system");
        }
        for (key, layer) in keyed.iter().skip(cached.map_or(0, |highest| highest + 1)) {
            let path = store.layer(key);
            let _alone = store.lock(&path, self.console)?;
            if !path.exists() {
                self.apply(layer, &below, &path)?.keep(&path)?;
                made.push(layer.title);
            }
            below = path;
        }
        Ok((below, keyed.into_iter().map(|(key, _)| key).collect()))
    }

    fn apply(&self, layer: &Layer, below: &Path, result: &Path) -> Result<Workshop> {
        let progress =
            |what: &str| (self.console).progress(None, &format!("{}: {what}", layer.title));
        progress("starting");
        let workshop = Workshop::open(self.store.scratch(result), below, self.binary)?;
        workshop.apply(&layer.desired, &self.recipe.sources, &progress)?;
        Ok(workshop)
    }

    /// Gives the file's SHA-256.
    fn pack(&self, workshop: &Workshop, path: &Path) -> Result<String> {
        self.console.progress(None, "writing the disk");
        workshop.script(disk_layers::PACK, &[])?;
        let convert = match self.format {
            // Google takes only this old form of tar, and only this name.
            Format::Gce => {
                "tar --format=oldgnu --sparse --use-compress-program='igzip -1' -cf packed disk.raw"
            }
            _ => "qemu-img convert -f raw -O qcow2 disk.raw packed",
        };
        (self.console).progress(None, &format!("converting it to {}", self.format.name()));
        let (out, script) = (workshop.out(), format!("cd \"$1\"; {convert}; sync packed"));
        Run::new(["sh", "-ec", &script, "sh", &out.to_string_lossy()])
            .timeout(Duration::from_secs(60 * 60))
            .stdout()?;
        let packed = out.join("packed");
        let sha256 = disk::digest_of(&packed)?;
        fs::set_permissions(&packed, fs::Permissions::from_mode(0o644))?;
        fs::rename(&packed, path).with_context(|| format!("can't make {}", path.display()))?;
        Ok(sha256)
    }
}

fn installed(listing: &str) -> impl Iterator<Item = (String, String)> {
    listing.lines().filter_map(|line| {
        let (name, version) = line.strip_prefix("installed ")?.split_once(' ')?;
        Some((name.into(), version.into()))
    })
}
