//! Converts between Host Factory's JSON and the demand API's types. Unknown fields are ignored, since new releases add
//! fields.

use std::{
    collections::{HashMap, HashSet},
    marker::PhantomData,
};

use anyhow::Result;
use proto::demand::{
    Item, ItemResult, Machine, MachineState, Nodeset, Request, RequestKind, RequestState, Returned,
    short_name,
};
use serde::{
    Deserialize,
    de::{
        Deserializer, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use serde_json::{Value, json};

/// A list, or a single item without the list: IBM's pages show both forms.
pub struct Several<T>(pub Vec<T>);

// Not an untagged enum, whose mistakes lose their cause.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an object or a list of objects")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }

            fn visit_map<A: MapAccess<'de>>(self, one: A) -> Result<Vec<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(one)).map(|one| vec![one])
            }
        }
        from.deserialize_any(Either(PhantomData)).map(Self)
    }
}

#[derive(Deserialize)]
pub struct RequestMachines {
    pub template: Template,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub template_id: String,
    pub machine_count: usize,
}

#[derive(Deserialize)]
pub struct ReturnMachines {
    pub machines: Several<Named>,
}

#[derive(Default, Deserialize)]
pub struct KnownMachines {
    machines: Option<Several<Named>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Named {
    name: String,
    machine_id: Option<String>,
}

#[derive(Deserialize)]
pub struct RequestStatus {
    pub requests: Several<Asked>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Asked {
    pub request_id: String,
}

/// An id that is known before the machine exists, and that differs between machines with the same name.
fn machine_id(name: &str, lease: Option<&str>) -> String {
    lease.map_or(name.into(), |lease| format!("{lease}_{name}"))
}

impl From<Named> for Returned {
    fn from(Named { name, machine_id }: Named) -> Self {
        let lease = machine_id.as_deref().and_then(|id| id.split_once('_'));
        let lease = lease.filter(|(_, own)| short_name(own) == short_name(&name));
        Self {
            lease: lease.map(|(lease, _)| lease.into()),
            name,
        }
    }
}

pub fn templates(nodesets: &[Nodeset]) -> Value {
    let template = |set: &Nodeset| {
        let number = |value: u64| json!(["Numeric", value.to_string()]);
        let mut attributes = json!({
            "type": ["String", set.architecture.to_uppercase()],
            "ncpus": number(set.kind.cpus.into()),
            "nram": number(set.kind.memory_mib),
        });
        if set.kind.gpus > 0 {
            attributes["ngpus"] = number(set.kind.gpus);
        }
        if let Some(price) = set.price_per_hour {
            attributes["priceInfo"] = json!([
                "String",
                format!(
                    "price:{price},billingTimeUnitType:prorated_hour,billingTimeUnitNumber:1,billingRoundoffType:unit"
                )
            ]);
        }
        json!({"templateId": set.name, "maxNumber": set.burst, "attributes": attributes})
    };
    json!({"templates": Vec::from_iter(nodesets.iter().filter(|nodeset| nodeset.burst > 0).map(template))})
}

pub fn status(request: &Request) -> Value {
    let is_lease = request.kind == RequestKind::Lease;
    let machine = |(name, item): (&String, &Item)| {
        let (result, status) = match (item.result, is_lease) {
            (ItemResult::Pending, true) => ("executing", "stopped"),
            (ItemResult::Pending, false) => ("executing", "shutting-down"),
            (ItemResult::Done, true) => ("succeed", "running"),
            (ItemResult::Done, false) => ("succeed", "terminated"),
            (ItemResult::Failed, true) => ("fail", "terminated"),
            (ItemResult::Failed, false) => ("fail", "running"),
        };
        let lease = if is_lease {
            Some(&request.id)
        } else {
            item.lease.as_ref()
        };
        let launched = item.ready_since.unwrap_or(request.since);
        json!({
            "machineId": machine_id(name, lease.map(String::as_str)),
            "name": name,
            "result": result,
            "status": status,
            "privateIpAddress": item.address.as_deref().unwrap_or_default(),
            // Providers use both spellings of this key.
            "launchtime": launched,
            "launchTime": launched,
            "message": item.message.as_deref().unwrap_or_default(),
        })
    };
    let errors = request
        .errors
        .iter()
        .map(|(why, count)| format!("{count} failed: {why}"));
    json!({
        "requestId": request.id,
        "status": match request.state {
            RequestState::Running => "running",
            RequestState::Complete => "complete",
            RequestState::CompleteWithError | RequestState::Superseded => "complete_with_error",
        },
        "message": Vec::from_iter(errors).join("; "),
        "machines": Vec::from_iter(request.machines.iter().map(machine)),
    })
}

/// Not an error, which would hide the others' answers and be asked again for ever.
pub fn unknown_status(id: &str) -> Value {
    json!({"requestId": id, "status": "complete_with_error", "message": "there is no such request", "machines": []})
}

/// The leases that are broken or lost, and the cluster's machines that Host Factory still counts though they are long
/// gone.
pub fn return_requests(
    known: &KnownMachines,
    nodesets: &[Nodeset],
    machines: &[Machine],
) -> Result<Value> {
    let mut ours = HashSet::new();
    for set in nodesets {
        let nodes = slurm::hostlist::expand(&set.nodes, spec::MAX_NODES)?;
        ours.extend(nodes.iter().map(|node| short_name(node)));
    }
    let known = known.machines.iter().flat_map(|list| &list.0);
    let mut known =
        HashMap::<_, _>::from_iter(known.map(|machine| (short_name(&machine.name), &machine.name)));
    let mut names = Vec::new();
    for machine in machines {
        let its_name = known.remove(&short_name(&machine.name));
        let is_bad = matches!(machine.state, MachineState::Broken | MachineState::Lost);
        if is_bad && (machine.lease.is_some() || its_name.is_some()) {
            names.push(its_name.unwrap_or(&machine.name));
        }
    }
    names.extend(
        known
            .into_iter()
            .filter(|(short, _)| ours.contains(short))
            .map(|(_, name)| name),
    );
    names.sort_unstable();
    let request = |name| json!({"machine": name, "gracePeriod": 0});
    Ok(json!({"status": "complete", "requests": Vec::from_iter(names.into_iter().map(request))}))
}

#[cfg(test)]
mod tests {
    use proto::demand::parse;

