//! The daemon's databases in a backup: nodes' history, spending, and what jobs used.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use host::disk;
use rusqlite::{Connection, OpenFlags};

/// Each with what is left out of it. Intents that were carried out long ago would make machines again.
const DATABASES: [(&str, &str); 2] = [("fleet.db", "DELETE FROM memory"), ("usage.db", "")];

/// A controller that has its own keeps them, since they know more. An early backup has none.
pub const LOAD: &str = include_str!("load-records.sh");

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
        let mut fate = format!("the backup has its bytes as daemon/{name}.damaged");
        for part in [name.to_owned(), format!("{name}-wal")] {
            let raw = fs::copy(from.join(&part), into.join(part + ".damaged"));
            if let Err(error) = disk::absent_is_fine(raw) {
                fate = format!("nor can its bytes ({error})");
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
    use crate::backup::script;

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
            .for_each(|it| disk::make_dir(it, 0o700).unwrap());
        let daemon = Connection::open(live.join("fleet.db")).unwrap();
        let tables = "PRAGMA journal_mode = WAL; CREATE TABLE memory (a); CREATE TABLE events (a);";
        daemon.execute_batch(tables).unwrap();
        let write =
            || daemon.execute_batch("INSERT INTO memory VALUES (1); INSERT INTO events VALUES (1)");
        write().unwrap();
        copy(&live, &folder.path().join("daemon")).unwrap();
        write().unwrap();

        for controller in [&live, &fresh] {
            let (from, backup) = (folder.path().to_string_lossy(), controller.join("backup"));
            let backup = backup.to_string_lossy();
            script(r#"tar -C "$1" -czf "$2" daemon"#, &[&from, &backup])
                .stdout()
                .unwrap();
            script(LOAD, &[&backup]).stdout().unwrap();
        }
        let counts = |of: &Path| ["memory", "events"].map(|it| count(&of.join("fleet.db"), it));
        assert_eq!([counts(&live), counts(&fresh)], [[2, 2], [0, 1]]);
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
