//! Carries out the plan for the hosts.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use host::{Action, Cost, Subject};
use spec::Cluster;

use super::boot::Start;
use super::steps::{self, Stage, Step};
use super::{Project, Scene, hosts, login, quota};
use crate::MachinePlan;
use crate::common::{locked, operator};
use host::Console;

pub fn hosts(
    project: &Project,
    cluster: &Cluster,
    plan: &MachinePlan,
    console: &dyn Console,
) -> Result<()> {
    let agreed = plan
        .changes
        .iter()
        .filter(|(_, it)| it.cost == Cost::Replace);
    let start = Start {
        public_key: &operator::public_key(&project.folder()?)?,
        root: &host::random::hex(4)?,
        replaced: &Vec::from_iter(agreed.map(|(name, _)| name.as_str())),
    };
    let mut scene = project.scene(cluster)?;
    let first = due(&scene, &start)?;
    if first.is_empty() {
        return Ok(());
    }
    for step in &first {
        let replaces = step
            .change
            .as_ref()
            .is_some_and(|it| it.cost == Cost::Replace);
        ensure!(
            !replaces || start.replaced.contains(&&*step.machine),
            "{} has changed since it was planned; run `slurmyard up` again",
            step.machine
        );
    }
    let short = quota::shortfalls(&project.api, first.iter().flat_map(|it| it.needs.clone()))?;
    ensure!(
        short.is_empty(),
        "the project's quota is too small for the hosts: {}",
        short.join("; ")
    );
    let owner = scene.survey.owner.clone();
    steps::take(project, Stage::Boot, console, |survey| {
        ensure!(
            survey.owner == owner,
            "the cluster was made anew meanwhile; run `slurmyard up` again"
        );
        scene.survey = survey;
        due(&scene, &start)
    })?;
    locked(&project.logins).clear();

    let touched = first.iter().map(|it| &it.machine);
    let touched =
        touched.filter(|name| project.has_guests() && scene.cloud.hosts.contains_key(*name));
    let waits = host::parallel::map(BTreeSet::from_iter(touched), |name| {
        console.progress(Some(name), "waiting for its start-up script");
        let ready = login::when_ready(project, name).and_then(|it| it.grow_disks(name));
        console.finished(name);
        ready
    });
    waits.into_iter().collect()
}

/// All but the plain removal of hosts, which waits until they are drained.
fn due(scene: &Scene<'_>, start: &Start<'_>) -> Result<Vec<Step>> {
    let mut steps = hosts::steps(scene, start)?;
    let is_plain_removal = |it: &&Step| {
        let change = it
            .change
            .as_ref()
            .filter(|it| it.subject == Subject::Machine);
        change.is_some_and(|it| it.action == Action::Remove && it.cost != Cost::Replace)
    };
    let later = Vec::from_iter(
        steps
            .iter()
            .filter(is_plain_removal)
            .map(|it| it.machine.clone()),
    );
    steps.retain(|it| !later.contains(&it.machine));
    Ok(steps)
}
