//! The oversubscription factor, and the administrator's default and limit for it.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

pub const POLICY: &str = "/etc/slurm/pack.toml";

/// How many CPUs' worth of commands each CPU takes, in hundredths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "f64")]
pub struct Factor(pub(super) u64);

impl TryFrom<f64> for Factor {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        match (1.0..=1000.0).contains(&number) {
            true => Ok(Self((number * 100.0).round() as u64)),
            false => Err("the factor must be a number from 1 to 1000"),
        }
    }
}

impl std::str::FromStr for Factor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

impl std::fmt::Display for Factor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0 as f64 / 100.0)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    default_factor: Option<Factor>,
    max_factor: Option<Factor>,
}

impl Policy {
    /// An invalid file is an error, so that a typo never lifts the cap.
    pub fn load() -> Result<Self> {
        let bytes = host::disk::read(Path::new(POLICY))?.unwrap_or_default();
        let policy = toml::from_slice(&bytes).map_err(|error| anyhow!("{}", error.message()));
        policy.with_context(|| format!("can't use {POLICY}"))
    }

    pub fn factor(&self, asked: Option<Factor>) -> Factor {
        let factor = asked.or(self.default_factor).unwrap_or(Factor(200));
        factor.min(self.max_factor.unwrap_or(factor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_binds_what_is_asked_and_the_default() {
        let factor = |file: &str, asked: &str| {
            let policy = toml::from_str::<Policy>(file).ok()?;
            Some(policy.factor(asked.parse().ok()).to_string())
        };
        for (file, asked, expected) in [
            ("", "", Some("2")),
            ("", "8", Some("8")),
            ("max_factor = 1.5", "", Some("1.5")),
            ("max_factor = 4\ndefault_factor = 3", "", Some("3")),
            ("max_factor = 4", "8", Some("4")),
            ("max_factor = 0", "8", None),
            ("max_facter = 4", "8", None),
        ] {
            assert_eq!(factor(file, asked).as_deref(), expected, "{file}");
        }
    }
}
