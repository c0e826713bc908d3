//! Flex-start: a resize request, which waits in Google's queue until all of its VMs can be had.

use std::time::{Duration, Instant};

use fleet::Progress;
use jiff::Timestamp;

use serde_json::{Value, json};

use super::split::Batch;
use super::{PENDING, Part, Project, Request, ended, members};
use crate::gce::api::{ApiError, Method, Reason, Reply, ResizeRequest};
use crate::gce::labels;
use crate::gce::settings::{Group, Queue};

/// An ended request is what tells a new process how its intent went, so it is kept this long.
const KEPT_SECONDS: i64 = 2 * 86_400;

pub struct Queued {
    batch: Batch,
    /// The group's resize requests.
    collection: String,
    name: String,
    queue: Queue,
    request: Request,
    is_accepted: bool,
    cancellation: Option<Request>,
    cancellations: u32,
    began: Instant,
}

impl Queued {
    pub fn new(project: &Project, batch: Batch, group: &Group, queue: Queue) -> Self {
        Self {
            collection: project.group(&group.name) + "/resizeRequests",
            name: format!("slurmyard-{}", labels::digest(&batch.key, 16)),
            request: Request::new(project, &[&batch.key]),
            is_accepted: false,
            cancellation: None,
            cancellations: 0,
            began: Instant::now(),
            batch,
            queue,
        }
    }

    fn end(&self, project: &Project, done: &[String], error: Option<ApiError>) -> Reply<Progress> {
        // What is not swept up now is next time, or with the group.
        let _ = self.sweep(project);
        ended(done.to_vec(), error.as_ref(), &[])
    }

    fn sweep(&self, project: &Project) -> Reply<()> {
        let fields = ResizeRequest::FIELDS;
        for old in project
            .api
            .list::<ResizeRequest>(&self.collection, "", fields)?
        {
            let (name, state) = (&*old.name, &*old.state);
            let has_ended = matches!(state, "SUCCEEDED" | "FAILED" | "CANCELLED");
            if has_ended && name.starts_with("slurmyard-") && age(&old) > KEPT_SECONDS {
                let path = format!("{}/{name}", self.collection);
                project.api.call(Method::DELETE, &path, &[], None)?;
            }
        }
        Ok(())
    }

    fn cancel(&mut self, project: &Project, path: &str) -> Reply<()> {
        let words = [&*self.batch.key, "cancel", &self.cancellations.to_string()];
        let request = (self.cancellation).get_or_insert_with(|| Request::new(project, &words));
        // It is refused if the VMs have just come, and the request's state then says so.
        if let Some(Err(error)) =
            request.step(project, &format!("{path}/cancel"), || Value::Null)?
        {
            (self.cancellation, self.cancellations) = (None, self.cancellations + 1);
            return Err(error);
        }
        Ok(())
    }
}

impl Part for Queued {
    fn step(&mut self, project: &Project, is_cancelled: bool) -> Reply<Progress> {
        if !self.is_accepted {
            if is_cancelled && self.request.is_unsent(project)? {
                return ended(Vec::new(), None, &[]);
            }
            let body = || {
                json!({
                    "name": self.name,
                    "instances": members::configs(project, &self.batch.names, self.batch.job.as_deref()),
                    "requestedRunDuration": {"seconds": self.queue.run_seconds.to_string()},
                })
            };
            let Some(ending) = self.request.step(project, &self.collection, body)? else {
                return PENDING;
            };
            let path = format!("{}/{}", self.collection, self.name);
            if ending.is_err() && project.api.find::<ResizeRequest>(&path)?.is_none() {
                return ended(Vec::new(), ending.err().as_ref(), &[]);
            }
            self.is_accepted = true;
        }
        let path = format!("{}/{}", self.collection, self.name);
        let Some(request) = project.api.find::<ResizeRequest>(&path)? else {
            let gone = ApiError::new(Reason::Other, "the resize request was deleted");
            return ended(Vec::new(), Some(&gone), &[]);
        };

        let attempt = request.status.last_attempt.error.most_telling();
        let waited = self
            .began
            .elapsed()
            .as_secs()
            .max(age(&request).try_into().unwrap_or(0));
        let is_late = waited > self.queue.wait_seconds;
        let or_else =
            |said: Option<ApiError>, reason, text| said.or(Some(ApiError::new(reason, text)));
        match &*request.state {
            "SUCCEEDED" => self.end(project, &self.batch.names, None),
            "FAILED" => {
                let said = request.status.error.most_telling();
                self.end(
                    project,
                    &[],
                    or_else(said, Reason::Other, "the resize request failed"),
                )
            }
            "CANCELLED" if is_cancelled => self.end(project, &[], None),
            "CANCELLED" if is_late => {
                let text = "Google created no VMs within `flex_start_wait`";
                self.end(project, &[], or_else(attempt, Reason::Stockout, text))
            }
            "CANCELLED" => {
                let text = "somebody else cancelled the resize request";
                self.end(project, &[], or_else(None, Reason::Other, text))
            }
            "ACCEPTED" if is_cancelled || is_late => self.cancel(project, &path).and(PENDING),
            _ => {
                let said = attempt
                    .map(|error| format!(": {error}"))
                    .unwrap_or_default();
                Ok(Progress::Pending(Some(format!(
                    "queued for flex-start{said}"
                ))))
            }
        }
    }

    fn longest_rest(&self) -> Duration {
        Duration::from_secs(if self.cancellation.is_some() { 1 } else { 10 })
    }
}

/// In seconds.
fn age(request: &ResizeRequest) -> i64 {
    let made = request.creation_timestamp.parse::<Timestamp>();
    made.map_or(0, |made| Timestamp::now().as_second() - made.as_second())
}
