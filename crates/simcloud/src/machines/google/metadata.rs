//! Simulates Compute Engine's metadata server for the sandbox machines.

use std::thread;
use std::time::{Duration, Instant};

use host::disk;
use serde_json::Value;

use crate::gce::Compute;
use crate::http::{self, Request, Response};
use crate::machines::Guest;
use crate::service::Shared;

const LONGEST_WAIT: u64 = 3600;
const PAUSE: Duration = Duration::from_millis(100);

pub fn answer_metadata(shared: &Shared<Compute>, guest: &Guest, request: &Request) -> Response {
    let mut response = answer(shared, guest, request);
    response.headers.push(("Metadata-Flavor", "Google".into()));
    response
}

fn answer(shared: &Shared<Compute>, guest: &Guest, request: &Request) -> Response {
    let plain = |status, text: &str| Response::new(status, "application/text", text.into());
    let (path, query) = http::split_target(&request.target);
    let parameter = |name: &str| {
        query
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    };
    let is_set = |name| parameter(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if request.header("metadata-flavor") != Some("Google")
        || request.header("x-forwarded-for").is_some()
    {
        return plain(403, "Missing the header Metadata-Flavor: Google\n");
    }
    let Some(path) = path.strip_prefix("/computeMetadata/v1/") else {
        return plain(404, "Not found\n");
    };
    match (
        request.verb.as_str(),
        path.strip_prefix("instance/guest-attributes/"),
    ) {
        ("GET", _) => {}
        (verb @ ("PUT" | "DELETE"), Some(key)) => {
            let value = (verb == "PUT").then(|| String::from_utf8_lossy(&request.body).into());
            return match shared.durably(|compute| compute.publish(guest, key, value)) {
                true => plain(200, ""),
                false => plain(403, "Guest attributes are disabled, or this is not one\n"),
            };
        }
        _ => return plain(405, "Method not allowed\n"),
    }
    let look = || shared.with(|compute| compute.metadata(guest, path));
    let tag = |value: &Value| format!("{:.16}", disk::digest(value.to_string().as_bytes()));
    let mut value = look();
    if is_set("wait_for_change")
        && parameter("last_etag")
            .is_none_or(|last| value.as_ref().is_some_and(|value| tag(value) == last))
    {
        let seconds = parameter("timeout_sec")
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(LONGEST_WAIT);
        let (first, deadline) = (
            value.clone(),
            Instant::now() + Duration::from_secs(seconds.min(LONGEST_WAIT)),
        );
        while value.is_some() && value == first && Instant::now() < deadline {
            thread::sleep(PAUSE);
            value = look();
        }
    }
    let Some(value) = value else {
        return plain(404, "Not found\n");
    };
    let mut response = match &value {
        Value::String(text) if parameter("alt") != Some("json") => plain(200, text),
        Value::Object(folder) if !is_set("recursive") => {
            let line = |(name, inner): (&String, &Value)| {
                format!("{name}{}\n", if inner.is_object() { "/" } else { "" })
            };
            plain(200, &folder.iter().map(line).collect::<String>())
        }
        _ => Response::new(200, "application/json", value.to_string()),
    };
    response.headers.push(("ETag", tag(&value)));
    response
}
