//! The site's own services.

use std::time::Duration;

use schemars::JsonSchema;
use toml::de::DeValue;

use super::firewall::{Firewall, Network, Opening, Ports, Protocol};
use crate::file::{File, SelectorKeys};
use crate::read::{List, Scalar, table, wrong_type};
use crate::report::{Mistake, Report, quoted};
use crate::resolve::hosts::Machines;
use crate::resolve::people::near_miss;
use crate::values::{self, Label, UnixName, check_chars, string, string_type};
use crate::{Cluster, Selector, SiteFile};

/// Starts the name of each unit that slurmyard writes for a `command`, so that none hides a unit of the system.
const UNIT_PREFIX: &str = "site-";
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub on: Selector,
    /// The systemd unit, without `.service`.
    pub unit: String,
    /// Empty if the site brings the unit.
    pub command: Vec<String>,
    /// Who runs `command` and `check`. `None` means root.
    pub user: Option<String>,
    /// The names of [`SiteFile`]s.
    pub restart_on: Vec<String>,
    pub ports: Vec<Ports>,
    /// `None` means the firewall's `ssh_from`.
    pub ports_from: Option<Vec<Network>>,
    /// May be empty.
    pub check: Vec<String>,
    pub start_timeout: Duration,
}

table! {
    pub struct ServiceTable {
        /// The program and its arguments. The program must stay in the foreground. Set either `command` or `unit`.
        pub command: Option<Command>,
        /// A systemd unit that a package or a file brings, like `"apache2.service"`.
        pub unit: Option<Unit>,
        /// The user who runs `command` and `check`. A machine that has no such user gets a system user of that name,
        /// who may also own `[files]`. Default: `"root"`.
        pub user: Option<UnixName>,
        /// The names of the `[files]` whose change restarts the service.
        pub restart_on: List<Label>,
        /// The TCP ports that `[firewall]` opens for the service.
        pub ports: List<Ports>,
        /// The networks that may connect to `ports`, beside the cluster's machines. Default: the firewall's `ssh_from`.
        pub ports_from: List<Network>,
        /// A command that succeeds within 10 seconds if the service works. `up` waits for it after a start, and
        /// `status` and `doctor` run it.
        pub check: Option<Command>,
        /// How long `up` waits for `check` to succeed after a start. Default: `"1m"`.
        pub start_timeout: Option<values::Duration>,
        ..on: SelectorKeys,
    }
}

/// A program and its arguments, like `["/opt/lm/server", "--foreground"]`. No shell reads them.
#[derive(JsonSchema)]
pub struct Command(Vec<String>);

