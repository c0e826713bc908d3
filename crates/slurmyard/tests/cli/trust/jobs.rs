//! Jobs survive `down`, `backup` and `restore`.

use std::fs;

use crate::contract::clouds::{Cloud, GCE, OPENSTACK, SANDBOX};
use crate::sandbox::elastic::QUICK;
use crate::sandbox::wait;
use crate::support::{Project, assert_has, assert_lacks, eventually};

const STATE: &str = "/var/lib/slurmyard/cluster";
const SAFETY_COPIES: &str = "/var/backups/slurmyard-before-restore";
/// Each run leaves a line in `runs`, and ends once the job is released.
const SCRIPT: &str = r#"id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}; echo $id >>runs; until [ -e release-$id ]; do sleep 0.5; done"#;

fn sandbox(nodes: &str) -> Project {
    let waits = QUICK.replace("KillWait = 5", "KillWait = 5\nDefMemPerCPU = 10");
    let nodeset = format!("[nodesets.cpu]\nnames = '{nodes}'\ncpus = 4\nmemory = '1G'");
    SANDBOX.up(&waits, &nodeset)
}

fn submit(project: &Project, options: &str) -> String {
    project.user(&format!(
        "printf '#!/bin/sh\\n%s\\n' '{SCRIPT}' >job.sh; sbatch --parsable {options} job.sh"
    ))
}

#[track_caller]
fn await_runs(project: &Project, ids: &[&str]) {
    let mut ids = ids.to_vec();
    ids.sort_unstable();
    eventually(&ids.join(" "), || {
        project.user("touch runs; LC_ALL=C sort runs | xargs")
    });
}

/// Puts a folder of the controller on a small disk, and fills all of that but `room`.
fn fill_disk(project: &Project, service: &str, folder: &str, room: &str) {
    project.root(
        "ctl",
        &format!(
            "systemctl stop {service}; cp -a {folder} /root/copy; mount -t tmpfs -o size=8m tmpfs {folder}
             cp -a /root/copy/. {folder}; systemctl start {service}; until squeue; do sleep 1; done
             dd if=/dev/zero of={folder}/slurmyard-fill bs=4k || truncate -s -{room} {folder}/slurmyard-fill"
        ),
    );
}

#[test]
#[ignore = "needs root"]
fn every_kind_of_job_survives_down_and_preemption() {
    let project = sandbox("n[1-2]");
    let mixed = submit(&project, "-w n1 : -w n2");
    await_runs(&project, &[&mixed]);
    // The last task has the array's own number, and must not take the finished one with it.
    let pair = submit(&project, "-w n2 --array=1-2");
    let stepped = submit(&project, "-w n1 --array=1-9:2%1");
    let doomed = submit(&project, "-w n1 --no-requeue");
    let [done, last, first] =
        [(&pair, 1), (&pair, 2), (&stepped, 1)].map(|(a, t)| format!("{a}_{t}"));
    let mut runs = vec![&*mixed, &done, &last, &first, &doomed];
    await_runs(&project, &runs);
    project.user(&format!("touch release-{done}"));
    project.await_job(&done, "COMPLETED");

    eventually("\"ready\"", || project.explained("n2")["agent"].to_string());
    project.ok("fault preempt n2 --notice 20");
    runs.extend([&*mixed, &last]);
    await_runs(&project, &runs);
    assert_lacks(&project.user("sacct -nXPD -o state"), "NODE_FAIL");

    // Whatever has become of the state, it asks.
    let copies = format!("{STATE}/state*.json");
    project.root("ctl", &format!("cp {copies} /root; truncate -s 9 {copies}"));
    assert_has(&project.run("down").fails(1), "is unknown");
    project.root("ctl", &format!("rm {copies}"));
    assert_has(&project.run("down").fails(1), "4 running job(s)");
    project.root("ctl", &format!("cp /root/state*.json {STATE}"));
    fill_disk(&project, "slurmyard-daemon", STATE, "0");
    let question = project.run("down").fails(1);
    assert_has(&question, &format!("Job {doomed} will be cancelled"));

    project.root("ctl", &format!("scontrol suspend {last}"));
    let removed = project.json("down --yes");
    assert_eq!(removed["cancelled_jobs"], serde_json::json!([doomed]));
    assert_eq!(removed["requeued_jobs"].as_array().unwrap().len(), 3);
    project.ok("up --yes");
    // The throttle lets either the requeued task or the next one go first.
    project.user(&format!(
        "for task in 1 3 5 7 9; do touch release-{stepped}_$task; done"
    ));
    let rest = [3, 5, 7, 9].map(|task| format!("{stepped}_{task}"));
    runs.extend([&*mixed, &last, &first]);
    runs.extend(rest.iter().map(String::as_str));
    await_runs(&project, &runs);
}

