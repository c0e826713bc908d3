use super::*;

const FILE: &str = "
cluster.name = 'c'
providers.site.kind = 'ssh'
hosts.head.roles = ['control']
nodesets.cpu.names = 'n1'
shares.home = {}
";

/// What is wrong with n1, after `edit` has changed it from a twin of the controller.
fn fault(edit: impl FnOnce(&mut Facts, &mut HostSnapshot)) -> String {
    fault_with("", edit)
}

fn fault_with(more: &str, edit: impl FnOnce(&mut Facts, &mut HostSnapshot)) -> String {
    let cluster = spec::parse(&format!("{FILE}{more}"), "cluster.toml".as_ref(), None)
        .unwrap()
        .cluster;
    let facts = Facts {
        os: "debian-13".into(),
        ..Facts::of_kernel().unwrap()
    };
    let address = [192, 0, 2, 1].into();
    let survey = HostSnapshot {
        runs_systemd: true,
        fullest: ("/".into(), 5000),
        login: Some(host::Login {
            user: "admin".into(),
            uid: 1000,
            home: "/home/admin".into(),
            from: address,
            at: address,
            port: 22,
        }),
        ..HostSnapshot::default()
    };
    let mut node = (
        facts.clone(),
        HostSnapshot {
            boot_id: "other".into(),
            ..survey.clone()
        },
    );
    edit(&mut node.0, &mut node.1);
    let machines = cluster
        .machines()
        .zip([(&facts, &survey), (&node.0, &node.1)]);
    let all: Vec<_> = machines
        .map(|(machine, (facts, survey))| Seen {
            machine,
            facts,
            survey,
        })
        .collect();
    let found = faults(&cluster, "id", &all);
    assert!(found.iter().all(|(name, _)| *name == "n1"), "{found:?}");
    found.into_iter().map(|(_, fault)| fault).collect()
}

#[test]
fn a_fit_machine_passes() {
    assert_eq!(fault(|_, survey| survey.clock = 5.0), "");
}

#[test]
fn every_fault_of_a_machine_is_named_at_once() {
    let all = fault(|facts, survey| {
        (facts.os, facts.slurm_uid) = ("debian-12".into(), Some(990));
        (survey.clock, survey.fullest) = (-400.0, ("/var".into(), 300));
    });
    for part in [
        "runs debian-12, not debian-13",
        "400 s behind head",
        "/var has 300 MiB",
        "slurm is 990",
    ] {
        assert!(all.contains(part), "no {part:?} in {all}");
    }
}

#[test]
fn a_machine_that_is_not_the_one_meant_is_refused() {
    assert!(fault(|_, survey| survey.boot_id.clear()).contains("same machine as head"));
    let marked = |id: &str, machine: &str| {
        fault(|_, survey| {
            survey.owner = Some(host::Owner {
                cluster: "prod".into(),
                id: id.into(),
                machine: machine.into(),
            })
        })
    };
    assert!(marked("another", "n1").contains("belongs to the cluster prod"));
    assert!(marked("id", "n2").contains("this cluster's n2"));
}

#[test]
fn a_share_may_not_lock_the_operator_out() {
    let said = fault(|_, survey| survey.login.as_mut().unwrap().uid = 1001);
    assert!(said.contains("would hide /home/admin"), "{said}");
}

#[test]
fn an_enforcing_machine_is_refused_until_the_file_chooses_a_mode() {
    let said = |more| fault_with(more, |_, survey| survey.selinux_enforces = true);
    assert!(said("").contains("`selinux = \"permissive\"`"));
    assert_eq!(said("install.selinux = 'permissive'"), "");
    assert_eq!(said("install.selinux = 'enforcing'"), "");
}
