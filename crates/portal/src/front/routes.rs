//! Which request goes where, who may make it, and the headers that every response has.

use std::sync::Arc;

use host::disk::Stored;
use hyper::header::HeaderValue;
use proto::maintenance::{WINDOWS, Windows};
use proto::portal::Ask;
use serde_json::{Value, json};

use super::http::{self, Finish, Request, Response};
use super::login::{self, Session};
use super::{Portal, apps, assets, blocking, jobs, monitoring, streams};
use crate::messages::{ApiError, ApiResult, Task};
use crate::now;
use crate::view::Audience;

/// The terminal's library styles its own elements, so styles may be inline. Scripts may not.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; \
    connect-src 'self'; frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const REPORT_POLICY: &str =
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub async fn respond(portal: &Arc<Portal>, request: Request) -> Response {
    let mut response = route(portal, request).await.unwrap_or_else(|failure| {
        let text = json!({"error": failure.message}).to_string();
        http::respond("application/json", text).status_of(failure.status)
    });
    for (name, value) in HEADERS {
        let header = response.headers_mut().entry(name);
        header.or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn route(portal: &Arc<Portal>, request: Request) -> ApiResult<Response> {
    http::check_origin(request.method(), request.headers())?;
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let (config, logins) = (&portal.config, &portal.logins);
    match (method.as_str(), &*Vec::from_iter(path.split('/').skip(1))) {
        ("GET", ["api", "site"]) => {
            http::json(&json!({"cluster": config.cluster, "has_oidc": config.oidc.is_some()}))
        }
        ("POST", ["api", "login"]) => login::log_in(portal, request).await,
        ("GET", ["open", what]) => {
            let session = logins.by_ticket(&request).await?;
            match *what {
                "file" => streams::download(&session, &request).await,
                "terminal" => streams::terminal(portal, session, request).await,
                "check" => check(portal, &session, http::required(&request, "id")?).await,
                _ => Err(unknown()),
            }
        }
        (method, ["api", parts @ ..]) => {
            let session = logins.by_key(request.headers()).await?.claim(&request)?;
            let response = for_user(portal, &session, (method, parts), request).await?;
            let stale = serde_json::to_vec(&portal.view().stale(now()))?;
            let stale = String::from_iter(form_urlencoded::byte_serialize(&stale));
            Ok(response.with("x-stale", &stale))
        }
        ("GET" | "HEAD", _) => assets::serve(&path, request.headers()).ok_or_else(unknown),
        _ => Err(unknown()),
    }
}

async fn for_user(
    portal: &Arc<Portal>,
    session: &Session,
    route: (&str, &[&str]),
    request: Request,
) -> ApiResult<Response> {
    let viewer = &session.viewer;
    let seconds = http::parameter(&request, "span").and_then(|span| span.parse().ok());
    let audience = Audience {
        viewer,
        is_private: portal.config.is_private,
        nodesets: &portal.nodesets,
        span: (
            now().saturating_sub(seconds.unwrap_or(3600).clamp(120, 366 * 86_400)),
            now(),
        ),
    };
    let value: Value = match route {
        ("GET", ["me"]) => me(portal, session),
        ("POST", ["logout"]) => return portal.logins.log_out(session).await,
        ("POST", ["ticket"]) => portal.logins.ticket(session)?.into(),
        ("GET", ["overview"]) => portal.view().overview(&audience),
        ("GET", ["maintenance"]) => blocking(maintenance).await?,
        ("GET", ["alerts"]) => monitoring::alerts(portal, viewer).await?,
        ("GET", ["nodes", name]) => portal.view().node(name, &audience)?,
        ("GET", ["nodes", name, "charts"]) => {
            // On a node of one tenant, they would be that tenant's own.
            for_admins(session)?;
            monitoring::node_charts(portal, name, audience.span).await?
        }
        ("GET", ["jobs"]) => {
            return http::json(&portal.view().search(&http::query(&request)?, viewer));
        }
        ("POST", ["jobs"]) => {
            session
                .ask(&Task::Submit(http::body(request).await?))
                .await?
        }
        (method, ["jobs", id, rest @ ..]) => {
            jobs::about(portal, session, (method, id, rest), request).await?
        }
        ("GET", ["apps"]) => apps::list(portal, session).await?,
        ("POST", ["files"]) => {
            session
                .ask(&Task::Files(http::body(request).await?))
                .await?
        }
        ("GET", ["file"]) => return streams::download(session, &request).await,
        ("PUT", ["file"]) => streams::upload(session, request).await?,
        ("POST", ["logs"]) => {
            for_admins(session)?;
            monitoring::logs(portal, http::body(request).await?).await?
        }
        ("GET", ["checks"]) => {
            for_admins(session)?;
            let portal = portal.clone();
            blocking(move || portal.daemon.ask(&Ask::Runs)).await?
        }
        _ => return Err(unknown()),
    };
    http::json(&value)
}

/// From this host's copy, which outlasts an outage of the controller.
fn maintenance() -> anyhow::Result<Value> {
    let copy = Windows::load(WINDOWS.as_ref())?.unwrap_or_default();
    Ok(json!(copy.without_past(now())))
}

fn unknown() -> ApiError {
    ApiError::not_found("There is nothing at this address.")
}

fn for_admins(session: &Session) -> ApiResult<()> {
    match session.viewer.is_admin {
        true => Ok(()),
        false => Err(ApiError::forbidden("Only administrators may see this.")),
    }
}

fn me(portal: &Portal, session: &Session) -> Value {
    let config = &portal.config;
    let app = |app: &proto::portal::App| json!({"name": app.name, "title": app.title, "description": app.description});
    json!({
        "user": session.viewer,
        "cluster": config.cluster,
        "host": config.entrance.host,
        "partitions": config.partitions,
        "history_days": config.history_days,
        "submit": config.submit,
        "terminal": config.terminal,
        "files": config.files,
        "apps": Vec::from_iter(config.apps.iter().map(app)),
        "has_monitor": portal.monitoring.has_metrics(),
        "has_logs": portal.monitoring.has_logs(),
    })
}

/// A report of `verify`. Nodes wrote some of it, so it gets an origin of its own and no script.
async fn check(portal: &Arc<Portal>, session: &Session, id: String) -> ApiResult<Response> {
    for_admins(session)?;
    let portal = portal.clone();
    let page: Option<String> =
        blocking(move || portal.daemon.ask(&Ask::Report(format!("{id:.40}")))).await?;
    let response = http::respond("text/html; charset=utf-8", page.ok_or_else(unknown)?);
    Ok(response.with("content-security-policy", REPORT_POLICY))
}
