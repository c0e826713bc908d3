//! What a site brings: its own files and hooks, software for its jobs, and its command that reinstalls nodes.

pub mod custom;
pub mod reinstall;
pub mod software;
