//! `[health]`: the checks that keep a bad node out of service.

use super::Context;
use super::equipment::Interface;
use crate::read::{List, Named, table};
use crate::report::quoted;
use crate::values::{Duration, Folder, Int, Label, Memory, Name};

/// Without these settings, nodes still check their shares.
#[derive(Debug, Clone, PartialEq)]
pub struct Health {
    pub every_seconds: u64,
    /// In addition to the folders that Slurm needs.
    pub disks: Vec<String>,
    pub min_free_mib: u64,
    /// In addition to the fabric's interface.
    pub links: Vec<String>,
    pub min_link_mbps: Option<u64>,
    pub max_clock_skew_seconds: u64,
    pub replace_after_seconds: u64,
    pub scripts: Vec<HealthScript>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HealthScript {
    pub name: String,
    pub run: String,
    /// Empty means every node.
    pub nodesets: Vec<String>,
    pub timeout_seconds: u64,
    pub before_jobs: bool,
}

pub const EVERY_SECONDS: u64 = 60;

table! {
    pub struct HealthTable {
        /// With `false`, only shares are checked. Default: `true`.
        pub enabled: Option<bool>,
        /// How often each node checks itself. Default: `"1m"`.
        pub every: Option<Duration>,
        /// Folders that must be writable and have free space, in addition to Slurm's spool and the jobs' `/tmp`.
        pub disks: List<Folder>,
        /// How much free space each of those folders must have. Default: `"64MiB"`.
        pub min_free_disk: Option<Memory>,
        /// Network interfaces that must be up on every node, in addition to the nodeset's `fabric`.
        pub links: List<Interface>,
        /// The lowest speed allowed for each of those interfaces, in Mbit/s. Default: any.
        pub min_link_speed: Option<Int<1, 100_000_000>>,
        /// How far a node's clock may be from the controller's. Default: `"1m"`.
        pub max_clock_skew: Option<Duration>,
        /// How long a cloud node may fail its checks before its machine is replaced. Default: `"5m"`.
        pub replace_after: Option<Duration>,
        /// The site's own checks.
        pub scripts: Named<Label, HealthScriptTable>,
    }
}

table! {
    pub struct HealthScriptTable {
        /// Commands for `sh -e`, run as root. If they fail, the last line of their output is reported as the cause.
        /// Required.
        pub run: Option<String>,
        /// The nodesets whose nodes run the script. Default: all.
        pub nodesets: List<Name>,
        /// How long the script may run. Three time-outs in a row are a failure. Default: `"20s"`.
        pub timeout: Option<Duration>,
        /// Whether the script also runs before each job. Default: `true`.
        pub before_jobs: Option<bool>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Health> {
    let table = &context.file.health;
    let scripts = table.scripts.iter();
    let health = Health {
        every_seconds: table.every.map_or(EVERY_SECONDS, Duration::seconds),
        disks: table.disks.strings(),
        min_free_mib: table.min_free_disk.map_or(64, |size| size.mib),
        links: table.links.strings(),
        min_link_mbps: table.min_link_speed.map(Int::u64),
        max_clock_skew_seconds: table.max_clock_skew.map_or(60, Duration::seconds),
        replace_after_seconds: table.replace_after.map_or(300, Duration::seconds),
        scripts: Vec::from_iter(scripts.map(|(name, table)| script(context, name, table))),
    };
    (table.enabled != Some(false)).then_some(health)
}

fn script(context: &mut Context<'_, '_>, name: &str, table: &HealthScriptTable) -> HealthScript {
    let path = |key| ["health", "scripts", name, key];
    let help = "set the commands, like `run = \"/usr/local/sbin/check-ecc\"`";
    match table.run.as_deref().map(str::trim) {
        None => context.report.missing(&path("")[..3], "run", help),
        Some("") => (context.report).value(&path("run"), "the script is empty", help),
        Some(_) => {}
    }
    for nodeset in table.nodesets.strs() {
        if let Some((message, help)) = unknown_nodeset(context, nodeset) {
            context.report.value(&path("nodesets"), message, help);
        }
    }
    HealthScript {
        name: name.into(),
        run: crate::input::to_unix(table.run.as_deref().unwrap_or_default()).to_string(),
        nodesets: table.nodesets.strings(),
        timeout_seconds: table.timeout.map_or(20, Duration::seconds),
        before_jobs: table.before_jobs != Some(false),
    }
}

/// The error message and its help, if the cluster has no such nodeset.
pub(super) fn unknown_nodeset(context: &Context<'_, '_>, name: &str) -> Option<(String, String)> {
    let known = context.cluster.nodesets.iter().map(|set| set.name.as_str());
    known.clone().all(|nodeset| nodeset != name).then(|| {
        (
            format!("there is no nodeset {}", quoted(name)),
            format!("name one of {}", crate::report::listed(known)),
        )
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn checks_are_on_unless_turned_off() {
        assert_eq!(cluster("").health.unwrap().every_seconds, 60);
        assert_eq!(cluster("[health]\nenabled = false").health, None);
    }

    #[test]
    fn a_script_needs_commands_and_real_nodesets() {
        refused("[health.scripts.ecc] #!!", "run");
        refused("[health.scripts.ecc]\nrun = ' ' #!!", "is empty");
        refused(
            "[health.scripts.ecc]\nrun = 'true'\nnodesets = ['gpu'] #!!",
            "no nodeset",
        );
    }
}
