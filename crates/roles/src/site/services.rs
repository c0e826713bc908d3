//! The site's own services: their users, their units, and the scripts that check them.

use host::command::quoted;
use host::{Check, Desired, File, Resource, Service, Stage, Step};
use spec::features::services::Service as SiteService;
use spec::{Cluster, Machine};

use crate::part::Part;
use crate::resources::{system_user, unit_file};
use crate::{Inputs, script, shell};

/// Holds a `check-service.sh` for each of the machine's services, under the service's name.
pub const CHECKS: &str = "/etc/slurmyard/services";

pub(crate) const USERS: Part = Part {
    add: add_users,
    ..Part::EMPTY
};

pub(crate) const UNITS: Part = Part {
    add: add_units,
    ..Part::EMPTY
};

fn services<'c>(
    cluster: &'c Cluster,
    machine: &Machine<'_>,
) -> impl Iterator<Item = &'c SiteService> {
    (cluster.services.iter()).filter(|service| service.on.matches(machine))
}

fn add_users(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    let mut users =
        Vec::from_iter(services(cluster, machine).filter_map(|service| service.user.as_ref()));
    users.retain(|name| !cluster.users.iter().any(|user| user.name == **name));
    users.sort();
    users.dedup();
    for user in users {
        // The user outlives the service, so that no later user gets the uid and with it the service's data.
        let step = Step {
            undo: Vec::new(),
            ..system_user(user, "userdel")
        };
        out.add(Stage::Base, step);
    }
}

fn add_units(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    for service in services(inputs.cluster, machine) {
        let files = service
            .files(inputs.cluster)
            .filter(|file| file.on.matches(machine));
        let mut restart_on = Vec::from_iter(files.map(|file| file.path.clone()));
        let is_ours = !service.command.is_empty();
        if is_ours {
            let unit = unit_file(&format!("{}.service", service.unit), &unit(service));
            restart_on.push(unit.path.clone());
            out.add(Stage::Base, unit);
        }
        let check = format!("{CHECKS}/{}", service.name);
        out.add(
            Stage::Base,
            File::new(&check, check_script(service)).mode(0o700),
        );

        // Another part may run the same unit, such as sshd.
        let same = (out.resources.iter_mut()).find_map(|(_, resource)| match resource {
            Resource::Service(other) if other.name == service.unit => Some(other),
            _ => None,
        });
        if let Some(same) = same {
            same.restart_on.extend(restart_on);
            continue;
        }
        let started = Service {
            restart_on,
            is_exclusive: is_ours,
            // The pause catches a program that exits as soon as it has started.
            ready: Some(Check {
                argv: shell(r#"sleep 1; exec "$1" >/dev/null"#, &[&check]),
                timeout: service.start_timeout,
            }),
            ..Service::new(&service.unit)
        };
        // In the last stage, so that a service that fails never holds Slurm up or rolls it back.
        out.add(Stage::Finish, started);
    }
}

fn unit(service: &SiteService) -> String {
    let SiteService { name, unit, .. } = service;
    let command = Vec::from_iter(service.command.iter().map(|word| exec_word(word))).join(" ");
    let user = service.user.as_deref().unwrap_or("root");
    format!(
        "[Unit]\nDescription=The site's service {name}\nWants=network-online.target\n\
         After=network-online.target remote-fs.target nss-user-lookup.target\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=exec\nExecStart={command}\nUser={user}\nStateDirectory={unit}\n\
         WorkingDirectory=/var/lib/{unit}\nRestart=always\nRestartSec=5\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    )
}

/// One word of `ExecStart=`, in which systemd expands nothing.
fn exec_word(word: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '%' | '$' => format!("{c}{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(word.chars().map(escape)))
}

fn check_script(service: &SiteService) -> String {
    // The service's user may be able to change the program, so root must not run it.
    let user = service
        .user
        .as_deref()
        .filter(|_| !service.check.is_empty());
    let as_user = user
        .into_iter()
        .flat_map(|user| ["runuser", "--user", user, "--"]);
    let words = as_user.chain(service.check.iter().map(String::as_str));
    let check = Vec::from_iter(words.map(quoted)).join(" ");
    let values = [("@UNIT@", &*quoted(&service.unit)), ("@CHECK@", &check)];
    script::program(&script::fill(include_str!("check-service.sh"), &values))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{on_site, server, site};

    #[test]
    fn a_service_restarts_for_its_unit_and_for_its_files_on_that_machine() {
        let cluster = site(
            "[services.a]\ncommand = ['/a']\nrestart_on = ['all', 'nodes']\n\
             [services.keys]\nunit = 'ssh.service'\nrestart_on = 'all'\n\
             [files.all]\npath = '/all'\ncontent = ''\n\
             [files.nodes]\npath = '/nodes'\ncontent = ''\nroles = 'compute'",
        );
        let restart_on = |machine, unit| {
            let desired = on_site(&cluster, &server(), machine);
            let units = desired.services().filter(|service| service.name == unit);
            Vec::from_iter(units.map(|service| service.restart_on.join(" ")))
        };
        let unit = "/etc/systemd/system/site-a.service";
        assert_eq!(restart_on("head", "site-a"), [format!("/all {unit}")]);
        assert_eq!(restart_on("n1", "site-a"), [format!("/all /nodes {unit}")]);
        assert_eq!(restart_on("n1", "ssh"), ["/all"]);
    }

    #[test]
    fn systemd_expands_nothing_in_an_argument() {
        assert_eq!(
            exec_word("a \"b\" \\ %h $X\n"),
            r#""a \"b\" \\ %%h $$X\x0a""#
        );
    }
}
