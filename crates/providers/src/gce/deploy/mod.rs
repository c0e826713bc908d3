//! The operator's side. A [`survey`] finds what is there, [`ground`], [`hosts`] and [`layout`] work
//! out the [`steps`] to what the file asks for without any I/O, and those are then taken.

mod catalog;
mod destroy;
mod earlier;
mod ground;
mod groups;
mod hosts;
mod image;
mod layout;
mod login;
mod platform;
mod preflight;
mod start;
mod steps;
mod survey;
mod vm;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use host::Lock;
use host::session::Session;
use spec::Cluster;
use spec::features::gce::Gce;

use self::catalog::Catalog;
use self::layout::Layout;
pub use self::platform::preview;
use self::survey::{Kind, Survey};
use super::api::{self, Api};
use super::{Rehearsal, mark};
use crate::CloudSettings;
use crate::FleetPlan;
use crate::MachineInfo;
use crate::MachinePlan;
use crate::Places;
use crate::Provider;
use crate::common::locked;
use crate::common::login::Login;
use host::Console;

/// Rate limits refill each minute.
const PATIENCE: Duration = Duration::from_secs(150);

pub struct Google {
    name: String,
    gce: Gce,
    api: Api,
    places: Places,
    site: Option<Box<dyn Provider>>,
    rehearsal: Option<Rehearsal>,
    /// The cluster's id, unless something has one already.
    new_id: String,
    zones: Mutex<Vec<String>>,
    logins: Mutex<HashMap<String, Arc<Login>>>,
    /// Behind each `FleetPlan` that was given out.
    layouts: Mutex<Vec<Arc<Layout>>>,
}

/// What plans are made from.
struct Scene<'s> {
    cluster: &'s Cluster,
    gce: &'s Gce,
    survey: Survey,
    catalog: Catalog,
    os: spec::Os,
    is_rehearsal: bool,
    /// The ids of the VMs to replace, even if they are as the file says.
    outworn: Vec<serde_json::Value>,
}

impl Google {
    pub fn new(
        cluster: &Cluster,
        places: Places,
        site: Option<Box<dyn Provider>>,
        rehearsal: Option<Rehearsal>,
    ) -> Result<Self> {
        let gce = gce_of(cluster)?.clone();
        let endpoint = rehearsal
            .as_ref()
            .map(|it| &it.endpoint)
            .or(gce.endpoint.as_ref());
        Ok(Self {
            name: cluster.name.clone(),
            api: Api::new(endpoint.map(String::as_str), None, PATIENCE),
            new_id: host::random::hex(8)?,
            zones: Mutex::default(),
            logins: Mutex::default(),
            layouts: Mutex::default(),
            gce,
            places,
            site,
            rehearsal,
        })
    }

    fn scene<'s>(&self, cluster: &'s Cluster) -> Result<Scene<'s>> {
        let gce = gce_of(cluster)?;
        let survey = Survey::take(self, false).map_err(|error| preflight::explain(self, error))?;
        Ok(Scene {
            catalog: Catalog::read(&self.api, gce, &survey.zones)?,
            os: hosts::os(cluster, &survey)?,
            outworn: Vec::new(),
            is_rehearsal: self.rehearsal.is_some(),
            cluster,
            gce,
            survey,
        })
    }

    fn layout_of(&self, plan: &FleetPlan) -> Result<Arc<Layout>> {
        let layouts = locked(&self.layouts);
        let is_it = |it: &&Arc<Layout>| plan.cloud == CloudSettings::Gce(it.settings.clone());
        let layout = layouts.iter().rfind(is_it).cloned();
        layout.context("this plan for the nodes was not made here")
    }
}

impl Scene<'_> {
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

impl Provider for Google {
    fn has_cloud(&self) -> bool {
        true
    }

    fn push_image(&self, image: &crate::ImageFile, console: &dyn Console) -> Result<String> {
        image::push(self, image, console)
    }

    fn borrows_machines(&self) -> bool {
        self.site
            .as_ref()
            .is_some_and(|site| site.borrows_machines())
    }

    fn recall(&self, machine: &str, address: &str) {
        self.site
            .iter()
            .for_each(|site| site.recall(machine, address));
    }

