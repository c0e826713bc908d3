//! The calls that change an OpenStack project. Only a new inventory tells whether a call had its effect.

use std::time::Duration;

use anyhow::Result;
use host::{Action, Console};
use serde_json::{Value, json};

use super::Project;
use super::inventory::{Inventory, Kind};
use crate::cloud::steps::{self, Outcome, Work};

use crate::openstack::api::{self, Method, Reason, Resource, Service};
use crate::openstack::labels;
use crate::openstack::server::Server;

/// In their order. Nothing is deleted until all that its successor needs exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Prerequisites,
    Subnet,
    Ports,
    FloatingIps,
    DeleteServers,
    DeleteFloatingIps,
    DeletePorts,
    DetachRouter,
    DeleteSubnet,
    DeletePrerequisites,
    Boot,
}

pub type Step = steps::Step<StagedOperation>;

#[derive(Clone)]
pub struct StagedOperation {
    stage: Stage,
    pub operation: Operation,
    /// By quota, how much the operation takes, or gives back.
    pub needs: Vec<(&'static str, i64)>,
}

/// An existing resource that a step acts on.
pub trait Target {
    fn id(&self) -> &str;
    fn name(&self) -> &str;
    fn state(&self) -> &str;
}

impl<D> Target for Resource<D> {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn state(&self) -> &str {
        &self.status
    }
}

impl Target for Server {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn state(&self) -> &str {
        self.task().unwrap_or(self.status())
    }
}

#[derive(Clone)]
pub enum Operation {
    Call {
        /// As in "can't make".
        verb: &'static str,
        service: Service,
        method: Method,
        path: String,
        body: Value,
    },
    /// With the resource's state.
    Wait(String),
}

impl Step {
    pub fn new(stage: Stage, action: Action, subject: String, operation: Operation) -> Self {
        let needs = Vec::new();
        Self::of(
            StagedOperation {
                stage,
                operation,
                needs,
            },
            action,
            subject,
        )
    }

    pub fn make(stage: Stage, kind: Kind, name: &str, fields: Value) -> Self {
        let body = json!({kind.key(): fields});
        let operation = Operation::call(
            "make",
            kind.service(),
            (Method::POST, kind.collection(), body),
        );
        Self::new(
            stage,
            Action::Add,
            format!("{} {name}", kind.noun()),
            operation,
        )
        .needs(kind.key(), 1)
    }

    /// A call to what was found, or to a path below it.
    pub fn on(
        stage: Stage,
        kind: Kind,
        found: &impl Target,
        verb: &'static str,
        call: (Method, &str, Value),
    ) -> Self {
        let (method, rest, body) = call;
        let action = if method == Method::DELETE {
            Action::Remove
        } else {
            Action::Change
        };
        let path = format!("{}/{}{rest}", kind.collection(), found.id());
        let operation = Operation::call(verb, kind.service(), (method, path, body));
        Self::new(stage, action, subject(kind, found), operation)
    }

    pub fn update(stage: Stage, kind: Kind, found: &impl Target, fields: Value) -> Self {
        Self::on(
            stage,
            kind,
            found,
            "change",
            (Method::PUT, "", json!({kind.key(): fields})),
        )
    }

    pub fn delete(stage: Stage, kind: Kind, found: &impl Target) -> Self {
        Self::on(
            stage,
            kind,
            found,
            "delete",
            (Method::DELETE, "", Value::Null),
        )
    }

    pub fn wait(stage: Stage, kind: Kind, found: &impl Target) -> Self {
        let operation = Operation::Wait(api::one_line(found.state()).to_lowercase());
        Self::new(stage, Action::Change, subject(kind, found), operation).shown(None)
    }

    pub fn needs(mut self, quota: &'static str, amount: i64) -> Self {
        self.work.needs.push((quota, amount));
        self
    }
}

impl Work for StagedOperation {
    const CLOUD: &str = "OpenStack";
    /// Bare metal may be cleaned and deployed for most of this.
    const TIMEOUT: Duration = Duration::from_secs(3600);
    type Stage = Stage;

    fn stage(&self) -> Stage {
        self.stage
    }

    fn key(&self) -> Option<String> {
        match &self.operation {
            Operation::Call {
                method, path, body, ..
            } => Some(labels::digest(&(method.as_str(), path, body), 32)),
            Operation::Wait(_) => None,
        }
    }

    fn verb(&self) -> &str {
        match self.operation {
            Operation::Call { verb, .. } => verb,
            Operation::Wait(_) => "wait for",
        }
    }

    fn progress(&self, subject: &str) -> String {
        match &self.operation {
            Operation::Call { verb, .. } => {
                format!("waiting for OpenStack to {verb} the {subject}")
            }
            Operation::Wait(state) => format!("waiting for the {subject}, which is {state}"),
        }
    }
}

impl Operation {
    pub fn call(
        verb: &'static str,
        service: Service,
        (method, path, body): (Method, String, Value),
    ) -> Self {
        Self::Call {
            verb,
            service,
            method,
            path,
            body,
        }
    }
}

fn subject(kind: Kind, found: &impl Target) -> String {
    format!("{} {}", kind.noun(), api::one_line(found.name()))
}

/// Runs the steps that `plan` gives for each new inventory, as [`steps::run`] says.
pub fn take(
    project: &Project,
    goes_on_after: Option<Stage>,
    console: &dyn Console,
    mut plan: impl FnMut(Inventory) -> Result<Vec<Step>>,
) -> Result<()> {
    let send = |step: &Step| {
        let Operation::Call {
            verb,
            service,
            method,
            path,
            body,
        } = &step.work.operation
        else {
            return Outcome::Accepted;
        };
        match project.api.call(*service, method.clone(), path, body) {
            Ok(_) => Outcome::Accepted,
            Err(error) if error.reason == Reason::Missing && *verb == "delete" => Outcome::Accepted,
            Err(error) => Outcome::Rejected(error),
        }
    };
    steps::run(
        goes_on_after,
        console,
        || plan(Inventory::read(project)?),
        send,
    )
}
