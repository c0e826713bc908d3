//! The files that `up` publishes on the controller: the autoscaler's configuration, and the set-ups that cloud
//! nodes fetch from the daemon.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use fleet::{Policy, Size};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use host::{Action, Change, Cost, Desired, Facts, Subject};
use proto::Budget;
use proto::FleetConfig;
use proto::NodeSetups;
use providers::FleetPlan;
use providers::MachinePlan;
use roles::DesiredCluster;
use roles::Inputs;
use roles::Secrets;
use spec::{Cluster, Machine, Role};

use crate::Context;
use crate::state::Applied;

pub struct Publication {
    pub plan: FleetPlan,
    config: FleetConfig,
    setups: NodeSetups,
}

impl Publication {
    /// `None` if the cluster has no node that slurmyard makes.
    pub fn of(
        context: Context<'_>,
        inputs: &Inputs<'_>,
        blueprint: &DesiredCluster<'_>,
        machines: &MachinePlan,
    ) -> Result<Option<Self>> {
        let cluster = inputs.cluster;
        if !roles::fleet::has_fleet(cluster) {
            return Ok(None);
        }
        let Some(mut plan) = context.provider.plan_fleet(
            cluster,
            machines,
            &roles::fleet::startup_script(inputs),
        )?
        else {
            return Ok(None);
        };
        ensure!(
            cluster.installation.build.is_none(),
            "nodes on a cloud can't be given a Slurm that is built from source; install it from a repository, or put it in their image"
        );
        for pool in &mut plan.pools {
            let hardware = blueprint.hardware(&Machine {
                name: &proto::placeholder(&pool.name),
                host: None,
                nodeset: cluster
                    .nodesets
                    .iter()
                    .find(|nodeset| nodeset.name == pool.name),
                index: 0,
            });
            pool.size = hardware.map(|hardware| Size {
                cpus: hardware.cpus(),
                memory_mib: hardware.memory_mib,
                devices: hardware.gres,
            });
        }
        let config = FleetConfig {
            cluster: cluster.name.clone(),

            slurm_user: match cluster.has_slurm() {
                true => inputs.inherited.slurm_user().into(),
                false => "root".into(),
            },
            cloud: serde_json::to_value(&plan.cloud)?,
            pools: plan.pools.clone(),
            policy: Policy {
                hung_seconds: cluster.fleet.hung_seconds,
                shortage_seconds: cluster.fleet.shortage_seconds,
            },
            budget: cluster.fleet.budget.map(|budget| Budget {
                monthly: budget.monthly,
                warn_at: budget.warn_at,
                overhead_per_hour: budget.overhead_per_hour,
            }),
            topology: roles::fleet::daemon_keeps_topology(inputs)
                .then(|| roles::fleet::islands(cluster)),
            shared_state: cluster.failover.as_ref().map(|_| inputs.state_location()),
        };
        Ok(Some(Self {
            plan,
            config,
            setups: roles::fleet::node_setups(blueprint),
        }))
    }

    pub fn add_to(&self, machine: &Machine<'_>, desired: &mut Desired) {
        if machine.has(Role::Control) {
            roles::fleet::publish(&self.config, &self.setups, desired);
        }
    }

    pub fn digest(&self) -> Result<String> {
        Ok(host::disk::digest(self.setups.encode()?.as_bytes()))
    }

    /// How each node that `up` does not reach will change, going by what was last published.
    /// `serving` is the cluster as it runs, if its slurmctld answers.
    pub fn node_changes(
        &self,
        cluster: &Cluster,
        control: &Session,
        serving: Option<&Applied>,
    ) -> Result<Vec<(String, Vec<Change>)>> {
        let old = control.output(&Run::new(["cat", proto::NODE_SETUPS]))?;
        let Ok(old) = NodeSetups::decode(old.stdout.as_bytes()) else {
            return self.unknown_changes(serving);
        };
        let mut all = Vec::new();
        for set in cluster
            .nodesets
            .iter()
            .filter(|set| set.pushed() < set.nodes.len())
        {
            let pools = (old.of_pool(&set.name)?).zip(self.setups.of_pool(&set.name)?);
            let Some((was, usual)) = pools else {
                continue;
            };
            let placeholder = proto::placeholder(&set.name);
            let shared = match was == usual {
                true => Vec::new(),
                false => (usual.renamed(&placeholder, "NODE")?)
                    .changes_from(&was.renamed(&placeholder, "NODE")?),
            };
            for node in set.nodes.iter().skip(set.pushed()) {
                let or_usual = |own: Option<Desired>, usual: &Desired| {
                    own.map_or_else(|| usual.renamed(&placeholder, node), Ok)
                };
                let changes = match (old.of_node(node)?, self.setups.of_node(node)?) {
                    (None, None) => shared.clone(),
                    (old, new) => or_usual(new, &usual)?.changes_from(&or_usual(old, &was)?),
                };
                all.extend((!changes.is_empty()).then(|| (node.clone(), changes)));
            }
        }
        Ok(all)
    }

    /// What was last published is lost, so any difference from it may be one that jobs would feel.
    fn unknown_changes(&self, serving: Option<&Applied>) -> Result<Vec<(String, Vec<Change>)>> {
        let digest = Some(self.digest()?);
        let change = Change::new(Action::Change, Subject::Machine).cost(Cost::Drain);
        let change = change.detail("the controller has lost the record of this node's last set-up");
        let changed = serving.filter(|old| old.node_setups != digest);
        let machines = changed.iter().flat_map(|old| &old.machines);
        let pulled = machines.filter(|machine| !machine.is_pushed);
        Ok(pulled
            .map(|machine| (machine.name.clone(), vec![change.clone()]))
            .collect())
    }
}

/// What is assumed of the cloud's nodes, and of their nodesets' placeholders.
pub fn cloud_facts(
    cluster: &Cluster,
    machines: &MachinePlan,
    control: Option<&Facts>,
    secrets: Option<&Secrets>,
) -> HashMap<String, Facts> {
    let mut all = HashMap::new();
    for set in &cluster.nodesets {
        let Some(mut facts) = machines.cloud_machines.get(&set.name).cloned() else {
            continue;
        };
        facts.ssh_host_key =
            secrets.map(|secrets| secrets.get(Secrets::NODE_PUBLIC_KEY).text().into_owned());
        // A rehearsal's machines claim their type's CPUs and memory, but have this computer's kernel.
        if let Some(real) = control.filter(|_| machines.platform.sandbox.is_some()) {
            (facts.cgroups, facts.unlimited_memlock) =
                (real.cgroups.clone(), real.unlimited_memlock);
            (facts.cpus.restricted, facts.is_container) = (true, true);
        }
        let names = set
            .nodes
            .iter()
            .cloned()
            .chain([proto::placeholder(&set.name)]);
        all.extend(names.map(|name| (name, facts.clone())));
    }
    all
}