#[test]
#[ignore = "needs root"]
fn a_restore_saves_what_it_replaces_and_neither_reruns_a_job_nor_reuses_an_id() {
    let project = sandbox("n1");
    let running = submit(&project, "");
    let array = submit(&project, "--array=1-5:2%1");
    let [one, three, five] = [1, 3, 5].map(|task| format!("{array}_{task}"));
    await_runs(&project, &[&running, &one]);
    let waiting = submit(&project, &format!("--dependency=afterok:{running}"));
    let next = submit(&project, &format!("--hold --dependency=afterok:{waiting}"));
    let withdrawn = submit(&project, "--begin=now+1hour");
    let damage = format!(
        "systemctl stop slurmyard-daemon; rm -f {STATE}/fleet.db-*; head -c 8192 /dev/urandom >{STATE}/fleet.db"
    );
    project.root("ctl", &damage);
    assert_has(&project.run("backup --out saved").fails(0), "fleet.db");

    project.user(&format!(
        "scancel {withdrawn}; touch release-{running} release-{waiting} release-{one} release-{three}"
    ));
    let mut runs = vec![&*running, &waiting, &one, &three, &five];
    await_runs(&project, &runs);
    project.await_job(&waiting, "COMPLETED");
    let late = submit(&project, "--hold -J precious");

    project.root("ctl", &format!("touch {SAFETY_COPIES}"));
    let refusal = project.run("restore saved --yes").fails(1);
    assert_has(&refusal, "nothing was restored");
    assert_eq!(project.user("squeue -h -n precious -o %i"), late);

    project.root(
        "ctl",
        &format!("rm {SAFETY_COPIES}; systemctl stop mariadb"),
    );
    let said = project.run("restore saved --yes").fails(0);
    assert_has(&said, &format!("`scontrol release`: job {withdrawn}"));
    let saved = |member| project.root("ctl", &format!("tar -xzOf {SAFETY_COPIES}/* {member}"));
    assert_has(&saved("accounting.sql"), "g_job_table` VALUES");
    assert_has(&saved("state.json"), &format!("\"id\": \"{late}\""));
    project.root(
        "ctl",
        &format!("tar -xzOf {SAFETY_COPIES}/* slurmctld/job_state | grep -aq precious"),
    );
    project.await_job(&waiting, "COMPLETED");
    project.root("ctl", "scontrol reconfigure");
    let with_steps = project.user(&format!("sacct -nP -j {running} -o state | xargs"));
    assert_eq!(with_steps, "COMPLETED COMPLETED COMPLETED");
    let fresh = submit(&project, "");
    assert!(fresh.parse::<u32>().unwrap() > late.parse().unwrap());

    // Only the task that had not ended runs again, and a job that waited for an ended one is free to.
    project.user(&format!("scontrol release {next}"));
    runs.extend([&*five, &next, &fresh]);
    await_runs(&project, &runs);
    assert_eq!(
        project.user(&format!("squeue -h -j {withdrawn} -o %r")),
        "JobHeldUser"
    );
    project.ok("plan --exit-code");
}

#[test]
#[ignore = "needs root"]
fn neither_backup_nor_down_goes_on_without_the_jobs_that_slurmctld_can_not_save() {
    let project = sandbox("n1");
    let spool = "/var/spool/slurmctld";
    fill_disk(&project, "slurmctld", spool, "400K");
    project.user("for i in $(seq 20); do sbatch --hold --wrap true; done");
    project.root("ctl", &format!("cat /dev/zero >>{spool}/slurmyard-fill || scontrol update JobId=$(squeue -ho %i | head -1) Nice=1"));
    let (backup, down) = (
        project.spawn("backup --out saved"),
        project.spawn("down --yes"),
    );
    assert_has(&wait(backup).fails(1), "has room");
    assert_has(&wait(down).fails(1), "no machine was removed");
    assert!(!project.path("saved").exists());
    project.edit("KillWait = 5", "KillWait = 6");
    assert_has(&project.run("up").fails(1), "since it would lose jobs");

    project.root("ctl", &format!("rm {spool}/slurmyard-fill"));
    project.ok("up");
    // slurmctld by itself saves fair-share usage only every five minutes.
    project.user("srun sleep 2");
    let usage = || {
        project
            .user("sshare -nPU -o rawusage")
            .parse::<u64>()
            .unwrap()
    };
    eventually("true", || (usage() > 0).to_string());
    project.ok("backup --out saved");
    project.ok("down --purge --yes");
    project.ok("restore saved --yes");
    assert_eq!(project.user("squeue -h | wc -l"), "20");
    assert!(usage() > 0);
    assert_lacks(&project.root("ctl", "sinfo --all"), "backup");
}

