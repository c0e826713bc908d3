//! Renders the ledger for the demand API and for Prometheus. Does no I/O.

use std::collections::HashMap;

use fleet::{Pool, Time};
use proto::demand::{
    Machine, MachineState, Nodeset, Overview, Request, RequestKind, RequestState, Settings, word,
};
use proto::monitor::page::{Page, labels};

use super::ledger::{Holder, Ledger, Mark, Phase, Record, Slot};

/// After this long, a lease that nobody has asked after has most likely lost its caller.
const UNFOLLOWED_SECONDS: u64 = 900;
/// How long a request that has ended has metrics, and how many have.
const SHOWN: (u64, usize) = (600, 100);

impl Ledger {
    pub fn overview(
        &self,
        pools: &[Pool],
        settings: &Settings,
        obstacles: &HashMap<String, String>,
        now: Time,
    ) -> Overview {
        let mut machines =
            Vec::from_iter(self.slots.iter().map(|(node, slot)| machine(node, slot)));
        // Numbered names then fold into ranges.
        machines.sort_by(|a, b| (&a.nodeset, a.name.len()).cmp(&(&b.nodeset, b.name.len())));
        let nodeset = |pool: &Pool| {
            let count = |is: &dyn Fn(&Machine) -> bool| {
                machines
                    .iter()
                    .filter(|machine| machine.nodeset == pool.name && is(machine))
                    .count()
            };
            let tally = self.nodesets.get(&pool.name).cloned().unwrap_or_default();
            Nodeset {
                name: pool.name.clone(),
                nodes: slurm::hostlist::fold(&pool.nodes),
                r#static: pool.statics,
                burst: pool.nodes.len() - pool.statics,
                // Its machines run this very binary.
                architecture: std::env::consts::ARCH.into(),
                kind: settings
                    .nodesets
                    .get(&pool.name)
                    .cloned()
                    .unwrap_or_default(),
                price_per_hour: pool.price_per_hour,
                wanted: self.wanted(pool),
                starting: count(&|machine| machine.state == MachineState::Starting),
                ready: count(&|machine| {
                    matches!(machine.state, MachineState::Ready | MachineState::Outdated)
                }),
                leaving: count(&|machine| machine.state == MachineState::Leaving),
                busy: count(&|machine| machine.is_busy),
                leased: count(&|machine| {
                    machine.lease.is_some() && machine.state != MachineState::Leaving
                }),
                failed: tally.failed,
                lost: tally.lost,
                obstacle: obstacles.get(&pool.name).cloned(),
            }
        };
        Overview {
            nodesets: pools.iter().map(nodeset).collect(),
            requests: self.records.iter().map(summary).collect(),
            warnings: self.warnings(now),
            machines,
        }
    }

    fn warnings(&self, now: Time) -> Vec<String> {
        let held = |is: &dyn Fn(&Slot) -> bool| {
            let slots = self
                .slots
                .iter()
                .filter(|(_, slot)| slot.is_held() && is(slot));
            let nodes = Vec::from_iter(slots.map(|(node, _)| node));
            (!nodes.is_empty()).then(|| format!("{:.200}", listed(nodes)))
        };
        let unfollowed = self.records.iter().filter(|record| {
            record.request.kind == RequestKind::Lease
                && !record.is_followed
                && now > record.request.since + UNFOLLOWED_SECONDS
        });
        let unfollowed = unfollowed.filter_map(|Record { request, .. }| {
            let (nodes, id) = (held(&|slot| slot.lease() == Some(&request.id))?, &request.id);
            Some(format!("nobody has polled request {id}, which leased {nodes}; `slurmyard grid return` deletes them"))
        });
        let broken = held(&|slot| slot.mark == Mark::Broken);
        let broken = broken
            .map(|nodes| format!("{nodes} is broken, and is kept while it is busy or on lease"));
        let unknown = held(&|slot| slot.holder == Holder::Unknown).map(|nodes| {
            format!("{nodes} was found with no record, and is kept until `slurmyard grid return` deletes it or a list of busy machines names it")
        });
        unfollowed.chain(broken).chain(unknown).collect()
    }
}

