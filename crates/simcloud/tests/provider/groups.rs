//! Nodes in managed instance groups, flex-start among them.

use std::time::Duration;

use fleet::{Cause, Launch, Machine, MachineState, Progress, Work};
use slurmyard_simcloud::gce::{Fault, Misbehaviour};

use crate::rig::{Rig, intent, metadata, until};

const GROUPS: &str = "instanceGroupManagers";
const RANKED: &str =
    "engine = 'mig'\nstatic = 2\nmachine_type = ['n2-standard-4', 'n2d-standard-4']";
const FLEX: &str = "burst = 4\nflex_start = '1h'\nmachine_type = 'g2-standard-4'";

fn are_running(all: &[Machine]) -> bool {
    all.iter()
        .all(|machine| machine.state == MachineState::Running)
}

#[test]
fn one_job_spans_two_groups_of_a_thousand() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("engine = 'mig'\nstatic = 1001"));
    assert_eq!(rig.names(GROUPS), ["demo-cpu-mig-0", "demo-cpu-mig-1"]);
    let group = rig.get(GROUPS, "demo-cpu-mig-1");
    assert_eq!(group["updatePolicy"]["instanceRedistributionType"], "NONE");
    assert_eq!(group["targetSize"].as_u64().unwrap_or(0), 0);

    rig.misbehave("createInstances", None, Some(2), Misbehaviour::LoseReply);
    let launch = Launch {
        job: Some("42".into()),
        all_or_none: true,
        ..daemon.launch(999..1001)
    };
    assert_eq!(
        daemon.create(launch).done,
        ["demo-cpu-999", "demo-cpu-1000"]
    );
    let machines = daemon.list_until(are_running);
    assert_eq!(
        Vec::from_iter(machines.iter().map(|machine| &machine.handle)),
        ["demo-cpu-mig-1", "demo-cpu-mig-0"]
    );
    assert_eq!(
        metadata(&rig.get("instances", "demo-cpu-999"), "slurm_job_id"),
        "42"
    );

    assert_eq!(daemon.delete(&machines).done.len(), 2);
    rig.cloud.skip(Duration::from_secs(600));
    assert_eq!(daemon.list(), []);
}

#[test]
fn a_repair_shows_as_one_and_its_new_vm_is_spared() {
    let rig = Rig::with(|settings| settings.repair_ms = 100);
    let daemon = rig.up(&rig.nodes("engine = 'mig'\nstatic = 1\nspot = true"));
    assert!(daemon.pool().repairs_itself);
    daemon.create(daemon.launch([0]));
    let old = daemon.list_until(are_running);
    // Until the group has seen its VM run, another attempt is still the creation.
    until(|| {
        let status = rig.get(GROUPS, "demo-cpu-mig-0")["status"].clone();
        (status["isStable"] == true)
            .then_some(())
            .ok_or(status.to_string())
    });
    rig.stockout(None, None, 0);
    rig.inject(Fault::Delete("demo-cpu-0".into()));
    let failing = daemon.list_until(|all| all[0].trouble.is_some());
    assert_eq!(
        (failing[0].state, &failing[0].template),
        (MachineState::Repairing, &old[0].template)
    );
    rig.inject(Fault::Clear);
    let new = daemon.list_until(are_running);
    assert_ne!(new[0].id, old[0].id);
    for earlier in [old, failing] {
        assert_eq!(daemon.delete(&earlier).done, ["demo-cpu-0"]);
        assert_eq!(daemon.list(), new);
    }
}

#[test]
fn a_member_that_keeps_failing_is_deleted() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("engine = 'mig'\nstatic = 2"));
    rig.stockout(None, None, 1);
    let outcome = daemon.create(daemon.launch(0..2));
    assert_eq!(
        (outcome.done.len(), outcome.failure.unwrap().cause),
        (1, Cause::Stockout)
    );
    rig.inject(Fault::Clear);
    rig.cloud.skip(Duration::from_secs(600));
    assert_eq!(
        Vec::from_iter(daemon.list().into_iter().map(|machine| machine.node)),
        outcome.done
    );
}

