//! Carries out the plans for the hosts and for the nodes.

use std::time::Duration;

use anyhow::{Result, ensure};
use host::wait::{self, Poll};
use host::{Action, Cost};
use spec::Cluster;

use super::layout::Layout;
use super::steps::{self, Deed, Step};
use super::survey::{self, Kind, Survey};
use super::{Google, hosts, locked, login, preflight};
use crate::MachinePlan;
use crate::gce::api::{Reason, Refusal, text};
use crate::gce::mark;
use host::Console;

const LISTED_DEADLINE: Duration = Duration::from_secs(300);

pub fn hosts(
    google: &Google,
    cluster: &Cluster,
    plan: &MachinePlan,
    console: &dyn Console,
) -> Result<()> {
    let mut scene = google.scene(cluster)?;
    if scene.gce.hosts.is_empty() {
        return match scene.survey.found.is_empty() {
            true => preflight::hosts(google, &scene, &[], console),
            false => Ok(()),
        };
    }
    let (key, owner) = (
        login::public_key(&google.places)?,
        scene.survey.owner.clone(),
    );
    let replaced = plan
        .changes
        .iter()
        .filter(|(_, it)| it.cost == Cost::Replace);
    let replaced = replaced.filter_map(|(name, _)| scene.survey.of_host(Kind::Vm, name));
    scene.outworn = replaced.map(|vm| vm["id"].clone()).collect();
    let mut all = hosts::steps(&scene, &key)?;
    let is_plain_removal = |it: &Step| {
        (it.change.as_ref())
            .is_some_and(|it| it.action == Action::Remove && it.cost != Cost::Replace)
    };
    let later = Vec::from_iter(
        all.iter()
            .filter(|it| is_plain_removal(it))
            .map(|it| it.machine.clone()),
    );
    all.retain(|it| !later.contains(&it.machine));
    for step in all.iter().filter(|it| matches!(it.deed, Deed::Delete)) {
        let was_agreed = plan
            .changes
            .iter()
            .any(|(name, it)| *name == step.machine && it.cost == Cost::Replace);
        ensure!(
            was_agreed,
            "{} has changed since it was planned; run `slurmyard up` again",
            step.machine
        );
    }
    if !all.is_empty() {
        preflight::hosts(google, &scene, &all, console)?;
    }
    let mut touched = Vec::from_iter(all.iter().map(|it| it.machine.clone()));
    touched.extend(hosts::booting(&scene).into_iter().map(|(name, _)| name));
    // A VM is given the very address that Google chooses, so that comes first.
    let is_ground = |it: &Step| it.kind != Kind::Vm && !matches!(it.deed, Deed::Delete);
    let ground = Vec::from_iter(all.extract_if(.., |it| is_ground(it)));
    if !ground.is_empty() {
        steps::take(google, &owner, ground, console)?;
        all = settle(
            google,
            &mut scene,
            &key,
            "the network and the disks",
            &is_ground,
        )?;
        all.retain(|it| !later.contains(&it.machine));
    }
    steps::take(google, &owner, all, console)?;
    locked(&google.logins).clear();
    settle(google, &mut scene, &key, "the hosts", &|it| {
        !later.contains(&it.machine)
    })?;

    wait::until("the hosts to run", LISTED_DEADLINE, || {
        let vms = survey::hosts(google)?;
        let mut staying = vms
            .iter()
            .filter(|vm| scene.gce.hosts.contains_key(mark::read(vm, mark::HOST)));
        let Some(vm) = staying.find(|vm| vm["status"] != "RUNNING") else {
            return Ok(Poll::Ready(()));
        };
        std::thread::sleep(Duration::from_millis(200));
        Ok(Poll::Pending(format!(
            "{} is {}",
            text(&vm["name"]),
            text(&vm["status"])
        )))
    })?;

    // An emulator's VMs may be no more than entries in a list.
    let are_real = google.rehearsal.is_some() || scene.gce.endpoint.is_none();
    let changed = scene
        .gce
        .hosts
        .keys()
        .filter(|name| are_real && touched.contains(name));
    let waits = host::parallel::map(changed, |name| {
        console.progress(Some(name), "waiting for its start-up script");
        let ready = login::after_change(google, name);
        console.finished(name);
        ready
    });
    waits.into_iter().collect()
}

/// Waits until Google's lists show that such steps were taken, and returns the rest.
fn settle(
    google: &Google,
    scene: &mut super::Scene<'_>,
    key: &str,
    what: &str,
    was_taken: &dyn Fn(&Step) -> bool,
) -> Result<Vec<Step>> {
    wait::until(what, LISTED_DEADLINE, || {
        let steps = hosts::steps(scene, key)?;
        let Some(step) = steps.iter().find(|it| was_taken(it)) else {
            return Ok(Poll::Ready(steps));
        };
        let why = format!("{} is not as it should be", step.subject());
        std::thread::sleep(Duration::from_millis(200));
        scene.survey = Survey::take(google, false)?;
        Ok(Poll::Pending(why))
    })
}

pub fn fleet(google: &Google, layout: &Layout, console: &dyn Console) -> Result<()> {
    let (survey, owner) = (Survey::take(google, false)?, &layout.settings.owner);
    ensure!(
        survey.owner == *owner,
        "the cluster was made anew meanwhile; run `slurmyard up` again"
    );
    let all = layout.steps(&survey)?;
    if all.is_empty() {
        return Ok(());
    }
    preflight::nodes(google, owner, &layout.demand, &all, console)?;
    let has_stand_ins = |step: &Step, refusal: &Refusal| {
        let is_new = matches!(step.deed, Deed::Insert(_));
        is_new && refusal.reason == Reason::Invalid && !layout.stand_ins(&step.path).is_empty()
    };
    for (step, refusal) in steps::take_unless(google, owner, all, console, &has_stand_ins)? {
        let subject = step.subject();
        console.note(&format!(
            "Google refused {subject} ({refusal}), so each machine type gets a group of its own"
        ));
        steps::take(google, owner, layout.stand_ins(&step.path), console)?;
    }
    Ok(())
}

pub fn tidy(google: &Google, layout: &Layout, console: &dyn Console) -> Result<()> {
    let nodes = super::survey::nodes(google, &layout.settings.owner)?;
    let spare = layout.tidying(&Survey::take(google, false)?, &nodes);
    let is_in_use = |_: &Step, refusal: &Refusal| refusal.reason == Reason::InUse;
    steps::take_unless(google, &layout.settings.owner, spare, console, &is_in_use).map(drop)
}
