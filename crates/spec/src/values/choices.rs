//! Values that are one of a few words.

use schemars::JsonSchema;
use toml::de::DeValue;

use super::string;
use crate::read::{Scalar, wrong_type};
use crate::report::{Mistake, closest, did_you_mean, listed, quoted};
use crate::{HookTime, Os, Role, ScriptScope};

/// Where machines come from.
#[derive(Clone, Copy, PartialEq, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum ProviderKind {
    Sandbox,
    Ssh,
    Gce,
    OpenStack,
}

impl ProviderKind {
    pub fn is_cloud(self) -> bool {
        matches!(self, Self::Gce | Self::OpenStack)
    }
}

/// What a user may do to Slurm beyond running jobs.
#[derive(Clone, Copy, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum AdminLevel {
    None,
    Operator,
    Administrator,
}

/// Gives an enum a `name` method, and parses the enum from those names.
macro_rules! choices {
    ($type:ty, $noun:literal: $($variant:ident = $name:literal),+) => {
        impl $type {
            /// The value's spelling in the cluster file.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl $crate::read::Scalar for $type {
            fn parse(value: &toml::de::DeValue<'_>) -> Result<Self, $crate::report::Mistake> {
                let all = [$(Self::$variant),+].map(|choice| (choice.name(), choice));
                $crate::values::choose(value, $noun, &all)
            }
        }
    };
}
pub(crate) use choices;

choices!(ProviderKind, "provider kind": Sandbox = "sandbox", Ssh = "ssh", Gce = "gce", OpenStack = "openstack");
choices!(AdminLevel, "admin level": None = "none", Operator = "operator", Administrator = "administrator");
choices!(HookTime, "time for a hook": Before = "before", After = "after");
choices!(ScriptScope, "scope": Node = "node", Task = "task", Controller = "controller");
choices!(Os, "operating system":
    Debian13 = "debian-13", Debian12 = "debian-12", Ubuntu2404 = "ubuntu-24.04", Rocky9 = "rocky-9",
    Alma9 = "almalinux-9", Rhel9 = "rhel-9");
choices!(Role, "role":
    Control = "control", Accounting = "accounting", Storage = "storage", Login = "login", Compute = "compute",
    Monitor = "monitor", Grafana = "grafana", Logs = "logs", Portal = "portal");

impl Scalar for bool {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        match value.as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes") => Ok(true),
            Some("false" | "no") => Ok(false),
            _ => value
                .as_bool()
                .ok_or_else(|| wrong_type("true or false", value, "write `true` or `false`")),
        }
    }
}

pub fn choose<T: Copy>(
    value: &DeValue<'_>,
    noun: &str,
    choices: &[(&str, T)],
) -> Result<T, Mistake> {
    let words = || choices.iter().map(|(word, _)| *word);
    let all = || format!("choose from {}", listed(words()));
    let text = string(value).map_err(|mistake| Mistake::new(mistake.message, all()))?;
    if let Some((_, choice)) = choices
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(text))
    {
        return Ok(*choice);
    }
    let shown = quoted(text);
    let help = closest(text, words()).map_or_else(all, did_you_mean);
    Err(Mistake::new(format!("unknown {noun} {shown}"), help))
}
