//! `image`: node images, made from the cluster file on this computer.
//!
//! A [`Recipe`] is a system and the layers over it, each a list of the applier's resources. [`build`]
//! runs the applier in each layer that the [`Store`] lacks.

mod build;
mod disk_layers;
mod layer;
mod merge;
mod recipe;
mod store;
mod workshop;

use anyhow::{Result, bail};
use providers::ImageFile;
use providers::Places;
use serde::{Deserialize, Serialize};

pub use build::{Built, build};
pub use recipe::Recipe;
pub use store::{Listed, Manifest, Store};

use crate::Context;
use host::BadRequest;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Sandbox,
    Qcow2,
    Gce,
}

#[derive(Debug, Serialize)]
pub struct Pushed {
    pub name: String,
    pub format: Format,
    /// What `image = ...` takes.
    pub image: String,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Sandbox, Self::Qcow2, Self::Gce];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
            Self::Qcow2 => "qcow2",
            Self::Gce => "gce",
        }
    }

    /// The one that this cluster's machines boot from.
    pub fn of(cluster: &spec::Cluster) -> Self {
        match cluster.provider {
            spec::Provider::Sandbox { .. } => Self::Sandbox,
            _ if cluster.gce.is_some() => Self::Gce,
            _ => Self::Qcow2,
        }
    }
}

/// Uploads an image that was built earlier, so that what was tested is what is sent.
pub fn push(context: Context<'_>, places: &Places, name: &str, format: Format) -> Result<Pushed> {
    let store = Store::new(places);
    let Some(manifest) = store.manifest(name, format)? else {
        let format = format.name();
        bail!(BadRequest(format!(
            "{name} has not been built as {format} on this computer; run `slurmyard image build --format {format}`"
        )));
    };
    let file = ImageFile {
        name: manifest.name.clone(),
        os: manifest.os,
        path: store.path(name, format),
    };
    context
        .console
        .progress(None, "checking the image's SHA-256");
    if manifest.sha256 != Some(host::disk::digest_of(&file.path)?) {
        let path = file.path.display();
        bail!("{path} has changed since it was built; remove the image, and build it again");
    }
    Ok(Pushed {
        image: context.provider.push_image(&file, context.console)?,
        name: file.name,
        format,
    })
}