impl Scalar for Command {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake> {
        let help = "list the program's full path and each argument, like [\"/opt/lm/server\", \"--foreground\"]";
        let list = value.as_array();
        let list = list.ok_or_else(|| wrong_type("a list", value, help))?;
        let words = list.iter().map(|word| string(word.get_ref()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let Some(program) = words.first() else {
            return Err(Mistake::new("the command is empty", help));
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.+@".contains(c);
        check_chars("a program's path", program, is_plain, help)?;
        // systemd looks a bare name up, and takes punctuation before it for an option.
        let is_name = program.starts_with(char::is_alphanumeric) && !program.contains('/');
        if !is_name && !program.starts_with('/') {
            let message = format!("{} is not an absolute path", quoted(program));
            return Err(Mistake::new(message, help));
        }
        for word in &words {
            check_chars("an argument", word, |c| c != '\0', "remove the character")?;
        }
        Ok(Self(words.into_iter().map(String::from).collect()))
    }
}

string_type! {
    /// The name of a systemd service, socket, timer or path unit, like `"apache2.service"`.
    Unit, unit_name
}

fn unit_name(text: &str) -> Result<String, Mistake> {
    let help = "write only the unit's name, like \"apache2.service\"";
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@:".contains(c);
    check_chars("a unit's name", text, is_allowed, help)?;
    let name = text.strip_suffix(".service").unwrap_or(text);
    let others = [
        ".target",
        ".mount",
        ".automount",
        ".swap",
        ".slice",
        ".scope",
        ".device",
    ];
    let ours = ["slurmctld", "slurmd", "slurmdbd", "slurmrestd", "munge"];
    let (cause, help) = if !name.starts_with(char::is_alphanumeric) || text.len() > 200 {
        ("is not a unit's name", help)
    } else if name.ends_with('@') {
        (
            "is a template",
            "name an instance, like \"getty@tty1.service\"",
        )
    } else if others.iter().any(|kind| name.ends_with(kind)) {
        ("is not a service, socket, timer or path unit", help)
    } else if ours.contains(&name) || name.starts_with("slurmyard") || name.starts_with(UNIT_PREFIX)
    {
        ("is a name that slurmyard uses", "name a unit of your own")
    } else {
        return Ok(name.to_owned());
    };
    Err(Mistake::new(format!("{} {cause}", quoted(text)), help))
}

pub(crate) fn resolve(
    file: &File,
    machines: &Machines<'_>,
    report: &mut Report<'_>,
) -> Vec<Service> {
    let mut services = Vec::new();
    for (name, table) in file.services.iter() {
        let at = |key| ["services", name, key];
        match (report.has(&at("command")), report.has(&at("unit"))) {
            (true, true) => {
                let message = "`unit` can't be combined with `command`";
                report.key(&at("unit"), message, "keep one of them");
            }
            (false, false) if !report.is_invalid(&at("unit")) => {
                let help = "add `command = [\"/path/to/program\"]`, or `unit = \"NAME.service\"`";
                report.missing(&["services", name], "command", help);
            }
            (false, true) if table.user.is_some() && !report.has(&at("check")) => {
                let help = "remove the key; the unit's own `User=` says who runs it";
                report.key(
                    &at("user"),
                    "`user` is only for `command` and `check`",
                    help,
                );
            }
            _ => {}
        }
        if let Some(user) = table.user.as_deref() {
            check_user(file, &at("user"), user, report);
        }
        for wanted in table.restart_on.strs() {
            if !file.files.names().any(|name| name == wanted) && !report.is_invalid(&["files"]) {
                let help = report.suggest(wanted, file.files.names(), "name a table of `[files]`");
                let message = format!("there is no file {}", quoted(wanted));
                report.item(&at("restart_on"), wanted, message, help);
            }
        }
        if table.ports.is_empty() && !report.is_invalid(&at("ports")) {
            let scope = "a service with `ports`";
            report.refuse_keys(&["services", name], ["ports_from"], scope, "remove the key");
        }
        let Some(on) = machines.select(["services", name], &table.on, report) else {
            continue;
        };
        let words = |command: &Option<Command>| command.as_ref().map(|words| words.0.clone());
        services.push(Service {
            name: name.to_owned(),
            on,
            unit: (table.unit.as_deref())
                .map_or_else(|| format!("{UNIT_PREFIX}{name}"), String::from),
            command: words(&table.command).unwrap_or_default(),
            user: (table.user.as_deref().filter(|user| *user != "root")).map(String::from),
            restart_on: table.restart_on.strings(),
            ports: table.ports.to_vec(),
            ports_from: (report.has(&at("ports_from"))).then(|| table.ports_from.to_vec()),
            check: words(&table.check).unwrap_or_default(),
            start_timeout: table
                .start_timeout
                .map_or(START_TIMEOUT, |timeout| timeout.0),
        });
    }
    services
}

/// A user who is not declared is created, with a group of the same name.
fn check_user(file: &File, path: &[&str], user: &str, report: &mut Report<'_>) {
    if file.users.names().any(|name| name == user) {
        return;
    }
    let listed = file.users.iter().flat_map(|(_, user)| user.groups.strs());
    if file.groups.names().chain(listed).any(|group| group == user) {
        let message = format!("{} is a group, so no user can have that name", quoted(user));
        report.value(path, message, "choose another name");
    } else {
        near_miss::check(["user", "users"], path, user, file.users.names(), report);
    }
}

/// Refuses a `restart_on` that could never take effect.
pub(crate) fn check_files(cluster: &Cluster, report: &mut Report<'_>) {
    for service in &cluster.services {
        let machines = || {
            cluster
                .machines()
                .filter(|machine| service.on.matches(machine))
        };
        for file in service.files(cluster) {
            if machines().next().is_some() && !machines().any(|machine| file.on.matches(&machine)) {
                let message = format!(
                    "the file {} is on no machine of this service",
                    quoted(&file.name)
                );
                let help = "select the same machines for the file and the service";
                report.item(
                    &["services", &service.name, "restart_on"],
                    &file.name,
                    message,
                    help,
                );
            }
        }
    }
}

impl Service {
    /// The files whose change restarts the service.
    pub fn files<'c>(&self, cluster: &'c Cluster) -> impl Iterator<Item = &'c SiteFile> {
        (cluster.files.iter()).filter(|file| self.restart_on.contains(&file.name))
    }
}

pub(crate) fn open_ports(mut firewall: Firewall, services: &[Service]) -> Firewall {
    for service in services.iter().filter(|service| !service.ports.is_empty()) {
        firewall.openings.push(Opening {
            on: service.on.clone(),
            protocol: Protocol::Tcp,
            ports: service.ports.clone(),
            from: (service.ports_from.as_ref().unwrap_or(&firewall.ssh_from)).clone(),
        });
    }
    firewall
}

#[cfg(test)]
mod tests {
    use crate::tests::{cluster, refused};

