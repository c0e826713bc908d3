//! The cluster's nodes: its VMs, and its groups' members, which may have none.

use std::collections::HashMap;

use fleet::{Choice, Machine, MachineState};

use super::Project;
use super::members::{self, Member};
use crate::gce::api::{self, Instance, InstanceGroup, Reply, Resource, ResourceStatus};
use crate::gce::labels;

const FIELDS: &str = "id,name,status,machineType,labels,networkInterfaces/networkIP,\
    scheduling(provisioningModel,onHostMaintenance),\
    resourceStatus(physicalHost,physicalHostTopology,upcomingMaintenance/maintenanceStatus)";
const GROUP_FIELDS: &str = "id,name,selfLink,description,targetSize,status/isStable";

pub fn machines(project: &Project) -> Reply<Vec<Machine>> {
    let id = &project.settings.owner.id;
    let filter = labels::filter(&[(labels::ID, id), (labels::KIND, "node")]);
    let in_zone = |zone: &String| -> Reply<_> {
        let (mut machines, mut has_members) = (Vec::new(), false);
        let path = project.in_zone(zone, "instances");
        project.api.each(&path, &filter, FIELDS, |vm: Instance| {
            if labels::read(&vm, labels::ID) == id && labels::read(&vm, labels::KIND) == "node" {
                has_members |= labels::read(&vm, labels::ENGINE) != "bulk";
                machines.push(judged(project, of_vm(zone, &vm)));
            }
        })?;
        Ok((machines, has_members))
    };
    let mut recipes = project.settings.pools.values();
    let (mut machines, mut has_groups) =
        (Vec::new(), recipes.any(|recipe| !recipe.shards.is_empty()));
    for zone in host::parallel::map(&project.settings.zones, in_zone) {
        let (more, has_members) = zone?;
        machines.extend(more);
        has_groups |= has_members;
    }
    if has_groups {
        add_members(project, &mut machines)?;
    }
    Ok(machines)
}

fn judged(project: &Project, mut machine: Machine) -> Machine {
    let recipe = project.settings.pools.get(&machine.pool);
    if recipe.is_some_and(|recipe| !recipe.choices.contains(&machine.choice)) {
        machine.template = crate::dropped_template(&machine.template, &machine.choice);
    }
    machine
}

fn add_members(project: &Project, machines: &mut Vec<Machine>) -> Reply<()> {
    let path = project.in_region("instanceGroupManagers");
    let mut groups: Vec<Resource<InstanceGroup>> = project.api.list(&path, "", GROUP_FIELDS)?;
    groups.retain(|group| {
        let is_empty = group.details.target_size == 0 && group.details.status.is_stable;
        labels::read(group, labels::ID) == project.settings.owner.id && !is_empty
    });
    let lists = api::map_bounded(&groups, |group| members::of(project, &group.name));
    let places = machines.iter().enumerate();
    let places: HashMap<_, _> = places
        .map(|(place, machine)| ((machine.node.clone(), machine.choice.zone.clone()), place))
        .collect();
    for (group, members) in groups.iter().zip(lists) {
        let (pool, is_queue) = (
            labels::read(group, labels::POOL),
            labels::read(group, labels::ENGINE) == "queue",
        );
        for (name, member) in members? {
            let vm = places.get(&(name.clone(), member.zone.clone()));
            if let Some(machine) = vm.and_then(|place| machines.get_mut(*place)) {
                join(machine, group, &member, true);
            // A queued member is still only a request, and has no time to boot in yet.
            } else if !(is_queue && member.action == "CREATING") {
                let shape = project
                    .settings
                    .pools
                    .get(pool)
                    .map(|recipe| recipe.shape.clone());
                let mut machine = Machine {
                    id: member.id.clone(),
                    node: name,
                    pool: pool.into(),
                    template: shape.unwrap_or_default(),
                    ..Machine::default()
                };
                machine.choice.zone.clone_from(&member.zone);
                join(&mut machine, group, &member, false);
                machines.push(machine);
            }
        }
    }
    Ok(())
}

