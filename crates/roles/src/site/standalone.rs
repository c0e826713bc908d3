//! Hosts with no built-in role, which must hold nothing that makes their root the cluster's root.

use host::{Desired, Stage, Step, disk};
use spec::Machine;

use crate::part::Part;
use crate::slurm::munge;
use crate::{Inputs, Secrets, script, shell};

pub(crate) const PART: Part = Part { add, ..Part::EMPTY };

/// The applier removes the key that it wrote, but puts back the one that it found there, which on an adopted host is
/// the same key. A former controller also has the state, with every secret.
fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    if !machine.is_standalone() {
        return;
    }
    let run = |verb| {
        let args = [&[verb, munge::KEY][..], &host::STATE_COPIES].concat();
        shell(script::body(include_str!("remove-secrets.sh")), &args)
    };
    let digest = disk::digest(&inputs.secrets.get(Secrets::MUNGE).0);
    let step = Step {
        env: vec![("KEY_DIGEST".into(), digest)],
        unless: run("check"),
        ..Step::new("removal of the cluster's secrets", run("remove"))
    };
    out.add(Stage::Finish, step);
}

#[cfg(test)]
mod tests {
    use host::Resource;

    use crate::tests::{on_site, server, site};

    #[test]
    fn a_host_with_no_role_has_nothing_of_slurm_and_is_not_trusted() {
        let cluster =
            site("[hosts.lic]\nroles = []\n[shares.home]\npath = '/home'\n[users.u1]\n[rest]");
        for resource in on_site(&cluster, &server(), "lic").iter() {
            let names = match resource {
                Resource::Packages(packages) => packages.names.join(" "),
                Resource::File(file) => file.path.clone(),
                Resource::Enabled(units) => units.join(" "),
                Resource::Step(step) if step.name.contains("user") => step.name.clone(),
                Resource::Mount(_) | Resource::Home(_) => "share".into(),
                _ => continue,
            };
            let names = names.replace("slurmyard", "");
            assert!(
                !["slurm", "munge", "share"]
                    .iter()
                    .any(|word| names.contains(word)),
                "{names}"
            );
        }
        let head = on_site(&cluster, &server(), "head");
        let text = |name| {
            head.files()
                .find(|file| file.path.ends_with(name))
                .unwrap()
                .content
                .text()
        };
        assert_eq!(text("/shosts.equiv"), "head\nn1\nn2\nn3\n");
        let exports = text("/slurmyard.exports");
        assert!(exports.contains("192.0.2.3") && !exports.contains("192.0.2.2"));
    }
}
