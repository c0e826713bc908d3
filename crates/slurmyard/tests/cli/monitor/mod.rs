//! Real Prometheus, Alertmanager and node-exporter, and real jobs, in one sandbox.

mod alerts;
mod jobs;

use std::fs;

use serde_json::Value;

use crate::support::{Project, assert_has, assert_lacks, eventually};

/// n2 is a burst node.
const CLUSTER: &str = "
[cluster]
name = 'test'

[hosts.ctl]
roles = ['control', 'monitor', 'grafana']

[users]
u1 = { uid = 2001, accounts = ['lab'] }
u2 = { uid = 2002, accounts = ['lab'] }

[nodesets.cpu]
names = 'n[1-2]'
static = 1
burst = 1
idle_timeout = '5s'
cpus = 4
memory = '4G'
gpus = 2

[fleet]
retry_after = '10s'

[backup]
every = '1d'
directory = '/proc/unwritable'

[mail]
relay = 'ctl'
port = 2525
from = 'slurm@example.org'
tls = false

[monitor]
interval = '3s'
rules = 'rules.yml'
mute = 'Muted'

[monitor.receivers.pager]
webhook = 'http://127.0.0.1:8000/pager'
token.file = 'token'
only_critical = true

[monitor.receivers.team]
mail = 'team@example.org'
slack.file = 'slack'
";

const RULES: &str = "groups:
  - name: site
    rules:
      - { alert: Muted, expr: vector(1), labels: { severity: critical } }
      - { alert: Mild, expr: vector(1), labels: { severity: warning } }
";

impl Project {
    /// The values of a label in a query's result, sorted.
    fn labelled(&self, query: &str, label: &str) -> String {
        let get = "exec -- slurmyard internal ask-monitor prometheus /api/v1/query";
        let ran = self.command(get).arg(format!("query={query}")).output();
        let reply: Value =
            serde_json::from_str(&crate::support::Ran::from(ran.unwrap()).ok()).unwrap();
        let series = reply["data"]["result"].as_array().unwrap().iter();
        let mut values =
            Vec::from_iter(series.map(|series| series["metric"][label].as_str().unwrap_or("?")));
        values.sort();
        values.join(" ")
    }
}

#[test]
#[ignore = "needs root"]
fn a_monitored_cluster() {
    let project = Project::with(CLUSTER);
    let slack = "http://127.0.0.1:8000/slack-secret";
    for (name, text) in [
        ("rules.yml", RULES),
        ("token", "bearer-secret"),
        ("slack", slack),
    ] {
        fs::write(project.path(name), text).unwrap();
    }
    assert_lacks(&project.ok("plan"), "-secret");
    project.ok("up --yes");
    alerts::start_receivers(&project);
    eventually("agent alertmanager daemon node node prometheus", || {
        project.labelled("up == 1", "job")
    });

    users_are_kept_out(&project);
    let job = jobs::known_loads(&project);
    a_burst_node_is_followed_and_every_dashboard_has_data(&project);
    jobs::odd_names_and_a_requeue(&project);
    scrapers_never_wait_for_slurm(&project);
    alerts::rules_fire_and_reach_receivers(&project);
    jobs::a_report_outlives_the_samples(&project, &job);

    fs::write(
        project.path("rules.yml"),
        RULES.replace("vector(1)", "vector("),
    )
    .unwrap();
    assert_has(&project.run("up --yes").fails(1), "site-rules-1.yml");
}

fn users_are_kept_out(project: &Project) {
    let ask = |place: &str, to: &str, options: &str| {
        let script = format!(
            "printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' | openssl s_client -quiet -connect {to} {options} 2>&1 || true"
        );
        project.shell(place, &script).ok()
    };
    let key = "-cert /etc/slurmyard/monitor/certificate.pem -key /etc/slurmyard/monitor/key.pem";
    for (to, refusal) in [
        ("ctl:9090", "certificate required"),
        ("ctl:9093", "certificate required"),
        ("n1:9100", "certificate required"),
        ("n1:9306", "403 Forbidden"),
        ("ctl:9341", "403 Forbidden"),
    ] {
        assert_has(&ask("", to, key), "# TYPE");
        let said = ask("--user u1", to, "");
        assert_has(&said, refusal);
        assert_lacks(&said, "# TYPE");
    }
    let readable =
        "grep -rls 'PRIVATE KEY\\|-secret' /etc/slurmyard /etc/grafana /var/lib/slurmyard* || true";
    for machine in ["ctl", "n1"] {
        assert_has(&project.root(machine, readable), "key.pem");
        assert_eq!(
            project
                .shell(&format!("--user u1 --on {machine}"), readable)
                .ok(),
            ""
        );
    }
}

