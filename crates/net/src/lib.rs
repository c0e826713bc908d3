//! How slurmyard's processes reach each other, and the servers beside them.
//!
//! | Module | Has |
//! |---|---|
//! | [`tls`] | the cluster's certificate authority, and the TLS settings of both ends |
//! | [`connections`] | the connection limit of every listener that users can reach |
//! | [`https`] | the HTTPS server, on hyper |
//! | [`server`] | blocking handlers on that server: the exporters and the demand API |
//! | [`client`] | the HTTP client, on reqwest |
//! | [`monitoring`] | queries of Prometheus and Alertmanager |
//! | [`log_server`] | calls to OpenSearch or Elasticsearch, and the gate in front of the cluster's own OpenSearch |

pub mod client;
pub mod connections;
pub mod https;
pub mod log_server;
pub mod monitoring;
pub mod server;
pub mod tls;

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use anyhow::{Context, Result};

/// Listens on every address, or on every IPv4 address if the machine has no IPv6.
pub fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
        .with_context(|| format!("can't listen on port {port}"))
}
