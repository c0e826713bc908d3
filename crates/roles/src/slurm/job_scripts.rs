//! Prologs and epilogs. Slurm runs one script of each kind, which runs the site's in order.

use host::{Desired, File, Stage};
use spec::{Cluster, JobScript, Machine, Role, ScriptScope};

use crate::monitoring::health;
use crate::part::{Part, parts};
use crate::slurm::job_environment;
use crate::{HEADER, Inputs, script};

const DIR: &str = "/etc/slurmyard/job-scripts";

pub(crate) const PART: Part = Part {
    applies_to: Cluster::has_slurm,
    add,
    ..Part::EMPTY
};

/// One of Slurm's keys, with the scripts behind it.
pub struct Chain {
    pub key: &'static str,
    scope: ScriptScope,
    scripts: Vec<JobScript>,
}

impl Chain {
    pub fn path(&self) -> String {
        format!("{DIR}/{}", self.key)
    }
}

pub const HEALTH_CHECK: &str = "/etc/slurmyard/job-scripts/HealthCheckProgram";

/// The keys that have at least one script. `Prolog` always has the health check.
pub fn chains(cluster: &Cluster) -> impl Iterator<Item = Chain> {
    let ours = parts(cluster).flat_map(|part| (part.prologs)(cluster));
    let theirs = crate::site::software::prologs(cluster).chain(&cluster.prologs);
    let prologs = &Vec::from_iter(ours.chain(theirs.cloned()));
    let ours = parts(cluster).flat_map(|part| (part.epilogs)(cluster));
    let epilogs = &Vec::from_iter(cluster.epilogs.iter().cloned().chain(ours));
    let all = [
        ("Prolog", ScriptScope::Node, prologs),
        ("Epilog", ScriptScope::Node, epilogs),
        ("TaskProlog", ScriptScope::Task, prologs),
        ("TaskEpilog", ScriptScope::Task, epilogs),
        ("PrologSlurmctld", ScriptScope::Controller, prologs),
        ("EpilogSlurmctld", ScriptScope::Controller, epilogs),
    ];
    let chains = all.map(|(key, scope, scripts)| Chain {
        key,
        scope,
        scripts: scripts
            .iter()
            .filter(|script| script.scope == scope)
            .cloned()
            .collect(),
    });
    chains
        .into_iter()
        .filter(|chain| !chain.scripts.is_empty() || chain.key == "Prolog")
}

/// Lines that run the programs which the site passes through under this key. Slurm takes patterns there.
fn passed_through(cluster: &Cluster, key: &str, on_failure: &str) -> String {
    let settings = cluster
        .slurm
        .conf
        .iter()
        .filter(|setting| setting.key == key);
    let run = |setting: &spec::Setting| {
        let values = [("@ON_FAILURE@", on_failure), ("@PATTERN@", &setting.value)];
        script::fill(include_str!("site-programs.sh"), &values)
    };
    settings.map(run).collect()
}

fn add(inputs: &Inputs<'_>, machine: &Machine<'_>, out: &mut Desired) {
    let cluster = inputs.cluster;
    if machine.has(Role::Compute) {
        let theirs = passed_through(cluster, "HealthCheckProgram", "exit");
        let runner = format!("#!/bin/sh\n{HEADER}{} joining\n{theirs}", health::CHECK);
        out.add(Stage::Base, File::executable(HEALTH_CHECK, runner));
    }
    for chain in chains(cluster) {
        let runs_on = match chain.scope {
            ScriptScope::Controller => Role::Control,
            ScriptScope::Node | ScriptScope::Task => Role::Compute,
        };
        if !machine.has(runs_on) {
            continue;
        }
        // A failed prolog stops the rest. Epilogs clean up, so all of them run.
        let on_failure = if chain.key.contains("Prolog") {
            "exit"
        } else {
            "status=$?"
        };
        let mut runner = format!("#!/bin/sh\n{HEADER}status=0\n");
        if chain.scope != ScriptScope::Task {
            runner += &format!("export PATH={}\n", host::command::PATH);
        }
        if chain.key == "Prolog" {
            runner += &format!("{} || exit\n", health::CHECK);
            runner += &job_environment::trigger_automounts(inputs);
        }
        runner += &passed_through(cluster, chain.key, on_failure);
        let is_here = |script: &&JobScript| {
            script.nodesets.is_empty()
                || machine
                    .nodeset
                    .is_some_and(|set| script.nodesets.contains(&set.name))
        };
        for script in chain.scripts.iter().filter(is_here) {
            let path = format!("{}.d/{}", chain.path(), script.name);
            runner += &format!("{path} || {on_failure}\n");
            out.add(Stage::Base, File::executable(path, script.script.as_str()));
        }
        out.add(
            Stage::Base,
            File::executable(chain.path(), runner + "exit $status\n"),
        );
    }
}
