//! Changes to the project, as `plan` shows them and as they are carried out.
//!
//! Most need the id of something that an earlier one makes. So only the first stage is taken, and
//! the steps are then worked out afresh from a new survey, until there are none.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use host::wait::{self, Poll};
use host::{Action, Change, Subject};
use serde_json::{Value, json};

use super::Project;
use super::survey::{Kind, Survey};
use crate::common::{a_few_at_once, text};
use crate::openstack::api::{self, Method, Reason, Refusal, Service};
use crate::openstack::mark;
use host::Console;

/// Bare metal may be cleaned and deployed for most of this.
const DEADLINE: Duration = Duration::from_secs(3600);
/// How long a call's effect may take to show, and how long something may stay in use.
const LAG: Duration = Duration::from_secs(fleet::STALENESS);
const MOST_CALLS: u32 = 3;
const MOST_SHOWN: usize = 50;

/// In their order. Nothing goes until all that its successor needs is there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Ground,
    Subnet,
    Plug,
    Expose,
    Retire,
    Hide,
    Unplug,
    Unroute,
    DropSubnet,
    DropGround,
    Boot,
}

#[derive(Clone)]
pub struct Step {
    pub stage: Stage,
    /// Like `port demo-ctl`.
    pub subject: String,
    pub deed: Deed,
    /// The host that `plan` shows it under.
    pub machine: String,
    /// `None` if another step's tells of it.
    pub change: Option<Change>,
    /// By quota, how much it takes, or gives back.
    pub needs: Vec<(&'static str, i64)>,
}

#[derive(Clone)]
pub enum Deed {
    Call {
        /// As in "can't make".
        verb: &'static str,
        service: Service,
        method: Method,
        path: String,
        body: Value,
    },
    /// With what for.
    Wait(String),
}

impl Step {
    pub fn new(stage: Stage, action: Action, subject: String, deed: Deed) -> Self {
        Self {
            change: Some(Change::new(action, Subject::Resource(subject.clone()))),
            machine: String::new(),
            needs: Vec::new(),
            stage,
            subject,
            deed,
        }
    }

    pub fn make(stage: Stage, kind: Kind, name: &str, fields: Value) -> Self {
        let body = json!({kind.key(): fields});
        let deed = Deed::call(
            "make",
            kind.service(),
            (Method::POST, kind.collection(), body),
        );
        Self::new(stage, Action::Add, format!("{} {name}", kind.noun()), deed).needs(kind.key(), 1)
    }

    /// A call to what was found, or to a path below it.
    pub fn on(
        stage: Stage,
        kind: Kind,
        found: &Value,
        verb: &'static str,
        call: (Method, &str, Value),
    ) -> Self {
        let (method, rest, body) = call;
        let action = if method == Method::DELETE {
            Action::Remove
        } else {
            Action::Change
        };
        let path = format!("{}/{}{rest}", kind.collection(), api::id(found));
        let deed = Deed::call(verb, kind.service(), (method, path, body));
        Self::new(stage, action, subject(kind, found), deed)
    }

    pub fn update(stage: Stage, kind: Kind, found: &Value, fields: Value) -> Self {
        Self::on(
            stage,
            kind,
            found,
            "change",
            (Method::PUT, "", json!({kind.key(): fields})),
        )
    }

    pub fn delete(stage: Stage, kind: Kind, found: &Value) -> Self {
        Self::on(
            stage,
            kind,
            found,
            "delete",
            (Method::DELETE, "", Value::Null),
        )
    }

    pub fn wait(stage: Stage, kind: Kind, found: &Value) -> Self {
        let state = found["OS-EXT-STS:task_state"]
            .as_str()
            .unwrap_or(text(&found["status"]));
        let deed = Deed::Wait(api::one_line(state).to_lowercase());
        Self::new(stage, Action::Change, subject(kind, found), deed).shown(None)
    }

    pub fn shown(self, change: Option<Change>) -> Self {
        Self { change, ..self }
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.change = self.change.map(|change| change.detail(detail));
        self
    }

    pub fn under(mut self, machine: &str) -> Self {
        self.machine = machine.into();
        self
    }

    pub fn needs(mut self, quota: &'static str, amount: i64) -> Self {
        self.needs.push((quota, amount));
        self
    }

