//! `plan` and `up`, and `rotate` and `restore`, which end in an `up`.
//!
//! A [`proposal`] compares the file with the live cluster, and `plan` shows it. `up` lets the
//! [`guard`] make it safe for jobs, has the machines [`converge`] in order, and [`verify`]s the result.

mod accounts;
mod addresses;
mod adoption;
mod blockers;
mod builds;
mod consent;
mod converge;
mod generated;
mod grid;
mod guard;
mod inventory;
mod joining;
mod losses;
mod lost_state;
mod people;
mod preflight;
mod proposal;
mod publication;
mod reconfiguration;
mod reimage;
mod report;
mod request;
mod risks;
mod rollback;
mod rotation;
mod upgrade;
mod verify;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use host::{Action, Cost};
use spec::Loaded;

pub use losses::{Loss, lines as loss_lines};
pub(crate) use people::Ids;
pub(crate) use publication::cloud_facts;
pub use reimage::reimage;
pub use report::{Deployed, Failure, Plan, PlannedChange, Probe};
pub(crate) use risks::few;
pub use rotation::{Rotatable, rotate};
pub(crate) use verify::probe_job;

use self::converge::Convergence;
use self::proposal::Proposal;
use self::request::Request;
use crate::Context;
use crate::backup::Archive;
use crate::hosts::Hosts;

#[derive(Clone, Copy)]
pub struct UpOptions<'a> {
    /// How long to wait for jobs on nodes that must be empty.
    pub drain_timeout: Duration,
    /// Hostlists, nodesets and roles. With any, other machines are left alone.
    pub limit: &'a [String],
}

/// What `up` would do. Changes nothing.
pub fn plan(context: Context<'_>, loaded: &Loaded, limit: &[String]) -> Result<Plan> {
    let request = Request::new(context, loaded, limit, None)?;
    Ok(Proposal::make(&request, &mut Hosts::default())?.report(context.name))
}

/// Makes the cluster match the file. Machines that fail are in the result, and don't stop the others.
pub fn up(context: Context<'_>, loaded: &Loaded, options: UpOptions<'_>) -> Result<Deployed> {
    deploy(
        Request::new(context, loaded, options.limit, Some("up"))?,
        options,
    )
}

/// An `up` that starts from a backup's secrets, accounting and queue.
pub fn restore(
    context: Context<'_>,
    loaded: &Loaded,
    file: &Path,
    options: UpOptions<'_>,
) -> Result<Deployed> {
    let mut request = Request::new(context, loaded, options.limit, Some("restore"))?;
    request.archive = Some(Archive::open(context, file, &request.supplied)?);
    deploy(request, options)
}

fn deploy(mut request: Request<'_>, options: UpOptions<'_>) -> Result<Deployed> {
    let (context, cluster) = (request.context, &request.loaded.cluster);
    let _lock = context
        .provider
        .lock(request.holder.as_deref().unwrap_or_default())?;
    let mut hosts = Hosts::default();
    let mut proposal = Proposal::agreed(&request, &mut hosts)?;

    let machine_changes = proposal.machines.changes.clone();
    reimage::prepare(&request, &mut hosts, &mut proposal, options)?;
    context
        .provider
        .start(cluster, &proposal.machines, context.console)?;
    request.reimaged.clear();
    let request = &request;
    if machine_changes
        .iter()
        .any(|(_, change)| change.action != Action::Remove)
    {
        proposal = Proposal::agreed(request, &mut hosts)?;
    }
    reimage::give_keys_back(request, &mut hosts, &mut proposal)?;

    let made = machine_changes
        .into_iter()
        .filter(|(_, change)| change.action != Action::Remove || change.cost == Cost::Replace);
    let mut done = Vec::from_iter(made.map(|(name, change)| (Some(name), change)));
    let state = |proposal: &Proposal| proposal.state.clone().context("the control host stopped");
    if proposal.upgrade.is_some() {
        guard::make_upgrade_safe(request, &mut hosts, &mut proposal, options)?;
    }
    if let Some(upgrade) = &proposal.upgrade {
        done = Convergence::new(request, &hosts, &proposal, state(&proposal)?, done)?
            .upgrade(upgrade, options.drain_timeout)?;
        hosts.look_again(|_| true);
        proposal = Proposal::agreed(request, &mut hosts)?;
    }
    guard::make_safe(request, &mut hosts, &mut proposal, options)?;
    Convergence::new(request, &hosts, &proposal, state(&proposal)?, done)?.run()
}
