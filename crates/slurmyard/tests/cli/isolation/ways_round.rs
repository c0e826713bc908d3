//! The ways in which Slurm alone would put two tenants on a node.

use super::Tenants;
use crate::support::{assert_has, assert_lacks, eventually};

pub fn at_submit(cluster: &Tenants) {
    for (user, options, words) in [
        ("u2", "-p ci --mcs-label=user:u1", "Leave --mcs-label out"),
        ("u2", "-p labs --mcs-label=chem", "Give --mcs-label=physics"),
        (
            "u4",
            "-p labs",
            "Give --mcs-label=chem or --mcs-label=physics",
        ),
        ("u1", "-p secure --mcs-label=y", "Give --mcs-label=x"),
        ("u2", "-p secure", "you have none"),
        ("u2", "--mcs-label=user:u1", "is shared by all"),
        ("u3", "-p funded -A lab", "Invalid account"),
        ("u3", "-p funded --mcs-label=account:lab", "can't carry"),
        ("u2", "-p open,ci", "Give only one: --partition=ci"),
        ("u2", "-p open : -p labs --mcs-label=chem", "can't carry"),
        ("u2", "--comment=fail", "the submit policy failed"),
        ("u2", "--comment=refuse", "the site says 1"),
    ] {
        assert_has(&cluster.try_submit(user, options).fails(1), words);
    }
    for (user, options, label) in [
        ("u2", "--comment=move", "user:u2"),
        ("u1", "-p funded -A GRANT", "account:grant"),
        ("u4", "-p secure", "label:y"),
    ] {
        let job = cluster.submit(user, &format!("--hold {options}"));
        assert_eq!(cluster.field(&job, "MCSLabel"), label);
    }

    cluster.start("u1", "-p ci -w n1");
    for options in ["-p ci --oversubscribe", "", "-p labs --exclusive=mcs"] {
        cluster.stuck("u2", &format!("-w n1 {options}"));
    }
    cluster.stuck("u1", "-w n1 -p open");
    let parts = cluster.submit("u2", "-p open -w n2 : -p labs -w n1 --mcs-label=physics");
    cluster.pass("u1", "-p ci -w n1");
    assert_eq!(cluster.root("squeue -h -t R -o %u"), "u1");
    let labels = cluster.root(&format!("squeue -h -j {parts} -O MCSLabel | sort | xargs"));
    assert_eq!(labels, "group:physics open");
    cluster.clear();
}

pub fn by_editing(cluster: &Tenants) {
    let edit =
        |job: &str, change: &str| cluster.by("u1", &format!("scontrol update job={job} {change}"));
    let refused =
        |job: &str, change: &str| assert_has(&edit(job, change).fails(1), "submit it anew");
    let open = cluster.submit("u1", "--hold");
    for partition in ["ci", "labs", "funded", "secure", "open,ci"] {
        refused(&open, &format!("partition={partition}"));
    }
    edit(&open, "account=grant timelimit=5").ok();
    assert_has(&edit(&open, "comment=fail").fails(1), "policy failed");

    let funded = cluster.submit("u1", "--hold -p funded");
    refused(&funded, "account=grant");
    refused(&funded, "account=");
    refused(&funded, "partition=open");
    assert_eq!(cluster.field(&funded, "Account"), "lab");

    let array = cluster.submit("u1", "--hold --array=1-3");
    edit(&format!("{array}_2"), "partition=ci").fails(1);
    assert_lacks(&cluster.field(&array, "Partition"), "ci");

    let requeued = cluster.start("u1", "-p funded");
    cluster
        .by("u1", &format!("scontrol requeuehold {requeued}"))
        .ok();
    eventually("PENDING", || cluster.field(&requeued, "State"));
    refused(&requeued, "account=grant");
    refused(&requeued, "partition=ci");
    assert_eq!(cluster.field(&requeued, "MCSLabel"), "account:lab");
    cluster.clear();
}

