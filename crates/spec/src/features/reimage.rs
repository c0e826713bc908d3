//! How a site's own nodes are reinstalled.

use super::Context;
use crate::read::{List, table};
use crate::values::Duration;

const USUAL_SECONDS: u64 = 30 * 60;
/// The longest `ResumeTimeout`.
const MOST_SECONDS: u64 = 65_533;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reimage {
    /// Empty if the site has none.
    pub command: Vec<String>,
    pub timeout_seconds: u64,
}

table! {
    pub struct ReimageTable {
        /// A program and its arguments, which root runs on the controller to reinstall and boot the node
        /// `$SLURMYARD_NODE`. Default: the node converges and reboots.
        pub command: List<String>,
        /// How long the command may take, and then the boot. Default: `"30m"`.
        pub timeout: Option<Duration>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Reimage {
    let (table, report) = (&context.file.reimage, &mut *context.report);
    let command = table.command.strings();
    let is_fit = command
        .first()
        .is_some_and(|program| program.starts_with('/'))
        && !command.concat().contains('\0');
    if report.has(&["reimage", "command"]) && !is_fit && !report.is_spoiled(&["reimage", "command"])
    {
        let help = "give its whole path on the controller first, like `[\"/usr/local/sbin/reinstall\", \"--quiet\"]`";
        report.value(&["reimage", "command"], "this names no program", help);
    }
    let timeout_seconds = table
        .timeout
        .map_or(USUAL_SECONDS, |duration| duration.0.as_secs());
    if !(1..=MOST_SECONDS).contains(&timeout_seconds) {
        let message = "Slurm can't wait that long for a boot, or that briefly";
        report.value(
            &["reimage", "timeout"],
            message,
            "give a time from 1s to 18h",
        );
    }
    Reimage {
        command,
        timeout_seconds,
    }
}
