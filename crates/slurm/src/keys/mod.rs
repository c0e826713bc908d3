//! The keys that Slurm's configuration files take, in each release from 22.05 to 26.05.
//!
//! The tables beside this file hold a key a line, followed by any of `since=RELEASE`,
//! `removed=RELEASE`, and `repeatable` or `repeatable=RELEASE`. A key counts as removed once Slurm
//! ignores or refuses it.

use std::sync::LazyLock;

use crate::Version;
pub use crate::version::needs_restart;

/// A place where keys are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConfFile {
    /// slurm.conf
    Slurm,
    /// cgroup.conf
    Cgroup,
    /// slurmdbd.conf
    Dbd,
    /// acct_gather.conf
    AcctGather,
    /// After `NodeName=` in slurm.conf.
    NodeLine,
    /// After `PartitionName=` in slurm.conf.
    PartitionLine,
    /// job_container.conf
    JobContainer,
    /// mpi.conf
    Mpi,
    /// oci.conf
    Oci,
}

/// What a release makes of a key. Names are spelled as in Slurm's manual.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    Known(&'static str),
    TooNew {
        name: &'static str,
        since: Version,
    },
    /// For a key that was gone before [`Version::OLDEST`], `since` is that release.
    Removed {
        name: &'static str,
        since: Version,
    },
    Unknown,
}

/// Looks a key up in any letter case, as Slurm does.
pub fn lookup(file: ConfFile, key: &str, version: Version) -> Lookup {
    find(file, key).map_or(Lookup::Unknown, |key| key.in_release(version))
}

/// The keys that a release takes, in alphabetical order.
pub fn names(file: ConfFile, version: Version) -> impl Iterator<Item = &'static str> {
    table(file)
        .iter()
        .filter_map(move |key| match key.in_release(version) {
            Lookup::Known(name) => Some(name),
            _ => None,
        })
}

/// Whether several lines with this key add up, in any release. See [`is_repeatable_in`].
pub fn is_repeatable(file: ConfFile, key: &str) -> bool {
    is_repeatable_in(file, key, Version::NEWEST)
}

/// Whether several lines with this key add up in this release. Otherwise the last one wins.
pub fn is_repeatable_in(file: ConfFile, key: &str, version: Version) -> bool {
    let since = find(file, key).and_then(|key| key.repeatable_since);
    since.is_some_and(|since| version >= since)
}

struct Key {
    name: &'static str,
    since: Option<Version>,
    removed: Option<Version>,
    repeatable_since: Option<Version>,
}

impl Key {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split_whitespace();
        let mut key = Self {
            name: words.next()?,
            since: None,
            removed: None,
            repeatable_since: None,
        };
        for word in words {
            match word.split_once('=') {
                Some(("since", release)) => key.since = Some(release.parse().ok()?),
                Some(("removed", release)) => key.removed = Some(release.parse().ok()?),
                Some(("repeatable", release)) => key.repeatable_since = Some(release.parse().ok()?),
                None if word == "repeatable" => key.repeatable_since = Some(Version::OLDEST),
                _ => return None,
            }
        }
        Some(key)
    }

    fn in_release(&self, version: Version) -> Lookup {
        let name = self.name;
        match (self.since, self.removed) {
            (Some(since), _) if version < since => Lookup::TooNew { name, since },
            (_, Some(since)) if version >= since => Lookup::Removed { name, since },
            _ => Lookup::Known(name),
        }
    }
}

/// In the order of [`ConfFile`].
const SOURCES: [&str; 9] = [
    include_str!("slurm.txt"),
    include_str!("cgroup.txt"),
    include_str!("dbd.txt"),
    include_str!("acct_gather.txt"),
    include_str!("node_line.txt"),
    include_str!("partition_line.txt"),
    include_str!("job_container.txt"),
    include_str!("mpi.txt"),
    include_str!("oci.txt"),
];

fn table(file: ConfFile) -> &'static [Key] {
    static TABLES: LazyLock<[Vec<Key>; 9]> =
        LazyLock::new(|| SOURCES.map(|text| text.lines().filter_map(Key::parse).collect()));
    &TABLES[file as usize]
}

fn find(file: ConfFile, name: &str) -> Option<&'static Key> {
    table(file)
        .iter()
        .find(|key| key.name.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const V22_05: Version = Version::new(22, 5);
    const V24_11: Version = Version::new(24, 11);

    #[test]
    fn every_line_is_read_and_names_are_sorted_and_distinct() {
        for text in SOURCES {
            let names: Vec<_> = text
                .lines()
                .map(|line| Key::parse(line).expect(line).name.to_lowercase())
                .collect();
            assert!(names.is_sorted_by(|one, next| one < next), "{names:?}");
        }
    }

    #[test]
    fn each_file_has_its_own_keys_in_any_letter_case() {
        for (file, name) in [
            (ConfFile::Slurm, "MaxArraySize"),
            (ConfFile::Cgroup, "ConstrainRAMSpace"),
            (ConfFile::Dbd, "PurgeJobAfter"),
            (ConfFile::AcctGather, "ProfileHDF5Dir"),
            (ConfFile::NodeLine, "RealMemory"),
            (ConfFile::PartitionLine, "MaxTime"),
            (ConfFile::JobContainer, "InitScript"),
            (ConfFile::Mpi, "PMIxTimeout"),
            (ConfFile::Oci, "RunTimeRun"),
        ] {
            assert_eq!(
                lookup(file, &name.to_uppercase(), V22_05),
                Lookup::Known(name)
            );
        }
        assert_eq!(
            lookup(ConfFile::Slurm, "RealMemory", V24_11),
            Lookup::Unknown
        );
    }

    #[test]
    fn keys_come_and_go_with_releases() {
        let (name, since) = ("SuspendExcStates", Version::new(23, 2));
        assert_eq!(
            lookup(ConfFile::Slurm, name, V22_05),
            Lookup::TooNew { name, since }
        );
        assert_eq!(lookup(ConfFile::Slurm, name, since), Lookup::Known(name));
        assert!(!names(ConfFile::Slurm, V22_05).any(|known| known == name));
        assert!(names(ConfFile::Slurm, V24_11).any(|known| known == name));

        let (name, since) = ("CgroupAutomount", Version::new(23, 11));
        assert_eq!(lookup(ConfFile::Cgroup, name, V22_05), Lookup::Known(name));
        assert_eq!(
            lookup(ConfFile::Cgroup, name, since),
            Lookup::Removed { name, since }
        );
    }

    #[test]
    fn some_keys_repeat_only_in_later_releases() {
        assert!(is_repeatable(ConfFile::Slurm, "slurmctldhost"));
        assert!(!is_repeatable(ConfFile::Slurm, "MaxArraySize"));
        assert!(is_repeatable_in(ConfFile::Slurm, "Prolog", V24_11));
        assert!(!is_repeatable_in(ConfFile::Slurm, "Prolog", V22_05));
    }
}