    #[test]
    fn a_command_keeps_repeated_words_and_its_user_may_own_files() {
        let cluster = cluster(
            "[services.a]\ncommand = ['/a', '-v', '-v']\nuser = 'lm'\nrestart_on = 'key'\n\
             [services.b]\nunit = 'b@1.service'\n\
             [files.key]\npath = '/opt/key'\ncontent = ''\nowner = 'lm'\ngroup = 'lm'",
        );
        assert_eq!(cluster.services[0].command, ["/a", "-v", "-v"]);
        assert!(
            cluster
                .services
                .iter()
                .map(|service| &service.unit)
                .eq(["site-a", "b@1"])
        );
    }

    #[test]
    fn ports_are_open_to_those_who_may_log_in() {
        let from = |keys: &str| {
            let firewall = "[firewall]\nssh_from = '192.0.2.0/24'";
            let cluster = cluster(&format!(
                "{firewall}\n[services.a]\nunit = 'a'\nports = 80\n{keys}"
            ));
            let opening = cluster.firewall.unwrap().openings.remove(0);
            String::from_iter(opening.from.iter().map(ToString::to_string))
        };
        assert_eq!(from(""), "192.0.2.0/24");
        assert_eq!(from("ports_from = '198.51.100.7'"), "198.51.100.7/32");
        assert_eq!(from("ports_from = []"), "");
    }

    #[test]
    fn mistakes() {
        refused("[services.a] #!!\nports = 80", "has no `command`");
        for (keys, words) in [
            ("command = ['/a']\nunit = 'a'", "can't be combined"),
            ("command = '/a --fast'", "expected a list"),
            ("command = ['/a --fast']", "can't contain a space"),
            ("command = ['-/a']", "not an absolute path"),
            ("command = ['./a']", "not an absolute path"),
            ("command = []", "is empty"),
            ("command = ['/a', \"\\u0000\"]", "U+0000"),
            ("unit = 'slurmd.service'", "slurmyard uses"),
            ("unit = 'a@.service'", "is a template"),
            ("unit = 'a.mount'", "is not a service"),
            ("unit = '/etc/a.service'", "can't contain `/`"),
            ("unit = 'a'\nuser = 'lm'", "only for `command`"),
            ("command = ['/a']\nuser = 'alcie'", "did you mean `alice`?"),
            ("command = ['/a']\nuser = 'lab'", "is a group"),
            (
                "unit = 'a'\nrestart_on = 'licence'",
                "did you mean `license`?",
            ),
            (
                "unit = 'a'\nroles = 'compute'\nrestart_on = 'license'",
                "on no machine",
            ),
            ("unit = 'a'\nports_from = []", "with `ports`"),
            ("unit = 'a'\nhosts = 'lic'", "there is no host"),
        ] {
            let others = "[users.alice]\ngroups = 'lab'\n[files.license]\npath = '/l'\ncontent = ''\nhosts = 'ctl'";
            refused(&format!("{others}\n[services.a]\n{keys} #!!"), words);
        }
    }
}
