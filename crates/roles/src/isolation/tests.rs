//! Tests of isolation's settings, and of its prolog and epilog.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use host::command::Run;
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

/// Whether the node's prolog lets the second job join the first. Each is `USER|ACCOUNT|PARTITION|LABEL`.
fn prolog_admits(isolate: &str, slurm: Version, jobs: [&str; 2]) -> bool {
    let file = FILE.replace("'user'", isolate);
    let script = text(&desired(&file, slurm, "n1"), "/clean-node")
        .replace("/run/slurmyard-tenant-jobs", "$PWD/jobs")
        .replace("/var/spool/slurmyard-tenants", "$PWD/users");
    // The first job's note is there, so the node is not empty, and nothing is cleaned.
    let harness = r#"
        cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT
        mkdir jobs users && : >jobs/1 && cat >prolog
        printf '1|RUNNING|%s\n2|RUNNING|%s\n' "$1" "$2" >queue
        printf '#!/bin/sh\ncat queue\n' >squeue && chmod +x squeue
        PATH=$PWD:$PATH SLURM_JOB_ID=2 SLURM_JOB_UID=0 SLURMD_NODENAME=n1 sh prolog prolog"#;
    let run = Run::new(crate::shell(harness, &jobs)).stdin(script.as_bytes());
    let output = run.output().unwrap();
    let is_refused = output.stderr.contains("is here, and this one is of");
    assert_eq!(output.code != 0, is_refused, "{}", output.stderr);
    !is_refused
}

#[test]
fn the_prolog_needs_no_label_to_keep_tenants_apart() {
    let (old, new) = (Version::OLDEST, Version::new(24, 11));
    for (isolate, slurm, jobs, admits) in [
        ("'user'", old, ["u1|a|ci|", "u2|a|ci|"], false),
        ("'user'", old, ["u1|a|ci|", "u2|a|open|"], false),
        ("'user'", old, ["u1|a|ci|", "u1|a|open|"], true),
        ("'user'", old, ["u1|a|open|", "u2|b|open|"], true),
        ("'user'", new, ["u1|a|ci|user:u1", "u1|a|open|open"], false),
        ("'account'", new, ["u1|a|ci|N/A", "u2|b|ci|N/A"], false),
        (
            "'account'",
            new,
            ["u1|a|ci|account:a", "u2|a|ci|account:a"],
            true,
        ),
        (
            "'account'",
            new,
            ["u1|a|ci|account:a", "u2|b|ci|account:a"],
            false,
        ),
        ("'group'", new, ["u1|a|ci|group:p", "u2|b|ci|group:p"], true),
        ("'group'", new, ["u1|a|ci|group:p", "u2|a|ci|N/A"], false),
        ("'group'", new, ["u1|a|ci|open", "u2|a|ci|open"], false),
    ] {
        assert_eq!(
            prolog_admits(isolate, slurm, jobs),
            admits,
            "{isolate} {jobs:?}"
        );
    }
}

#[test]
fn cleaning_closes_files_in_a_local_folder_and_never_in_a_share() {
    let temporary = tempfile::tempdir().unwrap();
    let root = temporary.path().to_str().unwrap();
    let entries = [
        ("scratch/own", 0o700),
        ("data/own", 0o755),
        ("sandbox-shares/data/own", 0o755),
        // A share whose top folder belongs to the user.
        ("scratch/project", 0o755),
    ];
    for (entry, _) in entries {
        let path = temporary.path().join(entry);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    let file =
        format!("{FILE}shares.data.path = '/data'\nshares.project.path = '/scratch/project'");
    let mut cluster = spec::parse(&file, "cluster.toml".as_ref(), None)
        .unwrap()
        .cluster;
    for share in &mut cluster.shares {
        share.path.insert_str(0, root);
    }
    let mut platform = crate::tests::sandbox();
    platform.sandbox.as_mut().unwrap().shares_dir = format!("{root}/sandbox-shares");
    let node = crate::tests::on_platform(&cluster, &platform, &crate::tests::server(), "n1");

    // Only the script's functions, with the search for public folders confined to the test's own.
    let script = text(&node, "/clean-node");
    let (functions, _) = script.split_once("\n[ -d $jobs ]").unwrap();
    let harness = r#"
        public_folders() { printf '%s\n' "$ROOT/scratch" "$ROOT/data" "$ROOT/sandbox-shares/data"; }
        is_local() { :; }
        close_files "$(id -u)""#;
    let run = Run::new(["sh", "-c", &[functions, harness].concat()]);
    run.env("ROOT", root).stdout().unwrap();
    for (entry, mode) in entries {
        let found = fs::metadata(temporary.path().join(entry)).unwrap();
        assert_eq!(found.permissions().mode() & 0o777, mode, "{entry}");
    }
}
