//! Time sync by chrony.

use super::Context;
use crate::read::{List, table};
use crate::values::Address;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeSync {
    /// Empty means that the cluster follows the controller's own clock.
    pub servers: Vec<String>,
}

table! {
    pub struct TimeTable {
        /// Set to `false` to turn off time sync, for example in an environment's overlay. Default: `true`, if the table
        /// is present.
        pub enabled: Option<bool>,
        /// The NTP servers that the controller follows. The other machines follow the controller, and use these servers
        /// while the controller is down. Default: none, so the controller's clock is the cluster's.
        pub servers: List<Address>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<TimeSync> {
    let table = &context.file.time;
    (context.report.has(&["time"]) && table.enabled != Some(false)).then(|| TimeSync {
        servers: table.servers.strings(),
    })
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn the_table_alone_turns_it_on() {
        assert_eq!(cluster("").time, None);
        assert_eq!(cluster("[time]").time, Some(Default::default()));
        assert_eq!(cluster("[time]\nenabled = false").time, None);
    }

    #[test]
    fn a_server_cannot_carry_a_directive() {
        refused(
            "[time]\nservers = ['a.example', 'b.example noselect'] #!!",
            "can't contain a space",
        );
    }
}