    /// The control host has the lock that holds between operators.
    fn lock(&self, holder: &str) -> Result<Option<Lock>> {
        if let Some(site) = &self.site {
            return site.lock(holder);
        }
        let name = format!("{}.{}.lock", self.gce.project, self.name);
        let path = login::own_folder(&self.places)?.join(name);
        Lock::take(&path, holder, Duration::ZERO, &|_| ()).map(Some)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        if let Some(site) = &self.site {
            return site.machines();
        }
        let mut vms = survey::hosts(self)?;
        vms.sort_by_key(|vm| {
            (
                mark::read(vm, mark::CONTROLS) != "primary",
                vm["name"].to_string(),
            )
        });
        let info = |vm| MachineInfo {
            name: mark::read(vm, mark::HOST).into(),
            address: login::address(self, vm).into(),
            running: vm["status"] == "RUNNING",
            controls: !mark::read(vm, mark::CONTROLS).is_empty(),
        };
        Ok(vms.iter().map(info).collect())
    }

    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        let site = self
            .site
            .as_ref()
            .map(|site| site.plan(cluster))
            .transpose()?;
        let scene = self.scene(cluster)?;
        let mut plan = platform::plan(&scene, site, self.rehearsal.as_ref())?;
        let steps = hosts::steps(&scene, "")?.into_iter();
        plan.changes
            .extend(steps.filter_map(|step| Some((step.machine, step.change?))));
        plan.changes.extend(hosts::booting(&scene));
        Ok(plan)
    }

    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        start::hosts(self, cluster, plan, console)?;
        (self.site.iter()).try_for_each(|site| site.start(cluster, plan, console))
    }

    fn plan_fleet(
        &self,
        cluster: &Cluster,
        plan: &MachinePlan,
        script: &str,
    ) -> Result<Option<FleetPlan>> {
        let scene = Scene {
            os: plan.os,
            ..self.scene(cluster)?
        };
        let inside = self.rehearsal.as_ref().map(|it| &it.endpoint_inside);
        let layout = Layout::new(&scene, script, inside.or(scene.gce.endpoint.as_ref()))?;
        let nodes = survey::nodes(self, &scene.survey.owner)?;
        layout.refuse_engine_changes(&scene.survey, &nodes)?;
        let steps = [
            layout.steps(&scene.survey)?,
            layout.tidying(&scene.survey, &nodes),
        ]
        .concat();
        let plan = FleetPlan {
            cloud: CloudSettings::Gce(layout.settings.clone()),
            pools: layout.pools.clone(),
            changes: steps.into_iter().filter_map(|step| step.change).collect(),
        };
        locked(&self.layouts).push(layout.into());
        Ok(Some(plan))
    }

    fn prepare_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        start::fleet(self, &*self.layout_of(plan)?, console)
    }

    fn tidy_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        start::tidy(self, &*self.layout_of(plan)?, console)
    }

    fn trust_host_keys(&self, machine: &str, keys: &[String]) -> Result<()> {
        login::trust(self, machine, keys)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        if let Some(site) = &self.site {
            return site.remove(names, console);
        }
        let survey = Survey::take(self, false)?;
        let removals = names.iter().flat_map(|name| hosts::removal(&survey, name));
        steps::take(self, &survey.owner, removals.collect(), console)
    }

    fn destroy_burst(&self, purge: bool, console: &dyn Console) -> Result<()> {
        destroy::all(self, purge, console)
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        destroy::all(self, purge, console)?;
        (self.site.iter()).try_for_each(|site| site.destroy(purge, console))
    }

    /// When Google can't say, there may be some.
    fn kept_data(&self) -> Option<PathBuf> {
        if let Some(site) = &self.site {
            return site.kept_data();
        }
        let Ok(disks) = survey::data_disks(self) else {
            return Some(format!("projects/{}", self.gce.project).into());
        };
        let (folder, _) = api::path_of(&disks.first()?["selfLink"]).rsplit_once('/')?;
        let names = Vec::from_iter(disks.iter().map(|disk| api::text(&disk["name"])));
        Some(format!("{folder}/{{{}}}", names.join(",")).into())
    }

    fn session(&self, machine: &str) -> Result<Session> {
        match &self.site {
            Some(site) => site.session(machine),
            None => login::when_ready(self, machine)?.ssh.session(machine),
        }
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        match &self.site {
            Some(site) => site.command(machine, argv),
            None => login::when_admitted(self, machine)?
                .ssh
                .command(machine, argv),
        }
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        match &self.site {
            Some(site) => site.ssh(machine, user),
            None => login::interactive(self, machine, user),
        }
    }

    fn ssh_endpoint(&self, machine: &str) -> Result<Option<String>> {
        if let Some(site) = &self.site {
            return site.ssh_endpoint(machine);
        }
        let vms = survey::hosts(self)?;
        let vm = vms.iter().find(|vm| mark::read(vm, mark::HOST) == machine);
        let public = vm
            .and_then(login::public_address)
            .filter(|_| self.rehearsal.is_none());
        Ok(public.map(|address| format!("{address}:22")))
    }
}

fn gce_of(cluster: &Cluster) -> Result<&Gce> {
    cluster
        .gce
        .as_ref()
        .context("the cluster has nothing on GCE")
}
