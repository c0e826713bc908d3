//! Reconciles a managed instance group: creates, repairs and deletes members.

use std::collections::{BTreeMap, VecDeque};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Failure, Result};
use super::json::{Json, timestamp};
use super::operations::Work;
use super::vms::{GRACE_MS, Vm};
use super::{Compute, link, lists, rules};
use crate::range;

const ERRORS_KEPT: usize = 200;
const PROBERS: [&str; 2] = ["130.211.0.0/22", "35.191.0.0/16"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub members: BTreeMap<String, Member>,
    pub errors: VecDeque<Value>,
    pub deleting: bool,
    /// When the group is next reconciled.
    due: Option<u64>,
    /// By path, when each resize request is next tried.
    pub queue: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    None,
    Creating,
    Recreating,
    Verifying,
    Deleting,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub action: Action,
    pub template: String,
    /// Chosen at the first attempt, and fixed by the first VM.
    pub zone: Option<String>,
    /// The preserved state in the member's per-instance config.
    pub config: Option<Value>,
    pub applied: bool,
    /// The resize request in which the member waits.
    pub request: Option<String>,
    pub last_failure: Option<Failure>,
    /// The member's current VM is being replaced.
    doomed: bool,
    /// The address of the member's last VM.
    pub(super) address: Value,
    pub(super) disks: Value,
    /// Nothing is tried before then.
    not_before: u64,
}

impl Member {
    pub fn new(template: &str, config: Option<Value>, request: Option<&str>) -> Self {
        Self {
            action: Action::Creating,
            template: template.into(),
            zone: None,
            config,
            applied: false,
            request: request.map(Into::into),
            last_failure: None,
            doomed: false,
            address: Value::Null,
            disks: Value::Null,
            not_before: 0,
        }
    }

    pub fn recreate(&mut self) {
        (self.action, self.doomed) = (Action::Recreating, true);
    }
}

impl Compute {
    pub(super) fn member_path(&self, name: &str, member: &Member) -> String {
        format!(
            "{}/instances/{name}",
            self.settings
                .zone_path(member.zone.as_deref().unwrap_or_default())
        )
    }

    /// Not a stranger's VM of the same name.
    pub(super) fn member_vm(&self, group: &str, path: &str) -> Option<&Vm> {
        self.vms
            .get(path)
            .filter(|vm| vm.group.as_deref() == Some(group))
    }

    pub(super) fn wake_group_of(&mut self, vm: &str) {
        if let Some(group) = self.vms.get(vm).and_then(|vm| vm.group.clone()) {
            self.wake(&group, self.now + self.step_ms());
        }
    }

    fn wake(&mut self, path: &str, at: u64) {
        if let Some(group) = self
            .groups
            .get_mut(path)
            .filter(|group| group.due.is_none_or(|due| at < due))
        {
            group.due = Some(at);
            self.later(at.saturating_sub(self.now).max(1), None, path, Work::Tend);
        }
    }

    pub(super) fn group_changed(&mut self, path: &str) {
        self.summarize(path);
        self.wake(path, self.now + self.step_ms());
    }

    fn summarize(&mut self, path: &str) {
        let members = &self.group(path).members;
        let count = |action| {
            members
                .values()
                .filter(|member| member.action == action)
                .count()
        };
        let actions = json!({"none": count(Action::None), "creating": count(Action::Creating), "recreating": count(Action::Recreating),
            "verifying": count(Action::Verifying), "deleting": count(Action::Deleting)});
        let (size, stable) = (
            members.len() - count(Action::Deleting),
            count(Action::None) == members.len(),
        );
        let configs = members.values().any(|member| member.config.is_some());
        self.edit(path, |group| {
            let stateful = configs || !group["statefulPolicy"].is_null();
            group["status"] =
                json!({"isStable": stable, "stateful": {"hasStatefulConfig": stateful}});
            (group["targetSize"], group["currentActions"]) = (size.into(), actions);
        });
    }

    pub(super) fn reconcile_group(&mut self, path: &str) {
        let now = self.now;
        if self.group(path).due.is_none_or(|due| due > now) {
            return;
        }
        self.group(path).due = None;
        let mut next = self.serve_queue(path);
        let document = self.document(path).clone();
        let mut members = std::mem::take(&mut self.group(path).members);
        let mut loads = BTreeMap::<String, usize>::new();
        for zone in members
            .values()
            .filter(|member| !member.address.is_null())
            .filter_map(|member| member.zone.clone())
        {
            *loads.entry(zone).or_default() += 1;
        }
        let mut choices = BTreeMap::new();
        members.retain(|name, member| {
            if member.request.is_some() {
                return true;
            }
            if member.not_before <= now || member.action == Action::Deleting {
                match self.reconcile_member(path, &document, name, member) {
                    Ok(Step::Leave) => return false,
                    Ok(Step::Wait) => {}
                    Ok(Step::Make) => {
                        let choices = choices.entry(member.template.clone()).or_insert_with(|| {
                            self.group_choices(
                                &document,
                                &self.document(&member.template)["properties"],
                            )
                        });
                        let choices = choices.as_ref().map_err(Clone::clone);
                        if let Err(failure) = choices.and_then(|choices| {
                            self.place_member(path, name, member, choices, &mut loads)
                        }) {
                            self.note_failure(path, name, member, failure);
                        }
                    }
                    Err(failure) => self.note_failure(path, name, member, failure),
                }
            }
            next.extend(Some(member.not_before).filter(|at| *at > now));
            true
        });
        let group = self.group(path);
        group.members = members;
        if group.deleting && group.members.is_empty() {
            self.groups.remove(path);
            self.busy.remove(path);
            self.documents
                .retain(|other, _| other != path && link::parent(link::parent(other)) != path);
            return;
        }
        self.summarize(path);
        if let Some(at) = next.into_iter().min() {
            self.wake(path, at);
        }
    }

