//! `doctor`, on a real cluster that is broken one link at a time.

use crate::support::{Project, assert_has, assert_lacks, eventually};

const FILE: &str = r#"
cluster.name = "doc"
hosts.ctl.roles = ["control", "accounting", "storage"]
hosts.login.roles = ["login"]
nodesets.cpu.static = 1
"#;

/// Each broken link, with its machines.
fn broken(project: &Project) -> String {
    let ran = project.run("doctor --json");
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(ran.code, i32::from(report["healthy"] == false));
    let findings = report["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|finding| finding["severity"] == "broken");
    let mut links = Vec::from_iter(
        findings.map(|finding| format!("{} {}", finding["link"], finding["machines"])),
    );
    links.dedup();
    links.join("; ").replace(['"', '[', ']'], "")
}

#[test]
#[ignore = "needs root"]
fn names_each_broken_link_and_its_fix_mends_it() {
    let project = Project::with(FILE);
    assert_has(&project.run("doctor").fails(1), "doc is not up");
    project.ok("up --yes");
    eventually("true", || {
        let healthy = "doc is healthy: examined 3 machines. A job ran on doc-cpu-0.";
        project.run("doctor").stdout.contains(healthy).to_string()
    });
    assert_has(&project.run("doctor --nodes n9").fails(2), "no machine");

    project.root("ctl", "systemctl restart slurmctld");
    project.root(
        "ctl",
        "scontrol update PartitionName=$(sinfo -ho %R) State=DOWN",
    );
    project.await_text("is DOWN", || project.run("doctor").stdout);
    project.root(
        "ctl",
        "scontrol update PartitionName=$(sinfo -ho %R) State=UP",
    );
    let window = "ReservationName=window";
    project.root("ctl", &format!("scontrol create reservation {window} Start=now Duration=60 Users=root Flags=MAINT Nodes=ALL"));
    project.await_text("maintenance list", || project.run("doctor").stdout);
    assert_has(&project.ok("status"), "no node is in service");
    project.root("ctl", &format!("scontrol delete {window}"));
    let fill = "mount -t tmpfs -o size=4k full /home; head -c 4096 /dev/zero >/home/all";
    project.root("login", fill);
    assert_has(&project.run("doctor").fails(1), "the share /home is full");
    project.root("login", "umount /home");

    let another_key = "head -c 64 /dev/urandom >/etc/munge/munge.key; systemctl restart munge";
    project.root("login", another_key);
    assert_eq!(broken(&project), "munge login");
    project.ok("up --yes");
    project.root("login", "umount /home");
    project.root(
        "login",
        "sed '/ ctl/d' /etc/hosts >/tmp/hosts; cat /tmp/hosts >/etc/hosts",
    );
    project.root("ctl", "systemctl stop mariadb");
    assert_eq!(broken(&project), "dns login; share login; database ctl");
    project.ok("up --yes");
    eventually("", || broken(&project));
    project.root("login", "systemctl stop ssh");
    project.root(
        "ctl",
        "scontrol update node=doc-cpu-0 state=down reason=smoke",
    );
    assert_eq!(broken(&project), "service login; slurm doc-cpu-0");

    let secret = project.root(
        "ctl",
        "sed -n 's/^StoragePass=//p' /etc/slurm/slurmdbd.conf",
    );
    let leak = "systemd-run --wait --unit=slurm-leak sed -n 's/^StoragePass=/leaked /p' /etc/slurm/slurmdbd.conf";
    project.root("ctl", &format!("{leak}; journalctl --sync"));
    project.root("ctl", "echo >/etc/slurmyard/ca.pem");
    let said = project.run("doctor --bundle help.tar.gz").fails(1);
    assert_has(&said, "broken: certificate on ctl");
    let unpacked = project
        .program("tar")
        .args(["-xzOf", "help.tar.gz"])
        .output();
    let unpacked = String::from_utf8(unpacked.unwrap().stdout).unwrap();
    assert_lacks(&unpacked, &secret);
    for part in ["leaked <secret>", "NodeName=doc-cpu-0", "doc-cpu-0 slurmd"] {
        assert_has(&unpacked, part);
    }
    assert_has(
        &project.run("doctor --bundle help.tar.gz").fails(2),
        "left alone",
    );
}
