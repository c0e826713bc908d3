//! The autoscaler's main loop: polls the scheduler, asks `fleet` for decisions, stores them and carries them out.
//!
//! Only this thread changes the fleet's state. The other threads send it a [`Message`].

mod handover;
mod report;
mod rollout;

use std::collections::{BTreeSet, HashMap};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet::rollout::Phase;
use fleet::{Demand, Event, Fleet, FleetState, Intent, Observation, Time, Work, money};
use proto::daemon::Spending;

use super::handle::{Handle, HandleSlot, MachineRegistry};
use super::message::{Listing, Message};
use super::operations::{self, CloudOperations};
use super::place::Place;
use super::published::{self, Published, Stamp};
use super::scheduler::{PollContext, Scheduler};
use super::slurmctld::{self, Slurmctld};
use super::store::Store;
use super::{agents, events, socket, spending};
use crate::grid::Grid;
use crate::grid::store::DemandStore;
use crate::pace::Pace;
use crate::problems::{self, attempt};
use crate::storage::Folders;

/// The least and the usual time between two polls of the scheduler, unless they are slow.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(2));
/// A longer gap between polls would not count against an unhealthy node.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// After a reboot, `up` may be about to start a sandbox's stopped nodes.
const GRACE: Duration = Duration::from_secs(5);

/// How long after a poll a machine may be deleted on its word.
const FRESH: Duration = Duration::from_secs(3);

/// Only a queued request outlasts this, and its members are listed.
const LONGEST_TAKEOVER: Duration = Duration::from_secs(300);

/// One poll of the scheduler.
struct Poll {
    began: Instant,
    ended: Instant,
    demand: HashMap<String, Demand>,
}

struct Daemon {
    place: Place,
    autoscaler: Arc<Handle>,
    published: Arc<Published>,
    scheduler: Box<dyn Scheduler>,
    fleet: Fleet,
    stored: FleetState,
    operations: CloudOperations,
    checks: CanaryChecks,
    share: ShareContents,
    lister: Sender<bool>,
    listing: Option<Listing>,
    /// `None` once an order has made it untrue.
    poll: Option<Poll>,
    /// This controller is in charge.
    is_active: bool,
    /// Since when this daemon has waited for the other daemon's cloud operations.
    taking_over: Option<Instant>,
    /// Since when the other daemon's handover has been unreadable.
    handover_unreadable_since: Option<Instant>,
    /// The deletes that the last pass cleared, and when its poll ended.
    cleared: (BTreeSet<String>, Instant),
    started_at: Instant,
    decided_on: Option<Stamp>,
    spending: Option<Spending>,
    events: Vec<Event>,
    warnings: Vec<String>,
}

#[derive(Default)]
struct CanaryChecks {
    /// By the id of each machine that is being checked, whether the scheduler was away or an `up` ran meanwhile.
    running: HashMap<String, bool>,
    /// What the log last said of the rollout.
    logged: Option<Phase>,
}

/// What the share is known to have.
#[derive(Default)]
struct ShareContents {
    /// When the rollout last changed, and the period of the costs.
    rollout: Option<(Time, Option<u64>)>,
    templates: Option<Stamp>,
    failed_at: Option<Instant>,
}

