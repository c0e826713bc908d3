//! What the controller needs to make a backup, on request or on a timer.

use host::disk::Stored;
use host::{Desired, Stage};
use serde::{Deserialize, Serialize};
use spec::{Cluster, Machine, Role};

use crate::part::Part;
use crate::resources::{add_activated, settings_file};
use crate::slurm::database;
use crate::{Inputs, Secrets};

pub const BACKUP_SETTINGS: &str = "/etc/slurmyard/backup.json";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

/// Where the things to back up are.
#[derive(Debug, Serialize, Deserialize)]
pub struct BackupSettings {
    pub state_location: String,
    pub slurm_user: String,
    pub database: String,
}

impl Stored for BackupSettings {
    const FORMAT: u64 = 1;
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    if !machine.has(Role::Control) {
        return;
    }
    let settings = BackupSettings {
        state_location: inputs.state_location(),
        slurm_user: inputs.inherited.slurm_user().into(),
        database: database::name(inputs).into(),
    };
    out.add(Stage::Base, settings_file(BACKUP_SETTINGS, &settings));
    if cluster
        .secrets
        .iter()
        .any(|secret| secret.key == Secrets::BACKUP)
    {
        out.add_packages(Stage::Base, [inputs.os(machine.name).pick("gpg", "gnupg2")]);
    }
    let Some(schedule) = cluster
        .backup
        .schedule
        .as_ref()
        .filter(|_| machine.name == cluster.control_host())
    else {
        return;
    };
    let (every, directory) = (schedule.every_seconds, &schedule.directory);
    let service = format!(
        "[Unit]\nDescription=Backup of the Slurm cluster\nAfter=slurmctld.service\nRequiresMountsFor={directory}\n\n\
         [Service]\nType=oneshot\nTimeoutStartSec=12h\nNice=10\n\
         ExecStart={} internal backup --into {directory} --keep {}\n",
        host::BINARY,
        schedule.keep
    );
    // The first comes soon, so that a controller that is often rebooted still gets some.
    let timer = format!(
        "[Timer]\nOnActiveSec={}\nOnUnitActiveSec={every}\nAccuracySec=1\n\n[Install]\nWantedBy=timers.target\n",
        every.min(900)
    );
    let service = ("slurmyard-backup.service", &*service);
    add_activated(service, ("slurmyard-backup.timer", &timer), out);
}
