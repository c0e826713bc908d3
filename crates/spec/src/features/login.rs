//! Limits for each user on login hosts.

use super::Context;
use crate::read::table;
use crate::values::{Int, Memory};

/// At least one limit is set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LoginLimits {
    pub cpus: Option<u32>,
    pub memory_mib: Option<u64>,
    pub tasks: Option<u32>,
}

table! {
    pub struct LoginLimitsTable {
        /// How many CPUs' worth of time all of a user's sessions get. Default: no limit.
        pub cpus: Option<Int<1, 10_000>>,
        /// How much memory all of a user's sessions may use, at least 64 MiB. They get no swap. Default: no limit.
        pub memory: Option<Memory>,
        /// How many processes and threads all of a user's sessions may have. Default: systemd's own limit.
        pub tasks: Option<Int<32, 4_194_304>>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<LoginLimits> {
    let table = &context.file.login_limits;
    let limits = LoginLimits {
        cpus: table.cpus.map(Int::u32),
        memory_mib: table.memory.map(|memory| memory.mib),
        tasks: table.tasks.map(Int::u32),
    };
    if limits.memory_mib.is_some_and(|mib| mib < 64) {
        let help = "use at least \"64MiB\"; a bare number is MiB";
        let message = "nobody could log in with so little memory";
        (context.report).value(&["login_limits", "memory"], message, help);
    }
    (limits != LoginLimits::default()).then_some(limits)
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn limits_that_would_lock_users_out_are_refused() {
        assert_eq!(cluster("[login_limits]").login_limits, None);
        refused("[login_limits]\nmemory = 8 #!!", "nobody could log in");
        refused("[login_limits]\ntasks = 1 #!!", "too small");
    }
}
