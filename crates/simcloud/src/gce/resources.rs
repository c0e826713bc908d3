//! Creates, changes and deletes the plain resources, which change only when a client calls.

use serde_json::{Value, json};

use super::api::Call;
use super::error::{Failure, Kind, Result, require};
use super::json::{Json, mentions, merge};
use super::operations::Work;
use super::{Compute, link, rules};

impl Compute {
    /// The path of what a call would make.
    pub(super) fn new_resource_path(&self, call: &Call) -> Result<String> {
        let name = call.body["name"].text();
        link::check_name("resource.name", name)?;
        let path = format!("{}/{name}", call.path);
        match self.documents.contains_key(&path) {
            true => Err(Failure::exists(&path)),
            false => Ok(path),
        }
    }

    /// The path in a link to a resource of this kind. The resource need not exist.
    pub(super) fn path_of(&self, field: &str, link: &Value, kind: &str) -> Result<String> {
        let path =
            link::path(link.text(), &self.settings.project).filter(|path| link::kind(path) == kind);
        path.ok_or_else(|| Failure::field(field, link.text(), "The URL is malformed."))
    }

    /// Checks that a field links to a usable resource, expands the link, and returns the resource's path.
    pub(super) fn depend(&self, document: &mut Value, field: &str, kind: &str) -> Result<String> {
        let path = self.path_of(field, &document[field], kind)?;
        self.ready(&path)?;
        document[field] = link::url(&path).into();
        Ok(path)
    }

    pub(super) fn ready(&self, path: &str) -> Result<&Value> {
        match self.busy.contains(path) {
            true => Err(Failure::not_ready(path)),
            false => self.find(path),
        }
    }

    pub(super) fn insert(&mut self, call: &Call) -> Result<Value> {
        let path = self.new_resource_path(call)?;
        let mut document = call.body.clone();
        if let Some(image) = call.query.get("sourceImage") {
            document["sourceImage"] = image.as_str().into();
        }
        self.check_resource(&path, &mut document)?;
        match link::kind(&path) {
            "addresses" => self.reserve_address(&mut document)?,
            "subnetworks" => self.edit(link::stored(&document["network"]), |network| {
                let others = network["subnetworks"].items().iter().cloned();
                network["subnetworks"] = others.chain([link::url(&path).into()]).collect();
            }),
            _ => {}
        }
        if ["addresses", "disks", "images"].contains(&link::kind(&path)) {
            document["labelFingerprint"] = self.new_fingerprint().into();
        }
        self.store(&path, document);
        self.busy.insert(path.clone());
        Ok(self.begin(call, &path, Work::Ready))
    }

    pub(super) fn make_ready(&mut self, path: &str) {
        self.busy.remove(path);
        let status = match link::kind(path) {
            "addresses" => "RESERVED",
            "disks" | "images" | "reservations" | "resourcePolicies" => "READY",
            _ => return,
        };
        self.edit(path, |document| document["status"] = status.into());
    }

    pub(super) fn delete(&mut self, call: &Call) -> Result<Value> {
        self.ready(&call.path)?;
        self.check_unused(&call.path)?;
        self.busy.insert(call.path.clone());
        Ok(self.begin(call, &call.path, Work::Remove))
    }

    fn check_unused(&self, path: &str) -> Result<()> {
        if let Some(user) = self.document(path)["users"].items().first() {
            return Err(Failure::in_use(path, link::stored(user)));
        }
        // A template holds on to nothing, and what was made from a disk or an image is a copy.
        let users: &[&str] = match link::kind(path) {
            "networks" => &["subnetworks", "firewalls", "routers", "instances"],
            "subnetworks" => &["addresses", "routers", "instances"],
            "instanceTemplates" | "healthChecks" => &["instanceGroupManagers"],
            "resourcePolicies" => &["instanceGroupManagers", "instances"],
            "reservations" => &["instances"],
            _ => return Ok(()),
        };
        let url = link::url(path);
        let mut others = self
            .documents
            .iter()
            .filter(|(other, _)| users.contains(&link::kind(other)));
        let user = others
            .find(|(_, other)| mentions(other, &|text| text == url))
            .map(|(user, _)| user);
        let mut groups = self.groups.iter();
        let group =
            groups.find(|(_, group)| group.members.values().any(|member| member.template == path));
        match user.or(group.map(|(group, _)| group)) {
            Some(user) => Err(Failure::in_use(path, user)),
            None => Ok(()),
        }
    }

    pub(super) fn remove(&mut self, path: &str) -> Result<()> {
        self.busy.remove(path);
        self.check_unused(path)?;
        let document = self.documents.remove(path).unwrap_or_default();
        self.existing.remove(path);
        match link::kind(path) {
            "addresses" => {
                self.release_address(link::stored(&document["subnetwork"]), &document["address"])
            }
            "subnetworks" => {
                self.leases.remove(path);
                self.edit(link::stored(&document["network"]), |network| {
                    let all = network["subnetworks"].items().iter();
                    network["subnetworks"] = all
                        .filter(|url| link::stored(url) != path)
                        .cloned()
                        .collect();
                });
            }
            _ => {}
        }
        Ok(())
    }

    /// `patch` and `update`.
    pub(super) fn update(&mut self, call: &Call) -> Result<Value> {
        let old = self.ready(&call.path)?;
        let mut new = if call.method.verb == "PATCH" {
            old.clone()
        } else {
            json!({})
        };
        merge(&mut new, &call.body);
        self.check_resource(&call.path, &mut new)?;
        for fixed in ["name", "network", "direction"] {
            require(
                new[fixed] == old[fixed],
                &format!("The field '{fixed}' can't be changed."),
            )?;
        }
        let kept = ["id", "kind", "selfLink", "creationTimestamp", "region"];
        for (key, value) in old.entries() {
            match kept.contains(&key.as_str()) {
                true => new[key] = value.clone(),
                false => new.default_to(key, Value::Null),
            }
        }
        Ok(self.begin(
            call,
            &call.path,
            Work::Change {
                fields: new,
                guard: None,
            },
        ))
    }

    pub(super) fn set_labels(&mut self, call: &Call) -> Result<Value> {
        rules::check_labels(&call.body["labels"])?;
        let fields =
            json!({"labels": call.body["labels"], "labelFingerprint": self.new_fingerprint()});
        self.guarded_change(
            call,
            "/labelFingerprint",
            &call.body["labelFingerprint"],
            fields,
        )
    }

    /// A change to the resource whose method was called, if the caller has the latest fingerprint.
    pub(super) fn guarded_change(
        &mut self,
        call: &Call,
        at: &str,
        seen: &Value,
        fields: Value,
    ) -> Result<Value> {
        let path = link::parent(&call.path);
        if self.ready(path)?.pointer(at) != Some(seen) {
            return Err(Failure::stale());
        }
        let guard = Some((at.into(), seen.clone()));
        Ok(self.begin(call, path, Work::Change { fields, guard }))
    }

    pub(super) fn resize_disk(&mut self, call: &Call) -> Result<Value> {
        let path = link::parent(&call.path);
        if call.body["sizeGb"].number() <= self.ready(path)?["sizeGb"].number() {
            return Err(
                Kind::Invalid.because("The new size of a disk must be larger than its size.")
            );
        }
        Ok(self.begin(
            call,
            path,
            Work::Change {
                fields: call.body.clone(),
                guard: None,
            },
        ))
    }
}
