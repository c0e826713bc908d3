//! The worker process, which does one task as the user. The kernel and Slurm decide what that user may do.

mod files;
mod jobs;
mod paths;
mod submit;
mod terminal;

use std::io::{BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use host::command::Run;
use proto::portal::PortalConfig;
use serde_json::{Value, to_value};

use self::files::Files;
use crate::gate;
use crate::messages::{ApiError, ApiResult, Task, receive};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Standard input is the connection to the front.
pub fn run() -> Result<()> {
    let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut input = BufReader::new(stream.try_clone()?);
    let task = receive(&mut input)?;
    match work(task, &crate::config()?, input, &stream).transpose() {
        Some(answer) => proto::send(&mut &stream, &answer),
        None => Ok(()),
    }
}

/// Returns the reply, unless the task has sent that already.
fn work(
    task: Task,
    config: &PortalConfig,
    mut input: BufReader<UnixStream>,
    mut output: &UnixStream,
) -> ApiResult<Option<Value>> {
    let agree = |value: Value| proto::send(&mut { output }, &ApiResult::Ok(value));
    let files = || {
        let settings = config.files.as_ref();
        let settings = settings.ok_or_else(|| ApiError::switched_off("access to files"))?;
        ApiResult::Ok(Files::new(home()?, settings))
    };
    // Once bytes flow, a failure shows as their early end.
    Ok(match task {
        Task::Files(task) => Some(files()?.act(&task)?),
        Task::Download(path) => {
            let (file, opened) = files()?.open(&path)?;
            agree(to_value(&opened)?)?;
            let _ = std::io::copy(&mut file.take(opened.size), &mut output);
            None
        }
        Task::Upload(upload) => {
            let version = files()?.store(&upload, &mut input, || agree(Value::Null))?;
            Some(version.into())
        }
        Task::Output { path, offset } => Some(jobs::output(path.as_ref(), offset)?),
        Task::Submit(submission) => Some(to_value(submit::submit(&submission, config)?)?),
        Task::Steer { job, action } => Some(to_value(jobs::control(&job, action)?)?),
        Task::Report(job) => Some(jobs::report(&job)?),
        Task::Listening(mut jobs) => {
            jobs.retain(|&job| gate::is_listening(job));
            Some(jobs.into())
        }
        Task::Connect(job) => {
            let (app, token) = gate::connect(job)?;
            agree(token.into())?;
            output.set_read_timeout(None)?;
            gate::splice((input, output.try_clone()?), app);
            None
        }
        Task::Terminal if config.terminal => {
            let shell = terminal::Shell::start()?;
            agree(Value::Null)?;
            output.set_read_timeout(None)?;
            shell.serve(input, output);
            None
        }
        Task::Terminal => return Err(ApiError::switched_off("the terminal")),
    })
}

fn home() -> Result<PathBuf> {
    std::env::home_dir().context("you have no home directory")
}

/// A folder in the user's home that nobody else may enter.
pub(crate) fn own_folder(name: &str) -> Result<PathBuf> {
    let folder = home()?.join(".slurmyard").join(name);
    let mut builder = std::fs::DirBuilder::new();
    let made =
        std::os::unix::fs::DirBuilderExt::mode(builder.recursive(true), 0o700).create(&folder);
    made.with_context(|| format!("can't make {}", folder.display()))?;
    Ok(folder)
}

/// A command with the user's own environment.
fn command<S: AsRef<str>>(argv: impl IntoIterator<Item = S>) -> Run {
    let known = ["HOME", "USER", "LOGNAME", "SHELL"].into_iter();
    let known = known.filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    Run::new(argv)
        .envs(&Vec::from_iter(known))
        .timeout(Duration::from_secs(45))
}
