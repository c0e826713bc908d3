//! The operator's side of OpenStack. The [`inventory`] says what exists. From that, [`network`],
//! [`hosts`] and [`boot`] work out the [`steps`] to what the file asks for, without any I/O.

mod boot;
mod catalog;
mod credential;
mod destroy;
mod hosts;
mod inventory;
mod layout;
mod login;
mod network;
mod platform;
mod quota;
mod start;
mod steps;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use host::{Action, Change, Console, Subject};
use spec::features::openstack::OpenStack;
use spec::{Cluster, Os};

use self::catalog::Catalog;
use self::credential::ControllerCredentials;
use self::inventory::{Inventory, Kind};
use self::layout::Layout;
use self::login::RunningHost;
pub use self::platform::preview;
use super::api::{Api, Profile};
use super::labels::{self, Owner};
use super::server::Server;
use super::{Guests, Rehearsal, Settings, image};
use crate::cloud::operator::Operator;
use crate::cloud::steps::changes;
use crate::cloud::{Backend, HostVm, disks, retry};
use crate::{CloudSettings, FleetDetails, FleetPlan, ImageFile, MachinePlan, Places};

const METADATA: (Ipv4Addr, u16) = (Ipv4Addr::new(169, 254, 169, 254), 80);

pub struct Project {
    /// The cluster's name.
    name: String,
    cloud: OpenStack,
    profile: Profile,
    api: Api,
    operator: Operator<RunningHost>,
    rehearsal: Option<Rehearsal>,
    /// The cluster's id, unless something has one already.
    new_id: String,
}

/// What `prepare_fleet` checks and hands out.
pub struct FleetSetup {
    owner: Owner,
    layout: Layout,
    credentials: ControllerCredentials,
}

/// What plans are made from.
struct PlanInputs<'s> {
    cluster: &'s Cluster,
    cloud: &'s OpenStack,
    inventory: Inventory,
    catalog: Catalog,
    os: Os,
    is_rehearsal: bool,
    /// Where hosts look up operators' keys.
    metadata: (Ipv4Addr, u16),
}

impl Project {
    pub fn new(cluster: &Cluster, places: Places, rehearsal: Option<Rehearsal>) -> Result<Self> {
        let cloud = cloud_of(cluster)?.clone();
        let profile = match &rehearsal {
            Some(rehearsal) => rehearsal.profile.clone(),
            None => {
                let mut profile = Profile::load(cloud.cloud.as_deref())?;
                profile.site.region = cloud.region.clone().or(profile.site.region);
                profile
            }
        };
        Ok(Self {
            name: cluster.name.clone(),
            api: Api::new(profile.clone(), retry::OPERATOR_TIMEOUT),
            new_id: host::random::hex(8)?,
            operator: Operator::new("openstack", &cluster.name, places),
            cloud,
            profile,
            rehearsal,
        })
    }

    fn inputs<'s>(&self, cluster: &'s Cluster) -> Result<PlanInputs<'s>> {
        let cloud = cloud_of(cluster)?;
        let (inventory, catalog) =
            host::parallel::both(|| Inventory::read(self), || Catalog::read(&self.api, cloud));
        let (inventory, guests) = (inventory?, self.guests());
        Ok(PlanInputs {
            os: disks::os(cluster, inventory.volume("state"))?,
            is_rehearsal: guests.is_some(),
            metadata: guests.map_or(METADATA, |guests| guests.metadata),
            catalog: catalog?,
            cluster,
            cloud,
            inventory,
        })
    }

    fn has_guests(&self) -> bool {
        self.rehearsal
            .as_ref()
            .is_none_or(|rehearsal| rehearsal.guests.is_some())
    }

    fn guests(&self) -> Option<&Guests> {
        self.rehearsal.as_ref()?.guests.as_ref()
    }
}

