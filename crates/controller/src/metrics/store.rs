//! Stores what each job used on each node, in SQLite, for longer than Prometheus keeps samples.

use anyhow::Result;
use fleet::Time;
use proto::monitor::usage::Usage;
use rusqlite::params;

use crate::storage::{Database, Folders, Schema};

const SCHEMA: Schema = Schema {
    file: "usage.db",
    format: 1,
    // A busy cluster writes too often to wait for the disk each time.
    synchronous: "NORMAL",
    tables: "CREATE TABLE IF NOT EXISTS usage (
        job INTEGER, node TEXT, began_ms INTEGER, is_final INTEGER NOT NULL, time INTEGER NOT NULL, json TEXT NOT NULL,
        PRIMARY KEY (job, node, began_ms))",
};

pub struct Store(Database);

impl Store {
    pub fn new(folders: &Folders) -> Self {
        Self(Database::new(folders, &SCHEMA))
    }

    /// Final figures are never replaced, so messages may repeat or overtake each other. After an error, an agent sends its own again.
    pub fn put(&mut self, all: &[Usage], now: Time) -> Result<()> {
        self.0.write(|db| {
            let mut insert = db.prepare(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                 ON CONFLICT DO UPDATE SET is_final = ?4, time = ?5, json = ?6 WHERE NOT is_final",
            )?;
            for record in all {
                let (began, json) = (record.began_ms as i64, serde_json::to_string(record)?);
                let now = now as i64;
                insert.execute(params![
                    record.job,
                    record.node,
                    began,
                    record.is_final,
                    now,
                    json
                ])?;
            }
            Ok(())
        })
    }

    pub fn of_jobs(&mut self, jobs: &[u32]) -> Result<Vec<Usage>> {
        self.0.read(|db| {
            let mut select = db
                .prepare("SELECT json FROM usage WHERE job IN (SELECT value FROM json_each(?1))")?;
            let rows = select.query_map([serde_json::to_string(jobs)?], |row| row.get(0))?;
            let decode = |row: rusqlite::Result<String>| Ok(serde_json::from_str(&row?)?);
            rows.map(decode).collect()
        })
    }

    pub fn prune(&mut self, before: Time) -> Result<()> {
        let delete = "DELETE FROM usage WHERE time < ?1";
        (self.0).write(|db| Ok(db.execute(delete, [before as i64]).map(drop)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn final_figures_stay_until_they_are_old() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::new(&Folders::under(folder.path()));
        let usage = |job, began_ms, is_final| Usage {
            job,
            began_ms,
            is_final,
            ..Usage::default()
        };
        let first = [false, true, false].map(|is_final| usage(7, 1, is_final));
        open().put(&first, 100).unwrap();
        let later = [usage(7, 2, false), usage(8, 1, true)];
        open().put(&later, 200).unwrap();
        let kept = [usage(7, 1, true), usage(7, 2, false)];
        assert_eq!(open().of_jobs(&[7, 7, 9]).unwrap(), kept);
        open().prune(150).unwrap();
        assert_eq!(open().of_jobs(&[7]).unwrap(), kept[1..]);
    }

    #[test]
    fn a_damaged_database_is_set_aside_and_figures_are_kept_again() {
        let folder = tempfile::tempdir().unwrap();
        let folders = Folders::under(folder.path());
        let usage = [Usage::default()];
        Store::new(&folders).put(&usage, 1).unwrap();
        let file = std::fs::File::options()
            .write(true)
            .open(folders.state.join("usage.db"));
        file.unwrap().set_len(5000).unwrap();
        let mut store = Store::new(&folders);
        store.put(&usage, 2).unwrap();
        assert_eq!(store.of_jobs(&[0]).unwrap(), usage);
        assert_eq!(folders.damaged_files().len(), 1);
    }
}
