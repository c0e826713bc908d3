//! YAML, as Ansible and Cluster Toolkit read it.

use std::path::Path;

use serde_json::Value;

use crate::{Error, Result, read};

pub fn load(path: &Path) -> Result<Value> {
    parse(&read(path)?, path)
}

pub fn parse(text: &str, path: &Path) -> Result<Value> {
    refuse_false_spaces(text, path)?;
    serde_saphyr::from_str(text).map_err(|error| {
        let line = error
            .location()
            .map(|location| format!(":{}:{}", location.line(), location.column()));
        // The rest of the message quotes the file, which may hold secrets.
        let cause = error.without_snippet().to_string();
        Error::at(
            format!("{}{}", path.display(), line.unwrap_or_default()),
            cause,
        )
    })
}

/// After a key's colon, a no-break space makes the key and its value one word, and the setting vanishes.
fn refuse_false_spaces(text: &str, path: &Path) -> Result<()> {
    let is_false_space = |c: char| c.is_whitespace() && !c.is_ascii();
    let is_in_key = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    for (index, line) in text.lines().enumerate() {
        let Some((key, value)) = line.split_once(':') else {
            continue;
        };
        let name = key.trim_start_matches([' ', '-']);
        if let Some(space) = value.chars().next().filter(|c| is_false_space(*c))
            && name.chars().all(is_in_key)
        {
            return Err(Error::at(
                format!("{}:{}:{}", path.display(), index + 1, key.len() + 2),
                format!(
                    "the space after `{name}:` is U+{:04X}, which YAML reads as a letter; replace it with a \
                     plain space",
                    u32::from(space)
                ),
            ));
        }
    }
    Ok(())
}

/// The value as Slurm's files spell it. `None` for a mapping or null.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(is_so) => Some(if *is_so { "YES" } else { "NO" }.into()),
        Value::Array(all) => Some(all.iter().map(text).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Object(_) | Value::Null => None,
    }
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Replaces each expression between the two marks. An expression that is the whole string keeps its type. Returns
/// `None` if an expression is unknown, or if the expansion is too deep or too large.
///
/// `None` if any is not known, or if they lead on and on.
pub fn expand(
    value: &Value,
    marks: [&str; 2],
    look_up: &dyn Fn(&str) -> Option<Value>,
    budget: &mut usize,
) -> Option<Value> {
    expand_within(value, marks, look_up, budget, 16)
}

fn expand_within(
    value: &Value,
    marks: [&str; 2],
    look_up: &dyn Fn(&str) -> Option<Value>,
    budget: &mut usize,
    depth: usize,
) -> Option<Value> {
    *budget = budget.checked_sub(1 + value.as_str().map_or(0, str::len))?;
    let mut deeper =
        |value: &Value| expand_within(value, marks, look_up, budget, depth.checked_sub(1)?);
    let mut rest = match value {
        Value::String(text) => text.as_str(),
        Value::Array(all) => return all.iter().map(deeper).collect(),
        Value::Object(all) => {
            return all
                .iter()
                .map(|(key, value)| Some((key.clone(), deeper(value)?)))
                .collect();
        }
        other => return Some(other.clone()),
    };
    let mut done = String::new();
    while let Some((before, later)) = rest.split_once(marks[0]) {
        let (expression, after) = later.split_once(marks[1])?;
        let found = deeper(&look_up(expression.trim())?)?;
        if done.is_empty() && before.is_empty() && after.is_empty() {
            return Some(found);
        }
        (done, rest) = (done + before + &text(&found)?, after);
    }
    Some((done + rest).into())
}

/// Follows a path like `hostvars['a'].b[0]`.
pub fn follow<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    let mut steps = path
        .split(['.', '['])
        .map(|step| step.trim_end_matches(']'));
    let mut value = root;
    while let Some(step) = steps.next() {
        // A quoted host name may have dots.
        let mut step = step.to_owned();
        while step.matches(['\'', '"']).count() == 1 {
            step = format!("{step}.{}", steps.next()?);
        }
        value = match step.parse::<usize>() {
            Ok(index) => value.get(index)?,
            Err(_) => value.get(step.trim_matches(['\'', '"']))?,
        };
    }
    Some(value)
}
