//! The ledger as callers and Prometheus see it. Pure.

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
                    .filter(|it| it.nodeset == pool.name && is(it))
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
                starting: count(&|it| it.state == MachineState::Starting),
                ready: count(&|it| {
                    matches!(it.state, MachineState::Ready | MachineState::Outdated)
                }),
                leaving: count(&|it| it.state == MachineState::Leaving),
                busy: count(&|it| it.is_busy),
                leased: count(&|it| it.lease.is_some() && it.state != MachineState::Leaving),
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
            let slots = self.slots.iter().filter(|(_, it)| it.is_held() && is(it));
            let nodes = Vec::from_iter(slots.map(|(node, _)| node));
            (!nodes.is_empty()).then(|| format!("{:.200}", listed(nodes)))
        };
        let unfollowed = self.records.iter().filter(|it| {
            it.request.kind == RequestKind::Lease
                && !it.is_followed
                && now > it.request.since + UNFOLLOWED_SECONDS
        });
        let unfollowed = unfollowed.filter_map(|Record { request, .. }| {
            let (nodes, id) = (held(&|it| it.lease() == Some(&request.id))?, &request.id);
            Some(format!("nobody has asked after {id}, which leased {nodes}; `slurmyard grid return` deletes them"))
        });
        let broken = held(&|it| it.mark == Mark::Broken);
        let broken = broken
            .map(|nodes| format!("{nodes} is broken, and is kept while it is busy or on lease"));
        let unknown = held(&|it| it.holder == Holder::Unknown).map(|nodes| {
            format!("{nodes} was found with no record, and is kept until `slurmyard grid return` deletes it or a list of busy machines names it")
        });
        unfollowed.chain(broken).chain(unknown).collect()
    }
}

pub fn listed(mut nodes: Vec<&String>) -> String {
    nodes.sort_by_key(|it| (it.len(), *it));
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
            (Phase::Ready, Mark::Doomed) => MachineState::Outdated,
            (Phase::Ready, Mark::Broken) => MachineState::Broken,
        },
        address: slot.address.clone(),
        is_busy: slot.is_held(),
        lease: slot.lease().cloned(),
        reason: Some(slot.reason.clone()).filter(|it| !it.is_empty()),
    }
}

pub fn metrics(overview: &Overview, now: Time) -> Page {
    let mut page = Page::default();
    let mut of_nodesets = |name, help, value: &dyn Fn(&Nodeset) -> u64| {
        let sets = overview.nodesets.iter();
        page.add(
            name,
            help,
            sets.map(|it| (labels(&[("nodeset", &it.name)]), value(it) as f64)),
        );
    };
    of_nodesets("grid_wanted", "The count last asked for", &|it| {
        it.wanted as u64
    });
    of_nodesets("grid_starting", "Machines that are not ready yet", &|it| {
        it.starting as u64
    });
    of_nodesets("grid_ready", "Machines that are ready", &|it| {
        it.ready as u64
    });
    of_nodesets("grid_leaving", "Machines that are being deleted", &|it| {
        it.leaving as u64
    });
    of_nodesets("grid_busy", "Machines that must not be taken", &|it| {
        it.busy as u64
    });
    of_nodesets("grid_leased", "Machines on lease", &|it| it.leased as u64);
    of_nodesets("grid_blocked", "Whether no machine can be had now", &|it| {
        it.obstacle.is_some().into()
    });
    of_nodesets(
        "grid_failed_total",
        "Times that a machine could not be had",
        &|it| it.failed,
    );
    of_nodesets(
        "grid_lost_total",
        "Machines that went after they were ready",
        &|it| it.lost,
    );

    let is_recent = |it: &&Request| it.ended.is_none_or(|ended| now < ended + SHOWN.0);
    let recent = Vec::from_iter(
        overview
            .requests
            .iter()
            .rev()
            .filter(is_recent)
            .take(SHOWN.1),
    );
    let mut of_requests = |name, help, value: &dyn Fn(&Request) -> u64| {
        let sample = |it: &&Request| {
            let nodeset = it.nodeset.as_deref().unwrap_or_default();
            let pairs = [
                ("request", &*it.id),
                ("kind", &word(it.kind)),
                ("nodeset", nodeset),
            ];
            (labels(&pairs), value(it) as f64)
        };
        page.add(name, help, recent.iter().map(sample));
    };
    of_requests(
        "grid_request_machines",
        "How many a request is for",
        &|it| it.count as u64,
    );
    of_requests(
        "grid_request_done",
        "How many of those are ready, or returned",
        &|it| it.done as u64,
    );
    of_requests(
        "grid_request_failed",
        "Times that one of them failed",
        &|it| it.failed as u64,
    );
    of_requests("grid_request_running", "Whether it goes on", &|it| {
        (it.state == RequestState::Running).into()
    });
    of_requests("grid_request_seconds", "How long it has taken", &|it| {
        it.ended.unwrap_or(now).saturating_sub(it.since)
    });
    page
}
