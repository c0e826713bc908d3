//! The operating system beneath Slurm: packages, drivers, the network, the clock and shared file systems.

pub mod drivers;
pub mod firewall;
pub mod host_firewall;
pub mod hosts_file;
pub mod kernel_limits;
pub mod packages;
pub mod selinux;
pub mod shares;
pub mod time;
