//! The interface of every simulated cloud: a state machine that does no I/O and is told the time.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use host::disk::Stored;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::http::{Request, Response};

pub trait Model: Stored + Default + Send + 'static {
    type Settings: Serialize + DeserializeOwned;
    type Fault: Serialize + DeserializeOwned;

    /// Takes new settings, adds what they say exists, and returns the addresses of the site's machines.
    fn take_settings(&mut self, settings: Self::Settings) -> BTreeMap<String, Ipv4Addr>;

    /// Does what falls due by `now`, in milliseconds since 1970.
    fn advance(&mut self, now: u64);

    /// Differs whenever there is something new to save.
    fn revision(&self) -> u64;

    fn vm_count(&self) -> usize;

    /// The internal address of the machine that has this name or address, if the port can be reached.
    fn locate(&self, host: &str, port: u16) -> Option<Ipv4Addr>;

    /// All that clients made and that is still there.
    fn inventory(&self) -> BTreeMap<String, Value>;

    fn inject(&mut self, fault: &Self::Fault) -> Result<()>;

    /// Whether the real API would hold this request back for now.
    fn holds_back(&self, _: &Request) -> bool {
        false
    }

    fn answer(&mut self, request: &Request) -> Answer;
}

/// Settings, which say what kind of cloud they are for.
pub trait Describes {
    type Model: Model;

    fn cloud(self) -> Self::Model;
}

pub struct Answer {
    /// Such as `instances.insert`, or empty if there is no such method.
    pub method: String,
    pub response: Response,
    /// The reply must not reach the client.
    pub lost: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Misbehaviour {
    /// 503, and nothing is done.
    Refuse,
    /// The call is carried out, and the connection is closed without a reply.
    LoseReply,
    /// A change is accepted, and then fails.
    FailOperation,
}

/// A fault in the calls whose method, such as `instances.insert`, contains `method`, and that name `about`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calls {
    #[serde(default)]
    pub method: String,
    pub about: Option<String>,
    pub times: Option<u32>,
    pub how: Misbehaviour,
}

impl Calls {
    /// If the fault applies to this call, uses up an occurrence.
    pub(crate) fn trigger(
        &mut self,
        method: &str,
        is_change: bool,
        names: impl Fn(&String) -> bool,
    ) -> Option<Misbehaviour> {
        let is_hit = self.times != Some(0)
            && method.contains(&self.method)
            && self.about.as_ref().is_none_or(names)
            && (self.how != Misbehaviour::FailOperation || is_change);
        is_hit.then(|| {
            self.times = self.times.map(|times| times - 1);
            self.how
        })
    }
}
