//! Turns the collected evidence into findings, without I/O. A symptom is left out once a finding names the cause.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
};

use proto::daemon::Status;
use slurm::client::{Node, PartitionState};

use super::examine::{Examination, Outcome};
use super::report::{Finding, Link, Severity};
use crate::readiness::{self, TakenOutBy};
use crate::site_services::ServiceStatus;
use crate::state::{BadCopy, Damaged, WAYS_BACK};

/// In seconds. munge refuses a message from five minutes away, and job times are wrong long before that.
const SKEW: (f64, f64) = (3.0, 60.0);
const ROOM_MIB: (u64, u64) = (1024, readiness::FULL_DISK_MIB);
const RENEW_WITHIN: i64 = 30 * 24 * 60 * 60;

pub struct Evidence {
    /// The controller that answered.
    pub control: String,
    /// By host, the address to which the host's name should resolve.
    pub addresses: BTreeMap<String, Option<String>>,
    /// Digests of what the state has.
    pub munge_key: String,
    pub authority: String,
    pub is_unfinished: bool,
    /// A restore or a restart was cut short, so the queue may be wrong, or held still.
    pub is_queue_unsettled: bool,
    pub bad_copy: Option<BadCopy>,
    /// The machines that are the site's to start.
    pub borrowed: HashSet<String>,
    /// `nodes` lists the whole cluster, not a selection.
    pub has_all_nodes: bool,
    pub held_by_audit: Vec<String>,
    pub fleet: Outcome<Status>,
    pub nodes: Outcome<Vec<Node>>,
    pub partitions: Vec<PartitionState>,
    pub machines: Vec<MachineResult>,
}

pub struct MachineResult {
    pub name: String,
    pub reply: Outcome<Reply>,
}

pub struct Reply {
    /// By the operator's clock.
    pub sent: f64,
    pub received: f64,
    pub found: Examination,
}

impl Evidence {
    fn controller(&self) -> Option<&Reply> {
        let machine = self
            .machines
            .iter()
            .find(|machine| machine.name == self.control)?;
        machine.reply.as_ref().ok()
    }

    pub fn controller_answers(&self) -> bool {
        (self.controller()).is_some_and(|reply| reply.found.controller == Some(Ok(())))
    }

    /// Drops the results of the nodes whose machine was replaced, stopped or deleted since [`Self::fleet`] was read.
    pub fn forget_replaced(&mut self, now: &Status) {
        let Ok(before) = &self.fleet else { return };
        let machine = |status: &Status, node: &str| {
            let machine = status.nodes.get(node)?.machine.as_ref()?;
            Some((machine.id.clone(), machine.state))
        };
        self.machines.retain(|result| {
            let is_host = self.addresses.contains_key(&result.name);
            is_host
                || machine(before, &result.name)
                    .is_none_or(|old| machine(now, &result.name) == Some(old))
        });
    }

    pub fn examined(&self) -> Vec<String> {
        let examined = self.machines.iter().filter(|machine| machine.reply.is_ok());
        examined.map(|machine| machine.name.clone()).collect()
    }

    pub fn idle_nodes(&self) -> HashSet<&str> {
        let idle = self
            .nodes
            .iter()
            .flatten()
            .filter(|node| node.state.is_idle());
        idle.map(|node| node.name.as_str()).collect()
    }
}

impl Reply {
    /// The least and the most by which the machine's clock is ahead of the operator's.
    fn offset(&self) -> (f64, f64) {
        let (began, ended) = self.found.clock;
        (ended - self.received, began - self.sent)
    }
}

fn broken(link: Link, problem: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        link,
        severity: Severity::Broken,
        machines: Vec::new(),
        problem: problem.into(),
        fix: fix.into(),
    }
}

impl Finding {
    fn on(self, machine: &str) -> Self {
        let machines = vec![machine.into()];
        Self { machines, ..self }
    }

