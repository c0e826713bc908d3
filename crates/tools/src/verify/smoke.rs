//! On each node: a job starts, sees its shares, users and GPUs, agrees on the time, and reaches accounting.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use host::command::Run;
use host::wait::{self, Poll};
use proto::health::Culprit;

use super::job_failures::JOBS_AT_ONCE;
use super::jobs::{Job, JobResult};
use super::suite::{Node, Suite, TestEnd};
use super::{Test, counted};

/// Beyond the rounding to whole seconds.
const CLOCK_TOLERANCE: u64 = 2;

/// What the other tests need to know of a node.
#[derive(Debug, Clone, Default)]
pub struct NodeFacts {
    pub is_container: bool,
    pub has_infiniband: bool,
    /// Of `xhpl`, `hpcc`, `IMB-MPI1` and `mpicc`.
    pub programs: Vec<String>,
    pub online_cpus: u32,
    pub cpu_model: String,
    pub peak_gflops_per_core: Option<f64>,
}

pub fn run(suite: &mut Suite<'_>) -> TestEnd {
    if suite.nodes.is_empty() {
        if suite.summary.findings.is_empty() {
            let problem = "no node can be tested; `--nodes` starts those that are powered down";
            suite.add_finding(Culprit::Cluster, Vec::new(), problem.into());
        }
        return TestEnd::Skipped("no node takes jobs".into());
    }
    let all = suite.nodes.len();
    suite.progress(&format!("waiting for a job on {}", counted(all, "node")));
    let users = user_arguments(&suite.request.expected.users);
    let jobs = Vec::from_iter(suite.nodes.iter().map(|node| job(suite, node, &users)));
    let done = suite.run_on_each_node(&jobs, JOBS_AT_ONCE);
    let mut faults = Vec::new();
    for node in &mut suite.nodes {
        if let Some(result) = done.get(&node.capacity.name) {
            node.seen = seen(result);
            let problems = problems(result, node.capacity.gpus).into_iter();
            faults.extend(problems.map(|problem| (node.capacity.name.clone(), problem)));
        }
    }
    suite.blame(&faults);
    check_accounting(suite, &done);
    TestEnd::Completed(format!(
        "a job ran on {} of {}",
        done.len(),
        counted(all, "node")
    ))
}

/// Uses this host's uid for each user, since the cluster file alone does not always determine the uid.
fn user_arguments(users: &[(String, u32)]) -> Vec<String> {
    let argument = |(name, of_file): &(String, u32)| {
        let here = Run::new(["id", "-u", "--", name]).stdout();
        let uid = here.unwrap_or_else(|_| of_file.to_string());
        format!("user={name}:{}", uid.trim())
    };
    users.iter().map(argument).collect()
}

fn job(suite: &Suite<'_>, node: &Node, users: &[String]) -> Job {
    let (expected, name, gpus) = (
        &suite.request.expected,
        &node.capacity.name,
        node.capacity.gpus,
    );
    let shares = (expected.shares.iter())
        .filter(|(_, server)| server.as_ref() != Some(name))
        .map(|(path, _)| format!("share={path}"));
    let mut options = vec!["--ntasks=1".into(), "--mpi=none".into()];
    options.extend((gpus > 0).then(|| format!("--gres=gpu:{gpus}")));
    Job {
        test: Test::Smoke,
        nodes: vec![name.clone()],
        script: include_str!("smoke.sh"),
        args: shares.chain(users.to_vec()).collect(),
        input: b"now\n".into(),
        time_limit: Duration::from_secs(300),
        args_alone: None,
        options,
    }
}

fn problems(result: &JobResult, declared_gpus: u32) -> Vec<String> {
    let mut problems = Vec::from_iter(result.lines_after("fault").map(String::from));
    if let Some(user) = result.lines_after("stranger").next() {
        problems.push(format!(
            "the user {user} is unknown on the node, or has another uid there"
        ));
    }
    let gpus = result
        .lines_after("gpus")
        .filter_map(|text| text.parse::<u32>().ok());
    let gpus = gpus.max().unwrap_or(0);
    if gpus < declared_gpus {
        problems.push(format!(
            "a job finds {gpus} of the node's {declared_gpus} GPUs"
        ));
    }
    let seconds = |time: SystemTime| {
        (time.duration_since(SystemTime::UNIX_EPOCH)).map_or(0, |elapsed| elapsed.as_secs())
    };
    let clock = result
        .lines_after("clock")
        .find_map(|text| text.parse::<u64>().ok());
    let Some((clock, (asked, answered))) = clock.zip(result.exchange) else {
        problems.push("the job ended without printing the node's clock".into());
        return problems;
    };
    let skews = [
        (clock.saturating_sub(seconds(answered)), "ahead of"),
        (seconds(asked).saturating_sub(clock), "behind"),
    ];
    // The text must be the same for every node, so that a wrong clock on the submitting host is blamed on the cluster.
    for (_, way) in skews
        .into_iter()
        .filter(|(skew, _)| *skew > CLOCK_TOLERANCE)
    {
        problems.push(format!(
            "the node's clock is over {CLOCK_TOLERANCE} s {way} the submitting host's"
        ));
    }
    problems
}

