//! Formats JSON values as the Compute API does.

use serde_json::{Map, Value};

pub use crate::json::{Json, mentions};

/// JSON merge patch.
pub fn merge(target: &mut Value, patch: &Value) {
    if !patch.is_object() {
        return patch.clone_into(target);
    }
    if !target.is_object() {
        *target = Map::new().into();
    }
    for (key, value) in patch.entries() {
        match value {
            Value::Null => drop(target.drop_field(key)),
            _ => merge(&mut target[key], value),
        }
    }
}

/// Leaves out nulls and empty lists, as Google does.
pub fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, v| !v.is_null() && v.as_array().is_none_or(|a| !a.is_empty()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}

/// In Pacific time, so that a client which assumes UTC is found out.
pub fn timestamp(ms: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(ms as i64).unwrap_or_default();
    format!("{:.3}", time.display_with_offset(jiff::tz::offset(-8)))
}

/// A `Duration` message, in milliseconds.
pub fn duration_ms(duration: &Value) -> Option<u64> {
    Some(duration["seconds"].number()?.clamp(0, 1 << 32) as u64 * 1000)
}

pub fn metadata_item<'a>(document: &'a Value, key: &str) -> Option<&'a str> {
    let mut items = document["metadata"]["items"].items().iter();
    Some(items.find(|item| item["key"] == key)?["value"].text())
}
