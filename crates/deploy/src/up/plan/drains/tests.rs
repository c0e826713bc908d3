use slurm::client::Node;
use spec::Cluster;

use super::*;
use crate::scheduler::LiveSlurm;
use crate::state::State;
use crate::up::plan::scenarios::{applied, cluster};

fn actions(from: &str, to: &str, live: &LiveSlurm) -> NodeActions {
    let state = State {
        applied: applied(&cluster(from)),
        ..State::generate("c").unwrap()
    };
    let cluster = cluster(to);
    NodeActions::of(&PlanInputs {
        cluster: &cluster,
        state: &state,
        next: &applied(&cluster),
        machine_changes: &[],
        host_changes: &[],
        accounting: None,
        live: Some(live),
        reconfiguration: None,
        has_nfs: false,
    })
}

fn drained(from: &str, to: &str) -> Vec<String> {
    actions(from, to, &LiveSlurm::default())
        .drains
        .into_keys()
        .collect()
}

fn node(name: &str, state: &str, reason: &str) -> Node {
    Node {
        name: name.into(),
        state: state.parse().unwrap(),
        reason: Some(reason.into()),
        cpus: 4,
        allocated_cpus: 0,
        memory_mib: 1024,
    }
}

#[test]
fn only_changes_that_jobs_would_feel_need_a_drain() {
    let two = "names = 'n[1-2]'\nmemory = '2G'";
    for harmless in [
        "names = 'n[1-3]'\nmemory = '2G'",
        "names = 'n[1-2]'\nmemory = '4G'\nfeatures = 'new'",
    ] {
        assert_eq!(drained(two, harmless), [""; 0]);
    }
    assert_eq!(drained(two, "names = 'n1'\nmemory = '2G'"), ["n2"]);
    for felt in [
        "cpus = 2",
        "gpus = 1",
        "reserved_memory = '1G'",
        "[slurm.conf]\nSelectType = 'select/linear'",
    ] {
        assert_eq!(
            drained(two, &format!("{two}\n{felt}")),
            ["n1", "n2"],
            "{felt}"
        );
    }
}

#[test]
fn only_our_own_drains_are_lifted_and_only_once_they_are_not_needed() {
    let nodes = vec![
        node("n1", "idle+drain", "slurmyard: waiting"),
        node("n2", "idle+drain", "bad fan"),
        node("n3", "down", "Node unexpectedly rebooted"),
        node("n4", "idle+drain", "slurmyard: waiting"),
    ];
    let actions = actions(
        "names = 'n[1-4]'",
        "names = 'n[1-3]'",
        &LiveSlurm {
            nodes,
            ..LiveSlurm::default()
        },
    );
    assert_eq!(actions.resumes, ["n1", "n3"]);
}

#[test]
fn a_reinstall_drains_only_where_jobs_or_their_files_are() {
    let file = |more: &str| {
        cluster(&format!(
            "names = 'n1'\n[hosts.ctl]\nroles = ['control']\n[hosts.both]\nroles = ['login', 'compute'{more}]"
        ))
    };
    let drained = |host: &str, next: &Cluster, has_nfs| {
        let state = State {
            applied: applied(&file("")),
            ..State::generate("c").unwrap()
        };
        let change = Change::new(Action::Change, Subject::Machine).cost(Cost::Replace);
        let actions = NodeActions::of(&PlanInputs {
            cluster: next,
            state: &state,
            next: &applied(next),
            machine_changes: &[(host.into(), change)],
            host_changes: &[],
            accounting: None,
            live: None,
            reconfiguration: None,
            has_nfs,
        });
        Vec::from_iter(actions.drains.into_keys()).join(" ")
    };
    assert_eq!(drained("ctl", &file(""), false), "");
    assert_eq!(drained("both", &file(""), true), "both");
    assert_eq!(drained("ctl", &file(""), true), "both n1");
    assert_eq!(drained("ctl", &file(", 'accounting'"), false), "both n1");
}

#[test]
fn nodes_are_changed_one_by_one_unless_the_servers_would_cut_them_off() {
    let patch = Change::new(Action::Change, Subject::Packages(None)).cost(Cost::Drain);
    let drains = [
        ("n1".into(), DrainReason::Change(patch.clone())),
        ("n2".into(), DrainReason::Leaves),
    ];
    let with = |on_server: Change| {
        let changes = [
            ("ctl", on_server),
            ("n1", patch.clone()),
            ("n2", patch.clone()),
        ];
        let changes = changes.map(|(name, change)| (name.into(), vec![change]));
        one_by_one(&drains.clone().into(), &changes)
    };
    assert_eq!(with(patch.clone()), ["n1"]);
    for shared in [
        Change::new(Action::Change, Subject::File(SLURM_CONF.into())),
        Change::new(Action::Restart, Subject::Service("munge".into())),
        Change::new(Action::Change, Subject::Mount("/home".into())).cost(Cost::Drain),
    ] {
        assert_eq!(with(shared), [""; 0]);
    }
}
