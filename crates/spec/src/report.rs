//! Collects mistakes, locates each in the file by its key path, and suggests corrections for misspelt names.

use std::collections::HashSet;
use std::ops::Range;

use crate::problems::MAX_SHOWN;
use crate::tree::{Node, Table};

/// Past this many, mistakes are dropped, so that a very wrong file costs no more than a right one.
pub const MAX_FINDINGS: usize = 1000;

/// A cause and a suggestion.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Mistake {
    pub message: String,
    pub help: String,
}

impl Mistake {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: help.into(),
        }
    }
}

/// A mistake and the bytes of the file that it is about.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Finding {
    pub span: Option<Range<usize>>,
    pub mistake: Mistake,
}

impl Finding {
    pub fn at(span: Range<usize>, mistake: Mistake) -> Self {
        let span = Some(span);
        Self { span, mistake }
    }

    pub fn anywhere(mistake: Mistake) -> Self {
        let span = None;
        Self { span, mistake }
    }
}

/// The mistakes of one reading of the file. A path that the file lacks stands for its nearest parent.
pub struct Report<'a> {
    root: Table<'a>,
    findings: Vec<Finding>,
    invalid: HashSet<String>,
}

impl<'a> Report<'a> {
    pub fn new(root: Table<'a>) -> Self {
        Self {
            root,
            findings: Vec::new(),
            invalid: HashSet::new(),
        }
    }

    pub fn into_findings(self) -> Vec<Finding> {
        self.findings
    }

    pub fn is_full(&self) -> bool {
        self.findings.len() >= MAX_FINDINGS
    }

    pub fn add(&mut self, span: Option<Range<usize>>, mistake: Mistake) {
        if !self.is_full() {
            self.findings.push(Finding { span, mistake });
        }
    }

    /// Points at the last key of the path.
    pub fn key(&mut self, path: &[&str], message: impl Into<String>, help: impl Into<String>) {
        let span = self.nearest(path).map(|node| node.key_span());
        self.add(span, Mistake::new(message, help));
    }

    /// Points at the value at the path, or at its key if it is a table.
    pub fn value(&mut self, path: &[&str], message: impl Into<String>, help: impl Into<String>) {
        let span = self.nearest(path).map(|node| node.place());
        self.add(span, Mistake::new(message, help));
    }

    /// Points at one string of the list at the path.
    pub fn item(
        &mut self,
        path: &[&str],
        item: &str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        if self.is_full() {
            return;
        }
        let span = self.nearest(path).map(|list| {
            let found = list.items().find(|node| node.value.as_str() == Some(item));
            found.unwrap_or(list).place()
        });
        self.add(span, Mistake::new(message, help));
    }

    /// Reports a key that a table needs, unless it is there but was refused or misspelt.
    pub fn missing(&mut self, table: &[&str], key: &str, help: impl Into<String>) {
        if !self.is_invalid(&[table, &[key]].concat()) {
            let name = quoted(&format!("[{}]", table.join(".")));
            self.key(table, format!("{name} has no `{key}`"), help);
        }
    }

    /// Reports each of these keys that the table has, as being only for `scope`.
    pub fn refuse_keys<'k>(
        &mut self,
        table: &[&str],
        keys: impl IntoIterator<Item = &'k str>,
        scope: &str,
        help: &str,
    ) {
        for key in keys {
            let path = [table, &[key]].concat();
            if self.has(&path) {
                self.key(&path, format!("`{key}` is only for {scope}"), help);
            }
        }
    }

    /// Reports the duration at this path as outside `range`, such as "1 minute to 30 days".
    pub fn out_of_range(&mut self, path: &[&str], range: &str) {
        let message = format!("`{}` is out of range", path.last().unwrap_or(&""));
        self.value(path, message, format!("use a duration from {range}"));
    }

    /// Reports a table that has only one of `user_key` and `password`.
    pub fn require_full_login(
        &mut self,
        table: &str,
        user_key: &str,
        (has_user, has_password): (bool, bool),
    ) {
        if has_password && !has_user {
            let help = format!("add `{user_key}`, or remove `password`");
            self.missing(&[table], user_key, help);
        } else if has_user && !has_password {
            let help = "set its source, like `password = { env = \"PASSWORD\" }`";
            self.missing(&[table], "password", help);
        }
    }

    /// Records that a value was rejected, so that its absence is not reported as a second mistake.
    pub fn mark_invalid(&mut self, path: &[&str]) {
        if !self.is_full() {
            self.invalid.insert(path.join("\0"));
        }
    }

    /// Whether this value, a part of this list, or a table around it was refused.
    pub fn is_invalid(&self, path: &[&str]) -> bool {
        !self.invalid.is_empty()
            && (1..=path.len()).any(|depth| self.invalid.contains(&path[..depth].join("\0")))
    }

    /// Whether the file gives anything at the path.
    pub fn has(&self, path: &[&str]) -> bool {
        self.root.find(path).is_some()
    }

    /// Whether the file gives an empty list at the path.
    pub fn is_empty_list(&self, path: &[&str]) -> bool {
        let list = self.root.find(path).and_then(|node| node.value.as_array());
        list.is_some_and(|list| list.is_empty())
    }

    /// The candidate that `wrong` is most likely a misspelling of.
    pub fn closest<'c>(
        &self,
        wrong: &str,
        candidates: impl IntoIterator<Item = &'c str>,
    ) -> Option<&'c str> {
        // Thousands of wrong names times thousands of candidates would take minutes.
        if self.findings.len() > MAX_SHOWN {
            return None;
        }
        closest(wrong, candidates)
    }

    /// "did you mean ...?", or else the other advice.
    pub fn suggest<'c>(
        &self,
        wrong: &str,
        candidates: impl IntoIterator<Item = &'c str>,
        otherwise: impl Into<String>,
    ) -> String {
        let meant = self.closest(wrong, candidates);
        meant.map_or_else(|| otherwise.into(), did_you_mean)
    }

    fn nearest(&self, path: &[&str]) -> Option<Node<'a>> {
        let mut depths = (1..=path.len()).rev();
        depths.find_map(|depth| self.root.find(&path[..depth]))
    }
}

/// The candidate within a few typos of `wrong`, ignoring letter case and separators.
pub fn closest<'c>(wrong: &str, candidates: impl IntoIterator<Item = &'c str>) -> Option<&'c str> {
    const LONGEST: usize = 80;
    if wrong.len() > LONGEST {
        return None;
    }
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let wrong = plain(wrong);
    let typos = wrong.len().div_ceil(4).min(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= LONGEST)
        .filter(|candidate| candidate.len().abs_diff(wrong.len()) <= 2 * typos + 1)
        .map(|candidate| (strsim::osa_distance(&wrong, &plain(candidate)), candidate))
        .filter(|(distance, _)| *distance <= typos && *distance < wrong.len())
        .min()
        .map(|(_, candidate)| candidate)
}

pub fn did_you_mean(name: &str) -> String {
    format!("did you mean {}?", quoted(name))
}

/// The user's text in backticks, cut short if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// The first few names, each in backticks.
pub fn listed<'n>(names: impl IntoIterator<Item = &'n str>) -> String {
    const MOST: usize = 24;
    let mut names = names.into_iter();
    let mut shown: Vec<String> = names.by_ref().take(MOST).map(quoted).collect();
    shown.extend(names.next().map(|_| "...".to_owned()));
    shown.join(", ")
}