    fn only_if(self, is_broken: bool) -> Self {
        let severity = match is_broken {
            true => Severity::Broken,
            false => Severity::Warning,
        };
        Self { severity, ..self }
    }
}

pub fn lost_state(machine: &str, damaged: &Damaged) -> Finding {
    broken(Link::State, damaged.causes(), WAYS_BACK).on(machine)
}

pub fn lost_image(error: &providers::sandbox::ImageDeleted) -> Finding {
    let fix = "run `slurmyard down`, and then `slurmyard up`";
    broken(Link::Machine, error.cause(), fix).on(&error.machine)
}

pub fn unreachable(machine: &str, why: &str, is_borrowed: bool) -> Finding {
    let fix = match is_borrowed {
        true => "power the machine on or repair your SSH access, then run `slurmyard up`",
        false => {
            "run `slurmyard up`, which starts a stopped machine; the daemon replaces a cloud or burst node by itself"
        }
    };
    broken(
        Link::Machine,
        format!("the machine can't be examined: {why}"),
        fix,
    )
    .on(machine)
}

pub fn failed_job(error: &anyhow::Error) -> Finding {
    let fix =
        "see `slurmyard logs slurmd --on NODE`, and check the prolog if the cluster file has one";
    broken(Link::Slurm, format!("{error:#}"), fix)
}

pub fn diagnose(evidence: &Evidence) -> Vec<Finding> {
    let mut findings = Vec::new();
    for MachineResult { name, reply } in &evidence.machines {
        match reply {
            Ok(reply) => findings.extend(
                causes(evidence, reply)
                    .into_iter()
                    .map(|finding| finding.on(name)),
            ),
            Err(why) => findings.push(unreachable(name, why, evidence.borrowed.contains(name))),
        }
    }
    for symptoms in [refused_credentials, silent_daemons, fleet, nodes] {
        let found = symptoms(evidence, &KnownFaults::of(&findings));
        findings.extend(found);
    }
    let are_all_closed = readiness::are_all_closed(&evidence.partitions);
    findings.extend(
        readiness::closed(&evidence.partitions)
            .map(|partition| closed(partition).only_if(are_all_closed)),
    );
    if !evidence.held_by_audit.is_empty() {
        let ids = crate::job_ids::few(&evidence.held_by_audit);
        let problem =
            format!("the tenant audit holds job {ids}, which was queued under another `isolate`");
        findings.push(broken(
            Link::Slurm,
            problem,
            "cancel each job with `scancel`, and submit it again",
        ));
    }
    if let Some(copy) = &evidence.bad_copy {
        let fix = "run `slurmyard up`, which rewrites the file from the other copy";
        findings.push(broken(Link::State, copy.to_string(), fix).on(&evidence.control));
    }
    if evidence.is_unfinished {
        let problem = match evidence.is_queue_unsettled {
            true => "the last `up` or `restore` has not finished",
            false => "the last `up` has not finished",
        };
        findings.push(
            broken(Link::Service, problem, "run `slurmyard up`")
                .only_if(evidence.is_queue_unsettled),
        );
    }
    grouped(findings)
}

