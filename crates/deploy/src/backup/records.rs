//! The daemon's databases in a backup: nodes' history, spending, and what jobs used.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use host::disk;
use rusqlite::{Connection, ErrorCode, OpenFlags};

/// Each with what is left out of it. Intents that were carried out long ago would make machines again.
const DATABASES: [(&str, &str); 2] = [("fleet.db", "DELETE FROM memory"), (USAGE, "")];
const USAGE: &str = "usage.db";

/// Puts the databases of the backup `archive` into `folder`. An early backup has none. Returns a warning.
///
/// A controller that has its own keeps them, since they know more, and gains the jobs' figures that it has lost.
pub fn load(archive: &Path, folder: &Path) -> Result<Option<String>> {
    let unpacked = archive.with_file_name("restore-records");
    disk::remove_tree(&unpacked)?;
    disk::make_dir(&unpacked, 0o700)?;
    let paths = [archive, &unpacked].map(Path::to_string_lossy);
    let unpack = r#"if tar -tzf "$1" | grep '^daemon/' >/dev/null; then tar -xzf "$1" -C "$2" daemon; sync -f "$2"; fi"#;
    super::common::script(unpack, &[&paths[0], &paths[1]]).stdout()?;
    let mut warning = None;
    for (name, _) in DATABASES {
        let saved = unpacked.join("daemon").join(name);
        match load_one(name, &saved, folder) {
            // The queue and accounting matter more, and the backup keeps these.
            Err(error) if is_disk_full(&error) => {
                warning = Some(format!(
                    "{} is full, so the backup's history of nodes and of jobs' resource use were not loaded; \
                     make room and restore again to get them",
                    folder.display()
                ));
            }
            loaded => loaded?,
        }
    }
    disk::remove_tree(&unpacked)?;
    Ok(warning)
}

fn load_one(name: &str, saved: &Path, folder: &Path) -> Result<()> {
    let live = folder.join(name);
    if !saved.try_exists()? {
        return Ok(());
    }
    if disk::absent_is_fine(fs::metadata(&live))?.is_none_or(|metadata| metadata.len() == 0) {
        for part in ["wal", "shm"] {
            disk::remove_file(&folder.join(format!("{name}-{part}")))?;
        }
        let staged = disk::temporary_name(&live);
        let copied = fs::copy(saved, &staged).and_then(|_| fs::File::open(&staged)?.sync_all());
        copied.inspect_err(|_| drop(fs::remove_file(&staged)))?;
        fs::rename(&staged, &live)?;
    } else if name == USAGE {
        match add_usage(saved, &live) {
            // The daemon has yet to set it aside.
            Err(error)
                if matches!(
                    error.sqlite_error_code(),
                    Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
                ) => {}
            added => added?,
        }
    }
    Ok(())
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    let sqlite = error
        .downcast_ref::<rusqlite::Error>()
        .and_then(rusqlite::Error::sqlite_error);
    sqlite.is_some_and(|error| {
        error.code == ErrorCode::DiskFull
            || error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE
    }) || error.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::StorageFull)
}

fn add_usage(saved: &Path, live: &Path) -> rusqlite::Result<()> {
    let live = Connection::open(live)?;
    live.busy_timeout(Duration::from_secs(60))?;
    live.execute("ATTACH ? AS saved", [saved.to_string_lossy()])?;
    live.execute_batch("INSERT OR IGNORE INTO usage SELECT * FROM saved.usage")
}

/// Each copy is of one moment, though the daemon goes on writing. Returns warnings.
///
/// The queue and accounting matter more than these do, so a damaged one is copied as it is, under a
/// name that a restore passes over.
pub fn copy(from: &Path, into: &Path) -> Result<Vec<String>> {
    disk::make_dir(into, 0o700)?;
    let mut warnings = Vec::new();
    for (name, forget) in DATABASES {
        let (source, target) = (from.join(name), into.join(name));
        let snapshot = || -> Result<()> {
            let live = Connection::open_with_flags(&source, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            live.busy_timeout(Duration::from_secs(60))?;
            live.execute("VACUUM INTO ?", [target.to_string_lossy()])?;
            Ok(Connection::open(&target)?.execute_batch(forget)?)
        };
        if !source.try_exists()? {
            continue;
        }
        let Err(error) = snapshot() else { continue };
        disk::remove_file(&target)?;
        let mut fate = format!("the backup has the file unchanged as daemon/{name}.damaged");
        for part in [name.to_owned(), format!("{name}-wal")] {
            let raw = fs::copy(from.join(&part), into.join(part + ".damaged"));
            if let Err(error) = disk::absent_is_fine(raw) {
                fate = format!("the backup has no copy of the file either ({error})");
            }
        }
        warnings.push(format!(
            "{} can't be read as a database ({error:#}); {fate}",
            source.display()
        ));
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::common::script;

    fn count(path: &Path, table: &str) -> u32 {
        let (db, query) = (
            Connection::open(path).unwrap(),
            format!("SELECT count(*) FROM {table}"),
        );
        db.query_row(&query, [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn a_fresh_controller_gets_the_history_but_no_intents_and_a_live_one_keeps_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let [live, fresh] = ["live", "fresh"].map(|name| folder.path().join(name));
        [&live, &fresh]
            .iter()
            .for_each(|folder| disk::make_dir(folder, 0o700).unwrap());
        let daemon = Connection::open(live.join("fleet.db")).unwrap();
        let tables = "PRAGMA journal_mode = WAL; CREATE TABLE memory (a); CREATE TABLE events (a);";
        daemon.execute_batch(tables).unwrap();
        let write =
            || daemon.execute_batch("INSERT INTO memory VALUES (1); INSERT INTO events VALUES (1)");
        write().unwrap();
        let usage = Connection::open(live.join(USAGE)).unwrap();
        let figures = "CREATE TABLE usage (job PRIMARY KEY); INSERT INTO usage VALUES (1), (2)";
        usage.execute_batch(figures).unwrap();
        copy(&live, &folder.path().join("daemon")).unwrap();
        usage
            .execute_batch("UPDATE usage SET job = 3 WHERE job = 1")
            .unwrap();
        write().unwrap();

        for controller in [&live, &fresh] {
            let (from, backup) = (folder.path().to_string_lossy(), controller.join("backup"));
            let backup = backup.to_string_lossy();
            script(r#"tar -C "$1" -czf "$2" daemon"#, &[&from, &backup])
                .stdout()
                .unwrap();
            assert_eq!(load(Path::new(&*backup), controller).unwrap(), None);
        }
        let counts =
            |of: &Path| ["memory", "events"].map(|table| count(&of.join("fleet.db"), table));
        assert_eq!([counts(&live), counts(&fresh)], [[2, 2], [0, 1]]);
        assert_eq!(
            [&live, &fresh].map(|folder| count(&folder.join(USAGE), "usage")),
            [3, 2]
        );
    }

    #[test]
    fn a_damaged_database_is_kept_as_it_is_and_the_other_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let (live, into) = (folder.path(), folder.path().join("daemon"));
        fs::write(live.join("fleet.db"), [7; 4096]).unwrap();
        let usage = Connection::open(live.join("usage.db")).unwrap();
        usage
            .execute_batch("CREATE TABLE jobs (a); INSERT INTO jobs VALUES (1)")
            .unwrap();
        assert_eq!(copy(live, &into).unwrap().len(), 1);
        assert_eq!(fs::read(into.join("fleet.db.damaged")).unwrap(), [7; 4096]);
        assert!(!into.join("fleet.db").exists());
        assert_eq!(count(&into.join("usage.db"), "jobs"), 1);
    }
}