#[test]
fn ranked_types_are_the_groups_flexibility() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes(RANKED));
    rig.stockout(None, Some("n2-standard-4"), 0);
    assert_eq!(daemon.create(daemon.launch([0])).failure, None);
    assert_eq!(daemon.list()[0].choice.machine_type, "n2d-standard-4");
    assert_eq!(rig.names(GROUPS), ["demo-cpu-mig-0"]);
}

#[test]
fn each_type_gets_a_group_if_google_refuses_flexibility() {
    let rig = Rig::with(|settings| settings.doubts.no_flexibility_with_named_members = true);
    let cluster = rig.nodes(RANKED);
    let daemon = rig.up(&cluster);
    rig.stockout(None, Some("n2-standard-4"), 0);
    let mut launch = daemon.launch(0..2);
    let short = daemon.create(launch.clone()).failure.unwrap().choices;
    launch.choices.retain(|choice| !short.contains(choice));
    assert_eq!(daemon.create(launch).done.len(), 2);
    assert_eq!(daemon.list()[0].choice.machine_type, "n2d-standard-4");
    assert_eq!(rig.names(GROUPS).len(), 3);
    assert_eq!(rig.changes(&cluster), [""; 0]);
}

#[test]
fn on_demand_stands_in_for_spot() {
    let rig = Rig::new();
    let daemon =
        rig.up(&rig.nodes("engine = 'mig'\nstatic = 1\nspot = true\nspot_fallback = true"));
    let choices = Vec::from_iter(
        daemon
            .pool()
            .choices
            .iter()
            .filter(|choice| !choice.spot)
            .cloned(),
    );
    rig.inject(Fault::SpotStockout);
    assert_eq!(
        daemon
            .create(Launch {
                choices,
                ..daemon.launch([0])
            })
            .failure,
        None
    );
    let machine = daemon.list().remove(0);
    assert!(!machine.choice.spot && machine.template == daemon.pool().template);
}

#[test]
fn a_group_changes_under_its_members_and_is_tidied_after_them() {
    let rig = Rig::new();
    let plain = rig.nodes("engine = 'mig'\nstatic = 1\ndisks.d.size = '10G'");
    let daemon = rig.up(&plain);
    daemon.create(daemon.launch([0]));
    let before = daemon.list_until(are_running);
    let rich = rig.nodes(
        "engine = 'mig'\nstatic = 1\ndisks.d = { size = '10G', preserve = true }\nhealth_check_port = 22\n\
         machine_type = ['n2d-standard-2', 'n2-standard-2']",
    );
    rig.up(&rich);
    let group = rig.get(GROUPS, "demo-cpu-mig-0");
    assert!(group["statefulPolicy"]["preservedState"]["disks"]["d"].is_object());
    assert!(group["autoHealingPolicies"][0]["healthCheck"].is_string());
    assert!(rig.names("firewalls").contains(&"demo-probes".into()));
    assert_eq!(rig.changes(&rich), [""; 0]);
    let daemon = rig.up(&plain);
    assert_eq!(
        (rig.changes(&plain), rig.names("healthChecks")),
        (vec![], vec![])
    );
    assert_eq!(daemon.list(), before);

    let renamed = rig.file("demo", "[nodesets.other]\nstatic = 1");
    let daemon = rig.up(&renamed);
    assert_eq!(daemon.delete(&daemon.list()).done, ["demo-cpu-0"]);
    rig.up(&renamed);
    assert_eq!(
        (
            rig.names(GROUPS).len(),
            rig.names("instanceTemplates").len()
        ),
        (0, 1)
    );
}

