//! Results on standard output; progress, notes and questions on standard error.

use std::{
    collections::{BTreeMap, HashSet},
    io::{IsTerminal, Write, stderr, stdin, stdout},
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use anyhow::{Result, bail};
use host::{Console, parallel::locked};
use serde::Serialize;

use crate::args::Global;

pub struct Terminal {
    pub json: bool,
    yes: bool,
    confirmed: Option<String>,
    /// Progress overwrites a single line, instead of appending lines.
    rewrites: bool,
    start: Instant,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    by_machine: BTreeMap<String, String>,
    logged: HashSet<String>,
    is_showing: bool,
}

impl Terminal {
    pub fn new(global: &Global) -> Self {
        Self {
            json: global.json,
            yes: global.yes,
            confirmed: global.confirm.clone(),
            rewrites: stderr().is_terminal()
                && global.log_level() <= tracing::Level::INFO
                && std::env::var("TERM").is_ok_and(|term| term != "dumb"),
            start: Instant::now(),
            progress: Mutex::default(),
        }
    }

    /// Prints `result` as JSON under `--json`, else as the text that `text` makes.
    pub fn result<T: Serialize>(&self, result: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json {
            serde_json::to_string_pretty(result)?
        } else {
            text(result)
        };
        self.clear();
        match writeln!(stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Prints on standard error text that is known to be safe for a terminal.
    pub fn say(&self, text: &str) {
        self.clear();
        let _ = writeln!(stderr(), "{text}");
    }

    pub fn seconds(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub fn clear(&self) {
        if std::mem::take(&mut self.state().is_showing) {
            let _ = write!(stderr(), "\r\x1b[K");
        }
    }

    fn ask(&self, question: &str) -> Result<String> {
        self.clear();
        write!(stderr(), "{question} ")?;
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        Ok(answer.trim().into())
    }

    fn state(&self) -> MutexGuard<'_, Progress> {
        locked(&self.progress)
    }

    /// Shows `what`, and the machines that are still awaited.
    fn rewrite(&self, progress: &mut Progress, what: &str) {
        let machines = progress
            .by_machine
            .iter()
            .filter(|(_, theirs)| *theirs == what);
        let machines: Vec<&String> = machines.map(|(name, _)| name).collect();
        let place = if machines.is_empty() {
            String::new()
        } else {
            format!("{}: ", slurm::hostlist::short_list(&machines))
        };
        let width =
            rustix::termios::tcgetwinsize(stderr()).map_or(80, |size| usize::from(size.ws_col));
        let width = if width == 0 { 79 } else { width - 1 };
        let _ = write!(
            stderr(),
            "\r\x1b[K{:.width$}",
            harmless(&format!("{place}{what}...")).replace('\n', " ")
        );
        progress.is_showing = true;
    }
}

impl Console for Terminal {
    fn progress(&self, machine: Option<&str>, what: &str) {
        let mut progress = self.state();
        if self.rewrites {
            progress
                .by_machine
                .extend(machine.map(|name| (name.into(), what.into())));
            self.rewrite(&mut progress, what);
        } else if progress.logged.insert(what.into()) {
            let _ = writeln!(stderr(), "[{:5.1}s] {}", self.seconds(), harmless(what));
        }
    }

    fn finished(&self, machine: &str) {
        let mut progress = self.state();
        progress.by_machine.remove(machine);
        if let Some(what) = progress.by_machine.values().next().cloned() {
            self.rewrite(&mut progress, &what);
        }
    }

    fn note(&self, text: &str) {
        self.say(&format!("note: {}", harmless(text)));
    }

    fn confirm(&self, question: &str) -> Result<()> {
        let question = harmless(question);
        if self.yes {
            self.say(&format!("{question} Yes, by --yes."));
            return Ok(());
        }
        if !stdin().is_terminal() {
            bail!("{question}\nThere is no terminal to answer at; pass --yes to agree");
        }
        let answer = self.ask(&format!("{question} [y/N]"))?;
        if !matches!(answer.to_lowercase().as_str(), "y" | "yes") {
            bail!("cancelled, because you did not confirm");
        }
        Ok(())
    }

    fn confirm_name(&self, cluster: &str) -> Result<()> {
        let answer = match &self.confirmed {
            Some(name) => name.clone(),
            None if stdin().is_terminal() => self.ask(&format!(
                "{cluster} is protected. Type its name to change it:"
            ))?,
            None => bail!(
                "{cluster} is protected, and there is no terminal to type its name at; pass --confirm {cluster}"
            ),
        };
        if answer != cluster {
            bail!(
                "{cluster} is protected, and {answer:?} is not the cluster's name; nothing was changed"
            );
        }
        Ok(())
    }
}

/// Replaces the control characters in text from a machine or a user, so that the text is safe on a terminal.
pub fn harmless(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && c != '\n' && c != '\t',
        "\u{fffd}",
    )
}

pub fn has_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
