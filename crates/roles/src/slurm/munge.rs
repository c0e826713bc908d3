//! munge: the shared key and the daemon that authenticate Slurm's messages.

use host::{Desired, File, Service, Stage};
use spec::{Cluster, Machine};

use crate::part::Part;
use crate::{Inputs, Secrets};

pub const KEY: &str = "/etc/munge/munge.key";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

fn add(inputs: &Inputs<'_>, _: &Machine<'_>, out: &mut Desired) {
    let key = File::private(KEY, inputs.secrets.get(Secrets::MUNGE));
    out.add(Stage::Base, key.owned_by("munge", "munge"));
    let service = Service::exclusive("munge").restart_on([KEY]);
    out.add(Stage::Base, service);
}
