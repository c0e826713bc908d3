//! Open OnDemand's definition of the cluster.

use host::{Desired, Stage};
use spec::Machine;
use spec::features::portal::Portal;

use crate::{HEADER, Inputs};

pub fn add(inputs: &Inputs<'_>, portal: &Portal, machine: &Machine<'_>, out: &mut Desired) {
    let (name, login) = (&inputs.cluster.name, machine.address());
    let url = super::settings::entrance(inputs, portal).url;
    // OnDemand links a job only to Grafana, so the portal answers at a dashboard's path.
    let text = format!(
        r#"{HEADER}v2:
  metadata:
    title: "{name}"
    url: "{url}"
  login:
    host: "{login}"
  job:
    adapter: slurm
  custom:
    grafana:
      host: "{url}"
      orgId: 1
      dashboard:
        uid: job
        name: slurmyard
        panels: {{}}
      labels:
        cluster: cluster
        host: node
        jobid: job
"#
    );
    let path = format!("/etc/ood/config/clusters.d/{name}.yml");
    out.add_file(Stage::Base, path, text);
}
