//! Decides whether a change is an upgrade of Slurm, and refuses those that Slurm can't make.

use anyhow::{Result, bail, ensure};
use slurm::Version;
use spec::features::packages::SlurmOrigin;
use spec::{Cluster, Loaded, Os, Role};

use super::questions::Question;
use crate::state::State;
use crate::up::observed::Releases;
use slurm::hostlist::short_list;

#[derive(Debug, PartialEq)]
pub struct Upgrade {
    /// That of the queue and the accounts. It is `to` once only nodes are left.
    pub from: Version,
    pub to: Version,
    /// The controller and the accounting host both have the programs of `from`.
    pub is_unstarted: bool,
    /// The nodes that `up` reaches and that are on another release, but for those that are servers too.
    pub nodes: Vec<String>,
}

/// The hosts that are upgraded first: those of slurmdbd and slurmctld, and the file servers that they need.
pub fn servers(cluster: &Cluster) -> Vec<&str> {
    let roles = [Role::Accounting, Role::Control, Role::Storage];
    let hosts = cluster.hosts.iter();
    let serving = hosts.filter(|host| roles.iter().any(|role| host.roles.contains(role)));
    serving.map(|host| host.name.as_str()).collect()
}

/// `None` if every machine that matters has the release that the file asks for.
pub fn decide(
    loaded: &Loaded,
    state: Option<&State>,
    releases: Option<&Releases>,
) -> Result<Option<Upgrade>> {
    let Some((state, releases)) = state.zip(releases) else {
        return Ok(None);
    };
    let installed = |name: &str| releases.installed.get(name).copied();
    let upgrade = Upgrade::of(&loaded.cluster, state, releases.wanted, &installed)?;
    if let Some(upgrade) = upgrade.as_ref().filter(|upgrade| upgrade.moves_servers()) {
        // The nodes read the new configuration while they still have the old release.
        loaded.check_slurm_version(upgrade.from)?;
    }
    Ok(upgrade)
}

impl Upgrade {
    /// `installed` gives the release of each machine that answers and has one.
    fn of(
        cluster: &Cluster,
        state: &State,
        to: Version,
        installed: &dyn Fn(&str) -> Option<Version>,
    ) -> Result<Option<Self>> {
        if state.restoring.is_some() {
            refuse_unreadable(state.applied.release.unwrap_or(to), to)?;
            return Ok(None);
        }
        let moves_all = roles::packages::sets_release(cluster);
        let (control, accounting) = (cluster.control_host(), cluster.accounting_host());
        let from = state.applied.release.or(installed(control)).unwrap_or(to);
        // Either may have converted its data as soon as it had the packages.
        let newest = (installed(accounting).filter(|_| moves_all))
            .max(installed(control))
            .map_or(from, |release| release.max(from));
        if to < newest {
            let copy = state.safety_copy.as_ref();
            bail!(
                "Slurm can't go back from {newest} to {to}, which can't read the newer queue or accounting database; nothing was \
                 changed. Ask for {newest} again, or `slurmyard restore` a backup from the time of {to}{}",
                copy.map_or(String::new(), |path| format!(
                    ", such as {path} on {control}"
                ))
            );
        }
        if state.generation == 0 && state.applied.release.is_none() {
            ensure!(
                from == to || !state.is_adopting(),
                "{control} has Slurm {from}, and `[install]` asks for {to}; adopt the cluster as it is, then upgrade it"
            );
            return Ok(None);
        }
        refuse_jump(from, to)?;
        ensure!(
            from == to || moves_all || cluster.installation.origin == SlurmOrigin::Existing,
            "{control} has Slurm {to}, but the queue and accounting are of {from}, and the file asks for no upgrade. \
             Set `version = \"{to}\"` in `[install]`, or give a new {control} its earlier image back"
        );

        let (known, servers) = (state.applied.nodes(), servers(cluster));
        let mut nodes = Vec::from_iter(cluster.machines().map(|machine| machine.name));
        nodes.retain(|name| {
            known.contains_key(name) && installed(name).is_some_and(|release| release != to)
        });
        let is_cut_off =
            |name: &&str| installed(name).is_some_and(|release| release < to.oldest_peer());
        let cut_off = Vec::from_iter(nodes.iter().copied().filter(is_cut_off));
        ensure!(
            from == to || cut_off.is_empty(),
            "Slurm {to} works with nothing before {}, which {} has; bring that to {from} first",
            to.oldest_peer(),
            short_list(&cut_off)
        );
        nodes.retain(|name| moves_all && !servers.contains(name));
        Ok((from < to || !nodes.is_empty()).then(|| Self {
            from,
            to,
            is_unstarted: [control, accounting].map(installed) == [Some(from); 2],
            nodes: nodes.into_iter().map(String::from).collect(),
        }))
    }

    pub fn moves_servers(&self) -> bool {
        self.from < self.to
    }

    pub fn summary(&self) -> String {
        let Self { from, to, .. } = self;
        match self.moves_servers() {
            true => format!(
                "`up` upgrades Slurm from {from} to {to}: a backup, slurmdbd, slurmctld, then each node as its jobs end"
            ),
            false => format!(
                "`up` upgrades {} to Slurm {to} as each node's jobs end",
                short_list(&self.nodes)
            ),
        }
    }

