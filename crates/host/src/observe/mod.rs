//! Reads what this host is and has. Nothing here changes its configuration.

pub mod applied;
pub mod facts;
pub mod nss;
pub mod problem;
mod selinux;
pub mod snapshot;
pub mod system;
