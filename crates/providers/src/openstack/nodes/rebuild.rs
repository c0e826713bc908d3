//! Reinstalls servers from their image. Each server keeps its hypervisor or its bare metal, and its address.

use std::collections::{BTreeSet, HashMap};

use fleet::{Intent, Machine};
use serde_json::json;

use super::{NodeProgress, Nodes, Task, called, machine_id};
use crate::openstack::api::{Reason, Reply};
use crate::openstack::labels;
use crate::openstack::server::{self, Root};

const MAX_CALLS: usize = 4;

pub fn step(nodes: &Nodes, task: &mut Task, intent: &Intent, machines: &[Machine]) -> Reply<()> {
    let root = labels::digest(&intent.key, 8);
    let mut recipes = HashMap::new();
    for pool in BTreeSet::from_iter(machines.iter().map(|machine| &machine.pool)) {
        recipes.insert(pool, nodes.recipe(pool)?);
    }
    task.take_turns(machines, |task, machine| {
        let failed = |why: &str| Ok(NodeProgress::Failed(why.into()));
        let Some(server) = nodes.server_of(machine)? else {
            return failed("the node's server is gone");
        };
        let (status, is_begun) = (server.status(), labels::read(&server, labels::ROOT) == root);
        let allowed = nodes
            .settings
            .pools
            .get(&machine.pool)
            .map_or(0, |recipe| recipe.build_seconds);
        let is_busy = server.task().is_some() || server.is_starting();
        match status {
            "ERROR" if is_begun && !is_busy => return failed(&server.fault()),
            _ if is_begun && !is_busy && !server.has_its_image() => {
                return failed("Nova kept the server's old root disk");
            }
            "ACTIVE" if is_begun && !is_busy => return Ok(NodeProgress::Done),
            _ if task.is_older_than(allowed)
                || task.calls(&machine.node).len() >= MAX_CALLS && !is_busy =>
            {
                return failed(&format!(
                    "the server is {status}, and was not rebuilt in time"
                ));
            }
            _ if is_busy => return Ok(NodeProgress::Waits),
            // One that was stopped stays so.
            _ if is_begun => {
                return called(server::act(
                    &nodes.api,
                    &machine.handle,
                    &json!({"os-start": null}),
                ));
            }
            _ => {}
        }
        if machine_id(&server) != machine.id || !nodes.machine(&server).can_rebuild {
            return failed("the server can't be rebuilt, because more than its image has changed");
        }
        let (recipe, image) = match recipes.get(&machine.pool) {
            Some(Ok(found)) => found,
            Some(Err(why)) => return failed(why),
            None => return Ok(NodeProgress::Waits),
        };
        let kept = [labels::HOST, labels::INTENT, labels::CHOICE]
            .map(|key| (key, labels::read(&server, key)));
        let body = Root {
            hostname: &machine.node,
            script: &nodes.settings.script,
            labels: nodes.labels(
                &machine.pool,
                recipe,
                &[&kept[..], &[(labels::ROOT, &root)]].concat(),
            ),
            image,
        };
        match server::act(&nodes.api, &machine.handle, &body.rebuild()) {
            // An earlier call, which got no answer, has arrived after all.
            Err(busy)
                if busy.reason == Reason::Conflict
                    && busy.text.contains("rebuild")
                    && !busy.text.contains("locked") =>
            {
                Ok(NodeProgress::Called(false))
            }
            reply => called(reply),
        }
    })
}
