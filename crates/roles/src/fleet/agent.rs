//! The node agent, and the script that starts it on a new machine.

use host::{Desired, File, Service, Stage};
use proto::agent::{AgentConfig, Notice};
use proto::paths::SANDBOX_NOTICE;
use spec::{Machine, Nodeset};

use crate::part::parts;
use crate::resources::{settings_file, unit_file};
use crate::{Inputs, Secrets, script};

const AGENT: &str = "slurmyard-agent";

pub fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, set: &Nodeset, out: &mut Desired) {
    let mut files =
        Vec::from_iter(parts(inputs.cluster).flat_map(|part| (part.agent_files)(inputs, machine)));
    match set.elastic {
        Some(_) => files.extend(agent_files(inputs)),
        None => files.extend((!files.is_empty()).then(agent_unit)),
    }
    let service = Service {
        is_applier: true,
        ..Service::exclusive(AGENT)
    };
    if !files.is_empty() {
        out.add_all(Stage::Base, files);
        out.add(Stage::Clients, service);
    }
}

fn agent_files(inputs: &Inputs<'_>) -> [File; 3] {
    let metadata = inputs
        .platform
        .cloud
        .as_ref()
        .and_then(|cloud| cloud.metadata);
    let config = AgentConfig {
        controllers: inputs.controllers(),
        is_of_grid: !inputs.cluster.has_slurm(),
        notice: metadata.map_or(Notice::File(SANDBOX_NOTICE.into()), |(address, port)| {
            Notice::Gce(address, port)
        }),
    };
    [
        File::new(
            proto::CA_CERTIFICATE,
            inputs.secrets.get(Secrets::CA_CERTIFICATE),
        ),
        settings_file(proto::AGENT_CONFIG, &config),
        agent_unit(),
    ]
}

fn agent_unit() -> File {
    // The agent stops before Slurm does, so that a job which is ended by a shutdown is requeued, and not taken as done.
    let text = format!(
        "[Unit]\nDescription=slurmyard's node agent\nAfter=network.target munge.service slurmd.service slurmstepd.scope\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart={0} internal agent\nExecStop={0} internal evacuate\nTimeoutStopSec=20\nRestart=always\nRestartSec=1\n\
         Environment=MALLOC_ARENA_MAX=1\n\n[Install]\nWantedBy=multi-user.target\n",
        host::BINARY
    );
    unit_file(&format!("{AGENT}.service"), &text)
}

/// What a new machine runs as root. The script holds no secret: the agent gets those after joining.
pub fn startup_script(inputs: &Inputs<'_>) -> String {
    let write = |file: File| {
        let (path, text) = (&file.path, file.content.text());
        format!(
            "[ -s {path} ] || cat >{path} <<'END'\n{}\nEND\n",
            text.trim_end()
        )
    };
    let files = agent_files(inputs).map(write).concat();
    let mut controllers = inputs.controllers();
    for ipv6 in controllers
        .iter_mut()
        .filter(|address| address.contains(':'))
    {
        *ipv6 = format!("'[{ipv6}]'");
    }
    let values = [
        ("$CONTROLLERS", &*controllers.join(" ")),
        ("@CA@", proto::CA_CERTIFICATE),
        ("@PORT@", &proto::PORT.to_string()),
        ("@NAME@", proto::DAEMON_NAME),
        ("@AGENT@", AGENT),
        ("@FILES@\n", &files),
    ];
    script::program(&script::fill(include_str!("install-agent.sh"), &values))
}
