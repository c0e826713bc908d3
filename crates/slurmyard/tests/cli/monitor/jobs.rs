//! Reports of jobs whose use is known. None of it depends on how fast they run.

use serde_json::Value;

use crate::support::{Project, assert_has, eventually};

const MIB: f64 = 1_048_576.0;
/// One second of CPU time.
const BURN: &str = "perl -e '1 until (times)[0] + (times)[1] >= 1'";
/// 200 MiB, for a moment.
const HEAP: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

pub fn report(project: &Project, job: &str) -> Value {
    let ran = project.shell("--user u1", &format!("slurmyard report --json {job}"));
    serde_json::from_str(&ran.stdout).unwrap_or_default()
}

fn submit(project: &Project, options: &str, script: &str) -> String {
    let sbatch = format!("exec --user u1 -- sbatch --parsable -w n1 {options}");
    project
        .with_input(&sbatch, &format!("#!/bin/sh\n{script}\n"))
        .ok()
}

/// Waits for its runs to be in these states, and for all of their figures.
#[track_caller]
fn finished(project: &Project, job: &str, states: &str) -> Value {
    eventually(states, || {
        let report = report(project, job);
        let runs = report["jobs"].as_array().into_iter().flatten();
        let states = runs.map(|run| run["state"].as_str().unwrap());
        let notes = report["notes"].as_array().into_iter().flatten();
        Vec::from_iter(states.chain(notes.filter_map(Value::as_str))).join(" ")
    });
    report(project, job)
}

#[track_caller]
fn assert_between(value: &Value, least: f64, most: f64) {
    let is_between = value
        .as_f64()
        .is_some_and(|figure| (least..=most).contains(&figure));
    assert!(is_between, "{value} is not from {least} to {most}");
}

/// The figures of a job that writes 200 MiB. None if the kernel took them out of the page cache, as some
/// virtual machines do at any time: they may then rightly count as memory.
fn write_a_file(project: &Project) -> Option<Value> {
    let script =
        "sleep 1; dd if=/dev/zero of=big bs=1M count=200; until [ -e seen ]; do sleep 0.2; done
        sh -c 'cat big >/dev/null; sed -n \"s/^read_bytes: //p\" /proc/$$/io' >read-again";
    let job = submit(project, "--mem=1G", script);
    // While it runs.
    eventually("true", || {
        let written = &report(project, &job)["jobs"][0]["nodes"][0]["written_bytes"];
        (written.as_f64() >= Some(200.0 * MIB)).to_string()
    });
    project.user("touch seen");
    let node = finished(project, &job, "COMPLETED")["jobs"][0]["nodes"][0].clone();
    let from_disk = project.user("cat read-again && rm big seen");
    (from_disk.parse::<f64>().unwrap() < 5.0 * MIB).then_some(node)
}

