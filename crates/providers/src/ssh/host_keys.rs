//! A host's SSH keys, carried from its old root to its new one.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use host::Content;
use host::command::Run;
use host::session::Session;
use serde::{Deserialize, Serialize};

const READ: &str = r#"
    cd /etc/ssh
    cut -d' ' -f1,2 ssh_host_*_key.pub
    tar -chz ssh_host_*_key ssh_host_*_key.pub | base64 --wrap=0
"#;
/// The operator's login outlives the reload.
const GIVE: &str = r#"
    new=/etc/ssh/slurmyard-new-keys
    rm -rf $new
    mkdir -m 700 $new
    tar -xzp -C $new
    sync -f $new
    mv $new/ssh_host_* /etc/ssh
    rmdir $new
    ! command -v restorecon >/dev/null || restorecon -R /etc/ssh
    systemctl try-reload-or-restart ssh.service 2>/dev/null || systemctl try-reload-or-restart sshd.service
"#;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HostKeys {
    /// Each is a type and a key, as in `known_hosts`.
    pub public: Vec<String>,
    /// A gzipped tar file of both halves of each.
    pub archive: Content,
}

impl HostKeys {
    pub fn read(host: &Session) -> Result<Self> {
        let said = host.stdout(&Run::new(["bash", "-euo", "pipefail", "-c", READ]))?;
        let mut public = Vec::from_iter(said.lines().map(String::from));
        let archive = STANDARD.decode(public.pop().unwrap_or_default())?;
        Ok(Self {
            public,
            archive: archive[..].into(),
        })
    }

    pub fn give(&self, host: &Session) -> Result<()> {
        let give = Run::new(["sh", "-ec", GIVE]).stdin(&self.archive.0);
        host.stdout(&give).map(drop)
    }
}
