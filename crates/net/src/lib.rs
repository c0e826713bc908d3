//! The cluster's certificate authority, TLS, the HTTP server and client, and clients of its monitoring and log servers.

pub mod client;
pub mod connections;
pub mod log_server;
pub mod monitoring;
pub mod server;
pub mod tls;

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use anyhow::{Context, Result};

/// On every address, and on IPv4 alone where there is no IPv6.
pub fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
        .with_context(|| format!("can't listen on port {port}"))
}
