//! The tables of fleet.db.

use anyhow::{Result, ensure};
use fleet::{Event, Time};
use proto::daemon::History;
use rusqlite::{Connection, OptionalExtension, params};

use super::records::{Join, Records};
use crate::autoscaler::spending::MonthlyCosts;
use crate::storage::{Damaged, Schema};

const MOST_EVENTS: i64 = 500_000;

pub const SCHEMA: Schema = Schema {
    file: "fleet.db",
    format: 1,
    synchronous: "FULL",
    tables: "
    CREATE TABLE IF NOT EXISTS memory (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS joins (node TEXT PRIMARY KEY, machine TEXT NOT NULL, nonce TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, node TEXT NOT NULL, time INTEGER NOT NULL, text TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS events_of_node ON events (node);
    CREATE TABLE IF NOT EXISTS consoles (node TEXT PRIMARY KEY, text TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS spending (month TEXT, account TEXT, amount REAL NOT NULL, PRIMARY KEY (month, account));
    CREATE TABLE IF NOT EXISTS charged (id INTEGER PRIMARY KEY, until INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS saved (id INTEGER PRIMARY KEY, revision INTEGER NOT NULL, running TEXT NOT NULL)",
};

fn decode<T: serde::de::DeserializeOwned>(json: Option<String>) -> Result<Option<T>> {
    let decoded = json.map(|json| serde_json::from_str(&json)).transpose();
    Ok(decoded.map_err(|error| Damaged(error.to_string()))?)
}

fn first<T: rusqlite::types::FromSql>(db: &Connection, query: &str) -> Result<Option<T>> {
    Ok(db.query_row(query, [], |row| row.get(0)).optional()?)
}

pub fn records(db: &Connection) -> Result<Records> {
    let verdict: String = first(db, "PRAGMA quick_check(1)")?.unwrap_or_default();
    ensure!(verdict == "ok", Damaged(verdict));
    let month: Option<String> = first(db, "SELECT month FROM spending ORDER BY month DESC")?;
    let mut amounts = db.prepare("SELECT account, amount FROM spending WHERE month = ?")?;
    let amounts = amounts.query_map([&month], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(Records {
        revision: first(db, "SELECT revision FROM saved")?.unwrap_or(0),
        state: decode(first(db, "SELECT json FROM memory")?)?,
        costs: MonthlyCosts {
            by_account: amounts.collect::<Result<_, _>>()?,
            month: month.unwrap_or_default(),
            until: first(db, "SELECT until FROM charged")?.map(i64::cast_unsigned),
            running: decode(first(db, "SELECT running FROM saved")?)?.unwrap_or_default(),
        },
    })
}

pub fn put_records(db: &Connection, records: &Records) -> Result<()> {
    let costs = &records.costs;
    if let Some(state) = &records.state {
        let json = serde_json::to_string(state)?;
        db.execute("REPLACE INTO memory VALUES (1, ?)", [json])?;
    }
    // A daemon that began without its database knows less than that does.
    let raise = "INSERT INTO spending VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET amount = max(amount, ?3)";
    for (account, amount) in &costs.by_account {
        db.execute(raise, params![costs.month, account, amount])?;
    }
    if let Some(until) = costs.until {
        db.execute("REPLACE INTO charged VALUES (1, ?)", [until.cast_signed()])?;
    }
    let saved = params![records.revision, serde_json::to_string(&costs.running)?];
    db.execute("REPLACE INTO saved VALUES (1, ?, ?)", saved)?;
    Ok(())
}

pub fn join_of(db: &Connection, node: &str) -> Result<Option<Join>> {
    let query = "SELECT machine, nonce FROM joins WHERE node = ?";
    let join = db.query_row(query, [node], |row| {
        Ok(Join {
            machine: row.get(0)?,
            nonce_digest: row.get(1)?,
        })
    });
    Ok(join.optional()?)
}

pub fn put_join(db: &Connection, node: &str, join: &Join) -> Result<()> {
    let row = [node, &join.machine, &join.nonce_digest];
    Ok(db
        .execute("REPLACE INTO joins VALUES (?, ?, ?)", row)
        .map(drop)?)
}

pub fn put_events(db: &Connection, events: &[(Time, Event)]) -> Result<()> {
    let mut insert = db.prepare("INSERT INTO events (node, time, text) VALUES (?, ?, ?)")?;
    for (time, Event { node, text }) in events {
        insert.execute(params![node, time.cast_signed(), text])?;
    }
    let prune = "DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?";
    Ok(db.execute(prune, [MOST_EVENTS]).map(drop)?)
}

pub fn put_console(db: &Connection, node: &str, text: &str) -> Result<()> {
    let replace = "REPLACE INTO consoles VALUES (?, substr(?, -16384))";
    Ok(db.execute(replace, [node, text]).map(drop)?)
}

pub fn history(db: &Connection, node: &str) -> Result<History> {
    let mut latest =
        db.prepare("SELECT time, text FROM events WHERE node = ? ORDER BY id DESC LIMIT 100")?;
    let rows = latest.query_map([node], |row| {
        Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?))
    })?;
    let mut events = rows.collect::<Result<Vec<_>, _>>()?;
    events.reverse();
    let query = "SELECT text FROM consoles WHERE node = ?";
    let console = db.query_row(query, [node], |row| row.get(0)).optional()?;
    Ok(History { events, console })
}

pub fn events_after(
    db: &Connection,
    id: i64,
    most: u32,
) -> Result<(Vec<proto::portal::Event>, i64)> {
    // A database that was made anew counts from the start.
    let newest: Option<i64> = first(db, "SELECT id FROM events ORDER BY id DESC")?;
    let id = if newest < Some(id) { 0 } else { id };
    let mut latest =
        db.prepare("SELECT node, time, text FROM events WHERE id > ? ORDER BY id DESC LIMIT ?")?;
    let rows = latest.query_map(params![id, most], |row| {
        Ok(proto::portal::Event {
            node: row.get(0)?,
            time: row.get::<_, i64>(1)?.cast_unsigned(),
            text: row.get(2)?,
        })
    })?;
    let mut events = rows.collect::<Result<Vec<_>, _>>()?;
    events.reverse();
    Ok((events, newest.unwrap_or(0)))
}
