//! An SQLite file that is opened when it can be, and made anew when it is damaged.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode};

use super::folders::{Folders, set_aside};
use crate::problems;

pub struct Schema {
    pub file: &'static str,
    pub format: u32,
    /// SQLite's setting of that name.
    pub synchronous: &'static str,
    pub tables: &'static str,
}

/// The error for damage that SQLite does not report as one of its own.
#[derive(Debug)]
pub struct Damaged(pub String);

impl std::fmt::Display for Damaged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Damaged {}

pub struct Database {
    schema: &'static Schema,
    folder: PathBuf,
    path: PathBuf,
    /// With the inode of its file, which may be deleted or replaced under it.
    open: Option<(Connection, u64)>,
    /// Grows whenever it may have lost what was written before.
    pub openings: u64,
    pub was_damaged: bool,
}

fn is_damage(error: &anyhow::Error) -> bool {
    let code = (error.downcast_ref()).and_then(rusqlite::Error::sqlite_error_code);
    matches!(
        code,
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    ) || error.is::<Damaged>()
}

impl Database {
    pub fn new(folders: &Folders, schema: &'static Schema) -> Self {
        Self {
            schema,
            folder: folders.state.clone(),
            path: folders.state.join(schema.file),
            open: None,
            openings: 0,
            was_damaged: false,
        }
    }

    pub fn is_open(&self) -> bool {
        let inode = self.path.metadata().map(|metadata| metadata.ino()).ok();
        (self.open.as_ref()).is_some_and(|(_, opened)| inode == Some(*opened))
    }

    fn connect(&self) -> Result<(Connection, u64)> {
        let Schema {
            format,
            synchronous,
            tables,
            ..
        } = self.schema;
        host::disk::make_dir(&self.folder, 0o700)?;
        let db = Connection::open(&self.path)?;
        let found: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            found <= *format,
            "the database has format {found}; use a newer slurmyard"
        );
        db.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = {synchronous}; BEGIN; {tables}; PRAGMA user_version = {format}; COMMIT;"
        ))?;
        Ok((db, self.path.metadata()?.ino()))
    }

    fn run<T>(&mut self, work: &impl Fn(&mut Connection) -> Result<T>) -> Result<T> {
        if !self.is_open() {
            self.open = None;
            self.open = Some(self.connect()?);
            self.openings += 1;
        }
        work(&mut self.open.as_mut().context("the database is not open")?.0)
    }

    /// After damage, `work` is run again on a new and empty database.
    fn run_or_rebuild<T>(&mut self, work: impl Fn(&mut Connection) -> Result<T>) -> Result<T> {
        match self.run(&work) {
            Err(error) if is_damage(&error) => {
                (self.open, self.was_damaged) = (None, true);
                set_aside(&self.path, &["-wal", "-shm"], &error)?;
                self.run(&work)
            }
            outcome => outcome,
        }
    }

    pub fn read<T>(&mut self, work: impl Fn(&mut Connection) -> Result<T>) -> Result<T> {
        let outcome = self.run_or_rebuild(work);
        outcome.with_context(|| format!("can't read {}", self.path.display()))
    }

    /// In one transaction. A failure shows in `status` until a write works.
    pub fn write<T>(&mut self, work: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let outcome = self.run_or_rebuild(|db| {
            let all = db.transaction()?;
            let outcome = work(&all)?;
            all.commit()?;
            Ok(outcome)
        });
        let what = format!("the daemon can't save {}", self.path.display());
        problems::note(&what, &outcome);
        outcome.context(what)
    }
}
