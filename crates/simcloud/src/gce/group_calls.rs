//! The methods of regional managed instance groups. They record the target, which `healing` then reaches.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::api::Call;
use super::error::{Failure, Kind, Result, require};
use super::group_rules::{MAX_GROUP_SIZE, check_stateful, is_flexible};
use super::healing::{Action, Group, Member};
use super::json::{Json, merge};
use super::operations::Work;
use super::{Compute, link, lists};

const PER_REQUEST: usize = 1000;

impl Compute {
    pub(super) fn group_call(&mut self, call: &Call) -> Result<Value> {
        let (action, body) = (call.method.parts().1, &call.body);
        let path = match action {
            "insert" => return self.insert_group(call),
            "delete" | "patch" => &call.path,
            _ => link::parent(&call.path),
        };
        self.find(path)?;
        if !call.method.changes() {
            return self.list_in_group(call, path);
        }
        let document = self.ready(path)?.clone();
        let outcome = match action {
            "delete" => return self.delete_group(call),
            "patch" | "setInstanceTemplate" => self.patch_group(path, &document, body),
            "createInstances" => {
                check_stateful(&document)?;
                self.add_named(path, body["instances"].items(), None)
            }
            "resize" => {
                let size = call
                    .parameter("size")
                    .parse()
                    .ok()
                    .filter(|size| *size <= MAX_GROUP_SIZE);
                self.resize(
                    path,
                    size.ok_or_else(|| {
                        Failure::field("size", call.parameter("size"), "Must be from 0 to 2000.")
                    })?,
                );
                Ok(())
            }
            "updatePerInstanceConfigs" | "patchPerInstanceConfigs" | "deletePerInstanceConfigs" => {
                check_stateful(&document).and_then(|()| self.change_configs(action, path, body))
            }
            _ => self.act_on_members(action, path, body),
        };
        let work = match outcome {
            Ok(()) => Work::Nothing,
            Err(late) if late.kind == Kind::MemberExists => Work::Fail(late),
            Err(failure) => return Err(failure),
        };
        self.group_changed(path);
        Ok(self.begin(call, path, work))
    }

    pub(super) fn group(&mut self, path: &str) -> &mut Group {
        self.next();
        self.groups.entry(path.into()).or_default()
    }

    fn insert_group(&mut self, call: &Call) -> Result<Value> {
        let (path, mut group) = (self.new_resource_path(call)?, call.body.clone());
        self.check_group(&mut group)?;
        let size = group["targetSize"].number().unwrap_or(0) as usize;
        group["fingerprint"] = self.new_fingerprint().into();
        group["instanceGroup"] =
            link::url(&path.replace("/instanceGroupManagers/", "/instanceGroups/")).into();
        self.store(&path, group);
        self.busy.insert(path.clone());
        self.resize(&path, size);
        self.group_changed(&path);
        Ok(self.begin(call, &path, Work::Ready))
    }

    fn delete_group(&mut self, call: &Call) -> Result<Value> {
        let path = &call.path;
        let queued = lists::within(&self.documents, &format!("{path}/resizeRequests"))
            .find(|(_, request)| request["state"] == "ACCEPTED");
        if let Some((request, _)) = queued {
            return Err(Failure::in_use(path, request));
        }
        self.busy.insert(path.clone());
        self.group(path).deleting = true;
        self.resize(path, 0);
        self.group_changed(path);
        Ok(self.begin(call, path, Work::AwaitGone))
    }

    fn patch_group(&mut self, path: &str, old: &Value, patch: &Value) -> Result<()> {
        if !patch["fingerprint"].is_null() && patch["fingerprint"] != old["fingerprint"] {
            return Err(Failure::stale());
        }
        let mut new = old.clone();
        if !patch["versions"].is_null() {
            new.drop_field("instanceTemplate");
        }
        merge(&mut new, patch);
        self.check_group(&mut new)?;
        let subnetwork = |group: &Value| {
            &self.document(link::stored(&group["instanceTemplate"]))["properties"]["networkInterfaces"]
                [0]["subnetwork"]
        };
        require(
            subnetwork(old) == subnetwork(&new),
            "A group's next template must have the same subnetwork.",
        )?;
        let same = old["name"] == new["name"]
            && old["distributionPolicy"]["zones"] == new["distributionPolicy"]["zones"];
        require(same, "A group's name and zones can't be changed.")?;
        if old["status"]["stateful"]["hasStatefulConfig"] == true {
            check_stateful(&new)?;
        }
        new["fingerprint"] = self.new_fingerprint().into();
        self.documents.insert(path.into(), new);
        if let Some(size) = patch["targetSize"].number() {
            self.resize(path, size as usize);
        }
        Ok(())
    }

