//! Carries out the plans for the hosts and for the nodes.

use std::time::Duration;

use anyhow::{Result, ensure};
use host::wait::{self, Poll};

use spec::Cluster;

use super::inventory::{self, Inventory, Kind};
use super::layout::Layout;
use super::steps::{self, Request, Step};
use super::{Google, hosts, preflight};
use crate::MachinePlan;
use crate::cloud::steps::leaving_hosts;
use crate::gce::api::{ApiError, Reason};
use crate::gce::labels;
use host::Console;

const LISTED_DEADLINE: Duration = Duration::from_secs(300);

/// Returns the hosts whose start-up script must be awaited.
pub fn hosts(
    google: &Google,
    cluster: &Cluster,
    plan: &MachinePlan,
    console: &dyn Console,
) -> Result<Vec<String>> {
    let mut inputs = google.inputs(cluster)?;
    if inputs.gce.hosts.is_empty() {
        if inputs.inventory.found.is_empty() {
            preflight::hosts(google, &inputs, &[], console)?;
        }
        return Ok(Vec::new());
    }
    let (key, owner) = (
        google.operator.public_key()?,
        inputs.inventory.owner.clone(),
    );
    let replaced = plan.replaced();
    let vms = replaced.iter().filter_map(|name| inputs.inventory.vm(name));
    inputs.to_replace = vms.map(|vm| vm.id.clone()).collect();
    let mut all = hosts::steps(&inputs, &key)?;
    let later = leaving_hosts(&all);
    all.retain(|step| !later.contains(&step.machine));
    for step in all
        .iter()
        .filter(|step| matches!(step.work.request, Request::Delete))
    {
        ensure!(
            replaced.contains(&&*step.machine),
            "{} has changed since it was planned; run `slurmyard up` again",
            step.machine
        );
    }
    if !all.is_empty() {
        preflight::hosts(google, &inputs, &all, console)?;
    }
    let mut touched = Vec::from_iter(all.iter().map(|step| step.machine.clone()));
    touched.extend(hosts::booting(&inputs).into_iter().map(|(name, _)| name));
    // A VM is given the very address that Google chooses, so that comes first.
    let is_prerequisite =
        |step: &Step| step.work.kind != Kind::Vm && !matches!(step.work.request, Request::Delete);
    let prerequisites = Vec::from_iter(all.extract_if(.., |step| is_prerequisite(step)));
    if !prerequisites.is_empty() {
        steps::take(google, &owner, prerequisites, console)?;
        all = settle(
            google,
            &mut inputs,
            &key,
            "the network and the disks",
            &is_prerequisite,
        )?;
        all.retain(|step| !later.contains(&step.machine));
    }
    steps::take(google, &owner, all, console)?;
    google.operator.forget_logins();
    settle(google, &mut inputs, &key, "the hosts", &|step| {
        !later.contains(&step.machine)
    })?;

    wait::until("the hosts to run", LISTED_DEADLINE, || {
        let vms = inventory::hosts(google)?;
        let mut staying = vms.iter().filter(|vm| {
            inputs
                .gce
                .hosts
                .contains_key(labels::read(vm, labels::HOST))
        });
        let Some(vm) = staying.find(|vm| !vm.is_running()) else {
            return Ok(Poll::Ready(()));
        };
        std::thread::sleep(Duration::from_millis(200));
        Ok(Poll::Pending(format!("{} is {}", vm.name, vm.status)))
    })?;

    // An emulator's VMs may be no more than entries in a list.
    let are_real = google.rehearsal.is_some() || inputs.gce.endpoint.is_none();
    let changed = inputs
        .gce
        .hosts
        .keys()
        .filter(|name| are_real && touched.contains(name));
    Ok(changed.cloned().collect())
}

/// Waits until Google's lists show that such steps were taken, and returns the rest.
fn settle(
    google: &Google,
    inputs: &mut super::PlanInputs<'_>,
    key: &str,
    what: &str,
    was_taken: &dyn Fn(&Step) -> bool,
) -> Result<Vec<Step>> {
    wait::until(what, LISTED_DEADLINE, || {
        let steps = hosts::steps(inputs, key)?;
        let Some(step) = steps.iter().find(|step| was_taken(step)) else {
            return Ok(Poll::Ready(steps));
        };
        let why = format!(
            "Google's lists don't show the change to {} yet",
            step.the_subject()
        );
        std::thread::sleep(Duration::from_millis(200));
        inputs.inventory = Inventory::read(google, false)?;
        Ok(Poll::Pending(why))
    })
}

pub fn fleet(google: &Google, layout: &Layout, console: &dyn Console) -> Result<()> {
    let (inventory, owner) = (Inventory::read(google, false)?, &layout.settings.owner);
    ensure!(
        inventory.owner == *owner,
        "the cluster was deleted and created again since this plan; run `slurmyard up` again"
    );
    let all = layout.steps(&inventory)?;
    if all.is_empty() {
        return Ok(());
    }
    preflight::nodes(google, owner, &layout.demand, &all, console)?;
    let has_stand_ins = |step: &Step, error: &ApiError| {
        let is_new = matches!(step.work.request, Request::Insert(_));
        is_new && error.reason == Reason::Invalid && !layout.stand_ins(&step.work.path).is_empty()
    };
    for (step, error) in steps::take_unless(google, owner, all, console, &has_stand_ins)? {
        let subject = step.the_subject();
        console.note(&format!(
            "Google refused {subject} ({error}), so each machine type gets a group of its own"
        ));
        steps::take(google, owner, layout.stand_ins(&step.work.path), console)?;
    }
    Ok(())
}

pub fn tidy(google: &Google, layout: &Layout, console: &dyn Console) -> Result<()> {
    let nodes = super::inventory::nodes(google, &layout.settings.owner)?;
    let spare = layout.tidying(&Inventory::read(google, false)?, &nodes);
    let is_in_use = |_: &Step, error: &ApiError| error.reason == Reason::Conflict;
    steps::take_unless(google, &layout.settings.owner, spare, console, &is_in_use).map(drop)
}
