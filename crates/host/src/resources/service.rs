//! systemd units: enabled, running, and restarted only when their inputs changed.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::Kind;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::command::Run;
use crate::observe::system::Expected;
use crate::wait::{self, Poll};
use crate::{Action, Change, Check, Cost, Resource, Service, Subject, disk};

const JOB_TIMEOUT: Duration = Duration::from_secs(300);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Enabled<'a>(pub &'a [String]);

impl Enabled<'_> {
    fn disabled(&self, host: &mut Applier<'_>) -> Result<Vec<&str>> {
        let mut disabled = Vec::new();
        for name in self.0 {
            if !host.system.unit(name)?.starts_at_boot {
                disabled.push(name.as_str());
            }
        }
        Ok(disabled)
    }
}

impl Kind for Enabled<'_> {
    fn expect(&self, expected: &mut Expected) {
        expected.units.extend(self.0.iter().cloned());
    }

    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let disabled = self.disabled(host)?;
        let drift = host
            .desired
            .services()
            .all(|service| host.applied.services.contains_key(&service.name));
        let subject = Subject::StartAtBoot(disabled.iter().map(ToString::to_string).collect());
        Ok((!disabled.is_empty()).then(|| Change::new(Action::Add, subject).drift(drift)))
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        let disabled = self.disabled(host)?;
        self.record(&mut host.applied);
        host.applied.systemd_is_stale = true;
        host.save()?;
        systemctl(["enable", "--no-reload", "--"])
            .args(disabled)
            .stdout()
            .map(drop)
    }

    fn record(&self, applied: &mut AppliedState) {
        applied.enabled.extend(self.0.iter().cloned());
    }
}

impl Service {
    /// `None` if the service does not read the file.
    pub(crate) fn cost_of_changing(&self, path: &str) -> Option<Cost> {
        let lists = [
            (&self.restart_on, Cost::Restart),
            (&self.reload_on, Cost::Reconfigure),
        ];
        let reads = |list: &[String]| list.iter().any(|watched| watched == path);
        lists
            .into_iter()
            .find_map(|(list, cost)| reads(list).then_some(cost))
    }

    fn has_fetched(&self, host: &Applier<'_>) -> bool {
        self.fetches.iter().all(|(path, digest)| {
            let found = disk::read(&host.path(path)).unwrap_or_default();
            found.is_some_and(|bytes| disk::digest(&bytes) == *digest)
        })
    }

    fn perform(&self, host: &mut Applier<'_>, action: Action) -> Result<()> {
        let name = &self.name;
        (host.progress)(&format!("waiting for {name} to {}", action.name()));
        let has_failed = host.system.unit(name)?.state == "failed";
        let ask = |verb| {
            // A unit that failed often enough, as a package's does before it is configured, is not even tried.
            if has_failed {
                systemctl(["reset-failed", "--", name]).output()?;
            }
            systemctl([verb, "--", name]).stdout().map(drop)
        };
        match action {
            Action::Reload if !self.fetches.is_empty() => {
                // The files are on their way, unless this host missed them.
                let sent = wait::until_true("new files", FETCH_TIMEOUT, || self.has_fetched(host));
                sent.or_else(|_| ask("restart"))?;
            }
            Action::Reload if self.reload.is_empty() => ask("reload")?,
            Action::Reload => drop(Run::new(&self.reload).timeout(JOB_TIMEOUT).stdout()?),
            Action::Start if self.is_starting(host)? => {
                // MariaDB hangs if it is stopped half started. It may have read old files, though.
                if ask("start").is_err() || host.applied.pending.contains_key(name) {
                    ask("restart")?;
                }
            }
            _ => ask("restart")?,
        }
        match &self.ready {
            Some(check) => self.wait_until_ready(host, check),
            None => Ok(()),
        }
    }

    /// A service that fetches files does not count: it may only be sleeping until its next try.
    fn is_starting(&self, host: &mut Applier<'_>) -> Result<bool> {
        let unit = host.system.unit(&self.name)?;
        Ok(
            unit.state == "activating"
                && unit.substate != "auto-restart"
                && self.fetches.is_empty(),
        )
    }

    fn wait_until_ready(&self, host: &mut Applier<'_>, check: &Check) -> Result<()> {
        let what = format!("{} to answer", self.name);
        (host.progress)(&format!("waiting for {what}"));
        let mut last_seen_alive = Instant::now();
        wait::until(&what, check.timeout, || {
            let output = Run::new(&check.argv).timeout(check.timeout).output()?;
            if output.code == 0 {
                return Ok(Poll::Ready(()));
            }
            if last_seen_alive.elapsed() > Duration::from_secs(1) {
                host.system.forget_units();
                if !host.system.unit(&self.name)?.is_running() {
                    bail!("the service stopped right after it started");
                }
                last_seen_alive = Instant::now();
            }
            Ok(Poll::Pending(output.last_words()))
        })
    }

