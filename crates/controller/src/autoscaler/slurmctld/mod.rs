//! The [`Scheduler`] for Slurm: reads demand from slurmctld, and applies the fleet's orders there.

mod addresses;
mod canaries;
mod demand;
mod failed_jobs;
mod heterogeneous;
mod requeued;
mod stranded;
mod topology;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use fleet::{Decisions, Demand, DrainState, Machine, Order, OrderKind, Power};
use proto::FleetConfig;
use slurm::client::Job;

pub use self::canaries::check_node;
pub use self::demand::note_resumed;
use self::topology::Topology;
use super::handle::Handle;
use super::place::Place;
use super::scheduler::{PollContext, Scheduler};
use super::spending::Users;
use crate::problems::attempt;
use local::service::one_line;

pub struct Slurmctld {
    place: Place,
    autoscaler: Arc<Handle>,
    /// As of the last poll.
    jobs: Vec<Job>,
    /// By job, what it was last told.
    told: HashMap<String, String>,
    /// The jobs that had started at the last poll, by number.
    started: HashSet<u32>,
    /// The nodes that were powering up, or about to, at the last poll.
    booting: HashSet<String>,
    /// The nodes that were powered down at the last poll.
    off: HashSet<String>,
    split_jobs: heterogeneous::SplitJobs,
    failed_jobs: failed_jobs::FailedJobs,
    requeued: requeued::RequeuedJobs,
    unlaunched: stranded::Unlaunched,
    addresses: addresses::Addresses,
    /// By starting node, why Slurm was told to begin its wait again. Slurm itself drops the reason.
    awaited: HashMap<String, String>,
    topology: Topology,
    canaries: canaries::Canaries,
}

impl Slurmctld {
    pub fn new(place: Place, autoscaler: Arc<Handle>) -> Self {
        Self {
            place,
            autoscaler,
            jobs: Vec::new(),
            told: HashMap::new(),
            started: HashSet::new(),
            booting: HashSet::new(),
            off: HashSet::new(),
            split_jobs: Default::default(),
            failed_jobs: Default::default(),
            requeued: Default::default(),
            unlaunched: Default::default(),
            addresses: Default::default(),
            awaited: HashMap::new(),
            topology: Topology::default(),
            canaries: Default::default(),
        }
    }

    fn ask(&mut self, machines: Option<&[Machine]>) -> Result<Option<HashMap<String, Demand>>> {
        if !self.place.is_in_charge()? {
            self.canaries.forget();
            return Ok(None);
        }
        let began = Instant::now();
        let nodes = local::slurm().partitions_nodes()?;
        let earlier_jobs = std::mem::replace(&mut self.jobs, local::slurm().allocations()?);
        self.save_started_jobs();
        let repaired = self.split_jobs.repair(local::slurm(), &self.jobs);
        attempt("a split heterogeneous job can't be requeued", repaired);
        let unmarked = local::slurm().power_down_when_idle(&stranded::marked_while_off(&nodes));
        attempt(
            "a resumed node can't be made available",
            unmarked.map_err(Into::into),
        );
        let noted = (self.unlaunched).note(local::slurm(), &self.jobs, local::service::now());
        attempt("a job whose launch was dropped can't be requeued", noted);
        self.addresses.note(&nodes);
        // A starting node has this flag until Slurm has begun the new wait.
        let unbegun = nodes.iter().filter(|node| {
            self.awaited.contains_key(&node.name) && node.state.has_flag("powered_down")
        });
        let unbegun = HashSet::<String>::from_iter(unbegun.map(|node| node.name.clone()));
        let mut all = demand::of(nodes, &self.jobs);
        self.failed_jobs.note(&earlier_jobs, &self.jobs, &all);
        let requeued = self.failed_jobs.requeue(local::slurm());
        attempt(
            "a job that failed on a dead node can't be requeued",
            requeued,
        );
        if let Some(machines) = machines {
            self.requeued.note(&self.jobs, &all, machines);
            // Slurm's own hold still ends.
            if let Err(error) = self.requeued.release(local::slurm()) {
                tracing::warn!("can't release a requeued job early: {error:#}");
            }
        }
        let cold = (all.iter()).filter(|(_, demand)| demand.power != Power::On);
        let configuring = self.jobs.iter().filter(|job| job.is_configuring());
        self.autoscaler.booting.note_poll(
            began,
            cold.map(|(node, _)| node.clone()).collect(),
            configuring.map(|job| job.number).collect(),
        );
        let booting =
            (all.iter()).filter(|(_, demand)| demand.is_busy && demand.power != Power::On);
        self.booting = booting.map(|(node, _)| node.clone()).collect();
        let off = (all.iter()).filter(|(_, demand)| demand.power == Power::Off);
        self.off = off.map(|(node, _)| node.clone()).collect();
        self.awaited.retain(|node, why| {
            let starting = all
                .get_mut(node)
                .filter(|demand| demand.power == Power::Starting);
            let Some(demand) = starting else {
                return false;
            };
            if demand.drain_state == DrainState::InService && !unbegun.contains(node) {
                demand.reason.clone_from(why);
            }
            true
        });
        Ok(Some(all))
    }

