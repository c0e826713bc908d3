//! Matches a request to a Compute API method, and validates the parameters and body.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::error::{Failure, Kind, Result, require};

const EVERYWHERE: [&str; 5] = ["$.xgafv", "alt", "fields", "prettyPrint", "quotaUser"];

pub struct Method {
    /// Such as `instances.insert`.
    pub name: &'static str,
    pub verb: &'static str,
    path: Vec<&'static str>,
    body: &'static str,
    query: Vec<&'static str>,
}

#[derive(Default)]
struct Table {
    methods: Vec<Method>,
    types: HashMap<&'static str, HashMap<&'static str, &'static str>>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for line in include_str!("api.txt").lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["method", name, verb, path, body, ref query @ ..] => table.methods.push(Method {
                name,
                verb,
                path: path.split('/').collect(),
                body,
                query: query.to_vec(),
            }),
            ["type", name, ref fields @ ..] => {
                let fields = fields.iter().filter_map(|field| field.split_once(':'));
                table.types.insert(name, fields.collect());
            }
            _ => {}
        }
    }
    table
});

/// A request of the right shape.
pub struct Call {
    pub method: &'static Method,
    /// From `projects/` on.
    pub path: String,
    pub query: BTreeMap<String, String>,
    /// An object, with no output-only fields.
    pub body: Value,
}

pub fn route(verb: &str, path: &str) -> Option<&'static Method> {
    let parts: Vec<&str> = path.strip_prefix("/compute/v1/")?.split('/').collect();
    let fits =
        |(want, got): (&&str, &&str)| want == got || want.starts_with('{') && !got.is_empty();
    let mut methods = TABLE.methods.iter().filter(|method| method.verb == verb);
    methods.find(|m| m.path.len() == parts.len() && m.path.iter().zip(&parts).all(fits))
}

impl Method {
    /// The two halves of the name.
    pub fn parts(&self) -> (&'static str, &'static str) {
        self.name.split_once('.').unwrap_or_default()
    }

    pub fn changes(&self) -> bool {
        let action = self.parts().1;
        self.verb != "GET"
            && !action.starts_with("list")
            && !["wait", "testIamPermissions"].contains(&action)
    }

    pub fn call(
        &'static self,
        path: &str,
        query: Vec<(String, String)>,
        body: &[u8],
    ) -> Result<Call> {
        let query: BTreeMap<_, _> = query.into_iter().collect();
        for key in query.keys() {
            let mut known = self.query.iter().chain(&EVERYWHERE);
            let known = known.any(|name| name.trim_end_matches('!') == key);
            require(
                known,
                &format!("Unknown query parameter \"{key}\" for {}.", self.name),
            )?;
        }
        for key in self.query.iter().filter_map(|key| key.strip_suffix('!')) {
            require(
                query.contains_key(key),
                &format!("Required parameter: {key}"),
            )?;
        }
        if let Some(id) = query.get("requestId") {
            let good = id.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                && id.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
                && id.chars().any(|c| !"0-".contains(c));
            if !good {
                return Err(Failure::field(
                    "requestId",
                    id,
                    "Must be a UUID other than zero.",
                ));
            }
        }
        let mut body = match body {
            [] => json!({}),
            _ => serde_json::from_slice(body).map_err(|error| bad_json(&error.to_string()))?,
        };
        match self.body {
            "-" => require(body == json!({}), "This method takes no body.")?,
            shape => check(&mut body, shape, "resource", self.verb == "PATCH")?,
        }
        let path = path.trim_start_matches("/compute/v1/").into();
        Ok(Call {
            method: self,
            path,
            query,
            body,
        })
    }
}

impl Call {
    pub fn parameter(&self, key: &str) -> &str {
        self.query.get(key).map_or("", String::as_str)
    }
}

fn bad_json(why: &str) -> Failure {
    Kind::Invalid.because(format!("Invalid JSON payload received. {why}"))
}

/// Also drops what is only output, and nulls unless they mean removal.
fn check(value: &mut Value, shape: &str, at: &str, patch: bool) -> Result<()> {
    let good = match (shape.split_at_checked(1).unwrap_or_default(), &mut *value) {
        (("[", inner), Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                check(item, inner, &format!("{at}[{index}]"), false)?;
            }
            true
        }
        (("{", inner), Value::Object(entries)) => {
            entries.retain(|_, entry| patch || !entry.is_null());
            for (key, entry) in entries.iter_mut().filter(|(_, entry)| !entry.is_null()) {
                check(entry, inner, &format!("{at}[{key}]"), patch)?;
            }
            true
        }
        (("<", choices), Value::String(text)) => choices.split('|').any(|choice| choice == text),
        (_, Value::Object(fields)) => match TABLE.types.get(shape) {
            Some(known) => {
                fields.retain(|key, _| known.get(key.as_str()) != Some(&"out"));
                for (key, field) in fields.iter_mut() {
                    let unknown = || bad_json(&format!("Unknown name \"{key}\" at '{at}'."));
                    let shape = known.get(key.as_str()).ok_or_else(unknown)?;
                    if !field.is_null() {
                        check(field, shape, &format!("{at}.{key}"), patch)?;
                    }
                }
                fields.retain(|_, field| patch || !field.is_null());
                true
            }
            None => shape == "object",
        },
        (_, Value::String(text)) => {
            shape == "string"
                || shape == "int64"
                    && text
                        .parse::<i128>()
                        .is_ok_and(|n| n.unsigned_abs() >> 64 == 0)
        }
        (_, Value::Number(number)) => {
            let small = number.as_i64().is_some_and(|n| i32::try_from(n).is_ok());
            shape == "number" || shape == "integer" && small
        }
        (_, other) => shape == "boolean" && other.is_boolean(),
    };
    let wanted = shape
        .replace('[', "list of ")
        .replace('{', "map of ")
        .replace('<', "one of ");
    let wrong = || bad_json(&format!("Invalid value at '{at}' ({wanted}), {value}"));
    (good || shape == "any").then_some(()).ok_or_else(wrong)
}
