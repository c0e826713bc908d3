//! An Ansible inventory: its groups, and the variables of groups and hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::{Error, Result, read, yaml};

const DEFAULT_NAMES: [&str; 8] = [
    "hosts",
    "hosts.ini",
    "hosts.yml",
    "hosts.yaml",
    "inventory",
    "inventory.ini",
    "inventory.yml",
    "inventory.yaml",
];
const MAX_HOSTS: usize = 100_000;
const MAX_PATTERN_LENGTH: usize = 300;

#[derive(Default)]
pub struct Inventory {
    hosts: BTreeMap<String, Vec<String>>,
    children: BTreeMap<String, BTreeSet<String>>,
    /// In the order in which they were read.
    pub variables: Vec<Variable>,
    /// The files that are encrypted with Ansible Vault.
    pub locked: Vec<PathBuf>,
}

pub struct Variable {
    pub owner: Owner,
    pub file: String,
    pub name: String,
    pub value: Value,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    All,
    Group(String),
    Host(String),
}

fn group(name: &str) -> Owner {
    if name == "all" {
        Owner::All
    } else {
        Owner::Group(name.into())
    }
}

impl Inventory {
    /// `path` is an inventory, its folder, or a lone file of variables.
    pub fn read(path: &Path) -> Result<Self> {
        let mut this = Self::default();
        let (folder, file) = match path.is_dir() {
            true => (
                path,
                DEFAULT_NAMES
                    .iter()
                    .map(|name| path.join(name))
                    .find(|path| path.is_file()),
            ),
            false => (path.parent().unwrap_or(Path::new("")), Some(path.into())),
        };
        if let Some(file) = file {
            let text = read(&file)?;
            let is_yaml = file.extension().is_some_and(|extension| {
                ["yml", "yaml", "json"]
                    .iter()
                    .any(|own| extension.eq_ignore_ascii_case(own))
            }) || text.starts_with("---");
            match is_yaml.then(|| yaml::parse(&text, &file)).transpose()? {
                None => this.read_ini(&text, &file)?,
                Some(all)
                    if yaml::fields(&all)
                        .any(|(name, _)| name.starts_with("slurm_") && !is_group(&all[name])) =>
                {
                    this.add(&Owner::All, &all, &file);
                    return Ok(this);
                }
                Some(all) => yaml::fields(&all)
                    .try_for_each(|(name, group)| this.read_group(name, group, &file))?,
            }
        }
        for (kind, owner) in [
            ("group_vars", group as fn(&str) -> Owner),
            ("host_vars", |name| Owner::Host(name.into())),
        ] {
            for entry in listing(&folder.join(kind)) {
                let name = entry.file_name().unwrap_or_default().to_string_lossy();
                let owner = owner(
                    name.trim_end_matches(".yml")
                        .trim_end_matches(".yaml")
                        .trim_end_matches(".json"),
                );
                for file in if entry.is_dir() {
                    listing(&entry)
                } else {
                    vec![entry.clone()]
                } {
                    match read(&file)? {
                        text if text.starts_with("$ANSIBLE_VAULT") => this.locked.push(file),
                        text => this.add(&owner, &yaml::parse(&text, &file)?, &file),
                    }
                }
            }
        }
        Ok(this)
    }

    fn add(&mut self, owner: &Owner, variables: &Value, file: &Path) {
        self.variables
            .extend(yaml::fields(variables).map(|(name, value)| Variable {
                owner: owner.clone(),
                file: file.display().to_string(),
                name: name.clone(),
                value: value.clone(),
            }));
    }

    fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        variables: &Value,
        file: &Path,
    ) -> std::result::Result<(), String> {
        let names = expand(pattern).map_err(|why| format!("{pattern}: {why}"))?;
        if self.hosts.values().map(Vec::len).sum::<usize>() + self.variables.len() > 10 * MAX_HOSTS
        {
            return Err("the inventory has over a million entries; import a smaller one".into());
        }
        names
            .iter()
            .for_each(|name| self.add(&Owner::Host(name.clone()), variables, file));
        self.hosts.entry(group.into()).or_default().extend(names);
        Ok(())
    }

    fn read_group(&mut self, name: &str, body: &Value, file: &Path) -> Result<()> {
        self.add(&group(name), &body["vars"], file);
        for (pattern, variables) in yaml::fields(&body["hosts"]) {
            self.add_hosts(name, pattern, variables, file)
                .map_err(|why| Error::at(file.display(), why))?;
        }
        for (child, body) in yaml::fields(&body["children"]) {
            self.children
                .entry(name.into())
                .or_default()
                .insert(child.clone());
            self.read_group(child, body, file)?;
        }
        Ok(())
    }

    fn read_ini(&mut self, text: &str, file: &Path) -> Result<()> {
        let (mut name, mut kind) = ("ungrouped", "");
        for (index, line) in text.lines().map(str::trim).enumerate() {
            let wrong = |why: &str| Error::at(format!("{}:{}", file.display(), index + 1), why);
            let pair = |word: &str| {
                let (key, value) = word
                    .split_once('=')
                    .ok_or_else(|| wrong("expected name=value"))?;
                // A list or a table is written as in Python, which YAML reads too.
                let is_table =
                    value.trim_start().starts_with('{') && !value.trim_start().starts_with("{{");
                let typed = yaml::parse(value, file)
                    .ok()
                    .filter(|value| value.is_array() || value.is_string() || is_table);
                Ok((key.trim().to_owned(), typed.unwrap_or(value.trim().into())))
            };
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            } else if let Some(header) = line.strip_prefix('[') {
                let (header, _) = header
                    .split_once(']')
                    .ok_or_else(|| wrong("the section's `[` is never closed"))?;
                (name, kind) = header.split_once(':').unwrap_or((header, ""));
                continue;
            }
            if kind == "vars" {
                self.add(&group(name), &Map::from_iter([pair(line)?]).into(), file);
                continue;
            }
            // Ansible splits these lines as a shell does.
            let words = shlex::split(line).ok_or_else(|| wrong("a quote is never closed"))?;
            let Some((first, rest)) = words.split_first() else {
                continue;
            };
            match kind {
                "children" => self
                    .children
                    .entry(name.into())
                    .or_default()
                    .extend([first.clone()]),
                "" => {
                    let variables = rest
                        .iter()
                        .map(|word| pair(word))
                        .collect::<Result<Map<_, _>>>()?;
                    self.add_hosts(name, first, &variables.into(), file)
                        .map_err(|why| wrong(&why))?;
                }
                _ => return Err(wrong("a section's suffix must be `:vars` or `:children`")),
            }
        }
        Ok(())
    }

    pub fn groups(&self) -> BTreeSet<&str> {
        self.hosts
            .keys()
            .chain(self.children.keys())
            .map(String::as_str)
            .chain(["all"])
            .collect()
    }

    /// The hosts of a group and of its children, each once.
    pub fn members(&self, group: &str) -> Vec<&str> {
        let (mut groups, mut done, mut seen) = (vec![group], 0, BTreeSet::from([group]));
        if group == "all" {
            groups.extend(self.groups());
        }
        while let Some(children) = groups.get(done).map(|group| self.children.get(*group)) {
            groups.extend(
                children
                    .into_iter()
                    .flatten()
                    .map(String::as_str)
                    .filter(|group| seen.insert(group)),
            );
            done += 1;
        }
        let (hosts, mut seen) = (
            groups
                .iter()
                .filter_map(|group| self.hosts.get(*group))
                .flatten(),
            BTreeSet::new(),
        );
        hosts
            .map(String::as_str)
            .filter(|host| seen.insert(*host))
            .collect()
    }
}

fn is_group(body: &Value) -> bool {
    ["hosts", "children", "vars"]
        .iter()
        .any(|key| body.get(key).is_some())
}

fn listing(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    BTreeSet::from_iter(shown.map(|entry| entry.path()))
        .into_iter()
        .collect()
}

/// The host names in a pattern such as `r[a:c]n[01:20]:2222`, without the port.
fn expand(pattern: &str) -> std::result::Result<Vec<String>, &'static str> {
    if pattern.len() > MAX_PATTERN_LENGTH {
        return Err("the host pattern is over 300 characters");
    }
    let port = pattern
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok());
    let (mut names, mut rest) = (vec![String::new()], port.map_or(pattern, |(host, _)| host));
    while let Some((before, later)) = rest.split_once('[') {
        let (inside, after) = later.split_once(']').ok_or("the `[` is never closed")?;
        let items =
            range(inside).ok_or("expected a range such as `[01:16]`, `[a:f]` or `[1:9:2]`")?;
        if names.len().saturating_mul(items.len()) > MAX_HOSTS {
            return Err("the host pattern expands to over 100000 hosts");
        }
        let longer = |name| {
            items
                .iter()
                .map(move |item| format!("{name}{before}{item}"))
        };
        (names, rest) = (names.iter().flat_map(longer).collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Expands `FIRST:LAST` or `FIRST:LAST:STEP`. Stops just past the limit on hosts.
fn range(text: &str) -> Option<Vec<String>> {
    let (first, last, step) = match Vec::from_iter(text.split(':'))[..] {
        [first, last] => (first, last, 1),
        [first, last, step] => (first, last, step.parse().ok().filter(|step| *step > 0)?),
        _ => return None,
    };
    let letter = |text: &str| text.parse().ok().filter(char::is_ascii_alphabetic);
    let items = match letter(first).zip(letter(last)) {
        Some((first, last)) => {
            let letters = (first..=last).filter(char::is_ascii_alphabetic);
            Vec::from_iter(letters.step_by(step).map(String::from))
        }
        None => {
            let numbers = format!("0{first}").parse::<u64>().ok()?..=last.parse().ok()?;
            let numbers = numbers.step_by(step).take(MAX_HOSTS + 1);
            Vec::from_iter(numbers.map(|number| format!("{number:0width$}", width = first.len())))
        }
    };
    Some(items).filter(|items| !items.is_empty())
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn a_range_may_have_letters_a_step_or_no_start() {
        for (pattern, names) in [
            ("w[08:10].lab:2222", "w08.lab w09.lab w10.lab"),
            ("r[a:b]n[9:10]", "ran9 ran10 rbn9 rbn10"),
            ("w[01:06:2]", "w01 w03 w05"),
            ("w[:1]", "w0 w1"),
        ] {
            assert_eq!(expand(pattern).unwrap().join(" "), names);
        }
        for pattern in [
            "w[1:2",
            "w[1-2]",
            "w[2:1]",
            "w[a:3]",
            "w[1:2:0]",
            "w[0:999][0:999]",
            "w[0:99999999999]",
        ] {
            assert!(expand(pattern).is_err(), "{pattern}");
        }
    }
}