/// What is wrong on one machine, whatever is wrong elsewhere.
fn causes(evidence: &Evidence, reply: &Reply) -> Vec<Finding> {
    let found = &reply.found;
    let mut causes = Vec::from_iter(disk(found).into_iter().chain(clock(evidence, reply)));
    if found.is_blank {
        let problem = "the machine is running, but has not been set up";
        causes.push(broken(Link::Machine, problem, "run `slurmyard up`"));
        return causes;
    }
    if found.has_edited_conf && !evidence.is_unfinished {
        let problem = "/etc/slurm/slurm.conf was edited by hand, so the cluster file's policies may not be in force";
        let fix =
            "move any edit that you want to keep into the cluster file, then run `slurmyard up`";
        causes.push(broken(Link::State, problem, fix));
    }
    causes.extend(found.unreadable.iter().map(|problem| {
        broken(
            Link::State,
            problem,
            "run `slurmyard up`, which writes the file again",
        )
    }));
    causes.extend(found.problems.iter().map(|(service, problem)| {
        let fix = format!("see `slurmyard logs {service} --on MACHINE`");
        broken(Link::Service, problem, fix)
    }));
    if found.stuck_mails > 0 {
        let problem = format!(
            "the mail relay has not taken {} job mail(s)",
            found.stuck_mails
        );
        let fix = "see why with `slurmyard exec --on MACHINE -- journalctl -t msmtp`";
        causes.push(broken(Link::Service, problem, fix).only_if(false));
    }
    if found.has_damaged_ledger {
        let problem = format!("{}/ledger.json is damaged or missing", host::DATA_DIR);
        causes.push(
            broken(
                Link::State,
                problem,
                "run `slurmyard up`, which rebuilds the file",
            )
            .only_if(false),
        );
    }
    causes.extend(names(evidence, found));
    causes.extend(certificates(evidence, found));
    if (found.munge_key.as_ref()).is_some_and(|digest| *digest != evidence.munge_key) {
        let problem = "the munge key is missing, or is not the cluster's";
        causes.push(broken(Link::Munge, problem, "run `slurmyard up`"));
    }
    causes.extend(found.shares.iter().filter_map(|(path, outcome)| {
        let why = outcome.as_ref().err()?;
        let problem = format!("the share {path} {why}");
        let fix = match why.as_str() {
            super::examine::FULL => "make room",
            _ => "check the file server, then run `slurmyard up`",
        };
        Some(broken(Link::Share, problem, fix))
    }));
    let stopped = found.services.iter();
    let stopped = stopped.filter(|(_, state)| !["active", "reloading"].contains(&state.as_str()));
    causes.extend(stopped.map(|(service, state)| {
        let link = match service.as_str() {
            "munge" => Link::Munge,
            "mariadb" | "slurmdbd" => Link::Database,
            _ => Link::Service,
        };
        let or_restore = match service.as_str() {
            "mariadb" | "slurmctld" => "; if its files are damaged, `slurmyard restore` a backup",
            _ => "",
        };
        let fix = format!(
            "see why with `slurmyard logs {service} --on MACHINE`, then run `slurmyard up`{or_restore}"
        );
        broken(link, format!("{service} is {state}"), fix)
    }));
    causes.extend(found.site_services.iter().filter_map(failed_check));
    causes
}

/// A site's unit that has stopped has no reason, and is found as any other stopped service is.
fn failed_check(service: &ServiceStatus) -> Option<Finding> {
    let (name, why) = (&service.name, service.reason.as_ref()?);
    let (problem, fix) = match &service.unit {
        Some(unit) => (
            format!("{unit} runs, but fails its check: {why}"),
            format!(
                "see why with `slurmyard logs {unit} --on MACHINE`, or try `slurmyard exec --on MACHINE -- systemctl restart {unit}`"
            ),
        ),
        None => (
            format!("the service {name} can't be checked: {why}"),
            "run `slurmyard up`".into(),
        ),
    };
    Some(broken(Link::Service, problem, fix))
}

fn disk(found: &Examination) -> Option<Finding> {
    let (folder, free) = &found.fullest;
    let problem = format!("{folder} has {free} MiB free");
    (*free < ROOM_MIB.0)
        .then(|| broken(Link::Disk, problem, "make room").only_if(*free < ROOM_MIB.1))
}

fn clock(evidence: &Evidence, reply: &Reply) -> Option<Finding> {
    // Only what a slow answer can't explain.
    let (own, theirs) = (reply.offset(), evidence.controller()?.offset());
    let (skew, way) = match (own.0 - theirs.1, theirs.0 - own.1) {
        (ahead, _) if ahead > SKEW.0 => (ahead, "ahead of"),
        (_, behind) if behind > SKEW.0 => (behind, "behind"),
        _ => return None,
    };
    let problem = format!("the clock is {skew:.0} s {way} {}'s", evidence.control);
    let fix = "set the clock, or add `[time]` to the cluster file to keep the clocks in sync";
    Some(broken(Link::Clock, problem, fix).only_if(skew > SKEW.1))
}

