//! An inventory for the galaxyproject.slurm role.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::draft::Draft;
use crate::inventory::{Inventory, Owner, Variable};
use crate::lines::{Conf, Line};
use crate::site::{self, InventoryHosts};
use crate::{Error, Imported, Result, yaml};

/// The limit on the total size of all expanded templates, in bytes.
const BUDGET: usize = 2 * spec::MAX_FILE_BYTES;
const READ: [&str; 12] = [
    "slurm_config",
    "slurm_nodes",
    "slurm_partitions",
    "slurm_cgroup_config",
    "slurm_gres_config",
    "slurm_topology_config",
    "slurmdbd_config",
    "slurm_munge_key",
    "slurm_roles",
    "slurm_controller_host",
    "slurm_cluster_name",
    "slurm_acct_gather_config",
];
const SSH_VARIABLES: [&str; 4] = [
    "ansible_host",
    "ansible_ssh_host",
    "ansible_user",
    "ansible_ssh_user",
];

/// `path` is an inventory in INI or YAML, its folder, or a lone file of variables.
pub fn ansible(path: &Path) -> Result<Imported> {
    let (inventory, mut draft) = (Inventory::read(path)?, Draft::default());
    let mut role = Role::new(&inventory, &mut draft);
    let mut slurm = role.lines("slurm_config", "", &mut draft);
    if let Some((place, name)) = role.text("slurm_cluster_name", &mut draft) {
        let pairs = vec![("ClusterName".into(), name)];
        slurm.insert(0, Line { place, pairs });
    }
    for (name, opener) in [
        ("slurm_nodes", "NodeName"),
        ("slurm_partitions", "PartitionName"),
    ] {
        slurm.extend(role.lines(name, opener, &mut draft));
        if slurm.iter().all(|file| file.opens(opener).is_none()) {
            return Err(role.unusable(name, path));
        }
    }
    let conf = Conf {
        slurm,
        cgroup: role.lines("slurm_cgroup_config", "", &mut draft),
        acct_gather: role.lines("slurm_acct_gather_config", "", &mut draft),
        dbd: role.lines("slurmdbd_config", "", &mut draft),
        gres: role.lines("slurm_gres_config", "", &mut draft),
        topology: role.lines("slurm_topology_config", "SwitchName", &mut draft),
    };
    let mut known = InventoryHosts {
        controllers: role.hosts_with("controller", "slurmservers", &inventory),
        accounting: role
            .hosts_with("dbd", "slurmdbdservers", &inventory)
            .into_iter()
            .next(),
        ..InventoryHosts::default()
    };
    if let Some((_, host)) = role.text("slurm_controller_host", &mut draft) {
        known.controllers = vec![host];
    }
    for (host, own) in yaml::fields(&role.scope["hostvars"]) {
        let address = own["ansible_host"]
            .as_str()
            .or(own["ansible_ssh_host"].as_str());
        known.addresses.extend(
            address
                .filter(|address| !address.contains("{{"))
                .map(|address| (host.clone(), address.into())),
        );
    }
    site::describe(&conf, &known, path, &mut draft)?;

    if let Some((place, user)) = role
        .text("ansible_user", &mut draft)
        .or(role.text("ansible_ssh_user", &mut draft))
    {
        draft
            .table(&["providers", "site"], &place)
            .set("user", user, &place);
    }
    if let Some((place, file)) = role.text("slurm_munge_key", &mut draft) {
        draft.table(&["secrets"], &place).set(
            "munge_key",
            BTreeMap::from([("file", file)]),
            &place,
        );
    }
    draft.finish(path)
}

struct Role<'a> {
    /// For each name, the variable that takes precedence.
    chosen: BTreeMap<&'a str, &'a Variable>,
    /// The variables that a template can refer to.
    scope: Value,
    budget: usize,
}

impl<'a> Role<'a> {
    fn new(inventory: &'a Inventory, draft: &mut Draft) -> Self {
        let mut ranked = Vec::from_iter(&inventory.variables);
        ranked.sort_by_key(|variable| &variable.owner);
        let (mut chosen, mut hosts) = (BTreeMap::<&str, &Variable>::new(), Map::new());
        let (mut others, mut said) = (BTreeMap::<&str, Vec<&str>>::new(), HashSet::new());
        for variable @ Variable {
            owner,
            file,
            name,
            value,
        } in ranked
        {
            if let Owner::Host(host) = owner {
                hosts.entry(host).or_insert(json!({}))[name] = value.clone();
            }
            let is_read = READ.contains(&name.as_str()) || SSH_VARIABLES.contains(&name.as_str());
            let is_per_host =
                name == "slurm_roles" || name.starts_with("ansible") && name.ends_with("_host");
            let earlier = chosen
                .insert(name, variable)
                .filter(|variable| variable.value != *value && variable.owner != Owner::All);
            if let Some(earlier) = earlier.filter(|_| is_read && !is_per_host) {
                draft.remark(
                    &earlier.file,
                    format!(
                        "`{name}` differs among hosts; the value in {file} is used for all hosts"
                    ),
                );
            }
            if !is_read && said.insert((file, name)) {
                others.entry(file).or_default().push(name);
            }
        }
        for (file, names) in others {
            draft.remark_list(file, "not carried over", names);
        }
        for file in &inventory.locked {
            draft.remark(
                &file.display().to_string(),
                "this file was not read, because it is encrypted with Ansible Vault",
            );
        }
        let mut scope = Value::from_iter(
            chosen
                .iter()
                .map(|(name, variable)| (*name, variable.value.clone())),
        );
        scope["groups"] = inventory
            .groups()
            .into_iter()
            .map(|group| (group, json!(inventory.members(group))))
            .collect();
        scope["hostvars"] = hosts.into();
        Self {
            chosen,
            scope,
            budget: BUDGET,
        }
    }

