//! Carries out the plan for the hosts.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use host::Cost;
use spec::Cluster;

use super::boot::Start;
use super::steps::{self, Step};
use super::{PlanInputs, Project, hosts, quota};
use crate::MachinePlan;
use crate::cloud::steps::leaving_hosts;
use host::Console;

/// Returns the hosts whose start-up script must be awaited.
pub fn hosts(
    project: &Project,
    cluster: &Cluster,
    plan: &MachinePlan,
    console: &dyn Console,
) -> Result<Vec<String>> {
    let start = Start {
        public_key: &project.operator.public_key()?,
        root: &host::random::hex(4)?,
        replaced: &plan.replaced(),
    };
    let mut inputs = project.inputs(cluster)?;
    let first = due(&inputs, &start)?;
    if first.is_empty() {
        return Ok(Vec::new());
    }
    for step in &first {
        let replaces = step
            .change
            .as_ref()
            .is_some_and(|change| change.cost == Cost::Replace);
        ensure!(
            !replaces || start.replaced.contains(&&*step.machine),
            "{} has changed since it was planned; run `slurmyard up` again",
            step.machine
        );
    }
    let short = quota::shortfalls(
        &project.api,
        first.iter().flat_map(|step| step.work.needs.clone()),
    )?;
    ensure!(
        short.is_empty(),
        "the project's quota is too small for the hosts: {}; ask the cloud's operator to raise it",
        short.join("; ")
    );
    let owner = inputs.inventory.owner.clone();
    steps::take(project, None, console, |inventory| {
        ensure!(
            inventory.owner == owner,
            "the cluster was deleted and created again since this plan; run `slurmyard up` again"
        );
        inputs.inventory = inventory;
        due(&inputs, &start)
    })?;
    project.operator.forget_logins();

    let touched = first.iter().map(|step| &step.machine);
    let touched =
        touched.filter(|name| project.has_guests() && inputs.cloud.hosts.contains_key(*name));
    Ok(BTreeSet::from_iter(touched).into_iter().cloned().collect())
}

/// All but the plain removal of hosts, which waits until they are drained.
fn due(inputs: &PlanInputs<'_>, start: &Start<'_>) -> Result<Vec<Step>> {
    let mut steps = hosts::steps(inputs, start)?;
    let later = leaving_hosts(&steps);
    steps.retain(|step| !later.contains(&step.machine));
    Ok(steps)
}
