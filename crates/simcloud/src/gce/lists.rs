//! The Compute API's list calls, with pagination.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde_json::{Value, json};

use super::api::Call;
use super::error::{Failure, Result, require};
use super::fields::Mask;
use super::filter::Filter;
use super::json::Json;
use super::{Compute, link};

pub type Row<'a> = (&'a str, &'a Value);

/// Everything whose path starts so.
pub fn under<'a>(
    documents: &'a BTreeMap<String, Value>,
    prefix: &str,
) -> impl Iterator<Item = Row<'a>> + use<'a> {
    let from = documents.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    let prefix = prefix.to_owned();
    from.take_while(move |(path, _)| path.starts_with(&prefix))
        .map(|(path, document)| (path.as_str(), document))
}

/// The members of a collection.
pub fn within<'a>(
    documents: &'a BTreeMap<String, Value>,
    collection: &str,
) -> impl Iterator<Item = Row<'a>> + use<'a> {
    let start = collection.len() + 1;
    under(documents, &format!("{collection}/"))
        .filter(move |(path, _)| !path[start..].contains('/'))
}

impl Compute {
    /// `rows` are sorted by key. Returns this page's rows and the next page's token.
    pub(super) fn page<'a>(
        &self,
        call: &Call,
        rows: impl Iterator<Item = Row<'a>>,
    ) -> Result<(Vec<Row<'a>>, Option<String>)> {
        let filter = Filter::parse(call.parameter("filter"))?;
        let size = match (
            call.parameter("maxResults"),
            call.parameter("maxResults").parse(),
        ) {
            ("" | "0", _) => 500,
            (_, Ok(size @ 1..=500)) => size,
            (other, _) => {
                return Err(Failure::field(
                    "maxResults",
                    other,
                    "Must be from 0 to 500.",
                ));
            }
        };
        let size = self.settings.page_size.clamp(1, size);
        let token = call.parameter("pageToken");
        let after = match token {
            "" if self.settings.doubts.empty_pages => return Ok((Vec::new(), Some(encode("")))),
            "" => String::new(),
            _ => decode(token)
                .ok_or_else(|| Failure::field("pageToken", token, "Invalid page token."))?,
        };
        let rows: Box<dyn Iterator<Item = Row<'a>>> = match call.parameter("orderBy") {
            "" | "name" => Box::new(rows.skip_while(|(key, _)| *key <= after.as_str())),
            "creationTimestamp desc" => {
                let mut rows: Vec<Row> = rows.collect();
                rows.sort_by_key(|(_, row)| std::cmp::Reverse(row["creationTimestamp"].text()));
                let seen = rows
                    .iter()
                    .position(|(key, _)| *key == after)
                    .map_or(0, |at| at + 1);
                Box::new(rows.into_iter().skip(seen))
            }
            other => return Err(Failure::field("orderBy", other, "Unsupported order.")),
        };
        let mut rows: Vec<Row> = rows
            .filter(|(_, row)| filter.passes(row))
            .take(size + 1)
            .collect();
        let more = rows.len() > size;
        rows.truncate(size);
        let token = rows.last().filter(|_| more).map(|(key, _)| encode(key));
        Ok((rows, token))
    }

    /// A page of documents that are not stored, under `key`.
    pub(super) fn page_of(
        &self,
        call: &Call,
        key: &str,
        rows: &BTreeMap<String, Value>,
    ) -> Result<Value> {
        let (rows, token) = self.page(call, under(rows, ""))?;
        let items: Vec<&Value> = rows.into_iter().map(|(_, row)| row).collect();
        Ok(json!({key: items, "nextPageToken": token}))
    }

    pub(super) fn list(&self, call: &Call, mask: &Mask) -> Result<Value> {
        let (collection, kind) = (call.path.as_str(), link::name(&call.path));
        let both = call.query.contains_key("filter") && call.query.contains_key("orderBy");
        require(!both, "A list can't take both a filter and an order.")?;
        if kind == "resizeRequests" {
            self.find(link::parent(collection))?;
        }
        if self.faults.unreachable.contains(link::place(collection)) {
            return Err(Failure::internal());
        }
        let keyed = |row: Value| (link::stored(&row["selfLink"]).to_owned(), row);
        let fixed: BTreeMap<_, _> = self.fixed(collection).into_iter().map(keyed).collect();
        let rows = within(self.listed(kind), collection).chain(under(&fixed, ""));
        let (rows, token) = self.page(call, rows)?;
        let copy = |(_, row): Row| Some(mask.within("items")?.copy(row));
        let mut reply = json!({"kind": format!("compute#{}List", link::singular(kind)), "id": collection,
            "selfLink": link::url(collection), "nextPageToken": token});
        reply["items"] = rows.into_iter().filter_map(copy).collect();
        Ok(reply)
    }

    pub(super) fn aggregated_list(&self, call: &Call, mask: &Mask) -> Result<Value> {
        let kind = link::name(&call.path);
        let project = link::parent(link::parent(&call.path));
        let mut zones = self.settings.zones.clone();
        zones.sort();
        let (lost, zones): (Vec<_>, Vec<_>) = zones
            .into_iter()
            .partition(|zone| self.faults.unreachable.contains(zone));
        let mut scopes = vec![
            "global".to_owned(),
            format!("regions/{}", self.settings.region),
        ];
        scopes.extend(zones.iter().map(|zone| format!("zones/{zone}")));
        let rows = |scope: &String| within(self.listed(kind), &format!("{project}/{scope}/{kind}"));
        let (rows, token) = self.page(call, scopes.iter().flat_map(rows))?;
        let mut reply = json!({"kind": format!("compute#{}AggregatedList", link::singular(kind)), "id": call.path,
            "selfLink": link::url(&call.path), "nextPageToken": token, "items": {}});
        for scope in &scopes {
            let here = format!("{project}/{scope}");
            let mask = mask
                .within("items")
                .and_then(|mask| mask.within(scope)?.within(kind));
            let rows = rows.iter().filter(|(path, _)| link::scope(path) == here);
            let items: Vec<Value> = rows.filter_map(|(_, row)| Some(mask?.copy(row))).collect();
            if !items.is_empty() {
                reply["items"][scope][kind] = items.into();
            } else if scope.starts_with("zones/") {
                let message = format!("There are no results for scope '{scope}' on this page.");
                reply["items"][scope]["warning"] =
                    json!({"code": "NO_RESULTS_ON_PAGE", "message": message});
            }
        }
        reply["unreachables"] = lost.iter().map(|zone| format!("zones/{zone}")).collect();
        Ok(reply)
    }

    /// What lists show, which a fault can keep from following the VMs.
    pub(super) fn listed(&self, kind: &str) -> &BTreeMap<String, Value> {
        let stale = self.faults.stale(self.now).filter(|_| kind == "instances");
        stale.unwrap_or(&self.documents)
    }
}

fn encode(key: &str) -> String {
    key.bytes()
        .fold("p".into(), |token, byte| token + &format!("{byte:02x}"))
}

fn decode(token: &str) -> Option<String> {
    let digits = token.strip_prefix('p')?;
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    String::from_utf8(
        (0..digits.len())
            .step_by(2)
            .map(byte)
            .collect::<Option<_>>()?,
    )
    .ok()
}
