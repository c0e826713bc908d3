//! A server for each node, of the launch's first choice. One that fails to be built is deleted again.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use fleet::{Cause, Choice, Intent, Launch};
use serde_json::json;

use super::{BATCH, Nodes, Task, choice_digest};
use crate::cloud::map_bounded;
use crate::openstack::api::{Method, Reason, Reply, Service};
use crate::openstack::labels;
use crate::openstack::server::{Root, Server, ServerSpec};
use crate::openstack::settings::ANY_ZONE;

/// How long a server may be missing from lists after the call that made it.
const UNLISTED: Duration = Duration::from_secs(fleet::STALENESS);
/// Nova may answer with an error of its own to a request that it will never take.
const MAX_UNANSWERED: usize = 4;
/// For a failed server to go. One that stays is left to the fleet.
const CLEARING_SECONDS: u64 = 600;
const STOCKOUTS: [&str; 3] = [
    "No valid host",
    "Exceeded maximum number of retries",
    "Insufficient compute resources",
];

pub fn step(nodes: &Nodes, task: &mut Task, intent: &Intent, launch: &Launch) -> Reply<()> {
    let key = labels::digest(&intent.key, 16);
    // Before the list is asked for, or a server could turn up in between.
    let is_inherited = intent.since < nodes.opened.0 && nodes.opened.1.elapsed() < UNLISTED;
    let is_recent = |node: &&String| {
        task.calls(node)
            .last()
            .is_some_and(|call| call.0.elapsed() < UNLISTED)
    };
    let recent = HashSet::<&String>::from_iter(launch.nodes.iter().filter(is_recent));
    let servers = nodes.servers((labels::INTENT, &key))?;
    let by_node = HashMap::<&str, &Server>::from_iter(
        servers
            .iter()
            .map(|server| (labels::read(server, labels::HOST), server)),
    );
    let tried = launch.choices.get(..1).unwrap_or_default();
    let recipe = nodes.settings.pools.get(&launch.pool);
    let build_seconds = recipe.map_or(0, |recipe| recipe.build_seconds);

    let mut spoiled = HashSet::new();
    for (node, server) in &by_node {
        let first_listed = task
            .listed
            .entry((*node).into())
            .or_insert_with(Instant::now);
        if let Some((cause, why)) = failure_of(server, first_listed.elapsed(), build_seconds) {
            task.fail(cause, why, tried);
            spoiled.insert(*node);
        }
    }
    let is_undone = launch.all_or_none && task.failure.is_some();
    let (mut unwanted, mut missing) = (Vec::new(), Vec::new());
    for node in &launch.nodes {
        let ending = match by_node.get(&**node) {
            Some(server) => {
                let is_building = server.is_starting();
                let is_spoiled = server.is_deleting() || spoiled.contains(&**node);
                if is_undone || is_spoiled || is_building && intent.is_cancelled {
                    task.ended.remove(node);
                    unwanted.push((node, *server));
                    let age = task
                        .listed
                        .get(node)
                        .map_or(0, |since| since.elapsed().as_secs());
                    (age > build_seconds + CLEARING_SECONDS).then_some(false)
                } else {
                    (!is_building).then_some(true)
                }
            }
            None if task.ended.contains_key(node) => None,
            None if task.listed.contains_key(node) => Some(false),
            None if is_inherited || recent.contains(node) => None,
            None if task.calls(node).iter().any(|call| call.1) => Some(false),
            None if intent.is_cancelled || task.failure.is_some() => Some(false),
            None => {
                missing.push(node);
                None
            }
        };
        task.ended
            .extend(ending.map(|is_done| (node.clone(), is_done)));
    }
    clear(nodes, task, &unwanted)?;
    missing.truncate(BATCH);
    match tried {
        _ if missing.is_empty() => {}
        [choice] => make(nodes, task, &key, (&launch.pool, choice), &missing)?,
        _ => task.fail(Cause::Other, "there is no flavor to try".into(), tried),
    }
    Ok(())
}

/// Why a server of this age is of no use.
fn failure_of(server: &Server, age: Duration, build_seconds: u64) -> Option<(Cause, String)> {
    if server.status() == "ERROR" && !server.is_running() {
        let fault = server.fault();
        let is_stockout = STOCKOUTS.iter().any(|words| fault.contains(words));
        return Some((
            if is_stockout {
                Cause::Stockout
            } else {
                Cause::Other
            },
            fault,
        ));
    }
    let is_late = server.is_starting() && age.as_secs() > build_seconds;
    is_late.then(|| {
        (
            Cause::Other,
            format!("Nova did not build the server within {build_seconds} s"),
        )
    })
}

fn clear(nodes: &Nodes, task: &mut Task, unwanted: &[(&String, &Server)]) -> Reply<()> {
    let replies = map_bounded(unwanted, |(_, server)| super::delete::begin(nodes, server));
    let mut trouble = None;
    for ((node, _), reply) in unwanted.iter().zip(replies) {
        match reply {
            Err(error) if error.is_transient() => trouble = Some(error),
            Err(_) => drop(task.ended.insert((*node).clone(), false)),
            Ok(_) => {}
        }
    }
    trouble.map_or(Ok(()), Err)
}

fn make(
    nodes: &Nodes,
    task: &mut Task,
    key: &str,
    (pool, choice): (&str, &Choice),
    missing: &[&String],
) -> Reply<()> {
    let (settings, tried) = (&nodes.settings, std::slice::from_ref(choice));
    let found = nodes.recipe(pool)?.and_then(|(recipe, image)| {
        let flavor = recipe.flavors.get(&choice.machine_type);
        let flavor = flavor
            .ok_or_else(|| format!("{pool} has no flavor {} any more", choice.machine_type))?;
        Ok((recipe, image, flavor))
    });
    let (recipe, image, flavor) = match found {
        Ok(found) => found,
        Err(why) => {
            task.fail(Cause::Other, why, tried);
            return Ok(());
        }
    };
    let chosen = choice_digest(choice);
    let replies = map_bounded(missing, |node| {
        let own = [
            (labels::HOST, &***node),
            (labels::INTENT, key),
            (labels::CHOICE, &chosen),
        ];
        let root = Root {
            hostname: node,
            image: &image,
            script: &settings.script,
            labels: nodes.labels(pool, recipe, &own),
        };
        let mut body = root.new_server(&ServerSpec {
            name: node,
            zone: Some(&*choice.zone).filter(|zone| *zone != ANY_ZONE),
            boot_disk_gib: recipe.boot_disk_gib,
            volumes: &[],
            flavor,
        });
        // A port that Nova makes goes with the server, so none can be left behind.
        body["server"]["networks"] = json!([{"uuid": settings.network}]);
        body["server"]["security_groups"] = json!([{"name": settings.security_group}]);
        nodes
            .api
            .call(Service::Compute, Method::POST, "servers", &body)
    });
    let mut trouble = None;
    for (node, reply) in missing.iter().zip(replies) {
        let Err(error) = reply else {
            task.note_call(node, true);
            continue;
        };
        if error.reason == Reason::Unknown {
            task.note_call(node, false);
        }
        match error.reason {
            Reason::Quota => task.fail(Cause::Quota, error.text, tried),
            _ if error.is_transient() && task.calls(node).len() < MAX_UNANSWERED => {
                trouble = Some(error)
            }
            _ => task.fail(Cause::Other, error.text, tried),
        }
    }
    trouble.map_or(Ok(()), Err)
}
