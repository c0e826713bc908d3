//! Small wrappers of the operating system, which the other crates use too.

pub mod command;
pub mod console;
pub mod disk;
pub mod lock;
pub mod open_files;
pub mod parallel;
pub mod passwd;
pub mod random;
pub mod run_as;
pub mod wait;
