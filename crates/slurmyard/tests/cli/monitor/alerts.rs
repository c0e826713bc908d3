//! The rules, and their way to receivers on the cluster's own controller.

use crate::support::{Project, assert_has, assert_lacks, eventually};

const TESTS: &str = include_str!("rules-test.yml");

pub fn start_receivers(project: &Project) {
    let script = include_str!("receiver.sh");
    project
        .with_input("exec -- tee /tmp/receiver.sh", script)
        .ok();
    for (port, protocol) in [(8000, "http"), (2525, "smtp")] {
        let listen = format!("systemd-socket-activate --listen {port} --accept --inetd");
        project.root(
            "ctl",
            &format!("touch /tmp/heard; systemd-run {listen} /bin/sh /tmp/receiver.sh {protocol}"),
        );
    }
    project.root("ctl", "! systemctl start slurmyard-backup");
}

pub fn rules_fire_and_reach_receivers(project: &Project) {
    let names = project.root(
        "ctl",
        "sed -n 's/.*- alert: //p' /etc/slurmyard/monitor/rules.yml",
    );
    for name in names.lines() {
        assert_has(TESTS, &format!("alertname=\"{name}\""));
    }
    project.with_input("exec -- tee /tmp/tests.yml", TESTS).ok();
    project.root("ctl", "promtool test rules /tmp/tests.yml");

    project.ok("fault stockout");
    let job = project.submit("-w n2");
    project.root("ctl", "scontrol update nodename=n1 state=drain reason=test");
    let raised = "ALERTS{alertname=~'Stockout|NodeDrained|Muted'}";
    eventually("Muted NodeDrained Stockout", || {
        project.labelled(raised, "alertname")
    });
    project.root(
        "ctl",
        &format!("scancel {job}; scontrol update nodename=n1 state=resume"),
    );

    let heard = || project.root("ctl", "cat /tmp/heard");
    for part in [
        "POST /pager",
        "Authorization: Bearer bearer-secret",
        r#""commonAnnotations":{"summary":"The last backup on ctl failed."}"#,
        "POST /slack-secret",
        r#""title":"[firing] test: Mild""#,
        "RCPT TO:<team@example.org>",
        "Subject: [firing] test: BackupFailed",
    ] {
        eventually(part, || {
            Some(heard())
                .filter(|line| !line.contains(part))
                .unwrap_or(part.into())
        });
    }
    assert_lacks(&heard(), "Muted");
    // Only the pager is sent an alert's labels, and it wants no warnings.
    assert_lacks(&heard(), r#""alertname":"Mild""#);
}
