//! Keystone, the identity service: tokens and application credentials, for a single user and project.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Call, Service, reply};
use super::error::{Refusal, Result, refuse};
use super::schema::{Is, TEXT, is_true, may, must};
use super::{OpenStack, naive_timestamp};
use crate::http::Response;
use crate::json::Json;

pub const USER: &str = "operator";
pub const PASSWORD: &str = "simcloud-password";
pub const PROJECT: &str = "rehearsal";
/// An application credential that the user has from the start.
pub const CREDENTIAL_ID: &str = "c4ede471a1c4ede471a1c4ede471a100";
pub const CREDENTIAL_SECRET: &str = "simcloud-secret";
pub const USER_ID: &str = "05e405e405e405e405e405e405e405e4";
pub const PROJECT_ID: &str = "940fec7940fec7940fec7940fec79401";
const CREDENTIALS: &str = "application_credentials";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Token {
    expires: u64,
    is_scoped: bool,
    /// The application credential for which the token was issued.
    credential: Option<String>,
}

/// With which the user logs in to the cloud at this endpoint.
pub fn clouds_yaml(endpoint: &str) -> String {
    let auth = json!({"auth_url": format!("{endpoint}/identity"), "username": USER, "password": PASSWORD,
        "project_name": PROJECT, "user_domain_name": "Default", "project_domain_name": "Default"});
    json!({"clouds": {"simcloud": {"auth": auth}}}).to_string()
}

fn unauthorized() -> Refusal {
    Refusal::new(401, "The request you have made requires authentication.")
}

/// Whether `given` identifies the user or project with this id and name. A name needs a domain.
fn is(given: &Value, id: &str, name: &str) -> Result<bool> {
    let domain = &given["domain"];
    match (given["id"].as_str(), given["name"].as_str()) {
        (Some(given), _) => Ok(given == id),
        (_, Some(given)) if domain["id"].is_string() || domain["name"].is_string() => {
            Ok(given == name && (domain["id"] == "default" || domain["name"] == "Default"))
        }
        _ => refuse(
            400,
            "Expecting to find an id, or a name and a domain. The server could not comply with the request since it is either malformed or otherwise incorrect.",
        ),
    }
}

fn without_secret(credential: &Value) -> Value {
    let mut shown = credential.clone();
    shown.drop_field("secret");
    shown
}

impl OpenStack {
    pub(super) fn keystone(&mut self, call: &Call) -> Result<Response> {
        match call.route() {
            ("POST", ["auth", "tokens"]) => self.log_in(call),
            (_, ["users", user, ..]) if *user != USER_ID => refuse(
                403,
                "You are not authorized to perform the requested action.",
            ),
            ("POST" | "DELETE", ["users", _, CREDENTIALS, ..])
                if self.is_restricted(&call.token) =>
            {
                refuse(
                    403,
                    "Using method 'application_credential' is not allowed for managing additional application credentials.",
                )
            }
            ("POST", ["users", _, CREDENTIALS]) => self.create_credential(call),
            ("GET", ["users", _, CREDENTIALS]) => {
                let named = |credential: &&Value| {
                    call.parameter("name")
                        .is_none_or(|name| credential["name"] == name)
                };
                let all = Vec::from_iter(self.all(CREDENTIALS).filter(named).map(without_secret));
                reply(
                    200,
                    json!({CREDENTIALS: all, "links": {"next": null, "previous": null}}),
                )
            }
            (verb @ ("GET" | "DELETE"), ["users", _, CREDENTIALS, id]) => {
                match self.find(CREDENTIALS, id) {
                    None => refuse(404, format!("Could not find Application Credential: {id}.")),
                    Some(found) if verb == "GET" => reply(
                        200,
                        json!({"application_credential": without_secret(found)}),
                    ),
                    Some(_) => {
                        self.forget(CREDENTIALS, id);
                        self.tokens
                            .retain(|_, token| token.credential.as_deref() != Some(id));
                        reply(204, Value::Null)
                    }
                }
            }
            _ => call.unknown(),
        }
    }

    pub(super) fn bearer(&self, token: Option<&str>) -> Result<Token> {
        let token = token.and_then(|token| self.tokens.get(token));
        let valid = token.filter(|token| token.is_scoped && self.now < token.expires);
        valid.cloned().ok_or_else(unauthorized)
    }

    pub(super) fn seed_credential(&mut self) {
        let given = json!({"id": CREDENTIAL_ID, "name": "given", "secret": CREDENTIAL_SECRET,
            "description": null, "project_id": PROJECT_ID, "unrestricted": false, "expires_at": null});
        self.keep(CREDENTIALS, given);
    }

    fn is_restricted(&self, token: &Token) -> bool {
        let credential = token
            .credential
            .as_ref()
            .and_then(|id| self.find(CREDENTIALS, id));
        credential.is_some_and(|credential| credential["unrestricted"] != true)
    }