pub fn run_main_loop(
    place: Place,
    published: Arc<Published>,
    demand_store: Option<Arc<DemandStore>>,
    slot: &HandleSlot,
) -> Result<()> {
    let store = Store::open(&Folders::of_host());
    let stored = store.state().cloned();
    let (inbox, messages) = mpsc::channel();
    let autoscaler = Arc::new(Handle {
        registry: Mutex::new(MachineRegistry::new(published.clone())),
        store: Mutex::new(store),
        booting: Default::default(),
        demand_store,
        inbox,
    });
    let scheduler: Box<dyn Scheduler> = match &autoscaler.demand_store {
        Some(demand_store) => Box::new(Grid::start(&autoscaler, demand_store)?),
        None => Box::new(Slurmctld::new(place, autoscaler.clone())),
    };
    slot.get_or_init(|| autoscaler.clone());
    let (user, served) = (published.config.slurm_user.clone(), autoscaler.clone());
    problems::start("Slurm can't connect to the daemon", move || {
        socket::admit(&user)
    })?;
    problems::start("can't listen for agents", move || agents::serve(&served))?;
    let mut daemon = Daemon {
        place,
        scheduler,
        fleet: Fleet::new(
            stored
                .clone()
                .unwrap_or(FleetState::new(host::random::hex(8)?)),
        ),
        stored: stored.unwrap_or_default(),
        lister: operations::spawn_lister(&autoscaler)?,
        operations: CloudOperations::default(),
        checks: Default::default(),
        share: Default::default(),
        listing: None,
        poll: None,
        is_active: false,
        taking_over: None,
        handover_unreadable_since: None,
        cleared: (BTreeSet::new(), Instant::now()),
        started_at: Instant::now(),
        decided_on: None,
        spending: None,
        events: Vec::new(),
        warnings: Vec::new(),
        autoscaler,
        published,
    };
    if daemon.autoscaler.store().has_lost_state {
        daemon.await_operations();
    }

    let (mut due, mut earliest, mut logged) = (Instant::now(), Instant::now(), Vec::new());
    let mut pace = Pace::new(LONGEST_PAUSE);
    while !local::service::is_superseded() {
        let tick = if daemon.fleet.state.intents.is_empty() {
            POLL_INTERVALS.1
        } else {
            POLL_INTERVALS.0 / 2
        };
        let first = messages
            .recv_timeout(due.saturating_duration_since(Instant::now()).min(tick))
            .ok();
        let mut is_urgent = false;
        for message in first.into_iter().chain(messages.try_iter().take(1000)) {
            match daemon.handle(message) {
                NextStep::DecideNow => is_urgent = true,
                NextStep::PollSoon => due = due.min(earliest),
                NextStep::None => {}
            }
        }
        if !is_urgent && Instant::now() >= due {
            let began = Instant::now();
            daemon.poll();
            is_urgent = true;
            pace.note(began.elapsed());
            earliest = Instant::now() + pace.least_pause().max(POLL_INTERVALS.0);
            due = match daemon.scheduler.expects_change() {
                true => earliest,
                false => Instant::now() + pace.routine_pause(),
            };
        }
        if is_urgent && daemon.decide() {
            due = earliest;
        }
        daemon.act();
        let warnings = daemon.warnings();
        warnings
            .iter()
            .filter(|warning| !logged.contains(*warning))
            .for_each(|warning| tracing::warn!("{warning}"));
        logged = warnings;
    }
    Ok(())
}

enum NextStep {
    None,
    PollSoon,
    DecideNow,
}

impl Daemon {
    fn handle(&mut self, message: Message) -> NextStep {
        match message {
            Message::Poll => return NextStep::PollSoon,
            Message::Resume(nodes, when) => {
                let is_usable = |poll: &&mut Poll| {
                    poll.began < when && poll.began.elapsed() < 10 * POLL_INTERVALS.1
                };
                let Some(poll) = self.poll.as_mut().filter(is_usable) else {
                    return NextStep::PollSoon;
                };
                slurmctld::note_resumed(&mut poll.demand, nodes);
                return NextStep::DecideNow;
            }
            Message::Listed(listing) => {
                let Some(listing) = attempt("can't list the cloud's machines", listing) else {
                    return NextStep::None;
                };
                let has_waited = |since: &mut Instant| {
                    listing.is_making == Some(false) || since.elapsed() > LONGEST_TAKEOVER
                };
                if self.taking_over.take_if(has_waited).is_some() {
                    self.fleet.state.distrust_lists(local::service::now());
                    let _ = self.lister.send(false);
                }
                let is_same = self
                    .listing
                    .as_ref()
                    .is_some_and(|old| old.machines == listing.machines);
                self.listing = Some(listing);
                return if is_same {
                    NextStep::None
                } else {
                    NextStep::PollSoon
                };
            }
            Message::Advanced(key, progress) => {
                let Some(outcome) = self.operations.handle(&key, progress) else {
                    return NextStep::None;
                };
                self.events.extend(self.fleet.finish(
                    &key,
                    &outcome,
                    self.published.config.policy,
                    local::service::now(),
                ));
                let _ = self.lister.send(self.taking_over.is_some());
                return NextStep::PollSoon;
            }
            Message::Rollout(message) => {
                self.handle_rollout(message);
                return NextStep::PollSoon;
            }
            Message::Events(events) => self.events.extend(events),
            Message::Status(answer) => {
                let status = self.status();
                let is_current = status.is_current;
                let _ = answer.send(status);
                return if is_current {
                    NextStep::None
                } else {
                    NextStep::PollSoon
                };
            }
        }
        NextStep::None
    }

