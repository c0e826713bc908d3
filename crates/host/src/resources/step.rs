//! Commands that run once for each version of their inputs.

use std::io;

use anyhow::Result;

use super::Kind;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::command::Run;
use crate::{Action, Change, Cost, Step, Subject, disk};

impl Step {
    /// Resources never depend on who runs `up`, so a step that must know is told here.
    fn command(&self, argv: &[String]) -> Run {
        let operator = std::env::var("SUDO_USER").unwrap_or_default();
        Run::new(argv)
            .env("SLURMYARD_OPERATOR", &operator)
            .envs(&self.env)
    }

    fn digest(&self) -> String {
        let argv = self.argv.join("\0");
        disk::digest(&[argv.as_bytes(), &self.stdin.0, &self.inputs.0].join(&b"\0\0"[..]))
    }
}

impl Kind for Step {
    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let done = match self.unless.is_empty() {
            true => host.applied.steps.get(&self.name) == Some(&self.digest()),
            false => match self.command(&self.unless).output() {
                Ok(output) => output.code == 0,
                // The check's program has yet to be installed.
                Err(error) if is_not_found(&error) => false,
                Err(error) => {
                    return Err(
                        error.context(format!("can't tell whether the {} must run", self.name))
                    );
                }
            },
        };
        Ok((!done)
            .then(|| Change::new(Action::Run, Subject::Step(self.name.clone())).cost(self.cost)))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        (host.progress)(&format!("running {}", self.name));
        // Even half of the step may need undoing.
        host.applied.steps.insert(self.name.clone(), String::new());
        for (commands, argv) in [
            (&mut host.applied.undo, &self.undo),
            (&mut host.applied.purge, &self.purge),
        ] {
            if !argv.is_empty() {
                commands.insert(self.name.clone(), argv.clone());
            }
        }
        if self.cost == Cost::Drain && !self.undo.is_empty() {
            host.applied.draining.insert(self.name.clone());
        }
        host.save()?;
        let run = self.command(&self.argv).stdin(&self.stdin.0);
        run.timeout(self.timeout).stdout()?;
        host.system.forget();
        self.record(&mut host.applied);
        host.save()
    }

    fn record(&self, applied: &mut AppliedState) {
        if let Some(digest) = applied.steps.get_mut(&self.name) {
            *digest = self.digest();
        }
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

pub fn remove(host: &mut Applier<'_>, name: &str) -> Result<()> {
    if let Some(undo) = host.applied.undo.get(name) {
        Run::new(undo).stdout()?;
        host.system.forget();
    }
    host.applied.undo.remove(name);
    host.applied.draining.remove(name);
    host.applied.steps.remove(name);
    Ok(())
}
