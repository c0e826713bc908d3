//! A Cluster Toolkit blueprint, with the modules of Slurm-GCP 6.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::draft::Draft;
use crate::{Error, Imported, Result, site, valid_name, yaml};

const PROVIDER: [&str; 2] = ["providers", "google"];
const SLURM: &str = "schedmd-slurm-gcp-v6-";

/// One module's settings. Each is removed when it is converted, so the rest can be listed as left out.
struct Module<'a> {
    id: &'a str,
    kind: &'a str,
    uses: Vec<&'a str>,
    place: String,
    settings: Map<String, Value>,
    /// The blueprint's `vars`, which are the defaults for a module's settings.
    globals: &'a Value,
    asked: HashSet<String>,
}

pub fn blueprint(path: &Path) -> Result<Imported> {
    let (document, whole) = (yaml::load(path)?, path.display().to_string());
    let mut draft = Draft::default();
    let mut budget = spec::MAX_FILE_BYTES;
    let mut expand = |table: &Value, place: &str, draft: &mut Draft| -> Map<String, Value> {
        let look_up =
            |path: &str| yaml::follow(&document["vars"], path.strip_prefix("vars.")?).cloned();
        let known = yaml::fields(table)
            .filter(|(_, setting)| !setting.is_null())
            .filter_map(|(key, value)| {
                let is_script = key.ends_with("script")
                    && !value.as_str().is_some_and(|text| text.starts_with("$("));
                let value = if is_script {
                    Some(value.clone())
                } else {
                    yaml::expand(value, ["$(", ")"], &look_up, &mut budget)
                };
                if value.is_none() {
                    draft.remark(
                        place,
                        format!("`{key}` is left out: only Cluster Toolkit can evaluate its value"),
                    );
                }
                Some((key.clone(), value?))
            });
        known.collect()
    };
    let globals = Value::from(expand(
        &document["vars"],
        &format!("{whole}: vars"),
        &mut draft,
    ));
    let mut modules = Vec::new();
    for module in
        yaml::items(&document["deployment_groups"]).flat_map(|group| yaml::items(&group["modules"]))
    {
        let id = module["id"]
            .as_str()
            .ok_or_else(|| Error::at(&whole, "a module has no `id`; add one"))?;
        let source = module["source"].as_str().unwrap_or_default();
        let source = source.split('?').next().unwrap_or_default();
        let kind = source.trim_end_matches('/').rsplit('/').next();
        let (kind, place) = (kind.unwrap_or_default(), format!("{whole}: {id}"));
        let settings = expand(&module["settings"], &place, &mut draft);
        let uses = yaml::items(&module["use"])
            .filter_map(Value::as_str)
            .collect();
        modules.push(Module {
            id,
            kind: kind.strip_prefix(SLURM).unwrap_or(kind),
            uses,
            place,
            settings,
            globals: &globals,
            asked: HashSet::new(),
        });
    }
    let controllers = modules.iter().filter(|module| module.kind == "controller");
    if controllers.count() != 1 {
        let cause = format!("the blueprint needs exactly one module {SLURM}controller");
        return Err(Error::at(whole, cause));
    }
    // In the order of a cluster file.
    let order = ["controller", "login", "nodeset", "partition"];
    let rank = |module: &Module<'_>| order.iter().position(|kind| *kind == module.kind);
    modules.sort_by_key(|module| rank(module).unwrap_or(order.len()));
    let mut nodesets = HashMap::new();
    for module in &mut modules {
        match module.kind {
            "controller" => module.controller(&mut draft),
            "login" => module.login(&mut draft),
            "nodeset" => nodesets.extend([(module.id, module.nodeset(&mut draft))]),
            "partition" => module.partition(&nodesets, &mut draft),
            "vpc" => {}
            "pre-existing-vpc" => module.network(&mut draft),
            "filestore" | "nfs-server" | "pre-existing-network-storage" => module.share(&mut draft),
            kind => {
                draft.remark(
                    &module.place,
                    format!("this module is left out: slurmyard has no equivalent of {kind}"),
                );
                continue;
            }
        }
        let left = module.settings.keys().map(String::as_str);
        draft.remark_list(&module.place, "not carried over", left);
    }
    let is_unused = |key: &&String| modules.iter().all(|module| !module.asked.contains(*key));
    let names = yaml::fields(&globals).map(|entry| entry.0);
    let unused = names.filter(is_unused).map(String::as_str);
    let label = "carried over only where a setting refers to them";
    draft.remark_list(&format!("{whole}: vars"), label, unused);
    if document.get("terraform_backend_defaults").is_some() {
        draft.remark(
            &whole,
            "`terraform_backend_defaults` is left out: the controller keeps the state",
        );
    }
    draft.finish(path)
}

