//! Which of our unwanted entities can go, and why the others must stay.

use std::collections::{BTreeMap, BTreeSet};

use super::closing;
use super::entity::{Entities, Entity, named_qos};
use super::field::{Field, value};
use super::observed::Observed;
use super::owned::{Claim, Origin, Owned};

pub(super) struct Removals {
    /// What is closed or deleted.
    pub going: BTreeSet<Entity>,
    /// What had to stay, with reasons.
    pub kept: BTreeMap<Entity, String>,
}

/// Closes in `target` what we made and no longer want, or takes it out if it can't be closed.
pub(super) fn remove_unwanted(
    target: &mut Entities,
    wanted: &Entities,
    observed: &Observed,
    owned: &Owned,
    closed: &BTreeSet<Entity>,
) -> Removals {
    let dormant = || closed.iter().filter(|entity| !wanted.contains_key(entity));
    let mut kept = BTreeMap::new();
    let mut going = BTreeSet::new();
    for (entity, claim) in &owned.0 {
        if claim.origin == Origin::Adopted
            || wanted.contains_key(entity)
            || !target.contains_key(entity)
        {
            continue;
        }
        match own_reason_to_stay(entity, claim, observed).filter(|_| !closed.contains(entity)) {
            Some(reason) => drop(kept.insert(entity.clone(), reason)),
            None => drop(going.insert(entity.clone())),
        }
    }
    if !observed.can_close {
        going.extend(dormant().cloned());
        keep_last_accounts(target, observed, &mut going, &mut kept);
    }
    let is_dormant = |entity: &Entity| closed.contains(entity) && !wanted.contains_key(entity);

    // Whatever stays keeps what it needs, which may in turn keep more.
    let mut staying: Vec<Entity> = target
        .keys()
        .filter(|entity| !going.contains(entity) && !is_dormant(entity))
        .cloned()
        .collect();
    staying.extend(observed.partition_members.iter().cloned());
    while let Some(entity) = staying.pop() {
        for needed in needs(&entity, target) {
            if going.remove(&needed) {
                kept.insert(needed.clone(), format!("{entity} needs it"));
                staying.push(needed);
            }
        }
    }

    target.retain(|entity, settings| {
        if !going.contains(entity) {
            return true;
        }
        closing::close(entity, settings);
        observed.can_close && !matches!(entity, Entity::Qos(_))
    });
    move_default_accounts(target, observed, &going);
    Removals { going, kept }
}

fn own_reason_to_stay(entity: &Entity, claim: &Claim, observed: &Observed) -> Option<String> {
    if let Some(reason) = observed.anchors.get(entity) {
        return Some(reason.clone());
    }
    if observed.partition_members.contains(entity) {
        return Some("it has an association for a partition, made by hand".to_owned());
    }
    if matches!(entity, Entity::User(_)) && observed.in_other_clusters.contains(entity) {
        return Some("another cluster has it".to_owned());
    }
    let (field, _) = observed.entities.get(entity)?.iter().find(|(field, now)| {
        let ours = claim
            .expected(**field)
            .is_some_and(|ours| field.same(ours, now));
        field.is_limit() && !ours && *now != field.initial(entity)
    })?;
    Some(format!("its {} was set by hand", field.option()))
}

/// sacctmgr deletes a user along with their last association, so a user who stays keeps one.
fn keep_last_accounts(
    target: &Entities,
    observed: &Observed,
    going: &mut BTreeSet<Entity>,
    kept: &mut BTreeMap<Entity, String>,
) {
    let staying = target.keys().filter(|entity| !going.contains(entity));
    let mut with_account: BTreeSet<String> =
        first_accounts(staying.chain(&observed.partition_members))
            .into_keys()
            .map(str::to_owned)
            .collect();
    let mut leaving: Vec<Entity> = going
        .iter()
        .filter(|entity| matches!(entity, Entity::Member { .. }))
        .cloned()
        .collect();
    leaving.sort_by_key(|member| !is_default(member, target));
    for member in leaving {
        let user = Entity::User(member.name().to_owned());
        if !going.contains(&user)
            && !observed.in_other_clusters.contains(&user)
            && with_account.insert(member.name().to_owned())
        {
            going.remove(&member);
            kept.insert(member, format!("Slurm would delete {user} with it"));
        }
    }
}

/// Whether `member` is a user's association with their default account.
pub(super) fn is_default(member: &Entity, all: &Entities) -> bool {
    let Entity::Member { user, account } = member else {
        return false;
    };
    let user = all.get(&Entity::User(user.clone()));
    user.is_some_and(|user| value(user, Field::DefaultAccount) == account)
}

/// What can't be deleted without deleting or changing `entity`.
fn needs(entity: &Entity, all: &Entities) -> Vec<Entity> {
    let mut needs = Vec::from_iter(entity.parent(all));
    if let Entity::Member { user, .. } = entity {
        needs.push(Entity::User(user.clone()));
    }
    needs.extend(all.get(entity).into_iter().flat_map(named_qos));
    needs
}

/// Slurm refuses to remove a user's default account while they have another, and a closed one takes no job.
fn move_default_accounts(target: &mut Entities, observed: &Observed, going: &BTreeSet<Entity>) {
    let open = target
        .iter()
        .filter(|(_, settings)| !closing::is_closed(settings));
    let remaining = first_accounts(
        open.map(|(entity, _)| entity)
            .chain(&observed.partition_members),
    );
    let moves: Vec<(Entity, String)> = going
        .iter()
        .filter(|member| is_default(member, target))
        .filter_map(|member| {
            let account = remaining.get(member.name())?;
            Some((
                Entity::User(member.name().to_owned()),
                (*account).to_owned(),
            ))
        })
        .collect();
    for (user, account) in moves {
        target
            .entry(user)
            .or_default()
            .insert(Field::DefaultAccount, account);
    }
}

/// One account for each user who has any among `entities`.
fn first_accounts<'a>(entities: impl Iterator<Item = &'a Entity>) -> BTreeMap<&'a str, &'a str> {
    let mut accounts = BTreeMap::new();
    for entity in entities {
        if let Entity::Member { user, account } = entity {
            accounts.entry(user.as_str()).or_insert(account.as_str());
        }
    }
    accounts
}
