use super::Availability::{Away, Busy, Idle, LeftBroken};
use super::*;

fn request(command: &str, limit: usize) -> Start {
    let nodes = ["a1", "a2", "a3", "a4", "b1"];
    Start {
        task: Task {
            run: Some(command.into()),
            ..Task::default()
        },
        nodes: nodes.map(|name| (name.into(), name[..1].into())).into(),
        limit: Some(Limit::Nodes(limit)),
        check: String::new(),
    }
}

fn started(limit: usize) -> InPlace {
    InPlace::start(None, request("true", limit), 0).unwrap()
}

/// One pass, in which every reservation that was asked for exists. Nodes are idle unless listed.
fn pass(rollout: &mut InPlace, states: &[(&str, Availability)]) -> String {
    let reserved = rollout.to_reserve().map(|node| node.name.clone()).collect();
    let availability = |name: &str| {
        let state = states.iter().find(|(node, _)| *node == name);
        state.map_or(Idle, |(_, state)| *state)
    };
    rollout.decide(availability, &reserved, 1);
    let out = rollout.to_reserve().map(|node| match node.is_working() {
        true => format!("{}!", node.name),
        false => node.name.clone(),
    });
    Vec::from_iter(out).join(" ")
}

#[test]
fn each_nodeset_has_one_canary_and_then_the_limit_holds() {
    let mut rollout = started(3);
    assert_eq!(pass(&mut rollout, &[]), "a1 b1");
    assert_eq!(pass(&mut rollout, &[]), "a1! b1!");
    assert_eq!(pass(&mut rollout, &[]), "a1! b1!");
    rollout.note("a1", Progress::Done, 2);
    assert_eq!(pass(&mut rollout, &[]), "a2 a3 b1!");
}

#[test]
fn work_begins_only_on_a_node_that_is_reserved_and_has_no_job() {
    let mut rollout = started(1);
    let busy = ["a1", "a2", "a3", "a4", "b1"].map(|node| (node, Busy));
    assert_eq!(pass(&mut rollout, &busy), "a1");
    assert_eq!(pass(&mut rollout, &busy), "a1");
    rollout.decide(|_| Idle, &BTreeSet::new(), 1);
    assert_eq!(rollout.to_work_on().count(), 0);
    // A long job on a1 holds up no idle node.
    assert_eq!(pass(&mut rollout, &busy[..2]), "a3");
    assert_eq!(pass(&mut rollout, &busy[..2]), "a3!");
}

#[test]
fn a_failure_frees_the_draining_nodes_and_its_node_is_retried_first() {
    let mut rollout = started(2);
    let states = [("a1", Busy), ("a2", Busy), ("b1", Busy)];
    pass(&mut rollout, &states);
    assert_eq!(pass(&mut rollout, &states), "a3! b1");
    rollout.note("a3", Progress::Failed("no room".into()), 2);
    assert_eq!(pass(&mut rollout, &states), "a3");
    assert_eq!(rollout.failure.as_deref(), Some("a3 failed: no room"));
    assert!(!rollout.is_at_rest());
    rollout.note("a3", Progress::Waiting, 3);
    assert_eq!(pass(&mut rollout, &[]), "");
    assert!(rollout.is_at_rest());

    rollout.apply_command(&RolloutCommand::Resume).unwrap();
    assert_eq!(pass(&mut rollout, &[("a3", LeftBroken)]), "a3 b1");
    assert_eq!(rollout.nodes[2].failures, 1);
}

#[test]
fn a_node_that_is_away_is_left_for_a_later_resume() {
    let mut rollout = started(5);
    while rollout.phase == Phase::Moving {
        pass(&mut rollout, &[("a2", Away)]);
        for node in Vec::from_iter(rollout.to_work_on().map(|node| node.name.clone())) {
            rollout.note(&node, Progress::Done, 2);
        }
    }
    assert_eq!(rollout.phase, Phase::Done);
    rollout.apply_command(&RolloutCommand::Resume).unwrap();
    assert_eq!(pass(&mut rollout, &[]), "a2");
}

#[test]
fn only_a_rollout_at_rest_is_replaced() {
    let mut rollout = started(1);
    pass(&mut rollout, &[]);
    let again = InPlace::start(Some(&rollout), request("true", 4), 9).unwrap();
    assert_eq!((again.began, again.max_unavailable), (0, 4));
    assert!(InPlace::start(Some(&rollout), request("other", 1), 0).is_err());
    rollout.apply_command(&RolloutCommand::Pause).unwrap();
    assert_eq!(pass(&mut rollout, &[]), "");
    let other = InPlace::start(Some(&rollout), request("other", 1), 0).unwrap();
    assert_eq!((other.began, other.is_paused), (1, false));
}
