//! Glance: finds the image that the file names, and uploads a built one.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::wait::{self, Poll};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::api::{self, Api, Method, Reply, Service};
use super::labels;
use crate::ImageFile;
use crate::cloud::text;
use host::Console;

const ACTIVE_DEADLINE: Duration = Duration::from_secs(1200);

/// The inner error says why nothing can be booted from it.
pub fn find(api: &Api, name: &str) -> Reply<Result<Value, String>> {
    let mut all = match api::is_uuid(name) {
        true => Vec::from_iter(api.find(Service::Image, &format!("images/{name}"))?),
        false => named(api, name)?,
    };
    let other = all.first().map(|image| text(&image["status"]).to_owned());
    all.retain(|image| image["status"] == "active");
    Ok(match (&all[..], other) {
        ([one], _) => Ok(one.clone()),
        ([], Some(status)) => Err(format!("the image `{name}` is {status}")),
        ([], None) => Err(format!("there is no image `{name}`")),
        (several, _) => {
            let ids = Vec::from_iter(several.iter().map(api::id)).join(", ");
            Err(format!(
                "several images are named `{name}`; give one's id: {ids}"
            ))
        }
    })
}

fn named(api: &Api, name: &str) -> Reply<Vec<Value>> {
    let mut all = api.list(Service::Image, "images", &[("name", name)])?;
    all.retain(|image| image["name"] == name);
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
        let is_ours = earlier[labels::IMAGE] == **name && earlier["owner"] == *project;
        match text(&earlier["status"]) {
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
    let image = api.call(Service::Image, Method::POST, "images", &body)?;
    console.progress(None, &format!("uploading the image {name}"));
    if let Err(error) = fill(api, api::id(&image), file, &sha512) {
        // If this fails too, the next push removes it.
        let _ = delete(api, &image);
        return Err(error.context(format!("can't upload the image {name}")));
    }
    Ok(name.clone())
}

fn fill(api: &Api, id: &str, file: &ImageFile, sha512: &str) -> Result<()> {
    api.upload(Service::Image, &format!("images/{id}/file"), &file.path)?;
    let image = wait::until("the image to be active", ACTIVE_DEADLINE, || {
        let image = api.get(Service::Image, &format!("images/{id}"), &[])?;
        match text(&image["status"]) {
            "active" => Ok(Poll::Ready(image)),
            status @ ("saving" | "importing") => Ok(Poll::Pending(format!("it is {status}"))),
            status => bail!("Glance has it as {status}"),
        }
    })?;
    ensure!(!differs(&image, sha512), "it arrived damaged");
    Ok(())
}

fn differs(image: &Value, sha512: &str) -> bool {
    image["os_hash_algo"] == "sha512" && image["os_hash_value"] != sha512
}

fn delete(api: &Api, image: &Value) -> Reply<()> {
    let path = format!("images/{}", api::id(image));
    api::absent_is_fine(api.call(Service::Image, Method::DELETE, &path, &Value::Null)).map(drop)
}
