//! The calls that change a project on Compute Engine. Each call ends with an operation, which is awaited.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use host::wait::{self, Poll};
use host::{Action, Console};
use serde_json::Value;

use super::Google;
use super::inventory::Kind;
use crate::cloud::steps::{self, Outcome, Work};
use crate::cloud::{locked, retry};
use crate::gce::api::{self, ApiError, Method, Operation, Reason, Reply, Resource};
use crate::gce::labels::{self, Owner};

const OPERATION_DEADLINE: Duration = Duration::from_secs(1200);
const BUSY_DEADLINE: Duration = Duration::from_secs(120);

pub type Step = steps::Step<ResourceCall>;

#[derive(Clone)]
pub struct ResourceCall {
    pub kind: Kind,
    /// The resource's path.
    pub path: String,
    pub request: Request,
}

#[derive(Debug, Clone)]
pub enum Request {
    Insert(Value),
    Patch(Value),
    /// A method of the resource, such as `start`, with its body.
    Call(&'static str, Value),
    Delete,
}

impl Work for ResourceCall {
    const CLOUD: &str = "Compute Engine";
    /// Each operation has a deadline of its own, which comes first.
    const TIMEOUT: Duration = Duration::from_secs(8 * 3600);
    type Stage = i32;

    /// Deletions come first, from the top down.
    fn stage(&self) -> i32 {
        match (&self.request, self.kind) {
            (Request::Delete, kind) => -1 - kind as i32,
            (_, Kind::Network) => 0,
            (_, Kind::Subnetwork | Kind::Firewall | Kind::Disk) => 1,
            (_, Kind::Router | Kind::Address | Kind::HealthCheck | Kind::Policy) => 2,
            (_, Kind::Template) => 3,
            (Request::Insert(_), _) => 4,
            (Request::Call("start", _), _) => 8,
            (Request::Call("setLabels", _), _) => 7,
            (Request::Patch(_), _) => 6,
            (Request::Call(..), _) => 5,
        }
    }

    fn key(&self) -> Option<String> {
        Some(format!("{} {:?}", self.path, self.request))
    }

    fn verb(&self) -> &str {
        self.verbs().0
    }

    fn progress(&self, subject: &str) -> String {
        format!("{} the {subject}", self.verbs().1)
    }
}

impl ResourceCall {
    fn verbs(&self) -> (&str, &str) {
        match self.request {
            Request::Insert(_) => ("make", "making"),
            Request::Call("start", _) => ("start", "starting"),
            Request::Patch(_) | Request::Call(..) => ("change", "changing"),
            Request::Delete => ("delete", "deleting"),
        }
    }
}

impl Step {
    pub fn new(kind: Kind, path: &str, request: Request) -> Self {
        let action = match request {
            Request::Insert(_) => Action::Add,
            Request::Patch(_) | Request::Call(..) => Action::Change,
            Request::Delete => Action::Remove,
        };
        let subject = format!("{} {}", kind.noun(), api::last_part(path));
        let path = path.into();
        Self::of(
            ResourceCall {
                kind,
                path,
                request,
            },
            action,
            subject,
        )
    }

    pub fn the_subject(&self) -> String {
        format!("the {}", self.subject)
    }

    pub fn begin(&self, google: &Google, id: &str) -> Reply<Operation> {
        let (api, path) = (&google.api, &self.work.path);
        let collection = path
            .rsplit_once('/')
            .map_or("", |(collection, _)| collection);
        match &self.work.request {
            Request::Insert(body) => api.begin(Method::POST, collection, Some(body), id),
            Request::Patch(body) => api.begin(Method::PATCH, path, Some(body), id),
            Request::Call(name, body) => {
                api.begin(Method::POST, &format!("{path}/{name}"), Some(body), id)
            }
            Request::Delete => api.begin(Method::DELETE, path, None, id),
        }
    }

    /// Makes the call once, and awaits its operation. The inner error is Google's.
    pub fn attempt(&self, google: &Google, owner: &Owner) -> Result<Reply<()>> {
        let id = owner.request_id(&[&host::random::hex(8)?]);
        finish(google, &self.the_subject(), self.begin(google, &id))
    }

    /// Attempts the call again while the resource is busy.
    fn complete(&self, google: &Google, owner: &Owner) -> Result<()> {
        wait::until(&self.the_subject(), BUSY_DEADLINE, || {
            let Err(error) = self.attempt(google, owner)? else {
                return Ok(Poll::Ready(()));
            };
            match (&self.work.request, error.reason) {
                (Request::Delete, Reason::Missing) => Ok(Poll::Ready(())),
                // An interrupted run had begun the insert.
                (Request::Insert(_), Reason::Taken)
                    if self.is_owned(google, owner)? == Some(true) =>
                {
                    Ok(Poll::Ready(()))
                }
                (_, Reason::Busy | Reason::RateLimit) => {
                    std::thread::sleep(Duration::from_millis(500));
                    Ok(Poll::Pending(error.text))
                }
                _ => Err(error.into()),
            }
        })
    }

    /// `None` if no resource has the name.
    pub fn is_owned(&self, google: &Google, owner: &Owner) -> Result<Option<bool>> {
        let found = google.api.find::<Resource>(&self.work.path)?;
        Ok(found.map(|resource| labels::read(&resource, labels::ID) == owner.id))
    }
}

/// Waits for an operation to end.
pub fn finish(google: &Google, what: &str, begun: Reply<Operation>) -> Result<Reply<()>> {
    let mut operation = match begun {
        Ok(operation) => operation,
        Err(error) => return Ok(Err(error)),
    };
    let start = Instant::now();
    wait::until(what, OPERATION_DEADLINE, || {
        if let Some(result) = google.api.follow(&mut operation)? {
            return Ok(Poll::Ready(result));
        }
        retry::pause_polling(start, Duration::from_millis(100));
        Ok(Poll::Pending(format!(
            "the operation {} is still running",
            operation.name
        )))
    })
}

/// Paths are known beforehand and operations confirm each step, so the plan is not made again between stages.
pub fn take(google: &Google, owner: &Owner, steps: Vec<Step>, console: &dyn Console) -> Result<()> {
    take_unless(google, owner, steps, console, &|_, _| false).map(drop)
}

/// Returns the steps whose error was tolerated.
pub fn take_unless(
    google: &Google,
    owner: &Owner,
    all: Vec<Step>,
    console: &dyn Console,
    is_tolerated: &(dyn Fn(&Step, &ApiError) -> bool + Sync),
) -> Result<Vec<(Step, ApiError)>> {
    let tolerated = Mutex::new(Vec::new());
    let send = |step: &Step| {
        let Err(failure) = step.complete(google, owner) else {
            return Outcome::Done;
        };
        match failure.downcast_ref::<ApiError>() {
            Some(error) if is_tolerated(step, error) => {
                locked(&tolerated).push((step.clone(), error.clone()));
                Outcome::Done
            }
            _ => Outcome::Failed(format!("{failure:#}")),
        }
    };
    steps::run(None, console, || Ok(all.clone()), send)?;
    Ok(std::mem::take(&mut locked(&tolerated)))
}
