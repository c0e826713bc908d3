//! The documents of every service, by collection and id.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OpenStack;
use crate::json::Json;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub document: Value,
    /// Increases with each new entry.
    pub serial: u64,
    /// The cloud created the resource, not a client.
    pub is_given: bool,
}

impl OpenStack {
    pub(super) fn new_hex(&mut self) -> String {
        self.counter += 1;
        host::disk::digest(format!("{} {}", self.counter, self.now).as_bytes())
    }

    pub(super) fn new_id(&mut self) -> String {
        let hex = self.new_hex();
        let part = |from: usize, length: usize| &hex[from..from + length];
        format!(
            "{}-{}-4{}-a{}-{}",
            part(0, 8),
            part(8, 4),
            part(12, 3),
            part(15, 3),
            part(18, 12)
        )
    }

    /// Stores a document, assigns an id if the document has none, and returns the id.
    pub(super) fn keep(&mut self, kind: &str, mut document: Value) -> String {
        document.default_to("id", self.new_id());
        let id = document["id"].text().to_owned();
        let entry = Entry {
            document,
            serial: self.counter,
            is_given: false,
        };
        let entries = self.documents.entry(kind.into()).or_default();
        entries.insert(id.clone(), entry);
        id
    }

    /// Takes all that was kept after the counter stood at `since` to be the cloud's own.
    pub(super) fn mark_seeded_since(&mut self, since: u64) {
        let all = self
            .documents
            .values_mut()
            .flat_map(|collection| collection.values_mut());
        all.for_each(|entry| entry.is_given |= entry.serial > since);
    }

    pub(super) fn entry(&self, kind: &str, id: &str) -> Option<&Entry> {
        self.documents.get(kind)?.get(id)
    }

    pub(super) fn find(&self, kind: &str, id: &str) -> Option<&Value> {
        Some(&self.entry(kind, id)?.document)
    }

    /// Null if there is none.
    pub(super) fn document(&self, kind: &str, id: &Value) -> &Value {
        self.find(kind, id.text()).unwrap_or(&Value::Null)
    }

    /// In the order of their ids.
    pub(super) fn all<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        let entries = self.documents.get(kind).into_iter().flatten();
        entries.map(|(_, entry)| &entry.document)
    }

    pub(super) fn newest_first(&self, kind: &str) -> Vec<Value> {
        let mut entries = Vec::from_iter(self.documents.get(kind).into_iter().flatten());
        entries.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.serial));
        entries
            .iter()
            .map(|(_, entry)| entry.document.clone())
            .collect()
    }

    /// The ids of the documents whose `field` has this value.
    pub(super) fn ids_with(&self, kind: &str, field: &str, value: &str) -> Vec<String> {
        let matching = self.all(kind).filter(|document| document[field] == value);
        matching
            .map(|document| document["id"].text().into())
            .collect()
    }

    pub(super) fn edit(&mut self, kind: &str, id: &str, change: impl FnOnce(&mut Value)) {
        self.counter += 1;
        if let Some(entry) = self
            .documents
            .get_mut(kind)
            .and_then(|collection| collection.get_mut(id))
        {
            change(&mut entry.document);
        }
    }

    pub(super) fn forget(&mut self, kind: &str, id: &str) {
        self.counter += 1;
        self.documents
            .get_mut(kind)
            .map(|collection| collection.remove(id));
    }
}

/// Sets each field that `fields` has.
pub fn overlay(document: &mut Value, fields: &Value) {
    for (key, value) in fields.entries() {
        document[key] = value.clone();
    }
}
