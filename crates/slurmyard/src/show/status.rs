//! Formats the output of `status` and `explain`.

use deploy::{Explanation, Health, HostStatus, NodeStatus, Status};

use crate::console::harmless;

pub fn status(status: &Status) -> String {
    let Status {
        cluster,
        generation,
        ..
    } = status;
    let mut text = match (status.state, &status.data) {
        (Health::Down, _) if !status.problems.is_empty() => {
            return format!("{cluster} is down, but {}.", status.problems.join(", and "));
        }
        (Health::Down, None) => {
            return format!("{cluster} is down, and has no data. `slurmyard up` creates it.");
        }
        (Health::Down, Some(data)) => {
            return format!(
                "{cluster} is down. Its data is in {}. `slurmyard up` brings it back.",
                data.display()
            );
        }
        (Health::Up, _) => format!("{cluster} is up, at generation {generation}."),
        // The cluster's state could not be read.
        (Health::Degraded, _) if *generation == 0 => format!("{cluster} is degraded."),
        (Health::Degraded, _) => format!("{cluster} is degraded, at generation {generation}."),
    };
    if let Some((running, waiting)) = status.running_jobs.zip(status.waiting_jobs) {
        text += &format!(" Jobs: {running} running, {waiting} waiting.");
    }
    text += "\n";
    for problem in &status.problems {
        text += &format!("  {problem}\n");
    }

    text += &table(
        ["HOST", "ROLES", "STATE", "SERVICES"],
        status.hosts.iter().map(host_row).collect(),
    );
    let alike = |one: &NodeStatus, next: &NodeStatus| {
        node_row(std::slice::from_ref(one))[1..] == node_row(std::slice::from_ref(next))[1..]
    };
    let header = ["NODES", "NODESET", "STATE", "CPUS USED", "MEMORY", "REASON"];
    text += &match status.nodesets.is_empty() {
        true => table(header, status.nodes.chunk_by(alike).map(node_row).collect()),
        false => super::grid::status(status),
    };
    let services = deploy::site_services::grouped(&status.services).into_iter();
    let services = services.map(|(service, machines)| {
        let unit = service.unit.clone().unwrap_or("?".into());
        [service.name.clone(), machines, service.state.clone(), unit]
    });
    text += &table(["SERVICE", "MACHINES", "STATE", "UNIT"], services.collect());

    let windows = status.maintenance.as_deref().unwrap_or_default();
    text += &crate::commands::maintenance::table(windows, &tools::maintenance::Clock::here());

    if !status.behind.is_empty() {
        text += &format!("\n{}", crate::commands::rollout::behind(&status.behind));
    }
    if let Some(spending) = &status.spending {
        let budget = spending
            .budget
            .map(|budget| format!(" of {budget:.2}"))
            .unwrap_or_default();
        text += &format!(
            "\nSpent in {}, by your prices: {:.2}{budget}\n",
            spending.month, spending.total
        );
        text.extend(
            spending
                .by_account
                .iter()
                .map(|(account, amount)| format!("  {account}: {amount:.2}\n")),
        );
        for what in &spending.unpriced {
            text += &format!("  not counted: {what}\n");
        }
    }
    if let Some((address, port)) = status.ssh.as_ref().and_then(|ssh| ssh.rsplit_once(':')) {
        text += &format!("\nUsers with `ssh_keys` log in with: ssh -p {port} USER@{address}\n");
    }
    if !status.limitations.is_empty() {
        text += "\nUnlike in production:\n";
        text.extend(
            status
                .limitations
                .iter()
                .map(|limitation| format!("  {}: {}\n", limitation.what, limitation.why)),
        );
    }
    harmless(&text)
}

pub fn explanation(explanation: &Explanation) -> String {
    let mut text = format!(
        "{} of {} is {}. {}\n",
        explanation.node, explanation.nodeset, explanation.state, explanation.why
    );
    if !explanation.jobs.is_empty() {
        text += &format!("Jobs: {}\n", explanation.jobs.join(", "));
    }
    if let Some(machine) = &explanation.fleet.machine {
        let address = machine.address.as_deref().unwrap_or("no address");
        let agent = if explanation.fleet.agent.is_some() {
            "answers"
        } else {
            "is silent"
        };
        text += &format!(
            "Machine {}: {}, at {address}. Its agent {agent}.\n",
            machine.id, machine.choice
        );
    }
    text += &table(
        ["TIME", "EVENT"],
        explanation
            .history
            .iter()
            .map(|event| [event.time.clone(), event.text.replace('\n', " ")])
            .collect(),
    );
    if let Some(console) = &explanation.console {
        text += &format!(
            "\nThe console of its last failed machine ends:{}\n",
            host::command::last_lines(console)
        );
    }
    harmless(&text)
}

fn host_row(host: &HostStatus) -> [String; 4] {
    let service = |(name, state): (&String, &String)| match state.as_str() {
        "active" => name.clone(),
        _ => format!("{name}({state})"),
    };
    let services: Vec<String> = host.services.iter().map(service).collect();
    [
        host.name.clone(),
        if host.roles.is_empty() {
            "-".into()
        } else {
            host.roles.join(",")
        },
        host.state.into(),
        services.join(" "),
    ]
}

/// A single row for nodes that are alike.
fn node_row(nodes: &[NodeStatus]) -> [String; 6] {
    let Some(node) = nodes.first() else {
        return Default::default();
    };
    let names: Vec<&String> = nodes.iter().map(|node| &node.name).collect();
    let unknown = || "?".to_owned();
    [
        slurm::hostlist::short_list(&names),
        node.nodeset.clone(),
        node.state.clone(),
        node.allocated_cpus
            .zip(node.cpus)
            .map_or_else(unknown, |(used, all)| format!("{used}/{all}")),
        node.memory_mib
            .map_or_else(unknown, |mib| format!("{mib} MiB")),
        node.reason.clone().unwrap_or_default().replace('\n', " "),
    ]
}

pub fn table<const N: usize>(header: [&str; N], mut rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, header.map(String::from));
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    format!("\n{}", rows.iter().map(line).collect::<String>())
}
