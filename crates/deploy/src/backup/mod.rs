//! Backups of a cluster's secrets, queue and accounting.
//!
//! A backup is a gzipped tar file, encrypted by GnuPG if there is a passphrase. The controller
//! makes it ([`pack`]), the operator opens it ([`Archive`]), and `up` saves what it replaces
//! ([`replaced`]), loads it ([`load`]) and takes out the jobs that have ended since ([`settle`]).

mod archive;
mod common;
mod database;
mod history;
pub(crate) mod job_state;
mod load;
mod pack;
mod records;
mod replaced;
mod reset;
mod safety;
mod settle;
mod staging;

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use host::command::wait_within;
use host::disk;

use serde::Serialize;

pub(crate) use archive::Archive;
pub(crate) use load::load;
pub use pack::{pack_into, pack_replaced, pack_to};
pub use records::load as load_records;
pub(crate) use replaced::SAFETY_COPIES;
pub use replaced::SafetyCopy;
pub(crate) use reset::reset_unless_it_starts;
pub(crate) use safety::{keep_replaced, safety_copy};
pub(crate) use settle::{put_back_outcomes, settle};

use self::common::{BACKUP_TIMEOUT, file_name};
use crate::Context;
use crate::hosts;
use host::BadRequest;

#[derive(Debug, Serialize)]
pub struct Saved {
    pub cluster: String,
    pub file: PathBuf,
    pub bytes: u64,
    pub encrypted: bool,
}

/// Has a controller make a backup, and saves it here. `out` may be a folder.
pub fn backup(context: Context<'_>, out: &Path) -> Result<Saved> {
    let machines = context.provider.machines()?;
    let (control, _, state) = hosts::any_controller(context, &machines)?;
    let state = state.filter(|state| state.generation > 0 && !state.is_down);
    let state = state.with_context(|| context.not_up())?;
    let encrypted = state.secrets.supplied.contains_key(roles::Secrets::BACKUP);
    if out.as_os_str().as_encoded_bytes().ends_with(b"/") {
        fs::create_dir_all(out)
            .with_context(|| BadRequest(format!("can't make {}", out.display())))?;
    }
    let file = if out.is_dir() {
        out.join(file_name(context.name, encrypted))
    } else {
        out.to_owned()
    };
    ensure!(
        !file.exists(),
        BadRequest(format!(
            "{} exists, and was left alone; choose another name with --out",
            file.display()
        ))
    );

    let staged = disk::temporary_name(&file);
    disk::remove_file(&staged)?;
    let output = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&staged);
    let output = output.with_context(|| BadRequest(format!("can't write {}", file.display())))?;
    context
        .console
        .progress(Some(control), "waiting for the backup");
    let fetch = || -> Result<()> {
        let mut pack = context.provider.command(
            control,
            &[host::BINARY, "internal", "backup"].map(String::from),
        )?;
        let mut child = pack
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .spawn()?;
        ensure!(
            wait_within("the backup", &mut child, BACKUP_TIMEOUT)?.success(),
            "the backup failed on {control}"
        );
        // A login script that prints would have spoilt it.
        archive::is_encrypted(&staged)?;
        output.sync_all()?;
        Ok(fs::rename(&staged, &file)?)
    };
    fetch().inspect_err(|_| drop(fs::remove_file(&staged)))?;
    crate::give_to_operator(&output);
    Ok(Saved {
        cluster: context.name.into(),
        bytes: output.metadata()?.len(),
        file,
        encrypted,
    })
}
