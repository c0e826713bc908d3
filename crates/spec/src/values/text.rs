//! Paths, hostlists, keys, free text and the values that are passed through to Slurm.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use toml::de::DeValue;

use super::{check_chars, integer, string, string_type};
use crate::read::{Scalar, wrong_type};
use crate::report::{Mistake, quoted};

impl Scalar for String {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        string(value).map(str::to_owned)
    }
}

string_type! {
    /// An absolute path of letters, digits and `-_.+@`, without `.` or `..` parts.
    Folder, absolute_path
}

string_type! {
    /// An absolute path of letters, digits and `-_.+@`, without `.` or `..` parts, that does not end in `/`.
    FilePath, |text| match text.ends_with('/') {
        true => Err(Mistake::new("a file's path can't end in `/`", "add the file's name")),
        false => absolute_path(text),
    }
}

fn absolute_path(text: &str) -> Result<String, Mistake> {
    if !text.starts_with('/') {
        let message = format!("{} is not an absolute path", quoted(text));
        return Err(Mistake::new(message, "start the path with `/`"));
    }
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/-_.+@".contains(c);
    check_chars(
        "a path",
        text,
        is_allowed,
        "use letters, digits and `/-_.+@`",
    )?;
    let parts: Vec<&str> = text.split('/').filter(|part| !part.is_empty()).collect();
    if parts.iter().any(|part| matches!(*part, "." | "..")) {
        return Err(Mistake::new(
            "a path can't contain `.` or `..`",
            "write the path in full",
        ));
    }
    if text.len() > 1024 || parts.iter().any(|part| part.len() > 200) {
        let help = "use at most 1024 characters, and at most 200 between slashes";
        return Err(Mistake::new("the path is too long", help));
    }
    Ok(format!("/{}", parts.join("/")))
}

string_type! {
    /// Host names in Slurm's short form, like `"cn[001-128]"` or `"r[1-2]n[0-8],big1"`.
    Hostlist, |text| match slurm::hostlist::count(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(error) => Err(bad_hostlist(&error)),
    }
}

string_type! {
    /// A host name or an IP address.
    Address, |text| check_address(text).map(|()| text.to_owned())
}

pub fn check_address(text: &str) -> Result<(), Mistake> {
    let help = "use a host name or an IP address; set a user or a port in your SSH configuration";
    check_chars(
        "an address",
        text,
        |c| c.is_ascii_alphanumeric() || "-._:".contains(c),
        help,
    )?;
    let is_ipv6 = text.parse::<std::net::Ipv6Addr>().is_ok();
    if text.is_empty() || text.len() > 253 || text.starts_with('-') || text.contains(':') != is_ipv6
    {
        return Err(Mistake::new(
            format!("{} is not an address", quoted(text)),
            help,
        ));
    }
    Ok(())
}

pub fn bad_hostlist(error: &slurm::hostlist::Error) -> Mistake {
    let cause: String = error.to_string().chars().take(200).collect();
    let help = "write it like \"cn[001-128]\" or \"a1,b[1-4,7]\"";
    Mistake::new(format!("invalid hostlist: {cause}"), help)
}

string_type! {
    /// An http or https URL.
    Url, |text| {
        let help = "write it like \"https://deb.debian.org/debian\"";
        let rest = text.strip_prefix("http://").or(text.strip_prefix("https://"));
        if rest.is_none_or(|rest| rest.is_empty() || rest.starts_with('/')) {
            let message = format!("{} is not an http or https URL", quoted(text));
            return Err(Mistake::new(message, help));
        }
        check_chars("a URL", text, |c| c.is_ascii_alphanumeric() || "-._~:/%+@".contains(c), help)?;
        Ok(text.to_owned())
    }
}

string_type! {
    /// One line of up to 200 characters, without quotes or backslashes.
    Description, |text| {
        let help = "write one short line, without quotes or backslashes";
        check_chars("the text", text, |c| is_plain(c) && c != '`', help)?;
        match text.trim().chars().count() {
            0 => Err(Mistake::new("the text is empty", "remove the key")),
            1..=200 => Ok(text.trim().to_owned()),
            _ => Err(Mistake::new("the text is longer than 200 characters", help)),
        }
    }
}

/// Whether a character is safe between quotes in every file format that slurmyard writes.
fn is_plain(c: char) -> bool {
    !c.is_control() && !"\"'\\\u{2028}\u{2029}".contains(c)
}

string_type! {
    /// One line of `authorized_keys`: the contents of a `.pub` file, optionally preceded by options.
    SshKey, |text| {
        let help = "paste the one line of a `.pub` file, like \"ssh-ed25519 AAAA... me@laptop\"";
        if text.contains("PRIVATE KEY") {
            return Err(Mistake::new("expected a public key, found a private key", help));
        }
        let text = text.trim();
        check_chars("an SSH key", text, |c| c == '\t' || !c.is_control(), help)?;
        let words: Vec<&str> = text.split_whitespace().collect();
        match !text.starts_with('#') && words.array_windows().any(|[kind, blob]| is_key(kind, blob)) {
            true => Ok(text.to_owned()),
            false => Err(Mistake::new("the value is not an SSH public key", help)),
        }
    }
}

fn is_key(kind: &str, blob: &str) -> bool {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let mut prefixes = ["ssh-", "ecdsa-", "sk-"].iter();
    prefixes.any(|prefix| kind.starts_with(prefix))
        && blob.starts_with("AAAA")
        && blob.chars().all(is_base64)
}

/// The value of a Slurm key as Slurm writes it, or those of a list.
pub struct SlurmValue(pub Vec<String>);

impl Scalar for SlurmValue {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let Some(list) = value.as_array() else {
            return Ok(Self(vec![slurm_word(value)?]));
        };
        let words = list.iter().map(|item| slurm_word(item.get_ref()));
        words.collect::<Result<_, _>>().map(Self)
    }
}

fn slurm_word(value: &DeValue<'_>) -> Result<String, Mistake> {
    let word = match value {
        DeValue::String(text) => {
            let help = "remove the character, which Slurm's files can't escape";
            check_chars("a value for Slurm", text, |c| is_plain(c) && c != '#', help)?;
            Some(text.trim().to_owned())
        }
        DeValue::Boolean(true) => Some("YES".to_owned()),
        DeValue::Boolean(false) => Some("NO".to_owned()),
        DeValue::Integer(_) => integer(value)
            .filter(|number| number.unsigned_abs() <= u64::MAX.into())
            .map(|number| number.to_string()),
        DeValue::Float(digits) => (digits.as_str().parse().ok())
            .filter(|number: &f64| number.is_finite())
            .map(|number| number.to_string()),
        _ => {
            let help = "write Slurm's value in quotes";
            return Err(wrong_type("text, a number, true or false", value, help));
        }
    };
    let help = "use a smaller number, or a word such as \"UNLIMITED\" in quotes";
    word.ok_or_else(|| Mistake::new("the number is too large for Slurm", help))
}

impl JsonSchema for SlurmValue {
    fn schema_name() -> Cow<'static, str> {
        "SlurmValue".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Text without quotes, backslashes or `#`; a number; `true` or `false`, \
                written as `YES` or `NO`; or a list of these, joined by commas. For a key that \
                Slurm takes on several lines, a list gives one line for each item.",
            "type": ["string", "number", "boolean", "array"],
            "items": { "type": ["string", "number", "boolean"] },
        })
    }
}
