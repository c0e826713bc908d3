//! Checks that the site's existing hosts are fit to be changed: owner, OS, SELinux, clock, disk and users. Pure.

use std::collections::HashMap;
use std::path::Path;

use host::{Facts, HostSnapshot};
use spec::{Cluster, Machine, Origin, Os};

/// munge refuses a message from five minutes away, and job times are wrong long before that.
const MOST_SKEW_SECONDS: f64 = 60.0;
/// For a first install of packages, and for any later change.
const ROOM_MIB: (u64, u64) = (1024, 100);

#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub machine: Machine<'a>,
    pub facts: &'a Facts,
    pub survey: &'a HostSnapshot,
}

/// By machine, all that is wrong with it. `id` is the cluster's.
pub fn faults<'a>(cluster: &Cluster, id: &str, all: &[Seen<'a>]) -> Vec<(&'a str, String)> {
    let by_name: HashMap<&str, &Seen<'_>> =
        all.iter().map(|seen| (seen.machine.name, seen)).collect();
    let Some(control) = by_name.get(cluster.control_host()) else {
        return Vec::new();
    };
    let (mut boots, mut faults) = (HashMap::new(), Vec::new());
    for seen in all {
        let name = seen.machine.name;
        let twin =
            Some(*boots.entry(&seen.survey.boot_id).or_insert(name)).filter(|first| *first != name);
        let found = [
            twin.map(|twin| format!("this is the same machine as {twin}: check its address")),
            owner(cluster, id, seen),
            system(cluster, seen, control),
            selinux(cluster, seen).filter(|_| cluster.has_slurm_on(&seen.machine)),
            clock(cluster, seen, control),
            disk(seen),
            slurm_user(seen, control).filter(|_| !seen.machine.is_standalone()),
            hidden_home(cluster, seen, &by_name).filter(|_| !seen.machine.is_standalone()),
        ];
        let found: Vec<String> = found.into_iter().flatten().collect();
        faults.extend((!found.is_empty()).then(|| (name, found.join("; "))));
    }
    faults
}

fn owner(cluster: &Cluster, id: &str, seen: &Seen<'_>) -> Option<String> {
    let owner = seen.survey.owner.as_ref()?;
    if owner.id != id {
        let which = if owner.cluster == cluster.name {
            "an earlier cluster named"
        } else {
            "the cluster"
        };
        return Some(format!(
            "the machine belongs to {which} {}, or holds its data: purge that with `down --purge`, or disown it by deleting {} there",
            owner.cluster,
            host::DATA_DIR
        ));
    }
    (owner.machine != seen.machine.name).then(|| {
        format!(
            "the machine is this cluster's {}: check its address",
            owner.machine
        )
    })
}

fn system(cluster: &Cluster, seen: &Seen<'_>, control: &Seen<'_>) -> Option<String> {
    let runs = &seen.facts.os;
    let wanted = seen
        .machine
        .os()
        .or(cluster.os)
        .or(Os::of_release(&control.facts.os));
    match (Os::of_release(runs), wanted) {
        (None, _) => Some(format!(
            "wrong OS: it runs {runs}, and not one of {}",
            Os::ALL.map(Os::name).join(", ")
        )),
        (Some(os), Some(wanted)) if os != wanted => Some(format!(
            "wrong OS: it runs {runs}, not {}; if that is intended, set `os` for this machine",
            wanted.name()
        )),
        _ => (!seen.survey.runs_systemd)
            .then(|| "the machine does not run systemd, which slurmyard needs".into()),
    }
}

fn selinux(cluster: &Cluster, seen: &Seen<'_>) -> Option<String> {
    (seen.survey.selinux_enforces && cluster.installation.selinux.is_none()).then(|| {
        "SELinux is enforcing, now or from the next boot, and its stock policy would lock users out of the nodes and of NFS homes: \
         in `[install]`, set `selinux = \"permissive\"` for `up` to switch it, or `selinux = \"enforcing\"` if you have a policy for Slurm"
            .into()
    })
}

fn clock(cluster: &Cluster, seen: &Seen<'_>, control: &Seen<'_>) -> Option<String> {
    let skew = seen.survey.clock - control.survey.clock;
    let way = if skew > 0.0 { "ahead of" } else { "behind" };
    (skew.abs() > MOST_SKEW_SECONDS && cluster.time.is_none()).then(|| {
        format!(
            "clock skew: the clock is {:.0} s {way} {}; set it, or add `[time]` to the cluster file",
            skew.abs(),
            control.machine.name
        )
    })
}

fn disk(seen: &Seen<'_>) -> Option<String> {
    let (folder, free) = &seen.survey.fullest;
    let is_new = match seen.machine.is_standalone() {
        true => seen.survey.owner.is_none(),
        false => seen.facts.slurm_version.is_none(),
    };
    let needed = if is_new { ROOM_MIB.0 } else { ROOM_MIB.1 };
    (*free < needed)
        .then(|| format!("the disk is full: {folder} has {free} MiB free, and needs {needed}"))
}

fn slurm_user(seen: &Seen<'_>, control: &Seen<'_>) -> Option<String> {
    let (own, wanted) = (seen.facts.slurm_uid?, roles::slurm_uid(control.facts));
    (own != wanted).then(|| {
        format!(
            "uid clash: the user slurm is {own} here, and {wanted} on {}: give that user the same uid on both",
            control.machine.name
        )
    })
}

/// A share that covers the operator's home covers the key that lets the operator in.
fn hidden_home(
    cluster: &Cluster,
    seen: &Seen<'_>,
    all: &HashMap<&str, &Seen<'_>>,
) -> Option<String> {
    let login = seen.survey.login.as_ref()?;
    let share = cluster
        .share_of(&login.home)
        .filter(|share| !seen.survey.mounts.contains(&share.path))?;
    let has_keys = |user: &spec::User| user.name == login.user && !user.ssh_keys.is_empty();
    let is_safe = match &share.origin {
        Origin::Served { server, directory } if Path::new(directory) == Path::new(&share.path) => {
            let there = all
                .get(server.as_str())
                .and_then(|server| server.survey.login.as_ref());
            there.is_some_and(|there| (&there.home, there.uid) == (&login.home, login.uid))
        }
        origin => *origin == Origin::Existing,
    };
    (!is_safe && !cluster.users.iter().any(has_keys)).then(|| {
        format!(
            "mounting {} would hide {}, and with it your SSH key: log in as a user whose home is elsewhere, or declare {} with `ssh_keys`",
            share.path, login.home, login.user
        )
    })
}

#[cfg(test)]
mod tests;
