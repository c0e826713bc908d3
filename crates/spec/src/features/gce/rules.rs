//! Checks for settings that GCE, or Slurm on GCE, would reject.

use super::keys::Labels;
use super::values::is_name;
use super::{Engine, Gce, Vm, family};
use crate::features::cloud;
use crate::read::ENTRY_NAME;
use crate::report::{Report, quoted};
use crate::{Cluster, Nodeset, Origin};

/// GCE allows 64. The provider and a machine may each set this many, and the rest are for ownership labels.
const MAX_LABELS: usize = 28;

/// A template's or a group's name adds up to 16 characters to `CLUSTER-NODESET`.
const MAX_PREFIX_LENGTH: usize = 47;

const MAX_COMPACT: usize = 1500;

/// Slurm's longest `ResumeTimeout` is 18 hours, and a machine must boot within it too.
const MAX_WAIT_SECONDS: u64 = 12 * 3600;

pub fn check_zones(path: &[&str], zones: &[String], region: &str, report: &mut Report<'_>) {
    if report.is_empty_list(path) {
        let help = "list a zone, or remove the key to use every zone of the region";
        report.value(path, "`zones` is empty", help);
    }
    for zone in zones.iter().filter(|_| !region.is_empty()) {
        if zone.rsplit_once('-').is_none_or(|(own, _)| own != region) {
            let message = format!("{} is not a zone of {}", quoted(zone), quoted(region));
            report.item(path, zone, message, format!("write it like \"{region}-b\""));
        }
    }
}

pub fn check_machine_types(path: &[&str], types: &[String], report: &mut Report<'_>) {
    let help = "write it like \"n2-standard-4\"";
    if report.is_empty_list(path) {
        report.value(path, "`machine_type` is empty", help);
    }
    for name in types.iter().filter(|name| !name.contains('-')) {
        let message = format!("{} is not a machine type", quoted(name));
        report.item(path, name, message, help);
    }
}

pub fn check_labels(path: &[&str], labels: &Labels, report: &mut Report<'_>) {
    if labels.iter().len() > MAX_LABELS {
        let help = format!("set at most {MAX_LABELS} labels here");
        report.key(path, "too many labels for a VM", help);
    }
}

pub fn attached_gpus(
    [table, name]: [&str; 2],
    set: &Nodeset,
    vm: &Vm,
    report: &mut Report<'_>,
) -> Option<(String, u32)> {
    let gpus = set.gpus.as_ref().filter(|gpus| gpus.count > 0)?;
    let (path, types) = ([table, name, "gpus"], || vm.machine_types.iter());
    if report.is_invalid(&[table, name, "machine_type"]) {
        return None;
    }
    if let Some(bare) = types().find(|machine_type| family::cannot_have_gpus(machine_type)) {
        let help =
            "set `machine_type` to a type with GPUs, like \"g2-standard-8\", or to an N1 type";
        report.value(&path, format!("{} can't have GPUs", quoted(bare)), help);
        return None;
    }
    types().find(|machine_type| family::of(machine_type) == "n1")?;
    if types().any(|machine_type| family::of(machine_type) != "n1") {
        let message = "a nodeset with GPUs can't mix N1 machine types with other types";
        report.value(&[table, name, "machine_type"], message, "use two nodesets");
    }
    let model = gpus.model.as_deref().unwrap_or_default();
    let counts: &[u32] = match model {
        "t4" | "p4" | "p100" => &[1, 2, 4],
        "v100" => &[1, 2, 4, 8],
        _ => {
            let help = "write it like `gpus = { count = 1, model = \"t4\" }`";
            report.value(
                &path,
                "an N1 machine type needs the GPU model `t4`, `p4`, `p100` or `v100`",
                help,
            );
            return None;
        }
    };
    if !counts.contains(&gpus.count) {
        let message = format!("a VM can't have {} of these GPUs", gpus.count);
        report.value(&path, message, format!("choose from {counts:?}"));
    }
    Some((format!("nvidia-tesla-{model}"), gpus.count))
}

/// Reports invalid keys of one host or nodeset, each at most once.
struct KeyChecker<'j, 'r> {
    table: [&'j str; 2],
    report: &'j mut Report<'r>,
}

impl KeyChecker<'_, '_> {
    fn has(&self, key: &str) -> bool {
        self.report.has(&[self.table[0], self.table[1], key])
    }

    fn is_valid(&self, key: &str) -> bool {
        !self.report.is_invalid(&[self.table[0], self.table[1], key])
    }

    fn refuse_if(&mut self, is_wrong: bool, key: &str, message: &str, help: &str) {
        if is_wrong && self.is_valid(key) {
            let path = [self.table[0], self.table[1], key];
            self.report.key(&path, message, help);
            self.report.mark_invalid(&path);
        }
    }