pub fn past_a_wiped_label_and_a_restart(cluster: &Tenants) {
    cluster.start("u1", "-p labs -w n1");
    cluster.start("u2", "-p labs -w n1");
    cluster.start("u3", "-p secure -J y --mcs-label=y -w n2");
    // Its end takes the label off the node.
    cluster.pass("u3", "-p secure -J y --mcs-label=y -w n2 --exclusive=user");
    eventually("MCS_label=N/A", || {
        cluster.root("scontrol show node n2 | grep -o 'MCS_label=[^ ]*'")
    });
    let waiting = [
        cluster.stuck("u2", "-w n2"),
        cluster.stuck("u3", "-p labs -w n1"),
    ];
    for change in [
        "true",
        "systemctl restart slurmctld",
        "scontrol reconfigure",
    ] {
        cluster.root(change);
        eventually("0", || cluster.by("u4", "squeue").code.to_string());
        cluster.pass("u4", "-p labs -J physics --mcs-label=physics -w n1");
        for job in &waiting {
            assert_eq!(cluster.field(job, "State"), "PENDING", "after {change}");
        }
    }

    eventually("n1 group:physics u1,u2 2 -", || {
        cluster
            .by("u3", "slurmyard tenants | tr -s ' ' | grep ^n1")
            .ok()
    });
    for (filter, node) in [
        ("--user u2", "n1"),
        ("--label y", "n2"),
        ("--node n2", "n2"),
    ] {
        let nodes = &cluster.0.json(&format!("tenants {filter}"))["nodes"];
        assert_eq!((&nodes[0]["name"], nodes.get(1)), (&node.into(), None));
    }
    assert_has(&cluster.0.run("tenants --node n9").fails(2), "no node");
    cluster.clear();
}

pub fn by_backfill(cluster: &Tenants) {
    cluster.start("u1", "-p ci -w n1");
    cluster.stuck("u1", "-p ci -N2 --exclusive");
    let short = "sbatch --parsable -p ci -t 1 --nice=100000 -o /dev/null --wrap 'sleep 2'";
    let jobs = ["u2", "u3", "u1", "u2"].map(|user| cluster.by(user, short).ok());
    let sacct = format!("sacct -nXP -j {} -o state,flags", jobs.join(","));
    eventually("4", || {
        cluster
            .root(&sacct)
            .matches("COMPLETED")
            .count()
            .to_string()
    });
    assert_has(&cluster.root(&sacct), "SchedBackfill");
    cluster.clear();
}

/// Only an operator can suspend a job, and Slurm then forgets whose the node is.
pub fn by_suspension_is_refused_and_reported(cluster: &Tenants) {
    let first = cluster.start("u1", "-p labs -w n1");
    let sleepers = "grep -lsa '^sleep.3600' /proc/[0-9]*/cmdline | wc -l";
    eventually("1", || cluster.0.root("n1", sleepers));
    cluster.root(&format!("scontrol suspend {first}"));
    cluster.0.root("n1", "systemctl restart slurmd");
    let intrude = "sbatch --parsable -p labs -w n1 -o /dev/null --wrap 'touch intruded'";
    let intruder = cluster.by("u3", intrude).ok();
    eventually("PENDING 1", || {
        let fields = ["State", "RestartCnt"].map(|name| cluster.field(&intruder, name));
        fields.join(" ")
    });
    cluster.by("u3", "test ! -e intruded").ok();
    let state = || cluster.root("sinfo -h -n n1 -p open -o %T");
    cluster.0.await_text("drain", state);
    cluster.root(&format!("scancel {intruder}"));

    // If the node is mistaken too, the audits are left.
    let mistake = format!("echo group:chem >/run/slurmyard-tenant-jobs/{first}");
    cluster.0.root("n1", &mistake);
    cluster.root("scontrol update node=n1 state=resume");
    cluster.0.root("n1", "systemctl restart slurmd");
    let second = cluster.start("u3", "-p labs -w n1");
    cluster.root(&format!("scontrol resume {first}"));

    eventually(proto::tenants::DRAIN_REASON, || {
        cluster.root("sinfo -h -n n1 -p open -o %E")
    });
    eventually("true", || {
        let log = cluster.0.ok("logs slurmyard-daemon");
        (log.contains("n1 holds more than one tenant") && log.contains("of group:chem")).to_string()
    });
    assert_has(&cluster.0.ok("tenants"), "MIXED group:chem,group:physics");
    // The refused job is listed too, if its refusal crossed into another second.
    eventually(&format!("{first},{second}"), || {
        let audit = cluster.0.run("tenants --audit --json");
        let found: serde_json::Value = serde_json::from_str(&audit.stdout).unwrap();
        let pairs = found["overlaps"].as_array().unwrap().iter().map(|overlap| {
            let mut jobs = [0, 1].map(|at| overlap["jobs"][at]["id"].as_str().unwrap());
            jobs.sort_by_key(|id| id.parse::<u32>().unwrap());
            jobs.join(",")
        });
        String::from_iter(pairs.filter(|pair| *pair != format!("{first},{intruder}")))
    });
    assert_has(&cluster.0.run("tenants --audit").fails(1), "until now");
}
