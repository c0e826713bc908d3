//! apt and dpkg.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::installed::{Installed, Package};
use super::plan::InstallRequest;
use super::{Manager, Sources, TIMEOUT, transaction};
use crate::command::{Output, Run};
use crate::disk;
use crate::wait::{self, Poll};

/// Read directly, which spares an `up` with nothing to do a process.
const STATUS: &str = "/var/lib/dpkg/status";
const PINS: &str = "/run/slurmyard-apt-pins";
/// For unattended upgrades, which often hold apt's locks just after a boot.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Apt;

impl Manager for Apt {
    fn installed(&self) -> Result<Installed> {
        Ok(parse_status(&disk::read_text(STATUS)?))
    }

    fn refresh(&self, sources: &Sources) -> Result<String> {
        let update = |options: &[String]| {
            // The lists of sources that this run does not see are the site's, and stay.
            let run = Run::new([
                "apt-get",
                "update",
                "-q",
                "--error-on=any",
                "--no-list-cleanup",
            ]);
            run.args(options).timeout(TIMEOUT)
        };
        if let Some(list) = &sources.required {
            let only = update(&[
                format!("-oDir::Etc::SourceList={list}"),
                "-oDir::Etc::SourceParts=/dev/null".into(),
            ]);
            only.succeeded(once_unlocked(&only)?)?;
        }
        let all = update(&sources.options);
        let warning = all.succeeded(once_unlocked(&all)?).err();
        // This finishes an install that a power cut broke off. If it can't, apt says why.
        once_unlocked(&transaction("dpkg").args(["--force-confold", "--configure", "-a"]))?;
        Ok(warning.map_or(String::new(), |error| format!("\nbefore that, {error}")))
    }

    fn offered(&self, sources: &Sources, name: &str) -> Result<Vec<String>> {
        let madison = Run::new(["apt-cache", "madison"]).args(&sources.options);
        let table = madison.args(["--", name]).timeout(LOCK_TIMEOUT).stdout()?;
        let rows = table.lines().filter(|row| row.ends_with(" Packages"));
        let rows = rows.filter_map(|row| Some(row.split('|').nth(1)?.trim().to_owned()));
        let mut versions: Vec<String> = rows.collect();
        versions.dedup();
        Ok(versions)
    }

    fn install(
        &self,
        sources: &Sources,
        requests: &[InstallRequest],
        family: Option<(&str, &str)>,
    ) -> Result<()> {
        // Without a pin, apt would take the newest of what a requested package depends on.
        let mut pins = family.map_or(Vec::new(), |(source, version)| {
            format!("Package: src:{source}\nPin: version {version}\nPin-Priority: 1001\n\n").into()
        });
        pins.extend(disk::read(Path::new("/etc/apt/preferences"))?.unwrap_or_default());
        disk::write(Path::new(PINS), &pins, 0o644, None)?;
        let specs = requests.iter().map(|request| match &request.version {
            Some(version) => format!("{}={version}", request.name),
            None => request.name.clone(),
        });
        let may_go_back = requests.iter().any(|request| request.from.is_some());
        let install = apt_get("install", sources)
            .args(may_go_back.then_some("--allow-downgrades"))
            .args([format!("-oDir::Etc::Preferences={PINS}")])
            .args(["--"])
            .args(specs);
        let output = install.output();
        disk::remove_file(Path::new(PINS))?;
        super::succeeded("apt-get install", &output?)
    }

    fn upgrade(&self, sources: &Sources) -> Result<()> {
        // A new kernel is a new package.
        let upgrade = apt_get("upgrade", sources).args(["--with-new-pkgs"]);
        super::succeeded("apt-get upgrade", &upgrade.output()?)
    }

    fn set_held(&self, names: &BTreeSet<String>, is_held: bool) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        // What apt-mark does, without first reading every list of packages.
        let state = if is_held { "hold" } else { "install" };
        let lines: String = names
            .iter()
            .map(|name| format!("{name} {state}\n"))
            .collect();
        let run = Run::new(["dpkg", "--set-selections"]).stdin(lines.as_bytes());
        let run = run.uninterrupted();
        run.succeeded(once_unlocked(&run)?).map(drop)
    }
}

fn apt_get(verb: &str, sources: &Sources) -> Run {
    transaction("apt-get")
        .args([verb, "-qy", "--no-install-recommends", "--no-remove"])
        .args([
            "-oDpkg::Options::=--force-confold",
            "-oAPT::Cmd::Pattern-Only=true",
            &format!("-oDPkg::Lock::Timeout={}", LOCK_TIMEOUT.as_secs()),
        ])
        .args(&sources.options)
}

/// Only `apt-get install` can itself wait for a lock.
fn once_unlocked(run: &Run) -> Result<Output> {
    wait::until("another apt or dpkg to end", LOCK_TIMEOUT, || {
        let output = run.output()?;
        let says = |words| output.stderr.contains(words);
        if output.code != 0 && (says("Could not get lock") || says("locked by another process")) {
            std::thread::sleep(Duration::from_secs(1));
            return Ok(Poll::Pending(output.last_words()));
        }
        Ok(Poll::Ready(output))
    })
}

pub(super) fn parse_status(text: &str) -> Installed {
    let mut installed = Installed::default();
    for paragraph in text.split("\n\n") {
        let field = |start: &str| paragraph.lines().find_map(|line| line.strip_prefix(start));
        let first_word = |text: &str| text.split_whitespace().next().map(String::from);
        let Some((name, status)) = field("Package: ").zip(field("Status: ")) else {
            continue;
        };
        if !matches!(
            status.rsplit(' ').next(),
            Some("installed" | "triggers-pending" | "triggers-awaited")
        ) {
            continue;
        }
        let package = Package {
            version: field("Version: ").unwrap_or_default().into(),
            source: field("Source: ")
                .and_then(first_word)
                .unwrap_or(name.into()),
            is_held: status.starts_with("hold "),
        };
        installed.all.insert(name.into(), package);
        let provided = field("Provides: ").unwrap_or_default().split(',');
        installed.provided.extend(provided.filter_map(first_word));
    }
    installed
}
