//! What Google's client can't show. Most of the API's behaviour is tested in `tests/google`.

use host::disk::Stored;
use serde_json::{Value, json};

use super::json::Json;
use super::*;
use crate::machines::{Hypervisor, Power};

const GLOBAL: &str = "projects/simcloud/global";
const REGION: &str = "projects/simcloud/regions/us-central1";
const ZONE: &str = "projects/simcloud/zones/us-central1-a";

impl Compute {
    fn send(&mut self, verb: &str, path: &str, body: &Value) -> Reply {
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.handle(verb, &format!("/compute/v1/{path}"), body.as_bytes())
    }

    #[track_caller]
    fn ok(&mut self, verb: &str, path: &str, body: &Value) -> Value {
        let reply = self.send(verb, path, body);
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.body
    }

    fn pass(&mut self, seconds: u64) {
        self.advance(self.now + seconds * 1000);
    }

    fn post(&mut self, path: &str, body: &Value) {
        self.ok("POST", path, body);
        self.pass(5);
    }
}

fn properties() -> Value {
    let image = json!({"sourceImage": "projects/debian-cloud/global/images/family/debian-13"});
    json!({"machineType": "n2-standard-2", "labels": {"a": "b"}, "scheduling": {"provisioningModel": "SPOT"},
        "metadata": {"items": [{"key": "enable-guest-attributes", "value": "TRUE"}]},
        "disks": [{"boot": true, "autoDelete": true, "initializeParams": image}],
        "networkInterfaces": [{"subnetwork": format!("{REGION}/subnetworks/net")}]})
}

fn group() -> Value {
    json!({"name": "mig", "instanceTemplate": "global/instanceTemplates/t", "targetSize": 0,
        "distributionPolicy": {"targetShape": "ANY"}, "updatePolicy": {"instanceRedistributionType": "NONE"}})
}

fn bulk(prefix: &str, count: usize) -> Value {
    json!({"count": count.to_string(), "namePattern": format!("{prefix}-####"), "sourceInstanceTemplate": "global/instanceTemplates/t"})
}

/// A cloud with a network, a template and an empty group.
fn cloud() -> Compute {
    let mut cloud = Compute::new(Settings::default());
    cloud.advance(1_800_000_000_000);
    cloud.post(
        &format!("{GLOBAL}/networks"),
        &json!({"name": "net", "autoCreateSubnetworks": false}),
    );
    let subnetwork =
        json!({"name": "net", "network": "global/networks/net", "ipCidrRange": "10.0.0.0/16"});
    cloud.post(&format!("{REGION}/subnetworks"), &subnetwork);
    cloud.post(
        &format!("{GLOBAL}/instanceTemplates"),
        &json!({"name": "t", "properties": properties()}),
    );
    cloud.post(&format!("{REGION}/instanceGroupManagers"), &group());
    cloud
}

#[test]
fn ten_thousand_vms_are_made_in_two_calls_and_each_is_listed_once_at_its_own_address() {
    let mut cloud = cloud();
    for prefix in ["a", "b"] {
        cloud.post(
            &format!("{REGION}/instances/bulkInsert"),
            &bulk(prefix, 5000),
        );
    }
    let (mut addresses, mut token) = (Vec::new(), String::new());
    loop {
        let query = format!(
            "filter=status=RUNNING&fields=nextPageToken,items/networkInterfaces/networkIP&pageToken={token}"
        );
        let page = cloud.ok("GET", &format!("{ZONE}/instances?{query}"), &Value::Null);
        addresses.extend(page["items"].items().iter().map(Value::to_string));
        token = page["nextPageToken"].text().into();
        if token.is_empty() {
            break;
        }
    }
    assert_eq!(
        (addresses.len(), BTreeSet::from_iter(addresses).len()),
        (10_000, 10_000)
    );
}

#[test]
fn a_crowd_that_has_shrunk_is_saved_at_once() {
    let (mut cloud, dir) = (cloud(), tempfile::tempdir().unwrap());
    cloud.post(&format!("{REGION}/instances/bulkInsert"), &bulk("a", 1001));
    let file = dir.path().join("cloud.json");
    let server = crate::Simcloud::serve(
        cloud,
        0,
        Some(file.clone()),
        Default::default(),
        crate::service::is_owner,
    )
    .unwrap();
    let saved = || Compute::load(&file).unwrap().unwrap().vms.len();
    server.shared.durably(|_| ());
    assert_eq!(saved(), 1001);
    server.shared.durably(|cloud| {
        cloud.inject(&Fault::Delete("a-0001".into())).unwrap();
        cloud.pass(5);
    });
    assert_eq!(saved(), 1000);
}