    /// For minutes, Slurm would not write down that a job is no longer configuring, as each is until its
    /// `PrologSlurmctld` ends. After a crash it would launch the job twice.
    fn save_started_jobs(&mut self) {
        let running = || self.jobs.iter().filter(|job| job.state == "RUNNING");
        if let Some(job) = running().find(|job| !self.started.contains(&job.number)) {
            // If the job has ended since, that was written down.
            let _ = local::slurm().save_queue(job);
        }
        self.started = running().map(|job| job.number).collect();
    }
}

impl Scheduler for Slurmctld {
    fn poll(&mut self, known: PollContext<'_>) -> Result<Option<HashMap<String, Demand>>> {
        let answer = self.ask(known.machines);
        if !matches!(answer, Ok(Some(_))) {
            // Slurm may come back with an earlier state.
            self.addresses = Default::default();
            self.awaited.clear();
            self.unlaunched.hosts.clear();
        }
        let nodes = answer.iter().flatten().flatten();
        let unasked = nodes.filter(|(_, demand)| {
            demand.power == Power::Starting
                || (demand.is_down
                    && !demand.is_responding
                    && demand.drain_state == DrainState::AutoDrained)
        });
        // Such as one that was powered down while the daemon was away, and so has kept its machine.
        let pools = known.config.pools.iter();
        let statics = pools.flat_map(|pool| pool.nodes.iter().take(pool.statics));
        let off = statics.filter(|node| {
            let demand = answer.iter().flatten().find_map(|all| all.get(*node));
            demand.is_some_and(|demand| {
                demand.power == Power::Off && demand.drain_state == DrainState::AutoDrained
            })
        });
        let unlaunched = &self.unlaunched.hosts;
        let unasked = unasked.map(|(node, _)| node).chain(off).chain(unlaunched);
        self.autoscaler.registry().unasked = unasked.cloned().collect();
        answer
    }

    fn expects_change(&self) -> bool {
        !self.requeued.ended().is_empty() || self.autoscaler.is_job_about_to_start()
    }

    fn failure_messages(&self) -> [&'static str; 2] {
        ["can't query Slurm", "Slurm rejected a node update"]
    }

    fn would_change(&self, order: &Order, demand: &Demand) -> bool {
        demand::would_change(order, demand)
    }

    fn apply_orders(&mut self, decided: &Decisions) -> Result<()> {
        let slurm = local::slurm();
        let mut components = HashMap::<String, Vec<_>>::new();
        for job in &self.jobs {
            components
                .entry(job.id.whole().into())
                .or_default()
                .push(job);
        }
        self.told.retain(|id, _| components.contains_key(id));
        for (id, why) in &decided.job_notes {
            let text = format!("slurmyard: {}", one_line(why));
            if self.told.get(id) != Some(why)
                && let Some(jobs) = components.get(id)
                && jobs.iter().all(|job| slurm.tell_job(job, &text).is_ok())
            {
                self.told.insert(id.clone(), why.clone());
            }
        }
        let pointed = self.addresses.point(&self.autoscaler);
        let mut orders = decided.orders.clone();
        let (jobs, nodes) = heterogeneous::split_by(&orders, &self.jobs, &self.booting);
        let requeued = heterogeneous::requeue(slurm, &jobs);
        if requeued.is_err() {
            // The next pass gives these orders again.
            orders.retain(|order| !nodes.contains(&order.node));
        }
        let refused = demand::apply(slurm, &orders, &self.off).into_iter().next();
        let awaits = orders
            .iter()
            .filter(|order| order.kind == OrderKind::Await && refused.is_none());
        (self.awaited).extend(awaits.map(|order| (order.node.clone(), order.reason.clone())));
        refused.map_or(requeued.and(pointed), |why| Err(anyhow!(why)))
    }

    fn reserve(&mut self, canaries: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        self.canaries.reserve(canaries)
    }

    fn unreserve(&mut self, nodes: &[String]) -> Result<()> {
        nodes.iter().try_for_each(|node| canaries::unreserve(node))
    }

    fn canary_check(&self) -> fn(&str, &str) -> Result<()> {
        canaries::check
    }

    fn users(&self) -> Users {
        let mut users = Users::new();
        for job in &self.jobs {
            for node in &job.nodes {
                users.entry(node.clone()).or_default().push((
                    job.account.clone(),
                    f64::from(job.cpus) / job.nodes.len() as f64,
                ));
            }
        }
        users
    }

    fn update_topology(&mut self, config: &FleetConfig, machines: &[Machine]) -> Result<()> {
        let islands = config.topology.as_ref();
        islands.map_or(Ok(()), |islands| self.topology.keep(islands, machines))
    }
}
