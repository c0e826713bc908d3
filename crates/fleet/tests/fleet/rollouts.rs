//! Rollouts, by example.

use slurmyard_fleet::OrderKind::{Replace, Return};
use slurmyard_fleet::rollout::{Limit, Phase, REIMAGE, RolloutCommand};
use slurmyard_fleet::{
    Cause, Condition, DrainState, EarlierTemplate, Fleet, FleetState, STALENESS, Work,
};

use crate::scene::{Scene, done, failed};

impl Scene {
    /// All work, with the template "", and `up` has published "new".
    fn behind(statics: usize, burst: usize) -> Self {
        let mut scene = Self::working(statics, burst);
        scene.pool.earlier.push(EarlierTemplate::from(&scene.pool));
        scene.pool.template = "new".into();
        scene
    }

    fn command(&mut self, command: RolloutCommand) {
        let pools = std::slice::from_ref(&self.pool);
        let applied = (self.fleet.state).apply_command(command, pools, &self.machines, self.now);
        assert_eq!(applied, Ok(true));
    }

    fn start(&mut self, limit: Limit) {
        self.command(RolloutCommand::Start {
            pools: Vec::new(),
            limit: Some(limit),
            check: String::new(),
        });
    }

    fn reserve(&mut self) {
        self.fleet.reserved = self.fleet.state.to_reserve().cloned().collect();
    }

    fn templates_asked_for(&self) -> Vec<&str> {
        let intents = self.fleet.state.intents.values();
        intents
            .filter_map(|intent| intent.template.as_deref())
            .collect()
    }

    /// The cloud does as it is asked, until this node has a new machine.
    fn replace(&mut self, node: &str) {
        self.wait(3);
        self.end(done);
        self.wait(3);
        let template = self.templates_asked_for().concat();
        assert_eq!(self.creating(), [node]);
        self.end(done);
        self.boot(node, &format!("{node}-{}", self.now)).template = template;
    }

    /// Up to where the canary, n0, has its new machine.
    fn with_canary(statics: usize, limit: Limit) -> Self {
        let mut scene = Self::behind(statics, 0);
        scene.start(limit);
        scene.wait(1);
        scene.reserve();
        scene.replace("n0");
        scene
    }

    fn check(&mut self, fault: Option<&str>) {
        self.join("n0");
        self.wait(3);
        let canary = &self.decisions.checks[0];
        (self.fleet.state).note_check(&canary.node, &canary.id, fault, self.now);
    }

    fn out(&self) -> Vec<&str> {
        self.fleet
            .state
            .updates
            .keys()
            .map(String::as_str)
            .collect()
    }

    fn phase(&self) -> Option<Phase> {
        Some(self.fleet.state.rollout.as_ref()?.phase)
    }
}

#[test]
fn until_a_rollout_nodes_stay_and_are_healed_as_they_were() {
    let mut scene = Scene::behind(2, 1);
    assert_eq!(scene.pass(), []);
    scene.machines.remove(0);
    scene.wait(1);
    assert_eq!(scene.templates_asked_for(), [""]);
}

#[test]
fn with_no_static_node_or_no_type_in_common_there_is_no_rollout_to_wait_for() {
    assert_eq!(Scene::behind(0, 1).pass(), [("n0", Replace)]);
    let mut scene = Scene::behind(1, 0);
    scene.pool.choices[0].machine_type = "c3".into();
    assert_eq!(scene.pass(), [("n0", Replace)]);
}

#[test]
fn an_idle_canary_goes_first_and_only_once_it_is_reserved() {
    let mut scene = Scene::behind(3, 0);
    scene.node("n0").is_busy = true;
    scene.start(Limit::Nodes(3));
    scene.wait(5);
    assert_eq!(scene.pass(), []);
    scene.reserve();
    assert_eq!(scene.pass(), [("n1", Replace)]);
}

#[test]
fn the_rest_follow_a_canary_that_passed_within_the_limit_and_past_a_drained_node() {
    let mut scene = Scene::with_canary(10, Limit::Percent(25));
    scene.node("n1").drain_state = DrainState::AdminDrained;
    scene.check(None);
    scene.restart();
    scene.wait(30);
    assert_eq!(scene.out(), ["n2", "n3"]);
}

#[test]
fn a_canary_that_fails_its_check_or_its_set_up_is_put_back_and_stays_reserved_until_then() {
    for is_set_up in [true, false] {
        let mut scene = Scene::with_canary(2, Limit::Nodes(2));
        match is_set_up {
            true => scene.check(Some("no GPU")),
            false => scene.report("n0", Condition::Failed("no GPU".into())),
        }
        scene.wait(2 * STALENESS);
        assert_eq!(scene.phase(), Some(Phase::Failed));
        scene.replace("n0");
        assert!(scene.decisions.unreserve.is_empty());
        scene.join("n0");
        scene.wait(3);
        assert_eq!(scene.decisions.unreserve, ["n0"]);
        assert!(
            scene
                .machines
                .iter()
                .all(|machine| machine.template.is_empty())
        );
    }
}

#[test]
fn a_pause_returns_a_node_that_is_only_draining() {
    let mut scene = Scene::behind(1, 0);
    scene.node("n0").is_busy = true;
    scene.start(Limit::Nodes(1));
    scene.wait(1);
    scene.reserve();
    scene.wait(5);
    scene.command(RolloutCommand::Pause);
    assert_eq!(scene.pass(), [("n0", Return)]);
}

