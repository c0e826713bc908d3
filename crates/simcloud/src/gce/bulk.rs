//! `bulkInsert`: many VMs in one call, of which some may be made, or made and taken back.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::Call;
use super::capacity::{Demand, Ledger};
use super::error::{Failure, Kind, Result, require};
use super::json::Json;
use super::operations::{Progress, Work};
use super::vm_calls::check_hostname;
use super::{Compute, link};

const MAX_BULK_COUNT: i64 = 5000;
const AT_ONCE: usize = 10;

/// The ways to make a VM, best first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Choices {
    /// With the properties that each needs.
    pub ways: Vec<(Demand, Value)>,
    /// With the most that each may get.
    pub zones: Vec<(String, usize)>,
    pub shape: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Batch {
    /// With their host names.
    names: Vec<(String, Value)>,
    least: usize,
    choices: Choices,
    /// Paths and ids, once they have been made.
    made: Option<Vec<(String, Value)>>,
    shortage: Option<Failure>,
}

impl Choices {
    /// The index of a way for each of `count` VMs, or for fewer and why.
    pub fn place(&self, ledger: &Ledger, count: usize) -> (Vec<usize>, Option<Failure>) {
        if self.shape != "ANY_SINGLE_ZONE" {
            return self.spread(ledger.clone(), &self.zones, count);
        }
        let tries = self
            .zones
            .chunks(1)
            .map(|zone| self.spread(ledger.clone(), zone, count));
        // The most VMs, and then the best ranks.
        let best = tries.min_by_key(|(ways, _)| (count - ways.len(), ways.last().copied()));
        best.unwrap_or_default()
    }

    fn spread(
        &self,
        mut ledger: Ledger,
        zones: &[(String, usize)],
        count: usize,
    ) -> (Vec<usize>, Option<Failure>) {
        let (mut placed, mut used) = (Vec::new(), vec![0; zones.len()]);
        let zone_of = |demand: &Demand| zones.iter().position(|(zone, _)| *zone == demand.zone);
        let ways = self.ways.iter().enumerate();
        let mut open: Vec<(usize, usize)> = ways
            .filter_map(|(way, (demand, _))| Some((way, zone_of(demand)?)))
            .collect();
        let mut shortage = Kind::Stockout.because("The allowed zones can't hold that many VMs.");
        while placed.len() < count {
            open.retain(|(_, zone)| used[*zone] < zones[*zone].1);
            let load = |at: &usize| {
                if self.shape == "ANY" {
                    0
                } else {
                    used[open[*at].1]
                }
            };
            let Some(at) = (0..open.len()).min_by_key(load) else {
                return (placed, Some(shortage));
            };
            let (way, zone) = open[at];
            match ledger.take(&self.ways[way].0) {
                Ok(()) => {
                    placed.push(way);
                    used[zone] += 1;
                }
                Err(failure) => {
                    shortage = failure;
                    open.remove(at);
                }
            }
        }
        (placed, None)
    }
}

impl Compute {
    /// `flexibility` is a policy, or null.
    pub(super) fn choices(
        &self,
        properties: &Value,
        flexibility: &Value,
        zones: Vec<(String, usize)>,
        shape: &str,
    ) -> Result<Choices> {
        let mut selections: Vec<Value> = flexibility["instanceSelections"]
            .entries()
            .map(|(_, s)| s.clone())
            .collect();
        selections.sort_by_key(|selection| selection["rank"].number().unwrap_or(0));
        if selections.is_empty() {
            selections.push(json!({"machineTypes": [properties["machineType"]]}));
        }
        let (mut ways, mut missing) = (Vec::new(), None);
        for selection in &selections {
            require(
                !selection["machineTypes"].items().is_empty(),
                "An instance selection needs a machine type.",
            )?;
            let mut properties = properties.clone();
            if !selection["disks"].items().is_empty() {
                self.check_disks(selection["disks"].items())?;
                properties["disks"] = selection["disks"].clone();
            }
            for machine_type in selection["machineTypes"].items() {
                for (zone, _) in &zones {
                    match self.demand(&properties, zone, machine_type.text()) {
                        Ok(demand) => ways.push((demand, properties.clone())),
                        // A reservation is in only some of the zones.
                        Err(failure) if failure.kind == Kind::NotFound => missing = Some(failure),
                        Err(failure) => return Err(failure),
                    }
                }
            }
        }
        match missing {
            Some(failure) if ways.is_empty() => Err(failure),
            _ => Ok(Choices {
                ways,
                zones,
                shape: shape.into(),
            }),
        }
    }

