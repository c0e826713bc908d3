//! Reads the JSON of an API's reply.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{ApiError, Reason, Reply};

/// A field that is null counts as absent. A field of the wrong type is an error.
pub fn parse<T: DeserializeOwned>(mut reply: Value) -> Reply<T> {
    drop_nulls(&mut reply);
    serde_json::from_value(reply).map_err(|error| {
        let why = format!("the cloud's reply can't be read: {error}");
        ApiError::new(Reason::Unknown, why)
    })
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

/// Empty if the field is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An API may leave an empty list out.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Numbers of 64 bits come as text, and smaller ones as numbers.
pub fn number(value: &Value) -> u64 {
    let parsed = || value.as_str()?.parse().ok();
    value.as_u64().or_else(parsed).unwrap_or(0)
}

/// [`number`], for `deserialize_with`.
pub fn number_field<'de, D: Deserializer<'de>>(field: D) -> Result<u64, D::Error> {
    Ok(number(&Value::deserialize(field)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Named {
        name: String,
    }

    #[test]
    fn null_is_absent_and_a_wrong_type_is_an_error() {
        assert_eq!(parse(json!([{"name": null}])), Ok([Named::default()]));
        let error = parse::<Named>(json!({"name": 7})).unwrap_err();
        assert_eq!(error.reason, Reason::Unknown);
    }
}
