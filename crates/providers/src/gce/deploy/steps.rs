//! Changes to the project, as `plan` shows them and as they are carried out.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use host::wait::{self, Poll};
use host::{Action, Change, Subject};
use serde_json::Value;

use super::Google;
use super::survey::Kind;
use crate::gce::api::{self, Method, Reason, Refusal, Reply, text};
use crate::gce::mark::{self, Owner};
use host::Console;

const OPERATION_DEADLINE: Duration = Duration::from_secs(1200);
const BUSY_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Step {
    pub kind: Kind,
    pub deed: Deed,
    /// Of the resource.
    pub path: String,
    /// The host that `plan` shows it under.
    pub machine: String,
    /// `None` if another step's tells of it.
    pub change: Option<Change>,
}

#[derive(Clone)]
pub enum Deed {
    Insert(Value),
    Patch(Value),
    /// A method of the resource, such as `start`, with its body.
    Call(&'static str, Value),
    Delete,
}

impl Step {
    pub fn new(kind: Kind, path: &str, deed: Deed) -> Self {
        let action = match deed {
            Deed::Insert(_) => Action::Add,
            Deed::Patch(_) | Deed::Call(..) => Action::Change,
            Deed::Delete => Action::Remove,
        };
        let name = path.rsplit('/').next().unwrap_or_default();
        Self {
            change: Some(Change::new(
                action,
                Subject::Resource(format!("{} {name}", kind.noun())),
            )),
            path: path.into(),
            machine: String::new(),
            kind,
            deed,
        }
    }

    pub fn on(kind: Kind, found: &Value, deed: Deed) -> Self {
        Self::new(kind, api::path_of(&found["selfLink"]), deed)
    }

    pub fn shown(self, change: Option<Change>) -> Self {
        Self { change, ..self }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.change = self.change.map(|change| change.detail(detail));
        self
    }

    pub fn under(self, machine: &str) -> Self {
        let machine = machine.into();
        Self { machine, ..self }
    }

    pub fn subject(&self) -> String {
        let name = self.path.rsplit('/').next().unwrap_or_default();
        format!("the {} {name}", self.kind.noun())
    }

    /// Deletions come first, from the top down. Steps of one stage don't depend on each other.
    fn stage(&self) -> i32 {
        match (&self.deed, self.kind) {
            (Deed::Delete, kind) => -1 - kind as i32,
            (_, Kind::Network) => 0,
            (_, Kind::Subnetwork | Kind::Firewall | Kind::Disk) => 1,
            (_, Kind::Router | Kind::Address | Kind::HealthCheck | Kind::Policy) => 2,
            (_, Kind::Template) => 3,
            (Deed::Insert(_), _) => 4,
            (Deed::Call("start", _), _) => 8,
            (Deed::Call("setLabels", _), _) => 7,
            (Deed::Patch(_), _) => 6,
            (Deed::Call(..), _) => 5,
        }
    }

    /// Returns its operation.
    pub fn begin(&self, google: &Google, id: &str) -> Reply {
        let (api, path) = (&google.api, &self.path);
        let collection = path
            .rsplit_once('/')
            .map_or("", |(collection, _)| collection);
        match &self.deed {
            Deed::Insert(body) => api.begin(Method::POST, collection, Some(body), id),
            Deed::Patch(body) => api.begin(Method::PATCH, path, Some(body), id),
            Deed::Call(name, body) => {
                api.begin(Method::POST, &format!("{path}/{name}"), Some(body), id)
            }
            Deed::Delete => api.begin(Method::DELETE, path, None, id),
        }
    }

    /// Once. The inner error is Google's refusal.
    pub fn attempt(&self, google: &Google, owner: &Owner) -> Result<Reply<()>> {
        let id = owner.request_id(&[&host::random::hex(8)?]);
        finish(google, &self.subject(), self.begin(google, &id))
    }

    pub fn take(&self, google: &Google, owner: &Owner) -> Result<()> {
        let taken = wait::until(&self.subject(), BUSY_DEADLINE, || {
            let Err(refusal) = self.attempt(google, owner)? else {
                return Ok(Poll::Ready(()));
            };
            match (&self.deed, refusal.reason) {
                (Deed::Delete, Reason::Missing) => Ok(Poll::Ready(())),
                // An interrupted run had begun it.
                (Deed::Insert(_), Reason::Taken) if self.is_owned(google, owner)? == Some(true) => {
                    Ok(Poll::Ready(()))
                }
                (_, Reason::Busy | Reason::RateLimit) => {
                    std::thread::sleep(Duration::from_millis(500));
                    Ok(Poll::Pending(refusal.text))
                }
                _ => Err(refusal.into()),
            }
        });
        taken.with_context(|| format!("can't {} {}", self.verbs().0, self.subject()))
    }

    /// `None` if nothing has its name.
    pub fn is_owned(&self, google: &Google, owner: &Owner) -> Result<Option<bool>> {
        let found = google.api.find(&self.path)?;
        Ok(found.map(|it| mark::read(&it, mark::ID) == owner.id))
    }

    fn verbs(&self) -> (&str, &str) {
        match self.deed {
            Deed::Insert(_) => ("make", "making"),
            Deed::Call("start", _) => ("start", "starting"),
            Deed::Patch(_) | Deed::Call(..) => ("change", "changing"),
            Deed::Delete => ("delete", "deleting"),
        }
    }
}

/// Waits for an operation to end.
pub fn finish(google: &Google, what: &str, begun: Reply) -> Result<Reply<()>> {
    let mut operation = match begun {
        Ok(operation) => operation,
        Err(refusal) => return Ok(Err(refusal)),
    };
    wait::until(what, OPERATION_DEADLINE, || {
        if let Some(ending) = google.api.follow(&mut operation)? {
            return Ok(Poll::Ready(ending));
        }
        std::thread::sleep(Duration::from_millis(100));
        Ok(Poll::Pending(format!(
            "its operation is {}",
            text(&operation["name"])
        )))
    })
}

/// Stage by stage, with those of one stage side by side.
pub fn take(google: &Google, owner: &Owner, steps: Vec<Step>, console: &dyn Console) -> Result<()> {
    take_unless(google, owner, steps, console, &|_, _| false).map(drop)
}

/// Returns the steps whose refusal was put up with.
pub fn take_unless(
    google: &Google,
    owner: &Owner,
    mut steps: Vec<Step>,
    console: &dyn Console,
    is_tolerated: &(dyn Fn(&Step, &Refusal) -> bool + Sync),
) -> Result<Vec<(Step, Refusal)>> {
    steps.sort_by_key(Step::stage);
    let (mut tolerated, mut errors) = (Vec::new(), Vec::new());
    for stage in steps.chunk_by(|one, next| one.stage() == next.stage()) {
        let outcomes = api::a_few_at_once(stage, |step| {
            console.progress(None, &format!("{} {}", step.verbs().1, step.subject()));
            step.take(google, owner)
        });
        for (step, error) in stage
            .iter()
            .zip(outcomes)
            .filter_map(|(step, it)| Some((step, it.err()?)))
        {
            match error
                .downcast_ref::<Refusal>()
                .filter(|it| is_tolerated(step, it))
            {
                Some(refusal) => tolerated.push((step.clone(), refusal.clone())),
                None => errors.push(format!("{error:#}")),
            }
        }
        if !errors.is_empty() {
            bail!("{}", errors.join("\n"));
        }
    }
    Ok(tolerated)
}
