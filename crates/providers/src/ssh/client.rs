//! The `ssh` command: the operator's configuration, and the little that is added to it.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use spec::SshAccess;

pub struct Client {
    access: SshAccess,
    /// They win over the operator's configuration.
    pub options: Vec<String>,
}

impl Client {
    pub fn new(access: &SshAccess) -> Result<Self> {
        if let Some(path) = &access.config {
            std::fs::File::open(path)
                .with_context(|| format!("can't read `ssh_config`, {}", path.display()))?;
        }
        Ok(Self {
            access: access.clone(),
            options: Vec::new(),
        })
    }

    pub fn plain(&self, user: Option<&str>) -> Command {
        let mut ssh = Command::new("ssh");
        if let Some(path) = &self.access.config {
            ssh.arg("-F").arg(path);
        }
        ssh.args(&self.options);
        if let Some(user) = user.or(self.access.user.as_deref()) {
            ssh.args(["-l", user]);
        }
        ssh
    }

    /// It asks no questions, gives up on a dead machine, and checks the host's key.
    pub fn unattended(&self, address: &str) -> Result<Command> {
        let mut ssh = self.plain(None);
        let settings = self.settings(address)?;
        ssh.args(overrides(&settings))
            .args(fast_ciphers_first(&settings));
        Ok(ssh)
    }

    /// What the operator's configuration comes to for this address.
    fn settings(&self, address: &str) -> Result<String> {
        let mut ssh = self.plain(None);
        ssh.args(["-G", "--", address]).stdin(Stdio::null());
        let child = ssh.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.context("can't run ssh; install OpenSSH's client")?;
        let status = host::command::wait_within("`ssh -G`", &mut child, Duration::from_secs(30))?;
        let output = child.wait_with_output()?;
        ensure!(
            status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

fn overrides(settings: &str) -> Vec<&'static str> {
    let always = [
        "-oBatchMode=yes",
        "-oClearAllForwardings=yes",
        "-oForwardAgent=no",
        "-oForwardX11=no",
        "-oRemoteCommand=none",
    ];
    let if_set_so = [
        ("connecttimeout none", "-oConnectTimeout=15"),
        ("serveraliveinterval 0", "-oServerAliveInterval=10"),
        // The machine is about to be given the cluster's secrets, so a changed key is never let pass.
        (
            "stricthostkeychecking false",
            "-oStrictHostKeyChecking=accept-new",
        ),
        // A banner would bury the cause of a failure.
        ("loglevel INFO", "-oLogLevel=ERROR"),
    ];
    let needed = if_set_so
        .into_iter()
        .filter(|(setting, _)| settings.lines().any(|line| line == *setting));
    always
        .into_iter()
        .chain(needed.map(|(_, option)| option))
        .collect()
}

/// The operator's own ciphers, in the order that sends the binary fastest: processors have AES built in.
fn fast_ciphers_first(settings: &str) -> Option<String> {
    let ciphers = settings
        .lines()
        .find_map(|line| line.strip_prefix("ciphers "))?;
    let mut ciphers: Vec<&str> = ciphers.split(',').collect();
    ciphers.sort_by_key(|cipher| !cipher.contains("-gcm@"));
    Some(format!("-oCiphers={}", ciphers.join(",")))
}

pub fn was_turned_away(error: &anyhow::Error) -> bool {
    error.to_string().contains("kex_exchange_identification")
}

/// The cause, and the cure, from what ssh or sudo said.
pub fn explain(error: &anyhow::Error, address: &str) -> anyhow::Error {
    let said = error.to_string();
    let said = said.strip_prefix("the connection ended: ").unwrap_or(&said);
    let has = |part| said.contains(part);
    if has("HOST IDENTIFICATION HAS CHANGED") {
        anyhow!(
            "its host key has changed. If it was reinstalled, forget the old key with `ssh-keygen -R`; `ssh {address}` says how"
        )
    } else if has("Host key verification failed") {
        anyhow!(
            "its host key is not known. Check and accept it once with `ssh {address}`, or add it to your known_hosts"
        )
    } else if has("sudo") {
        let said = said.lines().last().unwrap_or_default();
        anyhow!(
            "no sudo ({said}). Log in as root, or as a user who may use sudo without a password"
        )
    } else if has("No space left") {
        anyhow!("its disk is full ({said})")
    } else {
        anyhow!("{said}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cipher_is_added_or_dropped() {
        let settings = "user x\nciphers chacha20,aes256-ctr,aes256-gcm@openssh.com\n";
        assert_eq!(
            fast_ciphers_first(settings).unwrap(),
            "-oCiphers=aes256-gcm@openssh.com,chacha20,aes256-ctr"
        );
    }

    #[test]
    fn a_changed_key_is_refused_even_if_the_operator_turned_checks_off() {
        let strictness = |settings| {
            overrides(settings)
                .into_iter()
                .find(|option| option.contains("Strict"))
        };
        assert_eq!(
            strictness("stricthostkeychecking false\n"),
            Some("-oStrictHostKeyChecking=accept-new")
        );
        assert_eq!(strictness("stricthostkeychecking true\n"), None);
    }
}
