//! Maintenance windows on a real cluster, as an operator and a user meet them.

use crate::support::{Project, Ran, assert_has, assert_lacks};

const FILE: &str = "
cluster.name = 'maint'
slurm.conf.PrivateData = 'reservations'
users.u1 = { uid = 2001, accounts = ['lab'] }
nodesets.cpu.names = 'n[1-2]'
";
const REASON: &str = r#"Bob's "new" disks \ 100%s $HOME Nodes=x für 🔧"#;

/// What sshd prints as a user logs in.
fn greeting(project: &Project) -> String {
    project.with_input("ssh --user u1", "exit\n").stdout
}

#[test]
#[ignore = "needs root"]
fn a_window_keeps_jobs_off_and_users_are_told_even_without_slurmctld() {
    let project = Project::with(FILE);
    project.ok("up --yes");
    let running = project.start_job("-w n1");

    let mut add = project.command("maintenance add --start 2099-03-09T08:00 --duration 4h");
    add.args(["--reason", REASON]).env("TZ", "JST-9");
    let refusal = Ran::from(add.output().unwrap()).fails(1);
    assert_has(&refusal, &format!("Job {running} may still be running"));
    assert_has(&project.ok("maintenance list"), "no maintenance window");
    let added = Ran::from(add.arg("--yes").output().unwrap());
    assert_has(&added.ok(), "from Mon 2099-03-09 08:00 JST");
    let window = &project.json("maintenance list")["windows"][0];
    assert_eq!(window["start"], 4_076_694_000_u64);
    assert_eq!(window["reason"], REASON);
    assert_eq!(&project.json("status")["maintenance"][0], window);
    assert_has(&project.ok("status"), REASON);
    assert_has(&greeting(&project), REASON);
    project.ok("maintenance remove maintenance-20990309-0800");
    assert_lacks(&greeting(&project), "Maintenance");

    let soon = project.run("maintenance add --start now+1d --duration 1h --nodes n2");
    assert_has(&soon.fails(1), "no time limit in partition batch");

    project.ok("maintenance add --yes --name today --start now --duration 4h");
    let waiting = project.submit("--time=5");
    project.finish_job(&running);
    // A window on all nodes lets a node leave, and the probe runs inside it.
    project.await_state("n1", "idle+maintenance+reserved");
    project.edit("'n[1-2]'", "'n2'");
    assert_eq!(project.json("up --yes")["probe"]["result"], "passed");
    assert_eq!(
        project.user(&format!("squeue -hj {waiting} -o %T")),
        "PENDING"
    );
    project.ok("maintenance remove today");
    project.finish_job(&waiting);

    let by_hand = "scontrol create reservation=by-hand start=now+1day duration=60 users=root nodes=n2 flags=maint";
    let refresh = "systemctl restart slurmyard-maintenance";
    project.root("ctl", &format!("{by_hand}; {refresh}"));
    // As after a reboot in the middle of the work.
    project.root(
        "ctl",
        &format!("systemctl stop slurmctld; rm /run/motd.d/slurmyard-*; {refresh}"),
    );
    assert_has(&greeting(&project), "Maintenance of n2 is planned");
}
