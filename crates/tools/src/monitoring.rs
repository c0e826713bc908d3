//! Sends queries to the HTTP APIs of the cluster's monitoring services.

use anyhow::{Context, Result, bail};
use host::disk::Stored;
use proto::monitor::{self, Access};

/// A page of one of monitoring's services, for root on its host. `pairs` are like `name=value`.
pub fn get(service: &str, host: Option<&str>, path: &str, pairs: &[String]) -> Result<Vec<u8>> {
    let access = Access::load(monitor::ACCESS.as_ref())?;
    let access = access.context("this host has neither the `monitor` nor the `portal` role")?;
    let port = match service {
        "prometheus" => monitor::PROMETHEUS_PORT,
        "alertmanager" => monitor::ALERTMANAGER_PORT,
        "node" => monitor::NODE_EXPORTER_PORT,
        "agent" => monitor::AGENT_PORT,
        "daemon" => monitor::DAEMON_PORT,
        _ => bail!("unknown service: name prometheus, alertmanager, node, agent or daemon"),
    };
    let pairs = pairs
        .iter()
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    net::monitoring::client(&access)?.get(
        (host.unwrap_or(&access.host), port),
        path,
        &Vec::from_iter(pairs),
    )
}
