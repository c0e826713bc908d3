//! Validates managed instance groups and per-instance configs.

use serde_json::{Value, json};

use super::bulk::Choices;
use super::capacity::is_spot;
use super::error::{Result, require};
use super::json::Json;
use super::properties::check_metadata;
use super::{Compute, link};

pub const MAX_GROUP_SIZE: usize = 2000;

pub fn is_flexible(group: &Value) -> bool {
    group["instanceFlexibilityPolicy"]["instanceSelections"]
        .entries()
        .next()
        .is_some()
}

pub fn check_stateful(group: &Value) -> Result<()> {
    let policy = &group["updatePolicy"];
    require(
        policy["instanceRedistributionType"] == "NONE",
        "A stateful group needs instanceRedistributionType NONE.",
    )?;
    let renames = policy["type"] == "PROACTIVE" && policy["replacementMethod"] != "RECREATE";
    require(
        !renames,
        "A stateful group needs the replacement method RECREATE.",
    )
}

impl Compute {
    /// Also spells links out and fills in defaults.
    pub(super) fn check_group(&self, group: &mut Value) -> Result<()> {
        require(
            group["versions"].items().len() <= 1,
            "simcloud serves groups of one version.",
        )?;
        group.default_to(
            "instanceTemplate",
            group["versions"][0]["instanceTemplate"].clone(),
        );
        let template = self.depend(group, "instanceTemplate", "instanceTemplates")?;
        group["versions"] = json!([{"instanceTemplate": group["instanceTemplate"], "name": group["versions"][0]["name"]}]);
        group.default_to("baseInstanceName", group["name"].clone());
        let base = group["baseInstanceName"].text();
        require(
            base.len() <= 58,
            "baseInstanceName has at most 58 characters.",
        )?;
        link::check_name("resource.baseInstanceName", &format!("{base}-abcd"))?;
        let size = group["targetSize"]
            .number()
            .and_then(|size| usize::try_from(size).ok());
        require(
            size.is_some_and(|size| size <= MAX_GROUP_SIZE),
            "targetSize is required, and from 0 to 2000.",
        )?;
        group.default_to("listManagedInstancesResults", "PAGELESS");
        group["instanceLifecyclePolicy"].default_to("defaultActionOnFailure", "REPAIR");
        for (key, default) in [
            ("type", "OPPORTUNISTIC"),
            ("instanceRedistributionType", "PROACTIVE"),
            ("replacementMethod", "SUBSTITUTE"),
        ] {
            group["updatePolicy"].default_to(key, default);
        }
        let spread = &mut group["distributionPolicy"];
        spread.default_to("targetShape", "EVEN");
        spread.default_to(
            "zones",
            self.settings
                .zones
                .iter()
                .map(|zone| json!({"zone": format!("zones/{zone}")}))
                .collect::<Value>(),
        );
        require(!spread["zones"].items().is_empty(), "A group needs a zone.")?;
        for zone in spread.each_mut("zones") {
            zone["zone"] =
                link::url(&self.settings.zone_path(&self.zone_in(&zone["zone"])?)).into();
        }
        let even = spread["targetShape"] == "EVEN";
        let update = &group["updatePolicy"];
        require(
            even || update["instanceRedistributionType"] == "NONE",
            "Only the shape EVEN can redistribute proactively.",
        )?;
        let surge = update["maxSurge"]["fixed"]
            .number()
            .or(update["maxSurge"]["percent"].number());
        require(
            update["replacementMethod"] != "RECREATE" || surge.unwrap_or(0) == 0,
            "The replacement method RECREATE allows no surge.",
        )?;
        let zones = group["distributionPolicy"]["zones"].items().len() as i64;
        for key in ["maxSurge", "maxUnavailable"] {
            let fixed = update[key]["fixed"].number().unwrap_or(0);
            require(
                fixed == 0 || fixed >= zones,
                &format!("A fixed {key} is 0 or at least the number of zones."),
            )?;
        }
        require(
            !(even && is_flexible(group)),
            "A flexibility policy can't go with the shape EVEN.",
        )?;
        require(
            group["autoHealingPolicies"].items().len() <= 1,
            "A group has at most one autohealing policy.",
        )?;
        for policy in group.each_mut("autoHealingPolicies") {
            self.depend(policy, "healthCheck", "healthChecks")?;
            require(
                matches!(policy["initialDelaySec"].number(), None | Some(0..=3600)),
                "initialDelaySec is from 0 to 3600.",
            )?;
        }
        if !group["resourcePolicies"]["workloadPolicy"].is_null() {
            let policy = self.depend(
                &mut group["resourcePolicies"],
                "workloadPolicy",
                "resourcePolicies",
            )?;
            require(
                !self.document(&policy)["workloadPolicy"].is_null(),
                "That resource policy is not a workload policy.",
            )?;
        }
        self.check_template_for(group, &self.document(&template)["properties"])
    }

    fn check_template_for(&self, group: &Value, properties: &Value) -> Result<()> {
        let deleted = is_spot(properties)
            && properties["scheduling"]["instanceTerminationAction"] == "DELETE";
        require(
            !deleted || self.settings.doubts.groups_take_deleted_spot,
            "A group's Spot VMs need the termination action STOP.",
        )?;
        let repairs = group["instanceLifecyclePolicy"]["defaultActionOnFailure"] == "REPAIR";
        let flex = properties["scheduling"]["provisioningModel"] == "FLEX_START";
        require(
            !(flex && repairs),
            "A group of flex-start VMs needs defaultActionOnFailure DO_NOTHING.",
        )?;
        require(
            properties["networkInterfaces"][0]["networkIP"].is_null(),
            "A group's template can't have a fixed address.",
        )?;
        for (device, _) in group["statefulPolicy"]["preservedState"]["disks"].entries() {
            check_stateful(group)?;
            let known = properties["disks"]
                .items()
                .iter()
                .any(|disk| disk["deviceName"] == **device);
            require(
                known,
                &format!("The template has no disk with the device name '{device}'."),
            )?;
        }
        self.group_choices(group, properties)?;
        let gpus = !properties["guestAccelerators"].items().is_empty();
        require(
            !(gpus && is_flexible(group)),
            "A flexibility policy can't go with attached GPUs.",
        )
    }

    pub(super) fn group_choices(&self, group: &Value, properties: &Value) -> Result<Choices> {
        let spread = &group["distributionPolicy"];
        let zones = spread["zones"]
            .items()
            .iter()
            .map(|zone| (link::name(zone["zone"].text()).to_owned(), usize::MAX));
        self.choices(
            properties,
            &group["instanceFlexibilityPolicy"],
            zones.collect(),
            spread["targetShape"].text(),
        )
    }

    /// Checks a `PerInstanceConfig`, and returns the preserved state with full links.
    pub(super) fn check_config(&self, config: &Value) -> Result<Value> {
        link::check_name("instances.name", config["name"].text())?;
        let mut state = config
            .get("preservedState")
            .cloned()
            .unwrap_or_else(|| json!({}));
        let items: Vec<Value> = state["metadata"]
            .entries()
            .map(|(key, value)| json!({"key": key, "value": value}))
            .collect();
        check_metadata(&json!({"items": items}))?;
        let disks = state.get_mut("disks").and_then(Value::as_object_mut);
        for (device, disk) in disks.into_iter().flatten() {
            link::check_name("preservedState.disks", device)?;
            self.depend(disk, "source", "disks")?;
        }
        Ok(state)
    }
}
