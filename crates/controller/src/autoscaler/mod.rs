//! Creates, repairs and deletes the nodes' machines, by carrying out the decisions of the `fleet` crate.
//!
//! Start at `daemon`, the main loop. Demand comes from a `scheduler`: `slurmctld`, or the crate's `grid`.

mod agents;
mod booting;
pub(crate) mod daemon;
mod events;
pub(crate) mod handle;
pub(crate) mod message;
mod operations;
pub(crate) mod place;
pub(crate) mod published;
pub(crate) mod scheduler;
mod slurmctld;
pub(crate) mod socket;
pub(crate) mod spending;
mod store;
mod templates;

pub use self::place::Place;
pub(crate) use self::slurmctld::check_node;
pub use crate::service::run;
