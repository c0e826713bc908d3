//! The names, mapping and retention of the cluster's indices.

use anyhow::{Context, Result, ensure};
use proto::logs::Upkeep;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::client::Client;

#[derive(Clone, Copy)]
pub enum Kind {
    /// An index a day.
    Logs,
    /// An index a month.
    Jobs,
}

impl Kind {
    /// No prefix holds a dot, so no cluster's stem starts another's.
    pub fn stem(self, prefix: &str) -> String {
        match self {
            Self::Logs => format!("{prefix}.logs-"),
            Self::Jobs => format!("{prefix}.jobs-"),
        }
    }

    pub fn index(self, prefix: &str, seconds: u64) -> String {
        let period = match self {
            Self::Logs => "%Y.%m.%d",
            Self::Jobs => "%Y.%m",
        };
        format!(
            "{}{}",
            self.stem(prefix),
            moment(seconds.saturating_mul(1_000_000)).strftime(period)
        )
    }

    /// Whether the index is the cluster's, and can hold only documents from before `cutoff`.
    fn has_expired(self, index: &str, prefix: &str, cutoff: u64) -> bool {
        let first_kept = self.index(prefix, cutoff);
        let shape = |name: &str| {
            Some(
                name.strip_prefix(&self.stem(prefix))?
                    .replace(|c: char| c.is_ascii_digit(), "0"),
            )
        };
        shape(index) == shape(&first_kept) && index < first_kept.as_str()
    }
}

pub fn moment(microseconds: u64) -> jiff::Timestamp {
    let moment = i64::try_from(microseconds)
        .ok()
        .and_then(|microseconds| jiff::Timestamp::from_microsecond(microseconds).ok());
    moment.unwrap_or_default()
}

pub fn template_path(prefix: &str) -> String {
    format!("_index_template/{prefix}")
}

fn template(prefix: &str) -> Value {
    let kinds = [
        (json!({"type": "date_nanos"}), "@timestamp"),
        (
            json!({"type": "date", "format": "epoch_second"}),
            "submitted started ended",
        ),
        (json!({"type": "text"}), "message"),
        (
            json!({"type": "long"}),
            "priority uid job_id exit_code signal elapsed_seconds waited_seconds time_limit_minutes cpus",
        ),
        (
            json!({"type": "keyword", "ignore_above": 4096}),
            "cluster host service shown_id user group account partition qos mcs_label state tres nodes name directory",
        ),
    ];
    let fields = kinds
        .iter()
        .flat_map(|(kind, names)| names.split(' ').map(|name| (name.to_owned(), kind.clone())));
    json!({
        "index_patterns": ([Kind::Logs, Kind::Jobs].map(|kind| kind.stem(prefix) + "*")),
        "priority": 200,
        "template": {
            "settings": {"number_of_shards": 1, "auto_expand_replicas": "0-1"},
            "mappings": {"dynamic": false, "properties": Map::from_iter(fields)},
        },
    })
}

/// An index keeps the mapping that it was made with, so no machine sends before the template is there.
pub fn prepare(client: &Client<'_>, is_controller: bool) -> Result<()> {
    let prefix = &client.server.prefix;
    let reply = match is_controller {
        true => client.call(
            Method::PUT,
            &template_path(prefix),
            template(prefix).to_string(),
        )?,
        false => client.call(Method::GET, &template_path(prefix), String::new())?,
    };
    ensure!(
        is_controller || reply.status != 404,
        "the controller has yet to install the index template"
    );
    match reply.status {
        // The site does not let this login manage templates.
        403 => Ok(()),
        _ => reply.checked().map(drop),
    }
}

/// Deletes the indices that are past their retention.
pub fn expire(client: &Client<'_>, upkeep: &Upkeep, now: u64) -> Result<()> {
    let prefix = &client.server.prefix;
    for (kind, keep) in [
        (Kind::Logs, upkeep.keep_logs),
        (Kind::Jobs, upkeep.keep_jobs),
    ] {
        let Some(cutoff) = keep.map(|seconds| now.saturating_sub(seconds)) else {
            continue;
        };
        let path = format!("{}*/_settings/index.uuid", kind.stem(prefix));
        let found = client.call(Method::GET, &path, String::new())?.checked()?;
        let names = found
            .as_object()
            .context("the log server did not list its indices")?
            .keys();
        for index in names.filter(|index| kind.has_expired(index, prefix, cutoff)) {
            client
                .call(Method::DELETE, index, String::new())?
                .checked()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_wholly_old_indices_expire() {
        let noon_on_2026_03_15 = 1_773_576_000;
        for (kind, index, expected) in [
            (Kind::Logs, "c1.logs-2026.03.14", true),
            (Kind::Logs, "c1.logs-2026.03.15", false),
            (Kind::Logs, "c1.logs-2020.01.01-kept", false),
            (Kind::Logs, "c0.logs-2020.01.01", false),
            (Kind::Logs, "c1.jobs-2020.01", false),
            (Kind::Jobs, "c1.jobs-2026.02", true),
            (Kind::Jobs, "c1.jobs-2026.03", false),
        ] {
            assert_eq!(
                kind.has_expired(index, "c1", noon_on_2026_03_15),
                expected,
                "{index}"
            );
        }
    }
}
