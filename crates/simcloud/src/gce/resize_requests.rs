//! Flex-start resize requests, whose members wait in a queue and are then created together.

use serde_json::{Value, json};

use super::api::Call;
use super::capacity::is_spot;
use super::error::{Failure, Kind, Result, require};
use super::group_rules::MAX_GROUP_SIZE;
use super::json::Json;
use super::operations::Work;
use super::properties::check_flex_duration;
use super::{Compute, link};

impl Compute {
    pub(super) fn resize_request_call(&mut self, call: &Call) -> Result<Value> {
        let (action, path) = match call.method.parts().1 {
            "insert" => return self.queue_request(call),
            "cancel" => ("cancel", link::parent(&call.path)),
            _ => ("delete", call.path.as_str()),
        };
        let active = self.ready(path)?["state"] == "ACCEPTED";
        if action == "delete" {
            require(
                !active,
                "A resize request can be deleted only once it is no longer active.",
            )?;
            return self.delete(call);
        }
        require(
            active,
            "A resize request can be cancelled only while it is ACCEPTED.",
        )?;
        self.end_request(path, "CANCELLED");
        Ok(self.begin(call, path, Work::Nothing))
    }

    fn queue_request(&mut self, call: &Call) -> Result<Value> {
        let (group_path, body) = (link::parent(&call.path), &call.body);
        let group = self.ready(group_path)?;
        let path = self.new_resource_path(call)?;
        let properties = &self.document(link::stored(&group["instanceTemplate"]))["properties"];
        require(
            group["distributionPolicy"]["targetShape"] == "ANY_SINGLE_ZONE",
            "A resize request needs the shape ANY_SINGLE_ZONE.",
        )?;
        let repairs = group["instanceLifecyclePolicy"]["defaultActionOnFailure"] == "REPAIR";
        require(
            !repairs,
            "A resize request needs defaultActionOnFailure DO_NOTHING.",
        )?;
        require(
            !is_spot(properties),
            "A resize request can't make Spot VMs.",
        )?;
        let limit = &properties["scheduling"]["maxRunDuration"];
        let duration = body.get("requestedRunDuration").unwrap_or(limit);
        if properties["scheduling"]["provisioningModel"] != "RESERVATION_BOUND" {
            check_flex_duration(duration)?;
            require(
                properties["reservationAffinity"]["consumeReservationType"] == "NO_RESERVATION",
                "A resize request needs NO_RESERVATION.",
            )?;
        }
        let named = body["instances"].items();
        match body["resizeBy"].number() {
            None => match self.add_named(group_path, named, Some(&path)) {
                Err(late) if late.kind == Kind::MemberExists => {
                    return Ok(self.begin(call, &path, Work::Fail(late)));
                }
                other => other?,
            },
            Some(count @ 1..=1000)
                if named.is_empty()
                    && self.group(group_path).members.len() + count as usize <= MAX_GROUP_SIZE =>
            {
                self.add_unnamed(group_path, count as usize, Some(&path));
            }
            Some(count) => {
                return Err(Failure::field(
                    "resource.resizeBy",
                    count,
                    "Must be from 1 to 1000, fit the group, and not go with instances.",
                ));
            }
        }
        let mut request = body.clone();
        request["state"] = "ACCEPTED".into();
        self.store(&path, request);
        let due = self.now + self.step_ms() + self.settings.queue_ms;
        self.group(group_path).queue.insert(path.clone(), due);
        self.group_changed(group_path);
        Ok(self.begin(call, &path, Work::Nothing))
    }

    fn end_request(&mut self, path: &str, state: &str) {
        let group_path = link::parent(link::parent(path));
        self.edit(path, |request| request["state"] = state.into());
        let group = self.group(group_path);
        group.queue.remove(path);
        group
            .members
            .retain(|_, member| member.request.as_deref() != Some(path));
        self.group_changed(group_path);
    }

    /// Returns when the requests that still wait are next tried.
    pub(super) fn serve_queue(&mut self, group: &str) -> Vec<u64> {
        let now = self.now;
        for (path, _) in self
            .group(group)
            .queue
            .clone()
            .into_iter()
            .filter(|(_, due)| *due <= now)
        {
            match self.grant(group, &path) {
                Ok(()) => self.end_request(&path, "SUCCEEDED"),
                Err(failure) if matches!(failure.kind, Kind::Stockout | Kind::Quota) => {
                    self.edit(&path, |request| {
                        request["status"]["lastAttempt"]["error"]["errors"] =
                            json!([failure.entry()])
                    });
                    let again = now + self.settings.repair_ms.max(1);
                    self.group(group).queue.insert(path, again);
                }
                Err(failure) => {
                    self.edit(&path, |request| {
                        request["status"]["error"]["errors"] = json!([failure.entry()])
                    });
                    self.end_request(&path, "FAILED");
                }
            }
        }
        self.group(group).queue.values().copied().collect()
    }

    fn grant(&mut self, group: &str, path: &str) -> Result<()> {
        let document = self.document(group);
        let mut properties =
            self.document(link::stored(&document["instanceTemplate"]))["properties"].clone();
        if let Some(duration) = self.document(path).get("requestedRunDuration") {
            properties["scheduling"]["maxRunDuration"] = duration.clone();
            properties["scheduling"]["instanceTerminationAction"] = "DELETE".into();
        }
        let mut choices = self.group_choices(document, &properties)?;
        let mut members = std::mem::take(&mut self.group(group).members);
        if let Some(zone) = members.values().find_map(|member| member.zone.clone()) {
            choices.zones.retain(|(other, _)| *other == zone);
        }
        let mut waiting: Vec<_> = members
            .iter_mut()
            .filter(|(_, member)| member.request.as_deref() == Some(path))
            .collect();
        let (ways, shortage) = choices.place(&self.ledger, waiting.len());
        let outcome = shortage.map_or(Ok(()), Err).and_then(|()| {
            waiting
                .iter_mut()
                .zip(ways)
                .try_for_each(|((name, member), way)| {
                    let (demand, properties) = &choices.ways[way];
                    self.make_member(group, name, member, demand, properties)
                })
        });
        for (_, member) in waiting
            .into_iter()
            .filter(|(_, member)| member.zone.is_some())
        {
            member.request = None;
            if outcome.is_err() {
                member.action = super::healing::Action::Deleting;
            }
        }
        self.group(group).members = members;
        outcome
    }
}
