//! The simulator's seeds, and proof that its checker can fail.

use crate::sim::{Mistake, Rule, run};

#[test]
fn no_rule_is_broken_in_two_hundred_schedules() {
    for seed in 0..200 {
        assert_eq!(
            run(seed, None, None),
            [],
            "see `--example simulate -- --replay {seed}`"
        );
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let lines = |seed| {
        let mut lines = Vec::new();
        run(seed, None, Some(&mut |line| lines.push(line)));
        lines
    };
    assert_eq!(lines(7), lines(7));
    assert_ne!(lines(7), lines(8));
}

#[test]
fn each_rule_catches_a_planted_mistake() {
    for (mistake, rule) in [
        (Mistake::TrustsListsAfterFailover, Rule::NoDoubledVm),
        (Mistake::OverlooksJobs, Rule::NoBusyNodeDeleted),
        (Mistake::SetsDownToReplace, Rule::NoJobEndedOnFineMachine),
        (Mistake::ListsStrangers, Rule::NothingForeignTouched),
        (Mistake::OverlooksDrains, Rule::DrainLeftAlone),
        (Mistake::OverlooksLink, Rule::NothingReplacedWithoutCause),
        (Mistake::ForgetsFailures, Rule::AttemptsBackOff),
        (Mistake::OverlooksStopped, Rule::NoOrphan),
        (Mistake::OverlooksStatics, Rule::StaticsAllBack),
        (Mistake::NeverReturns, Rule::EveryJobServed),
        (Mistake::ReservesForEverybody, Rule::NoJobOnUncheckedCanary),
        (Mistake::PassesEveryCheck, Rule::BrokenTemplateOnlyOnCanary),
        (Mistake::OverlooksLimit, Rule::FewNodesOut),
        (Mistake::OverlooksFailedChecks, Rule::CanaryPutBack),
        (Mistake::OverlooksHandover, Rule::BrokenTemplateOnlyOnCanary),
        (Mistake::NeverUnreserves, Rule::NothingLeftReserved),
    ] {
        let is_caught = |seed| {
            run(seed, Some(mistake), None)
                .iter()
                .any(|violation| violation.rule == rule)
        };
        assert!((0..1000).any(is_caught), "{rule:?} missed {mistake:?}");
    }
}
