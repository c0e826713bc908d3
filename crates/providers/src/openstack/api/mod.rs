//! A small blocking client for OpenStack's services. Paths start after the API's version.

mod error;
mod profile;
mod resources;
mod token;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::profile::{Credential, Profile, Site};

pub use self::resources::*;
use self::token::Token;
pub use self::token::{Identity, Service};
use crate::cloud::error::as_reason;
pub use crate::cloud::error::{ApiError, Reason, Reply, absent_is_fine, one_line};
pub use crate::cloud::reply::{member, parse};
use crate::cloud::retry::{IDEMPOTENT_RETRIES, Throttle, retry};
use crate::cloud::{http, locked};

/// Far more than 100,000 servers fill.
const MAX_PAGES: usize = 5000;
const UPLOAD_DEADLINE: Duration = Duration::from_secs(6 * 3600);

pub type Query<'q> = &'q [(&'q str, &'q str)];

/// A link from a page of a list to another page.
#[derive(Deserialize)]
struct Link {
    rel: String,
}

pub struct Api {
    site: Site,
    source: Source,
    token: Mutex<Option<Arc<Token>>>,
    /// For http, and for https.
    clients: [OnceLock<Reply<Client>>; 2],
    throttle: Throttle,
    /// How long a call waits out rate limits. With zero, a call is tried once.
    retry_timeout: Duration,
}

enum Source {
    Given(Credential),
    /// Read for each log-in, so that `up` can replace it.
    File {
        path: PathBuf,
        cloud: Option<String>,
        project: String,
    },
}

impl Api {
    pub fn new(profile: Profile, retry_timeout: Duration) -> Self {
        Self::with(
            profile.site,
            Source::Given(profile.credential),
            retry_timeout,
        )
    }

    /// The credential in the file must be of this project.
    pub(super) fn of_daemon(
        site: Site,
        path: PathBuf,
        cloud: Option<String>,
        project: String,
    ) -> Self {
        Self::with(
            site,
            Source::File {
                path,
                cloud,
                project,
            },
            Duration::ZERO,
        )
    }

    fn with(site: Site, source: Source, retry_timeout: Duration) -> Self {
        Self {
            token: Mutex::default(),
            clients: Default::default(),
            // Keystone may lock out a user who keeps failing.
            throttle: Throttle::new(&[Reason::RateLimit, Reason::SignedOut]),
            site,
            source,
            retry_timeout,
        }
    }

    pub fn identity(&self) -> Reply<Identity> {
        self.with_retries(true, || Ok(self.token(None)?.identity.clone()))
    }

    pub fn get(&self, service: Service, path: &str, query: Query<'_>) -> Reply {
        self.with_retries(true, || {
            self.send(service, Method::GET, path, &|request| {
                Ok(request.query(query))
            })
        })
    }

    /// Reads one resource, which the reply wraps in a member named `key`.
    pub(super) fn find<T: DeserializeOwned>(
        &self,
        service: Service,
        path: &str,
        key: &str,
    ) -> Reply<Option<T>> {
        let reply = absent_is_fine(self.get(service, path, &[]))?;
        reply.map(|mut reply| member(&mut reply, key)).transpose()
    }

    /// A POST that may have arrived is not sent again, since it would make a second thing.
    pub(super) fn call(&self, service: Service, method: Method, path: &str, body: &Value) -> Reply {
        let with_body = |request: RequestBuilder| {
            Ok(if body.is_null() {
                request
            } else {
                request.json(body)
            })
        };
        self.with_retries(method != Method::POST, || {
            self.send(service, method.clone(), path, &with_body)
        })
    }

    pub(super) fn upload(&self, service: Service, path: &str, file: &Path) -> Reply {
        let with_file = |request: RequestBuilder| {
            let file = std::fs::File::open(file)
                .with_context(|| format!("can't read {}", file.display()))?;
            let request = request.header("Content-Type", "application/octet-stream");
            Ok(request.timeout(UPLOAD_DEADLINE).body(file))
        };
        self.with_retries(false, || self.send(service, Method::PUT, path, &with_file))
    }

