//! How a site's own nodes are reinstalled.

use super::Context;
use crate::read::{List, table};
use crate::values::Duration;

const DEFAULT_SECONDS: u64 = 30 * 60;
/// The longest `ResumeTimeout`.
const MAX_SECONDS: u64 = 65_533;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reimage {
    /// Empty if the site has no reinstall command.
    pub command: Vec<String>,
    pub timeout_seconds: u64,
}

table! {
    pub struct ReimageTable {
        /// A program and its arguments, which root runs on the controller to reinstall and boot the node
        /// `$SLURMYARD_NODE`. Default: the node applies its configuration and reboots.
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
    if report.has(&["reimage", "command"]) && !is_fit && !report.is_invalid(&["reimage", "command"])
    {
        let help = "start with the program's absolute path on the controller, like \
         `[\"/usr/local/sbin/reinstall\", \"--quiet\"]`";
        report.value(&["reimage", "command"], "`command` names no program", help);
    }
    let timeout_seconds = table.timeout.map_or(DEFAULT_SECONDS, Duration::seconds);
    if timeout_seconds > MAX_SECONDS {
        report.out_of_range(&["reimage", "timeout"], "1 second to 18 hours");
    }
    Reimage {
        command,
        timeout_seconds,
    }
}
