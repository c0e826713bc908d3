//! Partial replies: `fields=items(name,labels/x),nextPageToken`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use serde_json::Value;

use super::error::{Failure, Result};

const DEEPEST: usize = 32;

/// The fields to keep. With none, all are kept.
#[derive(Debug, Default)]
pub struct Mask(BTreeMap<String, Mask>);

static ALL: Mask = Mask(BTreeMap::new());

impl Mask {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut mask, mut rest) = (Self::default(), text.chars().peekable());
        let good = text.is_empty() || mask.list(&mut rest, 0).is_some() && rest.next().is_none();
        good.then_some(mask)
            .ok_or_else(|| Failure::field("fields", text, "Invalid field selection."))
    }

    fn list(&mut self, rest: &mut Peekable<Chars>, depth: usize) -> Option<()> {
        self.one(rest, depth)?;
        while rest.next_if_eq(&',').is_some() {
            self.one(rest, depth)?;
        }
        Some(())
    }

    fn one(&mut self, rest: &mut Peekable<Chars>, depth: usize) -> Option<()> {
        let name: String = std::iter::from_fn(|| rest.next_if(|c| !",/.()".contains(*c))).collect();
        if name.trim().is_empty() || depth > DEEPEST {
            return None;
        }
        let inner = self.0.entry(name.trim().into()).or_default();
        match rest.next_if(|c| "/.(".contains(*c)) {
            Some('(') => inner
                .list(rest, depth + 1)
                .and(rest.next_if_eq(&')'))
                .map(drop),
            Some(_) => inner.one(rest, depth + 1),
            None => Some(()),
        }
    }

    /// The mask for a field's children.
    pub fn within(&self, key: &str) -> Option<&Self> {
        let named = self.0.get(key).or_else(|| self.0.get("*"));
        named.or(self.0.is_empty().then_some(&ALL))
    }

    pub fn apply(&self, value: &mut Value) {
        if !self.0.is_empty() {
            *value = self.copy(value);
        }
    }

    pub fn copy(&self, value: &Value) -> Value {
        match value {
            Value::Object(fields) if !self.0.is_empty() => {
                let kept = |(key, field): (&String, &Value)| {
                    Some((key.clone(), self.within(key)?.copy(field)))
                };
                Value::Object(fields.iter().filter_map(kept).collect())
            }
            Value::Array(items) => items.iter().map(|item| self.copy(item)).collect(),
            whole => whole.clone(),
        }
    }
}