    /// Adds members that the caller names, now or for a resize request.
    pub(super) fn add_named(
        &mut self,
        path: &str,
        configs: &[Value],
        request: Option<&str>,
    ) -> Result<()> {
        let refused = self.settings.doubts.no_flexibility_with_named_members
            && is_flexible(self.document(path));
        require(
            !refused,
            "A group with an instance flexibility policy can't have per-instance configs.",
        )?;
        require(
            (1..=PER_REQUEST).contains(&configs.len()),
            "A request names 1 to 1000 instances.",
        )?;
        require(
            self.group(path).members.len() + configs.len() <= MAX_GROUP_SIZE,
            "A regional group holds at most 2000 instances.",
        )?;
        let template = link::stored(&self.document(path)["instanceTemplate"]).to_owned();
        let mut new = BTreeMap::new();
        for config in configs {
            let name = config["name"].text();
            let member = Member::new(&template, Some(self.check_config(config)?), request);
            require(
                new.insert(name.to_owned(), member).is_none(),
                "A name is given twice.",
            )?;
            if self.group(path).members.contains_key(name) {
                return Err(Kind::MemberExists.because(format!(
                    "The instance '{name}' is already a member of '{path}'."
                )));
            }
        }
        self.group(path).members.extend(new);
        Ok(())
    }

    pub(super) fn add_unnamed(&mut self, path: &str, count: usize, request: Option<&str>) {
        let group = self.document(path).clone();
        for _ in 0..count {
            let suffix = self.next().wrapping_mul(40503) & 0xffff;
            let name = format!("{}-{suffix:04x}", group["baseInstanceName"].text());
            let member = Member::new(link::stored(&group["instanceTemplate"]), None, request);
            self.group(path).members.entry(name).or_insert(member);
        }
    }

    fn resize(&mut self, path: &str, size: usize) {
        let members = self.group(path).members.values_mut();
        let mut staying: Vec<_> = members
            .filter(|member| member.action != Action::Deleting)
            .collect();
        let lacking = size.saturating_sub(staying.len());
        staying
            .iter_mut()
            .skip(size)
            .for_each(|member| member.action = Action::Deleting);
        self.add_unnamed(path, lacking, None);
    }

    fn change_configs(&mut self, action: &str, path: &str, body: &Value) -> Result<()> {
        let mut changes = Vec::new();
        for config in body["perInstanceConfigs"].items() {
            changes.push((config["name"].text(), Some(self.check_config(config)?)));
        }
        changes.extend(body["names"].items().iter().map(|name| (name.text(), None)));
        let members = &mut self.group(path).members;
        if let Some((name, _)) = changes
            .iter()
            .find(|(name, _)| !members.contains_key(*name))
        {
            return Err(Failure::field(
                "name",
                name,
                "It is not a member of the group.",
            ));
        }
        for (name, state) in changes {
            let Some(member) = members.get_mut(name) else {
                continue;
            };
            match (&mut member.config, state) {
                (Some(old), Some(patch)) if action.starts_with("patch") => merge(old, &patch),
                (config, state) => *config = state,
            }
            member.applied = false;
        }
        Ok(())
    }

    fn act_on_members(&mut self, action: &str, path: &str, body: &Value) -> Result<()> {
        let links = body["instances"].items();
        let all = body["allInstances"] == true;
        require(
            all || (1..=PER_REQUEST).contains(&links.len()),
            "A request names 1 to 1000 instances.",
        )?;
        let mut names = BTreeSet::new();
        for link in links {
            let vm = self.path_of("instances", link, "instances")?;
            let member = self.group(path).members.get(link::name(&vm));
            let here = |member: &&Member| {
                member
                    .zone
                    .as_ref()
                    .is_none_or(|zone| zone == link::place(&vm))
            };
            match member
                .filter(here)
                .filter(|member| member.action != Action::Deleting)
            {
                Some(member) if member.request.is_none() => {
                    names.insert(link::name(&vm).to_owned());
                }
                Some(_) => {
                    return Err(Failure::field(
                        "instances",
                        &vm,
                        "It is waiting in a resize request. Cancel that.",
                    ));
                }
                None if body["skipInstancesOnValidationError"] == true => {}
                None => {
                    return Err(Failure::field(
                        "instances",
                        &vm,
                        "It is not a member of the group, or is being deleted.",
                    ));
                }
            }
        }
        let template = link::stored(&self.document(path)["instanceTemplate"]).to_owned();
        let mut group = std::mem::take(self.group(path));
        for (name, member) in group
            .members
            .iter_mut()
            .filter(|(name, _)| all || names.contains(*name))
        {
            let replaced = member.template != template
                || ["REPLACE", "RESTART"].contains(&body["minimalAction"].text());
            match action {
                "deleteInstances" => member.action = Action::Deleting,
                "abandonInstances" => {
                    self.with_vm(&self.member_path(name, member), |vm| vm.group = None)
                }
                "applyUpdatesToInstances" if !replaced => self.refresh_member(name, member),
                _ if member.action == Action::Deleting => {}
                _ => {
                    member.template = template.clone();
                    member.recreate();
                }
            }
        }
        group
            .members
            .retain(|name, _| action != "abandonInstances" || !names.contains(name));
        *self.group(path) = group;
        Ok(())
    }

