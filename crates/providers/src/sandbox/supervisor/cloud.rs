//! Both ends of the daemon's requests to the supervisor.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use fleet::{Cause, Cloud, Failure, Intent, MachineState, Outcome, Progress, Work};
use host::disk;
use host::parallel::locked;

use super::Request;
use super::client::{QUICK, ask_on};
use super::machines::{Machines, boot_time};
use crate::sandbox::cgroup::Tree;
use crate::sandbox::launch::SOCKET_INSIDE;
use crate::sandbox::layout::Layout;
use crate::sandbox::machine::{Machine, console_log};
use crate::sandbox::nodes::{self, Recipe};

/// The sandbox, from inside one of its control hosts.
pub struct Inside;

fn connect() -> Result<UnixStream> {
    UnixStream::connect(format!("{SOCKET_INSIDE}/socket"))
        .context("the sandbox's supervisor is not running; run `slurmyard up`")
}

impl Cloud for Inside {
    fn list(&self) -> Result<Vec<fleet::Machine>> {
        ask_on(&connect()?, &Request::List, QUICK)
    }

    /// A sandbox is quick enough to be waited for, and a name can't have two machines there.
    fn advance(&self, intent: &Intent) -> Result<Progress> {
        let patience = 2 * boot_time(intent.work.nodes().len());
        let request = match intent.template.clone() {
            Some(shape) => Request::DoAs(intent.work.clone(), shape),
            None => Request::Do(intent.work.clone()),
        };
        let (done, failure): Answer = ask_on(&connect()?, &request, patience)?;
        let failure = failure.map(|(is_shortage, reason)| Failure {
            cause: if is_shortage {
                Cause::Stockout
            } else {
                Cause::Other
            },
            reason,
            choices: Vec::new(),
        });
        Ok(Progress::Ended(Outcome { done, failure }))
    }

    fn is_making(&self) -> Result<bool> {
        Ok(self
            .list()?
            .iter()
            .any(|machine| machine.state == MachineState::Starting))
    }

    fn console(&self, machine: &fleet::Machine) -> Result<String> {
        ask_on(&connect()?, &Request::Console(machine.node.clone()), QUICK)
    }
}

/// The nodes that are done, and of a failure whether it is a shortage, and its reason.
type Answer = (Vec<String>, Option<(bool, String)>);

pub fn list(layout: &Layout, machines: &Machines) -> Result<Vec<fleet::Machine>> {
    let (recipe, tree) = (Recipe::of(layout)?, Tree::new(layout.mark())?);
    let describe = |machine: Machine| {
        let pool = recipe
            .nodes
            .get(&machine.name)
            .map(|(pool, _)| pool.clone());
        let state = match tree.booted_leader(&machine.name) {
            Some(_) => MachineState::Running,
            None if machines.is_booting(&machine.name) => MachineState::Starting,
            None if tree.is_alive(&machine.name) => MachineState::Running,
            None => MachineState::Stopped,
        };
        Some(fleet::Machine {
            pool: pool.or(machine.script.as_ref().map(|_| String::new()))?,
            id: Machine::id(layout, &machine.name)?,
            choice: nodes::choice(),
            template: crate::sandbox::built::shape(&machine.image).into(),
            address: Some(machine.address().to_string()),
            is_operators: machine.script.is_none(),
            node: machine.name,
            is_off: state == MachineState::Stopped,
            state,
            ..fleet::Machine::default()
        })
    };
    Ok(Machine::all(layout)?
        .into_iter()
        .filter_map(describe)
        .collect())
}

pub fn work(
    layout: &Layout,
    machines: &Arc<Machines>,
    work: &Work,
    shape: Option<&str>,
) -> Result<Answer> {
    static QUOTA_TURN: Mutex<()> = Mutex::new(());
    if matches!(work, Work::Create(_)) {
        crate::sandbox::wait_before_boot();
    }
    let _turn = locked(&QUOTA_TURN);
    match work {
        Work::Create(launch) => {
            let (granted, Outcome { mut done, failure }) = nodes::grant(layout, launch, shape)?;
            let broken = machines
                .start(&granted)
                .err()
                .map(|error| (false, format!("{error:#}")));
            done.retain(|name| Machine::id(layout, name).is_some());
            Ok((
                done,
                broken.or(failure.map(|failure| (failure.cause != Cause::Other, failure.reason))),
            ))
        }
        // No machine says that it can be.
        Work::Rebuild(_) => Ok(Answer::default()),
        Work::Delete(doomed) => {
            let (mut done, mut failure) = (Vec::new(), None);
            for fleet::Machine { node, id, .. } in doomed {
                match (Machine::id(layout, node).as_ref() == Some(id))
                    .then(|| nodes::delete(layout, node))
                {
                    Some(Err(error)) => failure = Some((false, format!("{error:#}"))),
                    _ => done.push(node.clone()),
                }
            }
            Ok((done, failure))
        }
    }
}

pub fn console(layout: &Layout, node: &str) -> Result<String> {
    Machine::find(layout, node)?.context("there is no such machine")?;
    let own = disk::read_text(
        layout
            .machine(node)
            .join("upper/var/log/startup-script.log"),
    )
    .unwrap_or_default();
    Ok(disk::read_text(console_log(&layout.machine(node)))? + &own)
}
