//! Removes all that has the cluster's mark, in order, and looks again until nothing is left.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use host::Action;
use serde_json::{Value, json};

use super::steps::{self, Deed, Stage, Step};
use super::survey::{Kind, Survey};
use super::{Project, boot, credential, ground};
use crate::common::text;
use crate::openstack::api::{Method, Service};
use host::Console;

pub fn all(project: &Project, purge: bool, console: &dyn Console) -> Result<()> {
    let survey = Survey::take(project)?;
    if survey.found.is_empty() {
        return Ok(());
    }
    // First, so that a controller which could not be told to stop makes nothing more.
    let revoked = credential::revoke(project, &survey.owner, None);
    let user = project.api.identity()?.user;
    let makers = survey
        .of_all_hosts(Kind::Server)
        .map(|it| text(&it["user_id"]));
    for other in BTreeSet::from_iter(makers.filter(|it| !it.is_empty() && *it != user)) {
        console.note(&format!(
            "the user {other} made hosts, and only they can delete their key pair and application credential named {}*",
            survey.owner.prefix()
        ));
    }
    let removed = steps::take(project, Stage::Retire, console, |survey| {
        Ok(removal(&survey, purge))
    });
    let name = &project.name;
    removed.with_context(|| format!("some of {name} is left, and `slurmyard down` tries again"))?;
    revoked.with_context(|| {
        format!("{name} is removed, but its controller's credential is not revoked")
    })
}

fn removal(survey: &Survey, purge: bool) -> Vec<Step> {
    // While anything else is left to tell the cluster's id, which is in their names.
    let mut steps = Vec::from_iter(survey.key_pairs.iter().map(|name| {
        let call = (Method::DELETE, format!("os-keypairs/{name}"), Value::Null);
        let deed = Deed::call("delete", Service::Compute, call);
        Step::new(
            Stage::Retire,
            Action::Remove,
            format!("key pair {name}"),
            deed,
        )
    }));
    for (kind, it) in &survey.found {
        let delete = |stage| Step::delete(stage, *kind, it);
        let is_changing = matches!(
            text(&it["status"]),
            "creating" | "extending" | "detaching" | "deleting"
        );
        steps.push(match kind {
            Kind::Server => boot::retirement(survey, it, !purge && boot::has_data(survey, it)),
            Kind::FloatingIp => delete(Stage::Hide),
            Kind::Port => delete(Stage::Unplug),
            Kind::Router | Kind::Subnet => delete(Stage::DropSubnet),
            Kind::Network | Kind::Group => delete(Stage::DropGround),
            Kind::Volume if !purge => continue,
            Kind::Volume if is_changing => Step::wait(Stage::DropGround, *kind, it),
            Kind::Volume => delete(Stage::DropGround),
        });
    }
    for router in survey.all(Kind::Router) {
        for subnet in survey
            .all(Kind::Subnet)
            .filter(|it| ground::is_routed(survey, router, it))
        {
            let call = (
                Method::PUT,
                "/remove_router_interface",
                json!({"subnet_id": subnet["id"]}),
            );
            steps.push(Step::on(
                Stage::Unroute,
                Kind::Router,
                router,
                "disconnect",
                call,
            ));
        }
    }
    steps
}
