//! Names, paths and URLs of resources.

use serde_json::Value;

use super::error::{Failure, Result};

const BASE: &str = "https://www.googleapis.com/compute/v1/";

pub fn url(path: &str) -> String {
    format!("{BASE}{path}")
}

/// The path in a full or partial URL. A bare name has none.
pub fn path(link: &str, project: &str) -> Option<String> {
    let bases = [BASE, "https://compute.googleapis.com/compute/v1/", "/"];
    let link = bases
        .iter()
        .find_map(|b| link.strip_prefix(b))
        .unwrap_or(link);
    match link.split_once('/')?.0 {
        "projects" => Some(link.into()),
        "zones" | "regions" | "global" => Some(format!("projects/{project}/{link}")),
        _ => None,
    }
}

/// The path in a URL that `url` made.
pub fn stored(link: &Value) -> &str {
    let link = link.as_str().unwrap_or_default();
    link.strip_prefix(BASE).unwrap_or(link)
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The collection that a resource is in, such as `instances`.
pub fn kind(path: &str) -> &str {
    name(parent(path))
}

/// The start of a path, up to and including the zone, the region or `global`.
pub fn scope(path: &str) -> &str {
    let parts = match path.split('/').nth(2) {
        Some("zones" | "regions") => 4,
        _ => 3,
    };
    let end = path.match_indices('/').nth(parts - 1);
    end.map_or(path, |(at, _)| &path[..at])
}

/// The name of a resource's zone or region.
pub fn place(path: &str) -> &str {
    name(scope(path))
}

/// The singular name of a collection, as in Google's `kind`.
pub fn singular(collection: &str) -> &str {
    match collection {
        "addresses" => "address",
        "resourcePolicies" => "resourcePolicy",
        "resizeRequests" => "instanceGroupManagerResizeRequest",
        other => other.strip_suffix('s').unwrap_or(other),
    }
}

/// Fills in what follows from the path.
pub fn describe(path: &str, document: &mut Value) {
    document["kind"] = format!("compute#{}", singular(kind(path))).into();
    document["name"] = name(path).into();
    document["selfLink"] = url(path).into();
    if let place @ ("zones" | "regions") = kind(scope(path))
        && scope(path) != path
    {
        document[singular(place)] = url(scope(path)).into();
    }
}

pub fn check_name(field: &str, name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let good = name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(allowed);
    let why = "Must be a match of regex '(?:[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?)'";
    good.then_some(())
        .ok_or_else(|| Failure::field(field, name, why))
}
