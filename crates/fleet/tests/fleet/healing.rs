//! What is replaced, and what is left alone.

use slurmyard_fleet::OrderKind::{Down, Release, Replace, Return};
use slurmyard_fleet::{Cause, Condition, DrainState, GROUP_REPAIR, MachineState, Power};

use crate::scene::{BOOT, POLICY, Scene, done, failed};

const LONG: u64 = 1000;

#[test]
fn a_deleted_machine_is_asked_for_again_in_the_same_pass() {
    let mut scene = Scene::working(1, 1);
    scene.machines.clear();
    assert_eq!(scene.pass(), [("n0", Down), ("n1", Release)]);
    assert_eq!(scene.creating(), ["n0"]);
}

#[test]
fn a_stopped_machine_is_deleted_and_only_its_successors_agent_returns_the_node() {
    let mut scene = Scene::working(1, 0);
    scene.machines[0].state = MachineState::Stopped;
    scene.wait(1);
    assert_eq!(
        (scene.deleting(), scene.creating()),
        (vec!["n0-first"], vec![])
    );
    scene.end(done);
    scene.wait(1);
    assert_eq!(scene.creating(), ["n0"]);
    scene.end(done);
    scene.boot("n0", "second");
    assert_eq!(scene.pass(), []);
    scene.join("n0");
    assert_eq!(scene.pass(), [("n0", Return)]);
}

#[test]
fn a_frozen_slurmd_is_replaced_but_not_under_an_operators_drain() {
    let mut scene = Scene::working(3, 0);
    scene.node("n0").is_responding = false;
    scene.hang("n1");
    scene.machines.pop();
    scene.node("n1").drain_state = DrainState::AdminDrained;
    scene.node("n2").drain_state = DrainState::AdminDrained;
    scene.wait(POLICY.hung_seconds + 1);
    assert_eq!(scene.pass(), [("n0", Replace)]);
    scene.wait(LONG);
    assert_eq!(
        (scene.deleting(), scene.creating()),
        (vec!["n0-first"], vec![])
    );
    assert_eq!(
        [scene.node("n1").drain_state, scene.node("n2").drain_state],
        [DrainState::AdminDrained; 2]
    );
}

#[test]
fn a_busy_machine_is_kept_through_silence_and_restarts() {
    let mut scene = Scene::working(0, 1);
    scene.node("n0").is_busy = true;
    scene.agents.clear();
    for is_responding in [true, false] {
        scene.node("n0").is_responding = is_responding;
        scene.wait(LONG);
        scene.restart();
        scene.wait(LONG);
        assert_eq!(scene.node("n0").drain_state, DrainState::InService);
        assert!(scene.fleet.state.intents.is_empty());
    }
}

#[test]
fn a_failed_or_hung_start_frees_the_job_keeps_the_console_and_backs_off() {
    for (condition, wait) in [
        (Condition::Failed("no disk".into()), 0),
        (Condition::SettingUp, BOOT + 1),
    ] {
        let mut scene = Scene::new(0, 1);
        scene.submit("7", &["n0"], true);
        scene.boot("n0", "bad");
        scene.report("n0", condition);
        scene.wait(wait);
        assert!(scene.node("n0").is_busy);
        scene.wait(1);
        assert!(!scene.node("n0").is_busy && scene.deleting().is_empty());
        assert_eq!(scene.decisions.consoles_to_save, scene.machines);
        scene.wait(1);
        assert_eq!(scene.deleting(), ["bad"]);
        scene.end(done);
        scene.wait(POLICY.shortage_seconds - 2);
        assert_eq!(scene.pass(), [("n0", Return)]);
    }
}

#[test]
fn a_job_that_cannot_be_requeued_is_given_another_machine() {
    let mut scene = Scene::new(0, 1);
    scene.submit("7", &["n0"], false);
    scene.boot("n0", "bad");
    scene.report("n0", Condition::Failed("no disk".into()));
    scene.wait(2);
    scene.end(done);
    scene.wait(10);
    assert_eq!(scene.launches()[0].job.as_deref(), Some("7"));
}

