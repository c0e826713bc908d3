//! What runs on every machine: the agent, health checks, job metrics, tenant cleaning, log shipping, NFS exports and the directory sync.

pub mod agent;
pub mod directory_sync;
pub mod exports;
pub mod health;
mod job_usage;
pub mod logs;
pub mod patch;
mod processes;
pub mod reboot;
pub mod rollout_task;
pub mod tenancy;

pub use job_usage::note_job;
