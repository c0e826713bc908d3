//! Pagination and filters for OpenStack's list calls.

use serde_json::{Value, json};

use super::OpenStack;
use super::call::{Call, Service, reply};
use super::error::{Result, refuse};
use crate::http::Response;
use crate::json::Json;

/// Links name a host that only the cloud's own network knows, as many a real cloud's do.
const INSIDE: &str = "http://api.internal.invalid";

impl OpenStack {
    /// Answers with the page after the marker. `all` is in order, and is filtered by `is_wanted`.
    pub(super) fn list(
        &self,
        call: &Call,
        name: &str,
        all: Vec<Value>,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<Response> {
        let start = match call.parameter("marker") {
            None => 0,
            Some(marker) => match all.iter().position(|item| item["id"] == marker) {
                Some(index) => index + 1,
                None => return unknown_marker(call, marker),
            },
        };
        self.page(call, name, all.into_iter().skip(start).filter(is_wanted))
    }

    /// A full page has a link to the next, which may turn out to be empty.
    pub(super) fn page(
        &self,
        call: &Call,
        name: &str,
        rest: impl Iterator<Item = Value>,
    ) -> Result<Response> {
        let most = self.settings.page_size.max(1);
        let limit = match call.parameter("limit").map(str::parse) {
            None | Some(Ok(0)) => most,
            Some(Ok(limit)) => most.min(limit),
            Some(Err(_)) => return refuse(400, "limit must be an integer of at least 0"),
        };
        let page: Vec<Value> = rest.take(limit).collect();
        let next = page
            .get(limit - 1)
            .map(|last| next_target(call, last["id"].text()));
        let mut body = json!({name: page});
        match next {
            Some(next) if call.service == Service::Image => {
                body["next"] = next.trim_start_matches("/image").into();
            }
            Some(next) => {
                let origin = if self.settings.hides_links {
                    INSIDE
                } else {
                    &call.origin
                };
                body[format!("{name}_links")] =
                    json!([{"rel": "next", "href": format!("{origin}{next}")}]);
            }
            None => {}
        }
        reply(200, body)
    }
}

pub fn unknown_marker<T>(call: &Call, marker: &str) -> Result<T> {
    let status = match call.service {
        Service::Network | Service::Volume => 404,
        _ => 400,
    };
    refuse(status, format!("marker [{marker}] not found"))
}

fn next_target(call: &Call, marker: &str) -> String {
    let target = &call.request.target;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let kept = query
        .split('&')
        .filter(|parameter| !parameter.is_empty() && !parameter.starts_with("marker="));
    format!(
        "{path}?{}marker={marker}",
        kept.map(|parameter| parameter.to_owned() + "&")
            .collect::<String>()
    )
}

/// Whether a field has the value that a query spells so.
pub fn equals(field: &Value, asked: &str) -> bool {
    match field {
        Value::String(text) => text == asked,
        Value::Array(items) => items.iter().any(|item| equals(item, asked)),
        Value::Bool(flag) => flag.to_string().eq_ignore_ascii_case(asked),
        Value::Number(number) => number.to_string() == asked,
        Value::Null | Value::Object(_) => false,
    }
}

/// Whether these tags pass the query's `tags`, `tags-any`, `not-tags` and `not-tags-any`.
pub fn has_tags(call: &Call, tags: &Value) -> bool {
    let passes = |name, needs_all: bool, wanted: bool| {
        call.parameter(name).is_none_or(|asked| {
            let mut present = asked.split(',').map(|tag| equals(tags, tag));
            wanted
                == if needs_all {
                    present.all(|is_present| is_present)
                } else {
                    present.any(|is_present| is_present)
                }
        })
    };
    passes("tags", true, true)
        && passes("tags-any", false, true)
        && passes("not-tags", true, false)
        && passes("not-tags-any", false, false)
}

/// Whether a parameter says how to list, or is about tags.
pub fn is_general(parameter: &str) -> bool {
    ["limit", "marker", "fields", "sort", "sort_key", "sort_dir"].contains(&parameter)
        || ["tags", "tags-any", "not-tags", "not-tags-any"].contains(&parameter)
}
