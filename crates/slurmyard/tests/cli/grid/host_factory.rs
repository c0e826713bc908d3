//! The plug-in's scripts, called as Host Factory calls them, for real machines.

use serde_json::{Value, json};

use super::Grid;
use crate::support::{Ran, assert_has, eventually};

impl Grid {
    /// With no input, it is given the file of its last call.
    fn script(&self, call: &str, input: Option<&str>) -> Ran {
        let write = input.map_or(String::new(), |input| {
            format!("echo '{input}' >/srv/{call}.json; ")
        });
        (self.0).shell(
            "--on ctl",
            &format!("{write}/srv/hf/scripts/{call}.sh -f /srv/{call}.json"),
        )
    }

    #[track_caller]
    fn call(&self, call: &str, input: &Value) -> Value {
        serde_json::from_str(&self.script(call, Some(&input.to_string())).ok()).unwrap()
    }

    #[track_caller]
    fn await_status(&self, accepted: &Value, wanted: &str) -> Value {
        let asked = json!({"requests": [{"requestId": accepted["requestId"]}]});
        let status = || self.call("getRequestStatus", &asked)["requests"][0].take();
        eventually(wanted, || status()["status"].as_str().unwrap().into());
        status()
    }

    pub(super) fn check_host_factory(&self) {
        let templates = self.call("getAvailableTemplates", &json!({}));
        let template = &templates["templates"][0];
        assert_eq!(
            (&template["templateId"], &template["maxNumber"]),
            (&json!("real"), &json!(4))
        );
        assert_eq!(template["attributes"]["nram"][0], "Numeric");
        let malformed = self.script(
            "requestMachines",
            Some(r#"{"template": {"templateId": "real"}}"#),
        );
        assert_has(
            &malformed.fails(1),
            "missing field `machineCount` at line 1",
        );

        let two = json!({"template": {"templateId": "real", "machineCount": 2}});
        let accepted = self.call("requestMachines", &two);
        self.kill_daemon();
        assert_eq!(
            self.script("requestMachines", None).ok(),
            accepted.to_string()
        );
        let machines = self.await_status(&accepted, "complete")["machines"].take();
        assert_eq!(self.vms("real"), ["g-real-0", "g-real-1", "g-real-2"]);
        for machine in machines.as_array().unwrap() {
            let name = machine["name"].as_str().unwrap();
            assert_eq!(machine["result"], "succeed");
            let said = self.0.root(name, "cat /var/tmp/started; hostname -I");
            assert_has(
                &said,
                &format!(
                    "{name} of real\n{}",
                    machine["privateIpAddress"].as_str().unwrap()
                ),
            );
        }

        let known = json!({"machines": machines});
        let asked_back = || self.call("getReturnRequests", &known)["requests"].to_string();
        assert_eq!(asked_back(), "[]");
        self.0.ok("fault preempt g-real-1 --notice 10");
        eventually(
            &json!([{"machine": "g-real-1", "gracePeriod": 0}]).to_string(),
            asked_back,
        );
        for _ in 0..2 {
            let gone = self.await_status(&self.call("requestReturnMachines", &known), "complete");
            assert_eq!(gone["machines"][1]["machineId"], machines[1]["machineId"]);
        }
        assert_eq!(self.vms("real"), ["g-real-0"]);
        self.await_status(&json!({"requestId": "../nodesets"}), "complete_with_error");
    }
}