#[test]
fn a_finished_rollout_can_be_rolled_back() {
    let mut scene = Scene::with_canary(1, Limit::Nodes(1));
    scene.check(None);
    scene.reserve();
    scene.wait(STALENESS);
    assert_eq!(scene.phase(), Some(Phase::Done));
    scene.command(RolloutCommand::Rollback);
    scene.replace("n0");
    scene.join("n0");
    scene.wait(3);
    assert_eq!(
        (scene.phase(), &*scene.machines[0].template),
        (Some(Phase::RolledBack), "")
    );
}

#[test]
fn a_reimage_rebuilds_even_a_current_machine_and_replaces_one_that_resists() {
    let mut scene = Scene::working(1, 0);
    scene.machines[0].can_rebuild = true;
    let node = scene.node("n0");
    (node.drain_state, node.reason, node.is_down) = (DrainState::ToReplace, REIMAGE.into(), true);
    scene.wait(3);
    let work = Vec::from_iter(
        scene
            .fleet
            .state
            .intents
            .values()
            .map(|intent| &intent.work),
    );
    assert_eq!(work, [&Work::Rebuild(scene.machines.clone())]);
    scene.end(|_| failed(Cause::Other, "no room for the image", &[]));
    scene.wait(3);
    assert_eq!(scene.deleting(), ["n0-first"]);
}

#[test]
fn a_driver_that_is_back_in_charge_spares_a_node_that_another_has_returned() {
    let mut scene = Scene::behind(1, 0);
    scene.start(Limit::Nodes(1));
    scene.wait(1);
    scene.reserve();
    scene.wait(2);
    scene.fleet.state.take_charge(&scene.demand);
    assert_eq!(scene.deleting(), ["n0-first"]);
    scene.node("n0").drain_state = DrainState::InService;
    scene.fleet.state.take_charge(&scene.demand);
    assert!(scene.fleet.state.intents.is_empty());
}

#[test]
fn a_rollback_stops_where_the_way_back_is_closed_and_leaves_the_way_on_open() {
    let mut scene = Scene::with_canary(1, Limit::Nodes(1));
    scene.check(None);
    scene.reserve();
    scene.command(RolloutCommand::Rollback);
    scene.wait(2 * STALENESS);
    scene.end(done);
    for _ in 0..3 {
        scene.wait(60);
        scene.end(|_| failed(Cause::Other, "no such image", &[]));
    }
    scene.wait(1);
    assert_eq!(scene.phase(), Some(Phase::Failed));
    scene.command(RolloutCommand::Resume);
    scene.wait(1);
    scene.reserve();
    scene.wait(1);
    assert_eq!(scene.templates_asked_for(), ["new"]);
}

#[test]
fn a_pause_just_before_a_canarys_machine_is_taken_spares_it() {
    let mut scene = Scene::behind(1, 0);
    scene.machines[0].can_rebuild = true;
    scene.start(Limit::Nodes(1));
    scene.wait(1);
    scene.reserve();
    scene.wait(1);
    scene.command(RolloutCommand::Pause);
    assert_eq!(scene.pass(), [("n0", Return)]);
    assert!(scene.fleet.state.intents.is_empty());
}

#[test]
fn another_driver_carries_a_rollout_on_and_the_first_learns_what_it_did() {
    let mut scene = Scene::with_canary(2, Limit::Nodes(1));
    let stored = |scene: &mut Scene| {
        (scene.fleet.state).date_handover(&FleetState::default(), scene.now);
        scene.fleet.state.clone()
    };
    let mut first = stored(&mut scene);
    scene.fleet = Fleet::new(FleetState::new("other".into()));
    scene.fleet.state.take_over(first.handover());
    scene.reserve();
    scene.check(Some("no GPU"));
    let mut second = stored(&mut scene);
    second.take_over(first.handover());
    first.take_over(second.handover());
    for state in [first, second] {
        assert_eq!(state.rollout.unwrap().phase, Phase::Failed);
    }
}

impl Scene {
    /// All work, and `up` has dropped their type, n2, for c3. Only they have the template "n2".
    fn retyped(statics: usize) -> Self {
        let mut scene = Self::working(statics, 0);
        scene.pool.earlier.push(EarlierTemplate {
            template: "n2".into(),
            is_dropped: true,
            ..EarlierTemplate::from(&scene.pool)
        });
        scene.pool.choices[0].machine_type = "c3".into();
        scene
            .machines
            .iter_mut()
            .for_each(|machine| machine.template = "n2".into());
        scene
    }

    fn type_asked_for(&self) -> &str {
        &self.launches()[0].choices[0].machine_type
    }
}

#[test]
fn a_dropped_type_stays_until_a_rollout_which_also_gets_past_its_stockout() {
    let mut scene = Scene::retyped(1);
    assert_eq!(scene.pass(), []);
    scene.machines.clear();
    scene.wait(1);
    assert_eq!(scene.type_asked_for(), "n2");
    scene.end(|_| failed(Cause::Stockout, "none left", &[]));
    scene.start(Limit::Nodes(1));
    scene.wait(1);
    scene.reserve();
    scene.wait(1);
    assert_eq!(scene.type_asked_for(), "c3");
}

#[test]
fn yet_another_type_stops_a_rollout_and_no_rebuild_puts_a_type_back() {
    let mut scene = Scene::retyped(2);
    scene.wait(1);
    scene.start(Limit::Nodes(1));
    scene.wait(1);
    scene.reserve();
    scene.replace("n0");
    scene
        .machines
        .iter_mut()
        .for_each(|machine| machine.can_rebuild = true);
    scene.join("n0");
    scene.pool.choices[0].machine_type = "c4".into();
    scene.wait(2 * STALENESS);
    assert_eq!(
        (scene.phase(), scene.deleting().len()),
        (Some(Phase::Failed), 1)
    );
    scene.end(done);
    scene.wait(3);
    assert_eq!(scene.type_asked_for(), "n2");
}
