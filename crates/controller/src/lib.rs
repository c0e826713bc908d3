//! What runs beside slurmctld: the daemon, with its autoscaler, tenant audit, metrics and portal feed, and the reinstall service.

mod audit;
pub mod autoscaler;
mod grid;
mod metrics;
mod portal_feed;
pub mod reinstall;
mod resume;
mod service;
mod storage;
mod troubles;
mod watch;

pub use resume::resume;
