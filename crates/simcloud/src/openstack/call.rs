//! Routes an OpenStack request to a service, and negotiates the microversion.

use serde_json::{Value, json};

use super::error::{Refusal, Result, refuse};
use super::keystone::{PROJECT_ID, Token};
use super::schema::{self, Field};
use super::{Misbehaviour, OpenStack};
use crate::http::{Request, Response, split_target};
use crate::json::Json;
use crate::model::Answer;

/// The newest microversion of OpenStack Zed, which Debian 12 ships.
const NEWEST_CINDER: u32 = 70;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    Identity,
    Compute,
    Network,
    Volume,
    Image,
}

pub struct Call<'a> {
    pub request: &'a Request,
    pub service: Service,
    /// The scheme and the host that the caller used.
    pub origin: String,
    /// The path, after the service's version and project.
    pub parts: Vec<&'a str>,
    pub query: Vec<(String, String)>,
    pub body: Value,
    /// The minor number of the call's microversion.
    pub version: u32,
    pub token: Token,
    /// The task that this call begins will fail later.
    pub is_doomed: bool,
}

impl Service {
    const ALL: [Self; 5] = [
        Self::Identity,
        Self::Compute,
        Self::Network,
        Self::Volume,
        Self::Image,
    ];

    /// The path segments of the service and of the API version.
    fn path(self) -> (&'static str, &'static str) {
        match self {
            Self::Identity => ("identity", "v3"),
            Self::Compute => ("compute", "v2.1"),
            Self::Network => ("network", "v2.0"),
            Self::Volume => ("volume", "v3"),
            Self::Image => ("image", "v2"),
        }
    }

