//! Removes all that was applied to this host. Packages stay, and so does data unless it is purged.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::apply::Applier;
use crate::command::Run;
use crate::resources::{self, Leftover};
use crate::{BINARY, BUILDS_DIR, DATA_DIR, Desired, LAST_GOOD, OWNER, STATE_DIR, disk};

const DELETE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// Every machine lets go of its shares before any file server stops.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Teardown {
    LetGo,
    Remove { purge: bool },
}

/// Says whether the host still has data of the cluster's.
pub fn teardown(root: &Path, part: Teardown, progress: &dyn Fn(&str)) -> Result<bool> {
    let nothing = Desired::default();
    let mut host = Applier::open(root, &nothing, progress)?;
    host.remove_leftovers(|leftover| match leftover {
        Leftover::Unit(name) => name != "nfs-server",
        other => matches!(other, Leftover::Mount(_)),
    })?;
    let Teardown::Remove { purge } = part else {
        return Ok(true);
    };
    let is_owner_file =
        |leftover: &Leftover| matches!(leftover, Leftover::File(path, _) if path == OWNER);
    host.remove_leftovers(|leftover| !is_owner_file(leftover))?;
    resources::refresh_systemd(&mut host)?;
    delete(&host, &host.applied.scratch)?;
    if purge {
        run_purges(&mut host)?;
        delete(&host, &host.applied.made)?;
    }
    for file in [BINARY, LAST_GOOD, crate::SETUP] {
        disk::remove_file(&host.path(file))?;
    }
    disk::remove_tree(&host.path(BUILDS_DIR))?;
    // These hold nothing but folders by now, unless the site has put something there.
    let ours =
        ["/etc/slurmyard", "/var/cache/slurmyard"].map(|dir| host.path(dir).display().to_string());
    Run::new(["find"])
        .args(ours)
        .args(["-type", "d", "-empty", "-delete"])
        .output()?;

    // The owner file stays with the data, so that no other cluster takes it for its own.
    let mut has_state = false;
    for copy in crate::STATE_COPIES {
        let found = host.path(copy).try_exists();
        has_state |= found.with_context(|| format!("can't read {copy}"))?;
    }
    let has_data =
        !purge && (has_state || !host.applied.made.is_empty() || !host.applied.purge.is_empty());
    if !has_data {
        disk::remove_tree(&host.path(STATE_DIR))?;
        disk::remove_tree(&host.path(DATA_DIR))?;
    }
    Ok(has_data)
}

fn run_purges(host: &mut Applier<'_>) -> Result<()> {
    while let Some((name, argv)) = host.applied.purge.first_key_value() {
        (host.progress)("deleting data");
        Run::new(argv)
            .timeout(DELETE_TIMEOUT)
            .stdout()
            .with_context(|| format!("can't undo the {name}"))?;
        host.applied.purge.pop_first();
        host.save()?;
    }
    Ok(())
}

fn delete(host: &Applier<'_>, paths: &BTreeSet<String>) -> Result<()> {
    for path in paths {
        let points = mounts_within(path)?;
        // What has since been mounted over a folder of ours is not what we made.
        if points.contains(path) {
            continue;
        }
        // Those of jobs that ended with their daemon. Unlike `rm`, this harms nothing that they lead to.
        for point in points
            .iter()
            .filter(|_| host.applied.scratch.contains(path))
        {
            // It fails for one that went with another. The next look tells.
            Run::new(["umount", "--lazy", "--", point]).output()?;
        }
        // `rm` would follow a bind mount of the same file system.
        if let Some(point) = mounts_within(path)?.first() {
            bail!(
                "{path} was not deleted, since {point} is mounted in it; unmount that, and run `down` again"
            );
        }
        let remove = Run::new(["rm", "-rf", "--one-file-system", "--"]);
        remove
            .args([host.path(path).to_string_lossy()])
            .timeout(DELETE_TIMEOUT)
            .stdout()?;
    }
    Ok(())
}

/// The mount points at and beneath a path, the latest first.
fn mounts_within(path: &str) -> Result<Vec<String>> {
    let mounts = disk::read_text("/proc/self/mounts")?;
    let points = mounts
        .lines()
        .rev()
        .filter_map(|line| line.split(' ').nth(1));
    let within = points.filter(|point| Path::new(point).starts_with(path));
    Ok(within.map(|point| point.replace("\\040", " ")).collect())
}
