//! The operator's side. A [`survey`] finds what is there, [`ground`], [`hosts`] and [`boot`] work out
//! the [`steps`] to what the file asks for without any I/O, and those are then taken.

mod boot;
mod catalog;
mod credential;
mod destroy;
mod ground;
mod hosts;
mod layout;
mod login;
mod platform;
mod quota;
mod start;
mod steps;
mod survey;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use host::session::Session;
use host::{Action, Change, Lock, Subject};
use spec::Cluster;
use spec::features::openstack::OpenStack;

use self::catalog::Catalog;
use self::credential::Holdings;
use self::layout::Layout;
pub use self::platform::preview;
use self::steps::Stage;
use self::survey::{Kind, Survey};
use super::api::{Api, Profile};
use super::{Rehearsal, Settings, image, mark, server};
use crate::CloudSettings;
use crate::FleetPlan;
use crate::ImageFile;
use crate::MachineInfo;
use crate::MachinePlan;
use crate::Places;
use crate::Provider;
use crate::common::login::Login;
use crate::common::{disks, locked, operator, text};
use host::Console;

const PATIENCE: Duration = Duration::from_secs(150);
const METADATA: (Ipv4Addr, u16) = (Ipv4Addr::new(169, 254, 169, 254), 80);

pub struct Project {
    /// The cluster's.
    name: String,
    cloud: OpenStack,
    profile: Profile,
    api: Api,
    places: Places,
    rehearsal: Option<Rehearsal>,
    /// The cluster's id, unless something has one already.
    new_id: String,
    logins: Mutex<HashMap<String, Arc<Login>>>,
    /// Behind the last `FleetPlan` that was given out.
    planned: Mutex<(Layout, Holdings)>,
}

/// What plans are made from.
struct Scene<'s> {
    cluster: &'s Cluster,
    cloud: &'s OpenStack,
    survey: Survey,
    catalog: Catalog,
    os: spec::Os,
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
            api: Api::new(profile.clone(), PATIENCE),
            new_id: host::random::hex(8)?,
            logins: Mutex::default(),
            planned: Mutex::default(),
            cloud,
            profile,
            places,
            rehearsal,
        })
    }

    fn scene<'s>(&self, cluster: &'s Cluster) -> Result<Scene<'s>> {
        let cloud = cloud_of(cluster)?;
        let (survey, catalog) =
            host::parallel::both(|| Survey::take(self), || Catalog::read(&self.api, cloud));
        let (survey, guests) = (
            survey?,
            self.rehearsal.as_ref().and_then(|it| it.guests.as_ref()),
        );
        Ok(Scene {
            os: disks::os(cluster, survey.get(Kind::Volume, "state"))?,
            is_rehearsal: guests.is_some(),
            metadata: guests.map_or(METADATA, |it| it.metadata),
            catalog: catalog?,
            cluster,
            cloud,
            survey,
        })
    }

    fn has_guests(&self) -> bool {
        self.rehearsal.as_ref().is_none_or(|it| it.guests.is_some())
    }

    fn folder(&self) -> Result<PathBuf> {
        operator::folder(&self.places, "openstack")
    }

    /// Tells the operator's files for this cloud from those for another.
    fn place(&self) -> String {
        let project = self.api.identity().map(|it| it.project).unwrap_or_default();
        mark::digest(&(&self.profile.site.region, project), 8)
    }
}

impl Scene<'_> {
    fn named(&self, rest: &str) -> String {
        format!("{}-{rest}", self.cluster.name)
    }

    fn description(&self, more: &[(&str, &str)]) -> String {
        mark::description(&self.survey.owner.marks(more))
    }
}

impl Provider for Project {
    fn has_cloud(&self) -> bool {
        true
    }

    /// The control host has the lock that holds between operators.
    fn lock(&self, holder: &str) -> Result<Option<Lock>> {
        let path = self
            .folder()?
            .join(format!("{}.{}.lock", self.place(), self.name));
        Lock::take(&path, holder, Duration::ZERO, &|_| ()).map(Some)
    }

    fn machines(&self) -> Result<Vec<MachineInfo>> {
        let survey = login::survey(self)?;
        let mut servers = Vec::from_iter(survey.all(Kind::Server));
        servers.sort_by_key(|it| {
            (
                mark::read(it, mark::CONTROLS) != "primary",
                mark::read(it, mark::HOST),
            )
        });
        let info = |it| MachineInfo {
            name: mark::read(it, mark::HOST).into(),
            address: login::address(self, &survey, it).into(),
            running: server::is_running(it),
            controls: !mark::read(it, mark::CONTROLS).is_empty(),
        };
        Ok(servers.into_iter().map(info).collect())
    }

