//! Slurm's log files: writable and rotated, wherever the site puts them.

use host::{Desired, Directory, File, Stage, Step};
use spec::features::packages::SlurmOrigin;
use spec::{Cluster, Machine, Role, Setting};

use crate::part::Part;
use crate::{HEADER, Inputs, words};

pub const SLURMCTLD: &str = "/var/log/slurm/slurmctld.log";
pub const SLURMD: &str = "/var/log/slurm/slurmd.log";
pub const SLURMDBD: &str = "/var/log/slurm/slurmdbd.log";
/// Slurm's default for `JobCompLoc`.
const JOB_COMPLETIONS: &str = "/var/log/slurm_jobcomp.log";

const SCRIPT: &str = "/etc/slurmyard/log-files";
const LIST: &str = "/etc/slurmyard/log-files.list";
/// `log-files.sh` writes this file.
const ROTATION: &str = "/etc/logrotate.d/slurmyard-log-files";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

struct Log {
    unit: &'static str,
    path: String,
    /// `sacct` reads this log, so rotation never deletes an old part.
    is_record: bool,
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    add_usual(inputs, machine, out);
    let mut logs = logs(inputs, machine);
    if inputs.cluster.installation.origin != SlurmOrigin::Existing {
        logs.retain(|log| ![SLURMCTLD, SLURMD, SLURMDBD].contains(&log.path.as_str()));
    }
    if logs.is_empty() {
        return;
    }
    let line = |log: &Log| {
        let user = match log.unit {
            "slurmd" => "root",
            _ => inputs.inherited.slurm_user(),
        };
        let keep = if log.is_record { -1 } else { 12 };
        format!("{} {user} {keep} {}\n", log.unit, log.path)
    };
    let script = File::executable(SCRIPT, include_str!("log-files.sh"));
    out.add(Stage::Base, script);
    out.add_file(Stage::Base, LIST, String::from_iter(logs.iter().map(line)));
    let step = Step {
        unless: words([SCRIPT, LIST, "check"]),
        undo: words(["rm", "-f", ROTATION]),
        ..Step::new(
            "set-up of Slurm's log files",
            words([SCRIPT, LIST, "apply"]),
        )
    };
    out.add(Stage::Base, step);
    logs.dedup_by_key(|log| log.unit);
    for Log { unit, .. } in logs {
        // A log in /run is gone after a reboot, and a daemon can't make it again.
        let path = format!("/etc/systemd/system/{unit}.service.d/55-slurmyard-logs.conf");
        let text = format!("{HEADER}[Service]\nExecStartPre=-+{SCRIPT} {LIST} create\n");
        out.add_file(Stage::Base, path, text);
    }
}

/// The files that this machine's daemons write, a daemon's together.
fn logs(inputs: &Inputs<'_>, machine: &Machine<'_>) -> Vec<Log> {
    let get = |settings: &[Setting], key| {
        let setting = settings.iter().find(|setting| setting.key == key);
        setting.map(|setting| setting.value.clone())
    };
    let conf = |key| get(&inputs.cluster.slurm.conf, key);
    let mut logs = Vec::new();
    let mut add = |unit, path: String, is_record| {
        let is_file = path.starts_with('/') && !path.starts_with("/dev/");
        logs.extend(is_file.then_some(Log {
            unit,
            path,
            is_record,
        }));
    };
    if machine.has(Role::Control) {
        let own = conf("SlurmctldLogFile").unwrap_or(SLURMCTLD.into());
        add("slurmctld", own, false);
        if let Some(path) = conf("SlurmSchedLogFile") {
            add("slurmctld", path, false);
        }
        if conf("JobCompType").is_some_and(|plugin| plugin.ends_with("filetxt")) {
            let path = conf("JobCompLoc").unwrap_or(JOB_COMPLETIONS.into());
            add("slurmctld", path, true);
        }
    }
    if machine.has(Role::Accounting) {
        let own = get(&inputs.cluster.slurm.dbd, "LogFile");
        add("slurmdbd", own.unwrap_or(SLURMDBD.into()), false);
    }
    if machine.has(Role::Compute) {
        // Only the machine knows what `%h` stands for.
        let own = conf("SlurmdLogFile").unwrap_or(SLURMD.into());
        add("slurmd", own.replacen("%n", machine.name, 1), false);
    }
    logs
}

/// What Debian's packages see to by themselves.
fn add_usual(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let origin = inputs.cluster.installation.origin;
    let is_distributions = origin == SlurmOrigin::Distribution;
    let runs_daemon =
        [Role::Control, Role::Accounting, Role::Compute].map(|role| machine.has(role));
    if !runs_daemon.contains(&true) || (is_distributions && !inputs.os(machine.name).is_red_hat()) {
        return;
    }
    let logs = Directory {
        owns_contents: false,
        ..Directory::of(inputs.inherited.slurm_user(), "/var/log/slurm", 0o755)
    };
    out.add(Stage::Base, logs);
    // logrotate refuses a log that two of its files name.
    if !is_distributions && origin != SlurmOrigin::Existing {
        let rotation = format!(
            "{HEADER}/var/log/slurm/*.log {{\n  compress\n  delaycompress\n  missingok\n  notifempty\n  \
             nocreate\n  rotate 12\n  size 5M\n  sharedscripts\n  postrotate\n    \
             for unit in slurmdbd slurmctld slurmd; do systemctl kill --kill-who=main -s USR2 $unit 2>/dev/null || true; done\n  \
             endscript\n}}\n"
        );
        out.add_file(Stage::Base, "/etc/logrotate.d/slurmyard-slurm", rotation);
    }
}