fn names<'a>(evidence: &'a Evidence, found: &'a Examination) -> impl Iterator<Item = Finding> {
    found.names.iter().filter_map(|(name, found)| {
        // Where the file gives a name and no address, that name is the site's to resolve.
        let wanted = evidence.addresses.get(name)?.as_ref()?;
        wanted.parse::<IpAddr>().ok()?;
        let is_itself = |address: &String| address.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let problem = match found.first() {
            _ if found.contains(wanted) || found.iter().any(is_itself) => return None,
            Some(other) => format!("the name {name} resolves to {other}, not {wanted}"),
            None => format!("the name {name} has no address"),
        };
        let fix = "run `slurmyard up`, which repairs slurmyard's part of /etc/hosts; if that does not help, check the rest of that file and /etc/nsswitch.conf";
        Some(broken(Link::Dns, problem, fix))
    })
}

fn certificates(evidence: &Evidence, found: &Examination) -> Vec<Finding> {
    let mend = "run `slurmyard up`";
    let renew =
        "if the cluster file supplies the certificate, renew it there; then run `slurmyard up`";
    if (found.authority.as_ref()).is_some_and(|digest| *digest != evidence.authority) {
        let problem = format!(
            "{} is not the cluster's CA certificate",
            proto::CA_CERTIFICATE
        );
        return vec![broken(Link::Certificate, problem, mend)];
    }
    let now = found.clock.0 as i64;
    let day = |seconds| {
        let time = jiff::Timestamp::from_second(seconds).unwrap_or_default();
        time.strftime("%F").to_string()
    };
    let fault = |(path, validity): (&String, &Option<(i64, i64)>)| {
        let (problem, fix, is_broken) = match *validity {
            None => ("holds no certificate".into(), mend, true),
            Some((_, until)) if until < now => (format!("expired on {}", day(until)), renew, true),
            Some((from, _)) if from > now => {
                (format!("is not valid until {}", day(from)), renew, true)
            }
            Some((_, until)) if until < now + RENEW_WITHIN => {
                (format!("expires on {}", day(until)), renew, false)
            }
            Some(_) => return None,
        };
        Some(broken(Link::Certificate, format!("{path} {problem}"), fix).only_if(is_broken))
    };
    found.certificates.iter().filter_map(fault).collect()
}

/// The broken links found so far, by machine, and the set of those machines.
struct KnownFaults<'a>(HashSet<(&'a str, Link)>, HashSet<&'a str>);

impl<'a> KnownFaults<'a> {
    fn of(findings: &'a [Finding]) -> Self {
        let broken = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Broken);
        let links: HashSet<_> = broken
            .flat_map(|finding| {
                finding
                    .machines
                    .iter()
                    .map(|name| (name.as_str(), finding.link))
            })
            .collect();
        let machines = links.iter().map(|(name, _)| *name).collect();
        Self(links, machines)
    }

    fn on(&self, machine: &str, links: &[Link]) -> bool {
        links.iter().any(|link| self.0.contains(&(machine, *link)))
    }

    fn anywhere(&self, link: Link) -> bool {
        self.0.iter().any(|(_, broken)| *broken == link)
    }

    fn anything_on(&self, machine: &str) -> bool {
        self.1.contains(machine)
    }
}

fn examinations(evidence: &Evidence) -> impl Iterator<Item = (&str, &Examination)> {
    let machines = evidence.machines.iter();
    machines
        .filter_map(|machine| Some((machine.name.as_str(), &machine.reply.as_ref().ok()?.found)))
}

