//! Maintenance windows as people read and write them: times in a time zone, and the notice at login.

mod notice;
mod times;

pub use notice::{describe, refresh};
pub use times::Clock;
