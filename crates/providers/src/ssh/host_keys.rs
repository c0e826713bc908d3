//! A host's SSH keys, carried from its old root to its new one.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use host::Content;
use host::command::Run;
use host::session::Session;
use serde::{Deserialize, Serialize};

const READ: &str = include_str!("read_host_keys.sh");
const INSTALL: &str = include_str!("install_host_keys.sh");

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HostKeys {
    /// Each is a type and a key, as in `known_hosts`.
    pub public: Vec<String>,
    /// A gzipped tar file of both halves of each.
    pub archive: Content,
}

impl HostKeys {
    pub fn read(host: &Session) -> Result<Self> {
        let said = host.stdout(&Run::new(["bash", "-c", READ]))?;
        let mut public = Vec::from_iter(said.lines().map(String::from));
        let archive = STANDARD.decode(public.pop().unwrap_or_default())?;
        Ok(Self {
            public,
            archive: archive[..].into(),
        })
    }

    pub fn give(&self, host: &Session) -> Result<()> {
        let give = Run::new(["sh", "-c", INSTALL]).stdin(&self.archive.0);
        host.stdout(&give).map(drop)
    }
}
