//! Rollouts and `scontrol reboot`, on real Slurm.

mod sandbox;
mod slow;

use serde_json::Value;

use crate::support::Project;

impl Project {
    pub fn rollout(&self) -> Value {
        self.json("rollout status")
    }

    /// Follows a rollout that must fail, and gives its last report.
    #[track_caller]
    fn failing(&self, command: &str) -> Value {
        let ran = self.run(&format!("{command} --timeout 10m --json"));
        let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!(
            (ran.code, report["state"].as_str()),
            (1, Some("failed")),
            "{ran:?}"
        );
        report
    }
}

#[test]
fn a_bad_limit_or_nodeset_is_refused_before_any_cluster_is_asked() {
    let project = Project::with("cluster.name = 'c'\nnodesets.cpu.static = 2");
    for (arguments, complaint) in [
        ("--max-unavailable 0", "from 1 on"),
        ("--max-unavailable 101%", "1% to 100%"),
        ("--nodeset cpu,gpu", "no nodeset \"gpu\""),
        ("--detach --timeout 1h", "cannot be used with"),
    ] {
        let said = project.run(&format!("rollout {arguments}")).fails(2);
        crate::support::assert_has(&said, complaint);
    }
}
