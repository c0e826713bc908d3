//! `plan` and `up`, and `restore`, `reimage` and `rotate`, which end in an `up`.
//!
//! 1. [`observe`] asks the provider, the machines and Slurm, and gives one plain [`observed::Observed`].
//! 2. [`mod@plan`] decides, with no I/O, what changes, what is drained or lost, and what to ask or refuse.
//! 3. [`apply`] carries the plan out, and plans again after each step that changes what can be observed.

mod apply;
mod limit;
mod observe;
mod observed;
mod patch_hosts;
mod plan;
mod reimage;
mod report;
mod request;
mod rotate;

use std::path::Path;

use anyhow::Result;
use spec::Loaded;

pub(crate) use apply::probe_job;
pub(crate) use observe::cloud_facts;

pub(crate) use patch_hosts::patch_hosts;

pub use observed::Failure;
pub use plan::{Loss, loss_lines};
pub use reimage::reimage;
pub use report::{Deployed, PlanReport as Plan, PlannedChange, Probe};
pub use request::UpOptions;
pub use rotate::{Rotatable, rotate};

use self::request::Request;
use crate::Context;
use crate::backup::Archive;
use crate::hosts::Hosts;

/// What `up` would do. Changes nothing.
pub fn plan(context: Context<'_>, loaded: &Loaded, limit: &[String]) -> Result<Plan> {
    let request = Request::new(context, loaded, limit, None)?;
    let observed = observe::observe(&request, &mut Hosts::default())?;
    let plan = plan::plan(loaded, &request.limit, &observed)?;
    Ok(Plan::of(&loaded.cluster, &observed, &plan))
}

/// Makes the cluster match the file. Machines that fail are in the result, and don't stop the others.
pub fn up(context: Context<'_>, loaded: &Loaded, options: UpOptions<'_>) -> Result<Deployed> {
    apply::run(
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
    apply::run(request, options)
}
