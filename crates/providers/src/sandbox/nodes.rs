//! A sandbox as the daemon's cloud: what `up` prepares, what the supervisor then does, and faults.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleet::{Cause, Choice, Failure, Launch, Outcome, Pool};
use host::disk::{self, Stored};
use host::wait;
use serde::{Deserialize, Serialize};
use spec::Cluster;

use super::cgroup::Tree;
use super::image::Image;
use super::layout::Layout;
use super::machine::Machine;
use super::{Sandbox, built, supervisor};
use crate::CloudSettings;
use crate::Fault;
use crate::FleetPlan;
use crate::MachinePlan;

/// As long as Google waits between a preempted machine's soft and hard power-off.
const LAST_MOMENTS: Duration = Duration::from_secs(30);

/// How the supervisor makes nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub script: String,
    /// By node, its pool and its machine's number.
    pub nodes: BTreeMap<String, (String, u16)>,
    /// By pool, the built image that its machines boot from.
    #[serde(default)]
    pub images: BTreeMap<String, String>,
    /// The sandbox's own image, for the other pools if the controller's is a built one.
    #[serde(default)]
    pub own_root: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Shortages {
    is_out_of_stock: bool,
    quota: Option<u32>,
}

impl Stored for Recipe {
    const FORMAT: u64 = 1;
}

impl Stored for Shortages {
    const FORMAT: u64 = 1;
}

impl Recipe {
    pub fn path(layout: &Layout) -> PathBuf {
        layout.run().join("nodes.json")
    }

    pub fn of(layout: &Layout) -> Result<Self> {
        Ok(Self::load(&Self::path(layout))?.unwrap_or_default())
    }
}

fn shortages(layout: &Layout) -> PathBuf {
    layout.run().join("shortages.json")
}

pub fn choice() -> Choice {
    Choice {
        zone: "sandbox".into(),
        machine_type: "container".into(),
        spot: false,
    }
}

/// Whether some nodes boot from the sandbox's own image, although a controller does not.
pub fn need_own_root(cluster: &Cluster) -> bool {
    let (image, mut nodesets) = (&cluster.image, cluster.nodesets.iter());
    (cluster.hosts_with(spec::Role::Control)).any(|host| image.of_hosts.contains_key(host))
        && nodesets.any(|set| set.elastic.is_some() && !image.of_nodesets.contains_key(&set.name))
}

pub fn plan(
    sandbox @ Sandbox { layout, .. }: &Sandbox,
    cluster: &Cluster,
    machines: &MachinePlan,
    script: &str,
) -> Result<Option<FleetPlan>> {
    let pools = cluster.nodesets.iter().filter_map(crate::pool);
    let pools: Vec<Pool> = pools
        .map(|pool| Pool {
            choices: vec![choice()],
            is_pushed: true,
            template: (cluster.image.of_nodesets.get(&pool.name).cloned()).unwrap_or_default(),
            ..pool
        })
        .collect();
    let mut recipe = Recipe {
        script: script.into(),
        ..Recipe::default()
    };
    if cluster.image.named().next().is_some() {
        recipe.images = cluster.image.of_nodesets.clone();
        recipe.own_root = Some(Image::of(sandbox, cluster, machines.os)?.path);
    }
    for (pool, node) in pools
        .iter()
        .flat_map(|pool| pool.nodes.iter().map(move |node| (pool, node)))
    {
        let address = machines
            .platform
            .addresses
            .get(node)
            .context("a node has no address")?;
        recipe.nodes.insert(
            node.clone(),
            (pool.name.clone(), Machine::number_of(address.parse()?)),
        );
    }
    let is_stale = Recipe::of(layout)? != recipe;
    let changes = Vec::from_iter(is_stale.then(|| {
        host::Change::new(
            host::Action::Change,
            host::Subject::Resource("the sandbox's node template".into()),
        )
    }));
    Ok((!pools.is_empty()).then_some(FleetPlan {
        cloud: CloudSettings::Sandbox(recipe),
        pools,
        changes,
        details: Default::default(),
    }))
}