fn a_burst_node_is_followed_and_every_dashboard_has_data(project: &Project) {
    let scraped = || project.labelled("up{node='n2'} == 1", "job");
    assert_eq!(scraped(), "");
    let job = project.start_job("-w n2 --gres=gpu:1 --mem=100M");
    // A stand-in: there is no GPU here.
    let said = "printf '0, 80, 1024, 4096\\n1, 5, 1, 4096\\n'";
    project.root(
        "n2",
        &format!(
            "cd /usr/local/bin; echo \"#!/bin/sh\n{said}\" >new; chmod +x new; mv new nvidia-smi"
        ),
    );
    eventually("agent node", scraped);

    let mut queries = Vec::new();
    for name in ["cluster", "node", "jobs", "job"] {
        let text = project.root(
            "ctl",
            &format!("cat /etc/slurmyard/monitor/dashboards/{name}.json"),
        );
        let dashboard: Value = serde_json::from_str(&text).unwrap();
        let list = |value: &Value| value.as_array().unwrap().clone();
        for target in list(&dashboard["panels"])
            .iter()
            .flat_map(|panel| list(&panel["targets"]))
        {
            queries.push(target["expr"].as_str().unwrap().to_owned());
        }
        for variable in list(&dashboard["templating"]["list"]) {
            let query = variable["query"]
                .as_str()
                .unwrap()
                .strip_prefix("label_values(");
            let parts = query.and_then(|query| query.strip_suffix(')')?.split_once(", "));
            queries.extend(parts.map(|(metric, label)| format!("{metric}{{{label}!=''}}")));
        }
    }
    assert!(queries.len() > 25);
    for query in queries {
        let values = [
            ("$__rate_interval", "1m"),
            ("$__range", "6h"),
            ("$node", "n2"),
            ("$job_id", &job),
        ];
        let query = values
            .iter()
            .fold(query, |text, (name, value)| text.replace(name, value));
        eventually(&query, || {
            match project.labelled(&query, "node").is_empty() {
                true => "no data".into(),
                false => query.clone(),
            }
        });
    }
    assert_eq!(
        project.labelled("slurmyard_job_gpu_busy_ratio == 0.8", "user"),
        "u1"
    );
    eventually("80", || {
        let busy = jobs::report(project, &job)["efficiency"]["gpu"].as_f64();
        format!("{:.0}", busy.unwrap_or(0.0) * 100.0)
    });
    project.finish_job(&job);
    eventually("", || project.labelled("up{node='n2'}", "job"));
    // Its machine is gone.
    let nodes = &jobs::report(project, &job)["jobs"][0]["nodes"];
    assert_eq!(nodes[0]["gpus"][0]["peak_memory_bytes"], 1 << 30);
}

fn scrapers_never_wait_for_slurm(project: &Project) {
    let page = "slurmyard internal ask-monitor daemon /metrics";
    let pause = |signal| {
        project.root(
            "ctl",
            &format!("systemctl kill --kill-whom=main -s {signal} slurmdbd"),
        )
    };
    pause("STOP");
    let accounting = || {
        project.root(
            "ctl",
            &format!("{page} | grep '^slurmyard_slurm_up.*slurmdbd' | cut -d' ' -f2"),
        )
    };
    eventually("0", accounting);
    let script = format!(
        "cd $(mktemp -d); for name in sinfo squeue sacctmgr sacct scontrol; do
            printf '#!/bin/sh\\necho %s >>/tmp/calls\\nexec /usr/bin/%s \"$@\"\\n' $name $name >$name; chmod +x $name
        done
        : >/tmp/calls; chmod 666 /tmp/calls; began=$(date +%s); mv * /usr/local/bin/
        seq 200 | xargs -P 50 -I{{}} {page} >pages
        rm /usr/local/bin/sinfo /usr/local/bin/squeue /usr/local/bin/sacct* /usr/local/bin/scontrol
        echo $(grep -o 'slurmyard_nodes.state=.idle' pages | wc -l) $(wc -l </tmp/calls) $(($(date +%s) - began)) \
            $(pgrep -cx sacctmgr || true)"
    );
    let counts = project.root("ctl", &script);
    let counts = Vec::from_iter(counts.split(' ').map(|count| count.parse::<u32>().unwrap()));
    let [pages, calls, seconds, hanging] = counts[..] else {
        panic!()
    };
    // The daemon's own looks go on, a few in each second.
    assert!(
        pages == 200 && calls <= 20 + 6 * seconds && hanging <= 2,
        "{counts:?}"
    );
    pause("CONT");
    eventually("1", accounting);
}
