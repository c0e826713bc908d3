//! The parsed TOML with its positions, seen with an environment's overlay laid on it.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::report::{Finding, MAX_FINDINGS, Mistake};

/// Above this size only the first syntax error is found: the parser would keep millions of them.
const MAX_RECOVERED_BYTES: usize = 1 << 20;

/// As much of a file as could be parsed.
pub struct Document<'a> {
    root: DeTable<'a>,
    /// At most one a line.
    pub syntax_errors: Vec<Finding>,
    /// The lines with syntax errors, whose values are the parser's guesses.
    pub broken_lines: Vec<Range<usize>>,
    /// Whether the errors leave every other key in the table that it was meant for.
    pub is_structure_intact: bool,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Self {
        let is_recovered = text.len() <= MAX_RECOVERED_BYTES;
        let (root, mut errors) = if is_recovered {
            let (root, errors) = DeTable::parse_recoverable(text);
            (root.into_inner(), errors)
        } else {
            match DeTable::parse(text) {
                Ok(root) => (root.into_inner(), Vec::new()),
                Err(error) => (DeTable::new(), vec![error]),
            }
        };
        errors.sort_by_key(|error| error.span().map(|span| span.start));

        let mut document = Self {
            root,
            syntax_errors: Vec::new(),
            broken_lines: Vec::new(),
            is_structure_intact: errors.is_empty() || is_recovered && errors.len() < MAX_FINDINGS,
        };
        for error in errors.iter().take(MAX_FINDINGS) {
            document.note_error(text, error);
        }
        document
    }

    fn note_error(&mut self, text: &str, error: &toml::de::Error) {
        let span = error.span().unwrap_or_default();
        let start = text.floor_char_boundary(span.start);
        if self
            .broken_lines
            .last()
            .is_some_and(|line| start < line.end)
        {
            return;
        }
        let from = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let to = text[start..].find('\n').map_or(text.len(), |at| start + at);
        let line = &text[from..to];
        self.broken_lines.push(from..to + 1);
        self.is_structure_intact &= is_simple_assignment(line);
        let mistake = Mistake::new(error.message(), syntax_help(line, error.message()));
        self.syntax_errors.push(Finding::at(span, mistake));
    }

    pub fn root(&self) -> Table<'_> {
        Table {
            base: &self.root,
            overlay: None,
        }
    }

    /// The entries of `[env]`.
    pub fn environments(&self) -> impl Iterator<Item = (&str, Node<'_>)> {
        let table = self.root().get("env").and_then(|node| node.table());
        table.into_iter().flat_map(Table::entries)
    }

    /// The file with `[env.NAME]` laid over it.
    pub fn overlaid(&self, env: &str) -> Option<Table<'_>> {
        let overlay = self.root().find(&["env", env])?.value.as_table()?;
        Some(Table {
            base: &self.root,
            overlay: Some(overlay),
        })
    }
}

/// Whether this is `key = value` with nothing in it that could run on to the next line.
fn is_simple_assignment(line: &str) -> bool {
    let is_key = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    line.split_once('=').is_some_and(|(key, value)| {
        !key.trim().is_empty()
            && key.trim().chars().all(is_key)
            && !value.trim().is_empty()
            && ["[", "{", "\"\"\"", "'''"]
                .iter()
                .all(|opener| !value.contains(opener))
    })
}

fn syntax_help(line: &str, message: &str) -> String {
    let bare_value = line.split_once('=').and_then(|(_, value)| {
        let value = value.split('#').next()?.trim();
        let is_bare = !value.is_empty() && !value.starts_with(['[', '{']);
        (is_bare && value.len() <= 60 && !value.contains(['"', '\'', '\\'])).then_some(value)
    });
    if message.contains("duplicate") {
        "set each key, and declare each table, only once".to_owned()
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight quotes, `\"`".to_owned()
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "replace the no-break or other Unicode space on this line with a plain space".to_owned()
    } else if let Some(value) = bare_value.filter(|_| is_simple_assignment(line)) {
        format!("if the value is text, put it in quotes: `\"{value}\"`")
    } else {
        "the file is TOML: `[table]` headers and `key = value` lines, with text in quotes"
            .to_owned()
    }
}

/// A table with, perhaps, another laid over it: tables merge, and everything else replaces.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    base: &'a DeTable<'a>,
    overlay: Option<&'a DeTable<'a>>,
}

type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

impl<'a> Table<'a> {
    /// In file order, with what the overlay adds at the end.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Node<'a>)> {
        let added = self.overlay.into_iter().flatten();
        let added = added.filter(move |(key, _)| !self.base.contains_key(name(key)));
        let kept = self.base.iter();
        kept.map(move |entry| (name(entry.0), self.merge(entry)))
            .chain(added.map(|entry| (name(entry.0), Node::of(entry))))
    }

    pub fn get(self, key: &str) -> Option<Node<'a>> {
        match self.base.get_key_value(key) {
            Some(entry) => Some(self.merge(entry)),
            None => self.overlay?.get_key_value(key).map(Node::of),
        }
    }

    pub fn find(self, path: &[&str]) -> Option<Node<'a>> {
        let (first, rest) = path.split_first()?;
        let mut keys = rest.iter();
        keys.try_fold(self.get(first)?, |node, key| node.table()?.get(key))
    }

    fn merge(self, base: Entry<'a>) -> Node<'a> {
        let above = self
            .overlay
            .and_then(|table| table.get_key_value(name(base.0)));
        let Some(above) = above else {
            return Node::of(base);
        };
        match (base.1.get_ref(), above.1.get_ref()) {
            (DeValue::Table(_), DeValue::Table(overlay)) => Node {
                overlay: Some(overlay),
                ..Node::of(base)
            },
            _ => Node::of(above),
        }
    }
}

fn name<'a>(key: &'a Spanned<DeString<'_>>) -> &'a str {
    key.get_ref()
}

/// A value and where it was written.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub value: &'a DeValue<'a>,
    entry: Entry<'a>,
    overlay: Option<&'a DeTable<'a>>,
}

impl<'a> Node<'a> {
    fn of(entry: Entry<'a>) -> Self {
        Self {
            value: entry.1.get_ref(),
            entry,
            overlay: None,
        }
    }

    pub fn key_span(self) -> Range<usize> {
        self.entry.0.span()
    }

    /// What to underline for a mistake in this value.
    pub fn place(self) -> Range<usize> {
        match self.value {
            DeValue::Table(_) => self.key_span(),
            _ => self.entry.1.span(),
        }
    }

    pub fn table(self) -> Option<Table<'a>> {
        Some(Table {
            base: self.value.as_table()?,
            overlay: self.overlay,
        })
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(self) -> impl Iterator<Item = Node<'a>> {
        let items = match self.value {
            DeValue::Array(items) => &items[..],
            _ => std::slice::from_ref(self.entry.1),
        };
        items.iter().map(move |item| Node::of((self.entry.0, item)))
    }
}
