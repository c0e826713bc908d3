//! What a change takes away, which the operator must agree to.

use std::collections::{BTreeMap, BTreeSet};

use host::{Action, Change, Subject};
use serde::Serialize;
use slurm::client::overrides::{Fate, Override, Target};
use spec::Cluster;

use crate::state::{ACCOUNTING_PLACE, Applied, Declared, State};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "Shown")]
pub struct Loss {
    pub kind: Kind,
    pub name: String,
    pub what: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Host,
    Nodeset,
    Share,
    Database,
    Account,
    Qos,
    User,
    Directory,
    Home,
    /// One that was made with `scontrol`.
    Setting,
    /// One of slurmctld's state files.
    File,
}

#[derive(Serialize)]
struct Shown {
    kind: Kind,
    subject: String,
    what: String,
}

impl From<Loss> for Shown {
    fn from(Loss { kind, name, what }: Loss) -> Self {
        let subject = format!("{} {name}", kind.noun());
        Self {
            kind,
            subject,
            what,
        }
    }
}

impl Kind {
    fn noun(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn of(self, name: &str, what: impl Into<String>) -> Loss {
        Loss {
            kind: self,
            name: name.into(),
            what: what.into(),
        }
    }
}

/// One line for all that share a kind and a fate.
pub fn lines<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    for Loss { kind, name, what } in losses {
        groups.entry((kind, what)).or_default().push(name);
    }
    let line = |((kind, what), names): ((&Kind, &String), Vec<&str>)| {
        let names = match kind {
            Kind::Host => slurm::hostlist::short_list(&names),
            _ => names.join(", "),
        };
        format!("{} {names}: {what}", kind.noun())
    };
    groups.into_iter().map(line).collect()
}

/// Goes by the state, so that it holds for a cluster that is down too.
pub fn of_edit<'a>(
    cluster: &Cluster,
    state: &State,
    next: &Applied,
    changes: impl IntoIterator<Item = &'a Change>,
    uses_existing_hosts: bool,
) -> Vec<Loss> {
    let old = &state.applied;
    let (mut losses, declared) = (BTreeSet::new(), Declared::applied(state));
    let staying = BTreeSet::from_iter(next.machines.iter().map(|machine| &machine.name));
    for machine in old
        .machines
        .iter()
        .filter(|machine| !staying.contains(&machine.name))
    {
        let what = match uses_existing_hosts {
            true => "leaves the cluster, and loses its services and logins",
            false => "is deleted, with all that its own root disk holds",
        };
        let is_gone = |set: &&String| !cluster.nodesets.iter().any(|nodeset| nodeset.name == **set);
        if machine.is_host() {
            losses.insert(Kind::Host.of(&machine.name, what));
        } else if let Some(nodeset) = machine.nodeset.as_ref().filter(is_gone) {
            losses.insert(Kind::Nodeset.of(nodeset, format!("each node {what}")));
        }
    }

    for (name, was) in &old.places {
        let kind = match name.as_str() {
            ACCOUNTING_PLACE => Kind::Database,
            _ => Kind::Share,
        };
        losses.extend(
            match next.places.get(name) {
                Some(place) if place == was => None,
                Some(place) => Some(format!(
                    "moves from {was} to {place}. Its data is not copied, and stays where it is"
                )),
                None => Some(format!("is no longer mounted. Its data stays in {was}")),
            }
            .map(|what| kind.of(name, what)),
        );
    }

    let mut users = BTreeSet::from_iter(declared.users.keys());
    for Change {
        action, subject, ..
    } in changes
    {
        match (action, subject) {
            (Action::Remove, Subject::User(name)) => drop(users.insert(name)),
            // The first release noted no place for a sandbox's shares.
            (Action::Remove | Action::Change, Subject::Mount(path))
                if old.declared.is_none() && !old.places.contains_key(path) =>
            {
                losses.insert(Kind::Share.of(path, "is no longer mounted. Its data stays"));
            }
            _ => {}
        }
    }
    for user in &cluster.users {
        users.remove(&user.name);
        if let Some(old) = declared
            .homes
            .get(&user.name)
            .filter(|old| **old != user.home)
        {
            let what = format!(
                "gets the home {}. The files in {old} are not copied, and stay there",
                user.home
            );
            losses.insert(Kind::Home.of(&user.name, what));
        }
        user.renamed_from.as_ref().map(|old| users.remove(old));
    }
    let mut settings = cluster.slurm.conf.iter();
    let enforced = settings.find(|setting| setting.key == "AccountingStorageEnforce");
    let usage = match enforced.is_none_or(|setting| slurm::accounting::can_close(&setting.value)) {
        true => "is kept",
        false => "is erased, since AccountingStorageEnforce lacks `limits`",
    };
    let what = format!(
        "can no longer log in or run jobs. The home and the uid are kept. Fair-share usage {usage}"
    );
    losses.extend(users.into_iter().map(|name| Kind::User.of(name, &what)));
    if declared.has_directory && cluster.directory.is_none() {
        losses.insert(Kind::Directory.of("users", &what));
    }
    let accounts =
        (declared.accounts.iter()).filter(|name| !cluster.accounting.accounts.contains_key(*name));
    let what = format!("takes no more jobs. Fair-share usage {usage}");
    losses.extend(accounts.map(|name| Kind::Account.of(name, &what)));
    let is_removed =
        |name: &&String| *name != "normal" && !cluster.accounting.qos.contains_key(*name);
    let what = "is deleted, with the usage that was counted against its limits";
    losses.extend(
        declared
            .qos
            .iter()
            .filter(is_removed)
            .map(|name| Kind::Qos.of(name, what)),
    );
    losses.into_iter().collect()
}

