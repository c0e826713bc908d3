//! GCE's keys: their defaults, and the mistakes that `check` reports.

use super::*;
use crate::tests::{cluster, refused, refused_alone, valid};

const HEAD: &str = "[cluster]\nname = 'demo'\n";
const PROVIDER: &str =
    "[providers.g]\nkind = 'gce'\nproject = 'my-project'\nregion = 'us-central1'\n";
const SITE: &str = "[providers.site]\nkind = 'ssh'\n[hosts.head]\nroles = ['control']\n";

/// With more keys for the provider and for a nodeset.
fn file(provider: &str, nodeset: &str) -> String {
    format!("{HEAD}{PROVIDER}{provider}\n[nodesets.cpu]\nstatic = 2\n{nodeset}\n")
}

fn gce(provider: &str, nodeset: &str) -> Gce {
    valid(&file(provider, nodeset)).cluster.gce.unwrap()
}

#[test]
fn a_project_a_region_and_a_nodeset_are_enough() {
    let gce = gce("", "");
    let (host, node) = (&gce.hosts["ctl"], &gce.nodesets["cpu"]);
    assert_eq!(host.service_account.as_deref(), Some("default"));
    assert_eq!((node.engine, &node.service_account), (Engine::Bulk, &None));
    assert_eq!(gce.ssh_from, ["0.0.0.0/0"]);
    assert!(gce.trusted_ranges.is_empty());
}

#[test]
fn a_nodeset_overrides_the_provider() {
    let engine = |provider, nodeset| gce(provider, nodeset).nodesets["cpu"].engine;
    assert_eq!(engine("engine = 'mig'", ""), Engine::Mig);
    assert_eq!(engine("engine = 'mig'", "engine = 'auto'"), Engine::Bulk);
    assert_eq!(
        engine("engine = 'bulk'", "flex_start = '1h'\nburst = 2"),
        Engine::Mig
    );
    let gce = gce(
        "image = 'family/hpc'\nlabels = { a = '1', b = '1' }",
        "labels.b = '2'",
    );
    let vm = &gce.nodesets["cpu"];
    assert_eq!(
        vm.image.as_deref(),
        Some("projects/my-project/global/images/family/hpc")
    );
    assert_eq!(Vec::from_iter(vm.labels.values()), ["1", "2"]);
}

#[test]
fn a_subnetwork_is_in_its_networks_project() {
    let subnetwork = |keys| match gce(keys, "").network {
        Network::Existing { subnetwork, .. } => subnetwork,
        Network::Own { range } => range,
    };
    let path = |project, name| format!("projects/{project}/regions/us-central1/subnetworks/{name}");
    assert_eq!(
        subnetwork("network = 'default'"),
        path("my-project", "default")
    );
    assert_eq!(
        subnetwork("network = 'projects/vpc/global/networks/n'\nsubnetwork = 's'"),
        path("vpc", "s")
    );
}

