//! munge: the shared key and the daemon that authenticate Slurm's messages.

use host::{Desired, File, Service, Stage};
use spec::{Cluster, Machine, Role};

use crate::part::Part;
use crate::resources::unit_file;
use crate::{Inputs, LARGE_CLUSTER, Secrets};

pub const KEY: &str = "/etc/munge/munge.key";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if machine.is_standalone() {
        return;
    }
    let key = File::private(KEY, inputs.secrets.get(Secrets::MUNGE));
    out.add(Stage::Base, key.owned_by("munge", "munge"));
    let mut service = Service::exclusive("munge").restart_on([KEY]);
    // Every message to slurmctld and slurmdbd passes through munged, which has two threads by default.
    let is_server = machine.has(Role::Control) || machine.has(Role::Accounting);
    if is_server && inputs.cluster.most_nodes() >= LARGE_CLUSTER {
        let command =
            "[Service]\nExecStart=\nExecStart=/usr/sbin/munged --num-threads=10 $OPTIONS\n";
        let drop_in = unit_file("munge.service.d/50-slurmyard.conf", command);
        service = service.restart_on([&drop_in.path]);
        out.add(Stage::Base, drop_in);
    }
    out.add(Stage::Base, service);
}
