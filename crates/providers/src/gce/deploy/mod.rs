//! The operator's side of Compute Engine. The [`inventory`] says what exists. From that, [`network`],
//! [`hosts`] and [`layout`] work out the [`steps`] to what the file asks for, without any I/O.

mod catalog;
mod destroy;
mod earlier;
mod groups;
mod hosts;
mod image;
mod inventory;
mod layout;
mod login;
mod network;
mod platform;
mod preflight;
mod start;
mod steps;
mod vm;

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use host::Console;
use spec::features::gce::Gce;
use spec::{Cluster, Os};

use self::catalog::Catalog;
use self::inventory::{DATA, Inventory, Kind};
use self::layout::Layout;
pub use self::platform::preview;
use super::Rehearsal;
use super::api::{Api, Instance, Resource};
use crate::cloud::operator::Operator;
use crate::cloud::steps::changes;
use crate::cloud::{Backend, HostVm, locked, retry};
use crate::{Bootstrap, CloudSettings, FleetDetails, FleetPlan, ImageFile, MachinePlan, Places};

pub struct Google {
    /// The cluster's name.
    name: String,
    gce: Gce,
    api: Api,
    operator: Operator<Instance>,
    startup_line: String,
    rehearsal: Option<Rehearsal>,
    /// The cluster's id, unless a resource has one already.
    new_id: String,
    /// The region's zones, once they have been read.
    zones: Mutex<Vec<String>>,
}

/// What plans are made from.
pub struct PlanInputs<'s> {
    cluster: &'s Cluster,
    gce: &'s Gce,
    inventory: Inventory,
    catalog: Catalog,
    os: Os,
    is_rehearsal: bool,
    startup_line: String,
    /// The ids of the VMs to replace, even if they are as the file says.
    to_replace: Vec<String>,
}

impl Google {
    pub fn new(
        cluster: &Cluster,
        places: Places,
        bootstrap: &Bootstrap,
        rehearsal: Option<Rehearsal>,
    ) -> Result<Self> {
        let gce = gce_of(cluster)?.clone();
        let endpoint = rehearsal.as_ref().map(|rehearsal| &rehearsal.endpoint);
        let endpoint = endpoint.or(gce.endpoint.as_ref()).map(String::as_str);
        Ok(Self {
            name: cluster.name.clone(),
            api: Api::new(endpoint, None, retry::OPERATOR_TIMEOUT),
            operator: Operator::new("gce", &cluster.name, places),
            startup_line: bootstrap.gce_startup_line.clone(),
            new_id: host::random::hex(8)?,
            zones: Mutex::default(),
            gce,
            rehearsal,
        })
    }

    fn inputs<'s>(&self, cluster: &'s Cluster) -> Result<PlanInputs<'s>> {
        let gce = gce_of(cluster)?;
        let inventory =
            Inventory::read(self, false).map_err(|error| preflight::explain(self, error))?;
        Ok(PlanInputs {
            catalog: Catalog::read(&self.api, gce, &inventory.zones)?,
            os: hosts::os(cluster, &inventory)?,
            to_replace: Vec::new(),
            is_rehearsal: self.rehearsal.is_some(),
            startup_line: self.startup_line.clone(),
            cluster,
            gce,
            inventory,
        })
    }
}

impl PlanInputs<'_> {
    fn named(&self, rest: &str) -> String {
        format!("{}-{rest}", self.cluster.name)
    }

    /// The path of a collection that is not zonal.
    fn collection(&self, kind: Kind) -> String {
        kind.collection(self.gce, "")
    }

    fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", self.collection(kind))
    }
}

impl Backend for Google {
    type FleetDetails = Layout;

    fn hosts(&self) -> Result<Vec<HostVm>> {
        let host = |vm: Instance| HostVm {
            address: login::address(self, &vm).into(),
            running: vm.is_running(),
            labels: vm.labels,
        };
        Ok(inventory::hosts(self)?.into_iter().map(host).collect())
    }

    fn plan(&self, cluster: &Cluster, site_os: Option<Os>) -> Result<MachinePlan> {
        let mut inputs = self.inputs(cluster)?;
        inputs.os = site_os.unwrap_or(inputs.os);
        let mut plan = platform::plan(&inputs, self.rehearsal.as_ref())?;
        plan.changes = changes(hosts::steps(&inputs, "")?);
        plan.changes.extend(hosts::booting(&inputs));
        Ok(plan)
    }

    fn apply(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        console: &dyn Console,
    ) -> Result<Vec<String>> {
        start::hosts(self, cluster, plan, console)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        let inventory = Inventory::read(self, false)?;
        let removals = names
            .iter()
            .flat_map(|name| hosts::removal(&inventory, name));
        steps::take(self, &inventory.owner, removals.collect(), console)
    }

    fn plan_fleet(&self, cluster: &Cluster, os: Os, script: &str) -> Result<FleetPlan> {
        let inputs = PlanInputs {
            os,
            ..self.inputs(cluster)?
        };
        let inside = self
            .rehearsal
            .as_ref()
            .map(|rehearsal| &rehearsal.endpoint_inside);
        let layout = Layout::new(&inputs, script, inside.or(inputs.gce.endpoint.as_ref()))?;
        let nodes = inventory::nodes(self, &inputs.inventory.owner)?;
        layout.refuse_engine_changes(&inputs.inventory, &nodes)?;
        let mut steps = layout.steps(&inputs.inventory)?;
        steps.extend(layout.tidying(&inputs.inventory, &nodes));
        Ok(FleetPlan {
            cloud: CloudSettings::Gce(layout.settings.clone()),
            pools: layout.pools.clone(),
            changes: steps.into_iter().filter_map(|step| step.change).collect(),
            details: FleetDetails::new(layout),
        })
    }

    fn prepare_fleet(&self, layout: &Layout, console: &dyn Console) -> Result<()> {
        start::fleet(self, layout, console)
    }

    fn tidy_fleet(&self, layout: &Layout, console: &dyn Console) -> Result<()> {
        start::tidy(self, layout, console)
    }

    fn push_image(&self, image: &ImageFile, console: &dyn Console) -> Result<String> {
        image::push(self, image, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        destroy::all(self, purge, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        let Ok(disks) = inventory::zonal::<Resource>(self, Kind::Disk, DATA, "") else {
            return Some(format!("projects/{}", self.gce.project).into());
        };
        let (folder, _) = disks.first()?.path().rsplit_once('/')?;
        let names = Vec::from_iter(disks.iter().map(|disk| &*disk.name));
        Some(format!("{folder}/{{{}}}", names.join(",")).into())
    }
}

fn gce_of(cluster: &Cluster) -> Result<&Gce> {
    cluster
        .gce
        .as_ref()
        .context("the cluster has nothing on GCE")
}
