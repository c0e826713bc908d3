//! Removes all that has the cluster's mark, in order, and looks again until nothing is left.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use host::wait::{self, Poll};
use jiff::Timestamp;
use serde_json::Value;

use super::Google;
use super::steps::{self, Deed, Step};
use super::survey::{Kind, Survey};
use crate::gce::api::{self, Reason, text};
use crate::gce::mark::{self, Owner};
use host::Console;

const IN_FLIGHT_DEADLINE: Duration = Duration::from_secs(1200);
const STALENESS: Duration = Duration::from_secs(fleet::STALENESS);
/// Nothing of ours should be making more meanwhile.
const MOST_ROUNDS: usize = 200;
const MOST_SHOWN: usize = 50;

pub fn all(google: &Google, purge: bool, console: &dyn Console) -> Result<()> {
    let mut survey = Survey::take(google, true)?;
    let owner = survey.owner.clone();
    if survey.found.is_empty() {
        return Ok(());
    }
    console.progress(None, "waiting for operations in flight");
    wait_out(google, &survey)?;
    let is_listed_by = Instant::now() + unlisted_for(google, &owner)?;
    let (mut gone, mut failures) = (HashSet::new(), BTreeMap::new());
    let mut last_progress = Instant::now();
    for _ in 0..MOST_ROUNDS {
        let is_complete = Instant::now() >= is_listed_by;
        survey = Survey::take(google, true)?;
        let mut left = Vec::from_iter(survey.found.iter().filter(|(kind, it)| {
            let is_kept = *kind == Kind::Disk && !purge && mark::read(it, mark::KIND) == "data";
            !is_kept && !gone.contains(&identity(it))
        }));
        if left.is_empty() && is_complete {
            return Ok(());
        }
        left.sort_by_key(|(kind, _)| std::cmp::Reverse(*kind));
        failures.clear();
        for stage in left.chunk_by(|one, next| one.0 == next.0) {
            // Its group would only make it again.
            let is_member = |it: &Value| matches!(mark::read(it, mark::ENGINE), "mig" | "queue");
            let waits = |(kind, it): &&&(Kind, Value)| {
                *kind == Kind::Vm && is_member(it) && !failures.is_empty()
            };
            let stage = Vec::from_iter(stage.iter().filter(|it| !waits(it)).copied());
            let before = gone.len();
            for ((kind, it), outcome) in stage.iter().zip(delete(google, &owner, &stage, console)?)
            {
                match outcome {
                    Ok(()) => drop(gone.insert(identity(it))),
                    Err(why) => drop(
                        failures.insert(format!("the {} {}", kind.noun(), text(&it["name"])), why),
                    ),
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
        .take(MOST_SHOWN)
        .map(|(what, why)| format!("\n  {what}: {why}"));
    let more = failures
        .len()
        .checked_sub(MOST_SHOWN + 1)
        .map(|it| format!("\n  and {} more", it + 1));
    bail!(
        "some of {} is left in {}; `slurmyard down` tries again:{}",
        google.name,
        google.gce.project,
        lines.chain(more).collect::<String>()
    )
}

fn identity(resource: &Value) -> String {
    format!("{} {}", resource["selfLink"], resource["id"])
}

/// All are begun before any is waited for.
fn delete(
    google: &Google,
    owner: &Owner,
    stage: &[&(Kind, Value)],
    console: &dyn Console,
) -> Result<Vec<Result<(), String>>> {
    if let Some((kind, _)) = stage.first() {
        console.progress(
            None,
            &format!("deleting: {} ({})", kind.noun(), stage.len()),
        );
    }
    let round = host::random::hex(8)?;
    let begun = api::a_few_at_once(stage, |(kind, it)| {
        let step = Step::on(*kind, it, Deed::Delete);
        if *kind == Kind::Group && mark::read(it, mark::ENGINE) == "queue" {
            cancel_requests(google, owner, &step.path);
        }
        let begun = step.begin(google, &owner.request_id(&[&round, &step.path]));
        (step.subject(), begun)
    });
    Ok(api::a_few_at_once(
        &begun,
        |(subject, begun)| match steps::finish(google, subject, begun.clone()) {
            Ok(Err(refusal)) if refusal.reason != Reason::Missing => Err(refusal.text),
            Ok(_) => Ok(()),
            Err(error) => Err(format!("{error:#}")),
        },
    ))
}

/// If one stays, Google refuses to delete its group, and says why.
fn cancel_requests(google: &Google, owner: &Owner, group: &str) {
    let collection = format!("{group}/resizeRequests");
    let requests = google
        .api
        .list(&collection, "", "name,state")
        .unwrap_or_default();
    for request in requests.iter().filter(|it| it["state"] == "ACCEPTED") {
        let path = format!("{collection}/{}", text(&request["name"]));
        let _ =
            Step::new(Kind::Group, &path, Deed::Call("cancel", Value::Null)).attempt(google, owner);
    }
}

fn wait_out(google: &Google, survey: &Survey) -> Result<()> {
    let zones = survey.zones.iter().map(|zone| format!("zones/{zone}"));
    let scopes =
        Vec::from_iter(zones.chain([format!("regions/{}", google.gce.region), "global".into()]));
    wait::until("operations in flight", IN_FLIGHT_DEADLINE, || {
        for scope in &scopes {
            let path = format!("projects/{}/{scope}/operations", google.gce.project);
            let running = google.api.list(
                &path,
                "status != DONE",
                "name,operationType,clientOperationId",
            )?;
            let makes = |it: &&Value| survey.owner.began(it) && it["operationType"] != "delete";
            if let Some(operation) = running.iter().find(makes) {
                std::thread::sleep(Duration::from_millis(200));
                return Ok(Poll::Pending(text(&operation["name"]).into()));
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
    let inserts = google.api.list(
        &path,
        "operationType = \"bulkInsert\"",
        "endTime,clientOperationId",
    )?;
    let ends = inserts.iter().filter(|it| owner.began(it));
    let latest = ends
        .filter_map(|it| text(&it["endTime"]).parse::<Timestamp>().ok())
        .max();
    let age = latest.map_or(i64::MAX, |it| Timestamp::now().as_second() - it.as_second());
    Ok(STALENESS.saturating_sub(Duration::from_secs(age.try_into().unwrap_or(0))))
}