    /// What the operator must agree to, while there is still a choice.
    pub fn question(&self, cluster: &Cluster, os: Os) -> Option<Question> {
        let Self { from, to, .. } = *self;
        let lacks_pmix = |release| roles::packages::lacks_pmix(cluster, os, release);
        let loses_pmix = lacks_pmix(to) && !lacks_pmix(from);
        (self.moves_servers() && self.is_unstarted).then_some(Question::Upgrade {
            from,
            to,
            loses_pmix,
        })
    }
}

fn refuse_unreadable(of_backup: Version, to: Version) -> Result<()> {
    ensure!(
        (to.oldest_peer()..=to).contains(&of_backup),
        "Slurm {to} can't read a backup of {of_backup}; nothing was changed. Ask for {of_backup} in `[install]`"
    );
    Ok(())
}

fn refuse_jump(from: Version, to: Version) -> Result<()> {
    let oldest = to.oldest_peer();
    let mut between = oldest;
    while between.oldest_peer() > from {
        between = between.oldest_peer();
    }
    ensure!(
        from >= oldest,
        "Slurm can't go from {from} to {to} in one step, since {to} reads nothing before {oldest}; nothing was \
         changed. Upgrade to {between} first"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Restoring;
    use crate::up::plan::scenarios::{applied, cluster};

    /// The releases of the data and of the file, and those that `ctl`, `db`, `n1` and `n2` have.
    fn judge(data: &str, wanted: &str, installed: [&str; 4], is_restore: bool) -> String {
        let cluster = cluster(&format!(
            "names = 'n[1-2]'\n[hosts.ctl]\nroles = ['control']\n[hosts.db]\nroles = ['accounting']\n\
             [install]\nversion = '{wanted}'"
        ));
        let mut state = State {
            applied: applied(&cluster),
            generation: 1,
            restoring: is_restore.then(Restoring::default),
            ..State::generate("c").unwrap()
        };
        state.applied.release = data.parse().ok();
        let has = |name: &str| {
            let mut all = ["ctl", "db", "n1", "n2"].into_iter().zip(installed);
            all.find(|(machine, _)| *machine == name)?.1.parse().ok()
        };
        match Upgrade::of(&cluster, &state, wanted.parse().unwrap(), &has) {
            Ok(None) => "none".into(),
            Ok(Some(Upgrade {
                from,
                is_unstarted,
                nodes,
                ..
            })) => format!("{from} {is_unstarted} {}", nodes.join(",")),
            Err(error) => error.to_string(),
        }
    }

    const OLD: &str = "24.11";
    const NEW: &str = "26.05";

    #[test]
    fn an_upgrade_goes_on_from_wherever_it_was_cut_short() {
        let steps = [
            ("", [OLD; 4]),
            (OLD, [OLD, NEW, OLD, OLD]),
            (OLD, [NEW, NEW, OLD, OLD]),
            (NEW, [NEW, NEW, NEW, OLD]),
            (NEW, [NEW; 4]),
        ];
        assert_eq!(
            steps.map(|(data, installed)| judge(data, NEW, installed, false)),
            [
                "24.11 true n1,n2",
                "24.11 false n1,n2",
                "24.11 false n1,n2",
                "26.05 true n2",
                "none"
            ]
        );
    }

    #[test]
    fn a_controllers_new_image_alone_starts_no_upgrade() {
        let cluster = cluster("names = 'n1'");
        let state = State {
            applied: applied(&cluster),
            ..State::generate("c").unwrap()
        };
        let new = NEW.parse().unwrap();
        let refusal = Upgrade::of(&cluster, &state, new, &|_| Some(new)).unwrap_err();
        assert!(
            refusal.to_string().contains("asks for no upgrade"),
            "{refusal}"
        );
    }

    #[test]
    fn a_jump_is_refused_for_the_data_and_for_a_node() {
        let jump = judge("22.05", OLD, ["22.05"; 4], false);
        assert!(jump.contains("from 22.05 to 24.11 in one step") && jump.ends_with("23.02 first"));
        assert!(judge("22.05", NEW, ["22.05"; 4], false).ends_with("23.02 first"));
        assert!(judge(OLD, NEW, [OLD, OLD, "23.11", OLD], false).contains("which n1 has"));
    }

    #[test]
    fn only_a_backup_leads_back_once_a_server_has_the_new_release() {
        assert_eq!(judge(OLD, OLD, [OLD; 4], false), "none");
        // Half-way, and with new roots that have the old release.
        for (data, installed) in [(OLD, [OLD, NEW, OLD, OLD]), (NEW, [OLD; 4])] {
            assert!(
                judge(data, OLD, installed, false).contains("can't go back from 26.05 to 24.11")
            );
        }
        assert_eq!(judge(OLD, OLD, [NEW; 4], true), "none");
        assert!(judge(NEW, OLD, [OLD; 4], true).contains("can't read a backup of 26.05"));
    }
}
