//! Tests of the OpenStack provider, and their shared fixtures.

mod access;
mod hosts;
mod nodes;
mod site;

use fleet::{Intent, Outcome, Work};
use providers::openstack::{Profile, Rehearsal};
use providers::{Places, Provider};
use serde_json::Value;

use slurmyard_simcloud::openstack::{self, Calls, Fault, Misbehaviour, OpenStack, Settings};
use spec::Cluster;

use crate::rig::{self, Daemon, Fixture, Simulated};

const HOSTS: &str =
    "[hosts.ctl]\nroles = ['control', 'accounting', 'storage']\n[hosts.login]\nroles = ['login']\n";

type Rig = Fixture<OpenStack>;

impl Simulated for OpenStack {
    fn provider(rig: &Rig, places: Places, cluster: &Cluster) -> Box<dyn Provider> {
        let (url, login) = (rig.cloud.endpoint() + "/identity", &rig.login);
        let clouds = format!("clouds: {{c: {{auth: {{auth_url: '{url}', {login}}}}}}}");
        let rehearsal = Rehearsal {
            profile: Profile::parse(&clouds, None).unwrap(),
            auth_url_inside: url,
            guests: None,
        };
        providers::openstack::provider(cluster, places, Some(rehearsal)).unwrap()
    }

    fn collection(path: &str) -> Option<&str> {
        path.split('/').next()
    }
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
    rig::parse(&text)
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
        let mut rig = Self::start(settings);
        rig.login =
            format!("username: '{user}', password: '{password}', project_name: '{project}'");
        rig
    }

    #[track_caller]
    fn refuses(&self, cluster: &Cluster, words: &str) {
        let said = self.refusal(cluster);
        assert!(said.contains(words), "{said}");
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

    fn has_noted(&self, words: &str) -> bool {
        self.notes
            .0
            .lock()
            .unwrap()
            .iter()
            .any(|note| note.contains(words))
    }
}
