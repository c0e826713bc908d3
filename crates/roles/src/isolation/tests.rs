//! Tests of isolation's settings, and of its prolog and epilog.

use host::{Cost, Desired, Resource};
use slurm::Version;

use crate::{DesiredCluster, Inputs, Secrets};
use proto::Platform;

const FILE: &str = "
cluster.name = 'c'
nodesets = { near = { names = 'n1' }, far = { names = 'n2' } }
partitions.open = { nodesets = ['near', 'far'] }
partitions.ci = { nodesets = ['near'], isolate = 'user' }
";

fn with_inputs<T>(file: &str, slurm: Version, with: impl FnOnce(Inputs<'_>) -> T) -> T {
    let loaded = spec::parse(file, "cluster.toml".as_ref(), None).unwrap();
    let facts = crate::tests::server();
    with(Inputs {
        cluster: &loaded.cluster,
        id: "id",
        inherited: &Default::default(),
        platform: &Platform::default(),
        facts: &|_| &facts,
        secrets: &Secrets::masked(),
        slurm,
    })
}

fn desired(file: &str, slurm: Version, name: &str) -> Desired {
    with_inputs(file, slurm, |inputs| {
        let machine = inputs
            .cluster
            .machines()
            .find(|machine| machine.name == name);
        DesiredCluster::new(inputs).desired(&machine.unwrap())
    })
}

fn text(desired: &Desired, end: &str) -> String {
    let files = desired.files().filter(|file| file.path.ends_with(end));
    files.map(|file| file.content.text()).collect()
}

#[test]
fn old_slurm_gets_no_labels_and_loads_the_script_by_a_restart() {
    for (slurm, is_new) in [(Version::new(24, 11), true), (Version::OLDEST, false)] {
        let control = desired(FILE, slurm, "ctl");
        let conf = text(&control, "/slurm.conf");
        assert_eq!(conf.contains("MCSPlugin=mcs/label"), is_new);
        assert_eq!(conf.matches("ExclusiveUser=YES").count(), 1);
        let slurmctld = control
            .services()
            .find(|service| service.name == "slurmctld");
        let mut restart_on = slurmctld.unwrap().restart_on.iter();
        assert_eq!(restart_on.any(|path| path.ends_with(".lua")), !is_new);
    }
}

#[test]
fn a_controller_that_is_older_than_the_file_implies_objects() {
    let file = FILE.replace("'user'", "'group'");
    let preflight_errors = with_inputs(&file, Version::new(23, 11), |inputs| {
        inputs.preflight_errors(&inputs.cluster.machines().next().unwrap())
    });
    assert!(preflight_errors.concat().contains("needs Slurm 24.11"));
}

#[test]
fn only_isolated_nodes_are_cleaned_and_drained_for_a_new_policy() {
    let drains = |file: &str, node| {
        let desired = desired(file, Version::NEWEST, node);
        let steps = desired.iter().filter_map(|resource| match resource {
            Resource::Step(step) if step.cost == Cost::Drain => Some(step.clone()),
            _ => None,
        });
        Vec::from_iter(steps)
    };
    let changed = FILE.replace("'user'", "'account'");
    assert_ne!(drains(FILE, "n1"), drains(&changed, "n1"));
    assert_eq!(drains(FILE, "n2"), drains(&changed, "n2"));
    let epilog = |node| text(&desired(FILE, Version::NEWEST, node), "/Epilog");
    assert!(epilog("n1").contains("clean") && !epilog("n2").contains("clean"));
}

#[test]
fn a_sites_epilog_runs_beside_the_cleaning() {
    let file = format!("{FILE}slurm.conf.Epilog = '/opt/own'");
    let conf = text(&desired(&file, Version::NEWEST, "ctl"), "/slurm.conf");
    assert!(!conf.contains("/opt/own"), "{conf}");
    let epilog = text(&desired(&file, Version::NEWEST, "n1"), "/Epilog");
    assert!(epilog.contains("/opt/own") && epilog.contains("clean"));
}

#[test]
fn a_node_is_told_of_every_place_where_a_share_appears() {
    let file = format!("{FILE}shares.data.path = '/data'");
    let cluster = spec::parse(&file, "cluster.toml".as_ref(), None)
        .unwrap()
        .cluster;
    let platform = crate::tests::sandbox();
    let node = crate::tests::on_platform(&cluster, &platform, &crate::tests::server(), "n1");
    for script in ["/Prolog", "/Epilog"].map(|name| text(&node, name)) {
        for folder in [
            "/home",
            "/data",
            &platform.sandbox.as_ref().unwrap().shares_dir,
        ] {
            assert!(script.contains(&format!("{folder:?}")), "{script}");
        }
    }
}
