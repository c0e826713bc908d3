//! A support bundle: the findings, and logs and listings from the machines, without secrets.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use host::command::Run;
use host::parallel;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::Report;
use super::rounds::Rounds;
use super::scrub::Scrubber;
use host::BadRequest;

/// Beside the hosts, those with a finding come first.
const MOST_NODES: usize = 16;
/// For each, the name of its file and its command. None reads a file of settings, a job or a home.
const EVERYWHERE: [(&str, &str); 2] = [
    (
        "system",
        "cat /etc/os-release; uname -a; uptime; free -m; df -hl; findmnt -o TARGET,SOURCE,FSTYPE; ip -brief address; systemctl --failed --no-pager",
    ),
    (
        "journal",
        "journalctl --no-pager --output=short-iso --lines=2000 -u munge -u mariadb -u 'slurm*' -u 'chrony*'",
    ),
];
const OF_SLURM: [(&str, &str); 4] = [
    ("slurm-config", "scontrol show config"),
    ("slurm-partitions", "scontrol --all show partitions"),
    ("slurm-nodes", "scontrol --all --oneliner show nodes"),
    ("slurm-sdiag", "sdiag"),
];

pub struct Bundle {
    path: PathBuf,
    staged: NamedTempFile,
}

impl Bundle {
    /// Fails before any work if it can't be written.
    pub fn begin(path: &Path) -> Result<Self> {
        let (shown, path) = (path.display(), std::path::absolute(path)?);
        ensure!(
            !path.exists(),
            BadRequest(format!("{shown} exists, and was left alone"))
        );
        let staged = NamedTempFile::new_in(path.parent().unwrap_or(&path))
            .with_context(|| BadRequest(format!("can't write {shown}")))?;
        Ok(Self { path, staged })
    }

    /// Without `rounds`, no controller answered.
    pub fn finish(self, report: &Report, rounds: Option<&Rounds<'_>>) -> Result<PathBuf> {
        let scrubber = Scrubber::new(rounds.map(|it| &it.state.secrets))?;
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
        if let Some(rounds) = rounds {
            (rounds.context.console).progress(None, "gathering logs");
            let status = serde_json::to_value(crate::status(rounds.context)?)?;
            files.push(("status.json".into(), json(status)));
            let listings = listings(report, rounds).into_iter();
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

/// By the name of its file.
fn listings(report: &Report, rounds: &Rounds<'_>) -> Vec<(String, String)> {
    let applied = rounds.state.applied.machines.iter();
    let hosts = applied.filter(|it| !it.roles.is_empty());
    let mut machines = Vec::from_iter(hosts.map(|it| &it.name));
    let most = machines.len() + MOST_NODES;
    let faulty = report.findings.iter().flat_map(|it| &it.machines);
    for node in faulty.chain(&report.machines) {
        if machines.len() < most && !machines.contains(&node) {
            machines.push(node);
        }
    }
    machines.retain(|it| report.machines.contains(it));
    let listings = parallel::map(machines, |machine| {
        let is_asked = machine == rounds.control_name && rounds.has_slurm();
        let commands = EVERYWHERE
            .iter()
            .chain(OF_SLURM.iter().filter(|_| is_asked));
        parallel::map(commands, |(name, command)| {
            let text = match rounds.run(machine, &["sh", "-c", command], b"") {
                Ok((_, output)) => output.stdout + &output.stderr,
                Err(error) => format!("{error:#}\n"),
            };
            (format!("{machine}/{name}.txt"), text)
        })
    });
    listings.concat()
}

/// Text by text, so that it stays JSON.
fn scrub_json(scrubber: &Scrubber, value: &mut Value) {
    match value {
        Value::String(text) => *text = scrubber.scrub(text),
        Value::Array(all) => all.iter_mut().for_each(|it| scrub_json(scrubber, it)),
        Value::Object(all) => all.values_mut().for_each(|it| scrub_json(scrubber, it)),
        _ => {}
    }
}
