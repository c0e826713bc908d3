//! `pack`: runs a command in an allocation that several commands share.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use host::BadRequest;
use tools::pack::{Ending, Factor, Request};

use crate::{
    Exit,
    args::Global,
    console::{Terminal, harmless},
};

/// The same exit code as `timeout` uses.
const OUT_OF_TIME: u8 = 124;

#[derive(clap::Args)]
#[command(after_help = "\
The exit code is the command's own, 124 if it ran out of time, or 125 if the cluster failed it.
/etc/slurm/pack.toml may cap the factor.")]
pub struct Args {
    /// How many CPUs the command counts as using
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = cpus())]
    cpus: u64,
    /// The command's memory limit, like 500M or 2G [default: an even share of the allocation's]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    mem: Option<u64>,
    /// The command's time limit, which the allocation must have left [default: the allocation's end]
    #[arg(short, long, value_parser = length)]
    time: Option<Duration>,
    /// How many CPUs' worth of commands may share each CPU [default: 2, or the site's]
    #[arg(long, value_name = "F")]
    factor: Option<Factor>,
    /// The allocation's partition
    #[arg(short, long, env = "SBATCH_PARTITION")]
    partition: Option<String>,
    /// The account that the allocation is charged to
    #[arg(short = 'A', long, env = "SBATCH_ACCOUNT")]
    account: Option<String>,
    /// The allocation's QOS
    #[arg(long, env = "SBATCH_QOS")]
    qos: Option<String>,
    /// The allocation's tenant, in a partition that isolates by label or by group
    #[arg(long, value_name = "LABEL")]
    mcs_label: Option<String>,
    /// The allocation's GPUs, job labels and other GRES, which its commands share
    #[arg(long, value_name = "LIST")]
    gres: Option<String>,
    /// The features that the allocation's node must have
    #[arg(short = 'C', long, value_name = "FEATURES")]
    constraint: Option<String>,
    /// How long to wait for an allocation
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = slurm::parse_duration)]
    queue_timeout: Duration,
    /// The CPUs of a new allocation [default: --cpus]
    #[arg(long, value_name = "N", value_parser = cpus())]
    allocation_cpus: Option<u64>,
    /// The time limit of a new allocation [default: twice --time, at least 2h, within the partition's]
    #[arg(long, value_name = "TIME", value_parser = length)]
    allocation_time: Option<Duration>,
    /// How long a new allocation outlives its last command
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = slurm::parse_duration)]
    idle: Duration,
    /// The command's working directory on the node [default: this directory]
    #[arg(short = 'D', long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    /// The exit code for a failure of the cluster
    #[arg(long, value_name = "CODE", default_value_t = 125, value_parser = clap::value_parser!(u8).range(1..))]
    failure_code: u8,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn cpus() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..=65_533)
}

fn memory(text: &str) -> Result<u64> {
    let size = slurm::client::steps::mebibytes(text).filter(|size| *size > 0);
    size.context("not an amount of memory: write it like 500M or 2G")
}

fn length(text: &str) -> Result<Duration> {
    let length = slurm::parse_duration(text)?;
    ensure!(!length.is_zero(), "the time must be longer than 0");
    Ok(length)
}

impl Args {
    fn into_request(self) -> Result<Request> {
        for (option, is_less) in [
            (
                "cpus",
                self.allocation_cpus.is_some_and(|cpus| cpus < self.cpus),
            ),
            (
                "time",
                self.allocation_time
                    .is_some_and(|time| Some(time) < self.time),
            ),
        ] {
            let message = format!("--allocation-{option} is less than --{option}");
            ensure!(!is_less, BadRequest(message));
        }
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let directory = std::path::absolute(self.chdir.unwrap_or(".".into()));
        Ok(Request {
            command: self.command,
            directory: directory.context("can't find the current directory; pass --chdir")?,
            cpus: self.cpus,
            memory_mib: self.mem,
            time: self.time,
            factor: self.factor,
            partition: given(self.partition),
            account: given(self.account),
            qos: given(self.qos),
            mcs_label: given(self.mcs_label),
            gres: given(self.gres),
            constraint: given(self.constraint),
            queue_timeout: self.queue_timeout,
            allocation_cpus: self.allocation_cpus,
            allocation_time: self.allocation_time,
            idle: self.idle,
        })
    }
}

/// Returns only for a mistake in the arguments. Otherwise exits with the command's own exit code.
pub fn run(args: Args, _global: &Global, terminal: &Terminal) -> Result<Exit> {
    let failure_code = args.failure_code;
    let note = |text: &str| terminal.say(&format!("slurmyard pack: {}", harmless(text)));
    let code = match tools::pack::run(&args.into_request()?, &note) {
        Ok(Ending::Exited(code)) => code.into(),
        Ok(Ending::Signalled(signal)) => 128 + signal,
        Ok(Ending::OutOfMemory(code, limit)) => {
            note(&format!(
                "the command ran out of its {limit} MiB of memory; raise the limit with --mem"
            ));
            code.into()
        }
        Ok(Ending::OutOfTime) => {
            note("the command ran out of time; raise the limit with --time");
            OUT_OF_TIME.into()
        }
        Err(error) => {
            note(&format!("error: {error:#}"));
            failure_code.into()
        }
    };
    std::process::exit(code)
}
