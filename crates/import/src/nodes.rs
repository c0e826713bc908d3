//! Groups Slurm's nodes into nodesets: nodes with the same hardware and the same partitions share a nodeset.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use slurm::hostlist::fold;
use slurm::keys::ConfFile;
use toml::Value;

use crate::draft::{Draft, number_or_text};
use crate::lines::{Line, with_defaults};
use crate::site::{Hosts, InventoryHosts, spelling};
use crate::{Result, valid_name};

/// Over all partitions and NodeSets together.
const MAX_MEMBERS: usize = 4 * spec::MAX_NODES;
const PER_NODE_KEYS: [&str; 3] = ["NodeName", "NodeAddr", "NodeHostname"];

pub struct Nodes {
    lines: Vec<Line>,
    all: Vec<Node>,
    by_name: HashMap<String, usize>,
    pub partitions: Vec<Line>,
}

struct Node {
    name: String,
    line: usize,
    address: Option<String>,
    /// Indexes into `Nodes::partitions`. A node in no partition is left out.
    partitions: Vec<usize>,
}

impl Nodes {
    pub fn read(conf: &[Line], draft: &mut Draft) -> Result<Self> {
        let mut this = Self {
            lines: with_defaults(conf, "NodeName"),
            partitions: with_defaults(conf, "PartitionName"),
            all: Vec::new(),
            by_name: HashMap::new(),
        };
        for (index, line) in this.lines.iter().enumerate() {
            let names = line.hosts("NodeName")?;
            let key = if line.get("NodeAddr").is_some() {
                "NodeAddr"
            } else {
                "NodeHostname"
            };
            let addresses = line.hosts(key)?;
            if addresses.len() > 1 && addresses.len() != names.len() {
                let (nodes, addresses) = (names.len(), addresses.len());
                let cause = format!("NodeName has {nodes} nodes, but {key} has {addresses}");
                return Err(line.error(cause + "; list one address for each node"));
            }
            let addresses = addresses.iter().map(Some).cycle();
            for (name, address) in names
                .into_iter()
                .zip(addresses.chain(std::iter::repeat(None)))
            {
                if this.by_name.insert(name.clone(), this.all.len()).is_some() {
                    return Err(line.error(format!("the node {name} is declared twice")));
                }
                this.all.push(Node {
                    name,
                    line: index,
                    address: address.cloned(),
                    partitions: Vec::new(),
                });
            }
            if this.all.len() > spec::MAX_NODES {
                return Err(line.error(format!("there are over {} nodes", spec::MAX_NODES)));
            }
        }
        this.join_partitions(conf)?;
        this.leave_out(draft);
        Ok(this)
    }

    fn join_partitions(&mut self, conf: &[Line]) -> Result<()> {
        let (mut sets, mut names, mut count) = (HashMap::new(), HashSet::new(), 0);
        let mut counted = |line: &Line, more: usize| {
            count += more;
            let cause = || format!("partitions and NodeSets have over {MAX_MEMBERS} members");
            (count <= MAX_MEMBERS)
                .then_some(())
                .ok_or_else(|| line.error(cause()))
        };
        for (name, line) in conf
            .iter()
            .filter_map(|line| Some((line.opens("NodeSet")?, line)))
        {
            let mut members = self.members(line, &sets)?;
            if let Some(wanted) = line.get("Feature") {
                let is_match = |line: &Line| {
                    line.get("Features")
                        .is_some_and(|all| all.split(',').any(|feature| feature == wanted))
                };
                members.extend(
                    (0..self.all.len()).filter(|node| is_match(&self.lines[self.all[*node].line])),
                );
                counted(line, self.all.len())?;
            }
            counted(line, members.len())?;
            sets.insert(name, members);
        }
        for (index, line) in self.partitions.iter().enumerate() {
            if !names.insert(line.get("PartitionName")) {
                return Err(line.error("this partition is declared twice"));
            }
            let members = self.members(line, &sets)?;
            counted(line, members.len())?;
            members
                .into_iter()
                .for_each(|node| self.all[node].partitions.push(index));
        }
        Ok(())
    }

    fn members(&self, line: &Line, sets: &HashMap<&str, HashSet<usize>>) -> Result<HashSet<usize>> {
        let mut members = HashSet::new();
        for name in BTreeSet::<String>::from_iter(line.hosts("Nodes")?) {
            match (self.by_name.get(&name), sets.get(name.as_str())) {
                _ if name.eq_ignore_ascii_case("ALL") => members.extend(0..self.all.len()),
                (_, Some(set)) => members.extend(set),
                (Some(node), _) => members.extend([node]),
                _ => return Err(line.error(format!("there is no node or NodeSet {name}"))),
            }
        }
        Ok(members)
    }