    /// Each service's type and URL, covering the URL forms that real catalogs have.
    pub fn catalog(origin: &str) -> [(&'static str, String); 5] {
        [
            ("identity", format!("{origin}/identity")),
            ("compute", format!("{origin}/compute/v2.1")),
            ("network", format!("{origin}/network/")),
            ("volumev3", format!("{origin}/volume/v3/{PROJECT_ID}")),
            ("image", format!("{origin}/image")),
        ]
    }
}

pub fn reply(status: u16, body: Value) -> Result<Response> {
    let text = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    Ok(Response::new(status, "application/json", text))
}

impl Call<'_> {
    pub fn route(&self) -> (&str, &[&str]) {
        (&self.request.verb, &self.parts)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.query.iter().rfind(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    /// The object that the body holds under this name.
    pub fn wrapped(&self, name: &str, fields: &[Field]) -> Result<&Value> {
        schema::check(name, &self.body[name], fields, self.version)?;
        Ok(&self.body[name])
    }

    /// The only key of an action's body.
    pub fn action(&self) -> &str {
        self.body.entries().next().map_or("", |(key, _)| key)
    }

    pub fn unknown<T>(&self) -> Result<T> {
        let Request { verb, target, .. } = self.request;
        refuse(404, format!("simcloud does not serve {verb} {target}"))
    }

    /// Such as `servers.create` or `servers.rebuild`.
    fn method(&self) -> String {
        let (verb, parts) = match self.route() {
            (verb, ["auth", rest @ ..] | ["users", _, rest @ ..]) => (verb, rest),
            other => other,
        };
        let action = match (verb, parts) {
            (_, []) => return "versions.get".into(),
            ("POST", [_]) => "create",
            (_, [_] | [_, "detail"]) => "list",
            ("GET", [_, _]) => "get",
            ("DELETE", [_, _]) => "delete",
            (_, [_, _]) => "update",
            (_, [_, _, "action"]) => self.action(),
            (_, [_, _, part, ..]) => part,
        };
        format!("{}.{action}", parts[0].trim_start_matches("os-"))
    }
}

impl OpenStack {
    pub(super) fn take_call(&mut self, request: &Request) -> Answer {
        let (path, query) = split_target(&request.target);
        let parts: Vec<&str> = path.split('/').skip(1).collect();
        let parts = parts.strip_suffix(&[""]).unwrap_or(&parts);
        let service = Service::ALL
            .into_iter()
            .find(|service| parts.first() == Some(&service.path().0));
        let is_versioned = service.is_some_and(|service| parts.get(1) == Some(&service.path().1));
        let mut call = Call {
            request,
            service: service.unwrap_or(Service::Identity),
            origin: format!("http://{}", request.header("host").unwrap_or("localhost")),
            parts: match parts {
                [_, _, PROJECT_ID, rest @ ..] if service == Some(Service::Volume) => rest.into(),
                _ => parts.get(2..).unwrap_or_default().into(),
            },
            query,
            body: serde_json::from_slice(&request.body).unwrap_or_default(),
            version: 0,
            token: Token::default(),
            is_doomed: false,
        };
        let (method, mut lost) = (call.method(), false);
        let outcome = match parts.len() {
            1 if service.is_some() => self.versions(&call, false),
            2 if is_versioned => self.versions(&call, true),
            _ if is_versioned => self.admit(&mut call, &method).and_then(|misbehaviour| {
                lost = misbehaviour == Some(Misbehaviour::LoseReply);
                call.is_doomed = misbehaviour == Some(Misbehaviour::FailOperation);
                self.carry_out(&call)
            }),
            _ => call.unknown(),
        };
        let mut response = outcome.unwrap_or_else(|refusal| refusal.spell(call.service));
        let id = host::disk::digest(format!("{} {}", self.now, request.target).as_bytes());
        response
            .headers
            .push(("X-Openstack-Request-Id", format!("req-{id:.32}")));
        if let Some((name, major, _)) = self.microversions(call.service) {
            let version = format!("{name} {major}.{}", call.version);
            response.headers.push(("OpenStack-API-Version", version));
        }
        Answer {
            method,
            response,
            lost,
        }
    }

    fn carry_out(&mut self, call: &Call) -> Result<Response> {
        match call.service {
            Service::Identity => self.keystone(call),
            Service::Compute => self.nova(call),
            Service::Network => self.neutron(call),
            Service::Volume => self.cinder(call),
            Service::Image => self.glance(call),
        }
    }

    fn admit(&mut self, call: &mut Call, method: &str) -> Result<Option<Misbehaviour>> {
        let misbehaviour = self.misbehaviour(call, method)?;
        if method != "tokens.create" {
            call.token = self.bearer(call.request.header("x-auth-token"))?;
        }
        call.version = self.microversion(call)?;
        let kind = call.request.header("content-type").unwrap_or_default();
        if !call.request.body.is_empty() && !kind.contains("json") {
            return refuse(415, "Unsupported Content-Type");
        }
        if !call.request.body.is_empty() && call.body.is_null() {
            return refuse(400, "Malformed request body");
        }
        Ok(misbehaviour)
    }

    /// The service's name in the header, the major version, and the range of minor versions.
    fn microversions(&self, service: Service) -> Option<(&'static str, u32, (u32, u32))> {
        match service {
            Service::Compute => Some(("compute", 2, (1, self.settings.microversion))),
            Service::Volume => Some(("volume", 3, (0, NEWEST_CINDER))),
            _ => None,
        }
    }

    fn microversion(&self, call: &Call) -> Result<u32> {
        let Some((name, major, (oldest, newest))) = self.microversions(call.service) else {
            return Ok(0);
        };
        let header = |name| call.request.header(name);
        let mut named = header("openstack-api-version")
            .unwrap_or_default()
            .split(',');
        let legacy = header("x-openstack-nova-api-version").filter(|_| name == "compute");
        let asked = match named
            .find_map(|entry| entry.trim().strip_prefix(name))
            .or(legacy)
            .map(str::trim)
        {
            None => return Ok(oldest),
            Some("latest") => return Ok(newest),
            Some(asked) => asked,
        };
        let numbers = asked
            .split_once('.')
            .and_then(|(a, b)| a.parse::<u32>().ok().zip(b.parse().ok()));
        let malformed = || {
            Refusal::new(
                400,
                format!("API Version String {asked} is of invalid format."),
            )
        };
        match numbers.ok_or_else(malformed)? {
            (first, minor) if first == major && (oldest..=newest).contains(&minor) => Ok(minor),
            _ => refuse(
                406,
                format!(
                    "Version {asked} is not supported by the API. Minimum is {major}.{oldest} and maximum is {major}.{newest}."
                ),
            ),
        }
    }

    /// The version document at the root of a service or of an API version.
    fn versions(&self, call: &Call, is_versioned: bool) -> Result<Response> {
        let (path, id) = call.service.path();
        let links = [json!({"rel": "self", "href": format!("{}/{path}/{id}/", call.origin)})];
        let mut version = json!({"id": id, "status": "CURRENT", "links": links});
        if let Some((_, major, (oldest, newest))) = self.microversions(call.service) {
            version["min_version"] = format!("{major}.{oldest}").into();
            version["version"] = format!("{major}.{newest}").into();
        }
        match (call.service, is_versioned) {
            (Service::Identity, _) => {
                (version["id"], version["status"]) = ("v3.14".into(), "stable".into());
                match is_versioned {
                    true => reply(200, json!({"version": version})),
                    false => reply(300, json!({"versions": {"values": [version]}})),
                }
            }
            (Service::Compute, true) => reply(200, json!({"version": version})),
            (Service::Network | Service::Image, true) => call.unknown(),
            (Service::Image | Service::Volume, false) => reply(300, json!({"versions": [version]})),
            _ => reply(200, json!({"versions": [version]})),
        }
    }
}
