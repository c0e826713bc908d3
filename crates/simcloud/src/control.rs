//! The server and client of simcloud's control API, under `/simcloud/` on the loopback port.
//!
//! `GET inventory`, `POST faults` with a fault, `POST skip` with seconds, `POST settings`, and `POST locate` with a
//! host and a port.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_slice, to_value};

use crate::http::{Request, Response};
use crate::model::Model;
use crate::service::Shared;

pub const PREFIX: &str = "/simcloud/";
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn answer(shared: &Shared<impl Model>, request: &Request) -> Response {
    let carry_out = || -> Result<Value> {
        Ok(
            match (
                request.verb.as_str(),
                request.target.trim_start_matches(PREFIX),
            ) {
                ("GET", "inventory") => to_value(shared.durably(|cloud| cloud.inventory()))?,
                ("POST", "faults") => {
                    to_value(shared.durably(|cloud| cloud.inject(&from_slice(&request.body)?))?)?
                }
                ("POST", "skip") => to_value(shared.skip(Duration::from_secs(
                    from_slice::<u32>(&request.body)?.into(),
                )))?,
                ("POST", "settings") => {
                    let settings = from_slice(&request.body)?;
                    to_value(shared.durably(|cloud| cloud.take_settings(settings)))?
                }
                ("POST", "locate") => {
                    let (host, port): (String, u16) = from_slice(&request.body)?;
                    to_value(shared.with(|cloud| cloud.locate(&host, port)))?
                }
                _ => bail!("simcloud has no such control"),
            },
        )
    };
    match carry_out() {
        Ok(value) => Response::new(200, "application/json", value.to_string()),
        Err(error) => Response::new(400, "text/plain", format!("{error:#}")),
    }
}

/// A simcloud in another process.
pub struct Remote {
    pub endpoint: String,
}

impl Remote {
    pub fn inventory(&self) -> Result<BTreeMap<String, Value>> {
        self.ask("GET", "inventory", &())
    }

    pub fn inject(&self, fault: &impl Serialize) -> Result<()> {
        self.ask("POST", "faults", fault)
    }

    /// Returns the addresses of the site's machines.
    pub fn configure(&self, settings: &impl Serialize) -> Result<BTreeMap<String, Ipv4Addr>> {
        self.ask("POST", "settings", settings)
    }

    pub(crate) fn locate(&self, host: &str, port: u16) -> Result<Option<Ipv4Addr>> {
        self.ask("POST", "locate", &(host, port))
    }

    fn ask<T: DeserializeOwned>(&self, verb: &str, what: &str, body: &impl Serialize) -> Result<T> {
        let (address, body) = (
            self.endpoint.trim_start_matches("http://").parse()?,
            serde_json::to_string(body)?,
        );
        let mut stream =
            TcpStream::connect_timeout(&address, TIMEOUT).context("can't reach simcloud")?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let head = format!(
            "{verb} {PREFIX}{what} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all((head + &body).as_bytes())?;
        let mut reply = String::new();
        stream
            .read_to_string(&mut reply)
            .context("no answer from simcloud")?;
        let (head, body) = reply
            .split_once("\r\n\r\n")
            .context("no answer from simcloud")?;
        ensure!(head.starts_with("HTTP/1.1 200"), "{}", body.trim());
        Ok(serde_json::from_str(body)?)
    }
}