    fn reload(&mut self) {
        let is_needed = |pool: &str, template: &str| self.needs_template(pool, template);
        let loaded = Published::load(Some(&self.published), &is_needed);
        if let Some(published) = attempt("can't load the settings; run `slurmyard up`", loaded) {
            self.published = Arc::new(published);
            self.autoscaler.registry().published = self.published.clone();
            agents::nudge_outdated(&self.autoscaler);
        }
    }

    fn poll(&mut self) {
        if published::stamp().is_ok_and(|stamp| stamp != self.published.stamp) {
            self.reload();
        }
        self.published.templates.catch_up();
        let (began, has_backup) = (Instant::now(), self.place != Place::Only);
        let stop = self.spending_stop();
        let demand = self.scheduler.poll(PollContext {
            config: &self.published.config,
            machines: self.listing.as_ref().map(|listing| &listing.machines[..]),
            state: &self.fleet.state,
            operations: &self.operations,
            spending_stop: stop.as_deref(),
        });
        let demand = attempt(self.scheduler.failure_messages()[0], demand).flatten();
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
        (self.is_active, self.autoscaler.registry().is_active) = (is_active, is_active);
    }

    /// Drops the poll while what the other controller left can't be read, or its rollout would be forgotten.
    fn take_charge(&mut self) {
        const UNREAD: &str = "the daemon waits to read the other controller's rollout";
        if attempt(UNREAD, self.take_over_rollout()).is_none()
            && self
                .handover_unreadable_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                < LONGEST_TAKEOVER
        {
            self.poll = None;
            return;
        }
        attempt(UNREAD, Ok(()));
        self.handover_unreadable_since = None;
        tracing::info!("taking charge of the fleet");
        if let Some(poll) = &self.poll {
            self.fleet.state.take_charge(&poll.demand);
        }
        self.await_operations();
    }

    /// No list is trusted until those that this daemon does not know of have ended.
    fn await_operations(&mut self) {
        self.taking_over = self.lister.send(true).ok().map(|()| Instant::now());
    }

    fn spending_stop(&self) -> Option<String> {
        let (why, stops) =
            spending::check_budget(self.published.config.budget, self.spending.as_ref())?;
        stops.then_some(why)
    }