impl Module<'_> {
    fn take(&mut self, key: &str) -> Option<Value> {
        self.asked.insert(key.into());
        self.settings
            .shift_remove(key)
            .or(self.globals.get(key).cloned())
    }

    fn text(&mut self, key: &str) -> Option<String> {
        yaml::text(&self.take(key)?)
    }

    fn set(&self, table: &[&str], key: &str, value: &Value, draft: &mut Draft) {
        match toml::Value::try_from(value) {
            Ok(value) => drop(draft.table(table, &self.place).set(key, value, &self.place)),
            Err(_) => draft.remark(
                &self.place,
                format!("`{key}` is left out: its value is empty"),
            ),
        }
    }

    /// Each pair is the blueprint's name for a setting, and the cluster file's.
    fn copy(&mut self, table: &[&str], keys: &[(&str, &str)], draft: &mut Draft) {
        for (theirs, ours) in keys {
            if let Some(value) = self.take(theirs) {
                self.set(table, ours, &value, draft);
            }
        }
    }

    fn pass_through(&mut self, key: &str, table: &[&str], draft: &mut Draft) {
        for (key, value) in yaml::fields(&self.take(key).unwrap_or_default()) {
            self.set(table, key, value, draft);
        }
    }

    fn machine(&mut self, table: &[&str], usual_type: &str, draft: &mut Draft) {
        let machine_type = self.take("machine_type").unwrap_or(usual_type.into());
        self.set(table, "machine_type", &machine_type, draft);
        let same = [
            ("disk_type", "disk_type"),
            ("labels", "labels"),
            ("service_account_email", "service_account"),
            ("enable_shielded_vm", "shielded"),
        ];
        self.copy(table, &same, draft);
        if let Some(size) = self.text("disk_size_gb") {
            self.set(table, "boot_disk_size", &format!("{size}GiB").into(), draft);
        }
        if self.take("instance_image").is_some() {
            let text = "`instance_image` is left out: slurmyard starts from a stock image, without Slurm-GCP";
            draft.remark(&self.place, text);
        }
    }

    fn hook(&mut self, key: &str, on: (&str, &str), draft: &mut Draft) {
        if let Some(script) = self.take(key) {
            let table = ["hooks", &format!("{}-{key}", self.id)];
            self.set(&table, on.0, &on.1.into(), draft);
            self.set(&table, "run", &script, draft);
        }
    }

    fn controller(&mut self, draft: &mut Draft) {
        let deployment = self.text("deployment_name");
        let name = self.text("slurm_cluster_name").or(deployment);
        site::name_cluster(&name.unwrap_or_default(), &self.place, draft);
        self.set(&PROVIDER, "kind", &"gce".into(), draft);
        for (theirs, ours, stand_in) in [
            ("project_id", "project", "my-project"),
            ("region", "region", "us-central1"),
        ] {
            let value = self.take(theirs).unwrap_or_else(|| {
                draft.remark(
                    &self.place,
                    format!("`{theirs}` is not set; replace the placeholder {stand_in} in the cluster file"),
                );
                stand_in.into()
            });
            self.set(&PROVIDER, ours, &value, draft);
        }
        self.copy(&PROVIDER, &[("zone", "zones")], draft);
        let is_public = self.take("enable_controller_public_ips") == Some(true.into());
        self.set(
            &PROVIDER,
            "access",
            &if is_public { "public" } else { "iap" }.into(),
            draft,
        );

        let table = ["hosts", "ctl"];
        self.set(
            &table,
            "roles",
            &json!(["control", "accounting", "storage"]),
            draft,
        );
        self.machine(&table, "c2-standard-4", draft);
        for (key, role) in [
            ("controller_startup_script", "control"),
            ("login_startup_script", "login"),
            ("compute_startup_script", "compute"),
        ] {
            self.hook(key, ("roles", role), draft);
        }
        for (key, value) in yaml::fields(&self.take("cloud_parameters").unwrap_or_default()) {
            let is_fleets = key.starts_with("resume")
                || key.starts_with("suspend")
                || key.starts_with("topology");
            match is_fleets {
                true => draft.remark(
                    &self.place,
                    format!("`{key}` is left out: slurmyard's daemon starts and stops the nodes"),
                ),
                false => self.set(
                    &["slurm", "conf"],
                    site::spelling(slurm::keys::ConfFile::Slurm, &key.replace('_', "")),
                    value,
                    draft,
                ),
            }
        }
    }

    fn login(&mut self, draft: &mut Draft) {
        let name = valid_name(&self.text("name_prefix").unwrap_or(self.id.into()));
        let count = self
            .take("num_instances")
            .and_then(|count| count.as_u64())
            .unwrap_or(1);
        if self.take("enable_login_public_ips") == Some(true.into()) {
            self.set(&PROVIDER, "access", &"public".into(), draft);
        }
        if count > 100 {
            draft.remark(
                &self.place,
                "only the first 100 login hosts are carried over",
            );
        }
        let settings = self.settings.clone();
        for number in 1..=count.min(100) {
            let table = [
                "hosts",
                &if count == 1 {
                    name.clone()
                } else {
                    format!("{name}-{number}")
                },
            ];
            self.settings = settings.clone();
            self.set(&table, "roles", &json!(["login"]), draft);
            self.machine(&table, "c2-standard-4", draft);
        }
    }

    fn nodeset(&mut self, draft: &mut Draft) -> String {
        let name = valid_name(&self.text("name").unwrap_or(self.id.replace("_nodeset", "")));
        let table = ["nodesets", &name];
        for (theirs, ours, usual) in [
            ("node_count_static", "static", 0),
            ("node_count_dynamic_max", "burst", 10),
        ] {
            let count = self.take(theirs).unwrap_or(usual.into());
            let quoted = count.as_str().and_then(|text| text.parse::<u64>().ok());
            self.set(&table, ours, &quoted.map_or(count, Value::from), draft);
        }
        self.machine(&table, "c2-standard-60", draft);
        self.copy(
            &table,
            &[
                ("enable_spot_vm", "spot"),
                ("reservation_name", "reservation"),
                ("enable_placement", "compact"),
            ],
            draft,
        );
        let (zone, more) = (self.take("zone"), self.take("zones").unwrap_or_default());
        if more.is_array() || zone.as_ref() != self.globals.get("zone") {
            let mut zones = Vec::from_iter(zone.clone());
            zones.extend(
                yaml::items(&more)
                    .filter(|other| Some(*other) != zone.as_ref())
                    .cloned(),
            );
            self.set(&table, "zones", &zones.into(), draft);
        }
        for card in yaml::items(&self.take("guest_accelerator").unwrap_or_default()) {
            let model = card["type"]
                .as_str()
                .unwrap_or_default()
                .trim_start_matches("nvidia-")
                .trim_start_matches("tesla-");
            self.set(
                &table,
                "gpus",
                &json!({ "count": card["count"], "model": model }),
                draft,
            );
        }
        if let Some(flex) = self.take("dws_flex").filter(|flex| flex["enabled"] == true) {
            let seconds = flex["max_run_duration"].as_u64().unwrap_or(7 * 24 * 3600);
            self.set(&table, "flex_start", &format!("{seconds}s").into(), draft);
        }
        self.pass_through("node_conf", &["nodesets", &name, "slurm"], draft);
        self.hook("startup_script", ("nodesets", &name), draft);
        name
    }

    fn partition(&mut self, nodesets: &HashMap<&str, String>, draft: &mut Draft) {
        let name = self.text("partition_name").unwrap_or(self.id.into());
        let (table, own) = (
            ["partitions", &name],
            Vec::from_iter(self.uses.iter().filter_map(|id| nodesets.get(id))),
        );
        self.set(&table, "nodesets", &json!(own), draft);
        self.copy(&table, &[("is_default", "default")], draft);
        if self.take("exclusive") != Some(false.into()) {
            self.set(&table, "exclusive", &true.into(), draft);
            let text = "jobs still get whole nodes, but each VM is kept for the next job until `idle_timeout`";
            draft.remark(&self.place, text);
        }
        for (theirs, ours) in [
            ("suspend_time", "idle_timeout"),
            ("resume_timeout", "boot_timeout"),
        ] {
            if let Some(seconds) = self.text(theirs) {
                own.iter().for_each(|set| {
                    self.set(
                        &["nodesets", set],
                        ours,
                        &format!("{seconds}s").into(),
                        draft,
                    )
                });
            }
        }
        self.pass_through("partition_conf", &["partitions", &name, "slurm"], draft);
    }

    fn network(&mut self, draft: &mut Draft) {
        let network = self.take("network_name").unwrap_or("default".into());
        self.set(&PROVIDER, "network", &network, draft);
        self.copy(&PROVIDER, &[("subnetwork_name", "subnetwork")], draft);
    }

    fn share(&mut self, draft: &mut Draft) {
        let is_theirs = self.kind == "pre-existing-network-storage";
        let usual = BTreeMap::from([("filestore", "/shared"), ("nfs-server", "/data")])
            .get(self.kind)
            .copied();
        let paths = self
            .text("local_mount")
            .or(self.text("local_mounts"))
            .unwrap_or(usual.unwrap_or("/mnt").into());
        for path in paths.split(',') {
            let table = ["shares", &valid_name(path.trim_matches('/'))];
            self.set(&table, "path", &path.into(), draft);
            if is_theirs {
                let [server, folder] =
                    ["server_ip", "remote_mount"].map(|key| self.text(key).unwrap_or_default());
                self.set(
                    &table,
                    "source",
                    &format!("{server}:/{}", folder.trim_start_matches('/')).into(),
                    draft,
                );
                self.copy(
                    &table,
                    &[("fs_type", "type"), ("mount_options", "options")],
                    draft,
                );
            } else {
                let help = "to keep the existing data, set the share's `source`";
                let text = format!("{path} becomes an empty share on the controller; {help}");
                draft.remark(&self.place, text);
            }
        }
    }
}
