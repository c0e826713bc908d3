//! Charts, alerts and logs. No query comes from a browser: it only names a job or a node that it may see.

use std::path::Path;

use anyhow::{Context, Result};
use host::disk::Stored;
use proto::logs::{SEARCH_SETTINGS, Search, Server};
use proto::monitor::charts::{self, Chart};
use proto::monitor::{ACCESS, Access};
use serde_json::{Value, json, to_value};
use slurm::client::history::JobRecord;

use super::{Portal, blocking};
use crate::messages::{ApiError, ApiResult, Viewer};

const POINTS: u64 = 180;
const MAX_SERIES: usize = 128;

pub struct Monitoring {
    access: Option<Access>,
    logs: Option<Server>,
}

/// Loads a file of root's that systemd has passed as a credential.
fn load_credential<T: Stored>(path: &str) -> Result<Option<T>> {
    let Some(folder) = std::env::var_os("CREDENTIALS_DIRECTORY") else {
        return Ok(None);
    };
    T::load(&Path::new(&folder).join(proto::portal::credential(path)))
}

impl Monitoring {
    pub fn new() -> Result<Self> {
        Ok(Self {
            access: load_credential(ACCESS)?,
            logs: load_credential(SEARCH_SETTINGS)?,
        })
    }

    pub fn has_metrics(&self) -> bool {
        self.access.is_some()
    }

    pub fn has_logs(&self) -> bool {
        self.logs.is_some()
    }

    fn access(&self) -> ApiResult<Access> {
        self.access
            .clone()
            .ok_or_else(|| ApiError::not_found("This cluster has no `monitor` role."))
    }
}

pub async fn job_charts(portal: &Portal, job: &JobRecord) -> ApiResult<Value> {
    let (id, end) = (job.id, job.ended.unwrap_or(crate::now()));
    let start = job.started.unwrap_or(end).min(end);
    draw(portal, (start, end), move |window| charts::job(id, window)).await
}

pub async fn node_charts(portal: &Portal, node: &str, span: (u64, u64)) -> ApiResult<Value> {
    let node = node.to_owned();
    draw(portal, span, move |window| charts::node(&node, window)).await
}

async fn draw(
    portal: &Portal,
    span: (u64, u64),
    choose: impl FnOnce(&str) -> Vec<Chart>,
) -> ApiResult<Value> {
    let access = portal.monitoring.access()?;
    // More points than samples would only draw stairs.
    let points = ((span.1 - span.0) / access.scrape_seconds.max(1)).clamp(1, POINTS);
    let step = ((span.1 - span.0) / points).max(1);
    let wanted = choose(&charts::window(access.scrape_seconds, step));
    let ask = move || {
        let (prometheus, mut drawn) = (net::monitoring::Monitoring::new(&access)?, Vec::new());
        for Chart {
            title,
            unit,
            lines: queries,
        } in wanted
        {
            let mut lines = Vec::new();
            for query in queries {
                let found = prometheus.range(&query.query, span, points)?.into_iter();
                let found = found
                    .filter(|series| !series.points.is_empty())
                    .take(MAX_SERIES);
                lines.extend(found.map(
                    |series| json!({"name": query.name(&series.labels), "points": series.points}),
                ));
            }
            if !lines.is_empty() {
                drawn.push(json!({"title": title, "unit": unit, "lines": lines, "span": span, "step": step}));
            }
        }
        Ok(drawn.into())
    };
    Ok(blocking(ask).await.context("Prometheus does not answer")?)
}

/// Alerts about tenants name them, so with `PrivateData` only administrators get any.
pub async fn alerts(portal: &Portal, viewer: &Viewer) -> ApiResult<Value> {
    let access = portal.monitoring.access()?;
    if portal.config.is_private && !viewer.is_admin {
        return Err(ApiError::forbidden("Only administrators see alerts here."));
    }
    let fetch = async {
        let alerts = blocking(move || net::monitoring::Monitoring::new(&access)?.alerts()).await;
        Ok(to_value(alerts.context("Alertmanager does not answer")?)?)
    };
    portal.cache.get("alerts".into(), fetch).await
}

pub async fn logs(portal: &Portal, search: Search) -> ApiResult<Value> {
    let server = portal.monitoring.logs.clone();
    let server = server.ok_or_else(|| ApiError::not_found("This cluster ships no logs."))?;
    Ok(to_value(
        blocking(move || net::log_server::search(&server, &search)).await?,
    )?)
}
