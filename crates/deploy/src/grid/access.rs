//! The files with which a caller reaches the demand API, and a client that reads them.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, bail};
use host::{
    BadRequest,
    disk::{self, Stored},
    wait::{self, Poll},
};
use proto::demand::{PORT, Refusal};
use reqwest::{Certificate, Method};
use roles::Secrets;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use spec::Role;

use super::Grid;

const ACCESS: &str = "access.json";
const AUTHORITY: &str = "ca.pem";
const TOKEN: &str = "token";
/// Long enough for a daemon to restart, and well within what Host Factory allows a script.
const PATIENCE: Duration = Duration::from_secs(20);
const LARGEST_REPLY: u64 = 512 << 20;

#[derive(Serialize, Deserialize)]
struct Access {
    cluster: String,
    host: String,
    port: u16,
}

impl Stored for Access {
    const FORMAT: u64 = 1;
}

/// Refuses a folder that holds anything but what an earlier call wrote there.
pub(super) fn refuse_foreign(out: &Path, conf: &Path) -> Result<()> {
    let is_filled =
        std::fs::read_dir(out).map_or(out.exists(), |mut entries| entries.next().is_some());
    if is_filled && !conf.join(ACCESS).exists() {
        bail!(BadRequest(format!(
            "{} exists, and `slurmyard grid` did not write it",
            out.display()
        )));
    }
    Ok(())
}

/// `path` is then the operator's, also under sudo.
pub(super) fn write_for_operator(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let missing = Vec::from_iter(
        path.ancestors()
            .skip(1)
            .filter(|folder| !folder.exists() && *folder != Path::new("")),
    );
    disk::make_dir(missing.first().copied().unwrap_or(Path::new(".")), 0o755)?;
    disk::write(path, bytes, mode, None)?;
    for made in missing.into_iter().chain([path]) {
        crate::give_to_operator(&std::fs::File::open(made)?);
    }
    Ok(())
}

/// Returns the API's URL. `host` is where callers reach the control host, if not at the internal address.
pub fn write_access(grid: &Grid<'_>, out: &Path, host: Option<&str>) -> Result<String> {
    refuse_foreign(out, out)?;
    let (applied, secrets) = (&grid.state.applied, &grid.state.secrets);
    let control = applied
        .hosts()
        .find(|host| host.roles.contains(&Role::Control));
    let control = control.context("the cluster has no control host")?;
    let access = Access {
        cluster: grid.state.name.clone(),
        host: host
            .or(control.internal_address.as_deref())
            .unwrap_or(&control.name)
            .into(),
        port: PORT,
    };
    let description = serde_json::to_string_pretty(&proto::demand::openapi())?;
    for (name, text, mode) in [
        (ACCESS, access.encode()?, 0o644),
        (
            AUTHORITY,
            secrets.get(Secrets::CA_CERTIFICATE).text().into(),
            0o644,
        ),
        (
            TOKEN,
            secrets.get(spec::features::grid::TOKEN).text().into(),
            0o600,
        ),
        ("openapi.json", description, 0o644),
    ] {
        write_for_operator(
            &out.join(name),
            format!("{}\n", text.trim_end()).as_bytes(),
            mode,
        )?;
    }
    Ok(match access.host.contains(':') {
        true => format!("https://[{}]:{PORT}", access.host),
        false => format!("https://{}:{PORT}", access.host),
    })
}

pub(super) struct Client {
    http: reqwest::blocking::Client,
    access: Access,
    token: String,
}

impl Client {
    pub fn open(folder: &Path) -> Result<Self> {
        let access = Access::load(&folder.join(ACCESS))?;
        let access = access.with_context(|| format!("{} has no {ACCESS}", folder.display()))?;
        let authority = disk::read_text(folder.join(AUTHORITY))?;
        // The daemon's certificate has the same name at every address.
        let builder = net::client::direct_as(net::tls::DAEMON_NAME, &access.host)?
            .tls_certs_only(Certificate::from_pem_bundle(authority.as_bytes())?);
        Ok(Self {
            http: net::client::blocking(builder, PATIENCE)?,
            token: disk::read_text(folder.join(TOKEN))?.trim().into(),
            access,
        })
    }

    /// A request may be sent several times, so a change needs an idempotency key.
    pub fn call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: Option<serde_json::Value>,
    ) -> Result<T> {
        let Access { host, port, .. } = &self.access;
        let mut url = reqwest::Url::parse(&format!("https://{}:{port}/v1", net::tls::DAEMON_NAME))?;
        url.path_segments_mut()
            .ok()
            .context("the URL has no path")?
            .extend(path);
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let send = || -> Result<(bool, Vec<u8>)> {
            let request = self
                .http
                .request(method.clone(), url.clone())
                .bearer_auth(&self.token);
            let request = body
                .iter()
                .fold(request, |request, body| request.json(body));
            let reply = net::client::send(request, LARGEST_REPLY)?;
            Ok((reply.status.is_success(), reply.body))
        };
        let (is_taken, text) = wait::until(
            &format!("the demand API on {host}, port {port}"),
            PATIENCE,
            || Ok(send().map_or_else(|error| Poll::Pending(format!("{error:#}")), Poll::Ready)),
        )?;
        const BAD_REPLY: &str = "can't understand the demand API's answer";
        if !is_taken {
            return Err(serde_json::from_slice::<Refusal>(&text)
                .context(BAD_REPLY)?
                .into());
        }
        serde_json::from_slice(&text).context(BAD_REPLY)
    }
}
