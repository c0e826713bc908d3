//! Tells each job's tenant from accounting and the cluster file, and never from a label.

use std::collections::BTreeMap;

use super::Tenants;

/// Who is in each group, and may carry each label.
const MEMBERS: [(&str, &str, &str); 4] = [
    ("labs", "physics", "u1 u2 u4"),
    ("labs", "chem", "u3 u4"),
    ("secure", "x", "u1 u3"),
    ("secure", "y", "u3 u4"),
];

pub struct Run {
    pub id: u32,
    pub partition: String,
    /// `None` if its user had no right to one.
    pub tenant: Option<String>,
    nodes: Vec<String>,
    start: u64,
    end: u64,
}

pub struct History(pub Vec<Run>);

/// A job that asks for a group or a label has that for its name.
fn tenant(partition: &str, user: &str, account: &str, name: &str) -> Option<String> {
    let is_asked = MEMBERS.iter().any(|(_, tenant, _)| *tenant == name);
    let fitting = MEMBERS.iter().filter(|(place, tenant, users)| {
        *place == partition && users.contains(user) && (!is_asked || *tenant == name)
    });
    match (partition, &Vec::from_iter(fitting)[..]) {
        ("open", _) => Some("open".into()),
        ("ci", _) => Some(format!("user {user}")),
        ("funded", _) => Some(format!("account {account}")),
        (_, [(_, tenant, _)]) => Some(format!("{partition} {tenant}")),
        _ => None,
    }
}

impl History {
    /// Of the jobs from this id on, once accounting has seen all of them end.
    pub fn read(cluster: &Tenants, first: u32) -> Self {
        let backlog = "sdiag | sed -n 's/^DBD Agent queue size: *//p'; sacct -anX -s R,PD -o jobid";
        crate::support::eventually("0", || cluster.root(backlog));
        let fields = "JobIDRaw,Partition,User,Account,JobName,NodeList,Start,End";
        let sacct = format!("SLURM_TIME_FORMAT=%s sacct -anXPD -S now-1day -o {fields}");
        let text = cluster.root(&sacct);
        let runs = text.lines().filter_map(|line| {
            let fields = <[&str; 8]>::try_from(Vec::from_iter(line.split('|')));
            let [id, partition, user, account, name, nodes, start, end] = fields.unwrap();
            // A job that was cancelled as it got its nodes never started.
            (nodes != "None assigned" && start != "None").then(|| Run {
                id: id.parse().unwrap(),
                partition: partition.into(),
                tenant: tenant(partition, user, account, name),
                nodes: slurm::hostlist::expand(nodes, 100).unwrap(),
                start: start.parse().unwrap(),
                end: end.parse().unwrap(),
            })
        });
        Self(runs.filter(|run| run.id >= first).collect())
    }

    /// Each pair of runs that were on one node at one time.
    pub fn together(&self) -> impl Iterator<Item = (&Run, &Run)> {
        let runs = self.0.iter().enumerate();
        let pairs = runs.flat_map(|(at, one)| self.0[..at].iter().map(move |other| (one, other)));
        pairs.filter(|(one, other)| {
            one.start < other.end
                && other.start < one.end
                && one.nodes.iter().any(|node| other.nodes.contains(node))
        })
    }

    pub fn overlaps(&self) -> Vec<String> {
        let posing = self.0.iter().filter(|run| run.tenant.is_none());
        let mixed = self
            .together()
            .filter(|(one, other)| one.tenant != other.tenant);
        let pair =
            |(a, b): (&Run, &Run)| format!("{} {:?} with {} {:?}", a.id, a.tenant, b.id, b.tenant);
        let posing = posing.map(|run| format!("{} had no tenant", run.id));
        mixed.map(pair).chain(posing).collect()
    }

    /// Of lines `JOB SEEN`, those in which a job saw a trace of another tenant's.
    pub fn foreign<'t>(&self, sightings: &'t str) -> Vec<&'t str> {
        let tenants = BTreeMap::from_iter(self.0.iter().map(|run| (run.id, &run.tenant)));
        let tenant = |id: &str| tenants.get(&id.parse().unwrap());
        let is_foreign = |line: &&str| {
            let (job, seen) = line.split_once(' ').unwrap();
            tenant(job) != tenant(seen)
        };
        sightings.lines().filter(is_foreign).collect()
    }
}
