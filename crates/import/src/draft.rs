//! The cluster file that an import builds, with the source line of each of its keys.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use toml::Value;

use crate::{Error, Imported, Remark, Result, printable};

/// `check` shows a hundred mistakes at a time.
const MAX_ROUNDS: usize = 30;
/// A table that loses one of these keys is dropped whole.
const REQUIRED_KEYS: [&str; 6] = ["names", "nodesets", "roles", "path", "source", "run"];

/// The index of a table, and of an entry unless the table's header is meant.
type Origin = (usize, Option<usize>);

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
            place: printable(place),
            text: printable(text.as_ref()),
        });
    }

    /// Lists the names after a label, eight to a remark.
    pub fn remark_list<'n>(
        &mut self,
        place: &str,
        label: &str,
        names: impl IntoIterator<Item = &'n str>,
    ) {
        for names in Vec::from_iter(names).chunks(8) {
            self.remark(place, format!("{label}: {}", names.join(", ")));
        }
    }

    /// Removes whatever `check` rejects, until the draft passes.
    pub fn finish(mut self, source: &Path) -> Result<Imported> {
        let mut why = String::from("`check` rejects too many of its settings");
        for _ in 0..MAX_ROUNDS {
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
            if !self.remove_rejected(&refused) {
                break;
            }
        }
        let last = self.remarks.last();
        let last = last.map(|remark| format!("; {}: {}", remark.place, remark.text));
        let cause = format!("can't convert this to a valid cluster file: {why}");
        Err(Error::at(
            source.display(),
            cause + &last.unwrap_or_default(),
        ))
    }

    /// Returns whether anything was removed.
    fn remove_rejected(&mut self, refused: &BTreeMap<Origin, &str>) -> bool {
        let (mut gone, mut remarks) = (Vec::new(), Vec::new());
        for (&(table, entry), why) in refused.iter().rev() {
            let table = &mut self.tables[table];
            let entry =
                entry.filter(|index| !REQUIRED_KEYS.contains(&table.entries[*index].key.as_str()));
            match entry {
                _ if table.path == ["cluster"] => {}
                Some(index) => {
                    let Entry { key, place, .. } = table.entries.remove(index);
                    // The reason may quote the value.
                    let why = if key.to_lowercase().contains("pass") {
                        "slurmyard manages passwords itself"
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

    /// The file's text, and the origin of each of its lines.
    fn render(&self) -> (String, Vec<Option<Origin>>) {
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
            "# Made by `slurmyard import`. Other settings have slurmyard's defaults: see `slurmyard render`.\n",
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
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    match !key.is_empty() && key.chars().all(is_bare) {
        true => key.into(),
        false => Value::from(printable(key)).to_string(),
    }
}

/// A number if the text round-trips as one, and text otherwise.
pub fn number_or_text(text: &str) -> Value {
    let number = text
        .parse::<i64>()
        .ok()
        .filter(|number| number.to_string() == text);
    number.map_or_else(|| text.into(), Value::from)
}
