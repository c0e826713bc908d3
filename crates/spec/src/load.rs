//! The crate's entry points: load a whole file with its environments, or only the cluster's name.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use slurm::Version;
use toml::de::DeValue;

use crate::file::File;
use crate::read::{Reader, Scalar, wrong_type};
use crate::report::{
    Finding, MAX_FINDINGS, Mistake, Report, closest, did_you_mean, listed, quoted,
};
use crate::resolve::{self, Sources};
use crate::tree::{Document, Table};
use crate::values::{ClusterName, EnvName, ProviderKind};
use crate::{Cluster, MAX_FILE_BYTES, Problems, input};

/// Each environment is checked as a whole cluster, so their number bounds the time to load.
pub const MAX_ENVIRONMENTS: usize = 64;

/// A valid cluster, and what it takes to point into its file later.
#[derive(Debug, Clone)]
pub struct Loaded {
    pub cluster: Cluster,
    path: PathBuf,
    text: String,
    env: Option<String>,
    environments: Vec<String>,
}

/// Reads and validates a cluster file. With no `env`, every overlay is checked too.
pub fn load(path: &Path, env: Option<&str>) -> Result<Loaded, Problems> {
    parse(&read_text(path)?, path, env)
}

/// Like [`load`], with the text given. `source` files are found beside `path`.
pub fn parse(text: &str, path: &Path, env: Option<&str>) -> Result<Loaded, Problems> {
    if text.len() > MAX_FILE_BYTES {
        return Err(unreadable(path, &input::too_large()));
    }
    let text = input::to_unix(text);
    let mut sources = Sources::beside(path);
    let (cluster, environments) = validate(&Document::parse(&text), env, &mut sources)
        .map_err(|findings| Problems::new(path, &text, findings))?;
    Ok(Loaded {
        cluster,
        path: path.to_owned(),
        text,
        env: env.map(str::to_owned),
        environments,
    })
}

/// What is needed to find a cluster, for the commands that don't apply the cluster file.
#[derive(Debug, Clone)]
pub struct Identity {
    pub name: String,
    pub protected: bool,
    /// A sandbox is found by its name alone. Every other provider needs a valid file.
    pub is_sandbox: bool,
    pub has_slurm: bool,
}

/// Only the cluster's identity, whatever else is wrong with the file.
pub fn load_identity(path: &Path, env: Option<&str>) -> Result<Identity, Problems> {
    let text = input::to_unix(&read_text(path)?);
    let document = Document::parse(&text);
    let identity = name_in(&document, env).and_then(|name| {
        let root = view(&document, env)?;
        let mut report = Report::new(root);
        let file: File = Reader::new(&mut report, &document.broken_lines).fields(root);
        let chosen = file.cluster.provider.as_deref();
        let providers = file.providers.iter();
        let used = Vec::from_iter(
            providers.filter(|(name, _)| chosen.is_none_or(|chosen| chosen == *name)),
        );
        // A mistake may hide a provider. `down` would then report an absent sandbox as removed, and leave the VMs.
        let mut broken_lines = document.broken_lines.iter();
        let may_hide_provider = chosen.is_some()
            || report.is_invalid(&["providers"])
            || broken_lines.any(|line| text[line.start..line.end - 1].contains("provider"));
        let is_sandbox = used
            .iter()
            .all(|(_, table)| table.kind == Some(ProviderKind::Sandbox));
        Ok(Identity {
            name,
            protected: file
                .cluster
                .protected
                .unwrap_or(report.is_invalid(&["cluster", "protected"])),
            has_slurm: file.has_slurm(),
            is_sandbox: is_sandbox && !(used.is_empty() && may_hide_provider),
        })
    });
    identity.map_err(|findings| {
        let findings = [&document.syntax_errors[..], &findings].concat();
        Problems::new(path, &text, findings)
    })
}

fn name_in(document: &Document<'_>, env: Option<&str>) -> Result<String, Vec<Finding>> {
    let root = view(document, env)?;
    let mut report = Report::new(root);
    let mut reader = Reader::new(&mut report, &document.broken_lines);
    let name: Option<ClusterName> = match root.find(&["cluster", "name"]) {
        Some(node) => match reader.value(node) {
            None => return Err(report.into_findings()),
            name => name,
        },
        None if !document.is_structure_intact => return Err(Vec::new()),
        None => None,
    };
    let name = resolve::cluster_name(name.as_deref(), env, &mut report);
    let findings = report.into_findings();
    findings.is_empty().then_some(name).ok_or(findings)
}

impl Loaded {
    pub fn identity(&self) -> Identity {
        Identity {
            name: self.cluster.name.clone(),
            protected: self.cluster.protected,
            has_slurm: self.cluster.has_slurm(),
            is_sandbox: matches!(self.cluster.provider, crate::Provider::Sandbox { .. }),
        }
    }

    /// The names that `--env` takes, in file order.
    pub fn environments(&self) -> Vec<String> {
        self.environments.clone()
    }

    /// Checks the pass-through keys against the Slurm that a host really has.
    pub fn check_slurm_version(&self, version: Version) -> Result<(), Problems> {
        let unsupported_keys = resolve::unsupported_keys(&self.cluster, version);
        if unsupported_keys.is_empty() {
            return Ok(());
        }
        Err(self.problems(|root, report| {
            for unsupported in unsupported_keys {
                // The file may spell the key in another letter case.
                let table = root.find(&unsupported.table).and_then(|node| node.table());
                let written = table.and_then(|table| {
                    let mut entries = table.entries();
                    entries.find(|(key, _)| key.eq_ignore_ascii_case(unsupported.key))
                });
                report.add(
                    written.map(|(_, node)| node.key_span()),
                    unsupported.mistake,
                );
            }
        }))
    }

