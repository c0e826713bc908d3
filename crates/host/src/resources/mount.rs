//! Mounted file systems. The lines of /etc/fstab that mount them at boot are a separate file resource.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::Kind;
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::command::Run;
use crate::{Action, Change, Cost, Mount, Subject, disk};

/// A file server admits a cloud's new node a moment after the node has joined.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(15);

impl Mount {
    fn is_bind(&self) -> bool {
        self.options.split(',').any(|option| option == "bind")
    }

    /// The options to replace, if any. Where none are recorded, as after an earlier release,
    /// only a missing `ro` shows among those that the kernel lists.
    fn outdated_options<'a>(&self, recorded: Option<&'a str>, listed: &str) -> Option<&'a str> {
        match recorded {
            Some(recorded) => (recorded != self.options).then_some(recorded),
            None => (is_read_only(&self.options) && !is_read_only(listed)).then_some("rw"),
        }
    }

    pub fn fstab_line(&self) -> String {
        let Self {
            path,
            source,
            fstype,
            options,
        } = self;
        format!("{source} {path} {fstype} {options} 0 0\n")
    }
}

/// The last of `ro` and `rw` counts.
fn is_read_only(options: &str) -> bool {
    options.rsplit(',').find(|flag| ["ro", "rw"].contains(flag)) == Some("ro")
}

impl Kind for Mount {
    fn change(&self, host: &mut Applier<'_>) -> Result<Option<Change>> {
        let subject = Subject::Mount(self.path.clone());
        let applied_source = host.applied.mounts.get(&self.path);
        Ok(match (mounted_at(&self.path)?, applied_source) {
            (None, _) => Some(Change::new(Action::Add, subject).drift(applied_source.is_some())),
            (Some(_), Some(source)) if *source != self.source => Some(
                Change::new(Action::Change, subject)
                    .cost(Cost::Drain)
                    .detail(format!("{source} -> {}", self.source)),
            ),
            (Some([source, fstype, _]), None)
                if !fstype.starts_with(&self.fstype) && !self.is_bind() =>
            {
                bail!(
                    "{} is to be a share, but {source} is mounted there; unmount it, and take it out of /etc/fstab",
                    self.path
                )
            }
            (Some(_), None) => None,
            (Some([.., listed]), Some(_)) => {
                let recorded = host.applied.mount_options.get(&self.path);
                let outdated = self.outdated_options(recorded.map(String::as_str), &listed);
                outdated.map(|old| {
                    Change::new(Action::Change, subject)
                        .cost(Cost::Drain)
                        .detail(format!("{old} -> {}", self.options))
                })
            }
        })
    }

    fn record(&self, applied: &mut AppliedState) {
        if applied.mounts.contains_key(&self.path) {
            (applied.mount_options).insert(self.path.clone(), self.options.clone());
        }
    }

    fn apply(&self, host: &mut Applier<'_>, _: &Change) -> Result<()> {
        (host.progress)(&format!("mounting {}", self.path));
        if let Err(busy) = unmount(&self.path) {
            // As on a login host. A remount can change such options as `ro`, but not the source.
            if host.applied.mounts.get(&self.path) != Some(&self.source) {
                return Err(busy);
            }
            let options = format!("remount,rw,{}", self.options);
            let remount = Run::new(["mount", "-o", &options, "--", &self.source, &self.path]);
            return remount.stdout().map(drop).context(busy);
        }
        host.applied
            .mounts
            .insert(self.path.clone(), self.source.clone());
        host.save()?;
        disk::make_dir(&host.path(&self.path), 0o755)?;
        if self.is_bind() {
            disk::make_dir(&host.path(&self.source), 0o755)?;
        }
        let Self {
            path,
            source,
            fstype,
            options,
        } = self;
        let mount = Run::new(["mount", "-t", fstype, "-o", options, "--", source, path]);
        let start = Instant::now();
        loop {
            let output = mount.output()?;
            if output.code == 0 || fstype != "nfs" || start.elapsed() > EXPORT_TIMEOUT {
                return mount.succeeded(output).map(drop);
            }
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

/// Fails if the mount is busy.
pub fn unmount(path: &str) -> Result<()> {
    if mounted_at(path)?.is_some() {
        Run::new(["umount", "--", path]).stdout()?;
    }
    Ok(())
}

/// The source, the type and the options of what is mounted there.
fn mounted_at(path: &str) -> Result<Option<[String; 3]>> {
    let mounts = disk::read_text("/proc/self/mounts")?;
    Ok(mounts
        .lines()
        .rev()
        .find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [source, at, fstype, options, ..] if at == path => {
                Some([source, fstype, options].map(String::from))
            }
            _ => None,
        }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writable_mount_becomes_read_only_even_with_no_record_of_its_options() {
        let mount = Mount {
            path: "/apps".into(),
            source: "/shares/apps".into(),
            fstype: "none".into(),
            options: "bind,ro".into(),
        };
        assert_eq!(mount.outdated_options(Some("bind"), "rw"), Some("bind"));
        assert_eq!(mount.outdated_options(Some("bind,ro"), "ro"), None);
        assert_eq!(mount.outdated_options(None, "rw,nosuid"), Some("rw"));
        assert_eq!(mount.outdated_options(None, "ro,nosuid"), None);
    }
}
