//! A regional request with a fixed id, which Google carries out once however often it is sent.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::Project;
use crate::gce::api::{self, Method, Operation, Reason, Reply};

/// A request that keeps failing while others pass is given up, since all of its nodes wait for it.
const LEAST_TRIES: u32 = 4;
const LEAST_WAIT: Duration = Duration::from_secs(10);

pub struct Request {
    id: String,
    pub operation: Option<Operation>,
    /// How often it was sent with no clear answer, and since when.
    unanswered: Option<(u32, Instant)>,
}

impl Request {
    pub fn new(project: &Project, words: &[&str]) -> Self {
        Self {
            id: project.settings.owner.request_id(words),
            operation: None,
            unanswered: None,
        }
    }

    /// Sends the request, or reads its operation again. Returns the operation's result once there is one.
    pub fn step(
        &mut self,
        project: &Project,
        path: &str,
        body: impl FnOnce() -> Value,
    ) -> Reply<Option<Reply<()>>> {
        if let Some(operation) = &mut self.operation {
            // Google forgets an operation some time after its end.
            let ending = api::absent_is_fine(project.api.follow(operation))?;
            return Ok(ending.unwrap_or(Some(Ok(()))));
        }
        let error = match project
            .api
            .begin(Method::POST, path, Some(&body()), &self.id)
        {
            Ok(operation) => return Ok(self.operation.insert(operation).result()),
            Err(error) => error,
        };
        let is_final = match error.reason {
            Reason::Unknown | Reason::Busy => {
                let (tries, since) = self.unanswered.get_or_insert_with(|| (0, Instant::now()));
                *tries += 1;
                *tries >= LEAST_TRIES && since.elapsed() >= LEAST_WAIT
            }
            _ => !error.is_transient(),
        };
        match is_final {
            false => Err(error),
            true if self.unanswered.is_some() && self.look_up(project)? => Ok(None),
            true => Ok(Some(Err(error))),
        }
    }

    /// Whether Google has never received the request, from any process.
    pub fn is_unsent(&mut self, project: &Project) -> Reply<bool> {
        Ok(self.operation.is_none() && self.unanswered.is_none() && !self.look_up(project)?)
    }

    /// Looks for the request's operation, and returns whether there is one.
    fn look_up(&mut self, project: &Project) -> Reply<bool> {
        let filter = format!("clientOperationId = \"{}\"", self.id);
        let found: Vec<Operation> =
            project
                .api
                .list(&project.in_region("operations"), &filter, "")?;
        self.operation = found
            .into_iter()
            .find(|operation| operation.client_operation_id == self.id);
        Ok(self.operation.is_some())
    }
}
