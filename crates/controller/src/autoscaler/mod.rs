//! The controller daemon. One thread looks, decides and gives orders; the others only bring it news.

mod agents;
mod errands;
mod handover;
pub(crate) mod published;
pub(crate) mod report;
mod rollout;
pub(crate) mod roster;
pub(crate) mod scheduler;
mod shapes;
mod slurmctld;
mod socket;
mod spending;
mod store;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::{Demand, Event, Fleet, Intent, Memory, Progress, Seen, Work, money};
use proto::daemon::{Spending, Status};

use self::errands::{Errands, Listing};
use self::published::{Published, Stamp};
use self::roster::Roster;
pub(crate) use self::roster::{FleetSlot, Shared};
use self::scheduler::{Known, Scheduler};
use self::slurmctld::Slurmctld;
use self::store::Store;
use crate::grid::{Book, Grid};
use crate::storage::Folders;
use crate::troubles::{self, attempt};
use local::service::log;

/// The least and the most time between two looks at the scheduler, unless they are slow.
const LOOKS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// After a reboot, `up` may be about to start a sandbox's stopped nodes.
const GRACE: Duration = Duration::from_secs(5);

/// How long after a look a machine may be deleted on its word.
const FRESH: Duration = Duration::from_secs(3);

/// Only a queued request outlasts this, and its members are listed.
const LONGEST_TAKEOVER: Duration = Duration::from_secs(300);

pub(crate) enum Message {
    Look,
    Resume(Vec<(String, Option<String>)>, Instant),
    Listed(Result<Listing>),
    Advanced(String, Result<Progress>),
    Event(Event),
    Events(Vec<Event>),
    Status(Sender<Status>),
    Rollout(rollout::News),
}

/// One look at the scheduler.
struct Poll {
    began: Instant,
    ended: Instant,
    demand: HashMap<String, Demand>,
}

struct Daemon {
    place: Place,
    shared: Arc<Shared>,
    published: Arc<Published>,
    scheduler: Box<dyn Scheduler>,
    fleet: Fleet,
    stored: Memory,
    errands: Errands,
    checks: rollout::Checks,
    left: handover::Left,
    lister: Sender<bool>,
    listing: Option<Listing>,
    /// `None` once an order has made it untrue.
    poll: Option<Poll>,
    is_active: bool,
    /// Since when it has waited for another daemon's operations.
    taking_over: Option<Instant>,
    /// Since when it has been unable to read what that one left.
    unbriefed: Option<Instant>,
    /// The deletes that the last pass cleared, and when its look ended.
    cleared: (BTreeSet<String>, Instant),
    born: Instant,
    decided_on: Option<Stamp>,
    spending: Option<Spending>,
    events: Vec<Event>,
    warnings: Vec<String>,
}

/// Which of the controllers this is.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Only,
    Primary,
    Backup,
}

impl Place {
    /// Whoever answers while the primary is down is the backup, in charge.
    pub(crate) fn is_in_charge(self) -> Result<bool> {
        Ok(self == Self::Only || local::slurm().is_primary_up()? == (self == Self::Primary))
    }
}

/// Returns only when another build has been installed, or on an error that a restart may mend.
pub fn run(place: Place, has_fleet: bool) -> Result<()> {
    let slot = FleetSlot::default();
    let served = slot.clone();
    troubles::start("the daemon can't be asked", move || socket::serve(&served))?;
    crate::watch::start(place, slot.clone())?;
    let open = || Ok((Published::load(None, &|_, _| true)?, Book::open()?));
    while !local::service::is_superseded() {
        let opened = has_fleet.then(|| attempt("no node is scaled or healed", open()));
        if let Some((published, book)) = opened.flatten() {
            return keep_fleet(place, Arc::new(published), book, &slot);
        }
        std::thread::sleep(troubles::RETRY);
    }
    Ok(())
}

