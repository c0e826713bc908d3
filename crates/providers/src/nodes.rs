//! What a provider tells the daemon, which makes the nodes.

use std::any::Any;
use std::sync::Arc;

use anyhow::{Context, Result};
use fleet::{Choice, Cloud, Pool};
use host::Change;
use serde::{Deserialize, Serialize};
use spec::Nodeset;

use crate::cloud::labels;
use crate::gce;
use crate::openstack;

/// The same file and cloud always give the same plan, but for its changes.
pub struct FleetPlan {
    pub cloud: CloudSettings,
    pub pools: Vec<Pool>,
    /// What `prepare_fleet` and `tidy_fleet` would do.
    pub changes: Vec<Change>,
    pub details: FleetDetails,
}

/// The part of a [`FleetPlan`] that only its own provider reads. It may hold a secret.
#[derive(Clone, Default)]
pub struct FleetDetails(Option<Arc<dyn Any + Send + Sync>>);

impl FleetDetails {
    pub(crate) fn new(details: impl Any + Send + Sync) -> Self {
        Self(Some(Arc::new(details)))
    }

    pub(crate) fn get<T: Any>(&self) -> Result<&T> {
        let details = self.0.as_ref().and_then(|details| details.downcast_ref());
        details
            .context("the plan for the nodes comes from another provider; please report this bug")
    }
}

/// All that the daemon needs to reach a cloud. It has no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CloudSettings {
    Sandbox(crate::sandbox::Recipe),
    Gce(gce::Settings),
    OpenStack(openstack::Settings),
}

impl CloudSettings {
    /// On a control host. It makes no call yet.
    pub fn open(&self) -> Result<Box<dyn Cloud>> {
        match self {
            Self::Sandbox(_) => Ok(Box::new(crate::sandbox::Inside)),
            Self::Gce(settings) => gce::open(settings),
            Self::OpenStack(settings) => Ok(openstack::open(settings)),
        }
    }

    /// An earlier publication's, for making its shapes now that these have followed it, in this order.
    pub fn caught_up(&self, later: &[Self]) -> Self {
        let mut own = self.clone();
        for next in later {
            match (&mut own, next) {
                (Self::Gce(own), Self::Gce(next)) => own.catch_up(next),
                (Self::OpenStack(own), Self::OpenStack(next)) => own.catch_up(next),
                _ => {}
            }
        }
        own
    }
}

/// What a machine is listed as once its pool has dropped its choice. A pool's choices are no part of its shape, so
/// that adding one replaces no machine.
pub fn dropped_template(shape: &str, choice: &Choice) -> String {
    let spot = if choice.spot { "-spot" } else { "" };
    format!("{shape}-{}{spot}", choice_digest(choice))
}

pub(crate) fn choice_digest(choice: &Choice) -> String {
    labels::digest(&(&choice.machine_type, &choice.zone), 8)
}

/// The part of a pool that the file alone decides.
pub fn pool(nodeset: &Nodeset) -> Option<Pool> {
    let elastic = nodeset.elastic.as_ref()?;
    Some(Pool {
        name: nodeset.name.clone(),
        nodes: nodeset.nodes.clone(),
        statics: nodeset.statics(),
        boot_seconds: elastic.boot_seconds,
        price_per_hour: elastic.price_per_hour,
        ..Pool::default()
    })
}