#[test]
fn what_google_refuses_is_refused() {
    for (keys, words) in [
        (
            "engine = 'mig'\nburst = 3 #!!",
            "`nodesets = [\"cpu\", \"cpu-burst\"]`",
        ),
        (
            "spot = true\nflex_start = '1h' #!!",
            "can't be combined with `spot`",
        ),
        (
            "engine = 'bulk'\nflex_start = '1h' #!!",
            "can't be combined with `engine",
        ),
        ("flex_start = '8d' #!!", "7 days"),
        ("spot_fallback = true #!!", "needs `spot = true`"),
        ("reservation = 'r' #!!", "exactly one zone"),
        (
            "zones = 'us-central1-a'\nspot = true\nreservation = 'r' #!!",
            "`spot`",
        ),
        ("zones = 'europe-west4-a' #!!", "not a zone of"),
        ("health_check_port = 22 #!!", "needs `engine"),
        (
            "disks.d = { size = '10G', preserve = true } #!!",
            "`preserve` applies only",
        ),
        ("boot_disk_size = 50 #!!", "with its unit"),
        ("gpus = 1 #!!", "can't have GPUs"),
        ("machine_type = 'n1-standard-8'\ngpus = 1 #!!", "`t4`"),
        (
            "machine_type = 'n1-standard-8'\ngpus = { count = 3, model = 't4' } #!!",
            "3 of these",
        ),
        (
            "engine = 'mig'\nmachine_type = ['g2-standard-4', 'g2-standard-8'] #!!",
            "with GPUs",
        ),
        (
            "machine_type = 'e2-medium'\ncompact = true #!!",
            "compactly",
        ),
        (
            "machine_type = 'e2-medium'\nlocal_ssds = 1 #!!",
            "local SSDs",
        ),
        (
            "machine_type = 'c4-standard-4'\ndisk_type = 'pd-ssd' #!!",
            "Hyperdisks",
        ),
        (
            "machine_type = ['c4-standard-4', 'n2-standard-4'] #!!",
            "Hyperdisks",
        ),
        ("machine_type = 't2a-standard-4' #!!", "Arm"),
        ("labels.Team = 'a' #!!", "a label's key"),
        ("labels.slurmyard_id = 'a' #!!", "are reserved"),
        ("image = 'a/b' #!!", "not an image"),
        ("names = '1n[1-2]' #!!", "can't be named"),
        ("names = 'demo-ctl,n1' #!!", "a host's VM"),
        ("addresses = '10.0.0.[1-2]' #!!", "GCE assigns addresses"),
        (
            "[nodesets.Big_a] #!!\nnames = 'b1'",
            "not a valid GCE resource name",
        ),
        (
            "[hosts.login]\nroles = 'login'\nspot = true #!!",
            "only for a nodeset",
        ),
    ] {
        refused_alone(&file("", keys), words);
    }
    for (keys, words) in [
        ("range = '10.0.0.0/30' #!!", "/29"),
        (
            "network = 'n'\nrange = '10.0.0.0/16' #!!",
            "slurmyard creates",
        ),
        ("ssh_from = '::/0' #!!", "IPv6"),
        (
            "subnetwork = 'projects/p/regions/us-east1/subnetworks/s' #!!",
            "not in the region",
        ),
    ] {
        refused_alone(&file(keys, ""), words);
    }
    refused_alone(
        &file("range = '10.0.0.0/29' #!!", "burst = 2"),
        "too small for 5",
    );
    refused(
        "[providers.g] #!!\nkind = 'gce'\nproject = 'p'",
        "no `region`",
    );
}

#[test]
fn a_sandbox_ignores_the_keys_and_a_site_refuses_them() {
    assert_eq!(
        cluster("machine_type = 'c2-standard-60'\nspot = true").gce,
        None
    );
    refused_alone(
        &format!("{HEAD}{SITE}[nodesets.cpu]\nstatic = 1\nspot = true #!!"),
        "only for Google",
    );
    refused(
        "[providers.s]\nkind = 'sandbox'\nregion = 'r' #!!",
        "only for a cloud",
    );
}

#[test]
fn a_site_bursts_into_an_existing_network_with_its_own_credentials() {
    let nodes = "[nodesets.far]\nprovider = 'g'\nburst = 2\n";
    let keys = "subnetwork = 's'\ncredentials = { file = 'key.json' }\n";
    let cluster = valid(&format!("{HEAD}{SITE}{nodes}{PROVIDER}{keys}")).cluster;
    assert_eq!(cluster.secrets[0].key, CREDENTIALS);
    let gce = cluster.gce.unwrap();
    assert!(gce.hosts.is_empty() && gce.has_credentials);
    assert_eq!(gce.trusted_ranges, cloud::PRIVATE_RANGES);
    let marked = PROVIDER.replacen('\n', " #!!\n", 1);
    refused_alone(&format!("{HEAD}{SITE}{nodes}{marked}"), "no `subnetwork`");
}

#[test]
fn lists_that_name_nothing_or_everything_are_refused() {
    for (provider, nodeset, why) in [
        ("zones = [] #!!", "", "`zones` is empty"),
        (
            "trusted_ranges = ['0.0.0.0/0'] #!!",
            "",
            "the whole internet",
        ),
        ("", "machine_type = [] #!!", "`machine_type` is empty"),
        (
            "",
            "machine_type = 'n2standard4' #!!",
            "is not a machine type",
        ),
    ] {
        refused_alone(&file(provider, nodeset), why);
    }
}
