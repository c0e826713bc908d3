//! Command lines for `sbatch` and `srun`. The caller spawns them itself, because it needs their pipes and signals,
//! which a [`super::Runner`] does not offer.

use crate::hostlist;

/// The options that decide where a job may run, and who pays for it.
#[derive(Debug, Clone, Default)]
pub struct JobOptions {
    pub partition: Option<String>,
    pub reservation: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub mcs_label: Option<String>,
    pub gres: Option<String>,
    pub constraint: Option<String>,
}

impl JobOptions {
    /// Keep the order: `pack` finds its running allocations by a digest of this list.
    pub fn arguments(&self) -> Vec<String> {
        let options = [
            ("partition", &self.partition),
            ("reservation", &self.reservation),
            ("account", &self.account),
            ("qos", &self.qos),
            ("mcs-label", &self.mcs_label),
            ("gres", &self.gres),
            ("constraint", &self.constraint),
        ];
        let given =
            |(name, value): (&str, &Option<String>)| Some(format!("--{name}={}", value.as_ref()?));
        options.into_iter().filter_map(given).collect()
    }
}

/// A one-node batch job that exists only for steps to run in. It has no output, and is never requeued.
pub struct Placeholder<'a> {
    pub name: &'a str,
    pub options: &'a JobOptions,
    pub cpus: u64,
    pub memory_mib: Option<u64>,
    pub minutes: u64,
    /// Lets Slurm shorten the job to this, to fit a backfill gap or a QOS's limit.
    pub min_minutes: Option<u64>,
}

impl Placeholder<'_> {
    /// The script goes on standard input. Read the output with [`submitted_number`].
    pub fn sbatch(&self) -> Vec<String> {
        let mut argv = words("sbatch --parsable --no-requeue --nodes=1");
        argv.extend(self.options.arguments());
        argv.push(format!("--time={}", self.minutes));
        argv.extend(self.min_minutes.map(|min| format!("--time-min={min}")));
        argv.push(format!("--job-name={}", self.name));
        argv.push(format!("--cpus-per-task={}", self.cpus));
        argv.extend(words("--ntasks=1 --chdir=/ --output=/dev/null"));
        argv.extend(self.memory_mib.map(|mib| format!("--mem={mib}M")));
        argv
    }
}

/// The job number in the output of `sbatch --parsable`, which a site's wrapper may have added lines to.
pub fn submitted_number(stdout: &str) -> Option<u32> {
    let mut lines = stdout.lines().rev();
    lines.find_map(|line| line.split(';').next()?.trim().parse().ok())
}

/// An `srun` for one task in a running job, beside the job's other steps. The caller appends the task's command.
///
/// Each such step has all of the job's CPUs, and the kernel shares them out.
pub fn srun_overlapping(
    job: u32,
    name: &str,
    memory_mib: u64,
    minutes: Option<u64>,
) -> Vec<String> {
    let mut argv = vec!["srun".into(), format!("--jobid={job}")];
    argv.extend(words(
        "--overlap --whole --nodes=1 --ntasks=1 --cpu-bind=none",
    ));
    argv.extend(words("--mpi=none --export=ALL --chdir=/ --quiet"));
    argv.push(format!("--mem={memory_mib}M"));
    argv.push(format!("--job-name={name:.64}"));
    argv.extend(minutes.map(|minutes| format!("--time={minutes}")));
    argv
}

/// An `srun` for a new job on exactly these nodes, which ends as soon as a task fails. The caller appends the
/// layout of the tasks, and their command.
pub fn srun_on_nodes(
    nodes: &[String],
    name: &str,
    options: &JobOptions,
    minutes: u64,
) -> Vec<String> {
    let mut argv = words("srun");
    argv.extend(options.arguments());
    argv.extend([
        format!("--job-name={name}"),
        format!("--nodelist={}", hostlist::fold(nodes)),
        format!("--nodes={}", nodes.len()),
        format!("--time={minutes}"),
    ]);
    argv.extend(words("--chdir=/ --kill-on-bad-exit=1"));
    argv
}

/// An `srun` of `true` on this node, which fails unless it can start within seconds. It has the defaults that users get.
pub fn srun_probe(partition: &str, node: &str) -> Vec<String> {
    let mut argv = words("srun --job-name=slurmyard-probe --immediate=5 --time=1 --ntasks=1");
    argv.extend(["--partition", partition, "--nodelist", node, "true"].map(String::from));
    argv
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}