    /// Every page of a collection. Its links may name an internal host, so only the marker is taken over.
    pub(super) fn list<T: DeserializeOwned>(
        &self,
        service: Service,
        path: &str,
        query: Query<'_>,
    ) -> Reply<Vec<T>> {
        let key = path
            .trim_end_matches("/detail")
            .rsplit('/')
            .next()
            .unwrap_or(path);
        let key = key.trim_start_matches("os-").replace('-', "_");
        let (mut all, mut marker) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let after = Some(("marker", &*marker)).filter(|_| !marker.is_empty());
            let mut page = self.get(
                service,
                path,
                &Vec::from_iter(query.iter().copied().chain(after)),
            )?;
            let links: Option<Vec<Link>> = member(&mut page, &format!("{key}_links"))?;
            let next: Option<String> = member(&mut page, "next")?;
            let has_more = next.is_some() || links.iter().flatten().any(|link| link.rel == "next");
            let found: Vec<Value> = member(&mut page, &key)?;
            let last = found.last().cloned().map(marker_of).transpose()?;
            all.extend(found);
            match last.filter(|_| has_more) {
                Some(last) if last == marker => break,
                Some(last) => marker = last,
                None => return parse(Value::Array(all)),
            }
        }
        Err(ApiError::new(
            Reason::Unknown,
            format!("the list of {key} still had more pages after {MAX_PAGES}, or repeated a page"),
        ))
    }

    fn with_retries<T>(&self, is_idempotent: bool, send: impl Fn() -> Reply<T>) -> Reply<T> {
        let retries = if is_idempotent { IDEMPOTENT_RETRIES } else { 0 };
        retry(self.retry_timeout, retries, send)
    }

    fn send(
        &self,
        service: Service,
        method: Method,
        path: &str,
        fill: &dyn Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Reply {
        let with = |token: &Token| {
            let root = token
                .root(service, &self.site)
                .map_err(as_reason(Reason::Invalid))?;
            let url = format!("{root}/{path}");
            let mut request = self.client(&url)?.request(method.clone(), &url);
            if let Some(version) = service.microversion() {
                request = request.header("OpenStack-API-Version", version);
            }
            let request = fill(request.header("X-Auth-Token", &token.secret));
            Ok(exchange(service, &url, request.map_err(as_reason(Reason::Invalid))?)?.1)
        };
        let token = self.token(None)?;
        self.throttle.within(service.name(), || match with(&token) {
            Err(ApiError {
                reason: Reason::SignedOut,
                ..
            }) => with(&*self.token(Some(&token))?),
            reply => reply,
        })
    }

    /// Logs in again when the token is old, or is the one that was `refused`. Other threads wait for that.
    fn token(&self, refused: Option<&Arc<Token>>) -> Reply<Arc<Token>> {
        let mut held = locked(&self.token);
        held.take_if(|token| refused.is_some_and(|refused| Arc::ptr_eq(token, refused)));
        if let Some(token) = held.as_ref().filter(|token| token.is_fresh()) {
            return Ok(token.clone());
        }
        match self.throttle.within("log-in", || self.log_in()) {
            Ok(token) => Ok(held.insert(Arc::new(token)).clone()),
            // The old one may serve until Keystone is back.
            Err(error) => held.clone().ok_or(error),
        }
    }

    fn log_in(&self) -> Reply<Token> {
        let signed_out = as_reason(Reason::SignedOut);
        let credential = match &self.source {
            Source::Given(credential) => credential.clone(),
            Source::File { path, cloud, .. } => host::disk::read_text(path)
                .and_then(|text| Credential::parse(&text, cloud.as_deref()))
                .with_context(|| format!("no credential in {}; run `slurmyard up`", path.display()))
                .map_err(&signed_out)?,
        };
        let root = Service::Identity.root(&self.site.auth_url, "");
        let url = format!("{root}/auth/tokens");
        let request = self
            .client(&url)?
            .post(&url)
            .json(&json!({"auth": credential.0}));
        let (headers, body) = exchange(Service::Identity, &url, request).map_err(|error| {
            // Never `Missing`, which would pass for the absence of what was asked about.
            let reason = if error.is_transient() {
                error.reason
            } else {
                Reason::SignedOut
            };
            ApiError::new(reason, format!("can't log in to {root}: {error}"))
        })?;
        let token = Token::new(header(&headers, "X-Subject-Token"), body).map_err(&signed_out)?;
        match &self.source {
            Source::File { project, .. } if *project != token.identity.project => {
                let why = format!(
                    "`credentials` is for the project {}, not {project}; supply a credential for the cluster's project",
                    token.identity.project
                );
                Err(ApiError::new(Reason::SignedOut, why))
            }
            _ => Ok(token),
        }
    }

    fn client(&self, url: &str) -> Reply<&Client> {
        let connect = || -> Result<_> {
            let mut client = http::client(url).tls_danger_accept_invalid_certs(!self.site.verify);
            if let Some(pem) = &self.site.authorities {
                let all = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
                ensure!(!all.is_empty(), "`cacert` has no certificate in PEM");
                client = client.tls_certs_only(all);
            }
            Ok(client.build()?)
        };
        let client = &self.clients[usize::from(!url.starts_with("http://"))];
        let client = client.get_or_init(|| connect().map_err(as_reason(Reason::Invalid)));
        client.as_ref().map_err(Clone::clone)
    }
}

/// The body is null if the reply has none.
fn exchange(service: Service, url: &str, request: RequestBuilder) -> Reply<(HeaderMap, Value)> {
    let request = request.header("Accept", "application/json");
    let http::Response {
        status,
        headers,
        body: bytes,
    } = http::send(request, url)?;
    if !(200..300).contains(&status) {
        let request = header(&headers, "X-Openstack-Request-Id");
        return Err(error::of_reply(service, status, &bytes, request));
    }
    match serde_json::from_slice::<Value>(&bytes) {
        Ok(body) if body.is_object() => Ok((headers, body)),
        _ if matches!(status, 202 | 204) => Ok((headers, Value::Null)),
        _ => Err(ApiError::new(
            Reason::Unknown,
            format!("{url} did not answer in JSON"),
        )),
    }
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> &'h str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

/// What asks for the page after this item: the item's id, or a key pair's name.
fn marker_of(mut item: Value) -> Reply<String> {
    match member::<Option<KeyPair>>(&mut item, "keypair")? {
        Some(pair) => Ok(pair.name),
        None => member(&mut item, "id"),
    }
}

pub fn is_uuid(text: &str) -> bool {
    let lengths = text.split('-').map(str::len);
    lengths.eq([8, 4, 4, 4, 12]) && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}
