//! `reimage`: reinstalls hosts from their image, keeping their data and SSH host keys.

use anyhow::{Result, ensure};
use host::BadRequest;
use spec::{Loaded, Role};

use super::apply;
use super::report::Deployed;
use super::request::{Request, UpOptions};
use crate::Context;

/// An `up` in which these hosts are reinstalled. Without `servers`, none may run slurmctld or slurmdbd.
pub fn reimage(
    context: Context<'_>,
    loaded: &Loaded,
    names: &[String],
    servers: bool,
    options: UpOptions<'_>,
) -> Result<Deployed> {
    let (cluster, mut reimaged) = (&loaded.cluster, Vec::new());
    for list in names {
        let names = slurm::hostlist::expand(list, spec::MAX_NODES);
        reimaged.extend(names.map_err(|error| BadRequest(format!("{list:?}: {error}")))?);
    }
    ensure!(
        !reimaged.is_empty(),
        BadRequest("name a host to reimage".into())
    );
    for name in &reimaged {
        let machine = cluster.machines().find(|machine| machine.name == name);
        let refusal = match machine {
            None => format!("{name:?} is not a host of this cluster"),
            Some(machine) if machine.host.is_none() => format!(
                "{name} is a node, which Slurm reimages once its jobs have ended: `scontrol reboot ASAP reason=reimage {name}`"
            ),
            Some(_) if context.provider.borrows_machines() => format!(
                "{name} is the site's own machine: reinstall it, then run `slurmyard up`, or for the controller `slurmyard restore`"
            ),
            Some(machine)
                if !servers && (machine.has(Role::Control) || machine.has(Role::Accounting)) =>
            {
                format!(
                    "{name} runs slurmctld or slurmdbd, which would be down during the reinstall; pass --controller to accept that"
                )
            }
            Some(_) => continue,
        };
        return Err(BadRequest(refusal).into());
    }
    let mut request = Request::new(context, loaded, options.limit, Some("reimage"))?;
    request.reimaged = reimaged;
    apply::run(request, options)
}
