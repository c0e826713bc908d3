//! A loss is planned, shown and agreed to.

use crate::support::{Project, assert_has, assert_lacks};

const FILE: &str = "
[cluster]
name = 'consent'
[hosts.login]
roles = ['login']
[nodesets.cpu]
names = 'n1'
cpus = 1
features = ['fast']
[nodesets.spare]
names = 's1'
cpus = 1
[partitions.batch]
nodesets = ['cpu', 'spare']
max_time = '1d'
[shares.projects]
path = '/projects'
[users.u1]
accounts = ['lab']
[users.u2]
accounts = ['guests']
[slurm.conf]
Licenses = 'matlab:1'
";

fn losses(project: &Project) -> Vec<String> {
    let plan = project.json("plan");
    let losses = plan["losses"].as_array().unwrap().iter();
    losses
        .map(|loss| loss["subject"].as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs root"]
fn a_removal_needs_consent_and_a_waiting_jobs_needs_are_refused_up_or_down() {
    let project = Project::with(FILE);
    project.ok("up --yes");
    let job = project.submit("--hold --licenses=matlab:1 --constraint=fast");
    let remove_much = || {
        project.edit("[hosts.login]\nroles = ['login']\n", "");
        project.edit("[nodesets.spare]\nnames = 's1'\ncpus = 1\n", "");
        project.edit(", 'spare'", "");
        project.edit("[shares.projects]", "[shares.project]");
        project.edit("[users.u2]\naccounts = ['guests']\n", "");
    };
    let lost = [
        "host login",
        "nodeset spare",
        "share /projects",
        "account guests",
        "user u2",
    ];
    let asks_first = || {
        remove_much();
        let said = project.run("up").fails(1);
        lost.iter().for_each(|loss| assert_has(&said, loss));
        assert_has(&said, "pass --yes");
        project.write(FILE);
    };
    let refuses = || {
        for (old, new, what) in [
            ("matlab", "matalb", "licence matlab"),
            ("features = ['fast']", "", "feature fast"),
            (
                "[users.u1]\naccounts = ['lab']",
                "[accounts.lab]",
                "user u1",
            ),
        ] {
            project.edit(old, new);
            let said = project.run("up --yes").fails(1);
            assert_has(&said, what);
            assert_has(&said, &format!("is needed by job {job}"));
            project.write(FILE);
        }
    };
    remove_much();
    assert_eq!(losses(&project), lost);
    let plan = project.ok("plan");
    assert!(plan.starts_with("To "), "{plan}");
    assert_has(&plan, "2 machines");
    project.write(FILE);
    asks_first();
    refuses();
    project.root("ctl", "scontrol create reservation=r users=u2 start=now+1day duration=60 licenses=matlab:1 flags=license_only");
    project.edit("[users.u2]", "[users.u3]\nrenamed_from = 'u2'");
    project.edit("matlab", "matalb");
    let said = project.run("up --yes").fails(1);
    assert_has(&said, "user u2 is in reservation r");
    assert_has(&said, "licence matlab is in reservation r");
    project.write(FILE);
    project.edit(
        "[users.u2]",
        "[users.u3]\nrenamed_from = 'u2'\nhome = '/hom/u3'",
    );
    assert_has(&project.run("plan").fails(1), "not in the same share");
    project.write(FILE);
    project.ok("plan --exit-code");

    // Only the second proposal, once the controller has started, can know of these.
    project.ok("down");
    project.edit("[users.u2]", "[users.u3]");
    assert_has(
        &project.run("up --yes").fails(1),
        "user u2 is in reservation r",
    );
    project.write(FILE);
    project.ok("up");
    project.root("ctl", "scontrol delete reservation=r");
    project.ok("down");
    asks_first();
    refuses();
    project.edit("max_time = '1d'", "max_time = '1d'\nisolate = 'account'");
    assert_has(
        &project.run("up --yes").fails(1),
        &format!("job {job} was queued under another"),
    );
    project.write(FILE);

    remove_much();
    let agreed = project.run("up --yes");
    lost.iter()
        .for_each(|loss| assert_has(&agreed.stderr, loss));
    agreed.ok();
    assert_eq!(losses(&project), [""; 0]);
    assert_eq!(
        project.user(&format!("squeue -hj {job} -o '%W %f'")),
        "matlab:1 fast"
    );

    // A queue that can't be read is not an empty one.
    project.root(
        "ctl",
        "systemctl stop slurmctld; systemctl mask --runtime slurmctld",
    );
    project.edit("matlab", "matalb");
    assert_has(
        &project.run("up --yes").fails(1),
        "whether a job needs licence matlab",
    );
    project.ok("down --yes");
    assert_has(
        &project.run("up --yes").fails(1),
        "one of them may need licence matlab",
    );
    project.edit("matalb", "matlab");
    project.ok("up --yes");

    // A waiting srun does not outlive its host.
    project.root(
        "ctl",
        "systemd-run --quiet --uid=u1 srun --hold --job-name=waiting true",
    );
    crate::support::eventually("PENDING", || project.user("squeue -h --name=waiting -o %T"));
    assert_has(
        &project.run("down").fails(1),
        "is interactive and has yet to start",
    );
    assert_eq!(
        project.json("down --yes")["cancelled_jobs"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
#[ignore = "needs root"]
fn what_was_set_with_scontrol_survives_an_unrelated_up_or_is_listed() {
    let project = Project::with(&FILE.replace("[hosts.login]\nroles = ['login']\n", ""));
    project.ok("up --yes");
    project.root(
        "ctl",
        "scontrol update PartitionName=batch MaxTime=60 DenyAccounts=guests DefMemPerNode=100
         scontrol create PartitionName=course Nodes=s1 MaxTime=30 AllowGroups=u1
         scontrol update NodeName=n1 Weight=7 AvailableFeatures=fast,new
         scontrol setdebug verbose; scontrol setdebugflags +backfill; scontrol fsdampeningfactor 3",
    );
    let settings = || {
        project.root(
            "ctl",
            "scontrol -o show partitions | sed 's/MinNodes=.//'; sinfo -hN -o '%N %w %f'
             scontrol show config | grep -E '^(SlurmctldDebug|DebugFlags|FairShareDamp)'",
        )
    };
    let by_hand = settings();
    // One reconfigures slurmctld, and the other restarts it.
    for unrelated in ["MinJobAge = 200", "[slurm.cgroup]\nAllowedRAMSpace = 90"] {
        project.append(unrelated);
        assert_eq!(losses(&project), [""; 0]);
        assert_lacks(&project.run("up").fails(0), "scontrol");
        assert_eq!(settings(), by_hand);
    }
    project.ok("reimage ctl --controller --yes");
    assert_eq!(settings(), by_hand);

    project.edit("'1d'", "'2d'");
    assert_eq!(
        losses(&project),
        ["setting MaxTime=01:00:00 of partition batch"]
    );
    assert_has(&project.run("up").fails(1), "pass --yes");
    project.ok("up --yes");
    assert_eq!(
        settings(),
        by_hand.replace("MaxTime=01:00:00", "MaxTime=2-00:00:00")
    );
}
