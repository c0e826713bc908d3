//! Backups: their encryption, and a timer that makes them.

use super::Context;
use crate::read::table;
use crate::values::{Duration, Folder, Int};
use crate::{SecretForm, SecretSource};

/// Backups are encrypted if there is a secret `backup.passphrase`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backup {
    pub schedule: Option<Schedule>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    pub every_seconds: u64,
    pub directory: String,
    pub keep: u32,
}

table! {
    pub struct BackupTable {
        /// Encrypts every backup, with GnuPG. Default: not encrypted.
        pub passphrase: Option<SecretSource>,
        /// How often the controller makes a backup automatically. Default: never.
        pub every: Option<Duration>,
        /// The folder for automatic backups. Put it on a share so that the backups survive the loss of the controller.
        /// Default: `"/var/backups/slurmyard"`.
        pub directory: Option<Folder>,
        /// How many automatic backups are kept. Default: `14`.
        pub keep: Option<Int<1, 100_000>>,
    }
}

pub(crate) fn resolve(context: &mut Context<'_, '_>) -> Backup {
    let (table, report) = (&context.file.backup, &mut *context.report);
    context.secrets.add(
        &["backup", "passphrase"],
        &table.passphrase,
        SecretForm::Line,
    );
    if table.every.is_none() && (table.directory.is_some() || table.keep.is_some()) {
        report.missing(
            &["backup"],
            "every",
            "set how often to back up, like `every = \"1d\"`",
        );
    }
    let schedule = table.every.map(|every| Schedule {
        every_seconds: every.seconds(),
        directory: table
            .directory
            .as_deref()
            .unwrap_or("/var/backups/slurmyard")
            .into(),
        keep: table.keep.map_or(14, Int::u32),
    });
    Backup { schedule }
}
