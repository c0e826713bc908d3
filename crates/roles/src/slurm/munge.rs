//! munge: one key, by which all machines trust each other.

use host::{Desired, File, Secrecy, Service, Stage};

use crate::Secrets;

pub const KEY: &str = "/etc/munge/munge.key";

pub fn add(secrets: &Secrets, out: &mut Desired) {
    let key = File::new(KEY, secrets.get(Secrets::MUNGE));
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
