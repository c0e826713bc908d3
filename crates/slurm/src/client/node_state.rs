//! What Slurm says a node is doing.

use std::fmt;
use std::str::FromStr;

use super::unexpected;

/// Flags under which slurmd is not there to answer.
const ABSENT: &[&str] = &[
    "not_responding",
    "powered_down",
    "powering_down",
    "powering_up",
    "reboot_issued",
];

/// Flags under which a job would have to wait, though the node answers and runs nothing.
const HELD_BACK: &[&str] = &[
    "blocked",
    "completing",
    "drain",
    "fail",
    "invalid_reg",
    "maintenance",
    "planned",
    "power_down",
    "reboot_requested",
    "reserved",
];

/// A base state such as `idle`, and flags such as `drain`. Ones we don't know are kept.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeState {
    base: String,
    flags: Vec<String>,
}

impl NodeState {
    /// Whether it runs nothing and can take a job now, without being started first.
    pub fn is_idle(&self) -> bool {
        self.base == "idle" && self.is_responding() && !self.has_any(HELD_BACK)
    }

    /// Whether it [is idle](Self::is_idle), or would be if no maintenance window held it.
    pub fn is_idle_for_root(&self) -> bool {
        let mut state = self.clone();
        if self.has_flag("maintenance") {
            state
                .flags
                .retain(|flag| flag != "maintenance" && flag != "reserved");
        }
        state.is_idle()
    }

    /// Whether it takes no new jobs. Old ones may still be running.
    pub fn is_drained(&self) -> bool {
        self.has_flag("drain")
    }

    pub fn is_down(&self) -> bool {
        self.base == "down"
    }

    /// Whether a job has it, or is still leaving it.
    pub fn is_busy(&self) -> bool {
        matches!(self.base.as_str(), "allocated" | "mixed") || self.has_flag("completing")
    }

    /// Whether its slurmd has registered and still answers.
    pub fn is_responding(&self) -> bool {
        !matches!(self.base.as_str(), "unknown" | "future") && !self.has_any(ABSENT)
    }

    /// Whether it registered with less than slurm.conf promises.
    pub fn is_invalid(&self) -> bool {
        self.has_flag("invalid_reg")
    }

    /// Whether it has a flag, named in lower case.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    fn has_any(&self, flags: &[&str]) -> bool {
        flags.iter().any(|flag| self.has_flag(flag))
    }
}

/// Takes the form that it prints, in any letter case.
impl FromStr for NodeState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split('+').map(str::to_ascii_lowercase);
        let base = words.next().unwrap_or_default();
        if base.is_empty()
            || !base
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        {
            return Err(format!("{} for a node's state", unexpected(text)));
        }
        Ok(Self {
            base,
            flags: words.collect(),
        })
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.base.clone();
        text.extend(self.flags.iter().flat_map(|flag| ["+", flag]));
        f.pad(&text)
    }
}