    fn leave_out(&mut self, draft: &mut Draft) {
        let mut remarks = BTreeMap::<_, Vec<&str>>::new();
        for node in &mut self.all {
            let state = self.lines[node.line]
                .get("State")
                .unwrap_or_default()
                .to_lowercase();
            let fate = if ["cloud", "future"].contains(&&*state) {
                node.partitions.clear();
                "left out, because the state is CLOUD or FUTURE; declare a cloud nodeset with `burst` instead"
            } else if node.partitions.is_empty() {
                "left out, because no partition lists these nodes"
            } else if valid_name(&node.name) != node.name {
                "renamed, because host names may have only lower-case letters, digits and `-`"
            } else {
                continue;
            };
            remarks
                .entry((node.line, fate))
                .or_default()
                .push(&node.name);
        }
        for ((line, fate), names) in remarks {
            draft.remark(
                &self.lines[line].place,
                format!("{:.200}: {fate}", fold(&names)),
            );
        }
    }

    fn kept(&self) -> impl Iterator<Item = &Node> {
        self.all.iter().filter(|node| !node.partitions.is_empty())
    }

    pub fn len(&self) -> usize {
        self.kept().count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// `None` for a node that is left out.
    pub fn new_name(&self, old: &str) -> Option<String> {
        let node = &self.all[*self.by_name.get(old)?];
        (!node.partitions.is_empty()).then(|| valid_name(old))
    }

    /// Returns each partition's nodesets.
    pub fn describe(
        &self,
        hosts: &Hosts,
        known: &InventoryHosts,
        draft: &mut Draft,
    ) -> Vec<Vec<String>> {
        let shape = |line: &Line| {
            let shared = line.pairs.iter().filter(|(key, _)| {
                !PER_NODE_KEYS
                    .iter()
                    .any(|own| own.eq_ignore_ascii_case(key))
            });
            BTreeMap::from_iter(shared.map(|(key, value)| (key.to_lowercase(), value.clone())))
        };
        let shapes = Vec::from_iter(self.lines.iter().map(shape));
        let (mut groups, mut places) = (Vec::<Vec<&Node>>::new(), HashMap::new());
        for node in self.kept() {
            let as_host = Some(valid_name(&node.name)).filter(|name| hosts.contains_key(name));
            let place = *places
                .entry((&shapes[node.line], &node.partitions, as_host))
                .or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(node);
        }

        let mut of_partitions = vec![Vec::new(); self.partitions.len()];
        let mut taken = HashSet::<String>::from_iter(
            hosts
                .keys()
                .cloned()
                .chain(["all".into(), "default".into()]),
        );
        let mut counts = HashMap::<String, usize>::new();
        for group in groups {
            let (first, names) = (
                group[0],
                Vec::from_iter(group.iter().map(|node| valid_name(&node.name))),
            );
            let line = &self.lines[first.line];
            let place = &line.place;
            let (table, name) = match hosts.get(&names[0]) {
                Some(roles) => {
                    draft.table(&["hosts", &names[0]], place).set(
                        "roles",
                        [roles, &["compute"][..]].concat(),
                        place,
                    );
                    ("hosts", names[0].clone())
                }
                None => {
                    let stem = names[0].trim_end_matches(|c: char| !c.is_ascii_alphabetic());
                    let mut name = format!("{:.50}", if stem.is_empty() { "nodes" } else { stem });
                    let (stem, count) = (name.clone(), counts.entry(name.clone()).or_insert(1));
                    while !taken.insert(name.clone()) {
                        *count += 1;
                        name = format!("{stem}-{count}");
                    }
                    let table =
                        draft
                            .table(&["nodesets", &name], place)
                            .set("names", fold(&names), place);
                    let own = |node: &Node| node.address.clone().unwrap_or(node.name.clone());
                    let slurms = Vec::from_iter(group.iter().map(|node| own(node)));
                    let sshs = Vec::from_iter(group.iter().map(|node| {
                        known
                            .addresses
                            .get(&node.name)
                            .cloned()
                            .unwrap_or(own(node))
                    }));
                    if sshs != names {
                        table.set("addresses", fold(&sshs), place);
                    }
                    if slurms != sshs && group.iter().all(|node| node.address.is_some()) {
                        table.set("internal_addresses", fold(&slurms), place);
                    }
                    ("nodesets", name)
                }
            };
            hardware([table, &name], line, draft);
            first
                .partitions
                .iter()
                .for_each(|index| of_partitions[*index].push(name.clone()));
        }
        of_partitions
    }

    /// slurmyard writes gres.conf from each nodeset's `gpus` and `gres`, so this lists the settings that those can't
    /// express.
    pub fn check_gres(&self, lines: &[Line], draft: &mut Draft) -> Result<()> {
        for line in lines {
            let is_plain = |(key, value): &(String, String)| match key.to_lowercase().as_str() {
                "nodename" | "name" | "type" | "count" => true,
                "flags" => value.eq_ignore_ascii_case("CountOnly"),
                "file" => line.hosts(key).is_ok_and(|files| {
                    files
                        .iter()
                        .enumerate()
                        .all(|(index, file)| *file == format!("/dev/nvidia{index}"))
                }),
                _ => false,
            };
            let declares = |node: &String| {
                let gres = self
                    .by_name
                    .get(node)
                    .and_then(|index| self.lines[self.all[*index].line].get("Gres"));
                gres.is_some_and(|all| {
                    all.split(',')
                        .any(|entry| entry.split(':').next() == line.get("Name"))
                })
            };
            if !line.hosts("NodeName")?.iter().all(declares) {
                draft.remark(
                    &line.place,
                    "this line is left out: slurm.conf does not declare this GRES for these nodes",
                );
                continue;
            }
            for (key, _) in line.pairs.iter().filter(|pair| !is_plain(pair)) {
                let why =
                    "slurmyard assumes GPUs at /dev/nvidia0 and up, and only counts other GRES";
                draft.remark(&line.place, format!("`{key}` is left out: {why}"));
            }
        }
        Ok(())
    }
}

fn hardware([table, name]: [&str; 2], line: &Line, draft: &mut Draft) {
    let place = &line.place;
    let mut own = Vec::<(&str, Value)>::new();
    let factors = [
        "Boards",
        "SocketsPerBoard",
        "Sockets",
        "CoresPerSocket",
        "ThreadsPerCore",
    ]
    .map(|key| line.get(key)?.parse::<i64>().ok());
    let product = factors.into_iter().flatten().reduce(i64::saturating_mul);
    own.extend(
        line.get("CPUs")
            .map(number_or_text)
            .or(product.map(Value::from))
            .map(|cpus| ("cpus", cpus)),
    );
    match line.get("RealMemory") {
        Some(memory) => own.extend(
            [
                ("memory", memory),
                ("reserved_memory", line.get("MemSpecLimit").unwrap_or("0")),
            ]
            .map(|(key, mib)| (key, number_or_text(mib))),
        ),
        None => own.extend(
            line.get("MemSpecLimit")
                .map(|mib| ("reserved_memory", number_or_text(mib))),
        ),
    }
    for (key, what) in [("cpus", "CPUs"), ("memory", "memory")] {
        if own.iter().all(|(own, _)| *own != key) {
            let text = format!("the line sets no {what}, so {name} gets the detected {what}");
            draft.remark(place, text);
        }
    }
    for (key, value) in &line.pairs {
        match key.to_lowercase().as_str() {
            "nodename" | "nodeaddr" | "nodehostname" | "cpus" | "realmemory" | "memspeclimit" => {}
            "state" if ["unknown", "idle"].contains(&&*value.to_lowercase()) => {}
            "weight" => own.push(("weight", number_or_text(value))),
            "features" => own.push((
                "features",
                Vec::from_iter(value.split(',').filter(|feature| !feature.is_empty())).into(),
            )),
            "gres" => own.extend(resources(value, place, draft)),
            _ => {
                draft.table(&[table, name, "slurm"], place).set(
                    spelling(ConfFile::NodeLine, key),
                    number_or_text(value),
                    place,
                );
            }
        }
    }
    for (key, value) in own {
        draft.table(&[table, name], place).set(key, value, place);
    }
}

/// From `gpu:a100:4,fpga:2`.
fn resources(list: &str, place: &str, draft: &mut Draft) -> Vec<(&'static str, Value)> {
    let (mut counts, mut models) = (BTreeMap::<&str, i64>::new(), Vec::new());
    for item in list.split(',').filter(|entry| !entry.is_empty()) {
        let mut parts = Vec::from_iter(item.split(':'));
        let count = parts
            .last()
            .filter(|_| parts.len() > 1)
            .and_then(|count| amount(count));
        parts.truncate(parts.len() - usize::from(count.is_some()));
        let total = counts.entry(parts[0]).or_default();
        *total = total.saturating_add(count.unwrap_or(1));
        match parts[..] {
            ["gpu"] => models.push(None),
            ["gpu", model] => models.push(Some(model)),
            [_] => {}
            _ => draft.remark(
                place,
                format!("the type and flags of {} are left out", parts[0]),
            ),
        }
    }
    models.dedup();
    let gpus = counts.remove("gpu").map(|count| match models[..] {
        [Some(model)] => {
            BTreeMap::from([("count", Value::from(count)), ("model", model.into())]).into()
        }
        _ => count.into(),
    });
    if models.len() > 1 {
        draft.remark(
            place,
            "the GPU models are left out: a nodeset can have only one GPU model",
        );
    }
    let others = (!counts.is_empty()).then(|| ("gres", counts.into()));
    gpus.map(|gpus| ("gpus", gpus))
        .into_iter()
        .chain(others)
        .collect()
}

fn amount(text: &str) -> Option<i64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = ["", "k", "m", "g", "t", "p"]
        .iter()
        .position(|unit| text[digits.len()..].eq_ignore_ascii_case(unit))?;
    digits.parse::<i64>().ok()?.checked_mul(1 << (10 * power))
}