/// The machines to boot for a launch, and what will have come of it then. `shape` overrides its pool's.
pub fn grant(
    layout: &Layout,
    launch: &Launch,
    shape: Option<&str>,
) -> Result<(Vec<Machine>, Outcome)> {
    let (recipe, existing) = (Recipe::of(layout)?, Machine::all(layout)?);
    let short = Shortages::load(&shortages(layout))?.unwrap_or_default();
    let (mut done, mut missing): (Vec<_>, Vec<_>) = launch
        .nodes
        .iter()
        .cloned()
        .partition(|node| existing.iter().any(|machine| machine.name == *node));
    let used = existing
        .iter()
        .filter(|machine| recipe.nodes.contains_key(&machine.name))
        .count();
    let (room, cause, reason) = match (short.is_out_of_stock, short.quota) {
        (true, _) => (0, Cause::Stockout, "the sandbox is out of stock".into()),
        (_, Some(quota)) => (
            (quota as usize).saturating_sub(used),
            Cause::Quota,
            format!("the sandbox's quota of {quota} MACHINES is used up"),
        ),
        _ => (usize::MAX, Cause::Other, String::new()),
    };
    let failure = (missing.len() > room).then_some(Failure {
        cause,
        reason,
        choices: Vec::new(),
    });
    missing.truncate(if launch.all_or_none && failure.is_some() {
        0
    } else {
        room
    });

    let like = existing
        .iter()
        .find(|machine| machine.controls)
        .context("the sandbox has no controller")?;
    let shape = shape.or(recipe.images.get(&launch.pool).map(String::as_str));
    let like = match built::like(like, shape.unwrap_or_default(), recipe.own_root.as_deref()) {
        Ok(like) => like,
        Err(error) => {
            let failure = Some(Failure {
                cause: Cause::Other,
                reason: error.to_string(),
                choices: Vec::new(),
            });
            return Ok((Vec::new(), Outcome { done, failure }));
        }
    };
    let machine = |name: &String| {
        let (_, number) = recipe
            .nodes
            .get(name)
            .with_context(|| format!("the sandbox has no node {name}"))?;
        Ok(Machine {
            name: name.clone(),
            number: *number,
            volumes: Vec::new(),
            controls: false,
            script: Some(recipe.script.clone()),
            ..like.clone()
        })
    };
    let machines = missing.iter().map(machine).collect::<Result<_>>()?;
    done.extend(missing);
    Ok((machines, Outcome { done, failure }))
}

/// Takes it away at once, as a cloud does.
pub fn delete(layout: &Layout, name: &str) -> Result<()> {
    Machine::mark_leaving(layout, name)?;
    Tree::new(layout.mark())?.remove_machine(name)?;
    disk::remove_tree(&layout.machine(name))
}

pub fn fault(layout: &Layout, fault: &Fault) -> Result<()> {
    let tree = Tree::new(layout.mark())?;
    let find =
        |name: &str| Machine::find(layout, name)?.with_context(|| format!("{name} has no machine"));
    let mut short = Shortages::load(&shortages(layout))?.unwrap_or_default();
    match fault {
        Fault::Kill(name) if Recipe::of(layout)?.nodes.contains_key(name) => {
            return find(name).and_then(|_| delete(layout, name));
        }
        Fault::Kill(name) => {
            let machine = find(name)?;
            tree.remove_machine(name)?;
            return supervisor::start_machines(layout, vec![machine]);
        }
        Fault::Hang(name) => return tree.freeze(name, true),
        Fault::Preempt {
            node,
            notice_seconds,
        } => {
            let (leader, id) = (
                tree.booted_leader(node)
                    .with_context(|| format!("{node} is not running"))?,
                Machine::id(layout, node),
            );
            let is_gone = || !tree.is_alive(node) || Machine::id(layout, node) != id;
            if *notice_seconds > 0 {
                std::fs::write(
                    format!("/proc/{leader}/root{}", proto::paths::SANDBOX_NOTICE),
                    "",
                )?;
            }
            let outlives = |wait| wait::until_true("the machine to stop", wait, is_gone).is_err();
            if outlives(Duration::from_secs(*notice_seconds))
                && tree.power_off(node)
                && outlives(LAST_MOMENTS)
            {
                tree.remove_machine(node)?;
            }
            return Ok(());
        }
        Fault::Stockout {
            zone: None,
            machine_type: None,
        } => short.is_out_of_stock = true,
        Fault::Stockout { .. } => {
            bail!("a sandbox has no zones or machine types; leave them out, or use a rehearsal")
        }
        Fault::Quota(machines) => short.quota = Some(*machines),
        Fault::Clear => {
            short = Shortages::default();
            for machine in Machine::all(layout)?
                .iter()
                .filter(|machine| tree.is_alive(&machine.name))
            {
                tree.freeze(&machine.name, false)?;
            }
        }
    }
    short.save(&shortages(layout))
}
