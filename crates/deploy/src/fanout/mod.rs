//! `exec` on many machines at once.

mod input;
mod outcome;
mod process;
mod routes;

use std::io::Read;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use host::parallel::{self, locked};
use providers::ssh::{self, Gate};
use spec::Cluster;

use self::input::Input;
use self::outcome::Tally;
pub use self::outcome::{Ending, Group, Outcome, Report};
use self::process::Watch;
use self::routes::Target;
pub use self::routes::is_one_machine;
use crate::Context;
use crate::shell::{self, Route};

/// How often to connect to an sshd that has too many logins under way.
const TRIES: u32 = 12;
/// How long a command has to clean up after its timeout.
const GRACE: Duration = Duration::from_secs(5);

pub struct Request<'a> {
    /// Hostlists, nodesets, roles and `all`. With none, the login host.
    pub on: Option<&'a str>,
    pub user: &'a str,
    pub argv: &'a [String],
    /// The most machines that run the command at once.
    pub fanout: usize,
    pub timeout: Option<Duration>,
    /// Once this is set, the commands are stopped and no more start.
    pub interrupted: &'a AtomicBool,
}

/// Every machine reads all of `input`. With the cluster's `file`, the controller is needed only for a cloud's nodes.
pub fn run(
    context: Context<'_>,
    file: Option<&Cluster>,
    request: &Request<'_>,
    input: Box<dyn Read + Send>,
) -> Result<Report> {
    let targets = routes::find(context, file, request.on)?;
    let argv = match request.timeout {
        Some(_) => with_timeout(request.argv, request.timeout, false),
        // Without a limit, `timeout` still passes the TERM of a closed connection on to the command's children.
        None => [&["timeout".into(), "0".into()], request.argv].concat(),
    };
    let run = Run {
        context,
        argv: process::announced(&shell::as_user(request.user, &argv)),
        watch: Watch {
            input: Input::new(input),
            timeout: request.timeout,
            interrupted: request.interrupted,
        },
        gate: Gate::default(),
    };
    let (waiting, tally) = (Mutex::new(targets.iter().enumerate()), Mutex::default());
    let next = || locked(&waiting).next();
    host::raise_open_file_limit();
    parallel::map(0..request.fanout.min(targets.len()), |_| {
        while let Some((index, target)) = next() {
            let outcome = run.on(target);
            Tally::add(&mut locked(&tally), index, outcome);
        }
    });
    let mut tally = std::mem::take(&mut *locked(&tally));
    if !run.watch.is_interrupted() {
        let unreachable = tally.unreachable();
        tally.set_powered_down(&routes::asleep(context, &targets, &unreachable));
    }
    Ok(tally.report(context.name, &targets))
}

/// The machine itself ends the command, since closing the connection may not.
///
/// A command that `has_terminal` must stay in the foreground, so its children are not ended with it.
pub fn with_timeout(argv: &[String], timeout: Option<Duration>, has_terminal: bool) -> Vec<String> {
    let prefix = timeout.into_iter().flat_map(|timeout| {
        let foreground = has_terminal.then(|| "--foreground".to_owned());
        let limits = [
            format!("--kill-after={}", GRACE.as_secs()),
            timeout.as_secs().to_string(),
        ];
        ["timeout".into()]
            .into_iter()
            .chain(foreground)
            .chain(limits)
    });
    prefix.chain(argv.iter().cloned()).collect()
}

struct Run<'a> {
    context: Context<'a>,
    argv: Vec<String>,
    watch: Watch<'a>,
    gate: Gate,
}

impl Run<'_> {
    fn on(&self, target: &Target) -> Outcome {
        let route = match &target.route {
            Ok(route) => route,
            Err(outcome) => return outcome.clone(),
        };
        if self.watch.is_interrupted() {
            return Outcome::of(Ending::NotStarted);
        }
        let console = self.context.console;
        console.progress(Some(&target.name), "running the command");
        let outcome = self.connect_and_run(route);
        console.finished(&target.name);
        outcome.unwrap_or_else(|error| match self.watch.is_interrupted() {
            true => Outcome::of(Ending::NotStarted),
            false => Outcome::unreachable(&ssh::explain(&error, route.first_machine())),
        })
    }

    /// An error means that the command was not seen to start.
    fn connect_and_run(&self, route: &Route) -> Result<Outcome> {
        let mut tries = 0;
        loop {
            // These logins share an sshd: the controller's, or a jump host's that has turned us away.
            let is_crowded = tries > 0 || matches!(route, Route::Through(..));
            let pass = is_crowded.then(|| self.gate.enter());
            tries += 1;
            let command = route.command(self.context, &self.argv)?;
            match self
                .watch
                .run(command, &|| pass.iter().for_each(ssh::Pass::leave))
            {
                Err(error) if tries < TRIES && ssh::was_turned_away(&error) => {
                    drop(pass);
                    std::thread::sleep(Duration::from_millis(300) * tries);
                }
                outcome => return outcome,
            }
        }
    }
}
