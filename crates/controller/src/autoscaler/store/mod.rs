//! What the daemon keeps: the fleet's state, spending, joins and each node's history.
//!
//! All of it is in fleet.db, and the first two are in a spare file too. What the database can't take waits here until it can.

mod records;
mod tables;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::{Event, FleetState, Time};
use host::disk::Stored;
use proto::daemon::History;

use self::records::{Join, Records};
use super::spending::MonthlyCosts;
use crate::problems;
use crate::storage::{Database, Folders, Spare};

const MOST_UNSAVED_EVENTS: usize = 20_000;
/// A new process charges the time since they were saved, so this loses nothing.
const COSTS_SAVE_INTERVAL: Duration = Duration::from_secs(30);

/// What the database has yet to take.
#[derive(Default)]
struct Unsaved {
    records: bool,
    events: Vec<(Time, Event)>,
    /// By node; likewise the next.
    joins: BTreeMap<String, Join>,
    consoles: BTreeMap<String, String>,
}

pub struct Store {
    database: Database,
    spare: Spare,
    records: Records,
    /// Neither copy could be read, so operations that nobody remembers may be under way.
    pub has_lost_state: bool,
    unsaved: Unsaved,
    /// The database's count of openings when it last took the records.
    saved_in: u64,
    saved_at: Instant,
    failed_at: Option<Instant>,
    are_costs_saved: bool,
}

impl Store {
    pub fn open(folders: &Folders) -> Self {
        let mut database = Database::new(folders, &tables::SCHEMA);
        let spare = Spare::new(folders, "fleet-records.json");
        let own = database.read(|db| tables::records(db));
        let is_unknown = own.is_err() || database.was_damaged;
        let own = own.inspect_err(|error| tracing::warn!("{error:#}"));
        let copies = spare.load().into_iter().chain(own);
        let records = copies.max_by_key(|copy| copy.revision).unwrap_or_default();
        Self {
            has_lost_state: is_unknown && records.state.is_none(),
            unsaved: Unsaved::default(),
            saved_in: 0,
            saved_at: Instant::now(),
            failed_at: None,
            are_costs_saved: false,
            database,
            spare,
            records,
        }
    }

    pub fn state(&self) -> Option<&FleetState> {
        self.records.state.as_ref()
    }

    /// Fails only if a new process would not find it.
    pub fn save_state(&mut self, state: &FleetState) -> Result<()> {
        self.records.state = Some(state.clone());
        self.save_records()
    }

    pub fn costs(&self) -> &MonthlyCosts {
        &self.records.costs
    }

    pub fn costs_mut(&mut self) -> &mut MonthlyCosts {
        self.are_costs_saved = false;
        &mut self.records.costs
    }

    fn save_records(&mut self) -> Result<()> {
        let now = i64::try_from(host::now().as_millis())?;
        self.records.revision = now.max(self.records.revision.saturating_add(1));
        (self.unsaved.records, self.are_costs_saved) = (true, true);
        self.saved_at = Instant::now();
        let spare = self.spare.save(self.records.encode()?.as_bytes());
        self.flush().or_else(|error| spare.map_err(|_| error))
    }

    fn flush(&mut self) -> Result<()> {
        let (records, unsaved) = (&self.records, &self.unsaved);
        let written = self.database.write(|db| {
            if unsaved.records {
                tables::put_records(db, records)?;
            }
            for (node, join) in &unsaved.joins {
                tables::put_join(db, node, join)?;
            }
            for (node, text) in &unsaved.consoles {
                tables::put_console(db, node, text)?;
            }
            tables::put_events(db, &unsaved.events)
        });
        self.failed_at = written.is_err().then(Instant::now);
        if written.is_ok() && std::mem::take(&mut self.unsaved).records {
            self.saved_in = self.database.openings;
        }
        written
    }

    fn may_retry(&self) -> bool {
        (self.failed_at).is_none_or(|time| time.elapsed() > problems::RETRY)
    }

    /// A failure shows in `status`, and [`Self::catch_up`] tries again.
    fn try_flush(&mut self) {
        if self.may_retry() {
            let _ = self.flush();
        }
    }

    /// Saves what is due, and fills a database that is new or has room again.
    pub fn catch_up(&mut self) {
        let is_behind = self.failed_at.is_some()
            || !self.database.is_open()
            || self.saved_in != self.database.openings;
        let are_costs_due = !self.are_costs_saved && self.saved_at.elapsed() > COSTS_SAVE_INTERVAL;
        if (is_behind || are_costs_due) && self.may_retry() {
            let _ = self.save_records();
        }
    }

