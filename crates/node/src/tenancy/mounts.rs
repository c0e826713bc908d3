//! Tells which of a node's folders are its own, and which other machines see too.

use std::path::{Path, PathBuf};

/// Listed, since some parallel file systems look local.
const LOCAL_TYPES: [&str; 10] = [
    "btrfs",
    "ext2",
    "ext3",
    "ext4",
    "f2fs",
    "hugetlbfs",
    "overlay",
    "tmpfs",
    "xfs",
    "zfs",
];
/// Shared file systems whose source names no server.
const CLUSTER_TYPES: [&str; 8] = [
    "acfs", "afs", "beegfs", "gfs2", "gpfs", "ocfs2", "vxfs", "wekafs",
];

pub struct Mount {
    source: String,
    pub path: PathBuf,
    kind: String,
}

impl Mount {
    pub fn is_surely_local(&self) -> bool {
        LOCAL_TYPES.contains(&&*self.kind)
    }

    pub fn is_surely_remote(&self) -> bool {
        self.source.contains(':')
            || self.source.starts_with("//")
            || CLUSTER_TYPES.contains(&&*self.kind)
    }
}

/// From the text of /proc/self/mounts.
pub fn parse(table: &str) -> Vec<Mount> {
    let mount = |line: &str| {
        let mut fields = line.split(' ');
        Some(Mount {
            source: fields.next()?.into(),
            path: unescaped(fields.next()?),
            kind: fields.next()?.into(),
        })
    };
    table.lines().filter_map(mount).collect()
}

/// The kernel and exportfs write these four characters in octal.
pub fn unescaped(field: &str) -> PathBuf {
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", r"\"),
    ];
    let unescape = |text: String, (code, character)| text.replace(code, character);
    escapes.into_iter().fold(field.into(), unescape).into()
}

/// The mount that a path without links is on. A later mount covers an earlier one.
pub fn holding<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let above = mounts.iter().filter(|mount| path.starts_with(&mount.path));
    above.max_by_key(|mount| mount.path.as_os_str().len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_on_the_last_of_its_deepest_mounts() {
        let mounts = parse(
            "/dev/a / ext4 rw\nt /a\\040b tmpfs rw\nhead:/b /a\\040b nfs4 rw\nw /p weka rw\n",
        );
        let kinds = |path: &str| {
            let mount = holding(&mounts, path.as_ref()).unwrap();
            (mount.is_surely_local(), mount.is_surely_remote())
        };
        assert_eq!(
            ["/a", "/a b/c", "/p"].map(kinds),
            [(true, false), (false, true), (false, false)]
        );
    }
}
