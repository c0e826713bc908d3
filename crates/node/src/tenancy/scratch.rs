//! Decides which part of a node's scratch a tenant's files may be deleted from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::mounts::{self, Mount};

/// Whether only this node sees the folder.
pub fn is_private(folder: &Path, mounts: &[Mount], shared: &[PathBuf]) -> bool {
    mounts::holding(mounts, folder).is_some_and(Mount::is_surely_local)
        && !shared.iter().any(|share| folder.starts_with(share))
}

/// Arguments with which `find` passes over the shares and mounts beneath the scratch, and selects no folder that holds
/// one. The test that follows them is joined with an implicit `-and`.
pub fn exclusions(scratch: &Path, mounts: &[Mount], shared: &[PathBuf]) -> Vec<String> {
    let is_beneath = |path: &&Path| path.starts_with(scratch) && *path != scratch;
    let kept = (shared.iter().chain(mounts.iter().map(|mount| &mount.path))).map(PathBuf::as_path);
    let kept = BTreeSet::from_iter(kept.filter(is_beneath));
    let holders = kept.iter().flat_map(|path| path.ancestors().skip(1));
    let holders = BTreeSet::from_iter(holders.filter(is_beneath));
    let mut args = Vec::new();
    for path in kept {
        // False for this path, which is then not entered, and true for any other.
        args.extend(["!", "(", "-path", &literal(path), "-prune", ")"].map(String::from));
    }
    args.extend(
        holders
            .iter()
            .flat_map(|path| ["!".into(), "-path".into(), literal(path)]),
    );
    args
}

/// A pattern that matches only this path.
fn literal(path: &Path) -> String {
    let escape = |c| "*?[\\".contains(c).then_some('\\').into_iter().chain([c]);
    path.to_string_lossy().chars().flat_map(escape).collect()
}
