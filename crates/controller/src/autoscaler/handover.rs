//! Keeps a rollout, the shapes that it may go back to and the month's spending on the share where both controllers have
//! Slurm's state. Each file is there twice, so that damage to one loses nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::Time;
use fleet::rollout::Handover;
use host::command::Run;
use host::disk::{NewerFormat, Stored};
use serde::{Deserialize, Serialize};

use super::published::Stamp;
use super::spending::Books;
use super::{Daemon, Place};
use crate::troubles::attempt;

const ROLLOUT_FILES: [&str; 2] = ["slurmyard-rollout.json", "slurmyard-rollout.spare.json"];
const SHAPES_FILES: [&str; 2] = ["slurmyard-shapes.json", "slurmyard-shapes.spare.json"];
/// How long the share may take, and then the rest before it is tried again.
const PATIENCE: Duration = Duration::from_secs(10);
/// The other controller charges the time since they were written.
const BOOKS_SECONDS: u64 = 300;
/// The first line tells an empty file from a missing one.
const READ: &str = r#"cd "$1"; [ ! -e "$2" ] || { echo && cat "$2"; }"#;
const WRITE: &str = r#"cd "$1"; umask 077; cat >"$2.new"; sync "$2.new"; mv "$2.new" "$2""#;
const SET_ASIDE: &str = r#"cd "$1"; mv "$2" "$2.damaged-$(date +%s)""#;

#[derive(Serialize, Deserialize)]
struct Note {
    handover: Handover,
    #[serde(default)]
    books: Books,
}

impl Stored for Note {
    const FORMAT: u64 = 1;
}

/// What the share is known to have.
#[derive(Default)]
pub struct Left {
    /// When the rollout last changed, and the period of the books.
    rollout: Option<(Time, Option<u64>)>,
    shapes: Option<Stamp>,
    failed_at: Option<Instant>,
}

impl Daemon {
    /// As Slurm's user, since root may be nobody on a share.
    fn on_share(&self, script: &str, file: &str, input: &str) -> Result<String> {
        let config = &self.published.config;
        let Some(folder) = &config.shared_state else {
            return Ok(String::new());
        };
        Run::new(["runuser", "-u", &config.slurm_user, "--"])
            .args(["sh", "-ec", script, "sh", folder, file])
            .stdin(input.as_bytes())
            .timeout(PATIENCE)
            .stdout()
    }

    /// The first that is whole.
    fn read_share<T: Stored>(&self, files: [&str; 2]) -> Result<Option<T>> {
        for file in files {
            let text = self.on_share(READ, file, "")?;
            match T::decode(text.as_bytes()) {
                Ok(content) => return Ok(Some(content)),
                Err(_) if text.is_empty() => {}
                Err(error) if error.is::<NewerFormat>() => {
                    return Err(error.context(file.to_owned()));
                }
                Err(error) => {
                    local::service::log(&format!(
                        "{file} on the failover share is damaged: {error:#}"
                    ));
                    self.on_share(SET_ASIDE, file, "")?;
                }
            }
        }
        Ok(None)
    }

    fn write_share(&self, files: [&str; 2], content: &impl Stored) -> Result<()> {
        let text = content.encode()?;
        (files.iter()).try_for_each(|file| self.on_share(WRITE, file, &text).map(drop))
    }

    /// On taking charge, before anything is decided.
    pub(super) fn take_over_rollout(&mut self) -> Result<()> {
        self.left = Left::default();
        if let Some(Note { handover, books }) = self.read_share(ROLLOUT_FILES)? {
            self.fleet.memory.take_over(handover);
            self.shared.store().books_mut().take_over(books);
        }
        // The primary has seen every `up`, and the backup may be younger than a shape.
        if self.place == Place::Backup
            && let Some(shapes) = self.read_share(SHAPES_FILES)?
        {
            super::shapes::replace(&shapes)?;
            self.reload();
        }
        Ok(())
    }

    /// Before the orders that follow from a change. A share that fails holds up no repair.
    pub(super) fn hand_over_rollout(&mut self, changed_at: Time) {
        let rests = (self.left.failed_at).is_some_and(|it| it.elapsed() < PATIENCE);
        if self.place != Place::Only && self.is_active && !rests {
            let written = self.write_handover(changed_at);
            self.left.failed_at = written.is_err().then(Instant::now);
            attempt("the other controller can't be told of rollouts", written);
        }
    }

    fn write_handover(&mut self, changed_at: Time) -> Result<()> {
        if self.left.shapes != Some(self.published.stamp) {
            self.write_share(SHAPES_FILES, self.published.shapes.publications())?;
            self.left.shapes = Some(self.published.stamp);
        }
        let period = self
            .shared
            .store()
            .books()
            .until
            .map(|it| it / BOOKS_SECONDS);
        if self.left.rollout != Some((changed_at, period)) {
            let handover = self.fleet.memory.handover();
            let books = self.shared.store().books().clone();
            self.write_share(ROLLOUT_FILES, &Note { handover, books })?;
            self.left.rollout = Some((changed_at, period));
        }
        Ok(())
    }
}
