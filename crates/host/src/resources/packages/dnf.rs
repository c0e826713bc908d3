//! dnf and rpm. Holds are those of dnf's versionlock plugin.

use std::collections::BTreeSet;

use anyhow::Result;

use super::installed::{Installed, Package};
use super::plan::InstallRequest;
use super::{Manager, Sources, TIMEOUT, transaction};
use crate::command::Run;
use crate::disk;

const LOCKS: &str = "/etc/dnf/plugins/versionlock.list";
const FORMAT: &str = r"%{NAME} %{EVR} %{SOURCERPM}[ %{PROVIDENAME}]\n";

pub struct Dnf;

impl Manager for Dnf {
    fn installed(&self) -> Result<Installed> {
        let list = Run::new(["rpm", "--query", "--all", "--queryformat", FORMAT]);
        let list = list.args(["--nodigest", "--nosignature"]).stdout()?;
        let locks = disk::read(LOCKS.as_ref())?.unwrap_or_default();
        Ok(parse(&list, &String::from_utf8_lossy(&locks)))
    }

    fn refresh(&self, sources: &Sources) -> Result<String> {
        let run = Run::new(["dnf", "-qy", "makecache", "--refresh"]).args(options(sources));
        run.timeout(TIMEOUT).stdout().map(|_| String::new())
    }

    fn offered(&self, sources: &Sources, name: &str) -> Result<Vec<String>> {
        let query = ["dnf", "-qy", "repoquery", "--disableplugin=versionlock"];
        let run = Run::new(query).args(options(sources));
        let run = run.args(["--queryformat=%{evr}", name]).timeout(TIMEOUT);
        Ok(newest_first(&run.stdout()?))
    }

    fn install(
        &self,
        sources: &Sources,
        requests: &[InstallRequest],
        _: Option<(&str, &str)>,
    ) -> Result<()> {
        let specs = requests.iter().map(|request| match &request.version {
            Some(version) => format!("{}-{version}", request.name),
            None => request.name.clone(),
        });
        let install =
            transaction("dnf").args(["-y", "install", "--setopt=install_weak_deps=False"]);
        let output = install.args(options(sources)).args(specs).output()?;
        super::succeeded("dnf install", &output)
    }

    fn upgrade(&self, sources: &Sources) -> Result<()> {
        // Without --nobest, one update that needs a held package's would stop all the others.
        let upgrade = [
            "-y",
            "upgrade",
            "--nobest",
            "--setopt=install_weak_deps=False",
        ];
        let output = transaction("dnf")
            .args(upgrade)
            .args(options(sources))
            .output()?;
        super::succeeded("dnf upgrade", &output)
    }

    fn set_held(&self, names: &BTreeSet<String>, is_held: bool) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        // Locks are on what is installed, so no repository need answer.
        let verb = if is_held { "add" } else { "delete" };
        let run = Run::new(["dnf", "-qy", "--disablerepo=*", "versionlock", verb]);
        run.args(names).timeout(TIMEOUT).stdout().map(drop)
    }
}

/// dnf expands its variables in files, but not in arguments.
fn options(sources: &Sources) -> Vec<String> {
    let system = rustix::system::uname();
    let expand = |option: &String| option.replace("$basearch", &system.machine().to_string_lossy());
    sources.options.iter().map(expand).collect()
}

pub(super) fn parse(list: &str, locks: &str) -> Installed {
    // Both a lock and a source's file are NAME-VERSION-RELEASE.
    let name_in = |text: &'_ str| text.rsplitn(3, '-').nth(2).map(String::from);
    let locked: BTreeSet<String> = locks.lines().filter_map(name_in).collect();
    let mut installed = Installed::default();
    for line in list.lines() {
        if let [name, version, source, provided @ ..] = &line.split(' ').collect::<Vec<_>>()[..] {
            let package = Package {
                version: version.to_string(),
                source: name_in(source).unwrap_or_default(),
                is_held: locked.contains(*name),
            };
            installed.all.insert(name.to_string(), package);
            installed
                .provided
                .extend(provided.iter().map(|name| name.to_string()));
        }
    }
    installed
}

/// By the numbers in each, which is rpm's order unless letters are all that differs.
pub(super) fn newest_first(list: &str) -> Vec<String> {
    let mut versions: Vec<String> = list.split_whitespace().map(String::from).collect();
    versions.sort_by_cached_key(|version| {
        let (epoch, rest) = version.split_once(':').unwrap_or(("0", version));
        let (upstream, release) = rest.split_once('-').unwrap_or((rest, ""));
        std::cmp::Reverse([epoch, upstream, release].map(|part| {
            let numbers = part.split(|c: char| !c.is_ascii_digit());
            Vec::from_iter(numbers.filter_map(|number| number.parse::<u64>().ok()))
        }))
    });
    versions
}
