//! Reads the JSON of an API's reply.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{ApiError, Reason, Reply};

/// A field that is null counts as absent. A missing field, or one of the wrong type, is an error.
pub fn parse<T: DeserializeOwned>(mut reply: Value) -> Reply<T> {
    drop_nulls(&mut reply);
    serde_json::from_value(reply).map_err(|error| {
        let why = format!("the cloud's reply can't be read: {error}");
        ApiError::new(Reason::Unknown, why)
    })
}

/// Parses one member of a reply. A missing member is an error, unless `T` is an `Option`.
pub fn member<T: DeserializeOwned>(reply: &mut Value, key: &str) -> Reply<T> {
    let member = reply.get_mut(key).map(Value::take).unwrap_or_default();
    parse(member).map_err(|error| ApiError::new(error.reason, format!("{error}, in `{key}`")))
}

pub fn parse_all<T: DeserializeOwned>(replies: Vec<Value>) -> Reply<Vec<T>> {
    replies.into_iter().map(parse).collect()
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// For `deserialize_with`. Google sends 64-bit numbers as text, and smaller numbers as numbers.
pub fn number<'de, D: Deserializer<'de>>(field: D) -> Result<u64, D::Error> {
    let value = Value::deserialize(field)?;
    let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
    number.ok_or_else(|| D::Error::custom(format!("{value} is not a count")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Disk {
        #[serde(default)]
        name: String,
        #[serde(deserialize_with = "number")]
        size: u64,
    }

    #[test]
    fn null_is_absent_and_a_missing_or_mistyped_field_is_an_error() {
        let disk = |mut reply: Value| member::<Disk>(&mut reply, "disk");
        let nameless = disk(json!({"disk": {"name": null, "size": "10"}})).unwrap();
        assert_eq!((&*nameless.name, nameless.size), ("", 10));
        for reply in [
            json!({}),
            json!({"disk": {"size": null}}),
            json!({"disk": {"size": "ten"}}),
            json!({"disk": {"size": 10, "name": 7}}),
        ] {
            assert_eq!(disk(reply).unwrap_err().reason, Reason::Unknown);
        }
    }
}
