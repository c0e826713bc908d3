//! Makes named members of a managed instance group.

use std::time::{Duration, Instant};

use fleet::{Choice, Progress};
use serde_json::json;

use super::members::{self, DeleteMembers, Member};
use super::split::Batch;
use super::{PENDING, Part, Project, Request, STALENESS, ended};
use crate::gce::api::{self, ApiError, InstanceGroup, Reason, Reply};
use crate::gce::settings::{Group, Recipe};

/// A group tries without end. This long lets it try its other zones.
const MAY_FAIL_FOR: Duration = Duration::from_secs(10);

pub struct Join {
    batch: Batch,
    group: Group,
    /// The group for the best type alone, in case Google refuses named members in a flexible one.
    stand_in: Option<Group>,
    /// Makes the stand-in.
    creation: Option<Request>,
    /// Gives the group the template of this launch's shape.
    templating: Option<Request>,
    request: Request,
    deadline: Duration,
    accepted_at: Option<Instant>,
    failing_since: Option<Instant>,
    rollback: Option<Rollback>,
}

/// Deletes the members that were given up, or their VMs would turn up later.
struct Rollback {
    deletion: DeleteMembers,
    names: Vec<String>,
    why: Option<ApiError>,
    tries: u32,
}

impl Join {
    pub fn new(
        project: &Project,
        batch: Batch,
        group: Group,
        stand_in: Option<Group>,
        recipe: &Recipe,
    ) -> Self {
        Self {
            request: Request::new(project, &[&batch.key, &group.name]),
            deadline: Duration::from_secs(recipe.boot_seconds),
            creation: None,
            templating: Some(Request::new(project, &[&batch.key, "template"])),
            accepted_at: None,
            failing_since: None,
            rollback: None,
            batch,
            group,
            stand_in,
        }
    }

    fn end(&self, without: &[String], error: Option<&ApiError>) -> Reply<Progress> {
        let tried = self.batch.choices.iter();
        let tried = tried.filter(|choice| self.group.machine_types.contains(&choice.machine_type));
        let done = self
            .batch
            .names
            .iter()
            .filter(|name| !without.contains(name));
        ended(
            done.cloned().collect(),
            error,
            &tried.cloned().collect::<Vec<Choice>>(),
        )
    }

    fn watch(
        &mut self,
        project: &Project,
        is_cancelled: bool,
        error: Option<ApiError>,
    ) -> Reply<Progress> {
        let members = members::of(project, &self.group.name)?;
        let waited = self.accepted_at.get_or_insert_with(Instant::now).elapsed();
        let is_made = |member: &Member| {
            !member.id.is_empty()
                && member.action != "DELETING"
                && (member.action != "CREATING" || member.status == "RUNNING")
        };
        let mut unmade = self.batch.names.clone();
        unmade.retain(|name| !members.get(name).is_some_and(is_made));
        if unmade.is_empty() {
            return self.end(&[], None);
        }
        if error.is_some() {
            return self.end(&unmade, error.as_ref());
        }
        let trouble = |name| members.get(name).and_then(|member| member.trouble.clone());
        let why = unmade
            .iter()
            .filter_map(trouble)
            .min_by_key(|error| error.reason);
        let is_failing = |name| match members.get(name) {
            Some(member) => member.trouble.is_some() || member.action == "DELETING",
            None => waited > STALENESS,
        };
        let is_stuck = match self.batch.all_or_none {
            true => unmade.iter().any(is_failing),
            false => unmade.iter().all(is_failing),
        };
        self.failing_since = is_stuck.then(|| self.failing_since.unwrap_or_else(Instant::now));
        let has_failed = self
            .failing_since
            .is_some_and(|since| since.elapsed() > MAY_FAIL_FOR);
        // A member that is not listed yet can't be deleted.
        let are_listed = waited > STALENESS || unmade.iter().all(|name| members.contains_key(name));
        if !are_listed || !(has_failed || is_cancelled || waited > self.deadline) {
            return Ok(Progress::Pending(why.map(|error| error.text)));
        }
        let late = || {
            ApiError::new(
                Reason::Other,
                format!(
                    "the group {} created no VM within `boot_timeout`",
                    self.group.name
                ),
            )
        };
        let why = why.or((!is_cancelled).then(late));
        let names = if self.batch.all_or_none {
            self.batch.names.clone()
        } else {
            unmade
        };
        self.rollback(names, why, 0);
        self.step(project, is_cancelled)
    }