    /// A problem at this key path, or at its nearest parent in the file.
    pub fn problem_at(&self, path: &[&str], message: String, help: String) -> Problems {
        self.problems(|_, report| report.value(path, message, help))
    }

    /// Parses the text again, since keeping the tree would cost far more memory than the text.
    fn problems(&self, find: impl FnOnce(Table<'_>, &mut Report<'_>)) -> Problems {
        let document = Document::parse(&self.text);
        let root = view(&document, self.env.as_deref()).unwrap_or(document.root());
        let mut report = Report::new(root);
        find(root, &mut report);
        Problems::new(&self.path, &self.text, report.into_findings())
    }
}

fn read_text(path: &Path) -> Result<String, Problems> {
    let bytes = input::read_file_or_pipe(path).map_err(|error| unreadable(path, &error))?;
    input::decode(&bytes).map_err(|bad| {
        let mistake = Mistake::new("the file is not UTF-8 text", "save it as UTF-8");
        let finding = Finding::at(bad.offset..bad.offset, mistake);
        Problems::new(path, &bad.lossy, vec![finding])
    })
}

fn unreadable(path: &Path, error: &std::io::Error) -> Problems {
    let mistake = match error.kind() {
        ErrorKind::NotFound => Mistake::new(
            "the cluster file does not exist",
            "create the file with `slurmyard init`, or name another file with `-f FILE`",
        ),
        _ => Mistake::new(
            format!("can't read the cluster file: {error}"),
            "name a cluster file with `-f FILE`",
        ),
    };
    Problems::of_whole_file(path, mistake)
}

/// The file as this environment sees it.
fn view<'a>(document: &'a Document<'_>, env: Option<&str>) -> Result<Table<'a>, Vec<Finding>> {
    let Some(env) = env else {
        return Ok(document.root());
    };
    let Some(root) = document.overlaid(env) else {
        let names: Vec<&str> = document.environments().map(|(name, _)| name).collect();
        let help = match closest(env, names.iter().copied().filter(|name| *name != env)) {
            Some(meant) => did_you_mean(meant),
            None if names.is_empty() => "remove `--env`: the file has no `[env.NAME]`".into(),
            None => format!("the file's environments are {}", listed(names)),
        };
        let message = format!("the file has no table {}", quoted(&format!("[env.{env}]")));
        return Err(vec![Finding::anywhere(Mistake::new(message, help))]);
    };
    if let Err(mistake) = EnvName::parse(&DeValue::String(env.into())) {
        let span = root.find(&["env", env]).map(|node| node.key_span());
        return Err(vec![Finding { span, mistake }]);
    }
    Ok(root)
}

fn validate(
    document: &Document<'_>,
    env: Option<&str>,
    sources: &mut Sources,
) -> Result<(Cluster, Vec<String>), Vec<Finding>> {
    let mut findings = document.syntax_errors.clone();
    if !document.is_structure_intact {
        return Err(findings);
    }
    let root = view(document, env).map_err(|unknown| [&findings[..], &unknown].concat())?;
    let environments = environments(document, &mut findings);
    let (cluster, own) = validate_view(document, root, env, sources);

    // An overlay repeats the mistakes of the base file, perhaps in other words.
    let places: HashSet<_> = own.iter().map(|finding| finding.span.clone()).collect();
    let mut seen = HashSet::new();
    findings.extend(own);
    for name in environments.iter().filter(|_| env.is_none()) {
        let Some(root) = document.overlaid(name) else {
            continue;
        };
        for mut finding in validate_view(document, root, Some(name), sources).1 {
            if !places.contains(&finding.span) && seen.insert(finding.clone()) {
                finding.mistake.message += &format!(" (with `--env {name}`)");
                findings.push(finding);
            }
        }
    }
    match findings.is_empty() {
        true => Ok((cluster, environments)),
        false => Err(findings),
    }
}

/// The cluster is meaningless unless there are no findings.
fn validate_view<'a>(
    document: &'a Document<'_>,
    root: Table<'a>,
    env: Option<&str>,
    sources: &mut Sources,
) -> (Cluster, Vec<Finding>) {
    let mut report = Report::new(root);
    let file: File = Reader::new(&mut report, &document.broken_lines).fields(root);
    let cluster = resolve::cluster(&file, env, sources, &mut report);
    (cluster, report.into_findings())
}

/// The names of the valid overlays.
fn environments(document: &Document<'_>, findings: &mut Vec<Finding>) -> Vec<String> {
    let example = "write overlays like `[env.staging.nodesets.cpu]`";
    if let Some(node) = document
        .root()
        .get("env")
        .filter(|env| env.table().is_none())
    {
        let mistake = wrong_type("a table", node.value, example);
        findings.push(Finding::at(node.place(), mistake));
    }
    let mut names = Vec::new();
    for (name, node) in document.environments().take(MAX_FINDINGS) {
        if names.len() == MAX_ENVIRONMENTS {
            let message = format!("a file may have at most {MAX_ENVIRONMENTS} environments");
            let mistake = Mistake::new(message, "move some environments to a separate file");
            findings.push(Finding::at(node.key_span(), mistake));
            break;
        } else if let Err(mistake) = EnvName::parse(&DeValue::String(name.into())) {
            findings.push(Finding::at(node.key_span(), mistake));
        } else if node.table().is_none() {
            let mistake = wrong_type("a table", node.value, example);
            findings.push(Finding::at(node.place(), mistake));
        } else if let Some(nested) = document.root().find(&["env", name, "env"]) {
            let mistake = Mistake::new("environments can't be nested", example);
            findings.push(Finding::at(nested.key_span(), mistake));
        } else {
            names.push(name.to_owned());
        }
    }
    names
}
