//! Schemas that validate the bodies of OpenStack requests.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::error::{Result, refuse};
use crate::json::Json;

pub enum Is {
    /// Up to 255 characters, with no space at either end.
    Name,
    /// Up to so many characters.
    Text(usize),
    Uuid,
    Flag,
    /// An integer with this minimum, as a number or a string of digits.
    AtLeast(i64),
    OneOf(&'static [&'static str]),
    /// Nova's tag.
    Tag,
    /// Keys and values of up to 255 characters.
    Metadata,
    UserData,
    /// Of up to so many.
    List(&'static Is, usize),
    /// With no other fields.
    Object(&'static [Field]),
    OrNull(&'static Is),
    Either(&'static Is, &'static Is),
    Any,
}

pub struct Field {
    name: &'static str,
    is: Is,
    is_required: bool,
    /// The microversion that introduced the field.
    since: u32,
}

pub const TEXT: Is = Is::Text(255);
pub const MANY: usize = usize::MAX;

pub const fn may(name: &'static str, is: Is) -> Field {
    since(0, name, is)
}

pub const fn must(name: &'static str, is: Is) -> Field {
    Field {
        name,
        is,
        is_required: true,
        since: 0,
    }
}

pub const fn since(since: u32, name: &'static str, is: Is) -> Field {
    Field {
        name,
        is,
        is_required: false,
        since,
    }
}

pub fn is_uuid(text: &str) -> bool {
    let digits = text.replace('-', "");
    digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Services take the words as well.
pub fn is_true(value: &Value) -> bool {
    *value == true || value.text().eq_ignore_ascii_case("true")
}

/// Checks an object, which is called `name`, as of a microversion.
pub fn check(name: &str, value: &Value, fields: &[Field], version: u32) -> Result<()> {
    if !value.is_object() {
        return invalid(name, &format!("{value} is not of type 'object'"));
    }
    let known = || fields.iter().filter(|field| field.since <= version);
    if let Some(field) = known().find(|field| field.is_required && value.get(field.name).is_none())
    {
        return invalid(name, &format!("'{}' is a required property", field.name));
    }
    for (key, inner) in value.entries() {
        let Some(field) = known().find(|field| field.name == key) else {
            let why = format!("Additional properties are not allowed ('{key}' was unexpected)");
            return invalid(name, &why);
        };
        field.is.check(key, inner, version)?;
    }
    Ok(())
}

fn invalid(name: &str, why: &str) -> Result<()> {
    refuse(
        400,
        format!("Invalid input for field/attribute {name}. {why:.300}"),
    )
}

impl Is {
    fn check(&self, name: &str, value: &Value, version: u32) -> Result<()> {
        let text = |most: usize| value.as_str().filter(|text| text.chars().count() <= most);
        let (fits, wanted) = match self {
            Self::Name => (
                text(255).is_some_and(|text| !text.is_empty() && text.trim() == text),
                "a name of 1 to 255 characters".into(),
            ),
            Self::Text(most) => (
                text(*most).is_some(),
                format!("a string of at most {most} characters"),
            ),
            Self::Uuid => (is_uuid(value.text()), "a 'uuid'".into()),
            Self::Flag => (
                value.is_boolean() || ["true", "false"].contains(&&*value.text().to_lowercase()),
                "a boolean".into(),
            ),
            Self::AtLeast(least) => (
                value
                    .number()
                    .is_some_and(|number| (*least..=i32::MAX.into()).contains(&number)),
                format!("an integer of at least {least}"),
            ),
            Self::OneOf(words) => (
                value.as_str().is_some_and(|word| words.contains(&word)),
                format!("one of {words:?}"),
            ),
            Self::Tag => (
                text(60).is_some_and(|tag| !tag.is_empty() && !tag.contains([',', '/'])),
                "a tag of 1 to 60 characters with no ',' or '/'".into(),
            ),
            Self::Metadata => {
                let is_plain = |character: char| {
                    character.is_ascii_alphanumeric() || "-_:. ".contains(character)
                };
                for (key, inner) in value.entries() {
                    if !(1..=255).contains(&key.len()) || !key.chars().all(is_plain) {
                        return invalid(name, &format!("'{key}' is not allowed as a key"));
                    }
                    TEXT.check(key, inner, version)?;
                }
                (value.is_object(), "of type 'object'".into())
            }
            Self::UserData => (
                text(65535).is_some_and(|encoded| STANDARD.decode(encoded).is_ok()),
                "'base64' of at most 65535 characters".into(),
            ),
            Self::List(each, most) => {
                value
                    .items()
                    .iter()
                    .try_for_each(|item| each.check(name, item, version))?;
                (
                    value.as_array().is_some_and(|all| all.len() <= *most),
                    "an array that is short enough".into(),
                )
            }
            Self::Object(fields) => return check(name, value, fields, version),
            Self::OrNull(_) if value.is_null() => return Ok(()),
            Self::OrNull(inner) => return inner.check(name, value, version),
            Self::Either(first, second) => {
                return first
                    .check(name, value, version)
                    .or_else(|_| second.check(name, value, version));
            }
            Self::Any => return Ok(()),
        };
        match fits {
            true => Ok(()),
            false => invalid(name, &format!("{:.80} is not {wanted}", value.to_string())),
        }
    }
}
