//! Deletes VMs that are in no group. Google has no call for many, so each takes its own.

use std::collections::{HashSet, VecDeque};
use std::time::Instant;

use fleet::{Machine, Progress};

use super::members::DELETE_DEADLINE;
use super::{Part, Project, ended, vm_name};
use crate::gce::api::{self, ApiError, Instance, Method, Operation, Reason, Reply};
use crate::gce::labels;

/// In one step, which is to stay short.
const MAX_SENT: usize = 256;
/// With more operations than this, one list of the VMs costs less than a look at each.
const MAX_FOLLOWED: usize = 16;
const MAX_TRIES: u32 = 4;

pub struct DeleteVms {
    key: String,
    unsent: VecDeque<Deletion>,
    sent: VecDeque<Deletion>,
    done: Vec<String>,
    failure: Option<ApiError>,
}

struct Deletion {
    name: String,
    id: String,
    zone: String,
    failures: u32,
    /// The path of its operation, and when that began.
    operation: Option<(String, Instant)>,
}

impl DeleteVms {
    pub fn new(key: &str, machines: &[&Machine]) -> Self {
        let deletion = |machine: &&Machine| Deletion {
            name: vm_name(&machine.node).into(),
            id: machine.id.clone(),
            zone: machine.choice.zone.clone(),
            failures: 0,
            operation: None,
        };
        Self {
            key: key.into(),
            unsent: machines.iter().map(deletion).collect(),
            sent: VecDeque::new(),
            done: Vec::new(),
            failure: None,
        }
    }

    /// Asks about the first few of a queue, and returns the error if Google wants fewer calls.
    fn ask(&mut self, project: &Project, deletions: Vec<Deletion>) -> Option<ApiError> {
        let replies = api::map_bounded(&deletions, |deletion| self.call(project, deletion));
        let mut slow = None;
        for (mut deletion, reply) in deletions.into_iter().zip(replies) {
            let ending = match reply {
                Ok(operation) => {
                    let path = api::relative(&operation.self_link);
                    (deletion.operation).get_or_insert_with(|| (path.into(), Instant::now()));
                    operation.result()
                }
                Err(error) if error.reason == Reason::RateLimit => {
                    slow = Some(error);
                    None
                }
                Err(error) if error.is_transient() && deletion.failures + 1 < MAX_TRIES => {
                    deletion.failures += 1;
                    None
                }
                Err(error) => Some(Err(error)),
            };
            let is_late = (deletion.operation.as_ref())
                .is_some_and(|sent| sent.1.elapsed() > DELETE_DEADLINE);
            let late = || {
                Err(ApiError::new(
                    Reason::Other,
                    "Google did not delete the VM in time",
                ))
            };
            match ending.or(is_late.then(late)).map(api::absent_is_fine) {
                Some(Ok(_)) => self.done.push(deletion.name),
                Some(Err(error)) => self.failure = Some(error),
                None if deletion.operation.is_some() => self.sent.push_back(deletion),
                None => self.unsent.push_back(deletion),
            }
        }
        slow
    }

    /// A VM's id stands for its name in a path, so a namesake is never hit.
    fn call(&self, project: &Project, deletion: &Deletion) -> Reply<Operation> {
        if let Some((operation, _)) = &deletion.operation {
            return project.api.get(operation, &[]);
        }
        if deletion.id.parse::<u64>().is_err() {
            return Err(ApiError::new(Reason::Missing, "no VM has such an id"));
        }
        let path = project.in_zone(&deletion.zone, &format!("instances/{}", deletion.id));
        let id = project
            .settings
            .owner
            .request_id(&[&self.key, &deletion.id]);
        project.api.begin(Method::DELETE, &path, None, &id)
    }
}

impl Part for DeleteVms {
    fn step(&mut self, project: &Project, _: bool) -> Reply<Progress> {
        let first = |queue: &mut VecDeque<Deletion>, most: usize| {
            queue.drain(..most.min(queue.len())).collect()
        };
        let unsent = first(&mut self.unsent, MAX_SENT);
        let slow = self.ask(project, unsent);
        if self.sent.len() > MAX_FOLLOWED && self.unsent.len() < MAX_SENT {
            let filter = labels::filter(&[(labels::ID, &project.settings.owner.id)]);
            let vms: Vec<Instance> =
                project.in_all_zones("instances", &filter, Instance::FIELDS)?;
            let ids: HashSet<&str> = vms.iter().map(|vm| &*vm.id).collect();
            let gone: VecDeque<Deletion>;
            (self.sent, gone) = self
                .sent
                .drain(..)
                .partition(|deletion| ids.contains(&*deletion.id));
            self.done
                .extend(gone.into_iter().map(|deletion| deletion.name));
        }
        let followed = first(&mut self.sent, MAX_FOLLOWED);
        let slow = self.ask(project, followed).or(slow);
        if self.unsent.is_empty() && self.sent.is_empty() {
            return ended(self.done.clone(), self.failure.as_ref(), &[]);
        }
        Ok(Progress::Pending(slow.map(|error| error.text)))
    }
}