    use super::*;

    #[test]
    fn one_member_may_stand_for_a_list_and_a_mistake_keeps_its_cause() {
        let ids = |text: &str| {
            parse::<RequestStatus>(text.as_bytes()).map(|status| status.requests.0.len())
        };
        assert_eq!(ids(r#"{"requests": {"requestId": "a"}, "more": 1}"#), Ok(1));
        assert_eq!(
            ids(r#"{"requests": [{"requestId": "a"}, {"requestId": "b"}]}"#),
            Ok(2)
        );
        let error = ids("{\"requests\":\n[{\"id\": \"a\"}]}").unwrap_err().error;
        assert!(
            error.contains("missing field `requestId` at line 2"),
            "{error}"
        );
    }

    #[test]
    fn only_an_id_of_ours_names_a_lease() {
        let lease = |id: String| {
            let (name, machine_id) = ("G-A-1.example.org".into(), Some(id));
            Returned::from(Named { name, machine_id }).lease
        };
        assert_eq!(lease(machine_id("g-a-1", Some("req-1"))).unwrap(), "req-1");
        assert_eq!(lease("i_123".into()), None);
    }

    #[test]
    fn what_is_broken_or_gone_is_asked_back_by_the_callers_own_name() {
        let machine = |name: &str, state| Machine {
            name: name.into(),
            nodeset: "a".into(),
            address: None,
            is_busy: true,
            lease: Some("req-1".into()),
            reason: None,
            state,
        };
        let machines = [
            machine("n0", MachineState::Ready),
            machine("n1", MachineState::Outdated),
            machine("n2", MachineState::Broken),
            machine("n3", MachineState::Lost),
        ];
        let set = Nodeset {
            nodes: "n[0-9]".into(),
            ..Nodeset::default()
        };
        let known = ["N0.x", "n1", "n2.x", "n4", "other"].map(|name| json!({"name": name}));
        let known = parse(json!({"machines": known}).to_string().as_bytes()).unwrap();
        let asked = return_requests(&known, &[set], &machines).unwrap();
        let names = asked["requests"].as_array().unwrap().iter();
        assert_eq!(
            Vec::from_iter(names.map(|entry| &entry["machine"])),
            ["n2.x", "n3", "n4"]
        );
    }
}
