//! OpenID Connect's authorization code flow, with PKCE.
//!
//! The state, the nonce and the verifier all follow from a secret that the browser keeps, so nothing is stored
//! for a stranger, and a code is of use only in the browser that asked for it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use net::client::Reply;
use proto::portal::{OIDC_SECRET, Oidc, PortalConfig};
use reqwest::Url;
use reqwest::blocking::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::id_token::{self, Expected};
use crate::messages::{ApiError, ApiResult, Attempt, MAX_MESSAGE_BYTES};

pub struct Provider<'a> {
    settings: &'a Oidc,
    client: Client,
    found: Discovery,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

fn hash(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}

impl Attempt {
    fn derive(&self, purpose: &str) -> String {
        hash(&format!("{purpose} {}", self.secret))
    }
}

impl<'a> Provider<'a> {
    pub fn find(config: &'a PortalConfig) -> ApiResult<Self> {
        let settings = config.oidc.as_ref();
        let settings = settings.ok_or_else(|| ApiError::switched_off("OpenID Connect"))?;
        Ok(Self::discover(settings).context("can't query the identity provider")?)
    }

    fn discover(settings: &'a Oidc) -> Result<Self> {
        let builder = net::client::external().https_only(settings.issuer.starts_with("https:"));
        let client = net::client::blocking(builder, Duration::from_secs(15))?;
        let base = settings.issuer.trim_end_matches('/');
        let found: Discovery = ask(client.get(format!("{base}/.well-known/openid-configuration")))?;
        ensure!(
            found.issuer == settings.issuer,
            "the provider's issuer is {:.200}; set `issuer` to exactly that",
            found.issuer
        );
        Ok(Self {
            settings,
            client,
            found,
        })
    }

    pub fn begin(&self, attempt: &Attempt) -> Result<String> {
        let mut url = Url::parse(&self.found.authorization_endpoint)?;
        ensure!(
            url.scheme().starts_with("http"),
            "the provider's authorization endpoint is not an HTTP URL"
        );
        let scopes = format!("openid {}", self.settings.scopes.join(" "));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &attempt.redirect),
            ("scope", scopes.trim_end()),
            ("state", &attempt.derive("state")),
            ("nonce", &attempt.derive("nonce")),
            ("code_challenge", &hash(&attempt.derive("verifier"))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    /// The name of the Unix user.
    pub fn finish(&self, attempt: &Attempt, code: &str, state: &str) -> ApiResult<String> {
        if state != attempt.derive("state") {
            return Err(ApiError::unauthorized(
                "This login was started in another tab. Try again.",
            ));
        }
        let claims = self.claims(attempt, code);
        let name = claims.and_then(|claims| user_name(self.settings, &claims));
        name.map_err(|error| ApiError::unauthorized(format!("The login failed: {error:#}.")))
    }

    fn claims(&self, attempt: &Attempt, code: &str) -> Result<Value> {
        let tokens = self.exchange(attempt, code)?;
        let expected = Expected {
            issuer: &self.settings.issuer,
            audience: &self.settings.client_id,
            nonce: &attempt.derive("nonce"),
            now: crate::now(),
        };
        let keys = ask(self.client.get(&self.found.jwks_uri))?;
        let claims = id_token::verify(&tokens.id_token, &keys, &expected)?;
        let lacks_name = |_: &&String| claims[&self.settings.user_claim].is_null();
        let Some(endpoint) = self.found.userinfo_endpoint.as_ref().filter(lacks_name) else {
            return Ok(claims);
        };
        let more: Value = ask(self.client.get(endpoint).bearer_auth(tokens.access_token))?;
        ensure!(
            more["sub"] == claims["sub"],
            "the provider's userinfo is for another user"
        );
        Ok(more)
    }

    fn exchange(&self, attempt: &Attempt, code: &str) -> Result<Tokens> {
        let (id, mut request) = (
            &self.settings.client_id,
            self.client.post(&self.found.token_endpoint),
        );
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &attempt.redirect),
            ("code_verifier", &attempt.derive("verifier")),
        ]);
        let methods = self.found.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic =
            methods.is_none_or(|all| all.iter().any(|method| method == "client_secret_basic"));
        let encode = |bytes| String::from_iter(form_urlencoded::byte_serialize(bytes));
        let secret = host::disk::read(OIDC_SECRET.as_ref())?;
        match &secret {
            Some(secret) if takes_basic => {
                request = request.basic_auth(encode(id.as_bytes()), Some(encode(secret)));
            }
            _ => {
                form.append_pair("client_id", id);
                form.extend_pairs(
                    secret
                        .iter()
                        .map(|secret| ("client_secret", String::from_utf8_lossy(secret))),
                );
            }
        }
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        ask(request.body(form.finish()))
    }
}

fn ask<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let Reply { status, body, .. } = net::client::send(request, MAX_MESSAGE_BYTES)?;
    let text = String::from_utf8_lossy(&body);
    ensure!(
        status.is_success(),
        "the provider answered {status}: {text:.200}"
    );
    serde_json::from_slice(&body).context("can't parse the provider's response")
}

fn user_name(settings: &Oidc, claims: &Value) -> Result<String> {
    let claim = &settings.user_claim;
    let value = claims[claim].as_str();
    let value = value.with_context(|| format!("the provider's token has no `{claim}` claim"))?;
    ensure!(
        claim != "email" || claims["email_verified"] == true,
        "the provider has not verified your address"
    );
    let Some(domain) = &settings.domain else {
        return Ok(value.into());
    };
    let parts = value.rsplit_once('@');
    let parts = parts.filter(|(_, own)| own.eq_ignore_ascii_case(domain));
    Ok(parts
        .with_context(|| format!("your account is not in the domain {domain}"))?
        .0
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_must_be_verified_and_of_the_domain() {
        let settings = Oidc {
            user_claim: "email".into(),
            domain: Some("example.org".into()),
            ..Oidc::default()
        };
        let name = |email, is_verified| {
            let claims = serde_json::json!({"email": email, "email_verified": is_verified});
            user_name(&settings, &claims).ok()
        };
        assert_eq!(name("u1@Example.org", true).unwrap(), "u1");
        assert_eq!(name("u1@example.org", false), None);
        for other in ["u1", "u1@notexample.org", "u1@example.org@example.net"] {
            assert_eq!(name(other, true), None);
        }
    }
}