    /// Runs a decision pass. Returns whether the scheduler should be polled again soon.
    fn decide(&mut self) -> bool {
        self.reserve_canaries();
        // An older list would show a machine of a dropped type as of a template that is no more.
        let listing =
            (self.listing.as_ref()).filter(|listing| listing.naming == self.published.naming);
        let (Some(poll), Some(listing)) = (&self.poll, listing) else {
            return false;
        };
        let published = self.published.clone();
        let config = &published.config;
        if self.taking_over.is_some() {
            self.fleet.state.distrust_lists(local::service::now());
        }
        let (stop, mut agents) = (self.spending_stop(), self.autoscaler.registry().agents());
        self.scheduler.assume_ready(&listing.machines, &mut agents);
        let observed = Observation {
            demand: &poll.demand,
            machines: &listing.machines,
            agents: &agents,
            operator_at_work: self.started_at.elapsed() < GRACE || local::service::is_up_running(),
            spending_stop: stop.as_deref(),
        };
        // By the list's own time, so that a slow list is never trusted about what was made after it.
        let mut decided = self
            .fleet
            .decide(&config.pools, config.policy, observed, listing.time);
        decided.orders.retain(|order| {
            poll.demand
                .get(&order.node)
                .is_some_and(|demand| self.scheduler.would_change(order, demand))
        });
        let have_updates_changed = self.fleet.state.updates != self.stored.updates;
        self.decided_on = Some(published.stamp);
        self.cleared = (std::mem::take(&mut decided.cleared), poll.ended);
        self.warnings = std::mem::take(&mut decided.warnings);
        let consoles_to_save = decided.consoles_to_save.drain(..);
        self.operations
            .consoles_to_save
            .extend(consoles_to_save.map(|machine| machine.id));
        let orders = decided.orders.iter().map(events::of_order);
        self.events.extend(orders.chain(decided.events.drain(..)));
        self.save_state();
        self.call_cloud(decided.orders.is_empty());

        let applied = self.scheduler.apply_orders(&decided);
        attempt(self.scheduler.failure_messages()[1], applied);
        self.check_canaries(&decided);
        self.update_costs_and_topology();
        if !decided.orders.is_empty() {
            self.poll = None;
        }
        have_updates_changed || !decided.orders.is_empty()
    }

    fn update_costs_and_topology(&mut self) {
        let (Some(listing), config) = (&self.listing, &self.published.config) else {
            return;
        };
        let prices = (&config.pools[..], config.budget);
        let is_counted = config.budget.is_some() || money::hourly_range(&config.pools).is_some();
        self.spending = is_counted.then(|| {
            let (mut store, users) = (self.autoscaler.store(), self.scheduler.users());
            let costs = store.costs_mut();
            let charged = costs.charge(prices, &listing.machines, &users, local::service::now());
            attempt("can't update the month's spending", charged);
            costs.spending(prices)
        });
        let is_calm = self.fleet.state.intents.is_empty();
        let topology = is_calm.then(|| self.scheduler.update_topology(config, &listing.machines));
        attempt("can't update Slurm's topology", topology.unwrap_or(Ok(())));
    }

    /// Returns whether the current state would survive a restart.
    fn save_state(&mut self) -> bool {
        let changed_at = (self.fleet.state).date_handover(&self.stored, local::service::now());
        let mut is_stored = self.fleet.state == self.stored;
        if !is_stored {
            let saved = self.autoscaler.store().save_state(&self.fleet.state);
            is_stored = attempt("can't save state, so no machine is created", saved).is_some();
            if is_stored {
                self.stored = self.fleet.state.clone();
            }
        }
        self.hand_over_rollout(changed_at);
        is_stored
    }

    /// No machine is made that a new process would not know of. A delete needs no record, but a fresh poll.
    fn call_cloud(&mut self, may_create: bool) {
        let (cleared, polled_at) = &self.cleared;
        let may_go = |intent: &Intent| {
            let is_stored = self.stored.intents.contains_key(&intent.key);
            let is_cleared = cleared.contains(&intent.key) && polled_at.elapsed() < FRESH;
            match intent.work {
                Work::Create(_) => may_create && is_stored,
                Work::Rebuild(_) => is_cleared && is_stored,
                Work::Delete(_) => is_cleared,
            }
        };
        (self.operations).run(&self.autoscaler, &self.fleet.state.intents, may_go);
    }

    fn act(&mut self) {
        self.save_state();
        if self.is_active {
            self.call_cloud(true);
        }
        let events = std::mem::take(&mut self.events);
        if !events.is_empty() {
            events::log_events(&events);
            self.autoscaler
                .store()
                .record(events, local::service::now());
        }
        self.autoscaler.store().catch_up();
    }
}