fn seen(result: &JobResult) -> NodeFacts {
    let programs = Vec::from_iter(result.lines_after("has").map(String::from));
    let cpu = |key| result.lines_after(key).next().unwrap_or_default();
    let (model, flags) = (cpu("cpu model name"), cpu("cpu flags"));
    let has = |flag: &str| flags.split(' ').any(|found| found == flag);
    // Zen 4 takes two cycles for each 512-bit instruction.
    let is_zen_4 = cpu("cpu vendor_id") == "AuthenticAMD" && cpu("cpu cpu family") == "25";
    let widths = [
        ("avx512f", 32.0),
        ("fma", 16.0),
        ("avx", 8.0),
        ("sse2", 4.0),
    ];
    let per_cycle = (widths.into_iter().skip(usize::from(is_zen_4))).find(|(flag, _)| has(flag));
    let number = |text: &str| {
        text.parse::<f64>()
            .ok()
            .filter(|value| *value > 0.0 && value.is_finite())
    };
    let ghz = (model.rsplit_once("@ "))
        .and_then(|(_, clock)| number(clock.strip_suffix("GHz")?))
        .or_else(|| Some(result.lines_after("khz").find_map(number)? / 1e6))
        .or_else(|| Some(number(cpu("cpu cpu MHz"))? / 1e3));
    NodeFacts {
        is_container: programs.iter().any(|program| program == "container"),
        has_infiniband: programs.iter().any(|program| program == "infiniband"),
        online_cpus: cpu("online").parse().unwrap_or(1),
        cpu_model: model.into(),
        peak_gflops_per_core: per_cycle.zip(ghz).map(|((_, flops), ghz)| flops * ghz),
        programs,
    }
}

fn check_accounting(suite: &mut Suite<'_>, done: &BTreeMap<String, JobResult>) {
    let (slurm, name) = (
        suite.launcher.slurm.client(),
        suite.launcher.name(Test::Smoke),
    );
    let storage = slurm.config_value("AccountingStorageType");
    if storage.is_ok_and(|plugin| plugin.is_none_or(|name| name.ends_with("/none"))) {
        return suite
            .note("this cluster has no accounting storage, so accounting was not checked".into());
    }
    let ids = Vec::from_iter(
        done.values()
            .filter_map(|result| result.lines_after("job").next()),
    );
    suite.progress("waiting for accounting to have the jobs");
    let waited = wait::until(
        "accounting to have the jobs",
        suite.request.patience,
        || {
            let known = slurm
                .accounted_jobs(&name)
                .map(HashSet::<String>::from_iter);
            let why = match known {
                Ok(known) => match ids.iter().find(|id| !known.contains(**id)) {
                    None => return Ok(Poll::Ready(())),
                    Some(id) => format!("accounting lacks job {id}"),
                },
                Err(error) => format!("{:.300}", error.to_string()),
            };
            std::thread::sleep(Duration::from_millis(500));
            Ok(Poll::Pending(why))
        },
    );
    if let Err(error) = waited {
        suite.add_finding(Culprit::Cluster, Vec::new(), format!("{error:#}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verify::jobs::Ending;

    /// Asked at 1000, and answered at 1030.
    fn result(stdout: &str) -> JobResult {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        JobResult {
            ending: Ending::Done,
            stdout: stdout.into(),
            exchange: Some((at(1000), at(1030))),
        }
    }

    #[test]
    fn a_slow_node_has_the_right_time_and_a_wrong_clock_is_named() {
        assert!(problems(&result("clock 1015\ngpus 0\ngpus 2\n"), 2).is_empty());
        let wanted = [
            "a job finds 1 of the node's 2 GPUs",
            "the node's clock is over 2 s behind the submitting host's",
        ];
        assert_eq!(problems(&result("clock 991\ngpus 1\n"), 2), wanted);
        assert!(problems(&result("clock 1040\n"), 0)[0].contains("over 2 s ahead"));
    }

    #[test]
    fn the_peak_comes_from_the_clock_and_the_vector_units() {
        let peak = |text| seen(&result(text)).peak_gflops_per_core;
        let xeon = "khz 000\ncpu model name Xeon @ 2.50GHz\ncpu flags sse2 fma avx512f\n";
        let epyc =
            "khz 2000000\ncpu vendor_id AuthenticAMD\ncpu cpu family 25\ncpu flags fma avx512f\n";
        assert_eq!(
            [xeon, epyc, "khz \n"].map(peak),
            [Some(80.0), Some(32.0), None]
        );
    }
}
