//! Logins, and finding the session that a request belongs to.
//!
//! A request needs both the cookie and the key that the page sends in a header. Where a browser can't send a
//! header, a ticket stands in for the key, once, and only beside the same cookie.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::HeaderMap;
use net::connections::{Client, Slot};
use proto::portal::PortalConfig;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::Portal;
use super::backend::ask_broker;
use super::http::{self, Finish, Request, Response};
use crate::locked;
use crate::messages::{ApiError, ApiResult, Attempt, Login, Request as Ask, Viewer};

/// Starts the name of each of our cookies.
pub const COOKIES: &str = "__Host-slurmyard-";
/// How long a session is trusted before the broker is asked again.
const SESSION_CACHE_TIME: Duration = Duration::from_secs(30);
const TICKET_LIFETIME: Duration = Duration::from_secs(120);
const MAX_TICKETS_PER_SESSION: usize = 100;

#[derive(Clone)]
pub struct Session {
    pub secret: String,
    pub viewer: Viewer,
}

impl Session {
    /// Counts the request's connection against this user, so that no stranger's can displace it.
    pub fn claim(self, request: &Request) -> ApiResult<Self> {
        if let Some(slot) = request.extensions().get::<Arc<Slot>>() {
            slot.authenticate(Client::User(self.viewer.uid))?;
        }
        Ok(self)
    }
}

/// By name, a value and when it expires.
struct Expiring<T>(Mutex<HashMap<String, (T, Instant)>>);

impl<T: Clone> Expiring<T> {
    fn put(&self, name: &str, value: T, life: Duration) {
        let (mut all, now) = (locked(&self.0), Instant::now());
        all.retain(|_, (_, end)| *end > now);
        all.insert(name.into(), (value, now + life));
    }

    fn get(&self, name: &str) -> Option<T> {
        let (value, end) = locked(&self.0).get(name)?.clone();
        (end > Instant::now()).then_some(value)
    }

    fn take(&self, name: &str) -> Option<T> {
        let (value, end) = locked(&self.0).remove(name)?;
        (end > Instant::now()).then_some(value)
    }
}

pub struct Logins {
    /// With the cluster's id, since several sandboxes share one address.
    cookie: String,
    life: Duration,
    viewers: Expiring<Viewer>,
    /// These two hold sessions' secrets.
    tickets: Expiring<String>,
    passes: Expiring<String>,
    /// Each attempt costs the broker a process or a call to the provider.
    attempts: Semaphore,
}

fn unauthorized() -> ApiError {
    ApiError::unauthorized("You are not logged in.")
}

fn set_cookie(name: &str, value: &str, life: Duration) -> String {
    let seconds = life.as_secs();
    format!("{name}={value}; Path=/; Max-Age={seconds}; Secure; HttpOnly; SameSite=Strict")
}

impl Logins {
    pub fn new(config: &PortalConfig) -> Self {
        Self {
            cookie: format!("{COOKIES}{}", config.entrance.cluster_id),
            life: Duration::from_secs(config.session_seconds),
            viewers: Expiring(Mutex::default()),
            tickets: Expiring(Mutex::default()),
            passes: Expiring(Mutex::default()),
            attempts: Semaphore::new(4),
        }
    }

    async fn session(&self, secret: String) -> ApiResult<Session> {
        let viewer = match self.viewers.get(&secret) {
            Some(viewer) => viewer,
            None => {
                let viewer: Viewer = ask_broker(&Ask::Who(secret.clone())).await?;
                self.viewers
                    .put(&secret, viewer.clone(), SESSION_CACHE_TIME);
                viewer
            }
        };
        Ok(Session { secret, viewer })
    }

    pub async fn by_key(&self, headers: &HeaderMap) -> ApiResult<Session> {
        let both = http::cookie(headers, &self.cookie).zip(http::text(headers, "x-portal-key"));
        let (cookie, key) = both
            .filter(|parts| parts.0.len() + parts.1.len() < 200)
            .ok_or_else(unauthorized)?;
        self.session(format!("{cookie}.{key}")).await
    }

