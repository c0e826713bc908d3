//! A backup controller, and the share through which it gets the queue.

use super::Context;
use crate::read::table;
use crate::report::quoted;
use crate::values::{Duration, Name};
use crate::{Origin, Role};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failover {
    /// The path of the share on which both controllers keep Slurm's state.
    pub share: String,
    pub after_seconds: u64,
}

table! {
    pub struct FailoverTable {
        /// The share that holds Slurm's state. Neither controller may serve it. Required.
        pub share: Option<Name>,
        /// How long the primary controller may fail to respond before the backup takes over. Default: `"2m"`.
        pub after: Option<Duration>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Option<Failover> {
    let Context { file, cluster, .. } = *context;
    let (table, report) = (&file.failover, &mut *context.report);
    let controllers: Vec<&str> = cluster.hosts_with(Role::Control).collect();
    let Some(backup) = controllers.get(1) else {
        // An environment may have one controller where another has two.
        return None;
    };
    let Some(name) = table.share.as_deref() else {
        if !report.is_invalid(&["failover", "share"]) {
            let help = "add `[failover]`, and name a share in it, like `share = \"state\"`";
            report.item(
                &["hosts", backup, "roles"],
                "control",
                "a backup controller needs a share for Slurm's state",
                help,
            );
        }
        return None;
    };
    let path = ["failover", "share"];
    let Some(share) = cluster.shares.iter().find(|share| share.name == name) else {
        if !report.is_invalid(&["shares", name, "path"]) {
            let names = cluster.shares.iter().map(|share| share.name.as_str());
            let help = report.suggest(name, names, format!("declare it as `[shares.{name}]`"));
            report.value(&path, format!("there is no share {}", quoted(name)), help);
        }
        return None;
    };
    let server = match &share.origin {
        Origin::Served { server, .. } => Some(server.as_str()),
        Origin::External(mount) => mount.source.split(':').next(),
        Origin::Existing => None,
    };
    if let Some(server) = server.filter(|server| controllers.contains(server)) {
        let message = format!(
            "the controller {} serves this share, so the share would fail with that host",
            quoted(server)
        );
        report.value(
            &path,
            message,
            "give another host the `storage` role, or use an external share",
        );
    }
    let after_seconds = table.after.map_or(120, Duration::seconds);
    if !(5..=65_533).contains(&after_seconds) {
        report.out_of_range(&["failover", "after"], "5 seconds to 18 hours");
    }
    Some(Failover {
        share: share.path.clone(),
        after_seconds,
    })
}
