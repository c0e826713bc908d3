//! Deletes servers, and looks until each is gone.

use fleet::Machine;
use serde_json::Value;

use super::{NodeProgress, Nodes, Task, called, machine_id};
use crate::openstack::api::{self, Method, Reply, Resource, Service, Volume};
use crate::openstack::boot_volume;
use crate::openstack::server::Server;

/// A second call is usual where the cloud deletes softly.
const MAX_CALLS: usize = 4;
const DEADLINE_SECONDS: u64 = 1800;

pub fn step(nodes: &Nodes, task: &mut Task, machines: &[Machine]) -> Reply<()> {
    task.take_turns(machines, |task, machine| {
        let found = nodes.server_of(machine)?;
        let Some(server) = found.filter(|server| machine_id(server) == machine.id) else {
            return Ok(NodeProgress::Done);
        };
        let is_under_way = server.is_deleting() || boot_volume::abandoned_by(&server).is_some();
        let is_given_up = match is_under_way {
            true => task.is_older_than(DEADLINE_SECONDS),
            false => task.calls(&machine.node).len() >= MAX_CALLS,
        };
        if is_given_up {
            let (status, fault) = (server.status(), server.fault());
            return Ok(NodeProgress::Failed(format!(
                "Nova did not delete the server, which is {status}: {fault}"
            )));
        }
        begin(nodes, &server)
    })
}

fn left_volume(nodes: &Nodes, server: &Server) -> Reply<Option<Resource<Volume>>> {
    let Some(id) = boot_volume::abandoned_by(server) else {
        return Ok(None);
    };
    let found = nodes
        .api
        .find(Service::Volume, &format!("volumes/{id}"), "volume")?;
    Ok(found.filter(boot_volume::is_unclaimed))
}

pub fn begin(nodes: &Nodes, server: &Server) -> Reply<NodeProgress> {
    let (service, (method, path, body)) = match (left_volume(nodes, server)?, server.removal()) {
        (Some(volume), _) if boot_volume::is_changing(&volume) => return Ok(NodeProgress::Waits),
        (Some(volume), _) => {
            let path = format!("volumes/{}", volume.id);
            (Service::Volume, (Method::DELETE, path, Value::Null))
        }
        (None, Some(call)) => (Service::Compute, call),
        (None, None) => return Ok(NodeProgress::Waits),
    };
    let reply = api::absent_is_fine(nodes.api.call(service, method, &path, &body));
    called(reply.map(Option::unwrap_or_default))
}
