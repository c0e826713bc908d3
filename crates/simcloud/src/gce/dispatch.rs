//! Routes a Compute API request to a handler, and builds the reply.

use serde_json::{Value, json};

use super::api::{self, Call, Method};
use super::error::{Failure, Kind, Result};
use super::json::{Json, prune};
use super::operations::Work;
use super::{Compute, Misbehaviour, catalog, fields, link};
use crate::http::split_target;

pub struct Reply {
    /// Such as `instances.insert`, or empty if there is no such method.
    pub method: &'static str,
    pub status: u16,
    pub body: Value,
    /// The reply must not reach the client.
    pub lost: bool,
}

impl Compute {
    /// `target` is the path and the query, as in HTTP.
    pub fn handle(&mut self, verb: &str, target: &str, body: &[u8]) -> Reply {
        let (path, query) = split_target(target);
        if let Some(reply) = self.test_project_permissions(verb, path, body) {
            return reply;
        }
        let path = &*self.with_name_for_id(path);
        let method = api::route(verb, path);
        let unknown = || Kind::NotFound.because(format!("simcloud does not serve {verb} {path}"));
        let mut lost = false;
        let outcome = method.ok_or_else(unknown).and_then(|method: &Method| {
            let call = method.call(path, query, body)?;
            let mask = fields::Mask::parse(call.parameter("fields"))?;
            self.admit(&call)?;
            let misbehaviour = self.misbehaviour(&call);
            lost = misbehaviour == Some(Misbehaviour::LoseReply);
            let mut reply = self.once(&call, misbehaviour, &mask)?;
            mask.apply(&mut reply);
            prune(&mut reply);
            Ok(reply)
        });
        let (status, body) = match outcome {
            Ok(body) => (200, body),
            Err(failure) => (failure.status(), failure.refusal()),
        };
        let method = method.map_or("", |method| method.name);
        Reply {
            method,
            status,
            body,
            lost,
        }
    }

    /// The only Resource Manager call that a preflight needs.
    fn test_project_permissions(&self, verb: &str, path: &str, body: &[u8]) -> Option<Reply> {
        let own = format!("/v1/projects/{}:testIamPermissions", self.settings.project);
        let asked: Value =
            (verb == "POST" && path == own).then(|| serde_json::from_slice(body).ok())??;
        let asked = asked["permissions"].items().iter();
        let held: Vec<_> = asked.filter(|p| !self.faults.denies(p.text())).collect();
        Some(Reply {
            method: "projects.testIamPermissions",
            status: 200,
            body: json!({"permissions": held}),
            lost: false,
        })
    }

    /// A path may name a VM by id.
    fn with_name_for_id(&mut self, path: &str) -> String {
        let mut parts: Vec<&str> = path.split('/').collect();
        let [_, _, _, "projects", _, "zones", _, "instances", id, ..] = parts[..] else {
            return path.into();
        };
        if id.parse::<u64>().is_err() {
            return path.into();
        }
        if !self.vm_paths.contains_key(id) {
            let ids = self
                .vms
                .keys()
                .map(|vm| (self.document(vm)["id"].text().into(), vm.clone()));
            self.vm_paths = ids.collect();
        }
        let found = self
            .vm_paths
            .get(id)
            .filter(|vm| self.document(vm)["id"] == id);
        if let Some(vm) = found.filter(|vm| link::parent(vm) == parts[3..8].join("/")) {
            parts[8] = link::name(vm);
        }
        parts.join("/")
    }

    /// Whether this is a `wait` for an operation that is not done.
    pub fn would_wait(&self, verb: &str, target: &str) -> bool {
        let path = split_target(target).0.strip_prefix("/compute/v1/");
        let operation = path.and_then(|path| self.documents.get(path.strip_suffix("/wait")?));
        verb == "POST"
            && operation.is_some_and(|o| o["kind"] == "compute#operation" && o["status"] != "DONE")
    }

