//! One bulk insert, across zones and machine types.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use fleet::{Choice, Progress};
use serde_json::{Map, Value, json};

use super::split::Batch;
use super::{PENDING, Part, Project, Request, STALENESS, ended};
use crate::gce::api::{ApiError, Instance, Operation, Reason, Reply};
use crate::gce::labels;
use crate::gce::settings::Template;

pub struct Bulk {
    batch: Batch,
    template: String,
    /// Every one of these zones with every one of these types is among the launch's choices.
    zones: Vec<String>,
    machine_types: Vec<String>,
    request: Request,
    /// Those that exist already, and are no longer among the batch's names.
    made: Vec<String>,
    /// Why some names were left out.
    taken: Option<ApiError>,
    /// This is a second request, for those that the first left out without a word.
    is_for_the_rest: bool,
    ended_at: Option<Instant>,
}

impl Bulk {
    pub fn new(project: &Project, batch: Batch, template: &Template, is_flexible: bool) -> Self {
        let (zones, mut machine_types) = grid(&batch.choices);
        machine_types.truncate(if is_flexible { usize::MAX } else { 1 });
        Self {
            request: Request::new(project, &[&batch.key]),
            template: template.path.clone(),
            made: Vec::new(),
            taken: None,
            is_for_the_rest: false,
            ended_at: None,
            batch,
            zones,
            machine_types,
        }
    }

    fn body(&self, project: &Project) -> Value {
        let Batch {
            names, all_or_none, ..
        } = &self.batch;
        let mut body = json!({
            "count": names.len().to_string(),
            "minCount": if *all_or_none { names.len() } else { 1 }.to_string(),
            "perInstanceProperties": Map::from_iter(names.iter().map(|name| (name.clone(), json!({})))),
            "sourceInstanceTemplate": self.template,
            "locationPolicy": self.location_policy(project),
        });
        if let Some(script) = project.settings.newer_script() {
            body["instanceProperties"] =
                json!({"metadata": crate::gce::settings::metadata(script)});
        }
        if self.machine_types.len() > 1 {
            let ranks = self
                .machine_types
                .iter()
                .zip(1u32..)
                .map(|(machine_type, rank)| {
                    (
                        format!("rank-{rank}"),
                        json!({"machineTypes": [machine_type], "rank": rank.to_string()}),
                    )
                });
            body["instanceFlexibilityPolicy"] =
                json!({"instanceSelections": Map::from_iter(ranks)});
        }
        body
    }

    fn location_policy(&self, project: &Project) -> Value {
        let shape = if self.batch.all_or_none {
            "ANY_SINGLE_ZONE"
        } else {
            "ANY"
        };
        let is_ai_zone = |zone: &String| {
            zone.rsplit('-')
                .next()
                .is_some_and(|suffix| suffix.starts_with("ai"))
        };
        // Only the newer `zones` can name one like us-central1-ai1a.
        if self.zones.iter().any(is_ai_zone) {
            let zones = self
                .zones
                .iter()
                .map(|zone| json!({"zone": format!("zones/{zone}")}));
            return json!({"targetShape": shape, "zones": Vec::from_iter(zones)});
        }
        let locations = project
            .settings
            .zones
            .iter()
            .filter(|zone| !is_ai_zone(zone))
            .map(|zone| {
                let preference = if self.zones.contains(zone) {
                    "ALLOW"
                } else {
                    "DENY"
                };
                (format!("zones/{zone}"), json!({"preference": preference}))
            });
        json!({"targetShape": shape, "locations": Map::from_iter(locations)})
    }

    fn end(&self, mut done: Vec<String>, error: Option<&ApiError>) -> Reply<Progress> {
        let was_tried = |choice: &&Choice| {
            self.zones.contains(&choice.zone) && self.machine_types.contains(&choice.machine_type)
        };
        let tried = Vec::from_iter(self.batch.choices.iter().filter(was_tried).cloned());
        done.extend_from_slice(&self.made);
        ended(done, error.or(self.taken.as_ref()), &tried)
    }

    /// Its id depends only on what was given up to get it through.
    fn later_request(&self, project: &Project, form: (usize, bool, bool)) -> Request {
        Request::new(project, &[&self.batch.key, &format!("{form:?}")])
    }

    fn try_again(&mut self, project: &Project) -> Reply<Progress> {
        let form = (
            self.machine_types.len(),
            self.taken.is_some(),
            self.is_for_the_rest,
        );
        (self.request, self.ended_at) = (self.later_request(project, form), None);
        self.step(project, false)
    }

