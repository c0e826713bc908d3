//! The test fixture: a simulated cloud, an operator's folder, and the calls that `up` and the daemon make.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use fleet::{Cloud, Intent, Launch, Machine, Outcome, Pool, Progress, Work};
use host::wait::{self, Poll};
use host::{Action, Console};
use providers::{FleetPlan, Places, Provider};
use serde_json::Value;
use slurmyard_simcloud::gce::{Calls, Compute, Fault, Misbehaviour, Settings};
use slurmyard_simcloud::{Describes, Model, Simcloud};
use spec::Cluster;

pub const ZONES: [&str; 3] = ["us-central1-a", "us-central1-b", "us-central1-c"];
pub const SCRIPT: &str = "#!/bin/sh\necho joining\n";
const DEADLINE: Duration = Duration::from_secs(300);

pub type Rig = Fixture<Compute>;

pub struct Fixture<C: Model> {
    pub cloud: Simcloud<C>,
    pub notes: Notes,
    /// On OpenStack, the keys under `auth` in clouds.yaml.
    pub login: String,
    pub folder: tempfile::TempDir,
}

/// What differs between the clouds' fixtures.
pub trait Simulated: Model {
    fn provider(rig: &Fixture<Self>, places: Places, cluster: &Cluster) -> Box<dyn Provider>;

    /// The collection of the resource that has this key in the inventory.
    fn collection(path: &str) -> Option<&str>;
}

impl Simulated for Compute {
    fn provider(_: &Rig, places: Places, cluster: &Cluster) -> Box<dyn Provider> {
        providers::gce::provider(cluster, places, &Default::default(), None).unwrap()
    }

    fn collection(path: &str) -> Option<&str> {
        path.rsplit('/').nth(1)
    }
}

#[derive(Default)]
pub struct Notes(pub Mutex<Vec<String>>);

/// What the daemon has.
pub struct Daemon {
    pub cloud: Box<dyn Cloud>,
    pub plan: FleetPlan,
}

impl<C: Simulated> Fixture<C> {
    pub fn start(settings: impl Describes<Model = C>) -> Self {
        Self {
            cloud: Simcloud::start(settings).unwrap(),
            notes: Notes::default(),
            login: String::new(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn inject(&self, fault: C::Fault) {
        self.cloud.inject(&fault).unwrap();
    }

    pub fn places(&self, operator: &str) -> Places {
        Places {
            state: self.folder.path().join(operator),
            cache: self.folder.path().join("cache"),
            binary: "/nonexistent".into(),
        }
    }

    pub fn provider(&self, cluster: &Cluster) -> Box<dyn Provider> {
        C::provider(self, self.places("first"), cluster)
    }

    /// Makes the calls that `up` makes.
    pub fn try_up(&self, cluster: &Cluster, script: &str) -> Result<Daemon> {
        let (provider, notes) = (self.provider(cluster), &self.notes);
        provider.start(cluster, &provider.plan(cluster)?, notes)?;
        let machines = provider.plan(cluster)?;
        let plan = provider.plan_fleet(cluster, &machines, script)?.unwrap();
        provider.prepare_fleet(&plan, notes)?;
        let leaving = machines
            .changes
            .into_iter()
            .filter(|(_, change)| change.action == Action::Remove);
        provider.remove(&Vec::from_iter(leaving.map(|(name, _)| name)), notes)?;
        provider.tidy_fleet(&plan, notes)?;
        Ok(Daemon {
            cloud: plan.cloud.open()?,
            plan,
        })
    }

    pub fn up(&self, cluster: &Cluster) -> Daemon {
        self.try_up(cluster, SCRIPT).unwrap()
    }

    pub fn refusal(&self, cluster: &Cluster) -> String {
        format!("{:#}", self.try_up(cluster, SCRIPT).err().unwrap())
    }

    /// What `plan` would show, as `ACTION SUBJECT COST`.
    pub fn changes(&self, cluster: &Cluster) -> Vec<String> {
        let provider = self.provider(cluster);
        let machines = provider.plan(cluster).unwrap();
        let fleet = provider
            .plan_fleet(cluster, &machines, SCRIPT)
            .unwrap()
            .unwrap();
        let all = machines
            .changes
            .into_iter()
            .map(|(_, change)| change)
            .chain(fleet.changes);
        all.map(|change| {
            format!(
                "{} {} {}",
                change.action.name(),
                change.subject,
                change.cost.name()
            )
        })
        .collect()
    }

    /// As an operator who has no files.
    pub fn down(&self, cluster: &Cluster, purge: bool) -> Result<()> {
        C::provider(self, self.places("another"), cluster).destroy(purge, &self.notes)
    }

    pub fn all(&self, collection: &str) -> Vec<Value> {
        let all = self.cloud.inventory().into_iter();
        let own = all.filter(|(path, _)| C::collection(path) == Some(collection));
        own.map(|(_, resource)| resource).collect()
    }

    pub fn names(&self, collection: &str) -> Vec<String> {
        let all = self.all(collection).into_iter();
        sorted(all.map(|resource| resource["name"].as_str().unwrap().to_owned()))
    }

    pub fn get(&self, collection: &str, name: &str) -> Value {
        let mut all = self.all(collection).into_iter();
        all.find(|resource| resource["name"] == name)
            .unwrap_or_else(|| panic!("there is no {name}"))
    }

    pub fn calls(&self, method: &str) -> usize {
        let requests = self.cloud.requests();
        requests
            .iter()
            .filter(|request| request.method.ends_with(method))
            .count()
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_| ())
    }

    pub fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::new("my-project", "us-central1", &ZONES);
        (settings.operation_ms, settings.page_size) = (10, 3);
        // Hours of calls pass in seconds here.
        settings.requests_per_minute = 1_000_000;
        change(&mut settings);
        Self::start(settings)
    }

    /// The text goes on inside the provider's table.
    pub fn file(&self, name: &str, more: &str) -> Cluster {
        let text = format!(
            "[cluster]\nname = '{name}'\n[providers.g]\nkind = 'gce'\nproject = 'my-project'\n\
             region = 'us-central1'\nendpoint = '{}'\n{more}",
            self.cloud.endpoint()
        );
        parse(&text)
    }

    /// A cluster with a single nodeset, `cpu`.
    pub fn nodes(&self, keys: &str) -> Cluster {
        self.file("demo", &format!("[nodesets.cpu]\n{keys}"))
    }

    pub fn misbehave(
        &self,
        method: &str,
        about: Option<&str>,
        times: Option<u32>,
        how: Misbehaviour,
    ) {
        let (method, about) = (method.into(), about.map(String::from));
        self.inject(Fault::Calls(Calls {
            method,
            about,
            times,
            how,
        }));
    }

    pub fn stockout(&self, zone: Option<&str>, machine_type: Option<&str>, spare: u32) {
        let (zone, machine_type) = (zone.map(String::from), machine_type.map(String::from));
        self.inject(Fault::Stockout {
            zone,
            machine_type,
            spare,
        });
    }

    /// A request of somebody else's, from below the project.
    pub fn by_hand(&self, verb: &str, path: &str, body: &Value) {
        let target = format!("/compute/v1/projects/my-project/{path}");
        let reply = self
            .cloud
            .with(|cloud| cloud.handle(verb, &target, body.to_string().as_bytes()));
        assert_eq!(reply.status, 200, "{}", reply.body);
        self.cloud.skip(Duration::from_secs(1));
    }
}

impl Daemon {
    pub fn restart(&mut self) {
        self.cloud = self.plan.cloud.open().unwrap();
    }

