//! What runs beside slurmctld: the daemon, with its autoscaler, tenant audit, metrics and portal feed, and the reinstall service.

mod audit;
pub mod autoscaler;
mod grid;
mod in_place;
mod metrics;
mod pace;
mod poller;
mod portal_feed;
mod problems;
pub mod reinstall;
mod resume;
mod service;
mod storage;

pub use resume::{await_nodes, resume};
