//! Plans each case in `scenarios/`, and compares the plan with the snapshot beside the case.
//!
//! To add a case, write a `NAME.toml` with the keys of [`Scenario`], run the test with `INSTA_UPDATE=always`, and
//! read `NAME.snap`.

use std::collections::BTreeMap;
use std::path::Path;

use host::{Action, Change, Cost, Cpus, Desired, Facts, Subject};
use proto::Platform;
use providers::MachinePlan;
use roles::{DesiredCluster, Inputs, Secrets};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slurm::Version;
use slurm::conf::Conf;
use spec::{Cluster, Loaded, Os};

use super::reconfiguration::interim_conf;
use super::{Plan, loss_lines, plan};
use crate::scheduler::LiveSlurm;
use crate::slurm_conf::SLURM_CONF;
use crate::state::{Applied, Restoring, State};
use crate::up::limit::Limit;
use crate::up::observed::{Observed, People, Releases, SlurmConf};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    /// The lines of the cluster file that the edit leaves alone.
    file: String,
    /// The lines that the edit removes, and those that it adds.
    before: String,
    after: String,
    cluster_is: Condition,
    /// With the keys that the state stores. Any may be left out.
    jobs: Vec<toml::Table>,
    reservations: Vec<toml::Table>,
    /// The machines that the provider would replace.
    replace: Vec<String>,
    /// By machine, a release of Slurm other than that of the file before the edit.
    installed: BTreeMap<String, Version>,
    limit: Vec<String>,
    /// `up` has put the last good slurm.conf back, in place of one that was broken by hand.
    conf_was_put_back: bool,
    /// A partition that the broken slurm.conf had, and the last good one lacks.
    partition_by_hand: String,
    /// The starts of the lines that somebody deleted from slurm.conf.
    deleted_by_hand: Vec<String>,
    added_by_hand: String,
    /// `down` could not list the jobs, or could not reach the controller.
    queue_is_unlisted: bool,
    /// The state files on which slurmctld fails to start.
    truncated_files: Vec<String>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Condition {
    #[default]
    Live,
    /// The machines run, but slurmctld does not.
    Stopped,
    /// slurmctld runs, but Slurm's commands fail.
    Silent,
    /// `down` has deleted the machines.
    Off,
    /// `down` parked the jobs, and the machines have been started again.
    Down,
    /// The jobs are those of a backup, and the machines are new.
    BeingRestored,
}

#[test]
fn each_scenario_gives_its_snapshot() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/up/plan/scenarios");
    let mut paths = Vec::from_iter(
        folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "toml")
    });
    paths.sort();
    assert!(!paths.is_empty());
    for path in paths {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let scenario: Scenario =
            toml::from_str(&std::fs::read_to_string(&path).unwrap()).expect(name);
        let [before, after] = [&scenario.before, &scenario.after]
            .map(|edit| load(&format!("{}\n{edit}", scenario.file)));
        let observed = scenario.observe(&before.cluster, &after.cluster);
        let limit = Limit::new(&after.cluster, &scenario.limit).unwrap();
        let text = plan(&after, &limit, &observed)
            .map_or_else(|error| format!("error: {error:#}"), |plan| describe(&plan));
        insta::with_settings!({snapshot_path => &folder, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, text);
        });
    }
}

