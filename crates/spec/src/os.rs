//! The operating systems that machines may run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slurm::Version;

/// An operating system for hosts and nodes.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum Os {
    #[default]
    #[serde(rename = "debian-13")]
    Debian13,
    #[serde(rename = "debian-12")]
    Debian12,
    #[serde(rename = "ubuntu-24.04")]
    Ubuntu2404,
    #[serde(rename = "rocky-9")]
    Rocky9,
    #[serde(rename = "almalinux-9")]
    Alma9,
    #[serde(rename = "rhel-9")]
    Rhel9,
}

impl Os {
    pub const ALL: [Os; 6] = [
        Os::Debian13,
        Os::Debian12,
        Os::Ubuntu2404,
        Os::Rocky9,
        Os::Alma9,
        Os::Rhel9,
    ];

    /// From os-release's `ID` and `VERSION_ID`, joined by `-`. The point release is ignored.
    pub fn of_release(release: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|os| {
            let rest = release.strip_prefix(os.name());
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }

    /// The Slurm release that the distribution ships; for the Red Hat family, EPEL.
    pub fn slurm_version(self) -> Version {
        match self {
            Os::Debian13 => Version::new(24, 11),
            Os::Ubuntu2404 => Version::new(23, 11),
            Os::Debian12 | Os::Rocky9 | Os::Alma9 | Os::Rhel9 => Version::new(22, 5),
        }
    }

    /// The name of the apt suite, for a system that uses apt.
    pub fn suite(self) -> Option<&'static str> {
        match self {
            Os::Debian13 => Some("trixie"),
            Os::Debian12 => Some("bookworm"),
            Os::Ubuntu2404 => Some("noble"),
            Os::Rocky9 | Os::Alma9 | Os::Rhel9 => None,
        }
    }

    /// Whether slurmyard's tests run clusters on this system.
    pub fn is_tested(self) -> bool {
        matches!(self, Os::Debian13 | Os::Debian12)
    }

    /// Whether the system is RHEL or a rebuild of it.
    pub fn is_red_hat(self) -> bool {
        matches!(self, Os::Rocky9 | Os::Alma9 | Os::Rhel9)
    }

    /// Chooses between the Debian and the Red Hat form of a value.
    pub fn pick<T>(self, debian: T, red_hat: T) -> T {
        if self.is_red_hat() { red_hat } else { debian }
    }
}
