//! A backup, opened and checked on the operator's machine before anything changes.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context as _, Result, bail, ensure};
use host::command::{Run, wait_within};
use host::disk::Stored;
use host::session::Session;
use roles::Secrets;

use super::common::{BACKUP_TIMEOUT, Manifest, gpg};
use super::replaced::Replaced;
use super::staging::Staging;
use crate::Context;
use crate::secrets::Supplied;
use crate::state::{Applied, Restoring, State};
use host::BadRequest;

pub struct Archive {
    /// Decrypted, and then with no name, so that a restore that is killed leaves no secrets behind.
    file: File,
    manifest: Manifest,
    state: State,
}

impl Archive {
    pub fn open(context: Context<'_>, path: &Path, supplied: &Supplied) -> Result<Self> {
        context.console.progress(None, "checking the backup");
        let archive = Self::read(path, supplied);
        let archive = archive
            .with_context(|| BadRequest(format!("can't use the backup {}", path.display())))?;
        let (of, to) = (&archive.manifest.cluster, context.name);
        ensure!(
            of == to,
            BadRequest(format!(
                "this is a backup of {of}, not of {to}; Slurm's queue and accounting carry their cluster's name"
            ))
        );
        if archive.manifest.lacks_job_list {
            context.console.confirm(
                "slurmctld was not answering when this backup was made, so its jobs can't be checked against the \
                 cluster file, and Slurm ends those whose partition is gone. Go on?",
            )?;
        }
        if archive.manifest.lacks_accounting {
            let note = "this backup has no accounting, so the database is left as it is";
            context.console.note(note);
        }
        Ok(archive)
    }

    fn read(path: &Path, supplied: &Supplied) -> Result<Self> {
        let (work, mut file) = (crate::private_folder()?, std::path::absolute(path)?);
        if is_encrypted(&file)? {
            let passphrase = supplied
                .get(Secrets::BACKUP)
                .context("the backup is encrypted; set `passphrase` in `[backup]`")??;
            let plain = work.path().join("plain");
            let decrypt = [
                "--output",
                &plain.to_string_lossy(),
                "--decrypt",
                &file.to_string_lossy(),
            ]
            .map(String::from);
            let output = gpg(work.path(), &passphrase).args(decrypt).output()?;
            ensure!(
                output.code == 0,
                "the passphrase is wrong, or the file is damaged:{}",
                output.last_words()
            );
            file = plain;
        }
        // tar reads to the end, so gzip's checksum vouches for all of it.
        let extract = Run::new([
            "tar",
            "-C",
            &work.path().to_string_lossy(),
            "--force-local",
            "-xzf",
            &file.to_string_lossy(),
        ]);
        let output = extract
            .args(["manifest.json", "state.json"])
            .timeout(BACKUP_TIMEOUT)
            .output()?;
        ensure!(
            output.code == 0,
            "the file is damaged, or is not a backup:{}",
            output.last_words()
        );
        let manifest = Manifest::load(&work.path().join("manifest.json"))?
            .context("the archive has no manifest.json")?;
        let state = State::load(&work.path().join("state.json"))?
            .context("the archive has no state.json")?;
        Ok(Self {
            file: File::open(file)?,
            manifest,
            state,
        })
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// When the backup was made, as the operator is told.
    pub fn made(&self) -> &str {
        &self.manifest.made
    }

    pub fn starting_state(&self, stored: Option<&State>) -> Result<State> {
        let mut state = self.state.clone();
        (state.unfinished, state.is_down) = (true, false);
        state.restoring = Some(Restoring::default());
        (state.safety_copy, state.host_keys, state.closed_partitions) = Default::default();
        let release = self.state.applied.release;
        match stored {
            // The machines are marked with its id, and are set up as it says.
            Some(stored) => {
                (state.id, state.applied) = (stored.id.clone(), stored.applied.clone());
                (state.inherited, state.generation) = (stored.inherited.clone(), stored.generation);
                state.secrets.generated.insert(
                    Secrets::DATABASE.into(),
                    stored.secrets.get(Secrets::DATABASE),
                );
                state.restoring = stored.restoring.or(Some(Restoring {
                    overwrites: true,
                    crosses_releases: !stored.is_down
                        && (stored.applied.release != release || stored.safety_copy.is_some()),
                }));
            }
            None => {
                // The machines of that time may still be somebody's cluster, and must not be taken for leavers.
                state.applied = Applied::default();
                // An adopted database on the old accounting host is not on the new one.
                if state
                    .inherited
                    .database
                    .take_if(|database| ["localhost", "127.0.0.1"].contains(&&*database.host))
                    .is_some()
                {
                    state
                        .secrets
                        .generated
                        .insert(Secrets::DATABASE.into(), host::random::hex(24)?.into());
                }
            }
        }
        state.applied.release = release.or(state.applied.release);
        Ok(state)
    }

    /// Puts it on the control host, so that any later `up` can finish the restore.
    /// Returns whether the database is damaged, so that slurmdbd may not start until the backup is loaded.
    pub fn send(
        &self,
        context: Context<'_>,
        name: &str,
        control: &Session,
        stored: Option<&State>,
    ) -> Result<bool> {
        let staging = Staging::choose(control, self.file.metadata()?.len())?;
        let mut is_database_damaged = false;
        if stored.is_none_or(|stored| stored.restoring.is_none()) {
            let replaced = Replaced {
                // A new controller may find a queue on a share, or a database.
                state: stored.unwrap_or(&self.state).clone(),
                lists_jobs: stored
                    .is_some_and(|stored| stored.is_down || !stored.parked_jobs.is_empty()),
                backup_made: self.manifest.time()?,
            };
            if stored.is_some() {
                let what = "checking that the present queue and accounting can be saved";
                context.console.progress(Some(name), what);
                is_database_damaged = replaced.try_saving(control)?;
            }
            replaced.write(control, &staging)?;
        } else if let Some(replaced) = Replaced::read(control, &staging)? {
            is_database_damaged = replaced.try_saving(control)?;
        }
        context.console.progress(Some(name), "sending the backup");
        let receive =
            r#"umask 077; cat >"$1.new"; gzip -t <"$1.new"; sync "$1.new"; mv "$1.new" "$1""#;
        let mut command = context.provider.command(
            name,
            &["sh", "-ec", receive, "sh", &staging.archive()].map(String::from),
        )?;
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        let mut child = command.stdin(file).stdout(Stdio::null()).spawn()?;
        ensure!(
            wait_within("the backup to be sent", &mut child, BACKUP_TIMEOUT)?.success(),
            "can't send the backup to {name}; check that its disk has room, and run `slurmyard restore` again"
        );
        Ok(is_database_damaged)
    }
}

/// Tells gzip's first bytes from those of an OpenPGP message with a passphrase.
pub fn is_encrypted(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(2).read_to_end(&mut start)?;
    match start[..] {
        [0x1f, 0x8b] => Ok(false),
        [0x8c | 0xc3, _] => Ok(true),
        _ => bail!("the file is neither a gzip nor a GnuPG file"),
    }
}
