//! Nodes that are made by bulk insert.

use std::time::Duration;

use fleet::{Cause, Launch, MachineState, Progress, Work};
use serde_json::json;
use slurmyard_simcloud::gce::{Existing, Fault, Misbehaviour};

use crate::rig::{Rig, ZONES, intent, metadata, sorted, until};

const RANKED: &str = "burst = 8\nmachine_type = ['n2-standard-4', 'n2d-standard-2']";

#[test]
fn nodes_are_made_by_the_first_call_then_listed_and_deleted() {
    let rig = Rig::with(|settings| settings.doubts.empty_pages = true);
    let daemon = rig.up(&rig.nodes("burst = 8\nspot = true"));
    let mut launch = daemon.launch(0..7);
    launch.nodes[0] += ".example.org";
    let (before, making) = (
        rig.cloud.requests().len(),
        intent(Work::Create(launch.clone())),
    );
    rig.inject(Fault::SlowOperations {
        milliseconds: 3_600_000,
    });
    assert_eq!(
        daemon.cloud.advance(&making).unwrap(),
        Progress::Pending(None)
    );
    assert_eq!(
        rig.cloud.requests()[before].method,
        "regionInstances.bulkInsert"
    );
    assert!(daemon.cloud.is_making().unwrap());
    rig.inject(Fault::Clear);
    rig.cloud.skip(Duration::from_secs(5 * 3600));

    let outcome = daemon.finish(&making);
    assert_eq!((outcome.done, outcome.failure), (launch.nodes, None));
    assert!(!daemon.cloud.is_making().unwrap());
    let machines = daemon.list_until(|all| {
        all.iter()
            .all(|machine| machine.state == MachineState::Running)
    });
    assert_eq!(machines.len(), 7);
    for machine in &machines {
        assert!(
            machine.choice.spot
                && machine.address.is_some()
                && daemon.pool().choices.contains(&machine.choice)
        );
        assert_eq!(
            (&*machine.pool, &machine.template),
            ("cpu", &daemon.pool().template)
        );
    }
    let vm = rig.get("instances", "demo-cpu-1");
    assert_eq!(metadata(&vm, "startup-script"), crate::rig::SCRIPT);
    assert!(
        vm["serviceAccounts"].is_null() && vm["networkInterfaces"][0]["accessConfigs"].is_null()
    );
    daemon.cloud.console(&machines[0]).unwrap();

    assert_eq!(daemon.delete(&machines).done.len(), 7);
    assert_eq!(rig.names("instances"), ["demo-ctl"]);
}

#[test]
fn lost_replies_and_restarts_make_each_vm_once() {
    let rig = Rig::new();
    let mut daemon = rig.up(&rig.nodes("burst = 4"));
    rig.misbehave("bulkInsert", None, Some(2), Misbehaviour::LoseReply);
    let making = intent(Work::Create(daemon.launch(0..4)));
    assert!(daemon.cloud.advance(&making).is_err());
    // A second request would now go to another zone, where the names are free.
    rig.stockout(Some(ZONES[0]), None, 0);
    let outcome = until(|| {
        daemon.restart();
        match daemon.cloud.advance(&making) {
            Ok(Progress::Ended(outcome)) => Ok(outcome),
            other => Err(format!("{other:?}")),
        }
    });
    assert_eq!((outcome.done.len(), daemon.list().len()), (4, 4));
}

#[test]
fn a_cancelled_launch_is_not_sent_but_one_that_was_sent_is_seen_through() {
    let rig = Rig::new();
    let mut daemon = rig.up(&rig.nodes("burst = 2"));
    let [mut unsent, mut sent] = [0, 1].map(|index| intent(Work::Create(daemon.launch([index]))));
    daemon.cloud.advance(&sent).unwrap();
    daemon.restart();
    (unsent.is_cancelled, sent.is_cancelled) = (true, true);
    assert_eq!(daemon.finish(&unsent), Default::default());
    assert_eq!(daemon.finish(&sent).done, ["demo-cpu-1"]);
    assert_eq!(rig.calls("bulkInsert"), 1);
}

#[test]
fn the_next_zone_and_type_are_tried_in_the_same_call() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes(RANKED));
    rig.stockout(None, Some("n2-standard-4"), 0);
    rig.stockout(Some(ZONES[0]), None, 0);
    assert_eq!(daemon.create(daemon.launch(0..3)).done.len(), 3);
    assert_eq!(rig.calls("bulkInsert"), 1);
    for machine in daemon.list() {
        assert!(machine.choice.machine_type == "n2d-standard-2" && machine.choice.zone != ZONES[0]);
    }

    rig.stockout(None, None, 0);
    let launch = daemon.launch(3..5);
    let failure = daemon.create(launch.clone()).failure.unwrap();
    assert_eq!(
        (failure.cause, failure.choices),
        (Cause::Stockout, launch.choices)
    );
}

