//! Ids, homes and usage survive edits.

use crate::support::{Project, assert_has, assert_lacks, eventually};

/// user499 and user712 have the same hash.
const FILE: &str = "
[cluster]
name = 'test'

[nodesets.cpu]
names = 'n1'
cpus = 1
memory = '1G'

[users.u1]
uid = 2001
accounts = ['lab']

[users.user499]
accounts = ['ship']
";

#[test]
#[ignore = "needs root"]
fn undoing_an_edit_restores_ids_homes_and_usage() {
    let project = Project::with(FILE);
    project.ok("up --yes");
    project.user("echo mine >note; srun sleep 3");
    let theirs = "echo secret >note; srun sleep 3";
    project.shell("--user user499", theirs).ok();
    for user in ["u1", "user499"] {
        eventually("true", || has_usage(&project, user).to_string());
    }

    a_removed_user_leaves_nothing_to_the_next(&project);
    a_user_who_is_put_back_has_it_all_again(&project);
    a_rename_takes_everything_along(&project);
    project.ok("plan --exit-code");
}

fn has_usage(project: &Project, user: &str) -> bool {
    let shares = project.root("ctl", "sshare -anP -o user,rawusage");
    let mut of_user = (shares.lines()).filter_map(|line| line.strip_prefix(&format!("{user}|")));
    of_user.any(|usage| usage != "0")
}

fn a_removed_user_leaves_nothing_to_the_next(project: &Project) {
    let stubborn = "systemd-run -q --uid=user499 sh -c 'trap \"\" TERM; sleep 1000'";
    project.root("ctl", stubborn);
    project.root("ctl", "truncate -s 100 /var/lib/slurmyard/ledger.json");
    project.root("n1", "rm /var/lib/slurmyard/ledger*");
    project.edit("user499]\naccounts = ['ship']", "user712]");
    project.edit("['lab']", "['lba']");
    project.ok("up --yes");

    for machine in ["ctl", "n1"] {
        let left = "getent passwd user499 || pgrep -U 46824 || id -u user712";
        assert_eq!(project.root(machine, left), "46825");
    }
    project.root("ctl", "test -s /var/lib/slurmyard/ledger.damaged");
    let read = project.shell("--user user712", "cat /home/user499/note");
    assert_has(&read.fails(1), "Permission denied");
    project.user("srun true");
    project.shell("--user u1", "srun -A lab true").fails(1);
    let share = project.root("ctl", "sshare -nP -A lab -o normshares | head -n 1");
    assert_eq!(share, "0.000000");
}

fn a_user_who_is_put_back_has_it_all_again(project: &Project) {
    project.write(&format!("{FILE}[users.user712]"));
    project.ok("up --yes");
    let own = "id -u; id -u user712; srun cat note";
    assert_eq!(
        project.shell("--user user499", own).ok(),
        "46824\n46825\nsecret"
    );
    assert_ne!(
        project.root("ctl", "sshare -nP -A lab -o rawusage | head -n 1"),
        "0"
    );
    let usage = project.root("ctl", "sshare -anP -A ship -o rawusage | tail -n 1");
    assert!(usage.parse::<u32>().unwrap() >= 2, "{usage}");
}

fn a_rename_takes_everything_along(project: &Project) {
    project.edit("users.u1]", "users.bea]");
    let blockers = || {
        let plan = project.run("plan --json").stdout;
        serde_json::from_str::<serde_json::Value>(&plan).unwrap()["blockers"].to_string()
    };
    assert_has(&blockers(), "renamed_from");
    project.edit("uid = 2001", "renamed_from = 'u1'");
    project.user("sbatch --hold --wrap true");
    assert_has(&blockers(), "while they have jobs");
    project.user("scancel --me");
    eventually("[]", blockers);

    // The machines are renamed, and then accounting fails.
    project.root("ctl", "systemd-run -q --uid=u1 sleep 1000");
    let failing = r#"printf '#!/bin/sh\ncase $* in *NewName*) exit 1; esac\nexec /usr/bin/sacctmgr "$@"\n' \
        >/usr/local/bin/sacctmgr; chmod +x /usr/local/bin/sacctmgr"#;
    project.root("ctl", failing);
    assert_has(&project.run("up --yes").fails(1), "NewName=bea");
    project.root("ctl", "rm /usr/local/bin/sacctmgr");
    assert_lacks(&project.ok("up"), "remove");

    assert!(has_usage(project, "bea"));
    let own = "srun sh -c 'id; pwd; cat note'";
    assert_eq!(
        project.shell("--user bea", own).ok(),
        "uid=2001(bea) gid=2001(bea) groups=2001(bea)\n/home/bea\nmine"
    );
    let old = "ls -d /home/u1 || getent group u1 || sacctmgr -nP show user u1";
    assert_eq!(project.root("ctl", old), "");
    project.edit("renamed_from = 'u1'", "");
}
