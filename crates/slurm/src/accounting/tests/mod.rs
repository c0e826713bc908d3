//! Plans for small databases. The commands expected here are ones that Slurm 22.05 and 24.11 take.

mod closing;
mod fields;
mod reading;
mod removing;

use super::entity::{Entity, flatten};
use super::field::Field;
use super::*;

/// A database, and our record of it.
#[derive(Default, Clone)]
struct Site {
    observed: Observed,
    owned: Owned,
}

impl Site {
    /// A fresh database after a plan for `wanted` has run.
    fn with(wanted: &Wanted) -> Self {
        let mut site = Self::default();
        site.owned = site.plan(wanted).owned_after;
        site.write(wanted);
        site
    }

    /// Likewise, in a cluster that enforces no limits, and so can't close associations.
    fn deleting(wanted: &Wanted) -> Self {
        let mut site = Self::with(wanted);
        site.observed = site.observed.enforcing("associations");
        site
    }

    /// Puts `wanted` into the database without recording it.
    fn write(&mut self, wanted: &Wanted) {
        for (entity, settings) in flatten(wanted) {
            let shown = settings
                .into_iter()
                .map(|(field, value)| (field, field.shown(&value)));
            self.observed
                .entities
                .entry(entity)
                .or_default()
                .extend(shown);
        }
    }

    fn by_hand(&mut self, subject: &str, field: Field, value: &str) {
        self.observed
            .entities
            .entry(entity(subject))
            .or_default()
            .insert(field, value.to_owned());
    }

    fn plan(&self, wanted: &Wanted) -> Plan {
        plan("demo", wanted, &self.observed, &self.owned)
    }

    fn commands(&self, wanted: &Wanted) -> Vec<String> {
        let plan = self.plan(wanted);
        assert_eq!(plan.commands.is_empty(), plan.changes.is_empty());
        let short = |command: &Command| {
            format!("{}\n{}", command.argv.join(" "), command.stdin)
                .trim_end()
                .replace("sacctmgr --immediate ", "")
                .replace("Cluster=demo", "@")
        };
        plan.commands.iter().map(short).collect()
    }
}

const CLOSE: &str = "Fairshare=0 GrpWall=00:00:00 GrpJobs=0 GrpSubmitJobs=0";
const NOTHING: [&str; 0] = [];

fn entity(subject: &str) -> Entity {
    subject.to_owned().try_into().unwrap()
}

/// Accounts as `name` or `parent/name`, and users as `name:default,other`.
fn wanted(text: &str) -> Wanted {
    let mut wanted = Wanted::default();
    for word in text.split_whitespace() {
        if let Some((name, accounts)) = word.split_once(':') {
            let accounts = accounts.split(',').map(str::to_owned).collect();
            wanted.users.insert(
                name.to_owned(),
                User {
                    accounts,
                    ..User::default()
                },
            );
        } else {
            let mut path = word.rsplit('/').map(str::to_owned);
            let (name, parent) = (path.next().unwrap(), path.next());
            wanted.accounts.insert(
                name,
                Account {
                    parent,
                    ..Account::default()
                },
            );
        }
    }
    wanted
}

/// The account `lab`, with some settings.
fn lab(edit: impl FnOnce(&mut Association)) -> Wanted {
    let mut wanted = wanted("lab");
    edit(&mut wanted.accounts.get_mut("lab").unwrap().association);
    wanted
}
