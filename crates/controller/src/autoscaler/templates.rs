//! Keeps the cloud's settings for each nodeset's earlier templates, so that machines of those can still be made.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fleet::{Choice, Cloud, EarlierTemplate, Intent, Machine, Pool, Progress};
use host::disk::Stored;
use proto::FleetConfig;
use providers::CloudSettings;
use providers::dropped_template;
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
    /// The pools with a template or a choice that no later publication has.
    pools: Vec<Pool>,
}

impl Stored for Publications {
    const FORMAT: u64 = 1;
}

/// By pool and template, whether that must be kept however old it is.
pub type IsNeeded<'a> = &'a dyn Fn(&str, &str) -> bool;

/// By pool and template.
type Key = (String, String);

/// The templates that the latest pools had before.
#[derive(Default)]
struct Past {
    /// Each with its pool and the place of its publication, the oldest first.
    templates: Vec<(String, usize, EarlierTemplate)>,
    /// A provider lists each dropped choice as a template of its own, and those of one publication are one.
    names: BTreeMap<Key, String>,
}

impl Publications {
    fn add(&mut self, latest: Publication, is_needed: IsNeeded<'_>) {
        let mut later = HashMap::<String, usize>::new();
        for publication in self.all.iter_mut().rev() {
            publication.pools.retain(|old| {
                let Some(now) = latest.pools.iter().find(|pool| pool.name == old.name) else {
                    return false;
                };
                let is_other = now.template != old.template;
                let dropped = old
                    .choices
                    .iter()
                    .filter(|choice| !now.choices.contains(choice));
                let dropped = dropped.map(|choice| dropped_template(&old.template, choice));
                let templates =
                    Vec::from_iter(dropped.chain(is_other.then(|| old.template.clone())));
                !templates.is_empty() && {
                    let count = later.entry(old.name.clone()).or_default();
                    *count += 1;
                    *count <= fleet::TEMPLATES_KEPT
                        || templates.iter().any(|name| is_needed(&old.name, name))
                }
            });
        }
        self.all.retain(|publication| !publication.pools.is_empty());
        self.all.push(latest);
    }

    fn past(&self, latest: &[Pool]) -> Past {
        let (mut past, mut taken) = (Past::default(), HashSet::new());
        for (place, publication) in self.all.iter().enumerate().rev() {
            for old in &publication.pools {
                let Some(now) = latest.iter().find(|pool| pool.name == old.name) else {
                    continue;
                };
                let is_kept = |choice: &Choice| now.choices.contains(choice);
                let may_be_made = now.template != old.template && old.choices.iter().any(is_kept);
                if may_be_made && taken.insert((&old.name, &old.template)) {
                    past.templates.push((old.name.clone(), place, old.into()));
                }
                let key =
                    |choice: &Choice| (old.name.clone(), dropped_template(&old.template, choice));
                let mut choices = old.choices.clone();
                choices.retain(|choice| !is_kept(choice) && !past.names.contains_key(&key(choice)));
                let Some((_, template)) = choices.first().filter(|_| now.tolerates(old)).map(key)
                else {
                    continue;
                };
                (past.names).extend(choices.iter().map(|choice| (key(choice), template.clone())));
                let dropped = EarlierTemplate {
                    is_dropped: true,
                    template,
                    choices,
                    ..old.into()
                };
                past.templates.push((old.name.clone(), place, dropped));
            }
        }
        past.templates.reverse();
        past
    }
}

/// The publications that are kept, and their file.
pub struct Templates {
    kept: Publications,
    file: Document,
}

impl Templates {
    pub fn publications(&self) -> &Publications {
        &self.kept
    }

    /// A failure shows in `status`, and the templates stay in use.
    pub fn catch_up(&self) {
        if self.file.is_behind() {
            let _ = self.file.save(&self.kept);
        }
    }
}

fn file() -> Document {
    Document::new(&Folders::of_host(), "shapes.json")
}

/// Replaces the stored publications with those of the other controller.
pub fn replace(publications: &Publications) -> Result<()> {
    file().save(publications)
}

