//! Users and groups from LDAP: sssd on every machine, and the sync that gives them homes and accounts.
//!
//! Only the first controller changes accounts and shared homes, so one record says what the sync made.
//! It syncs on a timer, and for one user when a login host asks it to.

mod sssd;
#[cfg(test)]
mod tests;

use std::time::Duration;

use host::disk::Stored;
use host::{Desired, Stage, Step};
use proto::directory::{PORT, RECORD, SETTINGS, SyncSettings};
use spec::features::directory::{Directory, uri_host};
use spec::{Machine, Origin};

use crate::identity::login;
use crate::part::Part;
use crate::resources::{add_activated, shell_step};
use crate::slurm::config::Settings;
use crate::{Inputs, Limitation, script, shell, words};

pub(crate) const PART: Part = Part {
    add,
    slurm_conf,
    limitations,
    ..Part::EMPTY
};

/// A sandbox has no route out, so only a server on one of its own machines is of use there.
pub(crate) fn reaches(inputs: &Inputs<'_>, server: &str) -> bool {
    inputs.platform.sandbox.is_none()
        || inputs
            .cluster
            .machines()
            .any(|machine| machine.name == server)
}

fn in_use<'a>(inputs: &Inputs<'a>) -> Option<&'a Directory> {
    inputs.cluster.directory.as_ref().filter(|directory| {
        let mut servers = directory.uris.iter().filter_map(|uri| uri_host(uri));
        servers.any(|server| reaches(inputs, server))
    })
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    let is_controller = machine.name == cluster.control_host();
    let Some(directory) = in_use(inputs) else {
        if is_controller {
            out.add(Stage::Base, release(inputs, None));
        }
        return;
    };
    sssd::add(inputs, directory, machine, out);

    let homes = directory.homes.as_deref().unwrap_or("/home");
    let has_timer = is_controller || cluster.share_of(homes).is_none();
    if !has_timer && !login::takes_logins(cluster, machine) {
        return;
    }
    let settings = settings(inputs, directory, is_controller);
    let settings = settings.encode().unwrap_or_default();
    out.add_file(Stage::Base, SETTINGS, settings.as_str());
    if is_controller {
        out.add(Stage::Base, release(inputs, Some(directory)));
        out.add(Stage::Finish, sssd::check(inputs, directory, machine));
        let is_asked =
            |other: Machine<'_>| other.name != machine.name && login::takes_logins(cluster, &other);
        if cluster.machines().any(is_asked) {
            add_listener(out);
        }
    }
    if has_timer {
        // A fault in the directory's contents is for the timer to report, and does not fail `up`.
        let sync = r#"systemd-cat -t slurmyard-directory "$1" internal sync-directory || true"#;
        let first = Step {
            inputs: format!("{settings}{directory:?}").into(),
            timeout: Duration::from_secs(3600),
            ..shell_step("sync of the directory's users", sync, &[host::BINARY])
        };
        out.add(Stage::Finish, first);
        add_timer(directory.every_seconds, out);
    }
}

fn settings(inputs: &Inputs<'_>, directory: &Directory, is_controller: bool) -> SyncSettings {
    let (cluster, control) = (inputs.cluster, inputs.cluster.control_host());
    let shares = cluster.shares.iter().map(|share| {
        let is_own_folder = matches!(&share.origin, Origin::Served { server, directory }
            if server == control && *directory == share.path);
        (share.path.clone(), !is_own_folder)
    });
    SyncSettings {
        cluster: cluster.name.clone(),
        controller: (!is_controller).then(|| inputs.address(control).into()),
        accounts: directory.accounts.clone(),
        login_groups: directory.login_groups.clone(),
        file_users: cluster.users.iter().map(|user| user.name.clone()).collect(),
        homes: directory.homes.as_deref().unwrap_or("/home").into(),
        shares: shares.collect(),
        every_seconds: directory.every_seconds,
    }
}

/// Takes the sync's users out of accounts that no group maps to, before `up` comes to remove those.
fn release(inputs: &Inputs<'_>, directory: Option<&Directory>) -> Step {
    let argv = words([
        host::BINARY,
        "internal",
        "release-directory",
        &inputs.cluster.name,
    ]);
    let name = "release of accounts that the directory no longer gives";
    let step = Step {
        timeout: Duration::from_secs(3600),
        ..Step::new(name, argv)
    };
    match directory {
        Some(directory) => Step {
            inputs: format!("{:?}", directory.accounts).into(),
            ..step
        },
        None => Step {
            // Without its settings, a sync that is still to be stopped gives nothing back.
            argv: [
                shell(r#"rm -f "$1"; shift; exec "$@""#, &[SETTINGS]),
                step.argv,
            ]
            .concat(),
            unless: words(["test", "!", "-e", RECORD]),
            ..step
        },
    }
}

fn add_timer(every: u64, out: &mut Desired) {
    let service = format!(
        "[Unit]\nDescription=Homes and Slurm accounts for the directory's users\n\
         After=sssd.service slurmctld.service remote-fs.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=oneshot\nTimeoutStartSec=1h\nSyslogIdentifier=slurmyard-directory\n\
         ExecStart={} internal sync-directory\n",
        host::BINARY
    );
    // The random delay keeps many nodes from asking the directory at once.
    let timer = format!(
        "[Timer]\nOnActiveSec={every}\nOnUnitInactiveSec={every}\nRandomizedDelaySec={}\n\
         AccuracySec=1\n\n[Install]\nWantedBy=timers.target\n",
        every / 10
    );
    add_activated(
        ("slurmyard-directory.service", &service),
        ("slurmyard-directory.timer", &timer),
        out,
    );
}

fn add_listener(out: &mut Desired) {
    let service = format!(
        "[Unit]\nDescription=Home and Slurm accounts for a user who is logging in\n\
         CollectMode=inactive-or-failed\n\n\
         [Service]\nStandardInput=socket\nStandardError=journal\nRuntimeMaxSec=120\n\
         SyslogIdentifier=slurmyard-directory\nExecStart={} internal answer-login\n",
        host::BINARY
    );
    // With a trigger limit, a burst of connections would close the socket for good.
    let socket = format!(
        "[Socket]\nListenStream={PORT}\nAccept=yes\nMaxConnectionsPerSource=32\n\
         TriggerLimitIntervalSec=0\n\n[Install]\nWantedBy=sockets.target\n"
    );
    add_activated(
        ("slurmyard-logins@.service", &service),
        ("slurmyard-logins.socket", &socket),
        out,
    );
}

/// A line of the script that runs at each login. The machine's own users never wait for it.
pub(crate) fn at_login(inputs: &Inputs<'_>) -> Option<String> {
    in_use(inputs).map(|_| script::fill(include_str!("sync-at-login.sh"), &[]))
}

/// Lines of sshd's configuration.
pub(crate) fn sshd_conf(inputs: &Inputs<'_>) -> &'static str {
    in_use(inputs).map_or("", |_| {
        "AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys %u\nAuthorizedKeysCommandUser nobody\n"
    })
}

fn slurm_conf(inputs: &Inputs<'_>, conf: &mut Settings) {
    // This is how long slurmctld remembers who is in a group.
    let seconds = in_use(inputs).map(|directory| directory.every_seconds.clamp(10, 600));
    conf.set_some("GroupUpdateTime", seconds);
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let is_unused = inputs.cluster.directory.is_some() && in_use(inputs).is_none();
    Vec::from_iter(is_unused.then(|| {
        Limitation::new(
            "LDAP users can't log in",
            "a sandbox reaches only an LDAP server on one of its own machines",
        )
    }))
}