    fn note_failure(&mut self, path: &str, name: &str, member: &mut Member, failure: Failure) {
        let error = json!({"timestamp": timestamp(self.now), "error": {"code": failure.entry()["code"], "message": failure.message},
            "instanceActionDetails": {"action": member.action, "instance": link::url(&self.member_path(name, member))}});
        let errors = &mut self.group(path).errors;
        if errors.len() == ERRORS_KEPT {
            errors.pop_front();
        }
        errors.push_back(error);
        member.last_failure = Some(failure);
        member.not_before = self.now + self.settings.repair_ms.max(1);
    }

    fn reconcile_member(
        &mut self,
        path: &str,
        group: &Value,
        name: &str,
        member: &mut Member,
    ) -> Result<Step> {
        let vm_path = self.member_path(name, member);
        let vm = self
            .member_vm(path, &vm_path)
            .map(|vm| (vm.deleting, vm.booted_at));
        let lifecycle = &group["instanceLifecyclePolicy"];
        let repairs = lifecycle["defaultActionOnFailure"] == "REPAIR";
        let Some((deleting, booted_at)) = vm else {
            member.doomed = false;
            return Ok(match member.action {
                Action::Creating | Action::Recreating => Step::Make,
                Action::None | Action::Verifying if repairs => self.repair(group, member),
                _ => {
                    self.drop_preserved_disks(group, member);
                    Step::Leave
                }
            });
        };
        if member.action == Action::Deleting || member.doomed {
            if !deleting && self.faults.deletes_fail(self.now) {
                return Err(Failure::internal());
            }
            self.shut_down(&vm_path, true, GRACE_MS);
            return Ok(Step::Wait);
        }
        match self.status(&vm_path) {
            "TERMINATED" if repairs => return Ok(self.repair(group, member)),
            "TERMINATED" => member.action = Action::None,
            "RUNNING" => {
                member.last_failure = None;
                let Some(since) = self.silent_since(path, &vm_path) else {
                    member.action = Action::None;
                    return Ok(Step::Wait);
                };
                if member.action != Action::None {
                    member.action = Action::Verifying;
                }
                let policy = &group["autoHealingPolicies"][0];
                let check = self.document(link::stored(&policy["healthCheck"]));
                let number = |value: &Value| value.number().unwrap_or(0) as u64;
                let mut deadline = since
                    + 1000
                        * number(&check["checkIntervalSec"])
                        * number(&check["unhealthyThreshold"]);
                // The initial delay ends once the member has been healthy.
                if member.action == Action::Verifying {
                    deadline = deadline.max(booted_at + 1000 * number(&policy["initialDelaySec"]));
                }
                let heals = match lifecycle["onFailedHealthCheck"].text() {
                    "" | "DEFAULT_ACTION" => repairs,
                    other => other == "REPAIR",
                };
                match (heals, deadline <= self.now) {
                    (true, true) => return Ok(self.repair(group, member)),
                    (true, false) => self.wake(path, deadline),
                    (false, _) => {}
                }
            }
            _ => {}
        }
        Ok(Step::Wait)
    }

    fn repair(&self, group: &Value, member: &mut Member) -> Step {
        member.recreate();
        member.not_before = self.now + self.settings.repair_ms.max(1);
        if group["instanceLifecyclePolicy"]["forceUpdateOnRepair"] == "YES" {
            member.template = link::stored(&group["instanceTemplate"]).into();
        }
        Step::Wait
    }

    /// The port that a group's health check probes.
    pub(super) fn probed_port(&self, group: &str) -> Option<u16> {
        let check = self.document(group)["autoHealingPolicies"][0].get("healthCheck")?;
        let port = &rules::probe(self.document(link::stored(check)))["port"];
        Some(port.number().unwrap_or(80) as u16)
    }

    /// Since when a member has failed the health check. A closed firewall fails every check.
    pub(super) fn silent_since(&self, group: &str, path: &str) -> Option<u64> {
        let (port, vm, document) = (
            self.probed_port(group)?,
            self.vms.get(path)?,
            self.document(path),
        );
        let network = &document["networkInterfaces"][0]["network"];
        let opens = |rule: &Value, prober: &Ipv4Net| {
            let (tags, mut sources) = (
                rule["targetTags"].items(),
                rule["sourceRanges"].items().iter(),
            );
            let has_port = |allowed: &Value| {
                let listed = allowed["ports"].items();
                ["tcp", "all", "6"].contains(&allowed["IPProtocol"].text().to_lowercase().as_str())
                    && (listed.is_empty()
                        || listed
                            .iter()
                            .filter_map(|p| rules::ports(p.text()))
                            .any(|p| p.contains(&port)))
            };
            rule["network"] == *network
                && rule["disabled"] != true
                && (tags.is_empty()
                    || tags
                        .iter()
                        .any(|tag| document["tags"]["items"].items().contains(tag)))
                && sources.any(|source| {
                    range::parse(source.text()).is_some_and(|source| source.contains(prober))
                })
                && rule["allowed"].items().iter().any(has_port)
        };
        let firewalls = format!("{}/firewalls", link::scope(link::stored(network)));
        let mut probers = PROBERS.into_iter().filter_map(range::parse);
        let open = probers.all(|prober| {
            lists::within(&self.documents, &firewalls).any(|(_, rule)| opens(rule, &prober))
        });
        // A pre-existing network is assumed to admit health checks.
        match open || self.existing.contains(link::stored(network)) {
            true => vm.silent_since.map(|since| since.max(vm.booted_at)),
            false => Some(vm.booted_at),
        }
    }
}

enum Step {
    Wait,
    Make,
    Leave,
}