fn join(machine: &mut Machine, group: &Resource<InstanceGroup>, member: &Member, has_vm: bool) {
    let repairs = labels::read(group, labels::ENGINE) == "mig";
    machine.handle.clone_from(&group.name);
    machine.state = match (&*member.action, has_vm) {
        ("RECREATING" | "RESTARTING", _) => MachineState::Repairing,
        ("DELETING" | "ABANDONING", _) => MachineState::Stopped,
        _ if member.status == "REPAIRING" => MachineState::Repairing,
        (_, true) => machine.state,
        ("CREATING" | "CREATING_WITHOUT_RETRIES", false) => MachineState::Starting,
        // Its VM is gone, and the group has yet to act.
        (_, false) if member.status.is_empty() && repairs => MachineState::Repairing,
        (_, false) => match state(&member.status) {
            // The list of VMs lags, so its address is not known.
            MachineState::Running => MachineState::Starting,
            other => other,
        },
    };
    let trouble = member
        .trouble
        .as_ref()
        .filter(|_| machine.state != MachineState::Running);
    machine.trouble = trouble.map(|error| error.text.clone());
}

fn state(status: &str) -> MachineState {
    match status {
        "RUNNING" => MachineState::Running,
        "REPAIRING" => MachineState::Repairing,
        "" | "PENDING_STOP" | "STOPPING" | "STOPPED" | "TERMINATED" | "SUSPENDING"
        | "SUSPENDED" | "DEPROVISIONING" => MachineState::Stopped,
        _ => MachineState::Starting,
    }
}

fn of_vm(zone: &str, vm: &Instance) -> Machine {
    let (scheduling, status) = (&vm.scheduling, &vm.resource_status);
    Machine {
        id: vm.id.clone(),
        node: vm.name.clone(),
        pool: labels::read(vm, labels::POOL).into(),
        template: labels::read(vm, labels::SHAPE).into(),
        choice: Choice {
            zone: zone.into(),
            machine_type: api::last_part(&vm.machine_type).into(),
            spot: scheduling.provisioning_model == "SPOT",
        },
        state: state(&vm.status),
        is_off: matches!(&*vm.status, "STOPPED" | "TERMINATED"),
        address: vm.internal_address().map(String::from),
        // One that is moved keeps running.
        awaits_maintenance: status.upcoming_maintenance.is_some()
            && scheduling.on_host_maintenance != "MIGRATE",
        location: location(zone, status),
        ..Machine::default()
    }
}

fn location(zone: &str, status: &ResourceStatus) -> Vec<String> {
    let topology = &status.physical_host_topology;
    let levels = [&topology.cluster, &topology.block, &topology.subblock];
    let mut groups: Vec<&str> = levels.iter().map_while(|level| level.as_deref()).collect();
    if groups.is_empty() {
        groups.extend(
            status
                .physical_host
                .split('/')
                .filter(|part| !part.is_empty()),
        );
        groups.pop();
    }
    let zone = (!groups.is_empty()).then_some(zone);
    zone.into_iter().chain(groups).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_maintenance_that_stops_a_vm_is_awaited() {
        let awaits = |policy| {
            let vm = json!({
                "id": "1", "name": "n1", "status": "RUNNING",
                "scheduling": {"onHostMaintenance": policy},
                "resourceStatus": {"upcomingMaintenance": {"maintenanceStatus": "PENDING"}},
            });
            of_vm("z", &api::parse(vm).unwrap()).awaits_maintenance
        };
        assert!(awaits("TERMINATE") && !awaits("MIGRATE"));
    }

    #[test]
    fn a_location_leaves_out_the_host() {
        let location = |status| location("z", &api::parse(status).unwrap());
        assert_eq!(location(json!({"physicalHost": "/c/r/h"})), ["z", "c", "r"]);
        let topology = json!({"physicalHostTopology": {"cluster": "c", "block": "b", "host": "h"}});
        assert_eq!(location(topology), ["z", "c", "b"]);
        assert!(location(json!({})).is_empty());
    }
}
