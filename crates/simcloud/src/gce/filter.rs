//! Parses and applies a list call's `filter`: comparisons or regular expressions, never both.

use std::cmp::Ordering;

use regex_lite::Regex;
use serde_json::Value;

use super::error::{Failure, Result};
use super::json::Json;

const DEEPEST: usize = 32;
const OPERATORS: [&str; 9] = ["!=", "<=", ">=", "=", "<", ">", ":", "eq ", "ne "];

pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Compare {
        field: String,
        operator: &'static str,
        value: String,
    },
    Match {
        field: String,
        pattern: Regex,
    },
}

struct Parser<'a> {
    rest: &'a str,
    comparisons: bool,
    patterns: bool,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser {
            rest: text,
            comparisons: false,
            patterns: false,
        };
        let filter = parser.all(0);
        let good = parser.rest.is_empty() && !(parser.comparisons && parser.patterns);
        filter
            .filter(|_| good)
            .ok_or_else(|| Failure::field("filter", text, "Invalid list filter expression."))
    }

    pub fn passes(&self, document: &Value) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.passes(document)),
            Self::Any(parts) => parts.iter().any(|part| part.passes(document)),
            Self::Not(inner) => !inner.passes(document),
            Self::Match { field, pattern } => {
                any(document, field, &|found| pattern.is_match(found))
            }
            Self::Compare {
                field,
                operator,
                value,
            } => any(document, field, &|found| {
                let order = match (found.parse::<i128>(), value.parse::<i128>()) {
                    (Ok(found), Ok(value)) => found.cmp(&value),
                    _ => found.cmp(value),
                };
                let prefix = value.strip_suffix('*');
                match *operator {
                    "<" => order == Ordering::Less,
                    ">" => order == Ordering::Greater,
                    "<=" => order != Ordering::Greater,
                    ">=" => order != Ordering::Less,
                    _ => found == value || prefix.is_some_and(|prefix| found.starts_with(prefix)),
                }
            }),
        }
    }
}

/// Whether any value at a dotted path passes.
fn any(value: &Value, field: &str, test: &dyn Fn(&str) -> bool) -> bool {
    match (value, field.split_once('.').unwrap_or((field, ""))) {
        (Value::Null, _) => false,
        (Value::Array(items), _) => items.iter().any(|item| any(item, field, test)),
        (Value::String(_), ("", _)) => test(value.text()),
        (_, ("", _)) => test(&value.to_string()),
        (_, (first, rest)) => any(&value[first], rest, test),
    }
}

impl Parser<'_> {
    fn take(&mut self, word: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest
            .strip_prefix(word)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// OR binds tighter than AND.
    fn all(&mut self, depth: usize) -> Option<Filter> {
        let mut all = Vec::new();
        self.rest = self.rest.trim_start();
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if !all.is_empty() {
                self.take("AND ");
            }
            let mut any = vec![self.term(depth)?];
            while self.take("OR ") {
                self.comparisons = true;
                any.push(self.term(depth)?);
            }
            all.push(Filter::Any(any));
        }
        Some(Filter::All(all))
    }

    fn term(&mut self, depth: usize) -> Option<Filter> {
        if depth > DEEPEST {
            return None;
        }
        if self.take("(") {
            return self.all(depth + 1).filter(|_| self.take(")"));
        }
        if self.take("NOT ") {
            return Some(Filter::Not(self.term(depth + 1)?.into()));
        }
        let field = self.until(|c| !c.is_ascii_alphanumeric() && !"._-".contains(c));
        let operator = OPERATORS.into_iter().find(|operator| self.take(operator))?;
        let regular = operator.ends_with(' ');
        let value = match ['"', '\'']
            .into_iter()
            .find(|quote| self.take(&quote.to_string()))
        {
            Some(quote) => {
                Some(self.until(|c| c == quote)).filter(|_| self.take(&quote.to_string()))?
            }
            None if regular => self.until(|c| c == ')' && depth > 0),
            None => Some(self.until(|c| c == ')' || c == ' ')).filter(|value| !value.is_empty())?,
        };
        if field.is_empty() {
            return None;
        }
        let filter = if regular {
            self.patterns = true;
            let pattern = Regex::new(&format!("^(?:{value})$")).ok()?;
            Filter::Match { field, pattern }
        } else {
            self.comparisons = true;
            Filter::Compare {
                field,
                operator,
                value,
            }
        };
        Some(match operator {
            "!=" | "ne " => Filter::Not(filter.into()),
            _ => filter,
        })
    }

    fn until(&mut self, ends: impl Fn(char) -> bool) -> String {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken.into()
    }
}
