//! Hosts that get a new root, and slurmyard's own upgrade, each under a running job.

use std::fs;
use std::io::Write;

use crate::contract::clouds::{GCE, OPENSTACK};
use crate::sandbox::elastic::QUICK;
use crate::support::{Project, Ran, assert_has, binary, eventually};

const HOSTS: &str = "
[hosts.ctl]
roles = ['control']
[hosts.login]
roles = ['login']
[nodesets.cpu]
names = 'n1'
";

#[test]
#[ignore = "needs root"]
fn a_sandboxs_hosts_get_new_roots_under_jobs() {
    let project = Project::with(&format!(
        "cluster.name = 'test'\n{QUICK}{HOSTS}cpus = 1\nmemory = '1G'"
    ));
    project.ok("up --yes");
    for (request, why) in [
        ("ctl", "pass --controller"),
        ("n1", "scontrol reboot ASAP reason=reimage n1"),
        ("nowhere", "not a host of this cluster"),
    ] {
        assert_has(
            &project.run(&format!("reimage {request} --yes")).fails(2),
            why,
        );
    }
    assert_has(
        &project.run("reimage ctl --controller").fails(1),
        "pass --yes",
    );

    let interactive = project
        .user("salloc --no-shell 2>&1 | grep -o 'Granted job allocation [0-9]*' | cut -d' ' -f4");
    let refusal = project
        .run("reimage login --yes --drain-timeout 1s")
        .fails(1);
    assert_has(&refusal, &format!("job {interactive} is still there"));
    project.user(&format!("scancel {interactive}"));

    // All of a sandbox's machines are made with one key.
    let own_key = "cd /etc/ssh; rm ssh_host_*; ssh-keygen -qt ed25519 -N '' -f ssh_host_ed25519_key; systemctl reload ssh";
    project.root("ctl", own_key);
    reimage_both(&project);
}

#[test]
#[ignore = "needs root"]
fn a_clouds_hosts_get_new_roots_and_its_machines_a_new_slurmyard_under_jobs() {
    let project = GCE.up(QUICK, HOSTS);
    let machine = project.machine("n1");
    reimage_both(&project);
    assert_has(
        &project.ok("explain n1"),
        &format!("machine {machine} joined"),
    );
    swap_binary(&project);
    assert_eq!(project.machine("n1"), machine);
    assert_has(&project.ok("down --purge --yes"), "is down");
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn openstacks_hosts_are_rebuilt_under_jobs() {
        let project = OPENSTACK.up(QUICK, HOSTS);
        reimage_both(&project);
        assert_has(&project.ok("down --purge --yes"), "is down");
    }
}

fn reimage_both(project: &Project) {
    let ended = project.start_job("");
    project.finish_job(&ended);
    let running = project.start_job("--exclusive");
    let queued = project.submit("");
    project.root("ctl", "scontrol update PartitionName=batch State=DOWN");
    let hosts = ["ctl", "login"];
    let lasting = || {
        let keys =
            hosts.map(|host| project.root(host, "ssh-keyscan -t ed25519 127.0.0.1 | grep -v '^#'"));
        let id = project.root(
            "ctl",
            "grep '^  \"id\"' /var/lib/slurmyard/cluster/state.json",
        );
        let history = project.user(&format!("sacct -nPD -j {ended} -o jobid,state,start,end"));
        (
            keys,
            id,
            history,
            project.user("squeue -h -o '%i %T %S' -t running; sinfo -h -o %a"),
        )
    };
    let before = lasting();
    hosts
        .iter()
        .for_each(|host| drop(project.root(host, "touch /root/old")));

    let ran = project.run("reimage ctl,login --controller --yes");
    assert_has(&ran.stderr, "backed up the queue and accounting");
    ran.ok();
    hosts
        .iter()
        .for_each(|host| drop(project.root(host, "test ! -e /root/old")));
    assert_eq!(lasting(), before);
    project.root(
        "ctl",
        "tar -tzf /var/lib/slurmyard/cluster/backups/*.tar.gz daemon/fleet.db",
    );
    project.ok("plan --exit-code");

    project.root("ctl", "scontrol update PartitionName=batch State=UP");
    project.finish_job(&running);
    project.finish_job(&queued);
}

/// The node is out of `up`'s reach, so its agent has to fetch the new build from the new daemon.
fn swap_binary(project: &Project) {
    let job = project.start_job("");
    let other = project.path("other-build");
    fs::copy(binary(), &other).unwrap();
    let mut file = fs::OpenOptions::new().append(true).open(&other).unwrap();
    file.write_all(b"another build").unwrap();
    let size = file.metadata().unwrap().len().to_string();
    drop(file);

    let slurm = || {
        [("ctl", "slurmctld slurmdbd"), ("n1", "slurmd")].map(|(host, units)| {
            project.root(host, &format!("systemctl show -P InvocationID {units}"))
        })
    };
    let before = slurm();
    let mut up = project.command("up --yes");
    Ran::from(up.env("SLURMYARD_HOST_BINARY", &other).output().unwrap()).ok();
    for (host, unit) in [("ctl", "slurmyard-daemon"), ("n1", "slurmyard-agent")] {
        let running = format!("stat -Lc %s /proc/$(systemctl show -P MainPID {unit})/exe");
        eventually(&size, || {
            project
                .shell(&format!("--on {host}"), &running)
                .stdout
                .trim()
                .into()
        });
    }
    assert_eq!(slurm(), before);
    project.finish_job(&job);
    assert_eq!(project.user("srun hostname"), "n1");
}
