//! Time sync by chrony. The controller follows the site's servers, and the rest follow the controller.

use std::net::IpAddr;
use std::time::Duration;

use host::{Desired, Service, Stage, Step};
use spec::features::time::TimeSync;
use spec::{Machine, Role};

use crate::part::Part;
use crate::resources::shell_step;
use crate::{HEADER, Inputs, Limitation, script, shell};

/// Beside the host's own, under a name that chrony's AppArmor profile allows.
const CONF: &str = "/etc/chrony.slurmyard.conf";

pub(crate) const PART: Part = Part {
    add,
    limitations,
    ..Part::EMPTY
};

/// Comes before the packages, since installing chrony starts the daemon, which would ask a public pool.
pub(crate) fn prepare(
    inputs: &Inputs<'_>,
    machine: &Machine<'_>,
    apt_options: &[String],
    out: &mut Desired,
) {
    let Some(time) = &inputs.cluster.time else {
        return;
    };
    let (condition, option) = match inputs.is_container(machine.name) {
        true => ("[Unit]\nConditionCapability=\n\n", " -x"),
        false => ("", ""),
    };
    let start = format!("ExecStart=\nExecStart=!/usr/sbin/chronyd -f {CONF}{option}\n");
    out.add_file(Stage::Prerequisites, CONF, conf(inputs, time, machine));
    out.add_file(
        Stage::Prerequisites,
        drop_in(inputs, machine),
        format!("{HEADER}{condition}[Service]\nType=forking\n{start}"),
    );
    if inputs.os(machine.name).pick(true, false) {
        out.add(Stage::Prerequisites, remove_timesyncd(apt_options));
    }
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let Some(time) = &inputs.cluster.time else {
        return;
    };
    // As late as munge allows, so that the controller's clock is right by then.
    let stage = match machine {
        _ if is_source(inputs, machine) => Stage::Prerequisites,
        _ if machine.has(Role::Accounting) => Stage::Accounting,
        _ if machine.has(Role::Control) => Stage::Control,
        _ => Stage::Clients,
    };
    out.add_packages(stage, ["chrony"]);
    let service =
        Service::new(unit(inputs, machine)).restart_on([CONF.into(), drop_in(inputs, machine)]);
    out.add(stage, service);
    if inputs.is_container(machine.name) {
        return;
    }
    if !is_source(inputs, machine) {
        // The accounting host does not wait for the controller's packages.
        let seconds = if stage == Stage::Accounting { 900 } else { 90 };
        out.add(stage, follow_controller(inputs, seconds));
    } else if !time.servers.is_empty() {
        // If no server answers, the controller's own clock will do.
        let step = Step {
            inputs: time.servers.join(" ").into(),
            ..shell_step(
                "first try of the time servers",
                "chronyc waitsync 15 1 0 1 || true",
                &[],
            )
        };
        out.add(stage, step);
    }
}

fn limitations(inputs: &Inputs<'_>) -> Vec<Limitation> {
    let mut machines = inputs
        .cluster
        .time
        .iter()
        .flat_map(|_| inputs.cluster.machines());
    let container = machines.find(|machine| inputs.is_container(machine.name));
    Vec::from_iter(container.map(|machine| {
        Limitation::new(
            "chrony runs but does not set the clock",
            format!("{} is a container, and has its host's clock", machine.name),
        )
    }))
}

fn is_source(inputs: &Inputs<'_>, machine: &Machine<'_>) -> bool {
    machine.name == inputs.cluster.control_host()
}

fn unit(inputs: &Inputs<'_>, machine: &Machine<'_>) -> &'static str {
    inputs.os(machine.name).pick("chrony", "chronyd")
}

fn drop_in(inputs: &Inputs<'_>, machine: &Machine<'_>) -> String {
    let unit = unit(inputs, machine);
    format!("/etc/systemd/system/{unit}.service.d/50-slurmyard.conf")
}

