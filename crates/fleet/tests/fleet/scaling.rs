//! Getting machines, and giving them back.

use slurmyard_fleet::OrderKind::{Await, Drain, Release, Replace, Return};
use slurmyard_fleet::{Cause, DrainState, MachineState, Outcome, Power, STALENESS};

use crate::scene::{BOOT, POLICY, Scene, choice, done, failed};

#[test]
fn static_nodes_are_made_at_once_and_burst_nodes_only_for_a_job() {
    let mut scene = Scene::new(1, 3);
    scene.wait(5);
    assert_eq!(scene.creating(), ["n0"]);
    scene.submit("7", &["n1", "n2"], true);
    scene.wait(1);
    assert_eq!(scene.creating(), ["n0", "n1", "n2"]);
    let launch = scene.launches()[1];
    assert_eq!(
        (launch.all_or_none, launch.job.as_deref()),
        (true, Some("7"))
    );
}

#[test]
fn an_idle_burst_node_gives_its_machine_back() {
    let mut scene = Scene::working(1, 1);
    scene.node("n1").power = Power::Stopping;
    assert_eq!(scene.pass(), [("n1", Drain)]);
    assert!(scene.deleting().is_empty());
    scene.wait(2);
    assert_eq!(scene.deleting(), ["n1-first"]);
}

#[test]
fn ten_thousand_nodes_take_few_launches_however_many_jobs_want_them() {
    for size in [1, 2, 10, 10_000] {
        let mut scene = Scene::new(0, 10_000);
        for (job, nodes) in scene.pool.nodes.clone().chunks(size).enumerate() {
            scene.submit(
                &job.to_string(),
                &Vec::from_iter(nodes.iter().map(String::as_str)),
                true,
            );
        }
        scene.pass();
        assert_eq!(scene.creating().len(), 10_000);
        assert!(scene.launches().len() < 10, "jobs of {size}");
    }
}

#[test]
fn a_stockout_shows_on_the_job_and_is_forgotten_after_a_while() {
    let mut scene = Scene::new(0, 2);
    scene.submit("7", &["n0"], true);
    scene.wait(1);
    scene.end(|_| failed(Cause::Stockout, "ZONE_EXHAUSTED", &[]));
    assert_eq!(scene.pass(), [("n0", Release), ("n1", Drain)]);
    assert_eq!(scene.decisions.job_notes["7"], "ZONE_EXHAUSTED");
    scene.wait(POLICY.shortage_seconds - 2);
    assert_eq!(scene.node("n0").reason, "ZONE_EXHAUSTED");
    assert_eq!(scene.pass(), [("n0", Return), ("n1", Return)]);
}

#[test]
fn the_next_zone_and_type_are_tried_and_on_demand_only_after_spot() {
    let choices = [
        choice("a", "n2", true),
        choice("b", "n2", true),
        choice("a", "e2", true),
        choice("a", "n2", false),
    ];
    let mut scene = Scene::new(0, 1);
    scene.pool.choices = choices.to_vec();
    scene.submit("7", &["n0"], true);
    for open in [&choices[..3], &choices[1..3], &choices[2..3], &choices[3..]] {
        assert_eq!(scene.pass(), []);
        assert_eq!(scene.launches()[0].choices, open);
        scene.end(|_| failed(Cause::Stockout, "ZONE_EXHAUSTED", &open[..1]));
    }
}

#[test]
fn a_job_that_cannot_be_requeued_waits_through_a_stockout() {
    let mut scene = Scene::new(0, 1);
    scene.submit("7", &["n0"], false);
    scene.wait(1);
    scene.end(|_| failed(Cause::Stockout, "ZONE_EXHAUSTED", &[]));
    scene.wait(POLICY.shortage_seconds - 1);
    assert_eq!(scene.decisions.job_notes["7"], "ZONE_EXHAUSTED");
    scene.wait(1);
    assert_eq!(scene.launches()[0].job.as_deref(), Some("7"));
}

