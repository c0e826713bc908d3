//! A site's own services and roles, on a host with no Slurm and on a node.

use super::Site;
use crate::support::{assert_has, assert_lacks, eventually};

const SERVICES: &str = r#"
[roles.licensing]

[files.licence]
path = '/opt/lm/licence'
content = 'valid'
mode = '0600'
owner = 'lm'
roles = 'licensing'

[services.licence]
roles = 'licensing'
command = ['/bin/sh', '-c', 'cp /opt/lm/licence loaded; printf "%s|" "$@" >words; exec sleep inf', 'sh', '%h $HOME', ';', "a\n\\'", '']
user = 'lm'
restart_on = ['licence']
check = ['sh', '-c', 'grep -q ^valid /var/lib/site-licence/loaded || { echo "expired for $USER"; exit 1; }']

[files.unit]
path = '/etc/systemd/system/sensor.service'
content = "[Service]\nExecStart=sleep inf\n[Install]\nWantedBy=multi-user.target\n"
nodesets = 'cpu'

[services.sensor]
unit = 'sensor.service'
nodesets = 'cpu'
"#;

#[test]
#[ignore = "needs root"]
fn a_service_runs_on_a_host_that_has_left_slurm() {
    let site = Site::with_packages("head,n[1-2]", &[]);
    site.edit("'n[1-2]'", "'n1'");
    site.append("[hosts.n2]\nroles = ['login']");
    site.ok("up");
    // As on an adopted host, whose own key was the cluster's.
    let key = "/etc/munge/munge.key";
    site.on("n2", &format!("mkdir -p /var/lib/slurmyard/originals; cp -p --parents {key} /var/lib/slurmyard/originals"));

    site.edit("['login']", "[]");
    let plain = site.read("cluster.toml");
    site.edit("roles = []", "roles = ['licensing']");
    site.append(SERVICES);
    site.ok("up");
    site.on(
        "n2",
        &format!("test ! -e {key}; test ! -e /etc/slurm/slurm.conf"),
    );
    assert_eq!(
        site.try_on("n2", "systemctl is-active munge").stdout,
        "inactive\n"
    );
    assert_lacks(&site.on("head", "cat /etc/ssh/shosts.equiv"), "n2");
    assert_eq!(
        site.on("n2", "cat /var/lib/site-licence/words"),
        "%h $HOME|;|a\n\\'||"
    );
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    let states = || {
        let status = site.run("status --json").stdout;
        let status: serde_json::Value = serde_json::from_str(&status).unwrap_or_default();
        let services = status["services"].as_array().into_iter().flatten();
        let state = |one: &serde_json::Value| {
            format!("{} {} {}", one["name"], one["machine"], one["state"])
        };
        Vec::from_iter(services.map(state))
            .join(", ")
            .replace('"', "")
    };
    eventually("licence n2 active, sensor n1 active", states);

    site.edit("'valid'", "'valid again'");
    assert_has(
        &site.ok("up --limit licensing"),
        "restart service site-licence",
    );
    let loaded = "cat /var/lib/site-licence/loaded";
    eventually("valid again", || site.on("n2", loaded));

    site.on("n2", "echo old >/var/lib/site-licence/loaded");
    site.on("n1", "systemctl stop sensor");
    eventually("licence n2 unhealthy, sensor n1 inactive", states);
    let said = site.run("doctor").fails(1);
    assert_has(
        &said,
        "site-licence runs, but fails its check: expired for lm",
    );
    assert_has(&said, "sensor is inactive");
    assert_has(&site.ok("plan"), "start service sensor");

    site.append(
        "[services.broken]\nhosts = 'n2'\ncommand = ['/bin/sh', '-c', 'echo no seats; exit 1']",
    );
    assert_has(&site.run("up").fails(1), "can't start service site-broken");
    site.on("n1", "systemctl is-active sensor");

    site.write(&plain);
    site.ok("up");
    assert_eq!(
        site.on("n2", "systemctl list-units --all --no-legend 'site-*'"),
        ""
    );
    assert_eq!(
        site.try_on("n1", "systemctl is-active sensor").stdout,
        "inactive\n"
    );
    assert_eq!(
        site.on("n2", "stat -c %U /var/lib/site-licence/loaded"),
        "lm"
    );
    assert_has(&site.ok("plan --exit-code"), "Nothing to change");
    assert_eq!(site.json("status")["hosts"][1]["name"], "n2");
}
