//! Makes an image of the project from a built tarball, by way of a bucket that exists only meanwhile.
//!
//! The image has no cluster's label, since it serves every environment and outlives `down`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::wait::{self, Poll};
use serde::Deserialize;
use serde_json::json;

use super::{Google, steps};
use crate::ImageFile;
use crate::gce::api::{self, Method, Page, Reason, storage};
use crate::gce::labels::{self, Owner};
use host::Console;

const OBJECT: &str = "image.tar.gz";
const FROM: &str = ", from a tarball with the SHA-256 ";
const IMPORT_DEADLINE: Duration = Duration::from_secs(1800);
/// What Debian's kernel and the disk's boot loader can do.
const FEATURES: [&str; 3] = ["UEFI_COMPATIBLE", "VIRTIO_SCSI_MULTIQUEUE", "GVNIC"];

#[derive(Deserialize)]
struct Image {
    status: String,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct Bucket {
    name: String,
}

pub fn push(google: &Google, image: &ImageFile, console: &dyn Console) -> Result<String> {
    let (name, sha256) = (&image.name, host::disk::digest_of(&image.path)?);
    let was_there = ready(google, name, console)?.is_some();
    let imported = match was_there {
        true => Ok(()),
        false => import(google, image, &sha256, console),
    };
    // Also those of a push that was killed.
    match remove_buckets(google, name) {
        Ok(()) => {}
        // Whoever finds the image there needs no rights in Cloud Storage.
        Err(_) if was_there => {}
        Err(error) => console.note(&format!(
            "a bucket whose name starts with {} may be left, and empties itself in a day: {error}",
            prefix(google, name)
        )),
    }
    // Another push of it may have been first, and have taken the bucket away.
    let Some(found) = ready(google, name, console)? else {
        imported.with_context(|| format!("can't push {name}"))?;
        bail!("Google imported {name}, but the image is gone; push the image again");
    };
    // A copy that was made by other means does not say.
    let theirs = found.description.split_once(FROM);
    ensure!(
        theirs.is_none_or(|(_, theirs)| theirs == sha256),
        image.clash()
    );
    Ok(name.clone())
}

fn collection(google: &Google) -> String {
    format!("projects/{}/global/images", google.gce.project)
}

/// Waits for one that is being made.
fn ready(google: &Google, name: &str, console: &dyn Console) -> Result<Option<Image>> {
    let path = format!("{}/{name}", collection(google));
    wait::until(&format!("the image {name}"), IMPORT_DEADLINE, || {
        let Some(found) = google.api.find::<Image>(&path)? else {
            return Ok(Poll::Ready(None));
        };
        match &*found.status {
            "READY" => Ok(Poll::Ready(Some(found))),
            status @ ("PENDING" | "DELETING") => {
                console.progress(None, &format!("waiting for {name}, which is {status}"));
                std::thread::sleep(Duration::from_millis(500));
                Ok(Poll::Pending(format!("it is {status}")))
            }
            status => bail!(
                "the project's {name} is {status:.20}; delete it with `gcloud compute images delete`"
            ),
        }
    })
}

fn import(google: &Google, image: &ImageFile, sha256: &str, console: &dyn Console) -> Result<()> {
    let (name, path) = (&image.name, &image.path);
    let file =
        std::fs::File::open(path).with_context(|| format!("can't read {}", path.display()))?;
    let bucket = make_bucket(google, name).context("can't create a bucket for the upload")?;
    let progress = |percent| console.progress(None, &format!("uploading {name}: {percent}%"));
    google.api.upload(&file, [&bucket, OBJECT], &progress)?;

    console.progress(None, &format!("waiting for Google to import {name}"));
    let body = json!({
        "name": name,
        "description": format!("A node image of {}, built by slurmyard{FROM}{sha256}", image.os.name()),
        "architecture": "X86_64",
        "guestOsFeatures": FEATURES.map(|feature| json!({"type": feature})),
        "rawDisk": {"source": storage::object_url(&bucket, OBJECT)},
    });
    let nobody = Owner {
        cluster: String::new(),
        id: google.new_id.clone(),
        region: String::new(),
    };
    let id = nobody.request_id(&[name, &bucket]);
    let begun = (google.api).begin(Method::POST, &collection(google), Some(&body), &id);
    Ok(steps::finish(
        google,
        &format!("the import of {name}"),
        begun,
    )??)
}

fn prefix(google: &Google, image: &str) -> String {
    format!(
        "slurmyard-push-{}-",
        labels::digest(&[&google.gce.project, image], 12)
    )
}

/// Buckets' names are shared by the whole world, so one that could be guessed could be a stranger's.
fn make_bucket(google: &Google, image: &str) -> Result<String> {
    let name = prefix(google, image) + &host::random::hex(8)?;
    let body = json!({
        "name": name,
        "location": google.gce.region,
        "iamConfiguration": {"publicAccessPrevention": "enforced", "uniformBucketLevelAccess": {"enabled": true}},
        "softDeletePolicy": {"retentionDurationSeconds": "0"},
        "lifecycle": {"rule": [{"action": {"type": "Delete"}, "condition": {"age": 1}}]},
    });
    let query = [("project", &*google.gce.project)];
    match google.api.storage(Method::POST, "b", &query, Some(&body)) {
        // If it is taken, the reply to an earlier try was lost.
        Err(error) if error.reason != Reason::Taken => Err(error.into()),
        _ => Ok(name),
    }
}

fn remove_buckets(google: &Google, image: &str) -> api::Reply<()> {
    let prefix = prefix(google, image);
    let query = [("project", &*google.gce.project), ("prefix", &prefix)];
    let buckets: Page<Bucket> = api::parse(google.api.storage(Method::GET, "b", &query, None)?)?;
    let names = buckets.items.iter().map(|bucket| &bucket.name);
    for name in names.filter(|name| name.starts_with(&prefix)) {
        for path in [format!("b/{name}/o/{OBJECT}"), format!("b/{name}")] {
            api::absent_is_fine(google.api.storage(Method::DELETE, &path, &[], None))?;
        }
    }
    Ok(())
}