fn refused_credentials(evidence: &Evidence, known: &KnownFaults<'_>) -> Vec<Finding> {
    let is_explained = |name: &str| {
        known.on(name, &[Link::Machine, Link::Munge, Link::Clock])
            || known.on(&evidence.control, &[Link::Munge])
    };
    let refusal = |(name, found): (&str, &Examination)| {
        let why = found.credential.as_ref()?.as_ref().err()?;
        let problem = format!(
            "munge rejects the credentials of {}: {why}",
            evidence.control
        );
        let fix = "munge still runs with an earlier key on this machine or on the controller: run `systemctl restart munge` on both";
        (!is_explained(name)).then(|| broken(Link::Munge, problem, fix).on(name))
    };
    examinations(evidence).filter_map(refusal).collect()
}

fn silent_daemons(evidence: &Evidence, known: &KnownFaults<'_>) -> Vec<Finding> {
    const PREREQUISITES: [Link; 4] = [Link::Machine, Link::Clock, Link::Dns, Link::Munge];
    let (mut findings, control) = (Vec::new(), evidence.control.as_str());
    let failure = |outcome: &Option<Outcome>| outcome.clone().and_then(Result::err);
    // Slurm's commands fail on a slurm.conf that they can't parse, whatever the daemons do.
    let found = evidence.controller().map(|reply| &reply.found);
    let Some(found) = found.filter(|found| !found.has_edited_conf || evidence.is_unfinished) else {
        return findings;
    };
    if !known.anywhere(Link::Database) {
        let mut hosts = evidence.addresses.keys();
        let is_explained = hosts.any(|host| known.on(host, &PREREQUISITES));
        let silence = match (failure(&found.database), failure(&found.accounting)) {
            (Some(why), _) => Some((
                format!("the database refuses the controller's login: {why}"),
                "mariadb",
            )),
            (_, Some(why)) if !is_explained => {
                Some((format!("slurmdbd does not answer: {why}"), "slurmdbd"))
            }
            _ => None,
        };
        findings.extend(silence.map(|(problem, service)| {
            let fix = format!(
                "see `slurmyard logs {service}`; `slurmyard up` restores the database's password and settings, and \
                 `slurmyard restore` a damaged database"
            );
            broken(Link::Database, problem, fix).on(control)
        }));
    }
    if let Some(why) = failure(&found.controller) {
        let is_stopped = (found.services.get("slurmctld")).is_some_and(|state| state != "active");
        if !is_stopped && !known.on(control, &PREREQUISITES) {
            let problem = format!("slurmctld runs, but does not answer: {why}");
            let fix = "see `slurmyard logs slurmctld`; restarting it loses no job";
            findings.push(broken(Link::Slurm, problem, fix).on(control));
        }
        return findings;
    }
    for (name, found) in examinations(evidence) {
        let is_explained = known.on(name, &PREREQUISITES)
            || known.on(name, &[Link::Service])
            || known.on(control, &[Link::Munge]);
        let Some(why) = failure(&found.controller).filter(|_| !is_explained) else {
            continue;
        };
        // A node gets its slurm.conf from slurmctld only as slurmd registers.
        let finding = if why.contains("configuration source") || why.contains("configuration file")
        {
            let fix = "if the node has just started, run `slurmyard doctor` again; else see `slurmyard logs slurmd --on MACHINE`";
            broken(
                Link::Slurm,
                "Slurm's commands have no usable slurm.conf",
                fix,
            )
        } else {
            let problem = format!("the machine can't reach slurmctld, which answers on {control}");
            broken(
                Link::Network,
                problem,
                "check the route and the firewalls between this machine and the controller",
            )
        };
        findings.push(finding.on(name));
    }
    findings
}