#[test]
fn a_partial_result_names_its_vms_and_its_quota_even_while_lists_lag() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("static = 8"));
    rig.inject(Fault::Quota {
        metric: "INSTANCES".into(),
        limit: 4,
    });
    rig.inject(Fault::StaleLists { seconds: 2 });
    let outcome = daemon.create(daemon.launch(0..8));
    assert_eq!(sorted(outcome.done), rig.names("instances")[..3]);
    let failure = outcome.failure.unwrap();
    assert!(
        failure.cause == Cause::Quota && failure.reason.contains("INSTANCES"),
        "{failure:?}"
    );
}

#[test]
fn a_job_gets_all_of_its_nodes_or_none() {
    for fails_late in [false, true] {
        let rig = Rig::with(|settings| settings.doubts.bulk_fails_late = fails_late);
        let daemon = rig.up(&rig.nodes("burst = 2"));
        rig.stockout(None, None, 1);
        let outcome = daemon.create(Launch {
            all_or_none: true,
            ..daemon.launch(0..2)
        });
        assert_eq!(
            (outcome.done, outcome.failure.unwrap().cause),
            (vec![], Cause::Stockout)
        );
        assert_eq!(rig.names("instances"), ["demo-ctl"]);
    }
}

#[test]
fn a_foreign_vm_with_a_nodes_name_is_left_and_holds_up_no_other() {
    for skips in [false, true] {
        let rig = Rig::with(|settings| settings.doubts.bulk_skips_taken_names = skips);
        let daemon = rig.up(&rig.nodes("static = 3\nzones = 'us-central1-a'"));
        let vm = json!({
            "name": "demo-cpu-1",
            "machineType": "zones/us-central1-a/machineTypes/n2-standard-2",
            "networkInterfaces": [{"subnetwork": "regions/us-central1/subnetworks/demo"}],
            "disks": [{"boot": true, "initializeParams":
                {"sourceImage": "projects/debian-cloud/global/images/family/debian-13"}}],
        });
        rig.by_hand("POST", "zones/us-central1-a/instances", &vm);
        let outcome = daemon.create(daemon.launch(0..3));
        assert_eq!(outcome.done, ["demo-cpu-0", "demo-cpu-2"]);
        assert_eq!(
            (outcome.failure.unwrap().cause, daemon.list().len()),
            (Cause::Other, 2)
        );
    }
}

#[test]
fn a_delete_spares_a_namesake_and_one_failing_vm_holds_up_no_other() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("static = 3"));
    daemon.create(daemon.launch(0..3));
    let old = daemon.list();
    daemon.delete(&old[..1]);
    daemon.create(daemon.launch([0]));
    rig.misbehave("instances.", Some("demo-cpu-1"), None, Misbehaviour::Refuse);
    let outcome = daemon.delete(&old);
    assert_eq!(outcome.done, ["demo-cpu-0", "demo-cpu-2"]);
    assert!(outcome.failure.is_some());
    assert_eq!(
        rig.names("instances"),
        ["demo-cpu-0", "demo-cpu-1", "demo-ctl"]
    );
}

#[test]
fn a_request_that_always_fails_ends_and_one_that_is_never_answered_is_found() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("static = 2"));
    rig.misbehave("bulkInsert", Some("demo-cpu-0"), None, Misbehaviour::Refuse);
    rig.misbehave(
        "bulkInsert",
        Some("demo-cpu-1"),
        None,
        Misbehaviour::LoseReply,
    );
    let outcomes = host::parallel::map([0, 1], |index| daemon.create(daemon.launch([index])));
    assert!(outcomes[0].done.is_empty() && outcomes[0].failure.is_some());
    assert_eq!(outcomes[1].done, ["demo-cpu-1"]);
}

#[test]
fn a_list_that_may_lack_a_zone_is_an_error() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("static = 1"));
    rig.inject(Fault::Unreachable(ZONES[2].into()));
    assert!(daemon.cloud.list().is_err());
}

