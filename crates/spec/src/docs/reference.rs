//! Writes the reference page from the JSON Schema.

use serde_json::Value;

use crate::load::MAX_ENVIRONMENTS;
use crate::problems::MAX_SHOWN;
use crate::{MAX_FILE_BYTES, MAX_NODES};

const INTRODUCTION: &str = "\
# The cluster file

<!-- Generated from crates/spec/src/file by `UPDATE_DOCS=1 cargo test -p slurmyard-spec`. -->

A cluster is one TOML file, `cluster.toml` unless `-f` names another. `slurmyard init` writes one, and
`slurmyard check` shows every mistake in it. This file is complete:

```toml
[cluster]
name = \"demo\"

[nodesets.cpu]
static = 2
```

The file may be UTF-8, or UTF-16 with a byte order mark, and may have Windows line ends. Where a list is expected,
one value alone will do. An accounting setting whose default is \"not managed\" keeps whatever an administrator set
with `sacctmgr`. For an editor's completion, use [cluster.schema.json](cluster.schema.json).
";

const OVERLAYS: &str = "\
```toml
[env.staging.nodesets.cpu]
static = 1
```

- An overlay may hold any table of the file but `env`.
- Tables merge, key by key. Every other value replaces the one under it, and so does a list. No key can be removed.
- `--env staging` adds `-staging` to the cluster's name, so it is a separate cluster, and nodes that are named after
  the cluster change their names too.
- Without `--env`, the file is checked alone and then with each overlay.
";

pub fn page(schema: &Value) -> String {
    let page = Page {
        definitions: &schema["definitions"],
    };
    let mut sections = vec![INTRODUCTION.to_owned()];
    sections.extend(entries(&schema["properties"]).map(|(key, table)| page.section(key, table)));
    let inner = entries(page.definitions).filter(|(name, _)| {
        let link = format!("[{}](#", heading(name));
        sections.iter().any(|section| section.contains(&link))
    });
    let inner = inner.filter(|(_, table)| table.get("properties").is_some());
    let inner = inner.map(|(name, table)| format!("## {}\n\n{}", heading(name), page.keys(table)));
    sections.extend(inner.collect::<Vec<_>>());
    sections.extend([page.value_forms(), limits()]);
    sections.join("\n")
}

struct Page<'s> {
    definitions: &'s Value,
}

impl<'s> Page<'s> {
    fn section(&self, key: &str, schema: &'s Value) -> String {
        let meaning = description(schema);
        let (header, names, table) = match schema.get("propertyNames") {
            Some(names) => (
                format!("{key}.NAME"),
                format!("\n\n`NAME`: {}.", self.type_of(names)),
                &schema["additionalProperties"],
            ),
            None => (key.to_owned(), String::new(), schema),
        };
        let body = match key {
            "env" => OVERLAYS.to_owned(),
            _ => self.keys(self.follow(table).1),
        };
        format!("## `[{header}]`\n\n{meaning}{names}\n\n{body}")
    }

    fn keys(&self, table: &'s Value) -> String {
        let mut rows = "| Key | Type | Default | Meaning |\n|---|---|---|---|\n".to_owned();
        for (key, schema) in entries(&table["properties"]) {
            let (meaning, default) = split_default(description(schema));
            let kind = self.type_of(schema);
            rows += &format!("| `{key}` | {kind} | {default} | {meaning} |\n");
        }
        rows
    }

    fn value_forms(&self) -> String {
        let mut forms: Vec<String> = entries(self.definitions)
            .filter(|(_, form)| form.get("properties").is_none() && form.get("enum").is_none())
            .map(|(name, form)| format!("| {} | {} |\n", words(name), description(form)))
            .collect();
        forms.sort_by_key(|row| row.to_lowercase());
        format!(
            "## Value forms\n\n| Type | Form |\n|---|---|\n{}",
            forms.concat()
        )
    }

    /// The definition that a schema refers to, with its name; or else the schema itself.
    fn follow(&self, schema: &'s Value) -> (Option<&'s str>, &'s Value) {
        let schema = schema.pointer("/allOf/0").unwrap_or(schema);
        match schema["$ref"].as_str().and_then(|to| to.rsplit('/').next()) {
            Some(name) => (Some(name), &self.definitions[name]),
            None => (None, schema),
        }
    }

    fn type_of(&self, schema: &'s Value) -> String {
        let (name, schema) = self.follow(schema);
        if let Some(choices) = schema["enum"].as_array() {
            let choices: Vec<String> = choices.iter().map(|word| format!("`{word}`")).collect();
            return format!("one of {}", choices.join(", "));
        }
        if let Some(heading) = name
            .filter(|_| schema.get("properties").is_some())
            .map(heading)
        {
            let anchor = heading.to_lowercase().replace(' ', "-");
            return format!("[{heading}](#{anchor})");
        }
        if let Some(name) = name {
            return format!("[{}](#value-forms)", words(name));
        }
        if let Some(item) = schema.pointer("/anyOf/0/items") {
            return format!("list of {}", self.type_of(item).replace("one of ", ""));
        }
        if let Some(choices) = schema["anyOf"].as_array() {
            let choices: Vec<String> = choices.iter().map(|one| self.type_of(one)).collect();
            return choices.join(", or ");
        }
        match schema["type"].as_str().unwrap_or_default() {
            "object" => format!("table of {}", self.type_of(&schema["additionalProperties"])),
            "integer" if schema["maximum"].as_u64() >= Some(i32::MAX as u64) => {
                format!("integer from {}", schema["minimum"])
            }
            "integer" => format!("{} to {}", schema["minimum"], schema["maximum"]),
            "string" => "text".to_owned(),
            other => other.to_owned(),
        }
    }
}

fn limits() -> String {
    let mebibytes = MAX_FILE_BYTES >> 20;
    format!(
        "## Limits\n\n\
         | What | At most |\n\
         |---|---|\n\
         | Nodes in a cluster | {MAX_NODES} |\n\
         | The cluster file, and each `source` | {mebibytes} MiB |\n\
         | Environments in a file | {MAX_ENVIRONMENTS} |\n\
         | Mistakes shown in one run | {MAX_SHOWN} |\n\n\
         A syntax error that leaves the file's tables unclear hides the other kinds of mistake until it is fixed.\n\
         In a file of over 1 MiB, syntax errors are shown one at a time.\n"
    )
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = object.as_object().into_iter().flatten();
    entries.map(|(key, value)| (key.as_str(), value))
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn split_default(description: &str) -> (&str, &str) {
    match description.strip_suffix(" Required.") {
        Some(meaning) => (meaning, "required"),
        None => match description.split_once(" Default: ") {
            Some((meaning, default)) => (meaning, default.trim_end_matches('.')),
            None => (description, ""),
        },
    }
}

/// `LimitsTable` as "Limits table".
fn heading(type_name: &str) -> String {
    let words = words(type_name).replace("gpus", "GPU");
    let mut letters = words.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    first.into_iter().chain(letters).collect()
}

/// `HostName` as "host name".
fn words(type_name: &str) -> String {
    let mut words = String::new();
    for letter in type_name.chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    let spellings = [
        ("ssh", "SSH"),
        ("url", "URL"),
        ("gres", "GRES"),
        ("slurm", "Slurm"),
        ("unix", "Unix"),
    ];
    spellings
        .iter()
        .fold(words, |words, (plain, proper)| words.replace(plain, proper))
}
