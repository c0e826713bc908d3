//! What a site brings: its own files, hooks and services, scratch and software for its jobs, and its command that reinstalls nodes.

pub mod custom;
pub mod reinstall;
pub mod scratch;
pub mod services;
pub mod software;
pub mod standalone;
