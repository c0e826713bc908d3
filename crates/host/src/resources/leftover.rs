//! Resources that were applied earlier and are no longer desired, and how to remove them.

use anyhow::Result;

use super::{file, mount, packages, service, step, user};
use crate::apply::Applier;
use crate::apply::applied_state::AppliedState;
use crate::{Action, Change, Cost, Desired, Placement, Resource, Stage, Subject};

pub enum Leftover {
    Unit(String),
    /// A service that was running before the cluster, and must now read its files without ours.
    Preexisting(String),
    File(String, Placement),
    Mount(String),
    User(String),
    Group(String),
    Step(String),
    /// A step that jobs rely on, so undoing it drains the node.
    DrainingStep(String),
    Holds,
}

/// In the order in which they can be removed.
pub fn leftovers(applied: &AppliedState, desired: &Desired) -> Vec<Leftover> {
    let mut left = applied.clone();
    for resource in desired.iter() {
        match resource.replaces() {
            Some(Subject::User(old)) => drop(left.users.remove(&old)),
            Some(Subject::Group(old)) => drop(left.groups.remove(&old)),
            _ => {}
        }
        match resource {
            Resource::Enabled(units) => left.enabled.retain(|unit| !units.contains(unit)),
            Resource::File(file) => drop(left.files.remove(&file.path)),
            Resource::Mount(mount) => drop(left.mounts.remove(&mount.path)),
            Resource::User(user) => drop(left.users.remove(&user.name)),
            Resource::Group(group) => drop(left.groups.remove(&group.name)),
            Resource::Step(step) => drop(left.steps.remove(&step.name)),
            Resource::Packages(_) => (left.held, left.origin) = Default::default(),
            _ => {}
        }
    }
    let has_holds = !left.held.is_empty() || left.origin.is_some();
    let files = left.files.into_iter();
    let (borrowed, units): (Vec<_>, Vec<_>) = left
        .enabled
        .into_iter()
        .partition(|unit| left.borrowed.contains(unit));
    let step = |name| match applied.draining.contains(&name) {
        true => Leftover::DrainingStep(name),
        false => Leftover::Step(name),
    };
    // Backwards, so that Slurm's daemons stop before munge and MariaDB.
    (units.into_iter().rev().map(Leftover::Unit))
        .chain(left.steps.into_keys().map(step))
        .chain(files.map(|(path, file)| Leftover::File(path, file.placement)))
        .chain(borrowed.into_iter().map(Leftover::Preexisting))
        .chain(left.mounts.into_keys().rev().map(Leftover::Mount))
        .chain(left.users.into_iter().map(Leftover::User))
        .chain(left.groups.into_iter().map(Leftover::Group))
        .chain(has_holds.then_some(Leftover::Holds))
        .collect()
}

fn is_for_installs(path: &str) -> bool {
    path.starts_with("/etc/apt/") || path.starts_with("/etc/yum.repos.d/")
}

impl Leftover {
    /// Users, groups and mounts go first, to free their numbers and paths. The rest go last, when nothing reads them.
    pub fn stage(&self) -> Stage {
        match self {
            Leftover::User(_) | Leftover::Group(_) | Leftover::Mount(_) => Stage::Prerequisites,
            // Drains are lifted before the last stage.
            Leftover::DrainingStep(_) => Stage::Prerequisites,
            // A proxy or a repository that has gone must not fail the next install.
            Leftover::File(path, _) if is_for_installs(path) => Stage::Prerequisites,
            _ => Stage::Finish,
        }
    }

    pub fn change(&self) -> Change {
        let remove = |kind: fn(String) -> Subject, name: &str| {
            Change::new(Action::Remove, kind(name.into()))
        };
        match self {
            Leftover::Unit(name) => remove(Subject::Service, name),
            Leftover::Preexisting(name) => remove(Subject::ServiceSettings, name)
                .detail("the service predates slurmyard, and keeps running"),
            Leftover::File(path, _) => remove(Subject::File, path),
            Leftover::Mount(path) => remove(Subject::Mount, path)
                .cost(Cost::Drain)
                .detail("its data stays"),
            Leftover::User(name) => {
                remove(Subject::User, name).detail("its processes are ended; its home stays")
            }
            Leftover::Group(name) => remove(Subject::Group, name),
            Leftover::Step(name) => remove(Subject::Step, name),
            Leftover::DrainingStep(name) => remove(Subject::Step, name).cost(Cost::Drain),
            Leftover::Holds => Change::new(Action::Remove, Subject::PackageHolds),
        }
    }

    pub fn remove(&self, host: &mut Applier<'_>) -> Result<()> {
        match self {
            Leftover::Unit(name) => service::remove(host, name)?,
            Leftover::Preexisting(name) => service::release_preexisting(host, name)?,
            Leftover::File(path, placement) => file::remove(host, path, *placement)?,
            Leftover::Mount(path) => {
                mount::unmount(path)?;
                host.applied.mounts.remove(path);
                host.applied.mount_options.remove(path);
            }
            Leftover::User(name) => user::remove_user(host, name)?,
            Leftover::Group(name) => user::remove_group(host, name)?,
            Leftover::Step(name) | Leftover::DrainingStep(name) => step::remove(host, name)?,
            Leftover::Holds => packages::lift_holds(host)?,
        }
        Ok(())
    }
}
