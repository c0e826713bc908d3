//! The end of a session that runs on the host.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::parallel::locked;
use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, to_value};

use super::{HEARTBEAT, Numbered, READY, Reply, Request};
use crate::apply::{Applier, teardown};
use crate::{DATA_DIR, Desired, Facts, HostSnapshot, Lock, command, disk, state_file};

/// Long enough for the session of a killed command to notice and end.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Server {
    desired: Mutex<Option<Arc<Desired>>>,
    cluster_lock: Mutex<Option<Lock>>,
}

/// Answers requests until standard input closes.
pub fn serve() -> Result<()> {
    rustix::process::umask(0o022.into());
    let server = &Server::default();
    // On a line of its own, whatever a login script has printed.
    writeln!(std::io::stdout(), "\n{READY}")?;
    let lines = BufReader::new(HeartbeatInput).lines();
    let mut requests = lines.filter(|line| !line.as_ref().is_ok_and(String::is_empty));
    std::thread::scope(|scope| {
        let outcome = requests.try_for_each(|line| {
            let Numbered(number, request) = serde_json::from_str(&line?)?;
            std::thread::Builder::new().spawn_scoped(scope, move || {
                let progress = |text: &str| send(number, Reply::Progress(text.into()));
                match server.answer(request, &progress) {
                    Ok(value) => send(number, Reply::Done(value)),
                    Err(error) => send(number, Reply::Failed(format!("{error:#}"))),
                }
            })?;
            Ok(())
        });
        command::abandon();
        drop(set(&server.cluster_lock, None));
        outcome
    })
}

/// Standard input, which fails once the operator's heartbeat has stopped.
struct HeartbeatInput;

impl Read for HeartbeatInput {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let stdin = rustix::stdio::stdin();
        let timeout = (6 * HEARTBEAT).try_into().map_err(std::io::Error::other)?;
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&timeout))? {
            0 => Err(std::io::ErrorKind::TimedOut.into()),
            _ => Ok(rustix::io::read(stdin, buffer)?),
        }
    }
}

impl Server {
    fn answer(&self, request: Request, progress: &dyn Fn(&str)) -> Result<Value> {
        let root = Path::new("/");
        let lock_host = || {
            // The applied state and the files that were here first may hold secrets.
            disk::make_dir(Path::new(DATA_DIR), 0o700)?;
            Applier::lock(root, progress)
        };
        Ok(match request {
            Request::Facts => to_value(Facts::gather()?)?,
            Request::Survey => to_value(HostSnapshot::take()?)?,
            Request::LockCluster { holder } => {
                let mut held = locked(&self.cluster_lock);
                let path = Path::new(crate::APPLY_LOCK);
                if held.is_none() {
                    match Lock::take(path, &holder, LOCK_TIMEOUT, &|_| ()) {
                        Ok(lock) => *held = Some(lock),
                        Err(error) => {
                            return Ok(error.downcast::<crate::LockHeld>()?.holder.into());
                        }
                    }
                }
                Value::Null
            }
            Request::ReadState => to_value(state_file::read_state())?,
            Request::WriteState(text) => {
                state_file::write_state(&text)?;
                Value::Null
            }
            Request::Plan(desired) => {
                let desired = Arc::new(desired);
                set(&self.desired, Some(desired.clone()));
                to_value(Applier::open(root, &desired, progress)?.plan()?)?
            }
            Request::Apply(stage) => {
                let (_lock, desired) = (lock_host()?, self.desired()?);
                let changes = Applier::open(root, &desired, progress)?.apply(stage)?;
                if stage == crate::Stage::Clients {
                    let desired = Desired::clone(&desired);
                    disk::Stored::save(&crate::Setup { desired }, crate::SETUP.as_ref())?;
                }
                to_value(changes)?
            }
            Request::Commit => {
                Applier::commit(root, &*self.desired()?)?;
                Value::Null
            }
            Request::RollBack => {
                let _lock = lock_host()?;
                to_value(Applier::roll_back(root, progress)?)?
            }
            Request::Teardown(part) => {
                let _lock = lock_host()?;
                to_value(teardown::teardown(root, part, progress)?)?
            }
            Request::Run(run) => to_value(run.output()?)?,
        })
    }

    fn desired(&self) -> Result<Arc<Desired>> {
        let desired = locked(&self.desired);
        desired
            .clone()
            .context("the session was asked to apply a stage before any plan")
    }
}

fn set<T>(slot: &Mutex<T>, value: T) -> T {
    std::mem::replace(&mut locked(slot), value)
}

fn send(number: u64, reply: Reply) {
    if let Ok(line) = serde_json::to_string(&Numbered(number, reply)) {
        // If nobody is listening, our input closes too, which ends the session.
        let _ = writeln!(std::io::stdout().lock(), "{line}");
    }
}
