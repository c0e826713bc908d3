//! What Keystone answers to a log-in: a token, whose it is, and where the services are. Pure.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{Site, member};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Identity,
    Compute,
    Network,
    Volume,
    Image,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Identity {
    pub user: String,
    pub project: String,
    pub expires: Timestamp,
    /// The id of the one that was logged in with.
    pub application_credential: Option<String>,
}

pub struct Token {
    pub secret: String,
    pub identity: Identity,
    catalog: Vec<CatalogEntry>,
    issued: Instant,
    life: Duration,
}

#[derive(Deserialize)]
struct TokenReply {
    expires_at: String,
    issued_at: Option<String>,
    user: Reference,
    /// `None` if the token is unscoped.
    project: Option<Reference>,
    application_credential: Option<Reference>,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct Reference {
    id: String,
}

#[derive(Deserialize)]
struct CatalogEntry {
    #[serde(rename = "type")]
    service_type: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    url: String,
    region_id: Option<String>,
    /// The older name of `region_id`.
    region: Option<String>,
}

impl Endpoint {
    fn region(&self) -> &str {
        let region = self.region_id.as_deref().or(self.region.as_deref());
        region.unwrap_or_default()
    }
}

impl Service {
    /// Those that are looked up in the catalog.
    pub(super) const LISTED: [Self; 4] = [Self::Compute, Self::Network, Self::Volume, Self::Image];

    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "Keystone",
            Self::Compute => "Nova",
            Self::Network => "Neutron",
            Self::Volume => "Cinder",
            Self::Image => "Glance",
        }
    }

    /// As clouds.yaml calls it.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Volume => "block_storage",
            _ => self.types()[0],
        }
    }

    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Identity => &["identity"],
            Self::Compute => &["compute"],
            Self::Network => &["network"],
            Self::Volume => &["volumev3", "block-storage", "block-store"],
            Self::Image => &["image"],
        }
    }

    /// Nova's is of the Rocky release. Cinder's is the first that grows an attached volume.
    pub(super) fn microversion(self) -> Option<&'static str> {
        match self {
            Self::Compute => Some("compute 2.64"),
            Self::Volume => Some("volume 3.42"),
            _ => None,
        }
    }

    /// The URL with the API's version, which it may lack.
    pub(super) fn root(self, url: &str, project: &str) -> String {
        let url = url.trim_end_matches('/');
        let (versions, usual): (&[&str], _) = match self {
            Self::Identity => (&["v3"], "v3".into()),
            Self::Compute => (&["v2.1", "v2"], "v2.1".into()),
            Self::Network => (&["v2.0"], "v2.0".into()),
            Self::Volume => (&["v3"], format!("v3/{project}")),
            Self::Image => (&["v2"], "v2".into()),
        };
        match url.split('/').skip(3).any(|part| versions.contains(&part)) {
            true => url.into(),
            false => format!("{url}/{usual}"),
        }
    }
}

impl Token {
    pub fn new(secret: &str, mut reply: Value) -> Result<Self> {
        const NO_TOKEN: &str = "Keystone gave no token; check `auth_url`";
        ensure!(!secret.is_empty(), NO_TOKEN);
        let token: TokenReply = member(&mut reply, "token").context(NO_TOKEN)?;
        let expires: Timestamp = token.expires_at.parse().context(NO_TOKEN)?;
        // By Keystone's clock, since ours may be wrong.
        let issued = token.issued_at.and_then(|time| time.parse().ok());
        let seconds = expires.as_second() - issued.unwrap_or_else(Timestamp::now).as_second();
        let project = token.project.context(
            "Keystone's token is for no project; set `project_name` or `project_id` in clouds.yaml",
        )?;
        Ok(Self {
            identity: Identity {
                user: token.user.id,
                project: project.id,
                application_credential: token
                    .application_credential
                    .map(|credential| credential.id),
                expires,
            },
            secret: secret.into(),
            catalog: token.catalog,
            issued: Instant::now(),
            life: Duration::from_secs(seconds.try_into().unwrap_or(0)),
        })
    }

    pub fn is_fresh(&self) -> bool {
        self.issued.elapsed() < self.life / 4 * 3
    }

    pub fn root(&self, service: Service, site: &Site) -> Result<String> {
        let project = &self.identity.project;
        let given = (service == Service::Identity).then_some(&site.auth_url);
        if let Some(url) = given.or(site.overrides.get(service.key())) {
            return Ok(service.root(url, project));
        }
        let of_type = |kind| (self.catalog.iter()).filter(move |entry| entry.service_type == kind);
        let entries = service.types().iter().copied().flat_map(of_type);
        let endpoints = entries.flat_map(|entry| &entry.endpoints);
        let mut endpoints =
            Vec::from_iter(endpoints.filter(|endpoint| endpoint.interface == site.interface));
        let regions = endpoints.iter().copied().map(Endpoint::region);
        let regions = Vec::from_iter(BTreeSet::from_iter(regions));
        let (name, all) = (service.name(), regions.join(", "));
        match &site.region {
            Some(wanted) => endpoints.retain(|endpoint| endpoint.region() == wanted),
            None if regions.len() > 1 => {
                bail!("the cloud has the regions {all}; choose one with `region`")
            }
            None => {}
        }
        match (endpoints.first(), &site.region) {
            (Some(found), _) => Ok(service.root(&found.url, project)),
            (None, Some(wanted)) if !regions.is_empty() => {
                bail!("{name} is in {all}, not in the region {wanted}")
            }
            (None, _) => bail!(
                "the cloud's catalog has no {} endpoint for {name}",
                site.interface
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gets_its_version_once() {
        for (service, url, root) in [
            (Service::Identity, "https://v3:5000/", "https://v3:5000/v3"),
            (
                Service::Identity,
                "https://c/identity/v3/",
                "https://c/identity/v3",
            ),
            (
                Service::Compute,
                "https://c:8774/v2.1/p",
                "https://c:8774/v2.1/p",
            ),
            (
                Service::Network,
                "https://c/networking/",
                "https://c/networking/v2.0",
            ),
            (Service::Volume, "https://c/volume", "https://c/volume/v3/p"),
        ] {
            assert_eq!(service.root(url, "p"), root);
        }
    }
}
