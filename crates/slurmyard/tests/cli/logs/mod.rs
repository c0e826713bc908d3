//! The `logs` role and every machine's shipper, through outages, with a stand-in in OpenSearch's place.

mod stand_in;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::sandbox::wait;
use crate::support::{Project, assert_has, assert_lacks, eventually};
use stand_in::{Mood, StandIn};

/// Its OpenSearch only sleeps. The stand-in listens in that service's network.
const CLUSTER: &str = r#"
cluster.name = 'test'
users.u1 = { uid = 2001, accounts = ['lab'] }
hosts.ctl.roles = ['control', 'logs']
nodesets.cpu = { names = 'n1', cpus = 2, memory = '1G' }
logs = { every = '1s', archive = '/srv/search.tar.gz' }

[hooks.archive]
when = 'before'
roles = ['logs']
run = '''
cd /srv; mkdir -p search/bin search/config
printf '#!/bin/sh\nreadlink /proc/self/ns/net >$OPENSEARCH_PATH_CONF/net; exec sleep infinity' >search/bin/opensearch
chmod +x search/bin/opensearch
tar -czf search.tar.gz search; sha512sum search.tar.gz >search.tar.gz.sha512
'''
"#;

const OLD_INDEX: &str = "slurmyard-test.logs-2020.01.01";

struct Scene {
    project: Project,
    server: Arc<Mutex<StandIn>>,
}

impl Scene {
    fn up() -> Self {
        let (project, server) = (Project::with(CLUSTER), Arc::<Mutex<StandIn>>::default());
        let old = (OLD_INDEX.into(), "1".into());
        server.lock().unwrap().documents.insert(old, json!({}));
        let mut up = project.spawn("up --yes");
        // `up` has deadlines of its own, and may have to build an image first.
        while up.try_wait().unwrap().is_none() {
            let namespace = project
                .shell("--on ctl", "cat /run/slurmyard-opensearch/net")
                .stdout;
            if namespace.ends_with('\n') {
                assert_ne!(
                    namespace.trim(),
                    project.root("ctl", "readlink /proc/self/ns/net")
                );
                StandIn::serve(server.clone(), namespace.trim());
                break;
            }
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        wait(up).ok();
        Self { project, server }
    }

    fn look<T>(&self, look: impl FnOnce(&mut StandIn) -> T) -> T {
        look(&mut self.server.lock().unwrap())
    }

    /// What `show` makes of the documents that it picks, in order.
    fn shown(&self, show: impl Fn(&Value) -> Option<String>) -> String {
        let mut all =
            self.look(|server| Vec::from_iter(server.documents.values().filter_map(show)));
        all.sort();
        all.join("\n")
    }

    fn jobs(&self) -> String {
        self.shown(|document| {
            Some(format!(
                "{} {} {} {}",
                document["shown_id"].as_str()?,
                document["state"],
                document["user"],
                document["name"]
            ))
        })
    }
}

#[test]
#[ignore = "needs root"]
fn nothing_is_lost_or_doubled_across_outages() {
    let scene = Scene::up();
    let project = &scene.project;
    eventually("false", || {
        scene
            .look(|server| server.documents.keys().any(|key| key.0 == OLD_INDEX))
            .to_string()
    });
    for (host, service) in [("ctl", "slurmctld"), ("n1", "slurmd")] {
        let is_there = |document: &Value| {
            (document["host"] == host && document["service"] == service).then(|| "x".into())
        };
        eventually("false", || scene.shown(is_there).is_empty().to_string());
    }
    users_are_kept_out(project);

    // More than one page, and two lines that are alike to the microsecond.
    let held = scene
        .project
        .user("sbatch --parsable --hold -J held --wrap true")
        .parse::<u32>()
        .unwrap();
    scene.look(|server| server.mood = Mood::Down);
    project.root(
        "n1",
        "systemd-run -q --wait --unit=chatter sh -c 'seq 1500; echo 1500'",
    );
    project.user(&format!(
        "scancel {held}; ! srun -J \"$(printf 'a|b\\nc')\" false"
    ));
    let complaints = || {
        project.root(
            "n1",
            "journalctl -qu slurmyard-logs | grep -c -m1 'answered 503' || true",
        )
    };
    eventually("1", complaints);
    project.root("n1", "systemctl kill -s KILL slurmyard-logs");

    // The controller keeps the record of a job that ends while accounting is down.
    project.root("ctl", "systemctl stop slurmdbd");
    project.user("srun -J unseen true");
    scene.look(|server| server.mood = Mood::Busy);
    eventually("true", || {
        scene.look(|server| server.refusals >= 400).to_string()
    });
    scene.look(|server| (server.mood, server.repeats) = (Mood::Mute, 0));
    eventually("true", || {
        scene.look(|server| server.repeats >= 1000).to_string()
    });
    project.root("ctl", "systemctl start slurmdbd");
    scene.look(|server| server.mood = Mood::Well);

    let numbers = Vec::from_iter(
        (1..=1500)
            .chain([1500])
            .map(|number| format!("{number:04}")),
    )
    .join("\n");
    let chatter = || {
        let number = |document: &Value| document["message"].as_str()?.parse::<u32>().ok();
        scene.shown(|document| {
            Some(format!(
                "{:04}",
                number(document).filter(|_| document["service"] == "chatter")?
            ))
        })
    };
    eventually(&numbers, chatter);
    let expected = format!(
        "{held} \"CANCELLED\" \"u1\" \"held\"\n{} \"FAILED\" \"u1\" \"a|b\\nc\"\n{} \"COMPLETED\" \"u1\" \"unseen\"",
        held + 1,
        held + 2
    );
    let users_jobs = || {
        Vec::from_iter(
            scene
                .jobs()
                .lines()
                .skip_while(|line| !line.contains("held")),
        )
        .join("\n")
    };
    eventually(&expected, users_jobs);
    assert_has(&project.ok("plan --exit-code"), "Nothing to change");
}

fn users_are_kept_out(project: &Project) {
    let status = |place: &str, options: &str| {
        let curl = "curl -sk --noproxy '*' -o /dev/null -w '%{http_code}'";
        project
            .shell(place, &format!("{curl} {options} || true"))
            .ok()
    };
    let health = "127.0.0.1:9200/_cluster/health";
    assert_eq!(status("--user u1", &format!("http://{health}")), "000");
    assert_eq!(status("--user u1", &format!("https://{health}")), "401");
    assert_eq!(
        project.user("find /etc/slurmyard -name 'logs*' -readable"),
        ""
    );
    let admin = format!("-u admin:$(cat /etc/slurmyard/logs-admin-password) https://{health}");
    assert_eq!(status("--on ctl", &admin), "200");
    let password = project.root("ctl", "cat /etc/slurmyard/logs-admin-password");
    assert_lacks(&project.root("n1", "cat /etc/slurmyard/logs*"), &password);
}