fn keep_fleet(
    place: Place,
    published: Arc<Published>,
    book: Option<Arc<Book>>,
    slot: &FleetSlot,
) -> Result<()> {
    let store = Store::open(&Folders::of_host());
    let stored = store.memory().cloned();
    let (inbox, messages) = mpsc::channel();
    let shared = Arc::new(Shared {
        roster: Mutex::new(Roster::new(published.clone())),
        store: Mutex::new(store),
        book,
        inbox,
    });
    let scheduler: Box<dyn Scheduler> = match &shared.book {
        Some(book) => Box::new(Grid::start(&shared, book)?),
        None => Box::new(Slurmctld::new(place, shared.clone())),
    };
    slot.get_or_init(|| shared.clone());
    let (user, served) = (published.config.slurm_user.clone(), shared.clone());
    troubles::start("Slurm can't call the daemon", move || socket::admit(&user))?;
    troubles::start("no node's agent is served", move || agents::serve(&served))?;
    let mut daemon = Daemon {
        place,
        scheduler,
        fleet: Fleet::new(stored.clone().unwrap_or(Memory::new(host::random::hex(8)?))),
        stored: stored.unwrap_or_default(),
        lister: errands::keep_listing(&shared)?,
        errands: Errands::default(),
        checks: Default::default(),
        left: Default::default(),
        listing: None,
        poll: None,
        is_active: false,
        taking_over: None,
        unbriefed: None,
        cleared: (BTreeSet::new(), Instant::now()),
        born: Instant::now(),
        decided_on: None,
        spending: None,
        events: Vec::new(),
        warnings: Vec::new(),
        shared,
        published,
    };
    if daemon.shared.store().has_lost_memory {
        daemon.await_operations();
    }

    let (mut due, mut earliest, mut said) = (Instant::now(), Instant::now(), Vec::new());
    while !local::service::is_superseded() {
        let tick = if daemon.fleet.memory.intents.is_empty() {
            LOOKS.1
        } else {
            LOOKS.0 / 2
        };
        let first = messages
            .recv_timeout(due.saturating_duration_since(Instant::now()).min(tick))
            .ok();
        let mut is_urgent = false;
        for message in first.into_iter().chain(messages.try_iter().take(1000)) {
            match daemon.hear(message) {
                Urge::DecideNow => is_urgent = true,
                Urge::LookSoon => due = due.min(earliest),
                Urge::None => {}
            }
        }
        if !is_urgent && Instant::now() >= due {
            let began = Instant::now();
            daemon.look();
            is_urgent = true;
            // The scheduler has other work, so a cluster that is slow to look at is looked at less.
            let rest = 3 * began.elapsed().min(Duration::from_secs(5));
            (earliest, due) = (
                Instant::now() + rest.max(LOOKS.0),
                Instant::now() + rest.max(LOOKS.1),
            );
        }
        if is_urgent && daemon.decide() {
            due = earliest;
        }
        daemon.act();
        let warnings = daemon.warnings();
        warnings
            .iter()
            .filter(|it| !said.contains(*it))
            .for_each(|it| log(it));
        said = warnings;
    }
    Ok(())
}

enum Urge {
    None,
    LookSoon,
    DecideNow,
}

