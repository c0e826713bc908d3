//! Long-running operations, and the queue of work that is due later.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Call;
use super::error::{Failure, Result};
use super::json::{Json, timestamp};
use super::{Compute, link};

const KEPT_MS: u64 = 3_600_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    /// The operation that ends with this work.
    operation: Option<String>,
    target: String,
    /// Which incarnation of the target.
    id: String,
    work: Work,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Work {
    Nothing,
    Fail(Failure),
    /// A resource that was being made can be used.
    Ready,
    Remove,
    /// Replaces top-level fields, if the fingerprint at `guard` is unchanged.
    Change {
        fields: Value,
        guard: Option<(String, Value)>,
    },
    Boot,
    /// A preemption's or a maintenance's notice has run out.
    Evict,
    Maintain,
    /// Ends a VM's maximum run duration, if the VM is still in the same run.
    Expire {
        started: u64,
    },
    /// Ends once the VM is off.
    Halt,
    /// Ends once the target is gone.
    AwaitGone,
    Bulk(Box<super::bulk::Batch>),
    Tend,
    Forget,
}

pub enum Progress {
    Done,
    /// More is to be done after another step.
    Then(Work),
}

impl Compute {
    /// Does, in order, all that is due by `now`.
    pub fn advance(&mut self, now: u64) {
        while let Some(entry) = self
            .agenda
            .first_entry()
            .filter(|entry| *entry.key() <= now)
        {
            let (due, tasks) = entry.remove_entry();
            self.now = self.now.max(due);
            tasks.into_iter().for_each(|task| self.run(task));
            self.next();
        }
        self.now = self.now.max(now);
    }

    pub(super) fn bulk_operations(&self) -> usize {
        let tasks = self.agenda.values().flatten();
        tasks
            .filter(|task| matches!(task.work, Work::Bulk(_)))
            .count()
    }

    pub(super) fn step_ms(&self) -> u64 {
        self.faults
            .operation_ms
            .unwrap_or(self.settings.operation_ms)
            .clamp(1, 1 << 40)
    }

    pub(super) fn later(
        &mut self,
        delay_ms: u64,
        operation: Option<String>,
        target: &str,
        work: Work,
    ) {
        let id = self.document(target)["id"].text().to_owned();
        let task = Task {
            operation,
            target: target.into(),
            id,
            work,
        };
        self.plan(delay_ms, task);
    }

    fn plan(&mut self, delay_ms: u64, task: Task) {
        self.next();
        self.agenda
            .entry(self.now.saturating_add(delay_ms))
            .or_default()
            .push(task);
    }

    /// Returns the new operation's path.
    pub(super) fn open_operation(&mut self, scope: &str, kind: &str, target: &str) -> String {
        let number = self.next();
        let path = format!("{scope}/operations/operation-{}-{number:08x}", self.now);
        let (now, id) = (timestamp(self.now), self.document(target)["id"].clone());
        let operation = json!({"operationType": kind, "targetLink": link::url(target), "targetId": id,
            "status": "RUNNING", "progress": 0, "insertTime": now, "startTime": now});
        self.store(&path, operation);
        self.edit(&path, |operation| {
            drop(operation.drop_field("creationTimestamp"))
        });
        path
    }

    /// Begins the operation that answers a call.
    pub(super) fn begin(&mut self, call: &Call, target: &str, work: Work) -> Value {
        let kind = match call.method.parts() {
            ("regionInstanceGroupManagers", action) if action.ends_with("Instances") => {
                format!("compute.instanceGroupManagers.{action}")
            }
            (_, action) => action.to_owned(),
        };
        let path = self.open_operation(link::scope(&call.path), &kind, target);
        if let Some(id) = call.query.get("requestId") {
            self.edit(&path, |operation| {
                operation["clientOperationId"] = id.as_str().into()
            });
            self.request_ids.insert(id.clone(), path.clone());
        }
        self.later(self.step_ms(), Some(path.clone()), target, work);
        self.document(&path).clone()
    }

    pub(super) fn finish(&mut self, path: &str, failures: &[Failure]) {
        let now = timestamp(self.now);
        self.edit(path, |operation| {
            if operation["status"] == "DONE" {
                return;
            }
            operation["status"] = "DONE".into();
            operation["progress"] = 100.into();
            operation["endTime"] = now.into();
            if let Some(first) = failures.first() {
                operation["error"]["errors"] = failures.iter().map(Failure::entry).collect();
                operation["httpErrorStatusCode"] = first.status().into();
                operation["httpErrorMessage"] = match first.status() {
                    403 => "FORBIDDEN",
                    404 => "NOT FOUND",
                    409 => "CONFLICT",
                    412 => "PRECONDITION FAILED",
                    503 => "SERVICE UNAVAILABLE",
                    _ => "BAD REQUEST",
                }
                .into();
            }
        });
        self.later(KEPT_MS, None, path, Work::Forget);
    }

    fn run(&mut self, mut task: Task) {
        let work = std::mem::replace(&mut task.work, Work::Nothing);
        match (self.work(&task, work), &task.operation) {
            (Ok(Progress::Then(work)), _) => self.plan(self.step_ms(), Task { work, ..task }),
            (outcome, Some(operation)) => self.finish(operation, outcome.err().as_slice()),
            (_, None) => {}
        }
    }

    fn work(&mut self, task: &Task, work: Work) -> Result<Progress> {
        let path = task.target.as_str();
        let there = self.document(path)["id"] == task.id;
        match work {
            Work::Nothing => {}
            Work::Fail(failure) => return Err(failure),
            Work::Bulk(batch) => {
                return Ok(
                    self.continue_bulk(task.operation.as_deref().unwrap_or_default(), *batch)
                );
            }
            Work::AwaitGone if there => return Ok(Progress::Then(Work::AwaitGone)),
            Work::Halt if !there => {}
            Work::AwaitGone => {}
            _ if !there => return Err(Failure::not_found(path)),
            Work::Ready => self.make_ready(path),
            Work::Remove => self.remove(path)?,
            Work::Change { fields, guard } => {
                if guard.is_some_and(|(at, was)| self.document(path).pointer(&at) != Some(&was)) {
                    return Err(Failure::stale());
                }
                self.edit(path, |document| {
                    fields
                        .entries()
                        .for_each(|(key, value)| document[key] = value.clone())
                });
            }
            Work::Boot => return self.boot(path),
            Work::Evict => self.evict(path),
            Work::Maintain => self.maintain(path),
            Work::Expire { started } => self.expire(path, started),
            Work::Halt => return Ok(self.halt(path)),
            Work::Tend => self.reconcile_group(path),
            Work::Forget => {
                let operation = self.documents.remove(path).unwrap_or_default();
                self.request_ids
                    .remove(operation["clientOperationId"].text());
            }
        }
        Ok(Progress::Done)
    }
}
