//! Counts, ids, sizes, modes and lengths of time.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use toml::de::DeValue;

use crate::read::{Scalar, wrong_type};
use crate::report::{Mistake, quoted};

/// A whole number within bounds.
#[derive(Clone, Copy)]
pub struct Int<const MIN: u64, const MAX: u64>(u64);

/// Slurm keeps most limits in 32 bits, and reads some of them as signed.
pub type Count = Int<0, { i32::MAX as u64 - 1 }>;

impl<const MIN: u64, const MAX: u64> Int<MIN, MAX> {
    pub fn u64(self) -> u64 {
        self.0
    }

    pub fn u32(self) -> u32 {
        const { assert!(MAX <= u32::MAX as u64) };
        self.0 as u32
    }

    pub fn u16(self) -> u16 {
        const { assert!(MAX <= u16::MAX as u64) };
        self.0 as u16
    }
}

impl<const MIN: u64, const MAX: u64> Scalar for Int<MIN, MAX> {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let help = || format!("use a whole number from {MIN} to {MAX}");
        let number = integer(value).ok_or_else(|| wrong_type("a whole number", value, help()))?;
        match u64::try_from(number) {
            Ok(number) if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ if number < MIN.into() => Err(Mistake::new("the number is too small", help())),
            _ => Err(Mistake::new("the number is too large", help())),
        }
    }
}

impl<const MIN: u64, const MAX: u64> JsonSchema for Int<MIN, MAX> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("IntFrom{MIN}To{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": MIN, "maximum": MAX })
    }
}

/// A whole number, in quotes or not. One too long to hold comes out too large for any bounds.
pub fn integer(value: &DeValue<'_>) -> Option<i128> {
    match value {
        DeValue::Integer(digits) => {
            Some(i128::from_str_radix(digits.as_str(), digits.radix()).unwrap_or(i128::MAX))
        }
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}

/// A number with or without a fraction, in quotes or not.
pub fn number(value: &DeValue<'_>) -> Option<f64> {
    match value {
        DeValue::Float(digits) => digits.as_str().parse().ok(),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => integer(value).map(|whole| whole as f64),
    }
}

/// What may be written as text or as a bare number.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes the schema")]
pub enum TextOrNumber {
    Text(String),
    Number(u64),
}

fn text_or_number(value: &DeValue<'_>, noun: &str, help: &str) -> Result<String, Mistake> {
    match (value.as_str(), integer(value)) {
        (Some(text), _) => Ok(text.trim().to_owned()),
        (None, Some(number)) => Ok(number.to_string()),
        (None, None) => Err(wrong_type(noun, value, help)),
    }
}

/// A uid or gid: 1000 to 59999, or 65536 to 2147483647.
#[derive(Clone, Copy, JsonSchema)]
pub struct Id(pub u32);

impl Scalar for Id {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let help = "use a number from 1000 to 59999, or from 65536 to 2147483647";
        let number = integer(value).ok_or_else(|| wrong_type("a whole number", value, help))?;
        match u32::try_from(number) {
            Ok(id @ (1000..=59_999 | 65_536..=0x7fff_ffff)) => Ok(Self(id)),
            Ok(id @ ..=65_535) => {
                let message = format!("the id {id} is reserved for the system");
                Err(Mistake::new(message, help))
            }
            _ => Err(Mistake::new("the id is out of range", help)),
        }
    }
}

/// Like `"2GiB"`, `"2 GB"`, `"1.5G"` or `"2048M"`. Units are K, M, G and T, and binary as in Slurm
/// however they are spelt. A bare number is MiB. Rounded down to a whole MiB.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "TextOrNumber")]
pub struct Memory {
    pub mib: u64,
}

impl Scalar for Memory {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        const MAX_MIB: u128 = 1 << 40;
        let help = "write it like \"2GiB\", \"1.5G\" or \"512M\"";
        let text = text_or_number(value, "an amount of memory", help)?;
        let message = match kibibytes(&text) {
            None => "is not an amount of memory",
            Some(1..1024) => "is less than 1 MiB",
            Some(kib) if kib / 1024 > MAX_MIB => "is more memory than Slurm can count",
            Some(kib) => {
                let mib = (kib / 1024) as u64;
                return Ok(Self { mib });
            }
        };
        Err(Mistake::new(format!("{} {message}", quoted(&text)), help))
    }
}

fn kibibytes(text: &str) -> Option<u128> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text[number.len()..].to_ascii_lowercase().as_str() {
        "k" | "kb" | "ki" | "kib" => 0,
        "" | "m" | "mb" | "mi" | "mib" => 10,
        "g" | "gb" | "gi" | "gib" => 20,
        "t" | "tb" | "ti" | "tib" => 30,
        _ => return None,
    };
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    // "1.5" more likely lacks its `G` than means a MiB and a half.
    if number.len() == text.len() && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let scale = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    Some(digits.saturating_mul(1 << shift) / scale)
}

/// Permissions in octal: `"0644"`, `"644"` or `0o644`. The bare number `644` is refused, because
/// TOML reads it as decimal.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "TextOrNumber")]
pub struct Mode(pub u32);

impl Scalar for Mode {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let help = "write octal digits in quotes, like \"0644\"";
        let digits = match value {
            DeValue::String(text) => text.trim().trim_start_matches("0o"),
            DeValue::Integer(number) if number.radix() == 8 => number.as_str(),
            DeValue::Integer(_) => {
                return Err(Mistake::new(
                    "a mode is octal, but TOML reads this number as decimal",
                    help,
                ));
            }
            _ => return Err(wrong_type("a mode", value, help)),
        };
        match u32::from_str_radix(digits, 8) {
            Ok(mode @ ..=0o7777) => Ok(Self(mode)),
            _ => Err(Mistake::new(
                format!("{} is not a mode", quoted(digits)),
                help,
            )),
        }
    }
}

const TIME_HELP: &str = "write it in quotes, like \"30m\", \"12h\" or \"2-00:00:00\"";

/// A duration, rounded up to a minute, or `"unlimited"`.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "TextOrNumber")]
pub struct TimeLimit(pub slurm::TimeLimit);

impl Scalar for TimeLimit {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let text = text_or_number(value, "a length of time", TIME_HELP)?;
        let limit = text.parse().map_err(|error| bad_time(&text, &error))?;
        if limit == slurm::TimeLimit::Minutes(0) {
            let help = "use at least a minute, or \"unlimited\"";
            return Err(Mistake::new("a time limit can't be zero", help));
        }
        Ok(Self(limit))
    }
}

/// Like `"90s"`, `"5m"`, `"1h30m"` or `"3d"`, or in Slurm's forms `M:S`, `H:M:S`, `D-H`, `D-H:M` and
/// `D-H:M:S`. A bare number is minutes.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "TextOrNumber")]
pub struct Duration(pub std::time::Duration);

impl Duration {
    /// In whole seconds, and at least 1.
    pub fn seconds(self) -> u64 {
        self.0.as_secs().max(1)
    }
}

impl Scalar for Duration {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let text = text_or_number(value, "a length of time", TIME_HELP)?;
        let duration = slurm::parse_duration(&text).map_err(|error| bad_time(&text, &error))?;
        if duration.is_zero() {
            return Err(Mistake::new("a duration can't be zero", TIME_HELP));
        }
        Ok(Self(duration))
    }
}

fn bad_time(text: &str, error: &slurm::TimeError) -> Mistake {
    let cause = error.to_string();
    let (cause, help) = cause.split_once(": ").unwrap_or((&cause, TIME_HELP));
    Mistake::new(format!("{}: {cause}", quoted(text)), help)
}
