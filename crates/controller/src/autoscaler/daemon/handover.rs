//! Keeps a rollout, the templates that it may go back to and the month's spending on the share where both controllers have
//! Slurm's state. Each file is there twice, so that damage to one loses nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::Time;
use fleet::rollout::Handover;
use host::command::Run;
use host::disk::{NewerFormat, Stored};
use serde::{Deserialize, Serialize};

use super::{Daemon, ShareContents};
use crate::autoscaler::place::Place;
use crate::autoscaler::spending::MonthlyCosts;
use crate::autoscaler::templates;
use crate::problems::attempt;

const ROLLOUT_FILES: [&str; 2] = ["slurmyard-rollout.json", "slurmyard-rollout.spare.json"];
const TEMPLATES_FILES: [&str; 2] = ["slurmyard-shapes.json", "slurmyard-shapes.spare.json"];
/// How long the share may take, and then the rest before it is tried again.
const SHARE_TIMEOUT: Duration = Duration::from_secs(10);
/// The other controller charges the time since they were written.
const COSTS_SECONDS: u64 = 300;
#[derive(Serialize, Deserialize)]
struct HandoverFile {
    handover: Handover,
    #[serde(default, rename = "books")]
    costs: MonthlyCosts,
}

impl Stored for HandoverFile {
    const FORMAT: u64 = 1;
}

impl Daemon {
    /// As Slurm's user, since root may be nobody on a share.
    fn on_share(&self, action: &str, file: &str, input: &str) -> Result<String> {
        let config = &self.published.config;
        let Some(folder) = &config.shared_state else {
            return Ok(String::new());
        };
        Run::new(["runuser", "-u", &config.slurm_user, "--"])
            .args([
                "sh",
                "-c",
                include_str!("share.sh"),
                "sh",
                action,
                folder,
                file,
            ])
            .stdin(input.as_bytes())
            .timeout(SHARE_TIMEOUT)
            .stdout()
    }

    /// The first that is whole.
    fn read_share<T: Stored>(&self, files: [&str; 2]) -> Result<Option<T>> {
        for file in files {
            let text = self.on_share("read", file, "")?;
            match T::decode(text.as_bytes()) {
                Ok(content) => return Ok(Some(content)),
                Err(_) if text.is_empty() => {}
                Err(error) if error.is::<NewerFormat>() => {
                    return Err(error.context(file.to_owned()));
                }
                Err(error) => {
                    tracing::warn!("{file} on the failover share is damaged: {error:#}");
                    self.on_share("set-aside", file, "")?;
                }
            }
        }
        Ok(None)
    }

    fn write_share(&self, files: [&str; 2], content: &impl Stored) -> Result<()> {
        let text = content.encode()?;
        (files.iter()).try_for_each(|file| self.on_share("write", file, &text).map(drop))
    }

    /// On taking charge, before anything is decided.
    pub(super) fn take_over_rollout(&mut self) -> Result<()> {
        self.share = ShareContents::default();
        if let Some(HandoverFile { handover, costs }) = self.read_share(ROLLOUT_FILES)? {
            self.fleet.state.take_over(handover);
            self.autoscaler.store().costs_mut().take_over(costs);
        }
        // The primary has seen every `up`, and the backup may be younger than a template.
        if self.place == Place::Backup
            && let Some(publications) = self.read_share(TEMPLATES_FILES)?
        {
            templates::replace(&publications)?;
            self.reload();
        }
        Ok(())
    }

    /// Before the orders that follow from a change. A share that fails holds up no repair.
    pub(super) fn hand_over_rollout(&mut self, changed_at: Time) {
        let rests = (self.share.failed_at).is_some_and(|time| time.elapsed() < SHARE_TIMEOUT);
        if self.place != Place::Only && self.is_active && !rests {
            let written = self.write_handover(changed_at);
            self.share.failed_at = written.is_err().then(Instant::now);
            attempt(
                "can't save the rollout on the failover share for the other controller",
                written,
            );
        }
    }

    fn write_handover(&mut self, changed_at: Time) -> Result<()> {
        if self.share.templates != Some(self.published.stamp) {
            self.write_share(TEMPLATES_FILES, self.published.templates.publications())?;
            self.share.templates = Some(self.published.stamp);
        }
        let period = self
            .autoscaler
            .store()
            .costs()
            .until
            .map(|time| time / COSTS_SECONDS);
        if self.share.rollout != Some((changed_at, period)) {
            let handover = self.fleet.state.handover();
            let costs = self.autoscaler.store().costs().clone();
            self.write_share(ROLLOUT_FILES, &HandoverFile { handover, costs })?;
            self.share.rollout = Some((changed_at, period));
        }
        Ok(())
    }
}