    /// The name of the zone in a link.
    pub(super) fn zone_in(&self, link: &Value) -> Result<String> {
        let zone = link::name(&self.path_of("zone", link, "zones")?).to_owned();
        let known = self.settings.zones.contains(&zone);
        known
            .then_some(zone)
            .ok_or_else(|| Failure::field("zone", link.text(), "It is not a zone of the region."))
    }

    fn bulk_zones(&self, policy: &Value) -> Result<Vec<(String, usize)>> {
        let most = |rule: &Value| {
            rule["maxCount"]
                .number()
                .filter(|n| *n > 0)
                .map_or(usize::MAX, |n| n as usize)
        };
        let mut zones: Vec<_> = self
            .settings
            .zones
            .iter()
            .map(|zone| (zone.clone(), usize::MAX))
            .collect();
        if !policy["zones"].items().is_empty() {
            require(
                policy["locations"].is_null(),
                "A location policy has zones or locations, not both.",
            )?;
            let listed = policy["zones"].items().iter();
            zones = listed
                .map(|rule| Ok((self.zone_in(&rule["zone"])?, most(rule))))
                .collect::<Result<_>>()?;
        }
        for (link, rule) in policy["locations"].entries() {
            let named = self.zone_in(&link.as_str().into())?;
            zones.retain(|(zone, _)| *zone != named || rule["preference"] != "DENY");
            zones
                .iter_mut()
                .filter(|(zone, _)| *zone == named)
                .for_each(|zone| zone.1 = most(&rule["constraints"]));
        }
        require(!zones.is_empty(), "The location policy allows no zone.").map(|()| zones)
    }

    fn bulk_names(
        &self,
        body: &Value,
        zones: &[(String, usize)],
    ) -> Result<(Vec<(String, Value)>, usize)> {
        let taken = |name: &str| {
            let mut paths = zones
                .iter()
                .map(|(zone, _)| format!("{}/instances/{name}", self.settings.zone_path(zone)));
            paths.find(|path| self.documents.contains_key(path))
        };
        let given = body["perInstanceProperties"].entries();
        let mut names: Vec<_> = given
            .map(|(name, own)| (name.clone(), own["hostname"].clone()))
            .collect();
        let count = body["count"].number().unwrap_or(0);
        require(
            (1..=MAX_BULK_COUNT).contains(&count),
            "count is from 1 to 5000.",
        )?;
        let least = body["minCount"].number().unwrap_or(count);
        require((1..=count).contains(&least), "minCount is from 1 to count.")?;
        if let Some(pattern) = body["namePattern"].as_str() {
            let width = pattern.matches('#').count();
            let digits = "#".repeat(width);
            require(
                names.is_empty() && (1..=18).contains(&width) && pattern.contains(&digits),
                "namePattern has one run of '#', and stands alone.",
            )?;
            let all = (1..10u64.pow(width as u32))
                .map(|n| pattern.replace(&digits, &format!("{n:0width$}")));
            names = all
                .filter(|name| taken(name).is_none())
                .take(count as usize)
                .map(|name| (name, Value::Null))
                .collect();
        }
        require(
            names.len() as i64 == count,
            "The number of names must be count.",
        )?;
        for (name, hostname) in &names {
            link::check_name("perInstanceProperties", name).and(check_hostname(hostname))?;
            if let Some(path) = taken(name).filter(|_| !self.settings.doubts.bulk_skips_taken_names)
            {
                return Err(Failure::exists(&path));
            }
        }
        names.retain(|(name, _)| taken(name).is_none());
        Ok((names, least as usize))
    }

