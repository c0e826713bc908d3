//! Decides which machines to create, repair and delete. The crate does no I/O, and knows no scheduler and no cloud.
//!
//! A *pool* is a nodeset whose machines slurmyard creates. A *template* names one version of how a pool's machines are
//! built. An *intent* is a cloud operation, stored before the cloud is called. An *order* tells the scheduler to drain,
//! down or resume a node. The *driver*, which is the controller daemon or the simulator, repeats these steps and may be
//! killed between any two:
//!
//! 1. Pass [`Fleet::decide`] an [`Observation`] of the scheduler, the cloud and the agents.
//! 2. Store [`Fleet::state`], and only then give the orders to the scheduler.
//! 3. Call [`Cloud::advance`] for each stored intent until the intent ends, then [`Fleet::finish`]. Advance a delete or
//!    a rebuild only just after a pass that lists it in [`Decisions::cleared`].
//!
//! Each pass derives its orders from the observation, so a lost order is given again. An order may take effect late, but
//! before the next poll of the scheduler. Without fresh answers from both the scheduler and the cloud, the driver skips
//! the first two steps.
//!
//! During a [`rollout`], the driver also reserves the nodes of [`FleetState::to_reserve`], reports them in
//! [`Fleet::reserved`], and runs the checks that a pass asks for. If a backup driver may take over, step 2 also stores a
//! [`rollout::Handover`].

mod cloud;
mod decide;
mod decisions;
mod fence;
mod finish;
mod launches;
pub mod money;
mod node_rules;
mod observed;
mod pool;
mod reconcile;
pub mod rollout;
mod state;
mod templates;
mod timers;

pub use cloud::{
    Cause, Cloud, Failure, Intent, Launch, Machine, MachineState, Outcome, Progress, Work,
};
pub use decide::Fleet;
pub use decisions::{Decisions, Event, Order, OrderKind};
pub use observed::{Agent, Condition, Demand, DrainState, Job, Observation, Power};
pub use pool::{Choice, EarlierTemplate, Policy, Pool, Size};
pub use reconcile::exceeds_unhealthy_threshold;
pub use state::{Backoff, FleetState, Shortage};

/// Seconds since 1970.
pub type Time = u64;

/// How far a cloud's list of machines may lag behind its operations, in seconds.
pub const STALENESS: u64 = 15;

/// How many of a pool's earlier templates can still be made, besides those that are in use.
pub const TEMPLATES_KEPT: usize = 3;

/// Why a node is down while a group of the cloud's repairs its machine.
pub const GROUP_REPAIR: &str = "MIG Auto-Healing instance repair in progress";