/// They share a node. Gives the id of the one that burns CPU time.
pub fn known_loads(project: &Project) -> String {
    let busy = submit(project, "-c2 --mem=100M", &format!("{BURN}; {BURN}"));
    let heap = submit(project, "--mem=1G", &format!("sleep 1; {HEAP}"));
    let array = submit(
        project,
        "--array=1-2 --mem=500M",
        &format!("sleep 1; [ $SLURM_ARRAY_TASK_ID = 1 ] || {{ {HEAP}; exit 3; }}"),
    );
    let killed = submit(project, "--mem=50M", &format!("sleep 1; {HEAP}"));

    let report = finished(project, &busy, "COMPLETED");
    let job = &report["jobs"][0];
    assert_between(&job["cpu_seconds"], 2.0, 2.4);
    assert_between(&job["peak_memory_bytes"], 1.0, 30.0 * MIB);
    assert_between(&job["efficiency"]["cpu"], 0.001, 0.6);
    assert_eq!(job["efficiency"]["gpu"], Value::Null);
    assert_eq!(report["advice"][0]["option"], "--cpus-per-task");

    let report = finished(project, &heap, "COMPLETED");
    assert_between(
        &report["jobs"][0]["peak_memory_bytes"],
        190.0 * MIB,
        220.0 * MIB,
    );
    assert_has(
        &project.user(&format!("slurmyard report {heap}")),
        "With --mem=",
    );

    let node = (0..5).find_map(|_| write_a_file(project));
    let node = node.expect("this machine keeps no file in its page cache");
    assert_between(&node["peak_memory_bytes"], 1.0, 30.0 * MIB);
    assert_between(
        &node["peak_memory_with_cache_bytes"],
        190.0 * MIB,
        250.0 * MIB,
    );

    let tasks = &finished(project, &array, "COMPLETED FAILED")["jobs"];
    assert_between(&tasks[0]["peak_memory_bytes"], 1.0, 30.0 * MIB);
    assert_between(&tasks[1]["peak_memory_bytes"], 190.0 * MIB, 220.0 * MIB);
    assert_has(
        &project.user(&format!("slurmyard report {array}_2")),
        &format!("Job {array}_2,"),
    );
    assert_eq!(
        finished(project, &killed, "OUT_OF_MEMORY")["advice"][0]["option"],
        "--mem"
    );
    // The agent has removed the cgroups that it kept.
    eventually("", || {
        project.root(
            "n1",
            "find /run /sys/fs/cgroup -type d -links 2 2>/dev/null | grep -E '(memory|cpuacct|scope)/(.*/)?job_[0-9]+(/slurmyard)?$' || true",
        )
    });

    assert_has(
        &project
            .shell("--user u2", &format!("slurmyard report {busy}"))
            .fails(1),
        "another user's",
    );
    let ask = format!(
        r#"body=$(echo '{{"format": 1, "usage_of_jobs": [{busy}]}}' | munge)
        printf 'POST /report HTTP/1.0\r\nContent-Length: %s\r\n\r\n%s' ${{#body}} "$body" | openssl s_client -quiet -connect ctl:9341"#
    );
    assert_has(&project.user(&ask), "cpu_seconds");
    assert_has(&project.shell("--user u2", &ask).ok(), r#""usage": []"#);
    assert_has(&project.run("report 99999").fails(1), "no job 99999");
    assert_has(&project.run("report 1,2").fails(2), "not a job id");
    busy
}

pub fn odd_names_and_a_requeue(project: &Project) {
    let name = r#"$(printf 'a|b\n UserId=root <b>"\\\377')"#;
    let script =
        format!("[ -z \"$SLURM_RESTART_COUNT\" ] || exec sleep 1; {BURN}; touch burnt; sleep 1000");
    project
        .with_input(
            "exec --user u1 -- tee odd.sh",
            &format!("#!/bin/sh\n{script}\n"),
        )
        .ok();
    let job = project.user(&format!(
        "sbatch --parsable -w n1 --mem=100M -J \"{name}\" odd.sh"
    ));
    let series = format!("slurmyard_job_info{{job_id='{job}',user='u1'}}");
    eventually("a|b\n UserId=root <b>\"\\\u{fffd}", || {
        project.labelled(&series, "name")
    });
    eventually("burnt", || project.user("ls burnt || true"));

    // The run ends while neither is there to hear of it.
    project.root("ctl", "systemctl stop slurmyard-daemon");
    project.root("n1", "systemctl kill -s STOP slurmyard-agent");
    project.root("ctl", &format!("scontrol requeuehold {job}"));
    eventually("PENDING", || {
        project.user(&format!("squeue -hj {job} -o %T"))
    });
    project.root("n1", "systemctl kill -s KILL slurmyard-agent");
    eventually("1", || {
        project.root("n1", "ls /var/lib/slurmyard/usage | wc -l")
    });
    project.root(
        "ctl",
        &format!("systemctl start slurmyard-daemon; scontrol update job={job} StartTime=now; scontrol release {job}"),
    );

    let runs = &finished(project, &job, "REQUEUED COMPLETED")["jobs"];
    assert_between(&runs[0]["cpu_seconds"], 1.0, 1.4);
    assert_between(&runs[1]["cpu_seconds"], 0.0001, 0.4);
    assert!(
        runs[1]["name"]
            .as_str()
            .unwrap()
            .starts_with("a|b\n UserId=root <b>")
    );
    assert_eq!(runs[1]["user"], "u1");
}

/// As the operator, with the cluster file.
pub fn a_report_outlives_the_samples(project: &Project, job: &str) {
    let before = report(project, job);
    let wipe = "rm -r /var/lib/slurmyard-monitor/prometheus";
    project.root("ctl", &format!("systemctl stop prometheus; {wipe}"));
    assert_eq!(project.json(&format!("report {job}")), before);
    project.root("ctl", "systemctl start prometheus");
}
