//! What an operator keeps for a cloud: an SSH key, the hosts' keys and a lock.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use host::disk;
use rustix::fs::Access as Right;

use super::locked;
use super::login::Login;
use crate::Places;

/// The operator's files for one cloud, and their open logins to one cluster's hosts.
pub struct Operator<V> {
    pub(super) cluster: String,
    pub places: Places,
    pub(super) logins: Mutex<HashMap<String, Arc<Login<V>>>>,
    folder_name: &'static str,
}

impl<V> Operator<V> {
    pub fn new(folder_name: &'static str, cluster: &str, places: Places) -> Self {
        Self {
            cluster: cluster.into(),
            logins: Mutex::default(),
            places,
            folder_name,
        }
    }

    pub fn folder(&self) -> Result<PathBuf> {
        folder(&self.places, self.folder_name)
    }

    /// Creates the operator's SSH key, if there is none.
    pub fn public_key(&self) -> Result<String> {
        public_key(&self.folder()?)
    }

    /// For when hosts or their keys have changed.
    pub fn forget_logins(&self) {
        locked(&self.logins).clear();
    }
}

/// The state folder if the operator may write there, else one in their home.
fn folder(places: &Places, cloud: &str) -> Result<PathBuf> {
    let shared = places.state.join(cloud);
    let nearest = shared.ancestors().find(|path| path.exists());
    if nearest.is_some_and(|path| rustix::fs::access(path, Right::WRITE_OK).is_ok()) {
        return Ok(shared);
    }
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let state =
        state.context("there is no folder for your SSH key; set HOME or SLURMYARD_STATE_DIR")?;
    Ok(state.join("slurmyard").join(cloud))
}

fn public_key(own: &Path) -> Result<String> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (folder, _alone) = (own.join("key"), locked(&ONE_AT_A_TIME));
    if !folder.exists() {
        // Both halves appear at once, and of two processes the first wins.
        let new = folder.with_extension(std::process::id().to_string());
        disk::remove_tree(&new)?;
        disk::make_dir(&new, 0o700)?;
        let made = host::random::ssh_key(&new.join("operator"), "slurmyard");
        let moved = made.and_then(|_| Ok(std::fs::rename(&new, &folder)?));
        disk::remove_tree(&new)?;
        if !folder.exists() {
            moved.context("can't make an SSH key; install OpenSSH's client")?;
        }
    }
    Ok(disk::read_text(folder.join("operator.pub"))?.trim().into())
}