/// The plan's decisions. Of the changes to machines, which are its input, only that to slurm.conf.
fn describe(plan: &Plan) -> String {
    let mut lines = Vec::new();
    let mut add =
        |label: &str, text: &dyn ToString| lines.push(format!("{label}: {}", text.to_string()));
    for (host, changes) in &plan.host_changes {
        for change in changes
            .iter()
            .filter(|change| change.is_to_file(SLURM_CONF))
        {
            add(
                if change.drift { "repair" } else { "change" },
                &format!("slurm.conf on {host}"),
            );
        }
    }
    for (node, why) in &plan.nodes.drains {
        add("drain", &format!("{node}: {why}"));
    }
    if plan.refusals.is_empty() && plan.accounting.is_none() {
        for what in plan.withdrawn() {
            add("ask slurmctld whether a job needs", &what);
        }
    }
    for node in &plan.upgrade_drains {
        add("drain before the upgrade", node);
    }
    loss_lines(&plan.losses)
        .iter()
        .for_each(|loss| add("lose", loss));
    plan.questions
        .iter()
        .for_each(|question| add("ask", question));
    plan.refusals
        .iter()
        .for_each(|refusal| add("refuse", refusal));
    plan.warnings
        .iter()
        .for_each(|warning| add("warn", warning));
    plan.notes.iter().for_each(|note| add("note", note));
    plan.note_of_started_machines()
        .iter()
        .for_each(|note| add("if the next plan is refused", note));
    add("has work", &plan.has_work);
    lines.join("\n")
}

impl Scenario {
    fn on_disk(&self, written: &str) -> String {
        if self.conf_was_put_back {
            return interim_conf(written, &[&self.partition_by_hand]).unwrap();
        }
        let is_deleted = |line: &str| {
            self.deleted_by_hand
                .iter()
                .any(|start| line.starts_with(start))
        };
        let kept = written
            .split_inclusive('\n')
            .filter(|line| !is_deleted(line));
        kept.chain([self.added_by_hand.as_str()]).collect()
    }

    fn observe(&self, before: &Cluster, after: &Cluster) -> Observed {
        let ((applied, old), (wanted, new)) = (render(before), render(after));
        let is_live = self.cluster_is == Condition::Live;
        let is_stopped = self.cluster_is == Condition::Stopped;
        // The controller is the one that the last `up` set up.
        let has_run = is_live || is_stopped || self.cluster_is == Condition::Silent;
        let installed = before
            .machines()
            .map(|machine| (machine.name.to_owned(), release(before)));
        let mut state = State {
            applied,
            generation: 1,
            unfinished: false,
            ..State::generate("c").unwrap()
        };
        let live = LiveSlurm {
            jobs: self.jobs.iter().map(over_defaults).collect(),
            reservations: self.reservations.iter().map(over_defaults).collect(),
            ..LiveSlurm::default()
        };
        if !has_run {
            state.parked_jobs = live.jobs.clone();
            state.parked_reservations = live.reservations.clone();
        }
        state.is_down = self.cluster_is == Condition::Down && !self.queue_is_unlisted;
        state.unlisted_queue_conf =
            (has_run || self.queue_is_unlisted).then(|| slurm_conf(&old[before.control_host()]));
        let stored = Some(state.clone());
        state.restoring = (self.cluster_is == Condition::BeingRestored).then(Restoring::default);

        let written = slurm_conf(&old[before.control_host()]);
        let on_disk = self.on_disk(&written);
        let host_changes = after.machines().filter_map(|machine| {
            let mut changes = new[machine.name].changes_from(old.get(machine.name)?);
            if machine.name == before.control_host() && on_disk != written {
                changes.push(
                    Change::new(Action::Change, Subject::File(SLURM_CONF.into())).drift(true),
                );
            }
            if changes.iter().any(|change| change.is_to_file(SLURM_CONF)) {
                changes.push(Change::new(
                    Action::Reload,
                    Subject::Service("slurmctld".into()),
                ));
            }
            if machine.name == before.control_host() && is_stopped {
                changes.push(
                    Change::new(Action::Start, Subject::Service("slurmctld".into())).drift(true),
                );
            }
            if self.installed.contains_key(machine.name) {
                changes
                    .push(Change::new(Action::Change, Subject::Packages(None)).cost(Cost::Drain));
            }
            Some((machine.name.to_owned(), changes))
        });
        let host_changes = Vec::from_iter(host_changes);

        let replacement = Change::new(Action::Change, Subject::Machine).cost(Cost::Replace);
        let mut observed = Observed {
            machines: MachinePlan {
                os: Os::Debian13,
                platform: Platform::default(),
                new_machine: facts(),
                cloud_machines: Default::default(),
                changes: self
                    .replace
                    .iter()
                    .map(|name| (name.clone(), replacement.clone()))
                    .collect(),
            },
            fleet: None,
            uses_existing_hosts: false,
            control: Some(after.control_host().into()),
            stored,
            is_state_lost: false,
            backup_made: state.restoring.map(|_| "2026-01-01 00:00:00 UTC".into()),
            state: Some(state),
            foreign_slurm: Vec::new(),
            people: People {
                cluster: after.clone(),
                renames: Vec::new(),
                conflicts: Vec::new(),
            },
            releases: Some(Releases {
                wanted: release(after),
                installed: installed.chain(self.installed.clone()).collect(),
                os: Os::Debian13,
            }),
            wanted,
            wanted_conf: None,
            host_changes,
            node_changes: Vec::new(),
            unreachable: Vec::new(),
            database_setup: None,
            live: is_live.then_some(live),
            accounting: is_live.then(Default::default),
            slurm_conf: Some(SlurmConf {
                old: (has_run || self.queue_is_unlisted).then(|| Conf::parse(&on_disk).unwrap()),
                new: Conf::parse(&slurm_conf(&new[after.control_host()])).unwrap(),
                running: None,
                is_stopped: is_stopped || !has_run,
                truncated_files: self.truncated_files.clone(),
                missing_queue: None,
            }),
            grid: None,
            awaiting_rollout: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
        };
        if self.cluster_is == Condition::Off {
            (observed.control, observed.stored, observed.state) = (None, None, None);
            (
                observed.releases,
                observed.slurm_conf,
                observed.host_changes,
            ) = (None, None, Vec::new());
            let add = Change::new(Action::Add, Subject::Machine);
            observed.machines.changes = after
                .machines()
                .map(|machine| (machine.name.into(), add.clone()))
                .collect();
        }
        observed
    }
}

