//! Stops and removes machines, and whole sandboxes.

use std::time::Duration;

use anyhow::{Result, bail};
use host::{disk, wait};

use super::boot::count;
use super::cgroup::Tree;
use super::layout::Layout;
use super::machine::Machine;
use super::supervisor;
use host::Console;

const SHUTDOWN: Duration = Duration::from_secs(15);
/// A database deserves more patience.
const SHUTDOWN_WITH_DATA: Duration = Duration::from_secs(45);

/// Removes these machines, and any whose removal was begun earlier.
pub fn remove(layout: &Layout, tree: &Tree, names: &[String], console: &dyn Console) -> Result<()> {
    for name in names {
        Machine::mark_leaving(layout, name)?;
    }
    let leaving = Machine::leaving(layout)?;
    // Nodes go first, so that the controller and the database hear how their jobs ended.
    for (with_data, patience) in [(false, SHUTDOWN), (true, SHUTDOWN_WITH_DATA)] {
        let wave = leaving
            .iter()
            .filter(|(_, has_data)| *has_data == with_data);
        let wave: Vec<&str> = wave.map(|(name, _)| name.as_str()).collect();
        let stopping: Vec<&str> = wave
            .iter()
            .copied()
            .filter(|name| tree.power_off(name))
            .collect();
        if !stopping.is_empty() {
            let what = format!("{} to shut down", count(stopping.len()));
            console.progress(None, &format!("waiting for {what}"));
            let stopped = || !stopping.iter().any(|name| tree.is_alive(name));
            if let Err(late) = wait::until_true(&what, patience, stopped) {
                console.note(&format!("{late}; cutting the power"));
            }
        }
        for name in wave {
            tree.remove_machine(name)?;
            disk::remove_tree(&layout.machine(name))?;
        }
    }
    Ok(())
}

pub fn destroy(layout: &Layout, purge: bool, console: &dyn Console) -> Result<()> {
    supervisor::stop(layout)?;
    let tree = Tree::new(layout.mark())?;
    let names: Vec<String> = Machine::all(layout)?
        .into_iter()
        .map(|machine| machine.name)
        .collect();
    remove(layout, &tree, &names, console)?;
    // This also ends machines whose files were deleted under them.
    tree.remove()?;
    disk::remove_tree(&layout.run())?;

    disk::remove_tree(&layout.purged())?;
    if purge {
        console.progress(None, "deleting the cluster's data");
        disk::absent_is_fine(std::fs::rename(layout.data(), layout.purged()))?;
    }
    if !layout.data().try_exists()? {
        disk::remove_tree(layout.dir())?;
    }

    // Mounts and networks live only in the namespaces of processes in these cgroups.
    let left = Tree::new(layout.mark())?.directories();
    if let Some(path) = left.first() {
        bail!("the cgroup {} is still there", path.display());
    }
    Ok(())
}
