//! Runs the fleet against a simulated cloud and scheduler, through a storm of faults and the calm
//! after it. A seed decides everything, so any run can be replayed.

mod checker;
mod cloud;
mod daemon;
mod dice;
mod faults;
mod rollouts;
mod scheduler;
mod world;

use checker::Checker;
pub use checker::{Rule, Violation};
use daemon::Daemon;
pub use daemon::Mistake;
use world::{Fact, World};

const STORM_SECONDS: u64 = 450;
/// Twice the longest back-off, and time for the last jobs.
const CALM_SECONDS: u64 = 3000;

/// Returns the first breach of each rule. `tell` is given every event, with its time.
pub fn run(
    seed: u64,
    mistake: Option<Mistake>,
    mut tell: Option<&mut dyn FnMut(String)>,
) -> Vec<Violation> {
    let mut world = World::new(seed, tell.is_some());
    let (mut daemon, mut checker) = (Daemon::new(mistake), Checker::default());
    let start = world.now;
    // The cluster is made with this one, so no canary comes before it.
    checker.note(&Fact::Proved("0".into()), start);
    // Nodes are moved one after the other.
    let moving = 200 * world.nodes.len() as u64 * u64::from(world.rollouts.are_on);
    loop {
        world.now += world.dice.range(1, 5);
        let age = world.now - start;
        if age < STORM_SECONDS {
            world.rage();
        } else {
            world.calm(age - STORM_SECONDS);
        }
        match world.rollouts.are_on {
            true if age < STORM_SECONDS => world.meddle(),
            true => world.finish_rollouts(),
            false => {}
        }
        world.run_cloud();
        world.run_scheduler();
        daemon.step(&mut world);
        for fact in world.facts.drain(..) {
            checker.note(&fact, world.now);
        }
        if let (Some(tell), Some(lines)) = (&mut tell, &mut world.log) {
            lines
                .drain(..)
                .for_each(|line| tell(format!("{} {line}", world.now)));
        }
        if age < STORM_SECONDS {
            continue;
        }
        // The one machine stays broken until the rest have healed in spite of it.
        if world.weather.cursed.is_some() && checker::statics_missing(&world).is_none() {
            world.weather.cursed = None;
        }
        let unsettled = checker::unsettled(&world);
        if unsettled.is_empty() || age > STORM_SECONDS + CALM_SECONDS + moving {
            checker.violations.extend(unsettled);
            return checker.violations;
        }
    }
}
