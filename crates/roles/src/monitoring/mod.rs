//! Watching the cluster: node health checks, metrics and alerts, and central logs.

pub mod health;
pub mod logs;
pub mod metrics;