#[test]
fn such_a_job_outlasts_a_shortage_of_any_length_and_so_does_the_schedulers_timeout() {
    let mut scene = Scene::new(0, 1);
    scene.submit("7", &["n0"], false);
    let mut renewed_at = scene.now;
    for _ in 0..20 * BOOT {
        match scene.pass()[..] {
            [] => {}
            [("n0", Await)] => renewed_at = scene.now,
            ref orders => panic!("{orders:?}"),
        }
        assert!(scene.now < renewed_at + 2 * BOOT);
        scene.end(|_| failed(Cause::Quota, "CPUS", &[]));
    }
    while scene.launches().is_empty() {
        scene.wait(1);
    }
    scene.wait(BOOT);
    assert!(scene.node("n0").is_busy);
    assert_eq!(scene.launches()[0].job.as_deref(), Some("7"));
}

#[test]
fn a_quota_is_named_and_tried_ever_less_often() {
    let mut scene = Scene::new(0, 2);
    for wait in [180, 360, 720, 900, 900] {
        scene.submit("7", &["n0", "n1"], true);
        scene.wait(1);
        scene.end(|_| failed(Cause::Quota, "QUOTA_EXCEEDED: CPUS", &[]));
        scene.wait(wait - 1);
        assert_eq!(scene.node("n1").reason, "QUOTA_EXCEEDED: CPUS");
        scene.wait(1);
        assert_eq!(scene.node("n1").drain_state, DrainState::InService);
    }
}

#[test]
fn a_job_that_lacks_one_node_keeps_no_lone_machine() {
    let mut scene = Scene::new(0, 2);
    scene.submit("7", &["n0", "n1"], true);
    scene.wait(1);
    scene.end(|_| Outcome {
        done: vec!["n0".into()],
        ..failed(Cause::Quota, "CPUS", &[])
    });
    scene.boot("n0", "lone");
    scene.wait(1);
    // The scheduler has requeued the job.
    scene.node("n0").is_busy = false;
    scene.wait(2);
    assert_eq!(scene.deleting(), ["lone"]);
}

#[test]
fn static_nodes_that_could_not_be_made_say_why_and_come_later() {
    let mut scene = Scene::new(8, 0);
    scene.wait(1);
    scene.end(|nodes| Outcome {
        done: nodes[..3].to_vec(),
        ..failed(Cause::Quota, "CPUS", &[])
    });
    for node in ["n0", "n1", "n2"] {
        scene.boot(node, node);
        scene.join(node);
    }
    scene.wait(POLICY.shortage_seconds - 1);
    assert_eq!(scene.node("n2").drain_state, DrainState::InService);
    assert_eq!(scene.node("n3").reason, "CPUS");
    assert!(scene.creating().is_empty());
    scene.wait(1);
    assert_eq!(scene.creating(), ["n3", "n4", "n5", "n6", "n7"]);
}

#[test]
fn one_name_that_fails_every_launch_holds_up_no_other_for_long() {
    let mut scene = Scene::new(100, 0);
    for _ in 0..100 {
        scene.wait(1);
        assert!(scene.launches().len() <= 8);
        let is_good = |nodes: &[String]| !nodes.contains(&"n42".into());
        let made = scene
            .launches()
            .into_iter()
            .filter(|launch| is_good(&launch.nodes))
            .flat_map(|launch| launch.nodes.clone());
        for node in made.collect::<Vec<_>>() {
            scene.boot(&node, &node);
            scene.join(&node);
        }
        scene.end(|nodes| {
            if is_good(&nodes) {
                done(nodes)
            } else {
                failed(Cause::Other, "409", &[])
            }
        });
    }
    assert_eq!(scene.machines.len(), 99);
    assert_eq!(Vec::from_iter(scene.fleet.state.backoffs.keys()), ["n42"]);
}

