//! How tests follow elastic nodes, and a fleet whose controller fails. The other scenarios are in `contract`.

use crate::contract::clouds::SANDBOX;
use crate::support::{Project, eventually};

/// Slurm's and the fleet's waits, cut to seconds.
pub const QUICK: &str = "
[fleet]
replace_after = '10s'
retry_after = '10s'

[slurm.conf]
AuthInfo = 'cred_expire=5'
KillWait = 5

[users.u1]
uid = 2001
accounts = ['lab']
";

impl Project {
    /// Waits for a daemon that is restarting.
    pub fn explained(&self, node: &str) -> serde_json::Value {
        let mut said = String::new();
        eventually("0", || {
            let ran = self.run(&format!("explain {node} --json"));
            said = ran.stdout;
            ran.code.to_string()
        });
        serde_json::from_str(&said).unwrap()
    }

    /// The id of a node's machine, or nothing.
    pub fn machine(&self, node: &str) -> String {
        let id = &self.explained(node)["machine"]["id"];
        id.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn await_state(&self, node: &str, state: &str) {
        eventually(state, || {
            self.node(node, "state")
                .replace("+cloud", "")
                .replace("down+not_responding", "down")
        });
    }

    /// Waits until the node serves again, with another machine than `old`.
    #[track_caller]
    pub fn await_replacement(&self, node: &str, old: &str) {
        eventually("true", || {
            (![old, ""].contains(&&*self.machine(node))).to_string()
        });
        eventually("true", || {
            ["idle", "allocated", "mixed"]
                .contains(&&*self.node(node, "state").replace("+cloud", ""))
                .to_string()
        });
    }

    #[track_caller]
    pub fn await_job(&self, job: &str, state: &str) {
        eventually(state, || {
            self.user(&format!("sacct -nXP -j {job} -o state"))
        });
    }

    /// Starts a job that saves its work when told to end, and that ends when it finds that work.
    pub fn start_checkpointing_job(&self, options: &str) -> String {
        let script = r#"[ -e saved-$SLURM_JOB_ID ] && exit; trap "touch saved-$SLURM_JOB_ID; exit 0" TERM; touch began-$SLURM_JOB_ID; while :; do sleep 0.1; done"#;
        let job = self.user(&format!("sbatch --parsable {options} --wrap '{script}'"));
        eventually("0", || {
            self.shell("--user u1", &format!("ls began-{job}"))
                .code
                .to_string()
        });
        job
    }

    #[track_caller]
    pub fn assert_requeued_once(&self, job: &str) {
        self.await_job(job, "COMPLETED");
        assert_eq!(
            self.user(&format!("sacct -nXPD -j {job} -o state | wc -l")),
            "2"
        );
    }
}

/// Slurm gives up on a silent node soon. Any sooner, and it would on healthy nodes of a busy computer.
pub fn impatient() -> String {
    QUICK.replace("[slurm.conf]", "[slurm.conf]\nSlurmdTimeout = 45")
}

#[test]
#[ignore = "needs root"]
fn the_backup_controllers_daemon_takes_over_the_fleet() {
    let project = SANDBOX.up(
        QUICK,
        "[nodesets.cpu]\ncpus = 1\nmemory = '1G'\nnames = 'b[1-2]'\nburst = 2\n[hosts.ctl]\nroles = 'control'\n[hosts.spare]\nroles = ['control', 'login']\n\
         [hosts.db]\nroles = ['accounting', 'storage']\n[failover]\nshare = 'home'\nafter = '10s'",
    );
    let job = project.start_job("-w b1");
    let machine = project.machine("b1");
    // By itself, Slurm would not write down for minutes that the job's node has come. The daemon has it do so.
    let is_saved = format!(
        "echo $(($(stat -c %Y /home/slurmctld-*/job_state || echo 0) >= $(SLURM_TIME_FORMAT=%s squeue -h -j {job} -o %S)))"
    );
    eventually("1", || project.root("ctl", &is_saved));
    // That may have been a save from earlier in the same second. This waits for one that is due.
    project.ok("backup");
    super::cut_power(&project.cgroup().join("machine-ctl"));
    eventually("true", || {
        project
            .root("spare", "journalctl -u slurmyard-daemon")
            .contains("taking charge")
            .to_string()
    });
    let second = project.submit("-w b2");
    eventually("true", || (!project.machine("b2").is_empty()).to_string());
    project.finish_job(&second);
    assert_eq!(project.machine("b1"), machine);
    project.finish_job(&job);
}
