//! Gets everything that machines need in place, then has the supervisor start them.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use host::command::Run;
use host::disk::{self, Stored};
use host::{Action, Cost};
use spec::Cluster;

use super::image::{self, Image};
use super::launch::BIN_INSIDE;
use super::layout::{Layout, Pinned};
use super::machine::Machine;
use super::{Sandbox, built, nodes, plan, prerequisites, supervisor, teardown};
use crate::MachinePlan;
use host::Console;

pub fn start(
    sandbox: &Sandbox,
    cluster: &Cluster,
    plan: &MachinePlan,
    console: &dyn Console,
) -> Result<()> {
    let (layout, places) = (&sandbox.layout, &sandbox.places);
    let existing = Machine::all(layout)?;
    let wanted = plan::wanted(cluster, &existing, &nodes::Recipe::of(layout)?);
    let planned = |is: &dyn Fn(&host::Change) -> bool| -> Vec<String> {
        let changes = plan.changes.iter().filter(|(_, change)| is(change));
        changes.map(|(name, _)| name.clone()).collect()
    };
    let to_start = planned(&|change| change.action != Action::Remove);

    let stale = existing
        .iter()
        .filter(|old| to_start.contains(&old.name))
        .filter(|old| old.has_lost_image());
    let mut to_remove = planned(&|change| change.cost == Cost::Replace);
    to_remove.extend(stale.map(|old| old.name.clone()));
    let kept = |name: &str| {
        existing
            .iter()
            .find(|old| old.name == name && !to_remove.contains(&old.name))
    };

    let image = Image::of(sandbox, cluster, plan.os)?;
    let built_root = |name: &str| {
        let machine = cluster.machines().find(|machine| machine.name == name)?;
        Some(image::roots(&places.cache).join(cluster.image.of(&machine)?))
    };
    let is_new = |name: &str| kept(name).is_none() && built_root(name).is_none();
    let needs_image = to_start.iter().any(|name| is_new(name)) || nodes::need_own_root(cluster);
    let mut needs = prerequisites::TO_RUN.to_vec();
    if needs_image && image::build_id(&image.path).is_none() {
        needs.extend(prerequisites::TO_BUILD);
    }
    prerequisites::check_inotify(wanted.len())?;
    prerequisites::install(&needs, console)?;
    let image_build = if needs_image {
        image.ensure(console)?
    } else {
        String::new()
    };

    let on_image = |machine: Machine| match (kept(&machine.name), built_root(&machine.name)) {
        (Some(old), _) => Ok(old.clone()),
        (None, Some(root)) => built::lay(machine, root),
        (None, None) => Ok(Machine {
            image: image.path.clone(),
            image_build: image_build.clone(),
            ..machine
        }),
    };
    let mut machines: Vec<Machine> = wanted.into_iter().map(on_image).collect::<Result<_>>()?;
    disk::make_dir(layout.dir(), 0o700)?;
    let any_image = machines
        .first()
        .map_or(&image.path, |machine| &machine.image);
    install_binary(layout, &places.binary, any_image)?;
    teardown::remove(layout, &sandbox.tree()?, &to_remove, console)?;

    machines.retain(|machine| to_start.contains(&machine.name));
    make_data(layout, plan.os, &machines)?;
    supervisor::ensure_running(layout, console)?;
    if !machines.is_empty() {
        console.progress(
            None,
            &format!("waiting for {} to boot", count(machines.len())),
        );
        supervisor::start_machines(layout, machines)?;
    }
    Ok(())
}

pub fn count(machines: usize) -> String {
    format!("{machines} machine{}", if machines == 1 { "" } else { "s" })
}

/// Copies the binary to where machines see it, once it is known to run there.
pub fn install_binary(layout: &Layout, source: &Path, image: &Path) -> Result<()> {
    let found = fs::metadata(source).with_context(|| format!("can't read {}", source.display()))?;
    if stamp(&layout.binary()).is_some_and(|installed| Some(installed) == stamp(source)) {
        return Ok(());
    }
    disk::make_dir(&layout.bin(), 0o755)?;
    let staged = layout.bin().join("new");
    disk::remove_file(&staged)?;
    fs::copy(source, &staged).with_context(|| format!("can't write {}", staged.display()))?;
    fs::set_permissions(&staged, fs::Permissions::from_mode(0o755))?;
    let copy = fs::File::open(&staged)?;
    copy.set_modified(found.modified()?)?;
    copy.sync_all()?;

    if image.join(BIN_INSIDE.trim_start_matches('/')).exists() {
        let script = r#"mount --bind "$1" "$2$3" && exec chroot "$2" "$3/new" --version"#;
        Run::new(["unshare", "--mount", "sh", "-c", script, "sh"])
            .args([
                &*layout.bin().to_string_lossy(),
                &image.to_string_lossy(),
                BIN_INSIDE,
            ])
            .stdout()
            .context(
                "this build of slurmyard does not run on the cluster's machines; \
                 set SLURMYARD_HOST_BINARY to a statically linked build of the same version",
            )?;
    }
    Ok(fs::rename(&staged, layout.binary())?)
}

/// Tells one build from another without reading it.
pub fn stamp(binary: &Path) -> Option<(u64, i64, i64)> {
    let found = fs::metadata(binary).ok()?;
    Some((found.len(), found.mtime(), found.mtime_nsec()))
}

pub fn make_data(layout: &Layout, os: spec::Os, machines: &[Machine]) -> Result<()> {
    disk::remove_tree(&layout.purged())?;
    disk::make_dir(&layout.shares(), 0o755)?;
    if !layout.pinned().try_exists()? {
        Pinned { os }.save(&layout.pinned())?;
    }
    make_once(&layout.keys(), make_keys)?;
    for machine in machines {
        for volume in &machine.volumes {
            // It starts as what the image has there, such as MariaDB's own tables.
            let seed = machine.image.join(volume.path.trim_start_matches('/'));
            make_once(&layout.volume(&volume.name), |staged| {
                if seed.try_exists()? {
                    let paths = [seed.to_string_lossy(), staged.to_string_lossy()];
                    Run::new(["cp", "-aT", "--sparse=always", "--"])
                        .args(paths)
                        .stdout()?;
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn make_keys(dir: &Path) -> Result<()> {
    for name in ["host", "operator"] {
        host::random::ssh_key(&dir.join(name), "")?;
    }
    let line = format!("sandbox {}", disk::read_text(dir.join("host.pub"))?);
    disk::write(&dir.join("known_hosts"), line.as_bytes(), 0o644, None)
}

/// Makes and fills a directory, whole or not at all.
fn make_once(dir: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if dir.try_exists()? {
        return Ok(());
    }
    // A new name each time, since a program that a killed run started may still be filling the old one.
    let staged = dir.with_extension(format!("new-{}", host::random::hex(4)?));
    disk::make_dir(&staged, 0o700)?;
    fill(&staged)?;
    for entry in fs::read_dir(&staged)? {
        fs::File::open(entry?.path())?.sync_all()?;
    }
    fs::rename(&staged, dir).with_context(|| format!("can't make {}", dir.display()))
}
