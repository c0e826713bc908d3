//! Cloud APIs served on this computer, whose machines are a sandbox's.
//!
//! [`gce::Compute`] is Compute API v1 as a pure state machine, and [`openstack::OpenStack`] is
//! another. [`Simcloud`] gives either a clock, a port and a log.
//! A test starts a cloud with no machines, which stops when dropped:
//!
//! ```text
//! let mut settings = gce::Settings::new("my-project", "us-central1", &["us-central1-a"]);
//! settings.page_size = 2;                  // also delays, `existing` and `doubts`
//! let cloud = Simcloud::start(settings)?;
//! let endpoint = cloud.endpoint();         // stands for https://compute.googleapis.com
//! cloud.inject(&gce::Fault::Stockout { zone: None, machine_type: None, spare: 3 })?;
//! cloud.skip(Duration::from_secs(600));    // moves the cloud's clock on
//! assert!(cloud.inventory().is_empty());   // by path, the document of each resource that clients made
//! let creates = cloud.requests().iter().filter(|r| r.method == "instances.insert").count();
//! ```
//!
//! With `SLURMYARD_SIMCLOUD_LOGS` naming a folder, each cloud also writes requests and replies
//! there, for `tests/google/check_log.py`.
//!
//! For real machines, a sandbox's supervisor calls [`serve_rehearsal`], and commands open a [`rehearsal`].

mod control;
pub mod gce;
mod http;
mod json;
mod log;
mod machines;
mod model;
pub mod openstack;
mod range;
pub mod rehearsal;
mod service;

pub use control::Remote;
pub use log::Logged;
pub use machines::{Hypervisor, serve_rehearsal};
pub use model::{Describes, Model};
pub use rehearsal::{RehearsalEnv, connect};
pub use service::Simcloud;
