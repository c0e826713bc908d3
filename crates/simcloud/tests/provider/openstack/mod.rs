//! Tests of the OpenStack provider, and their shared fixtures.

mod access;
mod hosts;
mod nodes;
mod site;

use anyhow::Result;
use fleet::{Intent, Outcome, Work};
use providers::Places;
use providers::Provider;
use providers::openstack::{Profile, Rehearsal};
use serde_json::Value;
use slurmyard_simcloud::Simcloud;
use slurmyard_simcloud::openstack::{self, Calls, Fault, Misbehaviour, OpenStack, Settings};
use spec::Cluster;

use crate::rig::{self, Daemon, Notes, SCRIPT, sorted};

const HOSTS: &str =
    "[hosts.ctl]\nroles = ['control', 'accounting', 'storage']\n[hosts.login]\nroles = ['login']\n";

struct Rig {
    cloud: Simcloud<OpenStack>,
    notes: Notes,
    folder: tempfile::TempDir,
    /// The keys under `auth` in clouds.yaml.
    login: String,
}

/// `provider` and `nodes` are appended to those tables, and `hosts` to the login host's table.
fn file(provider: &str, hosts: &str, nodes: &str) -> Cluster {
    named(
        "demo",
        &format!("{provider}\n{HOSTS}{hosts}\n[nodesets.cpu]\nburst = 9\n{nodes}"),
    )
}

fn named(name: &str, more: &str) -> Cluster {
    let text = format!(
        "[cluster]\nname = '{name}'\n[providers.o]\nkind = 'openstack'\nflavor = 'm1.small'\nimage = 'debian-13'\n{more}"
    );
    let loaded = spec::parse(&text, "cluster.toml".as_ref(), None);
    loaded
        .unwrap_or_else(|problems| panic!("{problems}"))
        .cluster
}

fn plain() -> Cluster {
    file("", "", "")
}

/// Begun just now, by this daemon.
fn intent(work: Work) -> Intent {
    Intent {
        since: jiff::Timestamp::now().as_second() as u64,
        ..rig::intent(work)
    }
}

fn create(daemon: &Daemon, places: impl IntoIterator<Item = usize>) -> Outcome {
    daemon.finish(&intent(Work::Create(daemon.launch(places))))
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| ())
    }

    fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        (
            settings.operation_ms,
            settings.page_size,
            settings.hides_links,
        ) = (5, 3, true);
        settings.images.push("next".into());
        change(&mut settings);
        let (user, password, project) = (openstack::USER, openstack::PASSWORD, openstack::PROJECT);
        Self {
            cloud: Simcloud::start(settings).unwrap(),
            notes: Notes::default(),
            folder: tempfile::tempdir().unwrap(),
            login: format!("username: '{user}', password: '{password}', project_name: '{project}'"),
        }
    }

    fn provider_of(&self, operator: &str, cluster: &Cluster) -> Box<dyn Provider> {
        let url = self.cloud.endpoint() + "/identity";
        let clouds = format!(
            "clouds: {{c: {{auth: {{auth_url: '{url}', {}}}}}}}",
            self.login
        );
        let rehearsal = Rehearsal {
            profile: Profile::parse(&clouds, None).unwrap(),
            auth_url_inside: url,
            guests: None,
        };
        let places = Places {
            state: self.folder.path().join(operator),
            cache: self.folder.path().join("cache"),
            binary: "/nonexistent".into(),
        };
        providers::openstack::provider(cluster, places, Some(rehearsal)).unwrap()
    }

    fn provider(&self, cluster: &Cluster) -> Box<dyn Provider> {
        self.provider_of("first", cluster)
    }

    fn try_up(&self, cluster: &Cluster) -> Result<Daemon> {
        rig::up(&*self.provider(cluster), cluster, SCRIPT, &self.notes)
    }

    fn up(&self, cluster: &Cluster) -> Daemon {
        self.try_up(cluster).unwrap()
    }

    #[track_caller]
    fn refuses(&self, cluster: &Cluster, words: &str) {
        let said = format!("{:#}", self.try_up(cluster).err().unwrap());
        assert!(said.contains(words), "{said}");
    }

    fn changes(&self, cluster: &Cluster) -> Vec<String> {
        rig::changes(&*self.provider(cluster), cluster)
    }

    /// As an operator who has no files.
    fn down(&self, cluster: &Cluster, purge: bool) -> Result<()> {
        self.provider_of("another", cluster)
            .destroy(purge, &self.notes)
    }

    fn inject(&self, fault: Fault) {
        self.cloud.inject(&fault).unwrap();
    }

    fn misbehave(&self, method: &str, times: u32, how: Misbehaviour) {
        self.inject(Fault::Calls(Calls {
            method: method.into(),
            about: None,
            times: Some(times),
            how,
        }));
    }

    fn quota(&self, metric: &str, limit: u64) {
        self.inject(Fault::Quota {
            metric: metric.into(),
            limit,
        });
    }

    fn stockout(&self, flavor: &str, spare: u32) {
        self.inject(Fault::Stockout {
            zone: None,
            machine_type: Some(flavor.into()),
            spare,
        });
    }

    /// Each as `COLLECTION/NAME/ID`.
    fn inventory(&self) -> Vec<String> {
        self.cloud.inventory().into_keys().collect()
    }

    fn all(&self, collection: &str) -> Vec<Value> {
        let all = self.cloud.inventory().into_iter();
        let own = all.filter(|(path, _)| path.split('/').next() == Some(collection));
        own.map(|(_, resource)| resource).collect()
    }

    fn names(&self, collection: &str) -> Vec<String> {
        sorted(
            self.all(collection)
                .iter()
                .map(|resource| resource["name"].as_str().unwrap().to_owned()),
        )
    }

    fn get(&self, collection: &str, name: &str) -> Value {
        let mut all = self.all(collection).into_iter();
        all.find(|resource| resource["name"] == name)
            .unwrap_or_else(|| panic!("there is no {name}"))
    }

    fn calls(&self, method: &str) -> usize {
        self.cloud
            .requests()
            .iter()
            .filter(|request| request.method == method)
            .count()
    }

    fn has_noted(&self, words: &str) -> bool {
        self.notes
            .0
            .lock()
            .unwrap()
            .iter()
            .any(|note| note.contains(words))
    }
}