    fn once(
        &mut self,
        call: &Call,
        misbehaviour: Option<Misbehaviour>,
        mask: &fields::Mask,
    ) -> Result<Value> {
        if misbehaviour == Some(Misbehaviour::Refuse) {
            return Err(Failure::internal());
        }
        self.check_place(call)?;
        let first = self.request_ids.get(call.parameter("requestId"));
        if let Some(operation) = first.and_then(|path| self.documents.get(path)) {
            return Ok(operation.clone());
        }
        if misbehaviour == Some(Misbehaviour::FailOperation) {
            return Ok(self.begin(call, &call.path, Work::Fail(Failure::internal())));
        }
        self.dispatch(call, mask)
    }

    fn check_place(&self, call: &Call) -> Result<()> {
        let settings = &self.settings;
        let parts: Vec<&str> = call.path.split('/').collect();
        let project = parts.get(1).copied().unwrap_or_default();
        let shared = self
            .existing
            .iter()
            .any(|path| path.split('/').nth(1) == Some(project));
        let readable = (shared || catalog::is_public(project)) && !call.method.changes();
        if project != settings.project && !readable {
            let permission = permission(call.method);
            return Err(Kind::Forbidden.because(format!(
                "Required '{permission}' permission for 'projects/{project}'"
            )));
        }
        match parts[..] {
            [_, _, "zones", zone, ..] if !settings.zones.iter().any(|known| known == zone) => {
                Err(Failure::field("zone", zone, "Unknown zone."))
            }
            [_, _, "regions", region, ..] if region != settings.region => {
                Err(Failure::field("region", region, "Unknown region."))
            }
            _ => Ok(()),
        }
    }

    fn dispatch(&mut self, call: &Call, mask: &fields::Mask) -> Result<Value> {
        let path = call.path.as_str();
        match call.method.parts() {
            (_, "get") => self.get(path),
            (_, "list") => self.list(call, mask),
            (_, "aggregatedList") => self.aggregated_list(call, mask),
            (_, "wait") => self.get(link::parent(path)),
            (_, "getFromFamily") => self.image(path),
            (_, "testIamPermissions") => {
                let asked = call.body["permissions"].items().iter();
                let held: Vec<_> = asked.filter(|p| !self.faults.denies(p.text())).collect();
                Ok(json!({"permissions": held}))
            }
            (_, "setLabels") => self.set_labels(call),
            (_, "bulkInsert") => self.bulk_insert(call),
            ("instances", _) => self.vm_call(call),
            ("regionInstanceGroupManagers", _) => self.group_call(call),
            ("regionInstanceGroupManagerResizeRequests", _) => self.resize_request_call(call),
            (_, "insert") => self.insert(call),
            (_, "delete") => self.delete(call),
            ("disks", "resize") => self.resize_disk(call),
            _ => self.update(call),
        }
    }

    fn get(&self, path: &str) -> Result<Value> {
        let known = self.documents.get(path).cloned().or_else(|| {
            let mut fixed = self.fixed(link::parent(path)).into_iter();
            fixed.find(|document| document["name"] == link::name(path))
        });
        let custom =
            || catalog::machine_type_document(path).filter(|_| link::kind(path) == "machineTypes");
        known
            .or_else(custom)
            .ok_or_else(|| Failure::not_found(path))
    }
}

/// The IAM permission that a method needs.
pub fn permission(method: &Method) -> String {
    let (collection, action) = method.parts();
    let collection = match collection {
        "regionInstances" => "instances",
        "regionInstanceTemplates" => "instanceTemplates",
        other if other.starts_with("regionInstanceGroupManager") => "instanceGroupManagers",
        other => other,
    };
    let on_group = collection == "instanceGroupManagers";
    let action = match action {
        _ if method.name.contains("ResizeRequests") && method.changes() => "update",
        "insert" | "bulkInsert" => "create",
        "list" | "aggregatedList" | "testIamPermissions" => "list",
        "get" | "delete" => action,
        _ if on_group && !method.changes() => "get",
        _ if on_group => "update",
        "patch" => "update",
        "wait" => "get",
        other => other,
    };
    format!("compute.{collection}.{action}")
}
