//! Adoption: taking over a Slurm that somebody else set up, with its munge key, queue and accounting.

use std::collections::BTreeMap;

use host::{Content, Desired, Stage, Step};
use serde::{Deserialize, Serialize};
use spec::ExternalDatabase;

use crate::resources::shell_step;
use crate::{script, shell};

/// On each machine, the archive of Slurm's and munge's files from before the adoption.
pub const ADOPTION_COPY: &str = "/var/backups/slurmyard-before-adoption.tar.gz";

/// Keys whose old values the queue and running jobs depend on, with Slurm's defaults.
const KEPT: [(&str, &str); 6] = [
    ("StateSaveLocation", "/var/spool"),
    ("SlurmdSpoolDir", "/var/spool/slurmd"),
    ("SlurmUser", "root"),
    ("SlurmctldPort", "6817"),
    ("SlurmdPort", "6818"),
    ("AccountingStoragePort", "6819"),
];

/// What an adopted cluster keeps of its old configuration, for good.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inherited {
    pub settings: BTreeMap<String, String>,
    pub database: Option<ExternalDatabase>,
}

impl Inherited {
    /// From the old slurm.conf and slurmdbd.conf, with the database's password.
    pub fn read(conf: &str, dbd: Option<&str>) -> (Self, Option<Content>) {
        let kept = KEPT.map(|(key, usual)| {
            (
                key.into(),
                slurm::conf::value(conf, key).unwrap_or(usual).into(),
            )
        });
        let of_dbd = |key, usual: &str| {
            dbd.and_then(|dbd| slurm::conf::value(dbd, key))
                .unwrap_or(usual)
                .to_owned()
        };
        let database = dbd.map(|_| ExternalDatabase {
            host: of_dbd("StorageHost", "localhost"),
            port: of_dbd("StoragePort", "").parse().unwrap_or(3306),
            name: of_dbd("StorageLoc", "slurm_acct_db"),
            user: of_dbd("StorageUser", "slurm"),
        });
        (
            Self {
                settings: kept.into(),
                database,
            },
            dbd.map(|_| of_dbd("StoragePass", "").into()),
        )
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    pub fn slurm_user(&self) -> &str {
        self.get("SlurmUser").unwrap_or("slurm")
    }
}

/// The step runs on a machine that has a Slurm and does not yet have slurmyard's owner file.
pub(crate) fn back_up_old_slurm(out: &mut Desired) {
    let has_slurm = "[ -e /etc/slurm/slurm.conf ] || [ -e /etc/slurm/slurmdbd.conf ] || systemctl -q is-active slurmd";
    let script = script::body(include_str!("back-up-old-slurm.sh"));
    let step = Step {
        unless: shell(
            &format!(r#"[ -e "$1" ] || ! {{ {has_slurm}; }}"#),
            &[host::OWNER],
        ),
        timeout: std::time::Duration::from_secs(1800),
        ..shell_step(
            format!("copy of the old Slurm to {ADOPTION_COPY}"),
            script,
            &[ADOPTION_COPY],
        )
    };
    out.add(Stage::Prerequisites, step);
}

/// Slurm's commands would read a node's own slurm.conf before the one that the controller sends.
pub(crate) fn set_aside_local_conf(out: &mut Desired) {
    let paths = [
        "/etc/slurm/slurm.conf",
        "/etc/slurm/slurm.conf.before-slurmyard",
    ];
    let step = Step {
        unless: shell(r#"[ ! -e "$1" ]"#, &paths),
        undo: shell(r#"[ ! -e "$2" ] || mv -n "$2" "$1""#, &paths),
        ..shell_step(
            "move of the node's own slurm.conf",
            r#"mv --backup=numbered "$1" "$2""#,
            &paths,
        )
    };
    out.add(Stage::Clients, step);
}
