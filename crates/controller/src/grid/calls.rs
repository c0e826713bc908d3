//! Applies each call of the demand API to the ledger. A refused call changes nothing. Does no I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use fleet::{Pool, Time};
use proto::demand::{
    Call, Demand, Item, ItemResult, Lease, Refusal, Request, RequestKind, RequestState, Return,
    short_name,
};

use super::ledger::{Holder, Ledger, Phase};

const LONGEST_KEY: usize = 200;

type Answer = Result<Request, Refusal>;
type Key = Option<(String, String)>;

fn pool<'p>(pools: &'p [Pool], name: &str) -> Result<&'p Pool, Refusal> {
    pools.iter().find(|pool| pool.name == name).ok_or_else(|| {
        let all = Vec::from_iter(pools.iter().map(|pool| &*pool.name)).join(", ");
        Refusal::new(
            404,
            format!("there is no nodeset {:?}, only {all:.400}", cut(name)),
        )
    })
}

fn cut(text: &str) -> String {
    format!("{text:.80}")
}

fn by_short_name<'n>(nodes: impl Iterator<Item = &'n String>) -> HashMap<String, &'n String> {
    nodes.map(|node| (short_name(node), node)).collect()
}

fn keyed(key: Option<&String>, asked: impl serde::Serialize) -> Result<Key, Refusal> {
    if key.is_some_and(|key| key.is_empty() || key.len() > LONGEST_KEY) {
        let why = format!("`key` must have from 1 to {LONGEST_KEY} bytes");
        return Err(Refusal::new(400, why));
    }
    let digest = || host::disk::digest(&serde_json::to_vec(&asked).unwrap_or_default());
    Ok(key.map(|key| (key.clone(), digest())))
}

impl Ledger {
    pub fn take(&mut self, call: &Call, pools: &[Pool], now: Time) -> Answer {
        match call {
            Call::Scale(name, demand) => self.scale(pool(pools, name)?, demand, now),
            Call::Lease(name, lease) => self.lease(pool(pools, name)?, lease, now),
            Call::Return(returned) => self.take_back(pools, returned, now),
            Call::Follow(id) | Call::Show(id) => {
                let unknown = || Refusal::new(404, format!("there is no request {:?}", cut(id)));
                let record = self.record(id).ok_or_else(unknown)?;
                record.is_followed |= matches!(call, Call::Follow(_));
                Ok(record.request.clone())
            }
            Call::Forget => {
                self.forget_demand(now);
                Ok(Request::default())
            }
        }
    }

    fn scale(&mut self, pool: &Pool, demand: &Demand, now: Time) -> Answer {
        let (name, most) = (&pool.name, pool.nodes.len());
        if demand.count > most {
            let why = format!(
                "`count` is {}, but {name} may have only {most} machines; raise its `burst`",
                demand.count
            );
            return Err(Refusal::new(400, why));
        }
        if let Some(busy) = &demand.busy {
            self.mark_busy(pool, busy)?;
        }
        let count = demand.count.max(pool.statics);
        self.tally(name).wanted = demand.count;
        // Now, since the next call may say that others are busy.
        self.trim(pool);
        let done = self.ready(name);
        let still_holds = |request: &Request| match request.state {
            RequestState::Complete => done == count,
            other => other == RequestState::Running,
        };
        match self.scaling(name) {
            Some(last) if last.request.count == count && still_holds(&last.request) => {
                return Ok(last.request.clone());
            }
            Some(last) if last.is_running() => last.end(RequestState::Superseded, now),
            _ => {}
        }
        let request = Request {
            kind: RequestKind::Scale,
            nodeset: Some(name.clone()),
            done,
            since: now,
            count,
            ..Request::default()
        };
        Ok(self.open(request, None))
    }