impl PlanInputs<'_> {
    /// Whether the hosts are a site's, and only nodes are on OpenStack.
    fn is_burst(&self) -> bool {
        self.cloud.hosts.is_empty()
    }

    fn named(&self, rest: &str) -> String {
        format!("{}-{rest}", self.cluster.name)
    }

    fn description(&self, more: &[(&str, &str)]) -> String {
        labels::description(&self.inventory.owner.labels(more))
    }
}

impl Backend for Project {
    type FleetDetails = FleetSetup;

    fn hosts(&self) -> Result<Vec<HostVm>> {
        let inventory = login::inventory(self)?;
        let host = |server: &Server| HostVm {
            labels: server.metadata.clone(),
            address: login::address(self, &inventory, server).into(),
            running: server.is_running(),
        };
        Ok(inventory.servers.iter().map(host).collect())
    }

    fn plan(&self, cluster: &Cluster, site_os: Option<Os>) -> Result<MachinePlan> {
        let mut inputs = self.inputs(cluster)?;
        inputs.os = site_os.unwrap_or(inputs.os);
        let mut plan = platform::plan(&inputs, self.guests())?;
        plan.changes = changes(hosts::steps(&inputs, &boot::Start::default())?);
        // So that nodes which can't be created are refused before any host is created.
        Layout::new(&inputs)?;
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

    fn plan_fleet(&self, cluster: &Cluster, _: Os, script: &str) -> Result<FleetPlan> {
        let inputs = self.inputs(cluster)?;
        let (layout, credentials) = (
            Layout::new(&inputs)?,
            ControllerCredentials::read(self, &inputs.inventory)?,
        );
        let mut site = self.profile.site.clone();
        if let Some(rehearsal) = &self.rehearsal {
            site.auth_url.clone_from(&rehearsal.auth_url_inside);
        }
        let settings = Settings {
            credential: credential::path(self)?,
            cloud: self.cloud.cloud.clone(),
            project: self.api.identity()?.project,
            owner: inputs.inventory.owner.clone(),
            network: network::id(&inputs).into(),
            security_group: inputs.inventory.id(Kind::Group, network::INSIDE).into(),
            is_burst: inputs.is_burst(),
            script: script.into(),
            pools: layout.recipes.clone(),
            site,
        };
        let given = |name| {
            Change::new(
                Action::Add,
                Subject::Resource(format!("application credential on {name}")),
            )
        };
        Ok(FleetPlan {
            cloud: CloudSettings::OpenStack(settings),
            pools: layout.pools.clone(),
            changes: credentials.lacking.iter().map(given).collect(),
            details: FleetDetails::new(FleetSetup {
                owner: inputs.inventory.owner,
                layout,
                credentials,
            }),
        })
    }

    fn prepare_fleet(&self, setup: &FleetSetup, console: &dyn Console) -> Result<()> {
        let FleetSetup {
            owner,
            layout,
            credentials,
        } = setup;
        layout
            .warnings
            .iter()
            .for_each(|warning| console.note(warning));
        for short in quota::shortfalls(&self.api, layout.needs.iter().copied())? {
            console.note(&format!(
                "the project's quota is too small for the static nodes: {short}"
            ));
        }
        credentials.fill(self, owner)
    }

    fn push_image(&self, file: &ImageFile, console: &dyn Console) -> Result<String> {
        image::push(&self.api, file, console)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        steps::take(self, None, console, |inventory| {
            Ok(names
                .iter()
                .flat_map(|name| hosts::removal(&inventory, name))
                .collect())
        })
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        destroy::all(self, purge, console)
    }

    fn kept_data(&self) -> Option<PathBuf> {
        let Ok(inventory) = Inventory::of_hosts(self, &[Kind::Volume]) else {
            return Some("volumes".into());
        };
        let names = Vec::from_iter(inventory.volumes.iter().map(|volume| &*volume.name));
        (!names.is_empty()).then(|| format!("volumes/{{{}}}", names.join(",")).into())
    }
}

fn cloud_of(cluster: &Cluster) -> Result<&OpenStack> {
    cluster
        .openstack
        .as_ref()
        .context("the cluster has nothing on OpenStack")
}