    fn plan(&self, cluster: &Cluster) -> Result<MachinePlan> {
        let scene = self.scene(cluster)?;
        let mut plan = platform::plan(
            &scene,
            self.rehearsal.as_ref().and_then(|it| it.guests.as_ref()),
        )?;
        let steps = hosts::steps(&scene, &boot::Start::default())?.into_iter();
        plan.changes = steps
            .filter_map(|it| Some((it.machine, it.change?)))
            .collect();
        // So that nodes which can't be made are refused before any host is.
        Layout::new(&scene)?;
        Ok(plan)
    }

    fn start(&self, cluster: &Cluster, plan: &MachinePlan, console: &dyn Console) -> Result<()> {
        start::hosts(self, cluster, plan, console)
    }

    fn plan_fleet(
        &self,
        cluster: &Cluster,
        _: &MachinePlan,
        script: &str,
    ) -> Result<Option<FleetPlan>> {
        let scene = self.scene(cluster)?;
        let (layout, holdings) = (Layout::new(&scene)?, Holdings::read(self, &scene.survey)?);
        let mut site = self.profile.site.clone();
        if let Some(rehearsal) = &self.rehearsal {
            site.auth_url.clone_from(&rehearsal.auth_url_inside);
        }
        let settings = Settings {
            credential: credential::path(self)?,
            cloud: self.cloud.cloud.clone(),
            project: self.api.identity()?.project,
            owner: scene.survey.owner.clone(),
            network: ground::network(&scene).into(),
            security_group: scene.survey.id(Kind::Group, ground::INSIDE).into(),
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
        let plan = FleetPlan {
            cloud: CloudSettings::OpenStack(settings),
            pools: layout.pools.clone(),
            changes: holdings.lacking.iter().map(given).collect(),
        };
        *locked(&self.planned) = (layout, holdings);
        Ok(Some(plan))
    }

    fn prepare_fleet(&self, plan: &FleetPlan, console: &dyn Console) -> Result<()> {
        let CloudSettings::OpenStack(settings) = &plan.cloud else {
            anyhow::bail!("this plan for the nodes was not made here");
        };
        let (layout, holdings) = &*locked(&self.planned);
        layout.warnings.iter().for_each(|it| console.note(it));
        for short in quota::shortfalls(&self.api, layout.needs.iter().copied())? {
            console.note(&format!(
                "the project's quota is too small for the static nodes: {short}"
            ));
        }
        holdings.fill(self, &settings.owner)
    }

    fn push_image(&self, file: &ImageFile, console: &dyn Console) -> Result<String> {
        image::push(&self.api, file, console)
    }

    fn trust_host_keys(&self, machine: &str, keys: &[String]) -> Result<()> {
        login::trust(self, machine, keys)
    }

    fn remove(&self, names: &[String], console: &dyn Console) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        steps::take(self, Stage::Boot, console, |survey| {
            Ok(names
                .iter()
                .flat_map(|name| hosts::removal(&survey, name))
                .collect())
        })
    }

    fn destroy(&self, purge: bool, console: &dyn Console) -> Result<()> {
        destroy::all(self, purge, console)
    }

    /// When Cinder can't say, there may be some.
    fn kept_data(&self) -> Option<PathBuf> {
        let Ok(survey) = Survey::of_hosts(self, &[Kind::Volume]) else {
            return Some("volumes".into());
        };
        let names = Vec::from_iter(survey.all(Kind::Volume).map(|it| text(&it["name"])));
        (!names.is_empty()).then(|| format!("volumes/{{{}}}", names.join(",")).into())
    }

    fn session(&self, machine: &str) -> Result<Session> {
        login::when_ready(self, machine)?.ssh.session(machine)
    }

    fn command(&self, machine: &str, argv: &[String]) -> Result<Command> {
        login::when_admitted(self, machine)?
            .ssh
            .command(machine, argv)
    }

    fn ssh(&self, machine: &str, user: Option<&str>) -> Result<Command> {
        login::interactive(self, machine, user)
    }

    fn ssh_endpoint(&self, machine: &str) -> Result<Option<String>> {
        let survey = Survey::of_hosts(self, &[Kind::FloatingIp])?;
        Ok(survey
            .floating_ip(machine)
            .map(|address| format!("{address}:22")))
    }
}

fn cloud_of(cluster: &Cluster) -> Result<&OpenStack> {
    cluster
        .openstack
        .as_ref()
        .context("the cluster has nothing on OpenStack")
}
