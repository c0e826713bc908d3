//! How slurmyard's processes reach each other, and the servers beside them.
//!
//! | Module | Has |
//! |---|---|
//! | [`tls`] | the cluster's certificate authority, and the TLS settings of both ends |
//! | [`connections`] | the connection limit of every listener that users can reach |
//! | [`https`] | the HTTPS server, on hyper |
//! | [`server`] | blocking handlers on that server: the exporters and the demand API |
//! | [`client`] | the HTTP client, on reqwest |
//! | [`nudge`] | the daemon's request for an early heartbeat |
//! | [`monitoring`] | queries of Prometheus and Alertmanager |
//! | [`log_server`] | calls to OpenSearch or Elasticsearch, and the gate in front of the cluster's own OpenSearch |

pub mod client;
pub mod connections;
pub mod https;
pub mod log_server;
pub mod monitoring;
pub mod nudge;
pub mod server;
pub mod tls;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};

pub fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind(&every_address(port)[..])
        .with_context(|| format!("can't listen on port {port}"))
}

/// The first takes IPv4 too. `bind` tries the second if the machine has no IPv6.
fn every_address(port: u16) -> [SocketAddr; 2] {
    [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ]
}
