//! Creates disks, attaches them to VMs and detaches them.

use serde_json::{Value, json};

use super::catalog::MachineType;
use super::error::{Failure, Result, require};
use super::json::Json;
use super::{Compute, link};

const TYPES: [&str; 9] = [
    "pd-standard",
    "pd-balanced",
    "pd-ssd",
    "pd-extreme",
    "local-ssd",
    "hyperdisk-balanced",
    "hyperdisk-extreme",
    "hyperdisk-ml",
    "hyperdisk-throughput",
];

pub fn check_type(name: &str) -> Result<()> {
    let unknown = || Failure::field("diskType", name, "There is no disk type of that name.");
    TYPES.contains(&name).then_some(()).ok_or_else(unknown)
}

/// The size of a new disk, which must be at least the source image's size.
pub fn size(asked: &Value, image: &Value) -> Result<i64> {
    let least = image["diskSizeGb"].number();
    let size = asked.number().or(least).unwrap_or(500);
    let least = least.unwrap_or(4);
    let fits = (least..=65536).contains(&size);
    let wrong = || {
        Failure::field(
            "diskSizeGb",
            size,
            &format!("Must be from {least} to 65536."),
        )
    };
    fits.then_some(size).ok_or_else(wrong)
}

impl Compute {
    /// The image that `sourceImage` names, or null.
    pub(super) fn source_image(&self, holder: &Value) -> Result<Value> {
        let Some(text) = holder["sourceImage"].as_str() else {
            return Ok(Value::Null);
        };
        let path = link::path(text, &self.settings.project);
        let image = self.image(
            &path.ok_or_else(|| Failure::field("sourceImage", text, "The URL is malformed."))?,
        )?;
        match image["status"] == "READY" {
            true => Ok(image),
            false => Err(Failure::not_ready(link::stored(&image["selfLink"]))),
        }
    }

    pub(super) fn check_disk(&self, path: &str, disk: &mut Value) -> Result<()> {
        disk.default_to(
            "type",
            format!("{}/diskTypes/pd-standard", link::scope(path)),
        );
        let kind = self.path_of("resource.type", &disk["type"], "diskTypes")?;
        check_type(link::name(&kind))?;
        require(
            link::scope(&kind) == link::scope(path),
            "A disk's type must be in its zone.",
        )?;
        require(
            link::name(&kind) != "local-ssd",
            "A local SSD is made only with its VM.",
        )?;
        let image = self.source_image(disk)?;
        disk["sizeGb"] = size(&disk["sizeGb"], &image)?.to_string().into();
        disk["sourceImage"] = image["selfLink"].clone();
        disk["type"] = link::url(&kind).into();
        disk["status"] = "CREATING".into();
        Ok(())
    }

    /// Creates or finds the disk that a VM asks for, and returns the entry for the VM's `disks`.
    pub(super) fn attach(
        &mut self,
        vm: &str,
        index: usize,
        asked: &Value,
        machine: &MachineType,
    ) -> Result<Value> {
        let mut shown = asked.clone();
        let new = shown.drop_field("initializeParams");
        shown["kind"] = "compute#attachedDisk".into();
        shown["index"] = index.into();
        for (key, default) in [
            ("type", json!("PERSISTENT")),
            ("mode", json!("READ_WRITE")),
            ("boot", json!(false)),
            ("autoDelete", json!(false)),
        ] {
            shown.default_to(key, default);
        }
        if shown["type"] == "SCRATCH" {
            shown.default_to("deviceName", format!("local-ssd-{index}"));
            shown["diskSizeGb"] = "375".into();
            return Ok(shown);
        }
        shown.default_to("deviceName", format!("persistent-disk-{index}"));
        let name = match (asked["source"].as_str().or(new["diskName"].as_str()), index) {
            (Some(name), _) => link::name(name).to_owned(),
            (None, 0) => link::name(vm).to_owned(),
            (None, _) => format!("{}-{index}", link::name(vm)),
        };
        let path = format!("{}/disks/{name}", link::scope(vm));
        let source = link::path(asked["source"].text(), &self.settings.project);
        require(
            source.is_none_or(|source| source == path),
            "A disk must be in the zone of its VM.",
        )?;
        if asked["source"].is_null() && !self.documents.contains_key(&path) {
            link::check_name("diskName", &name)?;
            let kind = new["diskType"].as_str().unwrap_or(machine.default_disk());
            let mut disk = json!({"sourceImage": new["sourceImage"], "sizeGb": new["diskSizeGb"], "labels": new["labels"],
                "description": new["description"], "type": format!("{}/diskTypes/{kind}", link::scope(vm)),
                "labelFingerprint": self.new_fingerprint()});
            self.check_disk(&path, &mut disk)?;
            disk["status"] = "READY".into();
            self.store(&path, disk);
        }
        let disk = self.ready(&path)?;
        let kind = link::name(disk["type"].text());
        require(
            machine.takes_disk(kind),
            &format!("The {} family can't use {kind} disks.", machine.family),
        )?;
        if let Some(user) = disk["users"]
            .items()
            .first()
            .filter(|_| shown["mode"] != "READ_ONLY")
        {
            return Err(Failure::in_use(&path, link::stored(user)));
        }
        shown["diskSizeGb"] = disk["sizeGb"].clone();
        shown["source"] = link::url(&path).into();
        self.edit(&path, |disk| {
            let others = disk["users"].items().iter().cloned();
            disk["users"] = others.chain([link::url(vm).into()]).collect();
        });
        Ok(shown)
    }

    pub(super) fn detach(&mut self, vm: &str, shown: &Value, delete: bool) {
        let path = link::stored(&shown["source"]);
        self.edit(path, |disk| {
            let users = disk["users"].items().iter();
            disk["users"] = users
                .filter(|user| link::stored(user) != vm)
                .cloned()
                .collect();
        });
        if delete && self.document(path)["users"].items().is_empty() {
            self.documents.remove(path);
        }
    }
}
