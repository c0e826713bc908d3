//! Decides which machines to make, mend and delete. It knows no scheduler and no cloud.
//!
//! A driver repeats these steps, and may be killed between any two:
//!
//! 1. It gives [`Fleet::decide`] what the scheduler, the cloud and the agents say.
//! 2. It stores [`Fleet::memory`], and only then passes the orders on to the scheduler.
//! 3. It calls [`Cloud::advance`] for each stored intent until that ends, then [`Fleet::finish`].
//!    One that takes machines away is advanced only just after a pass that has it in [`Decisions::cleared`].
//!
//! Orders are worked out afresh each time from what is seen, so one that is lost is given again.
//! They may land late, but before the next look at the scheduler. A driver that can't get a fresh
//! word from both the scheduler and the cloud skips the first two steps.
//!
//! For a [`rollout`], it also reserves the nodes of [`Memory::to_reserve`], says in [`Fleet::reserved`]
//! which are, and runs the checks that a pass asks for. If another driver may take over, step 2 also
//! leaves it a [`rollout::Handover`].

mod cloud;
mod decide;
mod decisions;
mod fence;
mod finish;
mod launches;
mod memory;
pub mod money;
mod node;
mod pool;
pub mod rollout;
mod seen;
mod shapes;
mod tend;
mod watch;

pub use cloud::{
    Cause, Cloud, Failure, Intent, Launch, Machine, MachineState, Outcome, Progress, Work,
};
pub use decide::Fleet;
pub use decisions::{Decisions, Event, Order, OrderKind};
pub use memory::{Memory, Setback, Shortage};
pub use pool::{Choice, Earlier, Policy, Pool, Size};
pub use seen::{Agent, Condition, Demand, Job, Power, Seen, Standing};
pub use tend::is_epidemic;

/// Seconds since 1970.
pub type Time = u64;

/// How far a cloud's list of machines may lag behind its operations, in seconds.
pub const STALENESS: u64 = 15;

/// How many of a pool's earlier shapes can still be made, besides those that are in use.
pub const SHAPES_KEPT: usize = 3;

/// Why a node is down while a group of the cloud's mends its machine.
pub const GROUP_REPAIR: &str = "MIG Auto-Healing instance repair in progress";
