//! The cluster file that an import builds, with the source line of each of its keys.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use toml::Value;

use crate::{Error, Imported, Remark, Result, harmless};

/// `check` shows a hundred mistakes at a time.
const MOST_ROUNDS: usize = 30;
/// Without one of these, its table means nothing.
const VITAL: [&str; 6] = ["names", "nodesets", "roles", "path", "source", "run"];

#[derive(Default)]
pub struct Draft {
    tables: Vec<Table>,
    places: HashMap<Vec<String>, usize>,
    remarks: Vec<Remark>,
}

pub struct Table {
    path: Vec<String>,
    place: String,
    entries: Vec<Entry>,
}

struct Entry {
    key: String,
    value: Value,
    place: String,
}

impl Table {
    /// Replaces an earlier value of the key, in any letter case.
    pub fn set(&mut self, key: &str, value: impl Into<Value>, place: &str) -> &mut Self {
        self.entries
            .retain(|entry| !entry.key.eq_ignore_ascii_case(key));
        self.entries.push(Entry {
            key: key.into(),
            value: value.into(),
            place: place.into(),
        });
        self
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        Some(
            &self
                .entries
                .iter()
                .find(|entry| entry.key.eq_ignore_ascii_case(key))?
                .value,
        )
    }

    fn header(&self) -> String {
        format!(
            "[{}]",
            Vec::from_iter(self.path.iter().map(|part| bare(part))).join(".")
        )
    }
}

impl Draft {
    pub fn table(&mut self, path: &[&str], place: &str) -> &mut Table {
        let path = Vec::from_iter(path.iter().map(|part| part.to_string()));
        let index = *self.places.entry(path.clone()).or_insert(self.tables.len());
        if index == self.tables.len() {
            self.tables.push(Table {
                path,
                place: place.into(),
                entries: Vec::new(),
            });
        }
        &mut self.tables[index]
    }

    pub fn remark(&mut self, place: &str, text: impl AsRef<str>) {
        self.remarks.push(Remark {
            place: harmless(place),
            text: harmless(text.as_ref()),
        });
    }

    /// Takes out what `check` refuses, until it passes.
    pub fn finish(mut self, source: &Path) -> Result<Imported> {
        let mut why = String::from("too much of it is refused");
        for _ in 0..MOST_ROUNDS {
            let (text, origins) = self.render();
            let Err(problems) = spec::parse(&text, Path::new("cluster.toml"), None) else {
                return Ok(self.with_remarks(&text));
            };
            let mut refused = BTreeMap::new();
            for problem in problems.as_slice() {
                why.clone_from(&problem.message);
                let origin = problem
                    .line
                    .and_then(|line| *origins.get(line.checked_sub(1)?)?);
                if let Some(origin) = origin {
                    refused.entry(origin).or_insert(problem.message.as_str());
                }
            }
            if !self.take_out(&refused) {
                break;
            }
        }
        let first = self
            .remarks
            .last()
            .map(|remark| format!("; {}: {}", remark.place, remark.text));
        Err(Error::at(
            source.display(),
            format!(
                "no cluster can be made of it: {why}{}",
                first.unwrap_or_default()
            ),
        ))
    }

    /// Says whether anything went. The keys are a table's index, and an entry's unless the header is meant.
    fn take_out(&mut self, refused: &BTreeMap<(usize, Option<usize>), &str>) -> bool {
        let (mut gone, mut remarks) = (Vec::new(), Vec::new());
        for (&(table, entry), why) in refused.iter().rev() {
            let table = &mut self.tables[table];
            let entry = entry.filter(|index| !VITAL.contains(&table.entries[*index].key.as_str()));
            match entry {
                _ if table.path == ["cluster"] => {}
                Some(index) => {
                    let Entry { key, place, .. } = table.entries.remove(index);
                    // The reason may quote the value.
                    let why = if key.to_lowercase().contains("pass") {
                        "slurmyard keeps passwords its own way"
                    } else {
                        why
                    };
                    remarks.push((
                        place,
                        format!("`{key}` of {} is left out: {why}", table.header()),
                    ));
                }
                None => {
                    remarks.push((
                        table.place.clone(),
                        format!("{} is left out: {why}", table.header()),
                    ));
                    gone.push(table.path.clone());
                }
            }
        }
        self.tables
            .retain(|table| !gone.iter().any(|path| table.path.starts_with(path)));
        remarks
            .iter()
            .rev()
            .for_each(|(place, text)| self.remark(place, text));
        !remarks.is_empty()
    }

    /// With the origin of each line.
    #[allow(clippy::type_complexity)]
    fn render(&self) -> (String, Vec<Option<(usize, Option<usize>)>>) {
        let (mut text, mut origins) = (String::new(), Vec::new());
        for (index, table) in self
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| !table.entries.is_empty())
        {
            text += &format!("\n{}\n", table.header());
            origins.extend([None, Some((index, None))]);
            for (entry, Entry { key, value, .. }) in table.entries.iter().enumerate() {
                let line = format!("{} = {value}\n", bare(key));
                origins.extend(line.matches('\n').map(|_| Some((index, Some(entry)))));
                text += &line;
            }
        }
        (text, origins)
    }

    fn with_remarks(mut self, text: &str) -> Imported {
        let mut seen = HashSet::new();
        self.remarks
            .retain(|remark| seen.insert((remark.place.clone(), remark.text.clone())));
        let mut file = String::from(
            "# Made by `slurmyard import`. Where it is silent, slurmyard's defaults hold: see `slurmyard render`.\n",
        );
        if !self.remarks.is_empty() {
            file += "#\n# Left out or changed:\n";
        }
        for Remark { place, text } in &self.remarks {
            file += &format!("# - {place}: {text}\n");
        }
        Imported {
            file: file + text,
            remarks: self.remarks,
        }
    }
}

fn bare(key: &str) -> String {
    match !key.is_empty()
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        true => key.into(),
        false => Value::from(harmless(key)).to_string(),
    }
}

/// A number if the text is one, and nothing is lost by that.
pub fn number_or_text(text: &str) -> Value {
    let number = text
        .parse::<i64>()
        .ok()
        .filter(|number| number.to_string() == text);
    number.map_or_else(|| text.into(), Value::from)
}
