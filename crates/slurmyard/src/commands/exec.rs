//! `exec`: runs a command on one machine, or on many at once.

use std::io::{IsTerminal, Read};
use std::num::NonZeroUsize;
use std::sync::{Arc, atomic::AtomicBool};
use std::time::Duration;

use anyhow::Result;
use deploy::fanout::{self, Ending, Group, Report};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{
    Exit,
    args::Global,
    cluster,
    console::{Terminal, harmless},
};

#[derive(clap::Args)]
pub struct Args {
    /// A machine, or many: hostlists, nodesets, roles or `all`, like 'cn[1-4],login' [default: the login host, else
    /// the controller]
    #[arg(long, value_name = "TARGETS")]
    on: Option<String>,
    /// The user to run as
    #[arg(short, long, default_value = "root")]
    user: String,
    /// The most machines that run the command at once
    #[arg(long, value_name = "N", default_value = "64")]
    fanout: NonZeroUsize,
    /// End the command on a machine after it has run this long, like 30s or 5m [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<std::ffi::OsString>,
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout = slurm::parse_duration(text)?;
    anyhow::ensure!(timeout.as_secs() > 0, "give at least 1s");
    Ok(timeout)
}

pub fn run(args: Args, global: &Global, terminal: &Terminal) -> Result<Exit> {
    let (cluster, loaded) = cluster::find_with_file(global, terminal)?;
    let (context, on) = (cluster.context(), args.on.as_deref());
    let file = loaded.as_ref().map(|loaded| &loaded.cluster);
    let argv = host::command::as_text(&args.command);
    let has_terminal = std::io::stdin().is_terminal();
    if !terminal.json && on.map_or(Ok(true), |on| fanout::is_one_machine(context, file, on))? {
        let argv = fanout::with_timeout(&argv, args.timeout, has_terminal);
        return cluster::exec(deploy::exec(context, on, &args.user, &argv)?);
    }

    // A signal still gives the results so far. Only a second Ctrl-C exits at once, since `timeout` sends TERM twice.
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let input: Box<dyn Read + Send> = match has_terminal {
        true => Box::new(std::io::empty()),
        false => Box::new(std::io::stdin()),
    };
    let request = fanout::Request {
        on,
        user: &args.user,
        argv: &argv,
        fanout: args.fanout.get(),
        timeout: args.timeout,
        interrupted: &interrupted,
    };
    let report = fanout::run(context, file, &request, input)?;
    terminal.result(&report, show)?;
    Ok(match report.succeeded {
        true => Exit::Done,
        false => Exit::Failed,
    })
}

fn show(report: &Report) -> String {
    report.groups.iter().map(show_group).collect()
}

fn show_group(group: &Group) -> String {
    let outcome = &group.outcome;
    let ending = match outcome.result {
        Ending::Exited => &format!("exit {}", outcome.exit_code.unwrap_or(-1)),
        Ending::TimedOut => "timed out",
        Ending::Interrupted => "interrupted",
        Ending::NotStarted => "not started",
        Ending::PoweredDown => "powered down",
        Ending::Unreachable => "unreachable",
    };
    let count = match group.hosts.len() {
        1 => String::new(),
        count => format!(" ({count})"),
    };
    let cut = if outcome.truncated {
        ", output cut short"
    } else {
        ""
    };
    let mut text = format!("--- {}{count}: {ending}{cut}\n", group.hostlist);
    let error = outcome.error.as_deref().unwrap_or_default().as_bytes();
    for output in [&outcome.stdout, &outcome.stderr, error] {
        for line in String::from_utf8_lossy(output).lines() {
            text += &harmless(line);
            text.push('\n');
        }
    }
    text
}
