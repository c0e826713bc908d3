//! Slurm's own delays that the daemon cuts short, and the defaults of a large cluster.

use std::thread::sleep;
use std::time::Duration;

use super::{Project, cluster};
use crate::contract::clouds::GCE;
use crate::support::{assert_has, assert_lacks, eventually};

/// A burst node boots only once there is a file `/home/boot-NODE`.
const SLOW_BOOTS: &str = r#"
[nodesets.burst]
names = 'b[1-3]'
burst = 3
cpus = 1
memory = '1G'

[hooks.slow]
nodesets = ['burst']
run = 'until [ -e "/home/boot-$SLURMYARD_HOST" ]; do sleep 0.1; done'

[prolog.site]
scope = 'controller'
run = 'echo "$SLURM_JOB_ID" >>/var/tmp/prolog-runs'
"#;

impl Project {
    fn await_waiting_prologs(&self, count: &str) {
        eventually(count, || {
            self.root("ctl", "pgrep -cf 'internal await-node[s]' || true")
        });
    }

    fn submit_to_cold_node(&self, node: &str) -> String {
        let job = self.submit(&format!("-w {node}"));
        self.await_waiting_prologs("1");
        job
    }

    fn boot_and_finish(&self, node: &str, job: &str) {
        self.root("ctl", &format!("touch /home/boot-{node}"));
        self.finish_job(job);
        let runs = format!("grep -cx {job} /var/tmp/prolog-runs");
        assert_eq!(self.root("ctl", &runs), "1");
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_starts_as_its_cold_node_registers_and_the_wait_blocks_nothing() {
    let project = cluster(SLOW_BOOTS);
    let job = project.submit_to_cold_node("b1");
    assert_eq!(project.user("srun -w n1 hostname"), "n1");
    project.root("ctl", "timeout 60 scontrol reconfigure");
    project.await_waiting_prologs("1");
    project.boot_and_finish("b1", &job);

    let cancelled = project.submit_to_cold_node("b2");
    project.user(&format!("scancel {cancelled}"));
    project.await_waiting_prologs("0");

    let job = project.submit_to_cold_node("b3");
    project.root("ctl", "systemctl stop slurmyard-daemon");
    project.await_waiting_prologs("0");
    assert_eq!(project.user("srun -w n1 hostname"), "n1");
    project.root("ctl", "systemctl start slurmyard-daemon");
    project.boot_and_finish("b3", &job);
}

/// The controller's prolog waits while there is a file `/home/hold`, and the node's while there is `/home/hold-node`.
const HELD_PROLOGS: &str = r#"
[nodesets.burst]
names = 'b1'
burst = 1
cpus = 1
memory = '1G'

[slurm.conf]
AuthInfo = 'cred_expire=30'

[prolog.controller]
scope = 'controller'
run = 'while [ -e /home/hold ]; do touch /var/tmp/held; sleep 0.1; done; [ "$SLURM_JOB_NAME" != refused ]'

[prolog.node]
run = 'while [ -e /home/hold-node ]; do sleep 0.1; done'
"#;

#[test]
#[ignore = "needs root"]
fn a_restart_of_slurmctld_strands_no_job_and_no_node() {
    let project = cluster(HELD_PROLOGS);
    let submit_across = |options: &str, restart: &str| {
        project.root("ctl", "rm -f /var/tmp/held; touch /home/hold");
        let job = project.submit(options);
        let script = format!(
            "until [ -e /var/tmp/held ]; do sleep 0.1; done; {restart}; rm -f /home/hold; until squeue; do sleep 1; done"
        );
        project.root("ctl", &script);
        job
    };
    let restart = "systemctl restart slurmctld";
    project.finish_job(&submit_across("-w n1 --no-requeue", restart));
    let refused = submit_across("-w n1 --no-requeue -J refused", restart);
    project.await_job(&refused, "CANCELLED by 0");

    // The site's prolog ends after slurmctld has begun to stop, while a pipe holds up its saves.
    let stop_all = "pipe=/var/spool/slurmctld/node_state.new
        until mkfifo -m 666 $pipe; do sleep 0.1; done; scontrol update NodeName=n2 Comment=$$; sleep 6
        systemctl stop --no-block slurmctld; sleep 1; rm /home/hold; sleep 2
        cat $pipe >/dev/null; systemctl stop slurmctld; systemctl start slurmctld";
    project.finish_job(&submit_across("-w n1 --no-requeue", stop_all));

    // Without our part of the prolog, slurmctld drops the launch, as it may for any job that starts just then.
    let prolog = "/etc/slurmyard/job-scripts/PrologSlurmctld";
    project.root("ctl", &format!("sed -i.ours /await-nodes/d {prolog}"));
    let dropped = submit_across("-w n1 --no-requeue", stop_all);
    project.root("ctl", &format!("mv {prolog}.ours {prolog}"));
    let show =
        |job: &str, fields: &str| project.user(&format!("squeue -h -j {job} -O {fields} | xargs"));
    eventually("RUNNING None 0", || show(&dropped, "State,Reason,Requeue"));
    project.user(&format!("touch release-{dropped}"));
    project.await_job(&dropped, "COMPLETED");

    let mark = "scontrol update NodeName=b1 State=DRAIN Reason=work; scontrol update NodeName=b1 State=RESUME
        scontrol reconfigure; touch /home/hold-node";
    project.root("ctl", mark);
    let slow = project.submit("-w n1 --no-requeue");
    let cold = project.submit("-w b1");
    // Long enough for a job to count as unlaunched.
    sleep(Duration::from_secs(45));
    project.root(
        "ctl",
        "systemctl restart slurmyard-daemon; rm /home/hold-node",
    );
    eventually("None 0", || show(&slow, "Reason,Requeue"));
    project.finish_job(&slow);
    project.finish_job(&cold);
}

#[test]
#[ignore = "needs root"]
fn a_requeued_job_starts_early_only_once_its_old_machine_is_gone() {
    // Slurm's hold outlasts the test.
    let project = cluster("[slurm.conf]\nAuthInfo = 'cred_expire=3000'");
    let job = project.start_job("");
    let show = |field: &str| project.user(&format!("squeue -h -j {job} -o {field}"));
    let node = show("%N");
    // The daemon has the queue saved once it has seen the job run.
    project.await_text(&format!("update_job: complete JobId={job}"), || {
        project.root("ctl", "cat /var/log/slurm/slurmctld.log")
    });
    project.ok(&format!("fault hang {node}"));
    let give_up = format!("scontrol update NodeName={node} State=DOWN Reason=hung");
    project.root("ctl", &give_up);
    eventually("PENDING", || show("%T"));
    // Several of the daemon's polls.
    sleep(Duration::from_secs(10));
    assert_eq!(show("%T"), "PENDING");
    assert_lacks(&project.ok("logs slurmyard-daemon"), "may start again");

    project.ok(&format!("fault kill {node}"));
    project.user(&format!("touch release-{job}"));
    project.assert_requeued_once(&job);
}

const LIMITED_USER: &str = "
[users.limited]
accounts = ['group2', 'group1']
admin = 'operator'
fairshare = 7
qos = ['fast', 'normal']
default_qos = 'fast'
max_time = '36h'
limits = { running_jobs = 2, submitted_jobs = 5, cpus = 8, memory = '4GiB' }
";

#[test]
#[ignore = "needs root"]
fn a_large_cluster_takes_many_users_and_a_long_array() {
    let users = (2..=60).map(|n| format!("[users.u{n}]\naccounts = ['group{}']\n", n / 3));
    let project = GCE.up(
        "[users.u1]\naccounts = ['lab']",
        &format!(
            "[nodesets.cpu]\nstatic = 1\n[nodesets.big]\nburst = 600\nmachine_type = 'a2-highgpu-1g'\n\
             [partitions.small]\nnodesets = ['cpu']\ndefault = true\n[partitions.big]\nnodesets = ['big']\n\
             [accounts.lab]\nlimits.gpus = 3\n[qos.fast]\n{LIMITED_USER}{}",
            String::from_iter(users)
        ),
    );
    assert_has(&project.ok("up --yes"), "nothing to change");
    let limit = "sacctmgr -nP show assoc account=lab format=grptres";
    assert_eq!(project.user(limit), "gres/gpu=3");
    let columns =
        "DefaultAccount,Admin,Account,Share,QOS,DefaultQOS,MaxWall,GrpJobs,GrpSubmit,GrpTRES";
    let limited = format!("sacctmgr -nP show user limited WithAssoc format={columns} | sort");
    let row = |account| {
        format!("group2|Operator|{account}|7|fast,normal|fast|1-12:00:00|2|5|cpu=8,mem=4G")
    };
    assert_eq!(
        project.root("ctl", &limited),
        ["group1", "group2"].map(row).join("\n")
    );
    let last = project.shell("--user u60", "srun printenv SLURM_JOB_ACCOUNT");
    assert_eq!(last.ok(), "group20");
    assert_has(&project.root("ctl", "pgrep -a munged"), "--num-threads=10");

    let array = project.user("sbatch --parsable --array=1-100000 -o /dev/null --wrap true");
    // scancel takes no longer range.
    project.user(&format!(
        "scancel '{array}_[3-50000]'; scancel '{array}_[50001-99999]'"
    ));
    for task in [1, 100_000] {
        project.await_job(&format!("{array}_{task}"), "COMPLETED");
    }
}