    /// A group has one template, and during a rollout its members come from two. Says whether it has ours.
    fn set_template(&mut self, project: &Project) -> Reply<Option<Reply<()>>> {
        let (path, wanted) = (
            project.group(&self.group.name),
            self.group.field("instanceTemplate"),
        );
        let Some(request) = &mut self.templating else {
            return Ok(Some(Ok(())));
        };
        let is_other = |group: InstanceGroup| api::relative(&group.instance_template) != wanted;
        let look =
            || api::absent_is_fine(project.api.get(&path, &[("fields", "instanceTemplate")]));
        let ending = match request.operation.is_some() || look()?.is_some_and(is_other) {
            true => {
                let body = || json!({"instanceTemplate": wanted});
                request.step(project, &format!("{path}/setInstanceTemplate"), body)?
            }
            false => Some(Ok(())),
        };
        self.templating.take_if(|_| ending.is_some());
        Ok(ending)
    }

    fn rollback(&mut self, names: Vec<String>, why: Option<ApiError>, tries: u32) {
        let ids = names.iter().map(|name| (name.clone(), None)).collect();
        let key = format!("{}/{tries}", self.batch.key);
        let deletion = DeleteMembers::new(&key, &self.group.name, ids);
        self.rollback = Some(Rollback {
            deletion,
            names,
            why,
            tries,
        });
    }
}

impl Part for Join {
    fn step(&mut self, project: &Project, is_cancelled: bool) -> Reply<Progress> {
        if let Some(rollback) = &mut self.rollback {
            let progress = rollback.deletion.step(project, false)?;
            let (names, why, tries) =
                (rollback.names.clone(), rollback.why.clone(), rollback.tries);
            match progress {
                // After that the members are still listed, and the fleet deletes them.
                Progress::Ended(outcome) if outcome.failure.is_none() || tries == 3 => {
                    return self.end(&names, why.as_ref());
                }
                Progress::Ended(_) => self.rollback(names, why.clone(), tries + 1),
                Progress::Pending(_) => {}
            }
            return Ok(Progress::Pending(why.map(|error| error.text)));
        }
        if let Some(creation) = &mut self.creation {
            let path = project.in_region("instanceGroupManagers");
            match creation.step(project, &path, || self.group.body.clone())? {
                None => return PENDING,
                Some(Err(error)) if error.reason != Reason::Taken => {
                    return self.end(&self.batch.names, Some(&error));
                }
                Some(_) => self.creation = None,
            }
        }
        if is_cancelled && self.stand_in.is_none() && self.request.is_unsent(project)? {
            return self.end(&self.batch.names, None);
        }
        match self.set_template(project)? {
            None => return PENDING,
            Some(Err(error)) if self.request.is_unsent(project)? => {
                return self.end(&self.batch.names, Some(&error));
            }
            Some(_) => {}
        }
        let path = project.group(&self.group.name) + "/createInstances";
        let Batch {
            names, job, key, ..
        } = &self.batch;
        let body = || json!({"instances": members::configs(project, names, job.as_deref())});
        let Some(ending) = self.request.step(project, &path, body)? else {
            return PENDING;
        };
        let is_refused = matches!(&ending, Err(error) if matches!(error.reason, Reason::Invalid | Reason::Missing));
        if let Some(group) = self.stand_in.take_if(|_| is_refused) {
            self.request = Request::new(project, &[key, &group.name]);
            self.creation = Some(Request::new(project, &[key, &group.name, "founding"]));
            self.templating = Some(Request::new(project, &[key, &group.name, "template"]));
            self.group = group;
            return self.step(project, is_cancelled);
        }
        // Members that exist already are watched like new ones, unless some of the others don't.
        let is_repeat = matches!(&ending, Err(error) if error.reason == Reason::Taken) && {
            let members = members::of(project, &self.group.name)?;
            names.iter().all(|name| {
                members
                    .get(name)
                    .is_some_and(|member| member.action != "DELETING")
            })
        };
        self.watch(project, is_cancelled, ending.err().filter(|_| !is_repeat))
    }
}