#[test]
fn a_cloud_that_is_saved_and_loaded_at_every_step_ends_as_one_that_is_not() {
    let run = |reloads: bool| {
        let mut cloud = cloud();
        cloud.ok(
            "POST",
            &format!("{REGION}/instances/bulkInsert"),
            &bulk("a", 2),
        );
        let members = json!({"instances": [{"name": "m"}]});
        cloud.ok(
            "POST",
            &format!("{REGION}/instanceGroupManagers/mig/createInstances"),
            &members,
        );
        for step in 0..40 {
            if step == 10 {
                cloud.inject(&Fault::Delete("m".into())).unwrap();
            }
            cloud.advance(cloud.now + 40);
            if reloads {
                cloud = Compute::decode(cloud.encode().unwrap().as_bytes()).unwrap();
            }
        }
        cloud.inventory()
    };
    let inventory = run(true);
    assert_eq!(
        inventory[&format!("{ZONE}/instances/m")]["status"],
        "RUNNING"
    );
    assert_eq!(inventory, run(false));
}

#[test]
fn a_guest_hears_of_its_preemption_and_its_vm_stops_only_once_the_machine_is_off() {
    let mut cloud = cloud();
    cloud.expect_machines();
    cloud.post(&format!("{ZONE}/instances/bulkInsert"), &bulk("a", 1));
    let guest = cloud.guests().next().unwrap();
    let address = cloud.shape(&guest).unwrap().address;
    assert_eq!(
        cloud.resolve(address, "a-0001.us-central1-a.c.simcloud.internal"),
        Some(address)
    );
    assert_eq!(cloud.resolve(address, "a-0001.c.simcloud.internal"), None);
    assert_eq!(
        cloud.metadata(&guest, "instance/preempted").unwrap(),
        "FALSE"
    );
    cloud
        .inject(&Fault::Preempt {
            vm: "a-0001".into(),
            notice_seconds: Some(10),
        })
        .unwrap();
    assert_eq!(
        cloud.metadata(&guest, "instance/preempted").unwrap(),
        "TRUE"
    );
    for (seconds, power) in [
        (
            9,
            Power::On {
                boot: 1,
                hung: false,
            },
        ),
        (1, Power::ShuttingDown),
        (30, Power::Off),
    ] {
        cloud.pass(seconds);
        assert_eq!(cloud.power(&guest), Some(power));
    }
    assert_eq!(cloud.status(&guest.path), "STOPPING");
    cloud.report_off(&guest);
    cloud.pass(1);
    assert_eq!(cloud.status(&guest.path), "TERMINATED");
}

/// The pointer to every value within.
fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    for (key, inner) in value.entries() {
        pointers(inner, format!("{at}/{key}"), all);
    }
    for (index, inner) in value.items().iter().enumerate() {
        pointers(inner, format!("{at}/{index}"), all);
    }
    all.push(at);
}

#[test]
fn a_request_with_any_one_value_spoiled_gets_an_answer_and_a_refusal_changes_nothing() {
    let mut vm = properties();
    (vm["name"], vm["machineType"]) = ("vm".into(), format!("{ZONE}/machineTypes/e2-small").into());
    let mig = format!("{REGION}/instanceGroupManagers/mig");
    let state = json!({"metadata": {"a": "b"}, "internalIPs": {"nic0": {"ipAddress": {"literal": "10.0.0.9"}}}});
    let requests = [
        ("POST", format!("{ZONE}/instances"), vm),
        (
            "POST",
            format!("{REGION}/instances/bulkInsert"),
            json!({"count": "1", "namePattern": "a-#", "instanceProperties": properties()}),
        ),
        ("PATCH", mig.clone(), group()),
        (
            "POST",
            format!("{mig}/createInstances"),
            json!({"instances": [{"name": "m", "preservedState": state}]}),
        ),
    ];
    let spoiled = [
        json!(null),
        json!(""),
        json!("é/é"),
        json!("-1"),
        json!(-1),
        json!([]),
        json!([{}]),
        json!({}),
    ];
    for (verb, path, good) in requests {
        let mut all = Vec::new();
        pointers(&good, String::new(), &mut all);
        for (pointer, bad) in all
            .iter()
            .flat_map(|pointer| spoiled.iter().map(move |bad| (pointer, bad)))
        {
            let (mut cloud, mut body) = (cloud(), good.clone());
            *body.pointer_mut(pointer).unwrap() = bad.clone();
            let before = cloud.inventory();
            let reply = cloud.send(verb, &path, &body);
            cloud.pass(2);
            assert!(
                reply.status == 200 || cloud.inventory() == before,
                "{body}: {}",
                reply.body
            );
        }
    }
    let deep = "(".repeat(10_000);
    for query in [
        "filter=(",
        "filter=a",
        "filter=a%3D'é",
        "filter=a+eq+[",
        "fields=a(",
        "fields=,",
        "pageToken=pé",
        "maxResults=-1",
        &format!("filter={deep}"),
    ] {
        assert_eq!(
            cloud()
                .send("GET", &format!("{ZONE}/instances?{query}"), &Value::Null)
                .status,
            400,
            "{query}"
        );
    }
}