/// The second operator has a state folder with the same keys, and none of the first's lock files.
fn down_from_another_computer_stops_at_the_lock(cloud: &Cloud) {
    let nodeset = format!("[nodesets.cpu]\nnames = 'n1'\n{}", cloud.small);
    let project = cloud.up(QUICK, &nodeset);
    project.append(
        "[hooks.slow]\nhosts = 'ctl'\nrun = 'touch /begun; until [ -e /go ]; do sleep 0.1; done'",
    );
    let up = project.spawn("up --yes");
    eventually("0", || {
        project.shell("--on ctl", "ls /begun").code.to_string()
    });
    let folder = project.path("state/rehearsal/sandbox/g/data/operator");
    let first = folder.with_extension("first");
    fs::rename(&folder, &first).unwrap();
    let mut copy = project.program("sh");
    let script = r#"cp -a "$1" "$2" && find "$2" -name '*.lock' -print -delete | grep -q ."#;
    copy.args(["-c", script, "sh"]).args([&first, &folder]);
    assert!(copy.status().unwrap().success());

    for down in ["down --yes", "down --purge --yes"] {
        assert_has(
            &project.run(down).fails(1),
            &format!("(process {},", up.id()),
        );
    }
    assert_eq!(cloud.machines(&project), "n1");
    project.root("ctl", "touch /go");
    wait(up).ok();
    project.purge();
}

#[test]
#[ignore = "needs root"]
fn down_stops_at_another_operators_lock_on_gce() {
    down_from_another_computer_stops_at_the_lock(&GCE);
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn down_stops_at_another_operators_lock_on_openstack() {
        down_from_another_computer_stops_at_the_lock(&OPENSTACK);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_site_whose_down_failed_still_knows_of_its_machines_in_the_cloud() {
        let site =
            "[providers.metal]\nkind = 'ssh'\n[hosts.head]\nroles = ['control', 'compute']\n";
        let away = "[nodesets.away]\nprovider = 'cloud'\nnames = 'c1'\n";
        let project = GCE.up(QUICK, &format!("network = 'vpn'\n{site}{away}"));
        assert_eq!(project.inventory("instances"), "c1");
        project.inject(r#"{"deny": "compute.instances.delete"}"#);
        project.run("down --yes").fails(1);
        assert_eq!(project.inventory("instances"), "c1");
        project.ok("fault clear");
        let file = project.read("cluster.toml");
        project.edit(
            "us-central1'\nzones = ['us-central1-a', 'us-central1-b']",
            "us-east1'",
        );
        assert_has(&project.run("up --yes").fails(1), "would be left running");
        project.write(&file);
        project.purge();
    }

    #[test]
    #[ignore = "needs root"]
    fn a_database_that_can_not_be_dumped_is_saved_as_files() {
        let project = sandbox("n1");
        project.user("srun -J early true");
        project.await_job("1", "COMPLETED");
        project.ok("backup --out saved");
        project.root(
            "ctl",
            "systemctl stop slurmdbd mariadb; truncate -s 9 /var/lib/mysql/slurm_acct_db/g_step_table.frm",
        );
        project.root("ctl", "systemctl start mariadb");
        let said = project.run("restore saved --yes").fails(0);
        assert_has(&said, "saved the replaced database's files");
        project.root(
            "ctl",
            &format!("tar -tf {SAFETY_COPIES}/mariadb-* | grep g_job_table"),
        );
        assert_eq!(
            project.user("sacct -nXP --name=early -o state"),
            "COMPLETED"
        );

        project.root("ctl", "systemctl stop mariadb; truncate -s 1000 /var/lib/mysql/slurm_acct_db/g_job_table.ibd; systemctl start mariadb slurmdbd");
        assert_has(&project.run("doctor").fails(1), "broken: database");
        assert_eq!(project.json("status")["state"], "degraded");
        project.ok("restore saved --yes");
        project.ok("down");
        project.ok("up");
        project.root("ctl", &format!("ls {STATE}/before-restore/*.tar.gz"));

        // With the database gone, even Slurm's own advice must cost no job.
        let waiting = submit(&project, "--begin=now+1hour");
        project.ok("down");
        let data = project.path("state/sandbox/g/data/volumes/mysql");
        fs::remove_dir_all(data).unwrap();
        assert_has(&project.run("up").fails(1), "Run `slurmyard restore`");
        project.root("ctl", "rm /var/spool/slurmctld/clustername");
        project.ok("up");
        assert_eq!(
            project.user("squeue -ho '%i %r'"),
            format!("{waiting} BeginTime")
        );
        project.ok("restore saved --yes");

        let ruin =
            "systemctl stop slurmdbd mariadb; cd /var/lib/mysql; truncate -s 9 ibdata1 ib_logfile0";
        project.root("ctl", ruin);
        let said = project.run("restore saved --yes").fails(0);
        assert_has(&said, "MariaDB does not start");
        assert_eq!(
            project.user("srun true; sacct -nXP --name=early -o state"),
            "COMPLETED"
        );
    }
}