#[test]
fn a_rate_limit_is_waited_out() {
    let rig = Rig::with(|settings| settings.page_size = 500);
    let daemon = rig.up(&rig.nodes("burst = 150"));
    daemon.create(daemon.launch(0..150));
    let deleting = intent(Work::Delete(daemon.list()));
    rig.cloud.skip(Duration::from_secs(60));
    rig.inject(Fault::RateLimit { per_minute: 40 });
    let Progress::Pending(Some(why)) = daemon.cloud.advance(&deleting).unwrap() else {
        panic!("the limit was not told");
    };
    assert!(
        why.contains("rateLimitExceeded") && rig.calls("instances.delete") < 150,
        "{why}"
    );
    let outcome = until(|| {
        rig.cloud.skip(Duration::from_secs(60));
        match daemon.cloud.advance(&deleting).unwrap() {
            Progress::Ended(outcome) => Ok(outcome),
            Progress::Pending(why) => Err(format!("{why:?}")),
        }
    });
    assert_eq!((outcome.done.len(), outcome.failure), (150, None));
    assert_eq!(rig.names("instances"), ["demo-ctl"]);
}

#[test]
fn ten_thousand_nodes_take_two_calls() {
    let rig = Rig::with(|settings| settings.page_size = 500);
    let daemon = rig.up(&rig.nodes("burst = 10000"));
    let outcome = daemon.create(daemon.launch(0..10_000));
    assert_eq!((outcome.done.len(), outcome.failure), (10_000, None));
    assert_eq!((rig.calls("bulkInsert"), daemon.list().len()), (2, 10_000));
}

#[test]
fn only_a_machine_that_the_file_no_longer_allows_is_outdated() {
    let rig = Rig::new();
    let first = rig.up(&rig.nodes("static = 1\nmachine_type = 'n2-standard-4'"));
    first.create(first.launch([0]));
    let is_current = |keys, script| {
        let daemon = rig.try_up(&rig.nodes(keys), script).unwrap();
        daemon.list()[0].template == daemon.pool().template
    };
    assert!(is_current(
        "static = 2\nmachine_type = 'n2-standard-4'\nlabels.a = 'b'",
        "#!/bin/sh\n"
    ));
    assert_eq!(rig.names("instanceTemplates").len(), 1);
    assert!(is_current(RANKED, ""));
    assert!(!is_current(
        "static = 1\nmachine_type = 'n2-standard-8'",
        ""
    ));
    assert!(!is_current(
        "static = 1\nmachine_type = 'n2-standard-4'\nspot = true",
        ""
    ));
    assert!(!is_current(
        "static = 1\nmachine_type = 'n2-standard-4'\nboot_disk_size = '99G'",
        ""
    ));
}

#[test]
fn a_vm_has_all_that_its_nodeset_asks_for() {
    let rig = Rig::with(|settings| {
        let path = "projects/my-project/zones/us-central1-b/reservations/held".into();
        settings.existing.push(Existing::Reservation {
            path,
            machine_type: "n1-standard-8".into(),
            count: 1,
        });
    });
    let daemon = rig.up(&rig.nodes(
        "static = 1\nmachine_type = 'n1-standard-8'\ngpus = { count = 2, model = 't4' }\nlocal_ssds = 2\n\
         zones = 'us-central1-b'\nreservation = 'held'\ndisks.scratch.size = '20G'\nshielded = true\n\
         service_account = 'jobs@my-project.iam.gserviceaccount.com'\nlabels.team = 'a'",
    ));
    assert_eq!(daemon.create(daemon.launch([0])).failure, None);
    let vm = rig.get("instances", "demo-cpu-0");
    assert_eq!(vm["guestAccelerators"][0]["acceleratorCount"], 2);
    assert_eq!(vm["disks"].as_array().unwrap().len(), 4);
    assert_eq!(vm["reservationAffinity"]["values"][0], "held");
    assert_eq!(vm["shieldedInstanceConfig"]["enableSecureBoot"], true);
    assert_eq!(
        vm["serviceAccounts"][0]["email"],
        "jobs@my-project.iam.gserviceaccount.com"
    );
    assert_eq!(vm["labels"]["team"], "a");
}

#[test]
fn compact_nodes_tell_where_they_are_and_when_maintenance_comes() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("static = 2\nmachine_type = 'c2-standard-4'\ncompact = true"));
    assert_eq!(daemon.create(daemon.launch(0..2)).failure, None);
    daemon.list_until(|all| {
        all.iter()
            .all(|machine| machine.state == MachineState::Running)
    });
    rig.inject(Fault::Maintenance {
        vm: "demo-cpu-1".into(),
        in_seconds: 3600,
    });
    let machines = daemon.list();
    assert!(!machines[0].awaits_maintenance && machines[1].awaits_maintenance);
    assert!(
        machines[0].location.len() > 1 && machines[0].location[..2] == machines[1].location[..2]
    );
}
