//! Keeps the cloud's settings for each nodeset's earlier shapes, so that machines of those can still be made.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fleet::{Choice, Cloud, Earlier, Intent, Machine, Pool, Progress};
use host::disk::Stored;
use proto::FleetConfig;
use providers::CloudSettings;
use providers::dropped_shape;
use serde::{Deserialize, Serialize};

use crate::storage::{Document, Folders};

/// The oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Publications {
    all: Vec<Publication>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Publication {
    cloud: serde_json::Value,
    /// Those with a shape or a choice that no later one has.
    pools: Vec<Pool>,
}

impl Stored for Publications {
    const FORMAT: u64 = 1;
}

/// By pool and shape, whether that must be kept however old it is.
pub type IsNeeded<'a> = &'a dyn Fn(&str, &str) -> bool;

/// By pool and shape.
type Key = (String, String);

/// The shapes that the latest pools had before.
#[derive(Default)]
struct Past {
    /// Each with its pool and the place of its publication, the oldest first.
    shapes: Vec<(String, usize, Earlier)>,
    /// A provider lists each dropped choice as a shape of its own, and those of one publication are one.
    names: BTreeMap<Key, String>,
}

impl Publications {
    fn add(&mut self, latest: Publication, is_needed: IsNeeded<'_>) {
        let mut later = HashMap::<String, usize>::new();
        for publication in self.all.iter_mut().rev() {
            publication.pools.retain(|old| {
                let Some(now) = latest.pools.iter().find(|it| it.name == old.name) else {
                    return false;
                };
                let is_other = now.shape != old.shape;
                let dropped = old.choices.iter().filter(|it| !now.choices.contains(it));
                let dropped = dropped.map(|it| dropped_shape(&old.shape, it));
                let shapes = Vec::from_iter(dropped.chain(is_other.then(|| old.shape.clone())));
                !shapes.is_empty() && {
                    let count = later.entry(old.name.clone()).or_default();
                    *count += 1;
                    *count <= fleet::SHAPES_KEPT || shapes.iter().any(|it| is_needed(&old.name, it))
                }
            });
        }
        self.all.retain(|it| !it.pools.is_empty());
        self.all.push(latest);
    }

    fn past(&self, latest: &[Pool]) -> Past {
        let (mut past, mut taken) = (Past::default(), HashSet::new());
        for (place, publication) in self.all.iter().enumerate().rev() {
            for old in &publication.pools {
                let Some(now) = latest.iter().find(|it| it.name == old.name) else {
                    continue;
                };
                let is_kept = |it: &Choice| now.choices.contains(it);
                let may_be_made = now.shape != old.shape && old.choices.iter().any(is_kept);
                if may_be_made && taken.insert((&old.name, &old.shape)) {
                    past.shapes.push((old.name.clone(), place, old.into()));
                }
                let key = |it: &Choice| (old.name.clone(), dropped_shape(&old.shape, it));
                let mut choices = old.choices.clone();
                choices.retain(|it| !is_kept(it) && !past.names.contains_key(&key(it)));
                let Some((_, shape)) = choices.first().filter(|_| now.tolerates(old)).map(key)
                else {
                    continue;
                };
                (past.names).extend(choices.iter().map(|it| (key(it), shape.clone())));
                let dropped = Earlier {
                    is_dropped: true,
                    shape,
                    choices,
                    ..old.into()
                };
                past.shapes.push((old.name.clone(), place, dropped));
            }
        }
        past.shapes.reverse();
        past
    }
}

/// The publications that are kept, and their file.
pub struct Shapes {
    kept: Publications,
    file: Document,
}

impl Shapes {
    pub fn publications(&self) -> &Publications {
        &self.kept
    }

    /// A failure is among the troubles, and the shapes stay in use.
    pub fn catch_up(&self) {
        if self.file.is_behind() {
            let _ = self.file.save(&self.kept);
        }
    }
}

fn file() -> Document {
    Document::new(&Folders::of_host(), "shapes.json")
}

/// With those that the other controller has kept.
pub fn replace(publications: &Publications) -> Result<()> {
    file().save(publications)
}

