//! Deletes all resources with the cluster's labels, in order, and looks again until nothing is left.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use host::wait::{self, Poll};
use jiff::Timestamp;
use serde_json::Value;

use super::Google;
use super::inventory::{Inventory, Kind};
use super::steps::{self, Request, Step};
use crate::gce::api::{self, Operation, Reason, ResizeRequest, Resource};
use crate::gce::labels::{self, Owner};
use host::Console;

const IN_FLIGHT_DEADLINE: Duration = Duration::from_secs(1200);
const STALENESS: Duration = Duration::from_secs(fleet::STALENESS);
/// Nothing of ours should be making more meanwhile.
const MAX_ROUNDS: usize = 200;
const MAX_SHOWN: usize = 50;

pub fn all(google: &Google, purge: bool, console: &dyn Console) -> Result<()> {
    let mut inventory = Inventory::read(google, true)?;
    let owner = inventory.owner.clone();
    if inventory.found.is_empty() {
        return Ok(());
    }
    console.progress(None, "waiting for operations in flight");
    wait_out(google, &inventory)?;
    let is_listed_by = Instant::now() + unlisted_for(google, &owner)?;
    let (mut gone, mut failures) = (HashSet::new(), BTreeMap::new());
    let mut last_progress = Instant::now();
    for _ in 0..MAX_ROUNDS {
        let is_complete = Instant::now() >= is_listed_by;
        inventory = Inventory::read(google, true)?;
        let mut left = Vec::from_iter(inventory.found.iter().filter(|(kind, resource)| {
            let is_kept =
                *kind == Kind::Disk && !purge && labels::read(resource, labels::KIND) == "data";
            !is_kept && !gone.contains(&identity(resource))
        }));
        if left.is_empty() && is_complete {
            return Ok(());
        }
        left.sort_by_key(|(kind, _)| std::cmp::Reverse(*kind));
        failures.clear();
        for stage in left.chunk_by(|one, next| one.0 == next.0) {
            // Its group would only make it again.
            let is_member =
                |vm: &Resource| matches!(labels::read(vm, labels::ENGINE), "mig" | "queue");
            let waits = |(kind, resource): &&&(Kind, Resource)| {
                *kind == Kind::Vm && is_member(resource) && !failures.is_empty()
            };
            let stage = Vec::from_iter(stage.iter().filter(|resource| !waits(resource)).copied());
            let before = gone.len();
            for ((kind, resource), outcome) in
                stage.iter().zip(delete(google, &owner, &stage, console)?)
            {
                match outcome {
                    Ok(()) => drop(gone.insert(identity(resource))),
                    Err(why) => {
                        drop(failures.insert(format!("the {} {}", kind.noun(), resource.name), why))
                    }
                }
            }
            if gone.len() > before {
                last_progress = Instant::now();
                // They take their members and their disks along, so the list has changed.
                if stage.first().is_some_and(|(kind, _)| *kind >= Kind::Vm) {
                    break;
                }
            }
        }
        if !failures.is_empty() && last_progress.elapsed() > STALENESS {
            break;
        }
        if !failures.is_empty() || left.is_empty() {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    let lines = failures
        .iter()
        .take(MAX_SHOWN)
        .map(|(what, why)| format!("\n  {what}: {why}"));
    let more = failures
        .len()
        .checked_sub(MAX_SHOWN + 1)
        .map(|hidden| format!("\n  and {} more", hidden + 1));
    bail!(
        "some of {} is left in {}; `slurmyard down` tries again:{}",
        google.name,
        google.gce.project,
        lines.chain(more).collect::<String>()
    )
}

fn identity(resource: &Resource) -> String {
    format!("{} {}", resource.path(), resource.id)
}

/// All are begun before any is waited for.
fn delete(
    google: &Google,
    owner: &Owner,
    stage: &[&(Kind, Resource)],
    console: &dyn Console,
) -> Result<Vec<Result<(), String>>> {
    if let Some((kind, _)) = stage.first() {
        console.progress(
            None,
            &format!("deleting: {} ({})", kind.noun(), stage.len()),
        );
    }
    let round = host::random::hex(8)?;
    let begun = api::map_bounded(stage, |(kind, resource)| {
        let step = Step::new(*kind, resource.path(), Request::Delete);
        if *kind == Kind::Group && labels::read(resource, labels::ENGINE) == "queue" {
            cancel_requests(google, owner, &step.work.path);
        }
        let begun = step.begin(google, &owner.request_id(&[&round, &step.work.path]));
        (step.the_subject(), begun)
    });
    Ok(api::map_bounded(
        &begun,
        |(subject, begun)| match steps::finish(google, subject, begun.clone()) {
            Ok(Err(error)) if error.reason != Reason::Missing => Err(error.text),
            Ok(_) => Ok(()),
            Err(error) => Err(format!("{error:#}")),
        },
    ))
}

/// If a resize request stays, Google refuses to delete its group, and says why.
fn cancel_requests(google: &Google, owner: &Owner, group: &str) {
    let collection = format!("{group}/resizeRequests");
    let requests: Vec<ResizeRequest> = google
        .api
        .list(&collection, "", ResizeRequest::FIELDS)
        .unwrap_or_default();
    for request in requests
        .iter()
        .filter(|request| request.state == "ACCEPTED")
    {
        let path = format!("{collection}/{}", request.name);
        let _ = Step::new(Kind::Group, &path, Request::Call("cancel", Value::Null))
            .attempt(google, owner);
    }
}

fn wait_out(google: &Google, inventory: &Inventory) -> Result<()> {
    let zones = inventory.zones.iter().map(|zone| format!("zones/{zone}"));
    let scopes =
        Vec::from_iter(zones.chain([format!("regions/{}", google.gce.region), "global".into()]));
    wait::until("operations in flight", IN_FLIGHT_DEADLINE, || {
        for scope in &scopes {
            let path = format!("projects/{}/{scope}/operations", google.gce.project);
            let running: Vec<Operation> =
                google
                    .api
                    .list(&path, "status != DONE", Operation::FIELDS)?;
            let makes = |operation: &&Operation| {
                inventory.owner.began(operation) && operation.operation_type != "delete"
            };
            if let Some(operation) = running.iter().find(makes) {
                std::thread::sleep(Duration::from_millis(200));
                return Ok(Poll::Pending(operation.name.clone()));
            }
        }
        Ok(Poll::Ready(()))
    })
}

/// How much longer the VMs of the latest bulk insert may be missing from lists.
fn unlisted_for(google: &Google, owner: &Owner) -> Result<Duration> {
    let path = format!(
        "projects/{}/regions/{}/operations",
        google.gce.project, owner.region
    );
    let inserts: Vec<Operation> =
        google
            .api
            .list(&path, "operationType = \"bulkInsert\"", Operation::FIELDS)?;
    let ends = inserts.iter().filter(|insert| owner.began(insert));
    let latest = ends
        .filter_map(|insert| insert.end_time.parse::<Timestamp>().ok())
        .max();
    let age = latest.map_or(i64::MAX, |end| {
        Timestamp::now().as_second() - end.as_second()
    });
    Ok(STALENESS.saturating_sub(Duration::from_secs(age.try_into().unwrap_or(0))))
}