impl Daemon {
    fn hear(&mut self, message: Message) -> Urge {
        match message {
            Message::Look => return Urge::LookSoon,
            Message::Resume(nodes, when) => {
                let is_usable =
                    |poll: &&mut Poll| poll.began < when && poll.began.elapsed() < 10 * LOOKS.1;
                let Some(poll) = self.poll.as_mut().filter(is_usable) else {
                    return Urge::LookSoon;
                };
                slurmctld::note_resumed(&mut poll.demand, nodes);
                return Urge::DecideNow;
            }
            Message::Listed(listing) => {
                let Some(listing) = attempt("the cloud can't be asked", listing) else {
                    return Urge::None;
                };
                let has_waited = |since: &mut Instant| {
                    listing.is_making == Some(false) || since.elapsed() > LONGEST_TAKEOVER
                };
                if self.taking_over.take_if(has_waited).is_some() {
                    self.fleet.memory.distrust_lists(local::service::now());
                    let _ = self.lister.send(false);
                }
                let is_same = self
                    .listing
                    .as_ref()
                    .is_some_and(|old| old.machines == listing.machines);
                self.listing = Some(listing);
                return if is_same { Urge::None } else { Urge::LookSoon };
            }
            Message::Advanced(key, progress) => {
                let Some(outcome) = self.errands.hear(&key, progress) else {
                    return Urge::None;
                };
                self.events.extend(self.fleet.finish(
                    &key,
                    &outcome,
                    self.published.config.policy,
                    local::service::now(),
                ));
                let _ = self.lister.send(self.taking_over.is_some());
                return Urge::LookSoon;
            }
            Message::Rollout(news) => {
                self.hear_of_rollout(news);
                return Urge::LookSoon;
            }
            Message::Event(event) => self.events.push(event),
            Message::Events(events) => self.events.extend(events),
            Message::Status(answer) => {
                let status = self.status();
                let is_current = status.is_current;
                let _ = answer.send(status);
                return if is_current {
                    Urge::None
                } else {
                    Urge::LookSoon
                };
            }
        }
        Urge::None
    }

    fn reload(&mut self) {
        let is_needed = |pool: &str, shape: &str| self.needs_shape(pool, shape);
        let loaded = Published::load(Some(&self.published), &is_needed);
        if let Some(published) = attempt("what `up` published can't be used", loaded) {
            self.published = Arc::new(published);
            self.shared.roster().published = self.published.clone();
        }
    }

    fn look(&mut self) {
        if published::stamp().is_ok_and(|stamp| stamp != self.published.stamp) {
            self.reload();
        }
        self.published.shapes.catch_up();
        let (began, has_backup) = (Instant::now(), self.place != Place::Only);
        let stop = self.spending_stop();
        let demand = self.scheduler.look(Known {
            config: &self.published.config,
            machines: self.listing.as_ref().map(|it| &it.machines[..]),
            memory: &self.fleet.memory,
            errands: &self.errands,
            spending_stop: stop.as_deref(),
        });
        let demand = attempt(self.scheduler.troubles()[0], demand).flatten();
        let ended = Instant::now();
        self.poll = demand.map(|demand| Poll {
            began,
            ended,
            demand,
        });
        if self.poll.is_some() && !self.is_active && has_backup {
            self.take_charge();
        }
        let is_active = self.poll.is_some() || !has_backup;
        (self.is_active, self.shared.roster().is_active) = (is_active, is_active);
    }

    /// Drops the look while what the other controller left can't be read, or its rollout would be forgotten.
    fn take_charge(&mut self) {
        const UNREAD: &str = "the daemon waits to read the other controller's rollout";
        if attempt(UNREAD, self.take_over_rollout()).is_none()
            && self.unbriefed.get_or_insert_with(Instant::now).elapsed() < LONGEST_TAKEOVER
        {
            self.poll = None;
            return;
        }
        attempt(UNREAD, Ok(()));
        self.unbriefed = None;
        log("taking charge of the fleet");
        if let Some(poll) = &self.poll {
            self.fleet.memory.take_charge(&poll.demand);
        }
        self.await_operations();
    }

    /// No list is trusted until those that this daemon does not know of have ended.
    fn await_operations(&mut self) {
        self.taking_over = self.lister.send(true).ok().map(|()| Instant::now());
    }

    fn spending_stop(&self) -> Option<String> {
        let (why, stops) = spending::judge(self.published.config.budget, self.spending.as_ref())?;
        stops.then_some(why)
    }