    fn list_in_group(&self, call: &Call, path: &str) -> Result<Value> {
        let group = self.groups.get(path).ok_or_else(Failure::internal)?;
        match call.method.parts().1 {
            "listErrors" => {
                let numbered = group.errors.iter().rev().enumerate();
                self.page_of(
                    call,
                    "items",
                    &numbered
                        .map(|(n, error)| (format!("{n:06}"), error.clone()))
                        .collect(),
                )
            }
            "listPerInstanceConfigs" => {
                let config = |(name, member): (&String, &Member)| {
                    let status = match (member.action, member.applied) {
                        (Action::Deleting, _) => "DELETING",
                        (Action::Creating | Action::Recreating, _) => "APPLYING",
                        (_, true) => "EFFECTIVE",
                        (_, false) => "UNAPPLIED",
                    };
                    Some((
                        name.clone(),
                        json!({"name": name, "preservedState": member.config.as_ref()?, "status": status}),
                    ))
                };
                self.page_of(
                    call,
                    "items",
                    &group.members.iter().filter_map(config).collect(),
                )
            }
            _ => {
                let members = match self.faults.stale(self.now) {
                    Some(old) => lists::within(old, &format!("{path}/members"))
                        .map(|(k, v)| (k.into(), v.clone()))
                        .collect(),
                    None => self.managed_instances(path),
                };
                if self.document(path)["listManagedInstancesResults"] == "PAGINATED" {
                    return self.page_of(call, "managedInstances", &members);
                }
                Ok(json!({"managedInstances": members.into_values().collect::<Value>()}))
            }
        }
    }

    /// By `GROUP/members/NAME`.
    pub(super) fn managed_instances(&self, path: &str) -> BTreeMap<String, Value> {
        let group = self.document(path);
        let describe = |(name, member): (&String, &Member)| {
            let vm_path = self.member_path(name, member);
            let vm = self
                .member_vm(path, &vm_path)
                .map_or(&Value::Null, |_| self.document(&vm_path));
            let mut shown = json!({"name": name, "currentAction": member.action, "id": vm["id"], "instanceStatus": vm["status"],
                "instance": member.zone.as_ref().map(|_| link::url(&vm_path)),
                "targetStatus": if member.action == Action::Deleting { "DELETED" } else { "RUNNING" },
                "version": {"instanceTemplate": link::url(&member.template)}, "preservedStateFromConfig": member.config});
            if let Some(failure) = &member.last_failure {
                shown["lastAttempt"]["errors"]["errors"] = json!([failure.entry()]);
            }
            if is_flexible(group) && !vm.is_null() {
                shown["propertiesFromFlexibilityPolicy"]["machineType"] =
                    link::name(vm["machineType"].text()).into();
            }
            if let Some(check) = group["autoHealingPolicies"][0]
                .get("healthCheck")
                .filter(|_| !vm.is_null())
            {
                let state = match self.silent_since(path, &vm_path) {
                    _ if vm["status"] != "RUNNING" => "UNKNOWN",
                    Some(_) => "TIMEOUT",
                    None => "HEALTHY",
                };
                shown["instanceHealth"] =
                    json!([{"healthCheck": check, "detailedHealthState": state}]);
            }
            (format!("{path}/members/{name}"), shown)
        };
        self.groups
            .get(path)
            .into_iter()
            .flat_map(|group| &group.members)
            .map(describe)
            .collect()
    }
}