    /// A name that is misspelt would leave a busy machine open to be taken.
    fn mark_busy(&mut self, pool: &Pool, names: &[String]) -> Result<(), Refusal> {
        let own = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.nodeset == pool.name);
        let known = by_short_name(pool.nodes.iter().chain(own.map(|(node, _)| node)));
        let mut busy = HashSet::new();
        for (place, name) in names.iter().enumerate() {
            let node = known.get(&short_name(name)).ok_or_else(|| {
                let why = format!(
                    "`busy[{place}]`: {:?} is not a machine of {}",
                    cut(name),
                    pool.name
                );
                Refusal::new(400, why)
            })?;
            busy.insert((*node).clone());
        }
        for (node, slot) in &mut self.slots {
            if slot.nodeset == pool.name && slot.is_live() && slot.lease().is_none() {
                slot.is_busy = busy.contains(node);
                // One that it does not name may be another caller's.
                if slot.holder == Holder::Unknown && slot.is_busy {
                    slot.holder = Holder::Count;
                }
            }
        }
        Ok(())
    }

    /// Lets go of those beyond the count: those to be replaced first, then those that are not ready, and none that is busy.
    pub fn trim(&mut self, pool: &Pool) {
        let counted = || {
            let slots = self.slots.iter();
            slots.filter(|(_, slot)| {
                slot.nodeset == pool.name && slot.holder == Holder::Count && slot.is_live()
            })
        };
        let surplus = counted()
            .count()
            .saturating_sub(self.wanted(pool) - pool.statics);
        if surplus == 0 {
            return;
        }
        let free = counted().filter(|(_, slot)| !slot.is_busy);
        let rank = free.map(|(node, slot)| {
            (
                !slot.is_to_replace(),
                slot.phase == Phase::Ready,
                node.clone(),
            )
        });
        let mut free = Vec::from_iter(rank);
        free.sort();
        for (.., node) in free.into_iter().take(surplus) {
            self.let_go(&node, "fewer machines are wanted");
        }
    }

    fn repeat(&self, key: &Key) -> Option<Answer> {
        let (key, digest) = key.as_ref()?;
        let mut records = self.records.iter();
        let first =
            records.find(|record| record.key.as_ref().is_some_and(|(own, _)| own == key))?;
        Some(
            match first.key.as_ref().is_some_and(|(_, own)| own == digest) {
                true => Ok(first.request.clone()),
                false => Err(Refusal::new(
                    409,
                    format!(
                        "`key` belongs to {}, which asked for something else; use a new key",
                        first.request.id
                    ),
                )),
            },
        )
    }

    fn lease(&mut self, pool: &Pool, lease: &Lease, now: Time) -> Answer {
        let key = keyed(lease.key.as_ref(), (&pool.name, lease.count))?;
        if let Some(first) = self.repeat(&key) {
            return first;
        }
        let (count, most) = (lease.count, pool.nodes.len() - pool.statics);
        if !(1..=most).contains(&count) {
            let why = format!(
                "{count} machines are asked for, but {} can lease from 1 to {most}",
                pool.name
            );
            return Err(Refusal::new(400, why));
        }
        let request = Request {
            kind: RequestKind::Lease,
            nodeset: Some(pool.name.clone()),
            since: now,
            count,
            ..Request::default()
        };
        Ok(self.open(request, key))
    }

    fn take_back(&mut self, pools: &[Pool], asked: &Return, now: Time) -> Answer {
        let key = keyed(asked.key.as_ref(), &asked.machines)?;
        if let Some(first) = self.repeat(&key) {
            return first;
        }
        let nodes = pools.iter().flat_map(|pool| &pool.nodes);
        let known = by_short_name(nodes.chain(self.slots.keys()));
        // One strange name must not keep the others from being deleted.
        let find = |name: &String| {
            known
                .get(&short_name(name))
                .map(|node| (*node).clone())
                .ok_or(cut(name))
        };
        let found = asked
            .machines
            .iter()
            .map(|named| (find(&named.name), named.lease.as_ref()));
        let found = BTreeMap::from_iter(found);
        let machines = found.into_iter().map(|(node, lease)| match node {
            Err(name) if lease.is_none() => {
                let item = Item {
                    result: ItemResult::Failed,
                    message: Some("this cluster has no such machine".into()),
                    ..Item::default()
                };
                (name, item)
            }
            Ok(node) | Err(node) => {
                let item = self.take_one_back(&node, lease, pools);
                (node, item)
            }
        });
        let machines = BTreeMap::from_iter(machines);
        let failures = machines
            .values()
            .filter(|item| item.result == ItemResult::Failed);
        let failures = Vec::from_iter(failures.filter_map(|item| item.message.clone()));
        let request = Request {
            kind: RequestKind::Return,
            count: machines.len(),
            since: now,
            machines,
            ..Request::default()
        };
        let request = self.open(request, key);
        let Some(record) = self.record(&request.id) else {
            return Ok(request);
        };
        failures.iter().for_each(|why| record.note_errors(why, 1));
        Ok(record.request.clone())
    }

    fn take_one_back(&mut self, node: &str, lease: Option<&String>, pools: &[Pool]) -> Item {
        let item = |result, message: Option<&str>| Item {
            result,
            lease: lease.map(|lease| cut(lease)),
            message: message.map(String::from),
            ..Item::default()
        };
        let is_meant =
            |own: Option<&String>| own.zip(lease).is_none_or(|(own, meant)| own == meant);
        let Some(slot) = self.slots.get(node).filter(|slot| is_meant(slot.lease())) else {
            return item(ItemResult::Done, Some("the machine is already deleted"));
        };
        let has_count = pools.iter().any(|pool| pool.name == slot.nodeset);
        if matches!(slot.holder, Holder::Static | Holder::Count) && has_count {
            return match lease {
                Some(_) => item(ItemResult::Done, Some("the machine is already deleted")),
                None => item(ItemResult::Failed, Some("the machine is not on lease")),
            };
        }
        let item = Item {
            lease: slot.lease().cloned(),
            address: slot.address.clone(),
            ..Item::default()
        };
        if slot.phase != Phase::Leaving {
            self.let_go(node, "the machine was returned");
        }
        item
    }

    fn forget_demand(&mut self, now: Time) {
        const WHY: &str = "the cluster was taken down";
        self.nodesets
            .values_mut()
            .for_each(|nodeset| nodeset.wanted = 0);
        for slot in self.slots.values_mut() {
            slot.is_busy = false;
        }
        let unready = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.lease().is_some() && slot.phase == Phase::Starting);
        for node in Vec::from_iter(unready.map(|(node, _)| node.clone())) {
            self.let_go(&node, WHY);
        }
        for record in &mut self.records {
            if record.request.kind == RequestKind::Scale {
                record.end(
                    RequestState::Superseded,
                    record.request.ended.unwrap_or(now),
                );
            } else if record.unnamed > 0 {
                let count = std::mem::take(&mut record.unnamed);
                record.note_errors(WHY, count);
            }
        }
    }
}