fn conf(inputs: &Inputs<'_>, time: &TimeSync, machine: &Machine<'_>) -> String {
    let drift = inputs.os(machine.name).pick("chrony.drift", "drift");
    // Slewing away an error that munge refuses would take an hour or more, so it may step at any time.
    let mut conf = format!("{HEADER}driftfile /var/lib/chrony/{drift}\nmakestep 1 -1\n");
    if !inputs.is_container(machine.name) {
        conf += "rtcsync\n";
    }
    conf.extend(
        time.servers
            .iter()
            .map(|server| format!("server {server} iburst\n")),
    );
    if !is_source(inputs, machine) {
        // Agreeing with the controller matters more than being right.
        let controller = inputs.address(inputs.cluster.control_host());
        return conf + &format!("server {controller} iburst minpoll 0 maxpoll 6 prefer trust\n");
    }
    // A machine that has never been reached has only a name, which may not resolve.
    let clients = inputs.cluster.machines().filter(|client| {
        let is_known = inputs.address(client.name).parse::<IpAddr>().is_ok();
        client.name != machine.name && (is_known || client.internal_address().is_some())
    });
    conf += "local stratum 10\n";
    conf.extend(
        inputs
            .cloud_networks()
            .iter()
            .map(|range| format!("allow {range}\n")),
    );
    conf.extend(clients.map(|client| format!("allow {}\n", inputs.address(client.name))));
    conf
}

fn follow_controller(inputs: &Inputs<'_>, seconds: u64) -> Step {
    let script = script::body(include_str!("wait-for-clock.sh"));
    let args = [inputs.cluster.control_host(), &(seconds / 10).to_string()];
    Step {
        unless: shell("chronyc waitsync 1 1", &[]),
        timeout: Duration::from_secs(seconds + 60),
        ..shell_step("sync of the clock", script, &args)
    }
}

/// Debian's family allows one time daemon, and our installs never remove a package.
fn remove_timesyncd(apt_options: &[String]) -> Step {
    let is_absent =
        r#"[ "$(dpkg-query -Wf '${db:Status-Status}' systemd-timesyncd)" != installed ]"#;
    let options: Vec<&str> = apt_options.iter().map(String::as_str).collect();
    let with_apt = |source| shell(script::body(source), &options);
    Step {
        unless: shell(is_absent, &[]),
        undo: with_apt(include_str!("restore-timesyncd.sh")),
        timeout: Duration::from_secs(1800),
        ..Step::new(
            "replacement of systemd-timesyncd by chrony",
            with_apt(include_str!("replace-timesyncd.sh")),
        )
    }
}

#[cfg(test)]
mod tests {
    use host::{Facts, Resource};

    use super::*;
    use crate::tests::{on_site, server, site, text_of};

    fn place(desired: &Desired, name: &str) -> Option<usize> {
        desired.iter().position(|resource| match resource {
            Resource::Step(step) => step.name == name,
            Resource::Service(service) => service.name == name,
            Resource::File(file) => file.path == name,
            Resource::Packages(_) => name == "packages",
            _ => false,
        })
    }

    #[test]
    fn nodes_have_the_controllers_time_before_slurmd_starts() {
        let cluster = site("[time]\nservers = 'ntp.example'");
        let [head, node] = ["head", "n1"].map(|name| on_site(&cluster, &server(), name));
        assert!(
            text_of(&head, CONF)
                .contains("server ntp.example iburst\nlocal stratum 10\nallow 192.0.2.2\n")
        );
        assert!(text_of(&node, CONF).contains("server 192.0.2.1 "));
        let order = [CONF, "packages", "chrony", "sync of the clock", "slurmd"];
        assert!(order.map(|name| place(&node, name).unwrap()).is_sorted());
        assert!(text_of(&node, "chrony.service.d/50-slurmyard.conf").ends_with(".conf\n"));
    }

    #[test]
    fn a_container_leaves_the_clock_alone() {
        let facts = Facts {
            is_container: true,
            os: "rocky-9".into(),
            ..server()
        };
        let node = on_site(&site("[time]"), &facts, "n1");
        assert!(text_of(&node, "chronyd.service.d/50-slurmyard.conf").ends_with(" -x\n"));
        assert_eq!(place(&node, "sync of the clock"), None);
    }
}
