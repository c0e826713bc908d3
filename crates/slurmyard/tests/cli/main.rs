//! The real binary, driven as a user drives it. One test binary, to keep builds light.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::print_stdout
)]

mod contract;
mod doctor;
mod files;
mod grid;
mod image;
mod isolation;
mod logs;
mod maintenance;
mod monitor;
mod openstack;
mod output;
mod pack;
mod portal;
mod released;
mod rollout;
mod sweep;
mod trust;
mod upgrade;
mod verify;

mod gce;
mod rehearsal;
mod sandbox;
mod ssh;
mod support;