#[test]
fn replacing_stops_when_over_a_fifth_run_but_do_not_work() {
    for (hung, replaced, warnings) in [(4, 4, 0), (5, 0, 1)] {
        let mut scene = Scene::working(20, 0);
        (0..hung).for_each(|index| scene.hang(&format!("n{index}")));
        scene.wait(LONG);
        assert_eq!(
            (scene.deleting().len(), scene.decisions.warnings.len()),
            (replaced, warnings)
        );
    }
}

#[test]
fn preempted_and_deleted_machines_do_not_count_towards_the_fifth() {
    let mut scene = Scene::working(20, 0);
    scene.machines.truncate(14);
    scene.machines[8..]
        .iter_mut()
        .for_each(|machine| machine.state = MachineState::Stopped);
    scene.hang("n0");
    scene.wait(LONG);
    assert_eq!((scene.deleting().len(), scene.creating().len()), (7, 6));
}

#[test]
fn a_link_outage_replaces_nothing_and_its_end_starts_the_clock_again() {
    let mut scene = Scene::working(2, 0);
    scene.pool.is_remote = true;
    scene.hang("n0");
    scene.hang("n1");
    scene.wait(LONG);
    assert!(scene.decisions.warnings[0].contains("link is down"));
    scene.join("n0");
    scene.wait(POLICY.hung_seconds);
    assert!(scene.deleting().is_empty());
    scene.wait(3);
    assert_eq!(scene.deleting(), ["n1-first"]);
}

#[test]
fn time_without_passes_does_not_count_against_a_node() {
    let mut scene = Scene::working(1, 0);
    scene.hang("n0");
    scene.wait(1);
    scene.now += LONG;
    assert_eq!(scene.pass(), []);
}

#[test]
fn a_groups_repair_is_waited_for_and_a_stale_list_does_not_undo_it() {
    let mut scene = Scene::working(1, 0);
    scene.pool.repairs_itself = true;
    scene.machines[0].state = MachineState::Repairing;
    scene.wait(BOOT / 2);
    let node = scene.node("n0");
    assert_eq!((node.is_down, &*node.reason), (true, GROUP_REPAIR));
    assert!(scene.fleet.state.intents.is_empty());
    let stale = std::mem::take(&mut scene.machines);
    scene.boot("n0", "second");
    scene.join("n0");
    scene.wait(1);
    assert_eq!(scene.node("n0").drain_state, DrainState::InService);
    scene.machines = stale;
    assert_eq!(scene.pass(), []);
}

#[test]
fn a_job_that_waits_for_a_machine_waits_for_its_repair_too() {
    let mut scene = Scene::new(0, 1);
    scene.submit("7", &["n0"], true);
    scene.boot("n0", "first").state = MachineState::Repairing;
    scene.wait(BOOT + 1);
    assert!(scene.node("n0").is_busy && scene.deleting().is_empty());
    assert_eq!(scene.pass(), [("n0", Release)]);
}

#[test]
fn a_member_that_its_group_cannot_repair_is_deleted() {
    let mut scene = Scene::working(1, 0);
    scene.pool.repairs_itself = true;
    (scene.machines[0].state, scene.machines[0].trouble) =
        (MachineState::Repairing, Some("ZONE_EXHAUSTED".into()));
    scene.wait(2);
    assert_eq!(scene.deleting(), ["n0-first"]);
}

#[test]
fn a_spot_notice_gives_the_machine_back_without_waiting_for_the_cloud() {
    let mut scene = Scene::working(1, 1);
    scene.node("n0").drain_state = DrainState::ToReplace;
    scene.node("n1").drain_state = DrainState::ToReplace;
    scene.wait(2);
    assert_eq!(scene.deleting(), ["n0-first", "n1-first"]);
}

#[test]
fn maintenance_and_a_new_template_wait_for_the_job() {
    let mut scene = Scene::working(2, 0);
    (scene.node("n0").is_busy, scene.node("n1").is_busy) = (true, true);
    (
        scene.machines[0].awaits_maintenance,
        scene.machines[1].template,
    ) = (true, "old".into());
    assert_eq!(scene.pass(), [("n0", Replace), ("n1", Replace)]);
    scene.wait(LONG);
    assert!(scene.deleting().is_empty());
    scene.node("n1").is_busy = false;
    scene.wait(1);
    assert_eq!(scene.deleting(), ["n1-first"]);
}