/// Notes what was published, and tells its pools of their earlier shapes. Gives a cloud that makes those too, and a
/// digest of how that names machines' shapes.
pub fn recall(
    config: &mut FleetConfig,
    latest: Arc<dyn Cloud>,
    is_needed: IsNeeded<'_>,
) -> Result<(Arc<dyn Cloud>, String, Shapes)> {
    let file = file();
    let stored: Publications = file.load()?.unwrap_or_default();
    let mut kept = stored.clone();
    let (cloud, pools) = (config.cloud.clone(), config.pools.clone());
    kept.add(Publication { cloud, pools }, is_needed);
    if kept != stored {
        // If this fails, `catch_up` tries again.
        let _ = file.save(&kept);
    }
    let settings = kept
        .all
        .iter()
        .map(|it| CloudSettings::deserialize(&it.cloud));
    let settings = settings.collect::<Result<Vec<_>, _>>()?;
    let Past { shapes, names } = kept.past(&config.pools);
    let mut earlier = HashMap::new();
    for (name, place, shape) in shapes {
        let pool = config.pools.iter_mut().find(|it| it.name == name);
        if let Some((pool, [own, later @ ..])) = pool.zip(settings.get(place..)) {
            let cloud = own.caught_up(later).open()?;
            earlier.insert((name, shape.shape.clone()), cloud);
            pool.earlier.push(shape);
        }
    }
    let choices = Vec::from_iter(config.pools.iter().map(|it| (&it.name, &it.choices)));
    let naming = host::disk::digest(&serde_json::to_vec(&(choices, Vec::from_iter(&names)))?);
    Ok((
        Arc::new(EveryShape {
            latest,
            earlier,
            names,
        }),
        naming,
        Shapes { kept, file },
    ))
}

struct EveryShape {
    latest: Arc<dyn Cloud>,
    earlier: HashMap<Key, Box<dyn Cloud>>,
    names: BTreeMap<Key, String>,
}

impl Cloud for EveryShape {
    fn list(&self) -> Result<Vec<Machine>> {
        let mut machines = self.latest.list()?;
        for machine in machines.iter_mut().filter(|_| !self.names.is_empty()) {
            if let Some(name) = self
                .names
                .get(&(machine.pool.clone(), machine.shape.clone()))
            {
                machine.shape.clone_from(name);
            }
        }
        Ok(machines)
    }

    fn advance(&self, intent: &Intent) -> Result<Progress> {
        let key = (intent.work.pool().map(String::from)).zip(intent.shape.clone());
        match key.and_then(|key| self.earlier.get(&key)) {
            Some(cloud) => cloud.advance(intent),
            None => self.latest.advance(&Intent {
                shape: None,
                ..intent.clone()
            }),
        }
    }

    fn is_making(&self) -> Result<bool> {
        self.latest.is_making()
    }

    fn console(&self, machine: &Machine) -> Result<String> {
        self.latest.console(machine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_keeps_its_last_settings_while_it_is_recent_or_needed() {
        let mut kept = Publications::default();
        for (serial, shape) in ["a", "a", "b", "c", "d", "e", "f", "d"].iter().enumerate() {
            let pool = Pool {
                shape: shape.to_string(),
                ..Pool::default()
            };
            let (cloud, pools) = (serial.into(), vec![pool]);
            kept.add(Publication { cloud, pools }, &|_, shape| shape == "a");
        }
        let told = |it: &Publication| format!("{}{}", it.pools[0].shape, it.cloud);
        let told = Vec::from_iter(kept.all.iter().map(told));
        assert_eq!(told, ["a1", "c3", "e5", "f6", "d7"]);
    }

    /// Each is a shape, its machine types by their letters, and its CPUs. Tells the earlier shapes likewise.
    fn past_of(all: &[(&str, &str, u32)]) -> (Vec<String>, Past) {
        let (mut kept, mut latest) = (Publications::default(), Vec::new());
        for &(shape, types, cpus) in all {
            let choice = |letter: char| Choice {
                machine_type: letter.into(),
                ..Choice::default()
            };
            latest = vec![Pool {
                shape: shape.into(),
                choices: types.chars().map(choice).collect(),
                size: Some(fleet::Size {
                    cpus,
                    ..Default::default()
                }),
                ..Pool::default()
            }];
            let (cloud, pools) = (().into(), latest.clone());
            kept.add(Publication { cloud, pools }, &|_, _| false);
        }
        let past = kept.past(&latest);
        let told = |(.., it): &(_, _, Earlier)| {
            let types = String::from_iter(it.choices.iter().map(|it| &*it.machine_type));
            format!(
                "{:.1} {types}{}",
                it.shape,
                if it.is_dropped { " dropped" } else { "" }
            )
        };
        (past.shapes.iter().map(told).collect(), past)
    }

    #[test]
    fn the_choices_that_each_publication_lost_are_a_shape_unless_they_are_too_small() {
        let (told, past) = past_of(&[("A", "xy", 2), ("A", "z", 2), ("A", "w", 2)]);
        assert_eq!(told, ["A xy dropped", "A z dropped"]);
        let names = HashSet::<&String>::from_iter(past.names.values());
        assert_eq!((past.names.len(), names.len()), (3, 2));
        assert_eq!(
            past_of(&[("A", "xy", 4), ("B", "y", 2)]).0,
            ["A x dropped", "A xy"]
        );
        assert_eq!(past_of(&[("A", "x", 2), ("A", "xy", 2)]).0, [""; 0]);
        assert_eq!(past_of(&[("A", "x", 2), ("A", "y", 4)]).0, [""; 0]);
    }
}