#[test]
fn neither_a_restart_nor_a_stale_list_doubles_a_machine() {
    let mut scene = Scene::new(0, 1);
    scene.submit("7", &["n0"], true);
    scene.wait(1);
    scene.restart();
    scene.wait(5);
    assert_eq!(scene.creating(), ["n0"]);
    scene.end(done);
    scene.restart();
    scene.wait(STALENESS);
    assert!(scene.creating().is_empty());
    // By now a list would show it, so it is gone.
    scene.wait(1);
    assert_eq!(scene.creating(), ["n0"]);
}

#[test]
fn a_controller_that_takes_over_makes_nothing_until_lists_are_true() {
    let mut scene = Scene::new(1, 0);
    scene.fleet.state.distrust_lists(scene.now);
    scene.wait(STALENESS - 1);
    assert!(scene.creating().is_empty());
    scene.wait(1);
    assert_eq!(scene.creating(), ["n0"]);
}

#[test]
fn a_budget_stops_new_burst_nodes_and_costs_no_job() {
    let mut scene = Scene::new(1, 4);
    scene.boot("n1", "busy");
    scene.join("n1");
    scene.node("n1").is_busy = true;
    scene.submit("7", &["n2"], true);
    scene.submit("8", &["n3"], false);
    scene.spending_stop = Some("over budget");
    assert_eq!(
        scene.pass(),
        [
            ("n0", Drain),
            ("n1", Replace),
            ("n2", Release),
            ("n4", Drain)
        ]
    );
    assert_eq!(scene.creating(), ["n3", "n0"]);
    scene.wait(60);
    assert!(scene.deleting().is_empty());
    scene.spending_stop = None;
    assert_eq!(scene.pass(), [("n2", Return), ("n4", Return)]);
}

#[test]
fn a_queued_request_outlasts_the_boot_time_and_is_withdrawn_with_its_job() {
    let mut scene = Scene::new(0, 1);
    scene.pool.queue_seconds = Some(3600);
    scene.submit("7", &["n0"], true);
    scene.wait(1);
    scene.boot("n0", "").state = MachineState::Starting;
    scene.wait(2 * BOOT);
    let is_cancelled = |scene: &Scene| {
        Vec::from_iter(
            scene
                .fleet
                .state
                .intents
                .values()
                .map(|intent| intent.is_cancelled),
        )
    };
    assert_eq!(is_cancelled(&scene), [false]);
    (scene.node("n0").is_busy, scene.node("n0").job) = (false, None);
    assert_eq!(scene.pass(), [("n0", Replace)]);
    scene.wait(3);
    assert_eq!(is_cancelled(&scene), [true]);
    scene.end(|_| Outcome::default());
    scene.machines.clear();
    assert_eq!(scene.pass(), [("n0", Return)]);
}

#[test]
fn a_delete_is_repeated_through_failures_and_restarts_with_the_node_out_of_service() {
    let mut scene = Scene::working(0, 1);
    scene.node("n0").power = Power::Stopping;
    scene.wait(2);
    scene.node("n0").power = Power::Off;
    for wait in [5, 10, 20] {
        scene.end(|_| failed(Cause::Other, "INTERNAL_ERROR", &[]));
        scene.restart();
        scene.wait(wait - 1);
        assert!(scene.deleting().is_empty());
        scene.wait(1);
        assert_eq!(scene.deleting(), ["n0-first"]);
        assert_eq!(scene.node("n0").drain_state, DrainState::AutoDrained);
    }
    scene.end(done);
    assert_eq!(scene.pass(), [("n0", Return)]);
}

#[test]
fn a_job_given_a_node_whose_old_machine_is_still_there_gets_a_new_one() {
    let mut scene = Scene::working(0, 1);
    scene.submit("7", &["n0"], true);
    assert_eq!(scene.pass(), [("n0", Await)]);
    assert!(scene.deleting().is_empty());
    scene.wait(2);
    assert_eq!(scene.deleting(), ["n0-first"]);
    scene.end(done);
    assert_eq!(scene.pass(), []);
    assert_eq!(scene.creating(), ["n0"]);
}
