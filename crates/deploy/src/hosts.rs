//! Sessions with a cluster's machines, opened side by side.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, anyhow, bail};
use host::command::Run;
use host::session::Session;
use host::{Facts, HostSnapshot, parallel};
use providers::MachineInfo;

use crate::Context;
use crate::state::{Damaged, State};

#[derive(Default)]
pub struct Hosts {
    /// For each machine that was tried, its session or why there is none.
    tried: BTreeMap<String, Result<Reached, String>>,
}

struct Reached {
    session: Session,
    facts: Facts,
    /// Only of a site's existing host.
    survey: Option<HostSnapshot>,
}

impl Hosts {
    /// Connects to those of these machines that have not been tried.
    pub fn connect<'n>(&mut self, context: Context<'_>, names: impl IntoIterator<Item = &'n str>) {
        let new = names
            .into_iter()
            .filter(|name| !self.tried.contains_key(*name));
        let tried = parallel::map(new, |name| {
            let open = || -> Result<_> {
                let is_existing_host = context.provider.borrows_machines();
                if is_existing_host {
                    context.console.progress(Some(name), "waiting for SSH");
                }
                let session = context.provider.session(name)?;
                let (survey, facts) = parallel::both(
                    || is_existing_host.then(|| session.survey()).transpose(),
                    || session.facts(&|what| context.console.progress(Some(name), what)),
                );
                Ok(Reached {
                    facts: facts?,
                    survey: survey?,
                    session,
                })
            };
            let opened = open().map_err(|error| format!("{error:#}"));
            context.console.finished(name);
            (name.to_owned(), opened)
        });
        self.tried.extend(tried);
    }

    /// Asks again what these machines are like, after a change to them.
    pub fn refresh_facts(&mut self, is_changed: impl Fn(&str) -> bool) {
        let changed = self.tried.iter_mut().filter(|(name, _)| is_changed(name));
        parallel::map(changed, |(_, tried)| {
            if let Ok(reached) = tried {
                match reached.session.facts(&|_| ()) {
                    Ok(facts) => reached.facts = facts,
                    Err(error) => *tried = Err(format!("{error:#}")),
                }
            }
        });
    }

    pub fn disconnect(&mut self, name: &str) {
        self.tried.remove(name);
    }

    /// From now on the machine counts as unreachable, for this reason.
    pub fn set_aside(&mut self, name: &str, why: String) {
        self.tried.insert(name.into(), Err(why));
    }

    pub fn session(&self, name: &str) -> Result<&Session> {
        let tried = self
            .tried
            .get(name)
            .with_context(|| format!("{name} is not running"))?;
        Ok(&tried
            .as_ref()
            .map_err(|why| anyhow!("on {name}: {why}"))?
            .session)
    }

    pub fn facts(&self, name: &str) -> Option<&Facts> {
        Some(&self.tried.get(name)?.as_ref().ok()?.facts)
    }

    pub fn survey(&self, name: &str) -> Option<&HostSnapshot> {
        self.tried.get(name)?.as_ref().ok()?.survey.as_ref()
    }

    /// Why a running machine has no session.
    pub fn trouble(&self, name: &str) -> Option<&str> {
        self.tried.get(name)?.as_ref().err().map(String::as_str)
    }

    /// The newest copy of the state that these controllers have. With a `holder`, locks them first.
    pub fn open_state(
        &self,
        context: Context<'_>,
        controllers: &[&str],
        holder: Option<&str>,
    ) -> Result<Option<State>> {
        let mut copies = Vec::new();
        for (name, session) in controllers
            .iter()
            .filter_map(|name| Some((name, self.session(name).ok()?)))
        {
            if let Some(holder) = holder {
                session.lock_cluster(holder)?;
            }
            copies.push(read_state(context, name, session));
        }
        newest(copies)
    }
}

