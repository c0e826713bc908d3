//! Searching the services' logs.

use anyhow::{Context, Result, ensure};
use proto::logs::{Hits, MOST_HITS, Search, Server};
use reqwest::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::indices::Kind;
use host::BadRequest;

const MAX_TEXT_CHARS: usize = 1000;

pub fn search(server: &Server, search: &Search) -> Result<Hits> {
    let message = format!("a search has at most {MAX_TEXT_CHARS} characters, and {MOST_HITS} hits");
    ensure!(
        search.text.chars().count() <= MAX_TEXT_CHARS && search.limit <= Some(MOST_HITS),
        BadRequest(message)
    );
    let reply = Client::new(server)?.call(
        Method::POST,
        &path(&server.prefix),
        query(search).to_string(),
    )?;
    let reply = reply.checked()?;
    ensure!(
        reply["timed_out"] != true && reply["_shards"]["failed"].as_u64() <= Some(0),
        "the log server could search only some of the logs"
    );
    let hits = reply["hits"]["hits"]
        .as_array()
        .context("the log server's answer has no hits")?;
    let lines = hits
        .iter()
        .map(|hit| serde_json::from_value(hit["_source"].clone()));
    Ok(Hits {
        total: reply["hits"]["total"]["value"].as_u64().unwrap_or_default(),
        lines: lines.collect::<Result<_, _>>()?,
    })
}

pub(super) fn path(prefix: &str) -> String {
    format!("{}*/_search", Kind::Logs.stem(prefix))
}

fn query(search: &Search) -> Value {
    let words = Some(&search.text).filter(|text| !text.trim().is_empty());
    let time = |bound: &str, seconds: u64| json!({"range": {"@timestamp": {bound: seconds, "format": "epoch_second"}}});
    // `match_phrase` is exact for a keyword, and still works in an index that was made without our template.
    let filters = [
        words.map(|text| json!({"match": {"message": {"query": text, "operator": "and"}}})),
        search
            .host
            .as_ref()
            .map(|host| json!({"match_phrase": {"host": host}})),
        search
            .service
            .as_ref()
            .map(|service| json!({"match_phrase": {"service": service}})),
        search.since.map(|seconds| time("gte", seconds)),
        search.until.map(|seconds| time("lte", seconds)),
    ];
    json!({
        "size": search.limit.unwrap_or(100),
        "timeout": "30s",
        "sort": [{"@timestamp": {"order": "desc", "unmapped_type": "date"}}],
        "query": {"bool": {"filter": Vec::from_iter(filters.into_iter().flatten())}},
    })
}
