//! Builds Slurm from source once, and hands the result to the machines that lack it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use host::command::Run;
use host::session::Session;
use host::{disk, parallel};
use roles::packages::source::Recipe;
use spec::features::packages::{Build, Tarball};
use spec::{Cluster, Os};

use crate::Context;
use crate::hosts::{Hosts, write_command};

const COPY_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Each copy is in the operator's memory several times over while it is sent.
const COPIES_AT_ONCE: usize = 16;

/// Machines that can run the same build.
#[derive(Default)]
struct BuildGroup<'n> {
    having: Vec<&'n str>,
    lacking: Vec<&'n str>,
}

/// Whether machines must wait, once they have their packages, for [`share`].
pub fn is_needed(cluster: &Cluster) -> bool {
    cluster.installation.build.is_some()
}

/// Gives the machines that failed, each with why. An error stops the whole change.
pub fn share<'n>(
    context: Context<'_>,
    cluster: &'n Cluster,
    hosts: &Hosts,
    machines: &[&'n str],
) -> Result<Vec<(&'n str, anyhow::Error)>> {
    let Some(build) = &cluster.installation.build else {
        return Ok(Vec::new());
    };
    // A machine that is not changing may still have the build to give.
    let with_slurm = cluster
        .machines()
        .filter(|machine| cluster.has_slurm_on(machine));
    let reached = with_slurm.map(|machine| machine.name);
    let reached = reached.filter(|name| hosts.facts(name).is_some());
    let (mut groups, mut failed) = (BTreeMap::<_, BuildGroup<'n>>::new(), Vec::new());
    for (name, found) in parallel::map(reached, |name| (name, inspect(hosts, build, name))) {
        match found {
            Ok((kind, true)) => groups.entry(kind).or_default().having.push(name),
            _ if !machines.contains(&name) => {}
            Ok((kind, false)) => groups.entry(kind).or_default().lacking.push(name),
            Err(error) => failed.push((name, error)),
        }
    }
    let served = parallel::map(groups, |((os, _), group)| {
        distribute(context, cluster, hosts, &Recipe::new(build, os), &group)
    });
    failed.extend(served.into_iter().flatten());
    Ok(failed)
}

/// A machine's system and architecture, and whether it has their build.
fn inspect(hosts: &Hosts, build: &Build, name: &str) -> Result<((Os, String), bool)> {
    let os = hosts
        .facts(name)
        .and_then(|facts| Os::of_release(&facts.os));
    let os = os.unwrap_or_default();
    let script = r#"uname -m; test -e "$1""#;
    let run = Run::new(["sh", "-c", script, "sh", &Recipe::new(build, os).archive]);
    let output = hosts.session(name)?.output(&run)?;
    Ok(((os, output.stdout), output.code == 0))
}

fn distribute<'n>(
    context: Context<'_>,
    cluster: &Cluster,
    hosts: &Hosts,
    recipe: &Recipe<'_>,
    group: &BuildGroup<'n>,
) -> Vec<(&'n str, anyhow::Error)> {
    let Some(first) = group.lacking.first() else {
        return Vec::new();
    };
    let (source, version) = (
        *group.having.first().unwrap_or(first),
        &recipe.build.version,
    );
    let mut targets = group.lacking.clone();
    targets.retain(|name| *name != source);
    let obtain = || -> Result<Vec<u8>> {
        let session = hosts.session(source)?;
        if group.having.is_empty() {
            let what = format!("building Slurm {version}, once (some minutes)");
            context.console.progress(Some(source), &what);
            compile(session, cluster, recipe)?;
        }
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let read = Run::new(["base64", "--wrap=0", "--", &recipe.archive]);
        Ok(STANDARD.decode(session.stdout(&read.timeout(COPY_TIMEOUT))?)?)
    };
    let obtained = obtain();
    context.console.finished(source);
    let archive = match obtained {
        Ok(archive) => archive,
        Err(error) => {
            let why = || anyhow!("can't build Slurm {version} on {source}: {error:#}");
            return group.lacking.iter().map(|name| (*name, why())).collect();
        }
    };
    let write = copy_command(&recipe.archive, &archive);
    let give = |name: &&'n str| {
        context
            .console
            .progress(Some(name), &format!("copying Slurm {version}"));
        let outcome = hosts
            .session(name)
            .and_then(|session| session.stdout(&write));
        context.console.finished(name);
        Some((
            *name,
            outcome.err()?.context("can't copy the build of Slurm"),
        ))
    };
    let batches = targets.chunks(COPIES_AT_ONCE);
    batches
        .flat_map(|batch| parallel::map(batch, give))
        .flatten()
        .collect()
}

fn compile(session: &Session, cluster: &Cluster, recipe: &Recipe<'_>) -> Result<()> {
    if let Tarball::File(path) = &recipe.build.tarball {
        let bytes =
            disk::read(path)?.with_context(|| format!("{} no longer exists", path.display()))?;
        session.stdout(&copy_command(&recipe.tarball(), &bytes))?;
    }
    let output = session.output(&recipe.command(&cluster.installation))?;
    if output.code != 0 {
        bail!("the build stopped{}", output.last_words());
    }
    Ok(())
}

fn copy_command(path: &str, bytes: &[u8]) -> Run {
    write_command(path, "022")
        .stdin(bytes)
        .timeout(COPY_TIMEOUT)
}