    /// Only in the browser that it belongs to, so that nobody can lure another into their own app.
    async fn beside_cookie(
        &self,
        secret: Option<String>,
        headers: &HeaderMap,
    ) -> ApiResult<Session> {
        let cookie = http::cookie(headers, &self.cookie).ok_or_else(unauthorized)?;
        let secret = secret.filter(|secret| secret.split('.').next() == Some(cookie));
        self.session(secret.ok_or_else(unauthorized)?).await
    }

    pub fn ticket(&self, session: &Session) -> ApiResult<String> {
        let is_live =
            |(secret, end): &&(String, Instant)| *secret == session.secret && *end > Instant::now();
        if locked(&self.tickets.0).values().filter(is_live).count() >= MAX_TICKETS_PER_SESSION {
            return Err(ApiError::unavailable(
                "You have too many downloads or terminals waiting to open. Try again in two minutes.",
            ));
        }
        let ticket = host::random::hex(24)?;
        self.tickets
            .put(&ticket, session.secret.clone(), TICKET_LIFETIME);
        Ok(ticket)
    }

    pub async fn by_ticket(&self, request: &Request) -> ApiResult<Session> {
        let secret = self
            .tickets
            .take(&http::parameter(request, "ticket").unwrap_or_default());
        self.beside_cookie(secret, request.headers())
            .await?
            .claim(request)
    }

    /// The cookie that lets this session's browser reach its apps.
    pub fn pass(&self, session: &Session) -> String {
        let pass = host::disk::digest(format!("apps {}", session.secret).as_bytes());
        self.passes.put(&pass, session.secret.clone(), self.life);
        set_cookie(&format!("{}-apps", self.cookie), &pass, self.life)
    }

    pub async fn by_pass(&self, headers: &HeaderMap) -> ApiResult<Session> {
        let pass = http::cookie(headers, &format!("{}-apps", self.cookie));
        self.beside_cookie(pass.and_then(|pass| self.passes.get(pass)), headers)
            .await
    }

    /// Returns when the user has logged out, or the session has expired.
    pub async fn until_ended(&self, session: &Session) {
        let has_ended = |error: ApiError| error.status == 401;
        while !self
            .session(session.secret.clone())
            .await
            .is_err_and(has_ended)
        {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    pub async fn log_out(&self, session: &Session) -> ApiResult<Response> {
        ask_broker::<()>(&Ask::Logout(session.secret.clone())).await?;
        self.viewers.take(&session.secret);
        Ok(http::json(&())?.with("set-cookie", &set_cookie(&self.cookie, "", Duration::ZERO)))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum LoginMethod {
    Link(String),
    BeginOidc,
    FinishOidc {
        secret: String,
        code: String,
        state: String,
    },
}

pub async fn log_in(portal: &Portal, request: Request) -> ApiResult<Response> {
    let (config, logins) = (&portal.config, &portal.logins);
    let origin = match config.has_url {
        true => config.entrance.url.clone(),
        false => http::origin(request.headers()),
    };
    let attempt = |secret| Attempt {
        secret,
        redirect: format!("{origin}/login/callback"),
    };
    let method = http::body(request).await?;
    let _turn = http::within(60, "a turn to log in", logins.attempts.acquire()).await?;
    let Login { cookie, key } = match method {
        LoginMethod::Link(token) => ask_broker(&Ask::Link(token)).await?,
        LoginMethod::BeginOidc => {
            let secret = host::random::hex(32)?;
            let url: String = ask_broker(&Ask::BeginOidc(attempt(secret.clone()))).await?;
            return http::json(&json!({"url": url, "secret": secret}));
        }
        LoginMethod::FinishOidc {
            secret,
            code,
            state,
        } => {
            ask_broker(&Ask::FinishOidc {
                attempt: attempt(secret),
                code,
                state,
            })
            .await?
        }
    };
    let cookie = set_cookie(&logins.cookie, &cookie, logins.life);
    Ok(http::json(&json!({"key": key}))?.with("set-cookie", &cookie))
}
