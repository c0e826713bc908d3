//! Prologs and epilogs. Slurm runs one script of each kind, which runs the site's in order.

use host::command::quoted;
use host::{Desired, File, Stage};
use proto::paths::JOB_SCRIPTS;
use spec::{Cluster, JobScript, Machine, Role, ScriptScope};

use crate::monitoring::health;
use crate::part::Part;
use crate::slurm::job_environment;
use crate::{HEADER, Inputs, isolation, script};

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
        format!("{JOB_SCRIPTS}/{}", self.key)
    }
}

pub const HEALTH_CHECK: &str = "/etc/slurmyard/job-scripts/HealthCheckProgram";

/// The keys that have a script of the site's or a command of ours. `Prolog` always has the health check.
pub fn chains(cluster: &Cluster) -> impl Iterator<Item = Chain> {
    let prologs = crate::site::software::prologs(cluster).chain(&cluster.prologs);
    let (prologs, epilogs) = (&Vec::from_iter(prologs.cloned()), &cluster.epilogs);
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
    let is_ours = |key| match key {
        "Epilog" => cluster.isolated_partitions().next().is_some(),
        "PrologSlurmctld" => longest_wait_for_nodes(cluster).is_some(),
        key => key == "Prolog",
    };
    (chains.into_iter()).filter(move |chain| !chain.scripts.is_empty() || is_ours(chain.key))
}

/// For how many seconds a job's `PrologSlurmctld` may wait for burst nodes to boot. `None` if it must not wait.
fn longest_wait_for_nodes(cluster: &Cluster) -> Option<u64> {
    let mut elastic = cluster
        .nodesets
        .iter()
        .filter_map(|set| set.elastic.as_ref());
    elastic.find(|elastic| elastic.burst > 0)?;
    let settings = || cluster.slurm.conf.iter();
    let timeouts = settings()
        .filter(|setting| ["PrologEpilogTimeout", "PrologTimeout"].contains(&&*setting.key));
    let Some(timeout) = timeouts
        .map(|setting| setting.value.parse().unwrap_or(0))
        .min()
    else {
        return Some(24 * 3600);
    };
    // Slurm fails a job whose prolog outlasts the timeout, of which a site's own prolog may have used any part.
    let has_own = settings().any(|setting| setting.key == "PrologSlurmctld")
        || (cluster.prologs.iter()).any(|script| script.scope == ScriptScope::Controller);
    (!has_own && timeout >= 10).then_some(timeout / 2)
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
        let runner = format!("#!/bin/sh\n{HEADER}{}\n{theirs}", health::CHECK);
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
        let mut theirs = passed_through(cluster, chain.key, on_failure);
        let is_here = |script: &&JobScript| {
            script.nodesets.is_empty()
                || machine
                    .nodeset
                    .is_some_and(|set| script.nodesets.contains(&set.name))
        };
        for script in chain.scripts.iter().filter(is_here) {
            let path = format!("{}.d/{}", chain.path(), script.name);
            theirs += &format!("{path} || {on_failure}\n");
            out.add(Stage::Base, File::executable(path, script.script.as_str()));
        }
        let mut runner = format!("#!/bin/sh\n{HEADER}status=0\n");
        if chain.scope != ScriptScope::Task {
            runner += &format!("export PATH={}\n", host::command::PATH);
        }
        runner += &with_ours(inputs, machine, chain.key, theirs);
        out.add(
            Stage::Base,
            File::executable(chain.path(), runner + "exit $status\n"),
        );
    }
}

/// The site's lines, and ours before or after them. Every job pays for ours, so each is one process.
fn with_ours(inputs: &Inputs<'_>, machine: &Machine<'_>, key: &str, theirs: String) -> String {
    let internal = format!("{} internal", host::BINARY);
    let isolation = isolation::node_isolation(inputs, machine);
    let isolation = isolation.map(|rules| quoted(&serde_json::json!(rules).to_string()));
    match (key, isolation, longest_wait_for_nodes(inputs.cluster)) {
        ("Prolog", isolation, _) => {
            let isolation =
                isolation.map_or(String::new(), |rules| format!(" --isolation {rules}"));
            let monitor = if inputs.cluster.monitor.is_some() {
                " --monitor"
            } else {
                ""
            };
            let automounts = job_environment::trigger_automounts(inputs);
            format!(
                "{internal} check-node before-job{monitor}{isolation} || exit\n{automounts}{theirs}"
            )
        }
        ("Epilog", Some(rules), _) => {
            format!("{theirs}{internal} clean-node {rules} || status=$?\n")
        }
        ("PrologSlurmctld", _, Some(seconds)) => {
            // The wait only speeds the job up, so its failure is not the job's.
            let wait = format!("{internal} await-nodes {seconds}\n");
            match theirs.is_empty() {
                true => wait,
                false => script::fill(
                    include_str!("site-prolog-once.sh"),
                    &[("@WAIT@\n", &wait), ("@THEIRS@\n", &theirs)],
                ),
            }
        }
        _ => theirs,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prolog_waits_for_burst_nodes_only_within_the_sites_timeout() {
        let wait = |more: &str| {
            let file = format!("cluster.name = 'c'\nnodesets.cpu.static = 1\n{more}");
            longest_wait_for_nodes(
                &spec::parse(&file, "cluster.toml".as_ref(), None)
                    .unwrap()
                    .cluster,
            )
        };
        let (burst, timeout) = (
            "nodesets.cpu.burst = 1\n",
            "slurm.conf.PrologEpilogTimeout = 90\n",
        );
        let own = "slurm.conf.PrologSlurmctld = '/own'\n";
        assert_eq!(wait(""), None);
        assert_eq!(wait(&[burst, own].concat()), Some(86_400));
        assert_eq!(wait(&[burst, timeout].concat()), Some(45));
        assert_eq!(wait(&[burst, timeout, own].concat()), None);
    }
}