#[test]
fn a_new_machine_is_not_replaced_for_its_predecessors_template() {
    let mut scene = Scene::working(1, 0);
    let stale = std::mem::take(&mut scene.machines);
    scene.pool.template = "new".into();
    scene.wait(1);
    scene.end(done);
    scene.machines = stale;
    assert_eq!(scene.pass(), []);
}

#[test]
fn orphans_go_even_if_stopped_but_not_the_operators_or_a_busy_one() {
    let mut scene = Scene::new(0, 0);
    scene.boot("a", "running");
    scene.boot("b", "stopped").state = MachineState::Stopped;
    scene.boot("c", "operators").is_operators = true;
    scene.boot("d", "busy");
    scene.node("d").is_busy = true;
    scene.wait(1);
    assert_eq!(scene.deleting(), ["running", "stopped"]);
}

#[test]
fn a_twin_goes_without_disturbing_the_node() {
    let mut scene = Scene::working(1, 0);
    scene.boot("n0", "twin");
    scene.wait(5);
    assert_eq!(scene.deleting(), ["twin"]);
    assert_eq!(scene.node("n0").drain_state, DrainState::InService);
}

#[test]
fn a_machine_that_resists_deletion_holds_up_no_other() {
    let mut scene = Scene::working(2, 0);
    scene.machines[0].state = MachineState::Stopped;
    scene.wait(1);
    scene.end(|_| failed(Cause::Other, "INTERNAL_ERROR", &[]));
    scene.wait(4);
    scene.machines[1].state = MachineState::Stopped;
    scene.wait(1);
    assert_eq!(scene.fleet.state.intents.len(), 2);
    assert_eq!(scene.fleet.state.stuck["n0"].reason, "INTERNAL_ERROR");
}

#[test]
fn a_node_that_leaves_the_pool_and_comes_back_has_no_past() {
    let mut scene = Scene::working(1, 0);
    let nodes = std::mem::take(&mut scene.pool.nodes);
    scene.machines.clear();
    scene.wait(1);
    scene.pool.nodes = nodes;
    // Had its watch been kept, this would be taken for a machine that once worked.
    scene.boot("n0", "n0-first");
    scene.submit("7", &["n0"], true);
    scene.wait(1);
    assert!(scene.deleting().is_empty());
}

#[test]
fn a_stored_delete_waits_while_its_node_is_resumed_and_is_withdrawn_for_a_job() {
    let mut scene = Scene::working(1, 0);
    scene.node("n0").drain_state = DrainState::ToReplace;
    scene.pass();
    assert_eq!(scene.decisions.cleared.len(), 1);
    scene.node("n0").drain_state = DrainState::InService;
    scene.pass();
    assert_eq!(scene.deleting(), ["n0-first"]);
    assert!(scene.decisions.cleared.is_empty());
    scene.node("n0").is_busy = true;
    assert_eq!(scene.pass(), []);
    assert!(scene.deleting().is_empty() && scene.decisions.cleared.is_empty());
}

#[test]
fn a_drained_burst_node_loses_its_idle_machine_after_a_day_and_stays_drained() {
    let mut scene = Scene::working(1, 2);
    for node in ["n0", "n1", "n2"] {
        scene.node(node).drain_state = DrainState::AdminDrained;
    }
    scene.node("n2").is_busy = true;
    scene.pass();
    scene.now += 24 * 3600 - 10;
    scene.pass();
    assert!(scene.deleting().is_empty());
    scene.wait(20);
    assert_eq!(scene.deleting(), ["n1-first"]);
    assert_eq!(scene.decisions.cleared.len(), 1);
    scene.end(done);
    assert_eq!(scene.pass(), []);
}

#[test]
fn a_static_node_that_is_powered_down_gets_a_new_machine_unless_it_is_drained() {
    let mut scene = Scene::working(2, 0);
    scene.node("n1").drain_state = DrainState::AdminDrained;
    for power in [Power::Stopping, Power::Off] {
        (scene.node("n0").power, scene.node("n1").power) = (power, power);
        scene.wait(3);
    }
    assert_eq!(scene.deleting(), ["n1-first", "n0-first"]);
    scene.end(done);
    scene.wait(3);
    assert_eq!(scene.creating(), ["n0"]);
    scene.node("n1").power = Power::Starting;
    scene.pass();
    assert_eq!(scene.creating(), ["n0", "n1"]);
}
