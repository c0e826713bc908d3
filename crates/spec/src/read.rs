//! Reads the tree into typed tables, reporting each unknown key and bad value and carrying on.
//!
//! Serde stops at the first error and forgets positions, hence these few traits in its place.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use toml::de::DeValue;

use crate::report::{Mistake, Report, did_you_mean, listed, quoted};
use crate::tree::{Node, Table};

/// Walks the tree, knowing the key path to where it is.
pub struct Reader<'a, 'r> {
    report: &'r mut Report<'a>,
    broken_lines: &'r [Range<usize>],
    path: Vec<&'a str>,
}

/// Anything that can be a key's value. `None` means that a mistake was reported.
pub trait Read: Sized {
    fn read<'a>(node: Node<'a>, reader: &mut Reader<'a, '_>) -> Option<Self>;
}

/// A value that is right or wrong as a whole.
pub trait Scalar: Sized {
    fn parse(value: &DeValue<'_>) -> Result<Self, Mistake>;
}

/// A table with fixed keys. Made by [`table!`].
pub trait Fields: Default {
    fn keys() -> Vec<&'static str>;

    /// Whether the key is one of this table's.
    fn set<'a>(&mut self, key: &str, node: Node<'a>, reader: &mut Reader<'a, '_>) -> bool;
}

/// Declares a table of the file. A refused or absent value leaves its field's `Default`.
/// Fields after `..` lend their keys to this table.
macro_rules! table {
    (
        $(#[$doc:meta])*
        pub struct $name:ident {
            $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)*
            $(..$part:ident: $part_type:ty,)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Default, schemars::JsonSchema)]
        #[schemars(deny_unknown_fields)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $(#[schemars(flatten)] pub $part: $part_type,)*
        }

        impl $crate::read::Fields for $name {
            fn keys() -> Vec<&'static str> {
                let own = vec![$(stringify!($field).trim_start_matches("r#")),*];
                [own, $(<$part_type as $crate::read::Fields>::keys()),*].concat()
            }

            fn set<'a>(
                &mut self,
                key: &str,
                node: $crate::tree::Node<'a>,
                reader: &mut $crate::read::Reader<'a, '_>,
            ) -> bool {
                $(if key == stringify!($field).trim_start_matches("r#") {
                    self.$field = reader.value(node).unwrap_or_default();
                    return true;
                })*
                false $(|| $crate::read::Fields::set(&mut self.$part, key, node, reader))*
            }
        }

        impl $crate::read::Read for $name {
            fn read<'a>(
                node: $crate::tree::Node<'a>,
                reader: &mut $crate::read::Reader<'a, '_>,
            ) -> Option<Self> {
                let table = reader.table(node)?;
                Some(reader.fields(table))
            }
        }
    };
}
pub(crate) use table;

impl<'a, 'r> Reader<'a, 'r> {
    pub fn new(report: &'r mut Report<'a>, broken_lines: &'r [Range<usize>]) -> Self {
        Self {
            report,
            broken_lines,
            path: Vec::new(),
        }
    }

    /// Reads a value, unless it is the parser's guess at a line with a syntax error.
    pub fn value<T: Read>(&mut self, node: Node<'a>) -> Option<T> {
        let start = node.place().start;
        if self.broken_lines.iter().any(|line| line.contains(&start)) {
            self.report.mark_invalid(&self.path);
            return None;
        }
        T::read(node, self)
    }

    pub fn refuse(&mut self, node: Node<'a>, mistake: Mistake) {
        self.report.add(Some(node.place()), mistake);
        self.report.mark_invalid(&self.path);
    }

    pub fn table(&mut self, node: Node<'a>) -> Option<Table<'a>> {
        if node.table().is_none() {
            let header = quoted(&format!("[{}]", self.path.join(".")));
            let help = format!("write a {header} header, with the keys below it");
            self.refuse(node, wrong_type("a table", node.value, help));
        }
        node.table()
    }

    pub fn fields<T: Fields>(&mut self, table: Table<'a>) -> T {
        let mut fields = T::default();
        for (key, node) in table.entries() {
            self.path.push(key);
            let is_known = fields.set(key, node, self);
            self.path.pop();
            if !is_known && !self.report.is_full() {
                self.unknown_key(key, node, &T::keys());
            }
        }
        fields
    }

    fn unknown_key(&mut self, key: &str, node: Node<'a>, known: &[&'static str]) {
        let message = match self.path.join(".") {
            top if top.is_empty() => format!("unknown key {}", quoted(key)),
            table => format!(
                "unknown key {} in {}",
                quoted(key),
                quoted(&format!("[{table}]"))
            ),
        };
        let meant = self.report.closest(key, known.iter().copied());
        let meant = meant.or_else(|| synonym(key, known));
        if let Some(meant) = meant {
            self.report
                .mark_invalid(&[&self.path[..], &[meant]].concat());
        }
        let all = || format!("the valid keys are {}", listed(known.iter().copied()));
        let help = match (&self.path[..], node.table()) {
            // TOML reads a dot in a bare name as the start of another table.
            ([table @ ("users" | "groups" | "accounts" | "qos"), name], Some(_)) => {
                let header = quoted(&format!("[{table}.\"{name}.{key}\"]"));
                let hint = format!("a name with a dot needs quotes, as in {header}");
                meant.map_or(hint.clone(), |meant| {
                    format!("{} If not, {hint}", did_you_mean(meant))
                })
            }
            _ => meant.map_or_else(all, did_you_mean),
        };
        let mistake = Mistake::new(message, help);
        self.report.mark_invalid(&[&self.path[..], &[key]].concat());
        self.report.add(Some(node.key_span()), mistake);
    }
}

