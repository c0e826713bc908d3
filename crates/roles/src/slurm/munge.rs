//! munge: the shared key and the daemon that authenticate Slurm's messages.

use host::{Desired, File, Secrecy, Service, Stage};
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
    let key = File::new(KEY, inputs.secrets.get(Secrets::MUNGE));
    out.add(
        Stage::Base,
        key.mode(0o600)
            .owned_by("munge", "munge")
            .secret(Secrecy::Whole),
    );
    let service = Service {
        restart_on: vec![KEY.into()],
        ..Service::exclusive("munge")
    };
    out.add(Stage::Base, service);
}