    fn log_in(&mut self, call: &Call) -> Result<Response> {
        let (identity, scope) = (&call.body["auth"]["identity"], &call.body["auth"]["scope"]);
        let [Value::String(method)] = identity["methods"].items() else {
            return refuse(
                400,
                "Invalid input for field identity: 'methods' must name one method",
            );
        };
        let credential = match method.as_str() {
            "password" => {
                let user = &identity["password"]["user"];
                let is_allowed = is(user, USER_ID, USER)?
                    && user["password"] == PASSWORD
                    && (scope.is_null() || is(&scope["project"], PROJECT_ID, PROJECT)?);
                is_allowed.then_some(None).ok_or_else(unauthorized)?
            }
            "application_credential" if !scope.is_null() => {
                return refuse(
                    401,
                    "Error authenticating with application credential: Application credentials cannot request a scope.",
                );
            }
            "application_credential" => Some(self.credential_of(&identity[method])?),
            _ => return refuse(401, "Attempted to authenticate with an unsupported method."),
        };
        let now = self.now;
        let token = Token {
            expires: now + u64::from(self.settings.token_seconds) * 1000,
            is_scoped: credential.is_some() || !scope.is_null(),
            credential,
        };
        let domain = json!({"id": "default", "name": "Default"});
        let mut shown = json!({"methods": [method], "user": {"id": USER_ID, "name": USER, "domain": domain},
            "issued_at": naive_timestamp(now) + "Z", "expires_at": naive_timestamp(token.expires) + "Z"});
        if token.is_scoped {
            shown["project"] = json!({"id": PROJECT_ID, "name": PROJECT, "domain": domain});
            shown["roles"] = json!([{"id": "member", "name": "member"}]);
            shown["catalog"] = self.catalog(&call.origin);
        }
        if let Some(id) = &token.credential {
            shown["application_credential"] =
                json!({"id": id, "restricted": self.is_restricted(&token)});
        }
        let text = format!("gAAAAA{}", self.new_hex());
        self.tokens.retain(|_, old| now < old.expires);
        self.tokens.insert(text.clone(), token);
        let mut response = reply(201, json!({"token": shown}))?;
        response.headers.push(("X-Subject-Token", text));
        Ok(response)
    }

    /// The id of the application credential that this proves.
    fn credential_of(&self, given: &Value) -> Result<String> {
        let found = match given["id"].as_str() {
            Some(id) => {
                let missing =
                    || Refusal::new(404, format!("Could not find Application Credential: {id}."));
                Some(self.find(CREDENTIALS, id).ok_or_else(missing)?)
            }
            None if is(&given["user"], USER_ID, USER)? => self
                .all(CREDENTIALS)
                .find(|credential| credential["name"] == given["name"]),
            None => None,
        };
        let proven = found.filter(|credential| credential["secret"] == given["secret"]);
        proven
            .map(|credential| credential["id"].text().into())
            .ok_or_else(unauthorized)
    }

    /// Each service's admin endpoint comes first, and leads nowhere.
    fn catalog(&self, origin: &str) -> Value {
        let region = &self.settings.region;
        let services = Service::catalog(origin).map(|(kind, url)| {
            let urls = [("admin", format!("{origin}/not-for-users")), ("internal", url.clone()), ("public", url)];
            let endpoints = urls.map(|(interface, url)| {
                json!({"id": format!("{kind}-{interface}"), "interface": interface, "region": region, "region_id": region, "url": url})
            });
            json!({"id": kind, "type": kind, "name": kind, "endpoints": endpoints})
        });
        json!(services)
    }

    fn create_credential(&mut self, call: &Call) -> Result<Response> {
        const FIELDS: &[super::schema::Field] = &[
            must("name", Is::Name),
            may("description", Is::OrNull(&Is::Text(65535))),
            may("secret", Is::OrNull(&TEXT)),
            may("unrestricted", Is::Flag),
        ];
        let mut credential = call.wrapped("application_credential", FIELDS)?.clone();
        let name = credential["name"].text();
        if !self.ids_with(CREDENTIALS, "name", name).is_empty() {
            return refuse(
                409,
                format!(
                    "Conflict occurred attempting to store application_credential - Duplicate entry found with name {name}."
                ),
            );
        }
        credential["id"] = self.new_hex()[..32].into();
        credential["unrestricted"] = is_true(&credential["unrestricted"]).into();
        (credential["project_id"], credential["expires_at"]) = (PROJECT_ID.into(), Value::Null);
        credential.default_to("secret", self.new_hex());
        credential.default_to("description", Value::Null);
        self.keep(CREDENTIALS, credential.clone());
        reply(201, json!({"application_credential": credential}))
    }
}