    fn refuse_types(&mut self, vm: &Vm, key: &str, cannot: fn(&str) -> bool, what: &str) {
        if let Some(unfit) = vm
            .machine_types
            .iter()
            .find(|machine_type| cannot(machine_type))
        {
            let message = format!("{} can't {what}", quoted(unfit));
            let help = format!("choose another `machine_type`, or remove `{key}`");
            self.refuse_if(true, key, &message, &help);
        }
    }

    fn check_any(&mut self, vm: &Vm) {
        cloud::refuse_addresses(self.table, "GCE", self.report);
        if vm.local_ssds > 0 {
            let cannot = family::cannot_have_local_ssds;
            self.refuse_types(vm, "local_ssds", cannot, "have local SSDs");
        }
        if vm.disk_type.starts_with("pd-") {
            let what = "have Persistent Disks, only Hyperdisks";
            self.refuse_types(vm, "disk_type", family::needs_hyperdisk, what);
        }
        let is_reserved = vm.reservation.is_some();
        self.refuse_if(
            is_reserved && vm.zones.len() != 1 && self.is_valid("zones"),
            "reservation",
            "`reservation` needs exactly one zone",
            "set `zones` to the reservation's zone",
        );
        let [table, name] = self.table;
        for disk in &vm.disks {
            let path = [table, name, "disks", &disk.name];
            if disk.is_preserved && (vm.engine != Engine::Mig || vm.flex_start.is_some()) {
                let message = "`preserve` applies only when a managed instance group repairs a VM";
                let help = "remove `preserve`, or use static nodes with `engine = \"mig\"`";
                self.report.key(&path, message, help);
            }
            if disk.name.starts_with("slurmyard-") {
                let message = "disk names that start with `slurmyard-` are reserved";
                self.report.key(&path, message, "choose another name");
            }
        }
    }
}

pub fn check_host(name: &str, vm: &Vm, report: &mut Report<'_>) {
    let table = ["hosts", name];
    let mut checker = KeyChecker { table, report };
    let keys =
        "spot spot_fallback engine flex_start flex_start_wait compact topology health_check_port";
    for key in keys.split(' ') {
        let message = format!("`{key}` is only for a nodeset");
        checker.refuse_if(checker.has(key), key, &message, "remove the key");
    }
    let (message, help) = ("a host can have only one machine type", "list one type");
    checker.refuse_if(vm.machine_types.len() > 1, "machine_type", message, help);
    checker.check_any(vm);
}

pub fn check_nodeset(set: &Nodeset, vm: &Vm, has_slurm: bool, report: &mut Report<'_>) {
    let table = ["nodesets", &set.name];
    let mut checker = KeyChecker { table, report };
    checker.check_any(vm);
    let (is_mig, is_queued) = (vm.engine == Engine::Mig, vm.flex_start.is_some());
    let (is_ranked, is_reserved) = (vm.machine_types.len() > 1, vm.reservation.is_some());
    let (name, burst) = (&set.name, set.nodes.len() - set.statics());
    let pairing = format!(
        "use `engine = \"bulk\"`, or pair two nodesets: keep `static` here, add `[nodesets.{name}-burst]` with \
         `burst = {burst}` and `engine = \"bulk\"`, and give one partition `nodesets = [\"{name}\", \"{name}-burst\"]`"
    );
    checker.refuse_if(
        has_slurm && is_mig && !is_queued && burst > 0 && checker.is_valid("flex_start"),
        "burst",
        "with Slurm, `engine = \"mig\"` supports only static nodes",
        &pairing,
    );
    let clashes = [
        (is_queued && vm.spot, "flex_start", "`spot`"),
        (is_queued && is_reserved, "flex_start", "`reservation`"),
        (
            is_queued && is_ranked,
            "flex_start",
            "several machine types",
        ),
        (is_queued && !is_mig, "flex_start", "`engine = \"bulk\"`"),
        (
            is_queued && vm.health_check_port.is_some(),
            "flex_start",
            "`health_check_port`",
        ),
        (is_reserved && vm.spot, "reservation", "`spot`"),
        (
            is_reserved && is_ranked,
            "reservation",
            "several machine types",
        ),
        (vm.compact && is_ranked, "compact", "several machine types"),
    ];
    for (is_wrong, key, other) in clashes {
        let message = format!("`{key}` can't be combined with {other}");
        checker.refuse_if(is_wrong, key, &message, "remove one of them");
    }
    let needs = [
        (
            vm.spot_fallback && !vm.spot,
            "spot_fallback",
            "spot",
            " = true",
        ),
        (
            checker.has("flex_start_wait") && !is_queued,
            "flex_start_wait",
            "flex_start",
            "",
        ),
        (
            vm.health_check_port.is_some() && !is_mig,
            "health_check_port",
            "engine",
            " = \"mig\"",
        ),
    ];
    for (is_wrong, key, other, value) in needs {
        let message = format!("`{key}` needs `{other}{value}`");
        let help = format!("add `{other}{value}`, or remove `{key}`");
        checker.refuse_if(is_wrong && checker.is_valid(other), key, &message, &help);
    }
    checker.refuse_if(
        is_mig && is_ranked && vm.has_gpus(),
        "machine_type",
        "a managed instance group with GPUs can't have several machine types",
        "list one machine type, or use `engine = \"bulk\"`",
    );
    if let Some(flex) = vm.flex_start {
        let path = |key| ["nodesets", name, key];
        if !(600..=7 * 86_400).contains(&flex.run_seconds) && checker.is_valid("flex_start") {
            checker
                .report
                .out_of_range(&path("flex_start"), "10 minutes to 7 days");
        }
        if !(10..=MAX_WAIT_SECONDS).contains(&flex.wait_seconds)
            && checker.is_valid("flex_start_wait")
        {
            checker
                .report
                .out_of_range(&path("flex_start_wait"), "10 seconds to 12 hours");
        }
        checker.refuse_types(vm, "flex_start", family::cannot_be_queued, "use Flex-start");
    }
    if vm.compact {
        checker.refuse_types(
            vm,
            "compact",
            family::cannot_be_compact,
            "be placed compactly",
        );
        let message = format!("a compact placement policy can have at most {MAX_COMPACT} VMs");
        checker.refuse_if(
            set.nodes.len() > MAX_COMPACT,
            "compact",
            &message,
            "split the nodeset",
        );
    }
    let is_mixed = |is: fn(&str) -> bool| {
        let count = vm.machine_types.iter().filter(|name| is(name)).count();
        count > 0 && count < vm.machine_types.len()
    };
    checker.refuse_if(
        is_mixed(family::needs_hyperdisk) && !checker.has("disk_type"),
        "machine_type",
        "only some of these machine types need Hyperdisks",
        "set a `disk_type` that all of them support, or use two nodesets",
    );
}

pub fn check_cluster(cluster: &Cluster, gce: &Gce, report: &mut Report<'_>) {
    check_names(cluster, gce, report);
    let hosts = gce.hosts.iter().map(|(name, vm)| ("hosts", name, vm));
    let all = hosts.chain(gce.nodesets.iter().map(|(name, vm)| ("nodesets", name, vm)));
    let types = all.flat_map(|(table, name, vm)| {
        let types = vm.machine_types.iter();
        types.map(move |machine_type| ([table, name.as_str(), "machine_type"], machine_type))
    });
    let (arm, x86): (Vec<_>, Vec<_>) =
        types.partition(|(_, machine_type)| family::is_arm(machine_type));
    if let Some(((path, arm), (_, x86))) = arm.first().zip(x86.first()) {
        let message = format!("{} is an Arm type, and {} is not", quoted(arm), quoted(x86));
        let help = "use one architecture for all machines, since they all run the same binary";
        report.value(path, message, help);
    }
    if let Some((name, _)) = gce.nodesets.iter().find(|(_, vm)| vm.topology)
        && !cluster.switches.is_empty()
    {
        let message = "`topology` can't be combined with `[switches]`";
        report.key(
            &["nodesets", name, "topology"],
            message,
            "remove one of them",
        );
    }
}

fn check_names(cluster: &Cluster, gce: &Gce, report: &mut Report<'_>) {
    let prefix = &cluster.name;
    let mut check = |table, name: &str, full: String, longest: usize| {
        if (!is_name(&full) || full.len() > longest)
            && !report.is_invalid(&[table, name, ENTRY_NAME])
        {
            let message = format!("{} is not a valid GCE resource name", quoted(&full));
            let help = format!(
                "use lower-case letters, digits and `-`, and at most {longest} characters in all"
            );
            report.key(&[table, name], message, help);
        }
    };
    for name in gce.hosts.keys() {
        check("hosts", name, format!("{prefix}-{name}"), 63);
    }
    for name in gce.nodesets.keys() {
        check(
            "nodesets",
            name,
            format!("{prefix}-{name}"),
            MAX_PREFIX_LENGTH,
        );
    }
    for share in cluster.shares.iter().filter(|_| !gce.hosts.is_empty()) {
        if matches!(share.origin, Origin::Served { .. }) {
            let name = &share.name;
            check("shares", name, format!("{prefix}-share-{name}"), 53);
        }
    }
    let is_host_vm = |node: &str| {
        let rest = node
            .strip_prefix(prefix)
            .and_then(|rest| rest.strip_prefix('-'));
        rest.is_some_and(|host| gce.hosts.contains_key(host))
    };
    for set in cluster.nodesets.iter().filter(|set| set.is_on_cloud) {
        let path = ["nodesets", &set.name, "names"];
        let mut nodes = set.nodes.iter().map(String::as_str);
        if let Some(node) = nodes.clone().find(|node| !is_name(node)) {
            let message = format!("a VM can't be named {}", quoted(node));
            report.value(&path, message, "start each name with a letter");
        } else if let Some(node) = nodes.find(|node| is_host_vm(node)) {
            let message = format!("{} is the name of a host's VM", quoted(node));
            report.value(&path, message, "rename the node or the host");
        }
    }
}
