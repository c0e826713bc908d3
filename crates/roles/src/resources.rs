//! Builds the kinds of resource that many parts share: units, timers, settings files, shell steps and system users.

use host::disk::Stored;
use host::{Desired, File, Service, Stage, Step};

use crate::{HEADER, shell, words};

/// A systemd unit or drop-in. `name` is relative to /etc/systemd/system.
pub fn unit_file(name: &str, text: &str) -> File {
    File::new(
        format!("/etc/systemd/system/{name}"),
        format!("{HEADER}{text}"),
    )
}

/// Adds a service, and starts the timer or socket that activates the service. Each is a name and a text.
pub fn add_activated(service: (&str, &str), trigger: (&str, &str), out: &mut Desired) {
    let [service_file, trigger_file] = [service, trigger].map(|(name, text)| unit_file(name, text));
    let started = Service::exclusive(trigger.0).restart_on([&trigger_file.path]);
    out.add_all(Stage::Base, [service_file, trigger_file]);
    out.add(Stage::Finish, started);
}

/// Settings that every user may read.
pub fn settings_file(path: &str, settings: &impl Stored) -> File {
    File::new(path, settings.encode().unwrap_or_default())
}

/// Settings that hold a secret.
pub fn private_settings(path: &str, settings: &impl Stored) -> File {
    File::private(path, settings.encode().unwrap_or_default())
}

pub fn shell_step(name: impl Into<String>, script: &str, args: &[&str]) -> Step {
    Step::new(name, shell(script, args))
}

/// Creates a service's user, who can't log in. `userdel` is the command that deletes the user.
pub fn system_user(user: &str, userdel: &str) -> Step {
    let useradd = r#"useradd --system -l --user-group --home-dir /nonexistent --shell /usr/sbin/nologin "$1""#;
    let undo = format!(r#"! getent passwd "$1" || {userdel} "$1""#);
    Step {
        unless: words(["getent", "passwd", user]),
        undo: shell(&undo, &[user]),
        ..shell_step(format!("set-up of the user {user}"), useradd, &[user])
    }
}