fn over_defaults<T: Default + Serialize + DeserializeOwned>(keys: &toml::Table) -> T {
    let mut value = serde_json::to_value(T::default()).unwrap();
    for (key, given) in keys {
        value[key] = serde_json::to_value(given).unwrap();
    }
    serde_json::from_value(value).unwrap()
}

fn load(text: &str) -> Loaded {
    let text = format!("cluster.name = 'c'\n{text}");
    spec::parse(&text, "cluster.toml".as_ref(), None).unwrap()
}

/// A cluster whose file goes on in the table of its nodeset `cpu`.
pub fn cluster(nodeset: &str) -> Cluster {
    load(&format!("[nodesets.cpu]\n{nodeset}")).cluster
}

pub fn applied(cluster: &Cluster) -> Applied {
    render(cluster).0
}

fn release(cluster: &Cluster) -> Version {
    cluster.installation.slurm_version(Os::Debian13)
}

fn facts() -> Facts {
    Facts {
        os: "debian-13".into(),
        slurm_version: None,
        memory_mib: 16_000,
        cpus: Cpus {
            sockets: 1,
            cores_per_socket: 4,
            threads_per_core: 1,
            restricted: false,
        },
        ..Facts::of_kernel().unwrap()
    }
}

/// What an `up` of this cluster records in the state, and the resources of each machine.
fn render(cluster: &Cluster) -> (Applied, BTreeMap<&str, Desired>) {
    let facts = facts();
    let inputs = Inputs {
        cluster,
        id: "id",
        platform: &Platform::default(),
        facts: &|_| &facts,
        secrets: &Secrets::masked(),
        inherited: &Default::default(),
        slurm: release(cluster),
    };
    let blueprint = DesiredCluster::new(inputs);
    let resources = cluster
        .machines()
        .map(|machine| (machine.name, blueprint.desired(&machine)));
    let resources = BTreeMap::from_iter(resources);
    (Applied::of(&inputs, &blueprint, &resources), resources)
}

fn slurm_conf(control: &Desired) -> String {
    crate::slurm_conf::within(control).unwrap()
}