    /// Says whether this machine may join: it never has, or did with this very nonce.
    pub fn join(&mut self, node: &str, machine: &str, nonce: &str) -> Result<bool> {
        let join = Join {
            machine: machine.into(),
            nonce_digest: host::disk::digest(nonce.as_bytes()),
        };
        // A failed read counts as no earlier join, since otherwise no new node could start while the disk is full or
        // broken. Refusing would protect little: a damaged database is replaced by an empty one, and a join is
        // taken only from root at the address of the machine that the cloud lists for this node.
        let earlier = (self.unsaved.joins.get(node).cloned())
            .or_else(|| self.database.read(|db| tables::join_of(db, node)).ok()?);
        if earlier.is_some_and(|earlier| earlier.machine == join.machine && earlier != join) {
            return Ok(false);
        }
        self.unsaved.joins.insert(node.into(), join);
        self.try_flush();
        Ok(true)
    }

    pub fn record(&mut self, events: Vec<Event>, now: Time) {
        let unsaved = &mut self.unsaved.events;
        unsaved.drain(..unsaved.len().saturating_sub(MOST_UNSAVED_EVENTS));
        unsaved.extend(events.into_iter().map(|event| (now, event)));
        self.try_flush();
    }

    pub fn keep_console(&mut self, node: &str, text: String) {
        self.unsaved.consoles.insert(node.into(), text);
        self.try_flush();
    }

    pub fn history(&mut self, node: &str) -> History {
        let saved = self.database.read(|db| tables::history(db, node));
        let mut history = saved.unwrap_or_else(|error| History {
            events: vec![(
                local::service::now(),
                format!("can't read the node's earlier history: {error:#}"),
            )],
            console: None,
        });
        let later = self
            .unsaved
            .events
            .iter()
            .filter(|(_, event)| event.node == node);
        (history.events).extend(later.map(|(time, event)| (*time, event.text.clone())));
        history.console = self.unsaved.consoles.get(node).cloned().or(history.console);
        history
    }

    /// The latest events of all nodes that came after the one with this id, and the id of the last.
    pub fn events_after(&mut self, id: i64, most: u32) -> Result<(Vec<proto::portal::Event>, i64)> {
        self.database.read(|db| tables::events_after(db, id, most))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_machine_joins_once_even_across_a_restart() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders::under(root.path());
        let join = |(machine, nonce)| Store::open(&folders).join("n1", machine, nonce).unwrap();
        let joins = [("7", "a"), ("7", "a"), ("7", "b"), ("8", "b")];
        assert_eq!(joins.map(join), [true, true, false, true]);
    }

    fn filled(folders: &Folders) -> FleetState {
        let (mut store, state) = (Store::open(folders), FleetState::new("salt".into()));
        store.costs_mut().by_account.insert("lab".into(), 2.5);
        store.save_state(&state).unwrap();
        state
    }

    #[test]
    fn state_and_spending_outlast_any_damage_to_the_database() {
        let damages: [fn(&mut Vec<u8>); 5] = [
            |bytes| bytes.clear(),
            |bytes| bytes.truncate(5000),
            |bytes| bytes[..4096].fill(7),
            |bytes| bytes[4096..].fill(7),
            |bytes| {
                let place = bytes
                    .windows(6)
                    .position(|window| window == b"\"salt\"")
                    .unwrap();
                bytes[place] = b'!';
            },
        ];
        for (damage, place) in damages.into_iter().zip(0..) {
            let root = tempfile::tempdir().unwrap();
            let folders = Folders::under(root.path());
            let (state, path) = (filled(&folders), folders.state.join("fleet.db"));
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
            Store::open(&folders).catch_up();
            assert_eq!(folders.damaged_files().is_empty(), place == 0, "{place}");
            // Now the database alone has them again.
            fs::remove_dir_all(root.path().join("spare")).unwrap();
            let store = Store::open(&folders);
            assert_eq!(store.state(), Some(&state), "{place}");
            assert_eq!(store.costs().by_account["lab"], 2.5);
        }
    }

    #[test]
    fn without_a_database_all_goes_on_and_is_saved_once_there_is_one() {
        let root = tempfile::tempdir().unwrap();
        let folders = Folders::under(root.path());
        fs::write(&folders.state, "in the way").unwrap();
        let state = filled(&folders);
        let mut store = Store::open(&folders);
        assert_eq!((store.state(), store.has_lost_state), (Some(&state), false));
        let joins = ["a", "b"].map(|nonce| store.join("n1", "7", nonce).unwrap());
        assert_eq!(joins, [true, false]);
        let (node, text) = ("n1".into(), "made".into());
        store.record(vec![Event { node, text }], 5);
        fs::remove_file(&folders.state).unwrap();
        store.failed_at = None;
        store.catch_up();
        let mut next = Store::open(&folders);
        assert_eq!(next.history("n1").events, [(5, "made".into())]);
        assert!(!next.join("n1", "7", "b").unwrap());
    }
}