/// Notes what was published, and tells its pools of their earlier templates. Gives a cloud that makes those too, and a
/// digest of how that names machines' templates.
pub fn recall(
    config: &mut FleetConfig,
    latest: Arc<dyn Cloud>,
    is_needed: IsNeeded<'_>,
) -> Result<(Arc<dyn Cloud>, String, Templates)> {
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
        .map(|publication| CloudSettings::deserialize(&publication.cloud));
    let settings = settings.collect::<Result<Vec<_>, _>>()?;
    let Past { templates, names } = kept.past(&config.pools);
    let mut earlier = HashMap::new();
    for (name, place, template) in templates {
        let pool = config.pools.iter_mut().find(|pool| pool.name == name);
        if let Some((pool, [own, later @ ..])) = pool.zip(settings.get(place..)) {
            let cloud = own.caught_up(later).open()?;
            earlier.insert((name, template.template.clone()), cloud);
            pool.earlier.push(template);
        }
    }
    let choices = Vec::from_iter(config.pools.iter().map(|pool| (&pool.name, &pool.choices)));
    let naming = host::disk::digest(&serde_json::to_vec(&(choices, Vec::from_iter(&names)))?);
    Ok((
        Arc::new(EveryTemplate {
            latest,
            earlier,
            names,
        }),
        naming,
        Templates { kept, file },
    ))
}

struct EveryTemplate {
    latest: Arc<dyn Cloud>,
    earlier: HashMap<Key, Box<dyn Cloud>>,
    names: BTreeMap<Key, String>,
}

impl Cloud for EveryTemplate {
    fn list(&self) -> Result<Vec<Machine>> {
        let mut machines = self.latest.list()?;
        for machine in machines.iter_mut().filter(|_| !self.names.is_empty()) {
            if let Some(name) = self
                .names
                .get(&(machine.pool.clone(), machine.template.clone()))
            {
                machine.template.clone_from(name);
            }
        }
        Ok(machines)
    }

    fn advance(&self, intent: &Intent) -> Result<Progress> {
        let key = (intent.work.pool().map(String::from)).zip(intent.template.clone());
        match key.and_then(|key| self.earlier.get(&key)) {
            Some(cloud) => cloud.advance(intent),
            None => self.latest.advance(&Intent {
                template: None,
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
    fn each_template_keeps_its_last_settings_while_it_is_recent_or_needed() {
        let mut kept = Publications::default();
        for (serial, template) in ["a", "a", "b", "c", "d", "e", "f", "d"].iter().enumerate() {
            let pool = Pool {
                template: template.to_string(),
                ..Pool::default()
            };
            let (cloud, pools) = (serial.into(), vec![pool]);
            kept.add(Publication { cloud, pools }, &|_, template| template == "a");
        }
        let told = |publication: &Publication| {
            format!("{}{}", publication.pools[0].template, publication.cloud)
        };
        let told = Vec::from_iter(kept.all.iter().map(told));
        assert_eq!(told, ["a1", "c3", "e5", "f6", "d7"]);
    }

    /// Each is a template, its machine types by their letters, and its CPUs. Tells the earlier templates likewise.
    fn past_of(all: &[(&str, &str, u32)]) -> (Vec<String>, Past) {
        let (mut kept, mut latest) = (Publications::default(), Vec::new());
        for &(template, types, cpus) in all {
            let choice = |letter: char| Choice {
                machine_type: letter.into(),
                ..Choice::default()
            };
            latest = vec![Pool {
                template: template.into(),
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
        let told = |(.., earlier): &(_, _, EarlierTemplate)| {
            let types =
                String::from_iter(earlier.choices.iter().map(|choice| &*choice.machine_type));
            format!(
                "{:.1} {types}{}",
                earlier.template,
                if earlier.is_dropped { " dropped" } else { "" }
            )
        };
        (past.templates.iter().map(told).collect(), past)
    }

    #[test]
    fn the_choices_that_each_publication_lost_are_a_template_unless_they_are_too_small() {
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
