//! What `up` would mean for the static nodes whose machines are not what the file asks for.

use std::cell::LazyCell;

use anyhow::Result;
use fleet::{Machine, Pool};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use providers::dropped_template;
use providers::openstack::ANY_ZONE;

#[derive(Default)]
pub struct Behind {
    /// Those that stay as they are until a rollout.
    pub nodes: Vec<String>,
    /// About those that don't.
    pub warning: Option<String>,
}

/// With none if the daemon can't be asked, which `status` tells.
pub fn behind(control: &Session, pools: &[Pool]) -> Behind {
    let Ok(status) = crate::scheduler::daemon_status(control) else {
        return Behind::default();
    };
    let machines = Vec::from_iter(
        status
            .nodes
            .into_values()
            .filter_map(|report| report.machine),
    );
    let (mut nodes, mut dropped) = (Vec::new(), Vec::new());
    let published = LazyCell::new(|| published(control).unwrap_or_default());
    for pool in pools {
        let old = || published.iter().find(|old| old.name == pool.name);
        let is_dropped = |machine: &Machine| {
            !offers(pool, machine) && old().is_some_and(|old| offers(old, machine))
        };
        // Its choice was dropped, and the file has it again.
        let is_back = |machine: &Machine| {
            let mut choices = pool.choices.iter();
            choices.any(|choice| machine.template == dropped_template(&pool.template, choice))
        };
        let others = machines.iter().filter(|machine| machine.pool == pool.name);
        let others = others.filter(|machine| {
            machine.template != pool.template && !is_back(machine) || is_dropped(machine)
        });
        for machine in pool.static_machines(others) {
            let may_stay = offers(pool, machine) || old().is_none_or(|old| pool.tolerates(old));
            let list = if may_stay { &mut nodes } else { &mut dropped };
            list.push(machine.node.clone());
        }
    }
    let warning = (!dropped.is_empty()).then(|| {
        format!(
            "{} can't keep a machine type that the file has dropped, so each node is replaced as soon as it has no job, with no canary",
            slurm::hostlist::short_list(&dropped)
        )
    });
    Behind { nodes, warning }
}

fn offers(pool: &Pool, Machine { choice: own, .. }: &Machine) -> bool {
    pool.choices.iter().any(|choice| {
        (&choice.machine_type, choice.spot) == (&own.machine_type, own.spot)
            && (choice.zone == own.zone || choice.zone == ANY_ZONE)
    })
}

fn published(control: &Session) -> Result<Vec<Pool>> {
    let text = control.stdout(&Run::new(["cat", proto::FLEET_CONFIG]))?;
    Ok(proto::FleetConfig::decode(text.as_bytes())?.pools)
}
