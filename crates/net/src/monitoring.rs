//! Queries of Prometheus and Alertmanager, and the TLS settings that all of monitoring shares.

use std::sync::Arc;

use anyhow::{Context, Result};
use proto::monitor::{ALERTMANAGER_PORT, Access, Alert, Labels, PROMETHEUS_PORT, Series};
use rustls::ServerConfig;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::client::Client;

/// The TLS settings of an exporter.
pub fn server_tls(access: &Access) -> Result<Arc<ServerConfig>> {
    crate::tls::server(&access.authority, &access.certificate, &access.key)
}

/// A client that shows monitoring's certificate.
pub fn client(access: &Access) -> Result<Client> {
    Client::new(&access.authority, Some((&access.certificate, &access.key)))
}

/// Prometheus and Alertmanager. Each call blocks for at most [`Client::TIMEOUT`].
pub struct Monitoring {
    client: Client,
    host: String,
}

impl Monitoring {
    pub fn new(access: &Access) -> Result<Self> {
        Ok(Self {
            client: client(access)?,
            host: access.host.clone(),
        })
    }

    /// A query's values from `start` to `end`, in seconds since 1970, at up to about `points` times.
    pub fn range(&self, query: &str, (start, end): (u64, u64), points: u64) -> Result<Vec<Series>> {
        #[derive(Deserialize)]
        struct Reply {
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            result: Vec<Line>,
        }
        #[derive(Deserialize)]
        struct Line {
            metric: Labels,
            values: Vec<(f64, String)>,
        }
        let step = (end.saturating_sub(start) / points.max(1)).max(1);
        let [start, end, step] = [start, end, step].map(|seconds| seconds.to_string());
        let pairs = [
            ("query", query),
            ("start", &start),
            ("end", &end),
            ("step", &step),
        ];
        let reply: Reply = self.json(PROMETHEUS_PORT, "/api/v1/query_range", &pairs)?;
        let point = |(time, text): &(f64, String)| {
            Some((
                *time,
                text.parse().ok().filter(|value: &f64| value.is_finite())?,
            ))
        };
        let series = reply.data.result.into_iter().map(|line| Series {
            points: line.values.iter().filter_map(point).collect(),
            labels: line.metric,
        });
        Ok(series.collect())
    }

    pub fn alerts(&self) -> Result<Vec<Alert>> {
        let pairs = [("silenced", "false"), ("inhibited", "false")];
        self.json(ALERTMANAGER_PORT, "/api/v2/alerts", &pairs)
    }

    fn json<T: DeserializeOwned>(
        &self,
        port: u16,
        path: &str,
        pairs: &[(&str, &str)],
    ) -> Result<T> {
        serde_json::from_slice(&self.client.get((&self.host, port), path, pairs)?)
            .with_context(|| format!("can't understand the answer to {path}"))
    }
}
