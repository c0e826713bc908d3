//! Implements [`crate::model::Model`] for the Compute API, so that [`crate::Simcloud`] can serve the API.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::{Compute, Fault, Settings};
use crate::http::{Request, Response};
use crate::model::{Answer, Describes, Model};

impl Describes for Settings {
    type Model = Compute;

    fn cloud(self) -> Compute {
        Compute::new(self)
    }
}

impl Model for Compute {
    type Settings = Settings;
    type Fault = Fault;

    fn take_settings(&mut self, mut settings: Settings) -> BTreeMap<String, Ipv4Addr> {
        settings.doubts = self.settings.doubts.clone();
        if settings != self.settings {
            self.configure(settings);
        }
        self.site()
    }

    fn advance(&mut self, now: u64) {
        Compute::advance(self, now);
    }

    fn revision(&self) -> u64 {
        self.counter
    }

    fn vm_count(&self) -> usize {
        self.vms.len()
    }

    fn locate(&self, host: &str, _: u16) -> Option<Ipv4Addr> {
        self.reach(host)
    }

    fn inventory(&self) -> BTreeMap<String, Value> {
        Compute::inventory(self)
    }

    fn inject(&mut self, fault: &Fault) -> anyhow::Result<()> {
        Compute::inject(self, fault)
    }

    fn holds_back(&self, request: &Request) -> bool {
        self.would_wait(&request.verb, &request.target)
    }

    fn answer(&mut self, request: &Request) -> Answer {
        if let Some(answer) = self.answer_storage(request) {
            return answer;
        }
        let reply = self.handle(&request.verb, &request.target, &request.body);
        let text = reply.body.to_string();
        Answer {
            method: reply.method.into(),
            response: Response::new(reply.status, "application/json; charset=UTF-8", text),
            lost: reply.lost,
        }
    }
}