/// A controller whose state is damaged gets another's, if there is one.
fn newest(copies: Vec<Result<Option<State>>>) -> Result<Option<State>> {
    let (mut newest, mut damage) = (None::<State>, None);
    for copy in copies {
        match copy {
            Ok(found)
                if found.as_ref().map(|state| state.generation)
                    > newest.as_ref().map(|state| state.generation) =>
            {
                newest = found
            }
            Ok(_) => {}
            Err(error) if error.is::<Damaged>() => damage = Some(error),
            Err(error) => return Err(error),
        }
    }
    match (newest, damage) {
        (None, Some(error)) => Err(error),
        (Some(state), Some(error)) => {
            let damaged = error.downcast_ref::<Damaged>();
            let bad_copy = damaged.and_then(|damaged| damaged.0.first().cloned());
            Ok(Some(State { bad_copy, ..state }))
        }
        (state, None) => Ok(state),
    }
}

/// The running machines that may have the cluster's state, the primary first.
pub fn controllers(machines: &[MachineInfo]) -> Vec<&str> {
    let running = machines
        .iter()
        .filter(|machine| machine.controls && machine.running);
    running.map(|machine| machine.name.as_str()).collect()
}

/// The first controller that answers, and its copy of the state.
pub fn any_controller<'m>(
    context: Context<'_>,
    machines: &'m [MachineInfo],
) -> Result<(&'m str, Session, Option<State>)> {
    let (name, session, state) = reach_controller(context, machines)?;
    Ok((name, session, state?))
}

/// Likewise, for a command that has a use for a controller whose state can't be read.
pub fn reach_controller<'m>(
    context: Context<'_>,
    machines: &'m [MachineInfo],
) -> Result<(&'m str, Session, Result<Option<State>>)> {
    let mut first_error = None;
    let mut rest = controllers(machines).into_iter();
    while let Some(name) = rest.next() {
        match context.provider.session(name) {
            Ok(session) => {
                let mut copies = vec![read_state(context, name, &session)];
                if copies.iter().any(Result::is_err) {
                    let others = rest
                        .filter_map(|other| Some((other, context.provider.session(other).ok()?)));
                    copies.extend(others.map(|(name, other)| read_state(context, name, &other)));
                }
                return Ok((name, session, newest(copies)));
            }
            Err(error) => drop(first_error.get_or_insert(error.context(format!("on {name}")))),
        }
    }
    Err(first_error
        .unwrap_or_else(|| anyhow!("the control host is not running; run `slurmyard up`")))
}

/// For a controller with no state: whether it has files that come only after one.
pub fn has_lost_state(control: &Session) -> Result<bool> {
    let fleet = format!("{}/fleet.db", host::STATE_DIR);
    has_any(control, &[roles::BACKUP_SETTINGS, &fleet])
}

pub fn has_any(session: &Session, paths: &[&str]) -> Result<bool> {
    let script = r#"for path; do [ ! -e "$path" ] || echo "$path"; done"#;
    let found = session.stdout(&Run::new(["sh", "-c", script, "sh"]).args(paths))?;
    Ok(!found.is_empty())
}

/// `None` if there is no such file.
pub fn read(session: &Session, path: &str) -> Result<Option<String>> {
    // The first line tells an empty file from a missing one.
    let script = r#"[ ! -e "$1" ] || { echo && cat -- "$1"; }"#;
    let text = session.stdout(&Run::new(["sh", "-c", script, "sh", path]))?;
    Ok(text.strip_prefix('\n').map(String::from))
}

/// A command that puts its standard input in place as a whole file, or else changes nothing.
pub fn write_command(path: &str, umask: &str) -> Run {
    let script =
        r#"umask "$2"; mkdir -p "${1%/*}"; cat >"$1.new"; sync "$1.new"; mv "$1.new" "$1""#;
    Run::new(["sh", "-ec", script, "sh", path, umask])
}

fn read_state(context: Context<'_>, machine: &str, session: &Session) -> Result<Option<State>> {
    match State::read(session)? {
        Some(state) if state.name != context.name => bail!(
            "{machine} controls the cluster {}, not {}; each cluster and each environment needs machines of its own",
            state.name,
            context.name
        ),
        state => Ok(state),
    }
}
