//! Isolation fails closed, and the portal leaves no submission unanswered.

use proto::tenants::{HOLD_NOTE, RULES};
use serde_json::Value;

use crate::portal::Curl;
use crate::support::{Project, assert_has, eventually};

const FILE: &str = "
cluster.name = 'guards'
hosts.ctl.roles = ['control', 'accounting', 'storage', 'login', 'portal']
nodesets.cpu = { names = 'n1', cpus = 4, memory = '1GiB' }
partitions.batch = { nodesets = ['cpu'] }
users.u1 = { uid = 2001, accounts = ['lab'] }
users.u2 = { uid = 2002, accounts = ['other'] }
";

#[test]
#[ignore = "needs root"]
fn tenants_stay_apart_and_the_portal_answers() {
    let project = Project::with(FILE);
    project.ok("up --yes");
    jobs_without_labels_never_share_a_node(&project);
    a_submission_ends_in_a_job_or_a_reason(&project);
}

fn submit(project: &Project, user: &str, options: &str, script: &str) -> String {
    let sbatch = format!("sbatch --parsable -t 60 -o /dev/null {options} --wrap '{script}'");
    project.shell(&format!("--user {user}"), &sbatch).ok()
}

fn field(project: &Project, job: &str, name: &str) -> String {
    project.root("ctl", &format!("squeue -h -j {job} -O {name}:400"))
}

fn jobs_without_labels_never_share_a_node(project: &Project) {
    // Before there is a policy, two accounts share the node.
    let meet = "touch /home/meet/$USER; until [ -e /home/meet/u1 -a -e /home/meet/u2 ]; do sleep 1; done; sleep 2";
    project.root("ctl", "mkdir -m 777 /home/meet");
    for user in ["u1", "u2"] {
        submit(project, user, "", meet);
    }
    eventually("", || project.root("ctl", "squeue -h"));
    project.edit("['cpu'] }", "['cpu'], isolate = 'account' }");
    project.ok("up --yes");
    assert_has(&project.ok("tenants --audit"), "No node was shared");

    // Without the submit policy, jobs get no label, like those from before it.
    let policy = "/etc/slurm/job_submit.lua";
    let bare = "function slurm_job_submit() return 0 end function slurm_job_modify() return 0 end";
    let restart = "systemctl restart slurmctld; until scontrol ping; do sleep 1; done";
    project.root(
        "ctl",
        &format!("cp {policy} /root/policy; echo '{bare}' >{policy}; {restart}"),
    );
    let leave = "mkdir /scratch/$USER; touch ran; sleep 3600";
    project.root("n1", "mkdir -m 1777 /scratch");
    let [first, second] = ["u1", "u2"].map(|user| submit(project, user, "--hold", leave));
    project.root("ctl", &format!("cat /root/policy >{policy}; {restart}"));
    eventually("JobHeldAdmin", || field(project, &second, "Reason"));
    eventually(HOLD_NOTE, || field(project, &second, "admin_comment"));

    // With the daemon away, an administrator releases both.
    project.root(
        "ctl",
        &format!("systemctl stop slurmyard-daemon; scontrol release {first}"),
    );
    eventually("ran", || project.user("ls ran || true"));
    project.root("ctl", &format!("scontrol release {second}"));
    eventually("1", || field(project, &second, "RestartCnt"));
    project.root("ctl", "test ! -e /home/u2/ran");
    assert_eq!(field(project, &first, "State"), "RUNNING");

    project.root("ctl", &format!("scancel {second} {first}"));
    eventually("", || project.root("ctl", "squeue -h"));
    assert_eq!(project.root("n1", "stat -c %a /scratch/u1"), "700");

    // The record stands in for a damaged policy file.
    let damage = format!("cp -p {RULES} /root/rules; : >{RULES}; systemctl start slurmyard-daemon");
    project.root("ctl", &damage);
    project.await_text("the audit goes on", || project.ok("logs slurmyard-daemon"));
    project.root(
        "ctl",
        &format!("cp -p /root/rules {RULES}; scontrol update node=n1 state=resume"),
    );

    // Once isolation ends, sharing is no breach again.
    let breaches = || {
        let audit: Value =
            serde_json::from_str(&project.run("tenants --audit --json").stdout).unwrap();
        assert_eq!(audit["isolated_partitions"][0], "batch");
        audit["overlap_count"].as_u64().unwrap()
    };
    let before = breaches();
    project.edit(", isolate = 'account'", "");
    project.ok("up --yes");
    project.root("ctl", "rm /home/meet/*");
    for user in ["u1", "u2"] {
        submit(project, user, "", meet);
    }
    eventually("", || project.root("ctl", "squeue -h"));
    assert_eq!(breaches(), before);
}

fn a_submission_ends_in_a_job_or_a_reason(project: &Project) {
    let browser = Curl::log_in(project, &project.ok("portal login --user u1"));
    let submit = |once: u8| {
        let job = format!(r#"{{"once": "{once:016}", "script": "true"}}"#);
        browser.ask("api/jobs", &["-k", "-w", " %{http_code}", "-d", &job])
    };
    project.user("echo 'cat /proc/self/cgroup >~/cgroup' >.bash_profile");
    assert_has(&submit(1), r#"{"job":"#);
    // That is where `[login_limits]` hold.
    assert_has(&project.user("cat cgroup"), "/user-2001.slice/");

    project.user("echo 'exec /bin/sh' >.bash_profile");
    let said = submit(2);
    assert_has(&said, "your login profile");
    assert!(said.ends_with(" 409"), "{said}");

    let fill = "mount -t tmpfs -o size=64k,uid=2001 full /home/u1; ! cat /dev/zero >/home/u1/fill";
    project.root("ctl", fill);
    let said = submit(3);
    assert_has(&said, "Your home is full, so nothing was submitted");
    assert!(said.ends_with(" 409"), "{said}");
    project.root("ctl", "rm /home/u1/fill");
    assert_has(&submit(3), r#"{"job":"#);
}