/// The key for a word that Slurm or other tools use.
fn synonym(key: &str, known: &[&'static str]) -> Option<&'static str> {
    let meant = match key.to_lowercase().as_str() {
        "count" | "size" => "static",
        "nodes" => "nodesets",
        "cores" => "cpus",
        "mem" | "ram" | "realmemory" => "memory",
        "script" | "command" => "run",
        "authorized_keys" | "keys" => "ssh_keys",
        _ => return None,
    };
    known.contains(&meant).then_some(meant)
}

pub fn wrong_type(expected: &str, found: &DeValue<'_>, help: impl Into<String>) -> Mistake {
    let found = match found {
        DeValue::String(_) => "text",
        DeValue::Integer(_) => "a number",
        DeValue::Float(_) => "a number with a fraction",
        DeValue::Boolean(_) => "true or false",
        DeValue::Datetime(_) => "a date or time of day",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    };
    Mistake::new(format!("expected {expected}, found {found}"), help)
}

impl<T: Scalar> Read for T {
    fn read<'a>(node: Node<'a>, reader: &mut Reader<'a, '_>) -> Option<Self> {
        let parsed = T::parse(node.value);
        parsed.map_err(|mistake| reader.refuse(node, mistake)).ok()
    }
}

impl<T: Read> Read for Option<T> {
    fn read<'a>(node: Node<'a>, reader: &mut Reader<'a, '_>) -> Option<Self> {
        T::read(node, reader).map(Some)
    }
}

/// A list without its repeats and its refused items. One value alone is a list of one.
pub struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Deref<Target = str>> List<T> {
    pub fn strs(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|item| &**item)
    }

    pub fn strings(&self) -> Vec<String> {
        self.strs().map(str::to_owned).collect()
    }
}

impl<T: Scalar + Ord + Clone> Read for List<T> {
    fn read<'a>(node: Node<'a>, reader: &mut Reader<'a, '_>) -> Option<Self> {
        let mut items: Vec<T> = node.items().filter_map(|item| reader.value(item)).collect();
        if items.len() > 1 {
            let mut seen = BTreeSet::new();
            items.retain(|item| seen.insert(item.clone()));
        }
        Some(Self(items))
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("ListOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": item }, item] })
    }
}

/// A table whose keys the user chooses, each a valid `K`, in file order.
///
/// An entry with a mistake is kept, so that references to it don't dangle too.
pub struct Named<K, T>(Vec<(String, T)>, PhantomData<K>);

impl<K, T> Default for Named<K, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<K, T> Named<K, T> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(name, _)| name)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: Scalar, T: Read + Default> Read for Named<K, T> {
    fn read<'a>(node: Node<'a>, reader: &mut Reader<'a, '_>) -> Option<Self> {
        let mut entries = Vec::new();
        for (name, node) in reader.table(node)?.entries() {
            reader.path.push(name);
            if let Err(mistake) = K::parse(&DeValue::String(name.into())) {
                reader.report.add(Some(node.key_span()), mistake);
                // Only the name: the rest of the entry can still be checked.
                reader
                    .report
                    .mark_invalid(&[&reader.path[..], &[ENTRY_NAME]].concat());
            }
            entries.push((name.to_owned(), reader.value(node).unwrap_or_default()));
            reader.path.pop();
        }
        Some(Self(entries, PhantomData))
    }
}

/// As the last part of a key path, stands for the name of the entry.
pub const ENTRY_NAME: &str = "<name>";

impl<K: JsonSchema, T: JsonSchema> JsonSchema for Named<K, T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{}To{}", K::schema_name(), T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "propertyNames": generator.subschema_for::<K>(),
            "additionalProperties": generator.subschema_for::<T>(),
        })
    }
}