fn fleet(evidence: &Evidence, known: &KnownFaults<'_>) -> Vec<Finding> {
    if known.anything_on(&evidence.control) {
        return Vec::new();
    }
    let fix = "see `slurmyard logs slurmyard-daemon`";
    let status = match &evidence.fleet {
        Ok(status) => status,
        Err(why) => return vec![broken(Link::Fleet, why, fix).on(&evidence.control)],
    };
    let problems = status.problems.iter();
    let set_aside = status.damaged_files.iter().map(|path| {
        let problem = format!("the daemon found a damaged file, rebuilt it, and kept it as {path}");
        let fix =
            format!("once you no longer need the damaged file, run `slurmyard exec --on MACHINE -- rm {path}`");
        broken(Link::State, problem, fix)
            .only_if(false)
            .on(&evidence.control)
    });
    let errors = status.nodes.iter().filter_map(|(node, report)| {
        let error = report.error.as_ref().filter(|_| !known.anything_on(node))?;
        Some(broken(Link::Fleet, error, "see `slurmyard explain MACHINE`").on(node))
    });
    (problems
        .map(|problem| broken(Link::Fleet, problem, fix))
        .chain(set_aside)
        .chain(errors))
    .collect()
}

fn nodes(evidence: &Evidence, known: &KnownFaults<'_>) -> Vec<Finding> {
    if known.on(&evidence.control, &[Link::Munge]) {
        return Vec::new();
    }
    let nodes = match &evidence.nodes {
        Ok(nodes) => nodes,
        Err(why) => {
            let fix = "see `slurmyard logs slurmctld`";
            return vec![broken(Link::Slurm, why, fix).on(&evidence.control)];
        }
    };
    let unexplained = nodes.iter().filter(|node| !known.anything_on(&node.name));
    let is_stopped = evidence.has_all_nodes && readiness::has_no_node_in_service(nodes);
    let fault = |node: &Node| {
        let reason = node.reason.as_deref().unwrap_or("no reason given");
        let problem = format!("the node's state in Slurm is {}: {reason}", node.state);
        let is_broken = is_stopped || readiness::is_broken(node);
        let resume = "`slurmyard exec -- scontrol update NodeName=MACHINE State=RESUME`";
        let fix = match readiness::taken_out_by(node) {
            Some(TakenOutBy::Up) => "run `slurmyard up`".into(),
            Some(TakenOutBy::Audit) => {
                format!("once `slurmyard tenants` shows one tenant or none there, {resume}")
            }
            Some(TakenOutBy::Rollout) => {
                format!("retry with `slurmyard rollout resume`, or skip the node's update with {resume}")
            }
            Some(TakenOutBy::Slurm) => {
                format!("see why with `slurmyard logs slurmd --on MACHINE`, then {resume}")
            }
            Some(TakenOutBy::Administrator) if !node.state.is_down() => {
                format!("{resume}, unless that state is intended")
            }
            None if readiness::is_in_maintenance(node) => {
                "wait for the end of the window that `slurmyard maintenance list` shows, or end it with `slurmyard maintenance remove`".into()
            }
            _ => "see `slurmyard explain MACHINE`".into(),
        };
        (is_broken || node.state.is_drained()).then(|| {
            broken(Link::Slurm, problem, fix)
                .only_if(is_broken)
                .on(&node.name)
        })
    };
    unexplained.filter_map(fault).collect()
}

fn closed(PartitionState { name, state }: &PartitionState) -> Finding {
    let problem = format!("the partition {name} is {state}");
    let fix = format!(
        "`slurmyard exec -- scontrol update PartitionName={name} State=UP`, unless that state is intended"
    );
    broken(Link::Slurm, problem, fix)
}

/// Machines with the same fault are named together, and the fix names the first.
fn grouped(findings: Vec<Finding>) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Finding>::new();
    for mut finding in findings {
        if let Some(machine) = finding.machines.first() {
            finding.fix = finding.fix.replace("MACHINE", machine);
        }
        groups
            .entry((finding.severity, finding.link, finding.problem.clone()))
            .and_modify(|group| group.machines.extend(finding.machines.clone()))
            .or_insert(finding);
    }
    groups.into_values().collect()
}

#[cfg(test)]
mod tests;