    fn expand(&mut self, value: &Value) -> Option<Value> {
        yaml::expand(
            value,
            ["{{", "}}"],
            &|path| yaml::follow(&self.scope, path).cloned(),
            &mut self.budget,
        )
    }

    fn word(&mut self, value: &Value, place: &str, key: &str, draft: &mut Draft) -> Option<String> {
        let text = self
            .expand(value)
            .and_then(|expanded| yaml::text(&expanded));
        let text = text.filter(|text| !text.contains("{%") && !text.starts_with("$ANSIBLE_VAULT"));
        if text.is_none() {
            draft.remark(
                place,
                format!("`{key}` is left out: only Ansible can evaluate its value"),
            );
        }
        text
    }

    fn text(&mut self, name: &str, draft: &mut Draft) -> Option<(String, String)> {
        let Variable { file, value, .. } = *self.chosen.get(name)?;
        Some((file.clone(), self.word(value, file, name, draft)?))
    }

    /// A mapping gives a line for each key, and a list gives a line for each item. `opener` is the Slurm key, such as
    /// `NodeName`, that an item's `name` becomes.
    fn lines(&mut self, name: &str, opener: &str, draft: &mut Draft) -> Vec<Line> {
        let Some(Variable { file, value, .. }) = self.chosen.get(name).copied() else {
            return Vec::new();
        };
        let value = match value {
            Value::String(_) => self.expand(value).unwrap_or_default(),
            other => other.clone(),
        };
        let mut records = Vec::new();
        match &value {
            Value::Array(all) => records.extend(
                all.iter()
                    .enumerate()
                    .map(|(index, item)| (format!("[{index}]"), item.clone())),
            ),
            Value::Object(all) => {
                for (key, value) in all {
                    let is_repeated = slurm::keys::is_repeatable(slurm::keys::ConfFile::Slurm, key)
                        && value.is_array();
                    let values = if is_repeated {
                        Vec::from_iter(yaml::items(value))
                    } else {
                        vec![value]
                    };
                    records.extend(
                        values
                            .into_iter()
                            .map(|value| (String::new(), json!({ key: value }))),
                    );
                }
            }
            _ => draft.remark(
                file,
                format!("`{name}` is left out: only Ansible can evaluate its value"),
            ),
        }
        let mut lines = Vec::new();
        for (index, record) in records {
            let (place, mut pairs) = (format!("{file}: {name}{index}"), Vec::new());
            for (key, value) in yaml::fields(&record) {
                let Some(value) = self.word(value, &place, key, draft) else {
                    continue;
                };
                match !opener.is_empty() && (key == "name" || key.eq_ignore_ascii_case(opener)) {
                    true => pairs.insert(0, (opener.into(), value)),
                    false => pairs.push((key.clone(), value)),
                }
            }
            let line = Line { place, pairs };
            match opener.is_empty() || line.opens(opener).is_some() {
                true => lines.push(line),
                false => draft.remark(&line.place, "this entry is left out: it has no `name`"),
            }
        }
        lines
    }

    /// The error for a required list that is missing or could not be evaluated.
    fn unusable(&self, name: &str, inventory: &Path) -> Error {
        let Some(variable) = self.chosen.get(name) else {
            let cause = format!(
                "the inventory does not set `{name}`; import the inventory or variables file that does"
            );
            return Error::at(inventory.display(), cause);
        };
        let help = "write a list of mappings, each with a `name`, without filters, facts or enclosing quotes";
        Error::at(&variable.file, format!("can't evaluate `{name}`; {help}"))
    }

    /// The hosts in the role's inventory group, and those that have the role in `slurm_roles`.
    fn hosts_with(&self, role: &str, group: &str, inventory: &Inventory) -> Vec<String> {
        let mut hosts = inventory.members(group);
        let is_match = |variable: &&Variable| {
            variable.name == "slurm_roles" && yaml::items(&variable.value).any(|item| item == role)
        };
        for variable in inventory.variables.iter().filter(is_match) {
            match &variable.owner {
                Owner::All => hosts.extend(inventory.members("all")),
                Owner::Group(group) => hosts.extend(inventory.members(group)),
                Owner::Host(host) => hosts.push(host),
            }
        }
        let mut seen = HashSet::new();
        hosts
            .into_iter()
            .filter(|host| seen.insert(*host))
            .map(String::from)
            .collect()
    }
}