    /// Updates the daemon's view of an earlier node template, once `later` is published.
    pub fn catch_up(&mut self, later: &Self) {
        let later = std::slice::from_ref(&later.plan.cloud);
        self.cloud = self.plan.cloud.caught_up(later).open().unwrap();
    }

    pub fn pool(&self) -> &Pool {
        &self.plan.pools[0]
    }

    /// For the nodes at these places, with the best choices.
    pub fn launch(&self, places: impl IntoIterator<Item = usize>) -> Launch {
        let pool = self.pool();
        let choices = pool
            .choices
            .iter()
            .filter(|choice| choice.spot == pool.choices[0].spot);
        Launch {
            pool: pool.name.clone(),
            nodes: places
                .into_iter()
                .map(|index| pool.nodes[index].clone())
                .collect(),
            choices: choices.cloned().collect(),
            all_or_none: false,
            job: None,
        }
    }

    pub fn finish(&self, intent: &Intent) -> Outcome {
        until(|| match self.cloud.advance(intent) {
            Ok(Progress::Ended(outcome)) => Ok(outcome),
            other => Err(format!("{other:?}")),
        })
    }

    pub fn create(&self, launch: Launch) -> Outcome {
        self.finish(&intent(Work::Create(launch)))
    }

    pub fn delete(&self, machines: &[Machine]) -> Outcome {
        self.finish(&intent(Work::Delete(machines.to_vec())))
    }

    pub fn list(&self) -> Vec<Machine> {
        let mut machines = self.cloud.list().unwrap();
        machines.sort_by(|one, other| one.node.cmp(&other.node));
        machines
    }

    pub fn list_until(&self, is_right: impl Fn(&[Machine]) -> bool) -> Vec<Machine> {
        until(|| match self.list() {
            machines if is_right(&machines) => Ok(machines),
            machines => Err(format!("{machines:?}")),
        })
    }
}

pub fn parse(text: &str) -> Cluster {
    let loaded = spec::parse(text, "cluster.toml".as_ref(), None);
    loaded
        .unwrap_or_else(|problems| panic!("{problems}"))
        .cluster
}

pub fn intent(work: Work) -> Intent {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    Intent {
        key: format!("test-{}", SERIAL.fetch_add(1, Ordering::Relaxed)),
        since: 0,
        is_cancelled: false,
        work,
        template: None,
    }
}

pub fn until<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let look = || Ok(look().map_or_else(Poll::Pending, Poll::Ready));
    wait::until("the cloud", DEADLINE, look).unwrap()
}

pub fn sorted(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

pub fn metadata(resource: &Value, key: &str) -> String {
    let mut items = resource["metadata"]["items"].as_array().unwrap().iter();
    items.find(|item| item["key"] == key).unwrap()["value"]
        .as_str()
        .unwrap()
        .into()
}

impl Console for Notes {
    fn progress(&self, _: Option<&str>, _: &str) {}

    fn finished(&self, _: &str) {}

    fn note(&self, text: &str) {
        self.0.lock().unwrap().push(text.into());
    }

    fn confirm(&self, question: &str) -> Result<()> {
        panic!("a provider asked: {question}")
    }

    fn confirm_name(&self, cluster: &str) -> Result<()> {
        self.confirm(cluster)
    }
}