    /// Says whether it gave the scheduler orders, or will at the next pass.
    fn decide(&mut self) -> bool {
        self.guard_canaries();
        // An older list would show a machine of a dropped type as of a shape that is no more.
        let listing = (self.listing.as_ref()).filter(|it| it.naming == self.published.naming);
        let (Some(poll), Some(listing)) = (&self.poll, listing) else {
            return false;
        };
        let published = self.published.clone();
        let config = &published.config;
        if self.taking_over.is_some() {
            self.fleet.memory.distrust_lists(local::service::now());
        }
        let (stop, mut agents) = (self.spending_stop(), self.shared.roster().agents());
        self.scheduler.vouch(&listing.machines, &mut agents);
        let seen = Seen {
            demand: &poll.demand,
            machines: &listing.machines,
            agents: &agents,
            operator_at_work: self.born.elapsed() < GRACE
                || host::Lock::is_held(Path::new(host::APPLY_LOCK)),
            spending_stop: stop.as_deref(),
        };
        // By the list's own time, so that a slow list is never trusted about what was made after it.
        let mut decided = self
            .fleet
            .decide(&config.pools, config.policy, seen, listing.time);
        decided.orders.retain(|order| {
            poll.demand
                .get(&order.node)
                .is_some_and(|it| self.scheduler.is_news(order, it))
        });
        let has_turned = self.fleet.memory.turns != self.stored.turns;
        self.decided_on = Some(published.stamp);
        self.cleared = (std::mem::take(&mut decided.cleared), poll.ended);
        self.warnings = std::mem::take(&mut decided.warnings);
        let autopsies = decided.autopsies.drain(..);
        self.errands.to_examine.extend(autopsies.map(|it| it.id));
        let orders = decided.orders.iter().map(report::of_order);
        self.events.extend(orders.chain(decided.events.drain(..)));
        self.remember();
        self.call_cloud(decided.orders.is_empty());

        let obeyed = self.scheduler.obey(&decided);
        attempt(self.scheduler.troubles()[1], obeyed);
        self.tend_canaries(&decided);
        self.keep_books();
        if !decided.orders.is_empty() {
            self.poll = None;
        }
        has_turned || !decided.orders.is_empty()
    }

    fn keep_books(&mut self) {
        let (Some(listing), config) = (&self.listing, &self.published.config) else {
            return;
        };
        self.spending = money::hourly_range(&config.pools).map(|_| {
            let (mut store, users) = (self.shared.store(), self.scheduler.users());
            let books = store.books_mut();
            let charged = books.charge(
                &config.pools,
                &listing.machines,
                &users,
                local::service::now(),
            );
            attempt("spending can't be counted", charged);
            books.spending(config.budget)
        });
        let is_calm = self.fleet.memory.intents.is_empty();
        let topology = is_calm.then(|| self.scheduler.locate(config, &listing.machines));
        attempt("the topology can't be kept", topology.unwrap_or(Ok(())));
    }

    /// Says whether a new process would find the memory as it is.
    fn remember(&mut self) -> bool {
        let changed_at = (self.fleet.memory).date_handover(&self.stored, local::service::now());
        let mut is_stored = self.fleet.memory == self.stored;
        if !is_stored {
            let saved = self.shared.store().remember(&self.fleet.memory);
            is_stored = attempt("no machine is made", saved).is_some();
            if is_stored {
                self.stored = self.fleet.memory.clone();
            }
        }
        self.hand_over_rollout(changed_at);
        is_stored
    }

    /// No machine is made that a new process would not know of. A delete needs no record, but a fresh look.
    fn call_cloud(&mut self, may_create: bool) {
        let (cleared, looked_at) = &self.cleared;
        let may_go = |intent: &Intent| {
            let is_stored = self.stored.intents.contains_key(&intent.key);
            let is_cleared = cleared.contains(&intent.key) && looked_at.elapsed() < FRESH;
            match intent.work {
                Work::Create(_) => may_create && is_stored,
                Work::Rebuild(_) => is_cleared && is_stored,
                Work::Delete(_) => is_cleared,
            }
        };
        (self.errands).run(&self.shared, &self.fleet.memory.intents, may_go);
    }

    fn act(&mut self) {
        self.remember();
        if self.is_active {
            self.call_cloud(true);
        }
        let events = std::mem::take(&mut self.events);
        if !events.is_empty() {
            report::log_events(&events);
            self.shared.store().record(events, local::service::now());
        }
        self.shared.store().catch_up();
    }
}