    /// Tells it from all others, also in the next survey.
    fn key(&self) -> String {
        match &self.deed {
            Deed::Call {
                method, path, body, ..
            } => mark::digest(&(method.as_str(), path, body), 32),
            Deed::Wait(_) => String::new(),
        }
    }
}

impl Deed {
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

pub fn subject(kind: Kind, found: &Value) -> String {
    let name = found.get("floating_ip_address").unwrap_or(&found["name"]);
    format!("{} {}", kind.noun(), api::one_line(text(name)))
}

/// What has become of one step so far.
#[derive(Default)]
struct Record {
    /// Those that may have arrived.
    calls: u32,
    next_call: Option<Instant>,
    busy_since: Option<Instant>,
    last_words: Option<String>,
    is_given_up: bool,
}

impl Record {
    fn hear(&mut self, step: &Step, refusal: Option<Refusal>) {
        let now = Instant::now();
        let Some(refusal) = refusal else {
            (self.calls, self.next_call) = (self.calls + 1, Some(now + LAG));
            return;
        };
        let is_removal = matches!(step.deed, Deed::Call { verb: "delete", .. });
        match refusal.reason {
            Reason::Unknown => (self.calls, self.next_call) = (self.calls + 1, Some(now + LAG)),
            Reason::Missing if is_removal => {
                (self.calls, self.next_call) = (self.calls + 1, Some(now + LAG))
            }
            Reason::Busy if self.busy_since.get_or_insert(now).elapsed() < LAG => {
                self.next_call = Some(now + Duration::from_millis(500));
            }
            _ => self.is_given_up = true,
        }
        self.last_words = Some(refusal.text);
    }
}

/// Takes steps until `plan` gives no more. One that fails ends its stage, and all later ones unless
/// that stage is after `goes_on_after`.
pub fn take(
    project: &Project,
    goes_on_after: Stage,
    console: &dyn Console,
    mut plan: impl FnMut(Survey) -> Result<Vec<Step>>,
) -> Result<()> {
    let mut records = HashMap::<String, Record>::new();
    wait::until("OpenStack", DEADLINE, || {
        let mut steps = plan(Survey::take(project)?)?;
        let mut failures = BTreeMap::new();
        let mut last_stage = Stage::Boot;
        steps.retain(|step| {
            let (Deed::Call { verb, .. }, Some(record)) =
                (&step.deed, records.get_mut(&step.key()))
            else {
                return true;
            };
            let is_due = record.next_call.is_none_or(|it| it <= Instant::now());
            record.is_given_up |= is_due && record.calls >= MOST_CALLS;
            if record.is_given_up {
                let why = record
                    .last_words
                    .as_deref()
                    .unwrap_or("the cloud agrees to, but does not");
                failures.insert(
                    step.key(),
                    format!("can't {verb} the {}: {why}", step.subject),
                );
                if step.stage <= goes_on_after {
                    last_stage = last_stage.min(step.stage);
                }
            }
            !record.is_given_up
        });
        let stage = steps
            .iter()
            .map(|it| it.stage)
            .min()
            .filter(|it| *it <= last_stage);
        steps.retain(|it| Some(it.stage) == stage);
        let Some(first) = steps.first() else {
            let mut failures = Vec::from_iter(failures.into_values());
            failures.sort();
            let more = failures.len().saturating_sub(MOST_SHOWN);
            failures.truncate(MOST_SHOWN);
            failures.extend((more > 0).then(|| format!("and {more} more")));
            return match failures.is_empty() {
                true => Ok(Poll::Ready(())),
                false => bail!("{}", failures.join("\n")),
            };
        };
        let what = match &first.deed {
            Deed::Call { verb, .. } => {
                format!("waiting for OpenStack to {verb} the {}", first.subject)
            }
            Deed::Wait(state) => format!("waiting for the {}, which is {state}", first.subject),
        };
        console.progress(None, &what);
        let is_due = |it: &Step| {
            records
                .get(&it.key())
                .and_then(|it| it.next_call)
                .is_none_or(|it| it <= Instant::now())
        };
        steps.retain(|it| matches!(it.deed, Deed::Call { .. }) && is_due(it));
        if steps.is_empty() {
            std::thread::sleep(Duration::from_millis(200));
        }
        let refusals = a_few_at_once(&steps, |step| match &step.deed {
            Deed::Call {
                service,
                method,
                path,
                body,
                ..
            } => project.api.call(*service, method.clone(), path, body).err(),
            Deed::Wait(_) => None,
        });
        for (step, refusal) in steps.iter().zip(refusals) {
            records.entry(step.key()).or_default().hear(step, refusal);
        }
        Ok(Poll::Pending(what))
    })
}