    fn log(&self) -> String {
        let journal = [
            "journalctl",
            "--no-pager",
            "--output=cat",
            "--lines=20",
            "--unit",
            &self.name,
        ];
        Run::new(journal)
            .output()
            .map(|log| log.last_words())
            .unwrap_or_default()
    }
}

impl Kind for Service {
    fn expect(&self, expected: &mut Expected) {
        expected.units.insert(self.name.clone());
    }

    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let subject = Subject::Service(self.name.clone());
        let unit = host.system.unit(&self.name)?;
        let started_with = host.applied.services.get(&self.name);
        if !unit.is_running() {
            let change = Change::new(Action::Start, subject).drift(started_with.is_some());
            let detail = started_with.map(|_| format!("it is {}", unit.state));
            return Ok(Some(change.detail(detail.unwrap_or_default())));
        }
        let key = disk::digest(self.restart_key.as_bytes());
        let costs = [
            started_with
                .map_or(self.is_exclusive, |old| *old != key)
                .then_some(Cost::Restart),
            host.applied.pending.get(&self.name).copied(),
            (!self.has_fetched(host)).then_some(Cost::Reconfigure),
        ];
        let cost = costs
            .into_iter()
            .flatten()
            .max()
            .filter(|_| !self.is_applier);
        Ok(cost.map(|cost| match cost {
            Cost::Restart => Change::new(Action::Restart, subject).cost(cost),
            _ => Change::new(Action::Reload, subject).cost(cost),
        }))
    }

    fn apply(&self, host: &mut Applier<'_>, change: &Change) -> Result<()> {
        refresh_systemd(host)?;
        let outcome = self.perform(host, change.action);
        host.system.forget_units();
        outcome.map_err(|error| anyhow!("{error:#}\nits log ends:{}", self.log()))?;
        self.record(&mut host.applied);
        host.save()
    }

    fn record(&self, applied: &mut AppliedState) {
        applied.pending.remove(&self.name);
        let key = disk::digest(self.restart_key.as_bytes());
        applied.services.insert(self.name.clone(), key);
    }
}

/// Notes the units that are the host's own, before a package of ours could start them.
pub fn note_preexisting(host: &mut Applier<'_>) -> Result<()> {
    let desired = host.desired;
    let lists = desired.iter().filter_map(|resource| match resource {
        Resource::Enabled(units) => Some(units),
        _ => None,
    });
    let is_exclusive = |name: &String| {
        desired
            .services()
            .any(|service| service.is_exclusive && service.name == *name)
    };
    for name in lists.flatten() {
        if !host.applied.enabled.contains(name)
            && !is_exclusive(name)
            && host.system.unit(name)?.is_running()
        {
            host.applied.borrowed.insert(name.clone());
        }
        host.applied.enabled.insert(name.clone());
    }
    host.save()
}

pub fn remove(host: &mut Applier<'_>, name: &str) -> Result<()> {
    host.system.forget_units();
    let unit = host.system.unit(name)?;
    // Its package may never have been installed.
    if unit.enabled {
        systemctl(["disable", "--", name]).stdout()?;
    }
    if unit.state != "inactive" {
        (host.progress)(&format!("waiting for {name} to stop"));
        systemctl(["stop", "--", name]).stdout()?;
        systemctl(["reset-failed", "--", name]).output()?;
    }
    forget(host, name);
    Ok(())
}

pub fn release_preexisting(host: &mut Applier<'_>, name: &str) -> Result<()> {
    refresh_systemd(host)?;
    if host.applied.services.contains_key(name) {
        systemctl(["try-reload-or-restart", "--", name]).stdout()?;
    }
    forget(host, name);
    Ok(())
}

fn forget(host: &mut Applier<'_>, name: &str) {
    host.applied.enabled.remove(name);
    host.applied.borrowed.remove(name);
    host.applied.services.remove(name);
    host.applied.pending.remove(name);
}

/// Has systemd read its unit files again, if one has changed.
pub fn refresh_systemd(host: &mut Applier<'_>) -> Result<()> {
    if host.applied.systemd_is_stale {
        systemctl(["daemon-reload"]).stdout()?;
        host.applied.systemd_is_stale = false;
    }
    Ok(())
}

fn systemctl<const N: usize>(args: [&str; N]) -> Run {
    // Keeping Debian's init scripts in step would cost a reload of systemd for each unit.
    let run = Run::new(["systemctl"]).env("SYSTEMCTL_SKIP_SYSV", "1");
    run.args(args).timeout(JOB_TIMEOUT)
}
