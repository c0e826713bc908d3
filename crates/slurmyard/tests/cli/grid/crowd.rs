//! A count of many VMs, which have no machines behind them.

use serde_json::json;

use super::Grid;
use crate::support::{Ran, assert_has, eventually};

impl Grid {
    fn inject(&self, fault: &serde_json::Value) {
        let mut command = self.0.command("internal simcloud fault");
        Ran::from(command.arg(fault.to_string()).output().unwrap()).ok();
    }

    pub(super) fn check_crowd(&self, count: usize) {
        let project = &self.0;
        self.inject(&json!({"stockout": {"zone": "us-central1-a"}}));
        project.ok(&format!("scale sim {} --wait", count / 2));
        self.inject(&json!("spot_stockout"));
        let id = project.json(&format!("scale sim {count}"))["id"].take();
        self.kill_daemon();
        self.get("/v1/nodesets");
        let request = project.json(&format!("scale sim {count} --wait"));
        assert_eq!((&request["id"], &request["done"]), (&id, &json!(count)));
        assert_has(
            &request["setbacks"].to_string(),
            "ZONE_RESOURCE_POOL_EXHAUSTED",
        );
        assert_eq!(self.vms("sim").len(), count);
        // For each group, one call for Spot and one for what fell back, and each again after the kill.
        let calls = project.ok("internal simcloud log");
        let calls = calls
            .lines()
            .filter(|line| line.contains("createInstances") && line.contains("g-sim-mig"));
        assert!((2..=6 * (count.div_ceil(1000) + 1)).contains(&calls.count()));

        let status = project.json("status");
        let nodes = status["nodes"].as_array().unwrap().iter();
        let spot = nodes
            .filter(|node| node["nodeset"] == "sim" && node["machine"]["choice"]["spot"] == true);
        let spot = Vec::from_iter(spot.map(|node| node["name"].as_str().unwrap()));
        assert_eq!(spot.len(), count / 2);
        project.ok("fault clear");
        let (preempted, busy) = (&spot[..count / 50], &spot[count / 50..count / 10]);
        for vm in preempted {
            self.inject(&json!({"preempt": {"vm": vm}}));
        }
        let tally = || {
            let set = self.get("/v1/nodesets")[1].take();
            format!(
                "{} lost, {} ready, {} leaving",
                set["lost"], set["ready"], set["leaving"]
            )
        };
        eventually(
            &format!("{} lost, {count} ready, 0 leaving", preempted.len()),
            tally,
        );

        project.ok(&format!("scale sim 0 --busy {}", busy.join(",")));
        eventually(
            &format!("{} lost, {} ready, 0 leaving", preempted.len(), busy.len()),
            tally,
        );
        let mut busy = busy.to_vec();
        busy.sort_unstable();
        assert_eq!(self.vms("sim"), busy);
        let metrics = self.curl("/metrics", "").1;
        assert_has(
            &metrics,
            &format!("slurmyard_grid_busy{{nodeset=\"sim\"}} {}", busy.len()),
        );
        assert_has(
            &metrics,
            &format!("slurmyard_grid_request_done{{request={id}"),
        );
        project.ok("scale sim 0 --busy= --wait");
        assert_eq!(self.vms("sim"), [""; 0]);
    }
}
