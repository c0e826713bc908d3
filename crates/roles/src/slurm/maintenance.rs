//! Keeps a copy of the maintenance windows wherever users are told of them: on login hosts and the portal's host.

use host::{Desired, Stage, Step};
use proto::maintenance::{FOLDER, NOTICE, SERVICE, TIMER};
use spec::{Machine, Role};

use crate::identity::login::takes_logins;
use crate::resources::add_activated;
use crate::{Inputs, words};

pub(crate) fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let meets_users = takes_logins(inputs.cluster, machine) || machine.has(Role::Portal);
    if !meets_users || !inputs.cluster.has_slurm() {
        return;
    }
    let folder = Step::new(
        "set-up of the maintenance notice",
        words(["install", "-d", "-m755", FOLDER]),
    );
    let undo = words(["rm", "-rf", FOLDER, NOTICE]);
    out.add(Stage::Base, Step { undo, ..folder });
    // LogLevelMax keeps systemd from logging each run.
    let service = format!(
        "[Unit]\nDescription=Tell users of maintenance windows\n\n\
         [Service]\nType=oneshot\nExecStart={} internal refresh-maintenance\nTimeoutStartSec=60\n\
         LogLevelMax=notice\nSyslogLevel=warning\n",
        host::BINARY
    );
    let timer = "[Timer]\nOnActiveSec=5s\nOnUnitInactiveSec=1min\nAccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n";
    add_activated((SERVICE, &service), (TIMER, timer), out);
}
