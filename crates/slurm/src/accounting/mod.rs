//! Accounts, QOS and users in Slurm's accounting database.
//!
//! [`plan`] compares three things: what is [`Wanted`], what is [`Observed`], and what is
//! [`Owned`] because an earlier plan made it. The third is how an administrator's own work is
//! told from ours, and so left alone.

mod changes;
mod closing;
mod commands;
mod entity;
mod field;
mod observed;
mod owned;
mod plan;
mod qos_access;
mod removals;
mod renaming;
mod sacctmgr;
mod steps;
#[cfg(test)]
mod tests;
mod wanted;

pub use changes::{Action, Change, Removal};
pub use commands::Command;
pub use entity::Entity;
pub use observed::{Observed, can_close};
pub use owned::Owned;
pub use plan::{Plan, plan, plan_bare_qos, plan_renames};
pub use wanted::{Account, AdminLevel, Association, Limits, Qos, User, Wanted};
