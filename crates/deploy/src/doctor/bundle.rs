//! A support bundle: the findings, and logs and listings from the machines, without secrets.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use host::{BadRequest, command::Run, parallel};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{collector::Collector, report::Report, scrub::Scrubber};

/// The bundle covers every host and this many nodes. Nodes with a finding come first.
const MAX_NODES: usize = 16;
/// Each listing's file name and command. No command reads a settings file, a job or a home.
const MACHINE_LISTINGS: [(&str, &str); 2] = [
    (
        "system",
        "cat /etc/os-release; uname -a; uptime; free -m; df -hl; findmnt -o TARGET,SOURCE,FSTYPE; ip -brief address; systemctl --failed --no-pager",
    ),
    (
        "journal",
        "journalctl --no-pager --output=short-iso --lines=2000 -u munge -u mariadb -u 'slurm*' -u 'chrony*'",
    ),
];

pub struct Bundle {
    path: PathBuf,
    staged: NamedTempFile,
}

impl Bundle {
    /// Fails before any work if the bundle can't be written.
    pub fn begin(path: &Path) -> Result<Self> {
        let (shown, path) = (path.display(), std::path::absolute(path)?);
        ensure!(
            !path.exists(),
            BadRequest(format!(
                "{shown} exists, and was left alone; give --bundle another name"
            ))
        );
        let staged = NamedTempFile::new_in(path.parent().unwrap_or(&path))
            .with_context(|| BadRequest(format!("can't write {shown}")))?;
        Ok(Self { path, staged })
    }

    /// Without `collector`, no controller answered.
    pub fn finish(self, report: &Report, collector: Option<&Collector<'_>>) -> Result<PathBuf> {
        let scrubber = Scrubber::new(collector.map(|collector| &collector.state.secrets))?;
        let json = |mut value: Value| {
            scrub_json(&scrubber, &mut value);
            format!("{value:#}\n")
        };
        let mut files = vec![
            (
                "version.txt".into(),
                format!("{}\n", env!("CARGO_PKG_VERSION")),
            ),
            ("doctor.json".into(), json(serde_json::to_value(report)?)),
        ];
        if let Some(collector) = collector {
            (collector.context.console).progress(None, "gathering logs");
            let status = serde_json::to_value(crate::status(collector.context)?)?;
            files.push(("status.json".into(), json(status)));
            let listings = listings(report, collector).into_iter();
            files.extend(listings.map(|(name, text)| (name, scrubber.scrub(&text))));
        }

        let (work, folder) = (
            crate::private_folder()?,
            format!("{}-doctor", report.cluster),
        );
        for (name, text) in files {
            let path = work.path().join(&folder).join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
            std::fs::write(path, text)?;
        }
        let [work, staged] = [work.path(), self.staged.path()].map(Path::to_string_lossy);
        Run::new([
            "tar",
            "--force-local",
            "-C",
            &work,
            "-czf",
            &staged,
            &folder,
        ])
        .stdout()?;
        let written = self.staged.persist_noclobber(&self.path);
        let written = written.with_context(|| format!("can't write {}", self.path.display()))?;
        crate::give_to_operator(&written);
        Ok(self.path)
    }
}

/// Each listing's path in the bundle, and the listing's text.
fn listings(report: &Report, collector: &Collector<'_>) -> Vec<(String, String)> {
    let hosts = collector.state.applied.hosts();
    let mut machines = Vec::from_iter(hosts.map(|host| &host.name));
    let most = machines.len() + MAX_NODES;
    let faulty = report.findings.iter().flat_map(|finding| &finding.machines);
    for node in faulty.chain(&report.machines) {
        if machines.len() < most && !machines.contains(&node) {
            machines.push(node);
        }
    }
    machines.retain(|machine| report.machines.contains(machine));
    let listings = parallel::map(machines, |machine| {
        let is_asked = machine == collector.control_name && collector.has_slurm();
        let commands = MACHINE_LISTINGS
            .iter()
            .chain(slurm::client::DIAGNOSTICS.iter().filter(|_| is_asked));
        parallel::map(commands, |(name, command)| {
            let text = match collector.run(machine, &["sh", "-c", command], b"") {
                Ok((_, output)) => output.stdout + &output.stderr,
                Err(error) => format!("{error:#}\n"),
            };
            (format!("{machine}/{name}.txt"), text)
        })
    });
    listings.concat()
}

/// Scrubs each string separately, so that the document stays valid JSON.
fn scrub_json(scrubber: &Scrubber, value: &mut Value) {
    match value {
        Value::String(text) => *text = scrubber.scrub(text),
        Value::Array(all) => all.iter_mut().for_each(|item| scrub_json(scrubber, item)),
        Value::Object(all) => all
            .values_mut()
            .for_each(|field| scrub_json(scrubber, field)),
        _ => {}
    }
}