    /// An earlier process may have got a later form through, which is found by sending this one.
    fn is_unsent(&mut self, project: &Project) -> Reply<bool> {
        let types = self.machine_types.len();
        for form in [(types, true, false), (1, true, false), (1, false, false)] {
            let mut later = self.later_request(project, form);
            if !self.request.is_unsent(project)? || !later.is_unsent(project)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// One taken name fails the whole request, and must not keep the others from being made.
    fn leave_out_taken(&mut self, project: &Project, error: ApiError) -> Reply<Progress> {
        let fields = format!("{},labels", Instance::FIELDS);
        let vms: Vec<Instance> = project.in_all_zones("instances", "", &fields)?;
        let vms: HashMap<&str, &Instance> = vms.iter().map(|vm| (&*vm.name, vm)).collect();
        let names = self.batch.names.iter().cloned();
        let (mut own, free): (Vec<_>, Vec<_>) = names.partition(|name| vms.contains_key(&**name));
        let is_any_taken = !own.is_empty();
        own.retain(|name| {
            vms.get(&**name).is_some_and(|vm| {
                labels::read(vm, labels::ID) == project.settings.owner.id && vm.status != "STOPPING"
            })
        });
        if own.len() == self.batch.names.len() {
            return self.end(own, None);
        }
        if free.is_empty() || !is_any_taken || self.batch.all_or_none {
            return self.end(own, Some(&error));
        }
        (self.batch.names, self.taken) = (free, Some(error));
        self.made.extend(own);
        self.try_again(project)
    }

    /// The operation counts the VMs, but does not name them.
    fn sort_out(&mut self, project: &Project, error: Option<ApiError>) -> Reply<Progress> {
        let operation = self.request.operation.clone().unwrap_or_default();
        let count = operation.vms_kept();
        let wanted = self.batch.names.len() as u64;
        // A later request may have had other names, when an earlier process sent it.
        let is_first = self.taken.is_none() && !self.is_for_the_rest;
        if is_first && count == Some(wanted) && error.is_none() {
            return self.end(self.batch.names.clone(), None);
        }
        let mut done = Vec::new();
        if error.is_none() || count > Some(0) && !self.batch.all_or_none {
            let filter = labels::filter(&[(labels::ID, &project.settings.owner.id)]);
            let vms: Vec<Instance> =
                project.in_all_zones("instances", &filter, Instance::FIELDS)?;
            let vms: HashSet<&str> = vms.iter().map(|vm| &*vm.name).collect();
            done.extend(
                self.batch
                    .names
                    .iter()
                    .filter(|name| vms.contains(name.as_str()))
                    .cloned(),
            );
            let waited = self.ended_at.get_or_insert_with(Instant::now).elapsed();
            if (done.len() as u64) < count.unwrap_or(wanted) && waited < STALENESS {
                return PENDING;
            }
        }
        if done.len() as u64 == wanted {
            return self.end(done, None);
        }
        let own = match error.as_ref().map(|error| error.reason) {
            None | Some(Reason::Other) => first_failure(project, &operation)?,
            Some(_) => None,
        };
        let error = own.or(error);
        // Google makes as many as it has room for, and says why only if that is none.
        if error.is_none() && !self.is_for_the_rest && !self.batch.all_or_none {
            let made: HashSet<&String> = done.iter().collect();
            self.batch.names.retain(|name| !made.contains(name));
            self.made.extend(done);
            self.is_for_the_rest = true;
            return self.try_again(project);
        }
        let silent = ApiError::new(
            Reason::Other,
            "Google did not create the VM, and gave no reason",
        );
        self.end(done, Some(&error.unwrap_or(silent)))
    }
}

impl Part for Bulk {
    fn step(&mut self, project: &Project, is_cancelled: bool) -> Reply<Progress> {
        if is_cancelled && self.is_unsent(project)? {
            return self.end(Vec::new(), None);
        }
        let path = project.in_region("instances/bulkInsert");
        let body = self.request.operation.is_none().then(|| self.body(project));
        let Some(ending) = self
            .request
            .step(project, &path, || body.unwrap_or_default())?
        else {
            return PENDING;
        };
        match ending {
            Err(error) if error.reason == Reason::Invalid && self.machine_types.len() > 1 => {
                self.machine_types.truncate(1);
                self.try_again(project)
            }
            Err(error) if error.reason == Reason::Taken && self.taken.is_none() => {
                self.leave_out_taken(project, error)
            }
            ending => self.sort_out(project, ending.err()),
        }
    }
}

/// Each VM has an operation of its own.
fn first_failure(project: &Project, operation: &Operation) -> Reply<Option<ApiError>> {
    let Some(group) = &operation.operation_group_id else {
        return Ok(None);
    };
    let filter = format!("operationGroupId = \"{group}\"");
    let inserts: Vec<Operation> = project.in_all_zones("operations", &filter, Operation::FIELDS)?;
    let failures = inserts
        .iter()
        .filter_map(|insert| insert.error.most_telling());
    Ok(failures.min_by_key(|error| error.reason))
}

/// The zones of the best type, and the types that can be had in all of those.
fn grid(choices: &[Choice]) -> (Vec<String>, Vec<String>) {
    let best = choices.first().map(|choice| &choice.machine_type);
    let of_best = choices
        .iter()
        .filter(|choice| Some(&choice.machine_type) == best);
    let zones: Vec<String> = of_best.map(|choice| choice.zone.clone()).collect();
    let mut machine_types = Vec::new();
    for Choice { machine_type, .. } in choices {
        let is_in = |zone: &String| {
            choices
                .iter()
                .any(|choice| choice.zone == *zone && choice.machine_type == *machine_type)
        };
        if !machine_types.contains(machine_type) && zones.iter().all(is_in) {
            machine_types.push(machine_type.clone());
        }
    }
    (zones, machine_types)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_request_covers_a_choice_that_is_short() {
        let choices = ["a x", "b x", "a y", "a z", "b z", "c z"].map(|pair| Choice {
            zone: pair[..1].into(),
            machine_type: pair[2..].into(),
            spot: false,
        });
        let (zones, machine_types) = grid(&choices);
        assert_eq!(
            (zones.concat(), machine_types.concat()),
            ("ab".into(), "xz".into())
        );
    }
}
