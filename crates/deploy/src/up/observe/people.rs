//! Gives the file's users and groups the ids that the live cluster has for them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use host::command::Run;
use host::disk::Stored;
use host::session::Session;
use host::{Resource, Setup, parallel};
use proto::Platform;
use spec::{Cluster, Origin};

use super::inventory::Inventory;
use crate::hosts::Hosts;
use crate::state::{Home, Ids, IdsInUse};
use crate::up::observed::People;

/// Notes the ids in the inventory's state, which must be saved before any machine gets them.
pub fn assign_ids(cluster: &Cluster, hosts: &Hosts, inventory: &mut Inventory) -> Result<People> {
    let mut cluster = cluster.clone();
    let (mut renames, mut conflicts) = (Vec::new(), Vec::new());
    if let Some((state, control)) = inventory.state.as_mut().zip(inventory.control.as_ref()) {
        // The state may be an older backup's.
        if let Some(stored) = &inventory.stored {
            state.ids = stored.ids.over(&state.ids);
        }
        if state.ids.is_empty() {
            state.ids = last_applied(hosts.session(control)?)?;
        }
        let in_use = match state.ids.knows_all_of(&cluster) {
            true => IdsInUse::default(),
            false => gather(&cluster, &inventory.machines.platform, hosts)?,
        };
        (renames, conflicts) = state.ids.assign(&mut cluster, &in_use);
    }
    Ok(People {
        cluster,
        renames,
        conflicts,
    })
}

/// From each host that was reached, the controller's word counting first.
fn gather(cluster: &Cluster, platform: &Platform, hosts: &Hosts) -> Result<IdsInUse> {
    let homes = cluster.users.iter().map(|user| Path::new(&user.home));
    let parents = homes.filter_map(|home| home.parent()?.to_str());
    let parents: BTreeSet<&str> = parents.chain(["/home"]).collect();
    for share in parents.iter().filter_map(|parent| cluster.share_of(parent)) {
        if let Origin::Served { server, .. } = &share.origin
            && let Some(why) = hosts.trouble(server)
        {
            bail!(
                "can't give new users or groups their ids without seeing who owns the homes in {}: on {server}: {why}",
                share.path
            );
        }
    }
    let mut names = Vec::from_iter(cluster.hosts.iter().map(|host| host.name.as_str()));
    names.retain(|name| hosts.facts(name).is_some());
    names.sort_by_key(|name| *name != cluster.control_host());
    let listings = parallel::map(names, |name| -> Result<_> {
        let folders = folders(cluster, platform, name, &parents);
        let list = Run::new(["sh", "-c", include_str!("ids_in_use.sh"), "sh"]).args(folders.keys());
        let listing = (hosts.session(name)?.stdout(&list))
            .with_context(|| format!("can't list the homes on {name}"))?;
        Ok((listing, folders))
    });
    let mut in_use = IdsInUse::default();
    for listing in listings {
        let (listing, folders) = listing?;
        read(&mut in_use, &listing, &folders);
    }
    Ok(in_use)
}

fn read(in_use: &mut IdsInUse, listing: &str, folders: &BTreeMap<String, &str>) {
    let id = |text: &str| (text.parse().ok()).filter(|id| matches!(id, 1000..=59_999 | 65_536..));
    for record in listing.split_terminator('\0') {
        match record.splitn(4, ':').collect::<Vec<_>>()[..] {
            ["", uid, gid, path] => {
                let (folder, name) = path.rsplit_once('/').unwrap_or_default();
                if let (Some(parent), Some(uid), Ok(gid)) =
                    (folders.get(folder), id(uid), gid.parse())
                {
                    let path = format!("{parent}/{name}");
                    in_use
                        .homes
                        .entry(path.clone())
                        .or_insert(Home { path, uid, gid });
                }
            }
            [name, _, gid, _] => {
                if let Some(gid) = id(gid) {
                    in_use.accounts.entry(name.into()).or_insert(gid);
                }
            }
            _ => {}
        }
    }
}

/// By where a host has it, each folder of homes. A share's server has it even while it is not mounted.
fn folders<'p>(
    cluster: &Cluster,
    platform: &Platform,
    host: &str,
    parents: &BTreeSet<&'p str>,
) -> BTreeMap<String, &'p str> {
    let place = |parent: &str| {
        let Some(share) = cluster.share_of(parent) else {
            return Some(parent.to_owned());
        };
        let rest = parent.strip_prefix(&share.path)?;
        match (&platform.sandbox, &share.origin) {
            (Some(sandbox), _) => Some(format!("{}/{}{rest}", sandbox.shares_dir, share.name)),
            (_, Origin::Served { server, directory }) if server == host => {
                Some(format!("{directory}{rest}"))
            }
            _ => (host == cluster.control_host()).then(|| parent.to_owned()),
        }
    };
    (parents
        .iter()
        .filter_map(|parent| Some((place(parent)?, *parent))))
    .collect()
}

/// The first record of a cluster that has none: the users and groups that its controller was last given.
fn last_applied(control: &Session) -> Result<Ids> {
    let text = crate::hosts::read(control, host::SETUP)?;
    // If it is damaged, the accounts and the homes still show the ids.
    let Some(Ok(setup)) = text.map(|text| Setup::decode(text.as_bytes())) else {
        return Ok(Ids::default());
    };
    // A user follows their own group, and so takes its place.
    let holders = setup.desired.iter().filter_map(|resource| match resource {
        Resource::Group(group) => Some((group.gid, group.name.clone(), None)),
        Resource::User(user) => Some((user.uid, user.name.clone(), Some(user.home.clone()))),
        _ => None,
    });
    Ok(Ids::active(holders))
}