#[test]
fn engine_and_zones_change_only_without_machines() {
    let rig = Rig::new();
    let daemon = rig.up(&rig.nodes("engine = 'mig'\nstatic = 1"));
    daemon.create(daemon.launch([0]));
    let bulk = rig.nodes("static = 1");
    let moved =
        rig.nodes("engine = 'mig'\nstatic = 1\nmachine_type = 'c2-standard-4'\ncompact = true");
    assert!(
        rig.refusal(&bulk)
            .contains("can't change from `mig` to `bulk`. Give the nodeset a new name")
    );
    assert!(rig.refusal(&moved).contains("has members"));
    daemon.delete(&daemon.list());
    let daemon = rig.up(&moved);
    assert_eq!(daemon.create(daemon.launch([0])).failure, None);
    daemon.delete(&daemon.list());
    let daemon = rig.up(&bulk);
    daemon.create(daemon.launch([0]));
    assert!(rig.refusal(&moved).contains("from `bulk` to `mig`"));
}

#[test]
fn flex_start_waits_in_the_queue_across_a_restart() {
    let rig = Rig::new();
    let mut daemon = rig.up(&rig.nodes(FLEX));
    assert_eq!(daemon.pool().queue_seconds, Some(7200));
    rig.stockout(None, None, 0);
    let making = intent(Work::Create(Launch {
        job: Some("7".into()),
        ..daemon.launch(0..2)
    }));
    until(|| match daemon.cloud.advance(&making).unwrap() {
        Progress::Pending(Some(why)) if why.contains("EXHAUSTED") => Ok(()),
        other => Err(format!("{other:?}")),
    });
    assert_eq!(daemon.list(), []);
    daemon.restart();
    rig.inject(Fault::Clear);
    assert_eq!(daemon.finish(&making).done.len(), 2);
    assert_eq!(rig.all("resizeRequests").len(), 1);
    assert_eq!(daemon.list_until(are_running).len(), 2);
    assert_eq!(daemon.delete(&daemon.list()).done.len(), 2);
    assert_eq!(rig.names("instances"), ["demo-ctl"]);
}

#[test]
fn flex_start_is_withdrawn_with_its_job() {
    let rig = Rig::new();
    let mut daemon = rig.up(&rig.nodes(FLEX));
    rig.stockout(None, None, 0);
    let mut making = intent(Work::Create(daemon.launch(0..2)));
    daemon.cloud.advance(&making).unwrap();
    daemon.restart();
    making.is_cancelled = true;
    assert_eq!(daemon.finish(&making), Default::default());
    assert_eq!(rig.all("resizeRequests")[0]["state"], "CANCELLED");
    rig.inject(Fault::Clear);
    rig.cloud.skip(Duration::from_secs(600));
    assert_eq!(rig.names("instances"), ["demo-ctl"]);
    assert_eq!(daemon.create(daemon.launch(0..2)).done.len(), 2);
}

#[test]
fn an_earlier_image_or_a_dropped_type_or_zone_is_made_again_with_the_latest_script() {
    const OLD: &str = "machine_type = 'n2-standard-4'\nzones = 'us-central1-a'";
    for (engine, old, new) in [
        ("bulk", "'us-central1-a'", "'us-central1-b'"),
        ("bulk", "n2-", "n2d-"),
        ("mig", "n2-", "n2d-"),
        ("bulk", "zones", "boot_disk_size = '99G'\nzones"),
        ("mig", "zones", "boot_disk_size = '99G'\nzones"),
    ] {
        let rig = Rig::new();
        let file = |keys: &str| rig.nodes(&format!("static = 1\nengine = '{engine}'\n{keys}"));
        let mut earlier = rig.up(&file(OLD));
        let latest = rig.try_up(&file(&OLD.replace(old, new)), "moved").unwrap();
        earlier.catch_up(&latest);
        assert_eq!(earlier.create(earlier.launch([0])).failure, None);
        let (vm, pool) = (rig.get("instances", "demo-cpu-0"), earlier.pool());
        assert_eq!(metadata(&vm, "startup-script"), "moved");
        assert_eq!(metadata(&vm, "enable-oslogin"), "FALSE");
        let shape = match latest.pool().choices == pool.choices {
            true => pool.template.clone(),
            false => providers::dropped_template(&pool.template, &pool.choices[0]),
        };
        assert_eq!(latest.list_until(are_running)[0].template, shape);
    }
}