    pub(super) fn bulk_insert(&mut self, call: &Call) -> Result<Value> {
        let body = &call.body;
        if self.bulk_operations() >= AT_ONCE {
            let failure =
                Kind::Rate.because("Rate Limit Exceeded: too many bulk operations are running.");
            return Err(failure.with_info("CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"));
        }
        let (policy, flexibility) = (&body["locationPolicy"], &body["instanceFlexibilityPolicy"]);
        let zones = if call.method.name == "instances.bulkInsert" {
            require(
                policy.is_null() && flexibility.is_null(),
                "Only a regional call takes a location or flexibility policy.",
            )?;
            vec![(link::place(&call.path).to_owned(), usize::MAX)]
        } else {
            self.bulk_zones(policy)?
        };
        let (names, least) = self.bulk_names(body, &zones)?;
        let mut overrides = body["instanceProperties"].clone();
        if let Some((_, first)) = flexibility["instanceSelections"]
            .entries()
            .next()
            .filter(|_| body["sourceInstanceTemplate"].is_null())
        {
            overrides.default_to("machineType", first["machineTypes"][0].clone());
        }
        let properties = self.properties(&body["sourceInstanceTemplate"], &overrides)?;
        let choices = self.choices(
            &properties,
            flexibility,
            zones,
            policy["targetShape"].as_str().unwrap_or("ANY_SINGLE_ZONE"),
        )?;
        if let (ways, Some(shortage)) = choices.place(&self.ledger, names.len())
            && ways.len() < least
            && !self.settings.doubts.bulk_fails_late
        {
            return Err(shortage);
        }
        let batch = Batch {
            names,
            least,
            choices,
            made: None,
            shortage: None,
        };
        let project = format!("projects/{}", self.settings.project);
        let operation = self.begin(call, &project, Work::Bulk(batch.into()));
        let (path, group) = (
            link::stored(&operation["selfLink"]),
            format!("{:08x}-0000-4000-8000-000000000000", self.next()),
        );
        self.edit(path, |operation| {
            operation["operationGroupId"] = group.into()
        });
        Ok(self.document(path).clone())
    }

    pub(super) fn continue_bulk(&mut self, operation: &str, mut batch: Batch) -> Progress {
        let Some(made) = &batch.made else {
            self.make_batch(operation, &mut batch);
            return Progress::Then(Work::Bulk(batch.into()));
        };
        let alive: Vec<&str> = made
            .iter()
            .filter(|(path, id)| self.document(path)["id"] == *id)
            .map(|(path, _)| path.as_str())
            .collect();
        let failed = made.len() < batch.least;
        let starting = alive
            .iter()
            .any(|path| ["PROVISIONING", "STAGING"].contains(&self.status(path)));
        let phase = match (starting, failed && !alive.is_empty()) {
            (true, _) => "CREATING",
            (false, true) => "ROLLING_BACK",
            (false, false) => "DONE",
        };
        if phase == "ROLLING_BACK" {
            alive.iter().for_each(|path| self.shut_down(path, true, 0));
        }
        self.edit(operation, |operation| {
            let zones = operation["instancesBulkInsertOperationMetadata"]["perLocationStatus"]
                .as_object_mut();
            for status in zones.into_iter().flat_map(|zones| zones.values_mut()) {
                status["status"] = phase.into();
                if failed && phase == "DONE" {
                    status["deletedVmCount"] = status["createdVmCount"].clone();
                }
            }
        });
        if phase != "DONE" {
            return Progress::Then(Work::Bulk(batch.into()));
        }
        if failed {
            let few = Kind::TooFew.because(format!(
                "Requested minimum count of {} VMs could not be created.",
                batch.least
            ));
            self.finish(
                operation,
                &[few].into_iter().chain(batch.shortage).collect::<Vec<_>>(),
            );
        }
        Progress::Done
    }

    /// Names for which there is no room are never tried, and leave no trace.
    fn make_batch(&mut self, operation: &str, batch: &mut Batch) {
        let (ways, shortage) = batch.choices.place(&self.ledger, batch.names.len());
        batch.shortage = shortage;
        let group = self.document(operation)["operationGroupId"].clone();
        let (mut made, mut zones) = (Vec::new(), json!({}));
        for ((name, hostname), way) in batch.names.iter().zip(ways) {
            let (demand, properties) = &batch.choices.ways[way];
            let outcome = self.create_vm(name, properties, demand, None);
            let path = format!("{}/instances/{name}", self.settings.zone_path(&demand.zone));
            let own = self.open_operation(link::scope(&path), "insert", &path);
            self.edit(&own, |own| own["operationGroupId"] = group.clone());
            let status = &mut zones[format!("zones/{}", demand.zone)];
            status["status"] = "CREATING".into();
            for count in [
                "targetVmCount",
                if outcome.is_ok() {
                    "createdVmCount"
                } else {
                    "failedToCreateVmCount"
                },
            ] {
                status[count] = (status[count].number().unwrap_or(0) + 1).into();
            }
            match outcome {
                Ok(_) => {
                    self.edit(&path, |vm| vm["hostname"] = hostname.clone());
                    self.later(self.step_ms(), Some(own), &path, Work::Boot);
                    let id = self.document(&path)["id"].clone();
                    made.push((path, id));
                }
                Err(failure) => {
                    self.finish(&own, std::slice::from_ref(batch.shortage.insert(failure)))
                }
            }
        }
        self.edit(operation, |operation| {
            operation["instancesBulkInsertOperationMetadata"]["perLocationStatus"] = zones
        });
        batch.made = Some(made);
    }
}
