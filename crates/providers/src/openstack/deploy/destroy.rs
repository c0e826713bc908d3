//! Deletes all resources with the cluster's labels, in order, and looks again until nothing is left.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use host::Action;
use serde_json::{Value, json};

use super::inventory::{Inventory, Kind};
use super::steps::{self, Operation, Stage, Step};
use super::{Project, boot, credential, network};

use crate::openstack::api::{Method, Service};
use host::Console;

pub fn all(project: &Project, purge: bool, console: &dyn Console) -> Result<()> {
    let inventory = Inventory::read(project)?;
    if inventory.found.is_empty() && inventory.servers.is_empty() {
        return Ok(());
    }
    // First, so that a controller which could not be told to stop makes nothing more.
    let revoked = credential::revoke(project, &inventory.owner, None);
    let user = project.api.identity()?.user;
    let makers = inventory.host_servers().map(|server| &*server.user_id);
    for other in BTreeSet::from_iter(makers.filter(|maker| !maker.is_empty() && *maker != user)) {
        console.note(&format!(
            "the user {other} made hosts, and only they can delete their key pair and application credential named {}*",
            inventory.owner.prefix()
        ));
    }
    let removed = steps::take(project, Some(Stage::DeleteServers), console, |inventory| {
        Ok(removal(&inventory, purge))
    });
    let name = &project.name;
    removed.with_context(|| format!("some of {name} is left, and `slurmyard down` tries again"))?;
    revoked.with_context(|| {
        format!("{name} is removed, but its controller's credential is not revoked")
    })
}

fn removal(inventory: &Inventory, purge: bool) -> Vec<Step> {
    // While anything else is left to tell the cluster's id, which is in their names.
    let mut steps = Vec::from_iter(inventory.key_pairs.iter().map(|name| {
        let call = (Method::DELETE, format!("os-keypairs/{name}"), Value::Null);
        let operation = Operation::call("delete", Service::Compute, call);
        Step::new(
            Stage::DeleteServers,
            Action::Remove,
            format!("key pair {name}"),
            operation,
        )
    }));
    for server in &inventory.servers {
        let keeps_data = !purge && boot::has_data(inventory, server);
        steps.push(boot::deletion(inventory, server, keeps_data));
    }
    for (kind, resource) in &inventory.found {
        let delete = |stage| Step::delete(stage, *kind, resource);
        let is_changing = matches!(
            &*resource.status,
            "creating" | "extending" | "detaching" | "deleting"
        );
        steps.push(match kind {
            Kind::Server => continue,
            Kind::FloatingIp => delete(Stage::DeleteFloatingIps),
            Kind::Port => delete(Stage::DeletePorts),
            Kind::Router | Kind::Subnet => delete(Stage::DeleteSubnet),
            Kind::Network | Kind::Group => delete(Stage::DeletePrerequisites),
            Kind::Volume if !purge => continue,
            Kind::Volume if is_changing => Step::wait(Stage::DeletePrerequisites, *kind, resource),
            Kind::Volume => delete(Stage::DeletePrerequisites),
        });
    }
    for router in inventory.all(Kind::Router) {
        for subnet in inventory
            .all(Kind::Subnet)
            .filter(|subnet| network::is_routed(inventory, &router.id, &subnet.id))
        {
            let call = (
                Method::PUT,
                "/remove_router_interface",
                json!({"subnet_id": subnet.id}),
            );
            steps.push(Step::on(
                Stage::DetachRouter,
                Kind::Router,
                router,
                "disconnect",
                call,
            ));
        }
    }
    steps
}
