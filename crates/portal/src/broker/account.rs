//! The Unix users who may use the portal, and starting a process as one.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use host::command::{PATH, Run};
use proto::portal::PortalConfig;

use crate::messages::{ApiError, ApiResult, Viewer};

const TIMEOUT: Duration = Duration::from_secs(20);
/// systemd's exit code.
const PAM_FAILED: i32 = 224;

pub struct Account {
    pub user: host::Passwd,
}

impl Account {
    pub fn by_uid(uid: u32, config: &PortalConfig) -> ApiResult<Self> {
        Self::find(&uid.to_string(), config, |account| account.user.uid == uid)
    }

    /// getent would take a name of digits for a uid.
    pub fn by_name(name: &str, config: &PortalConfig) -> ApiResult<Self> {
        Self::find(name, config, |account| account.user.name == name)
    }

    fn find(key: &str, config: &PortalConfig, is_match: impl Fn(&Self) -> bool) -> ApiResult<Self> {
        let getent = |database| {
            Run::new(["getent", "--", database, key])
                .timeout(TIMEOUT)
                .output()
        };
        let unknown = || ApiError::forbidden(format!("This cluster has no user {key:.64}."));
        if key.is_empty() || key.len() > 256 || key.contains(char::is_control) {
            return Err(unknown());
        }
        let found = Self::parse(&getent("passwd")?.stdout).filter(is_match);
        let account = found.ok_or_else(unknown)?;
        let shadow = Run::new(["getent", "--", "shadow", &account.user.name]).timeout(TIMEOUT);
        account.check(config.least_uid, &shadow.output()?.stdout, crate::now())?;
        Ok(account)
    }

    fn parse(line: &str) -> Option<Self> {
        let mut user = host::Passwd::parse(line.trim_end())?;
        if user.shell.is_empty() {
            user.shell = "/bin/sh".into();
        }
        Some(Self { user })
    }

    fn check(&self, least_uid: u32, shadow: &str, now: u64) -> ApiResult<()> {
        let expiry = shadow
            .split(':')
            .nth(7)
            .and_then(|day| day.parse::<u64>().ok());
        let has_no_shell = ["/nologin", "/false"]
            .iter()
            .any(|suffix| self.user.shell.ends_with(suffix));
        let why = if self.user.uid < least_uid {
            "is a system account"
        } else if has_no_shell || expiry.is_some_and(|day| day <= now / 86_400) {
            "is locked"
        } else {
            return Ok(());
        };
        let name = &self.user.name;
        Err(ApiError::forbidden(format!(
            "{name} {why}, and can't use the portal."
        )))
    }

    /// Opens and closes a session of sshd's. So the site's rules on who may log in hold here too, and a directory's
    /// user gets a home and an account at a first login.
    pub fn pass_pam(&self) -> ApiResult<()> {
        let session = Run::new([
            "systemd-run",
            "--quiet",
            "--wait",
            "--collect",
            "--property=PAMName=sshd",
        ]);
        let output = session
            .args([&format!("--uid={}", self.user.uid), "--", "true"])
            .output()?;
        match output.code {
            0 => Ok(()),
            PAM_FAILED => Err(ApiError::forbidden(format!(
                "This host's PAM rules don't let {} log in now.",
                self.user.name
            ))),
            _ => Err(ApiError::unavailable(format!(
                "The portal can't open a PAM session.{}",
                output.last_words()
            ))),
        }
    }

    pub fn viewer(self, config: &PortalConfig) -> Result<Viewer> {
        let mut is_admin = config.admins.contains(&self.user.name);
        if !is_admin && !config.admin_groups.is_empty() {
            // Each name ends in a zero, since a directory's may hold spaces.
            let groups = Run::new(["id", "-Gnz", "--", &self.user.name])
                .timeout(TIMEOUT)
                .output()?;
            let is_named = |group: &str| config.admin_groups.iter().any(|name| name == group);
            is_admin = groups.stdout.split('\0').any(is_named);
        }
        Ok(Viewer {
            name: self.user.name,
            uid: self.user.uid,
            home: self.user.home,
            is_admin,
        })
    }

    /// Returns when the worker ends. The connection is its standard input.
    pub fn run_worker(&self, stream: UnixStream, runs_profile: bool) -> Result<()> {
        stream.set_read_timeout(None)?;
        let mut command = Command::new(if runs_profile {
            "systemd-run"
        } else {
            "setpriv"
        });
        if runs_profile {
            // In the user's slice the worker has the limits of a login, and what it leaves running outlives the broker.
            let slice = format!("--slice=user-{}.slice", self.user.uid);
            command.args(["--scope", "--quiet", "--collect", &slice, "--", "setpriv"]);
        }
        let mut worker = command
            .args([
                format!("--reuid={}", self.user.uid),
                format!("--regid={}", self.user.gid),
            ])
            .args([
                "--init-groups",
                "--",
                host::BINARY,
                "internal",
                "portal-worker",
            ])
            .current_dir("/")
            .env_clear()
            .envs([("HOME", &self.user.home), ("SHELL", &self.user.shell)])
            .envs([("USER", &self.user.name), ("LOGNAME", &self.user.name)])
            .envs([("PATH", PATH), ("LANG", "C.UTF-8")])
            .stdin(OwnedFd::from(stream))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        // The command holds a copy of the connection, which would keep the connection from closing.
        drop(command);
        worker.wait()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_locked_and_expired_accounts_are_refused() {
        let is_let_in = |uid: u32, shell, expiry| {
            let account = Account::parse(&format!("u:x:{uid}:9::/home/u:{shell}\n")).unwrap();
            let shadow = format!("u:!:1:0:99999:7::{expiry}:\n");
            account.check(1000, &shadow, 10 * 86_400).is_ok()
        };
        assert!(is_let_in(1000, "/bin/bash", "") && is_let_in(1000, "", "11"));
        assert!(!is_let_in(0, "/bin/bash", "") && !is_let_in(999, "/bin/bash", ""));
        assert!(!is_let_in(1000, "/usr/sbin/nologin", "") && !is_let_in(1000, "/bin/sh", "10"));
    }
}
