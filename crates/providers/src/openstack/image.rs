//! Glance: finds the image that the file names, and uploads a built one.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::wait::{self, Poll};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::api::{self, Api, Method, Reply, Service};
use super::labels;
use crate::ImageFile;

use host::Console;

const ACTIVE_DEADLINE: Duration = Duration::from_secs(1200);

/// Unlike the other services, Glance wraps a resource in nothing.
#[derive(Clone, Deserialize)]
pub struct Image {
    pub id: String,
    status: String,
    name: Option<String>,
    owner: Option<String>,
    #[serde(default)]
    pub min_disk: u64,
    #[serde(default)]
    pub min_ram: u64,
    os_hash_algo: Option<String>,
    os_hash_value: Option<String>,
    /// The [`labels::IMAGE`] of an image that slurmyard pushed.
    slurmyard_image: Option<String>,
}

fn get(api: &Api, id: &str) -> Reply<Image> {
    api::parse(api.get(Service::Image, &format!("images/{id}"), &[])?)
}

/// The inner error says why no server can boot from the image.
pub fn find(api: &Api, name: &str) -> Reply<Result<Image, String>> {
    let mut all = match api::is_uuid(name) {
        true => Vec::from_iter(api::absent_is_fine(get(api, name))?),
        false => named(api, name)?,
    };
    let other = all.first().map(|image| image.status.clone());
    all.retain(|image| image.status == "active");
    Ok(match (&all[..], other) {
        ([one], _) => Ok(one.clone()),
        ([], Some(status)) => Err(format!("the image `{name}` is {status}")),
        ([], None) => Err(format!("there is no image `{name}`")),
        (several, _) => {
            let ids = Vec::from_iter(several.iter().map(|image| &*image.id)).join(", ");
            Err(format!(
                "several images are named `{name}`; set `image` to one of their ids: {ids}"
            ))
        }
    })
}

fn named(api: &Api, name: &str) -> Reply<Vec<Image>> {
    let mut all: Vec<Image> = api.list(Service::Image, "images", &[("name", name)])?;
    all.retain(|image| image.name.as_deref() == Some(name));
    Ok(all)
}

pub fn push(api: &Api, file: &ImageFile, console: &dyn Console) -> Result<String> {
    let ImageFile { name, os, path } = file;
    let project = api.identity()?.project;
    let mut hasher = Sha512::new();
    let read = std::fs::File::open(path).and_then(|mut file| std::io::copy(&mut file, &mut hasher));
    read.with_context(|| format!("can't read {}", path.display()))?;
    let sha512 = format!("{:x}", hasher.finalize());
    for earlier in named(api, name)? {
        let is_ours = earlier.slurmyard_image.as_ref() == Some(name)
            && earlier.owner.as_ref() == Some(&project);
        match &*earlier.status {
            "active" if differs(&earlier, &sha512) => bail!(file.clash()),
            "active" => return Ok(name.clone()),
            // An upload that was cut short.
            "queued" | "killed" if is_ours => delete(api, &earlier)?,
            status => bail!("the image {name} is {status}; wait for it, or delete it"),
        }
    }
    let body = json!({
        "name": name,
        "disk_format": "qcow2",
        "container_format": "bare",
        "os_distro": os.name().split('-').next(),
        labels::IMAGE: name,
    });
    let image: Image = api::parse(api.call(Service::Image, Method::POST, "images", &body)?)?;
    console.progress(None, &format!("uploading the image {name}"));
    if let Err(error) = fill(api, &image.id, file, &sha512) {
        // If this fails too, the next push removes it.
        let _ = delete(api, &image);
        return Err(error.context(format!("can't upload the image {name}")));
    }
    Ok(name.clone())
}

fn fill(api: &Api, id: &str, file: &ImageFile, sha512: &str) -> Result<()> {
    api.upload(Service::Image, &format!("images/{id}/file"), &file.path)?;
    let image = wait::until("the image to be active", ACTIVE_DEADLINE, || {
        let image = get(api, id)?;
        match &*image.status {
            "active" => Ok(Poll::Ready(image)),
            status @ ("saving" | "importing") => Ok(Poll::Pending(format!("it is {status}"))),
            status => bail!("the image's status in Glance is {status}"),
        }
    })?;
    ensure!(
        !differs(&image, sha512),
        "the uploaded image's checksum differs from the file's; push the image again"
    );
    Ok(())
}

fn differs(image: &Image, sha512: &str) -> bool {
    image.os_hash_algo.as_deref() == Some("sha512")
        && image.os_hash_value.as_deref() != Some(sha512)
}

fn delete(api: &Api, image: &Image) -> Reply<()> {
    let path = format!("images/{}", image.id);
    api::absent_is_fine(api.call(Service::Image, Method::DELETE, &path, &Value::Null)).map(drop)
}