/// slurmctld saves within seconds of any change to a job or a node, and saves usage every five minutes. So the
/// previous save lacks no more than a power cut loses.
pub fn of_truncated(path: &str) -> Loss {
    let lost = match path.ends_with("/job_state") {
        true => {
            "Jobs that were submitted between the two saves are lost, and jobs that ended then may run again"
        }
        false => "What changed between the two saves is lost",
    };
    let what = format!(
        "is truncated, so slurmctld can't start. Slurm's previous save (`.old`) replaces it, and it is kept as `.damaged`. {lost}"
    );
    Kind::File.of(path, what)
}

/// Splits what was set with `scontrol` into what `up` sets again, and what it can't.
pub fn of_overrides(cluster: &Cluster, found: Vec<(Override, Fate)>) -> (Vec<Override>, Vec<Loss>) {
    const SHARING: [&str; 6] = [
        "Alternate",
        "Exclusive",
        "ExclusiveUser",
        "Nodes",
        "OverSubscribe",
        "PreemptMode",
    ];
    let is_isolated = cluster.isolated_partitions().next().is_some();
    let (mut kept, mut losses) = (Vec::new(), Vec::new());
    for (setting, fate) in found {
        let may_mix_tenants = is_isolated
            && (matches!(setting.target, Target::AddedPartition(_))
                || SHARING.contains(&&*setting.key));
        let why = match fate {
            Fate::Replaced => "this edit changes the same setting",
            Fate::NodeRemoved => "it names a node that leaves",
            Fate::Kept if may_mix_tenants => "it could let tenants share a node",
            Fate::Kept => {
                kept.push(setting);
                continue;
            }
        };
        let what = format!("was set with scontrol, and is dropped since {why}");
        losses.push(Kind::Setting.of(&setting.to_string(), what));
    }
    (kept, losses)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::up::plan::scenarios::{applied, cluster};

    const SITE: &str = "static = 2
        [nodesets.gpu]\nstatic = 1
        [hosts.ctl]\nroles = ['control']
        [hosts.login]\nroles = ['login']
        [shares.projects]\npath = '/projects'
        [accounts.idle]
        [qos.long]
        [users.a]\naccounts = ['lab']
        [users.b]\naccounts = ['lab']\n";

    fn lost(old: &str, new: &str) -> Vec<String> {
        let state = State {
            applied: applied(&cluster(SITE)),
            ..State::generate("c").unwrap()
        };
        assert!(SITE.contains(old));
        let next = cluster(&SITE.replace(old, new));
        let losses = of_edit(&next, &state, &applied(&next), [], false);
        losses
            .into_iter()
            .map(|loss| Shown::from(loss).subject)
            .collect()
    }

    #[test]
    fn each_kind_of_removal_is_a_loss_even_if_no_machine_can_be_asked() {
        assert_eq!(lost("[nodesets.gpu]\nstatic = 1", ""), ["nodeset gpu"]);
        assert_eq!(lost("[hosts.login]\nroles = ['login']", ""), ["host login"]);
        assert_eq!(lost("'/projects'", "'/project'"), ["share /projects"]);
        assert_eq!(lost("[qos.long]", ""), ["qos long"]);
        assert_eq!(
            lost("[users.b]", "[users.b]\nhome = '/projects/b'"),
            ["home b"]
        );
        assert_eq!(lost("[accounts.idle]", ""), ["account idle"]);
        assert_eq!(lost("[users.b]", "[users.other]"), ["user b"]);
        assert_eq!(lost("['lab']", "['physics']"), ["account lab"]);
    }

    #[test]
    fn growing_and_shrinking_lose_nothing() {
        assert_eq!(lost("static = 2", "static = 1"), [""; 0]);
        assert_eq!(lost("[users.b]", "[users.c]\n[users.b]"), [""; 0]);
    }

    #[test]
    fn an_override_that_could_mix_tenants_is_not_set_again() {
        let found = |key: &str| {
            let (key, value) = (key.into(), "NO".into());
            let target = Target::Partition("p".into());
            vec![(Override { target, key, value }, Fate::Kept)]
        };
        let isolated = cluster("static = 1\n[partitions.p]\nnodesets = ['cpu']\nisolate = 'user'");
        let counts = |cluster, key| {
            let (kept, lost) = of_overrides(cluster, found(key));
            (kept.len(), lost.len())
        };
        assert_eq!(counts(&isolated, "ExclusiveUser"), (0, 1));
        assert_eq!(counts(&isolated, "Hidden"), (1, 0));
        assert_eq!(counts(&cluster("static = 1"), "ExclusiveUser"), (1, 0));
    }
}
