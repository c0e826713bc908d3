//! The demand API's settings, for a grid: a cluster without Slurm, whose own scheduler asks for machines.

use host::File;
use proto::demand::{Kind, SETTINGS, Settings};
use spec::features::grid::TOKEN;
use spec::{Cluster, Nodeset};

use crate::part::{Generated, Part};
use crate::resources::private_settings;
use crate::{Hardware, Inputs};

pub(crate) const PART: Part = Part {
    applies_to: |cluster| !cluster.has_slurm(),
    daemon_files,
    secrets,
    ..Part::EMPTY
};

fn daemon_files(inputs: &Inputs<'_>) -> Vec<File> {
    let (cluster, control) = (inputs.cluster, inputs.cluster.control_host());
    let kind = |set: &Nodeset| {
        let hardware = Hardware::of(set, (inputs.facts)(set.nodes.first()?));
        let kind = Kind {
            cpus: hardware.cpus(),
            memory_mib: hardware.memory_mib,
            gpus: hardware.gpus().map_or(0, |(_, count)| count),
            is_ready_when_running: cluster
                .grid
                .as_ref()?
                .ready_when_running
                .contains(&set.name),
        };
        Some((set.name.clone(), kind))
    };
    let settings = Settings {
        token: inputs.secrets.get(TOKEN).text().into(),
        names: crate::words([control, inputs.address(control), "localhost", "127.0.0.1"]),
        nodesets: cluster.nodesets.iter().filter_map(kind).collect(),
    };
    vec![private_settings(SETTINGS, &settings)]
}

fn secrets(_: &Cluster) -> Vec<(String, Generated)> {
    vec![(TOKEN.into(), Generated::Token)]
}