pub fn listed(mut nodes: Vec<&String>) -> String {
    nodes.sort_by_key(|node| (node.len(), *node));
    slurm::hostlist::fold(&nodes)
}

fn summary(Record { request, .. }: &Record) -> Request {
    Request {
        id: request.id.clone(),
        nodeset: request.nodeset.clone(),
        errors: request.errors.clone(),
        setbacks: request.setbacks.clone(),
        waiting_for: request.waiting_for.clone(),
        machines: Default::default(),
        ..*request
    }
}

fn machine(node: &str, slot: &Slot) -> Machine {
    Machine {
        name: node.into(),
        nodeset: slot.nodeset.clone(),
        state: match (slot.phase, slot.mark) {
            (Phase::Leaving, _) => MachineState::Leaving,
            (Phase::Lost(_), _) => MachineState::Lost,
            (Phase::Starting, _) | (_, Mark::Drained | Mark::Down) => MachineState::Starting,
            (Phase::Ready, Mark::None) => MachineState::Ready,
            (Phase::Ready, Mark::ToReplace) => MachineState::Outdated,
            (Phase::Ready, Mark::Broken) => MachineState::Broken,
        },
        address: slot.address.clone(),
        is_busy: slot.is_held(),
        lease: slot.lease().cloned(),
        reason: Some(slot.reason.clone()).filter(|reason| !reason.is_empty()),
    }
}

pub fn metrics(overview: &Overview, now: Time) -> Page {
    let mut page = Page::default();
    let mut of_nodesets = |name, help, value: &dyn Fn(&Nodeset) -> u64| {
        let sets = overview.nodesets.iter();
        page.add(
            name,
            help,
            sets.map(|set| (labels(&[("nodeset", &set.name)]), value(set) as f64)),
        );
    };
    of_nodesets(
        "grid_wanted",
        "The nodeset's latest requested count",
        &|set| set.wanted as u64,
    );
    of_nodesets("grid_starting", "Machines that are not ready yet", &|set| {
        set.starting as u64
    });
    of_nodesets("grid_ready", "Machines that are ready", &|set| {
        set.ready as u64
    });
    of_nodesets("grid_leaving", "Machines that are being deleted", &|set| {
        set.leaving as u64
    });
    of_nodesets("grid_busy", "Machines in the latest busy list", &|set| {
        set.busy as u64
    });
    of_nodesets("grid_leased", "Machines on lease", &|set| set.leased as u64);
    of_nodesets(
        "grid_blocked",
        "Whether the nodeset can't get a machine now",
        &|set| set.obstacle.is_some().into(),
    );
    of_nodesets(
        "grid_failed_total",
        "Machines that could not be created",
        &|set| set.failed,
    );
    of_nodesets(
        "grid_lost_total",
        "Machines that were lost after they were ready",
        &|set| set.lost,
    );

    let is_recent = |request: &&Request| request.ended.is_none_or(|ended| now < ended + SHOWN.0);
    let recent = Vec::from_iter(
        overview
            .requests
            .iter()
            .rev()
            .filter(is_recent)
            .take(SHOWN.1),
    );
    let mut of_requests = |name, help, value: &dyn Fn(&Request) -> u64| {
        let sample = |request: &&Request| {
            let nodeset = request.nodeset.as_deref().unwrap_or_default();
            let pairs = [
                ("request", &*request.id),
                ("kind", &word(request.kind)),
                ("nodeset", nodeset),
            ];
            (labels(&pairs), value(request) as f64)
        };
        page.add(name, help, recent.iter().map(sample));
    };
    of_requests(
        "grid_request_machines",
        "Machines that the request is for",
        &|request| request.count as u64,
    );
    of_requests(
        "grid_request_done",
        "The request's machines that are ready or returned",
        &|request| request.done as u64,
    );
    of_requests(
        "grid_request_failed",
        "Failures of the request's machines",
        &|request| request.failed as u64,
    );
    of_requests(
        "grid_request_running",
        "Whether the request is in progress",
        &|request| (request.state == RequestState::Running).into(),
    );
    of_requests(
        "grid_request_seconds",
        "How long the request has taken",
        &|request| request.ended.unwrap_or(now).saturating_sub(request.since),
    );
    page
}
