//! Users' apps, and the proxy to them. Not even an administrator can reach another user's app.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{StatusCode, upgrade};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json, to_value};

use super::Portal;
use super::http::{self, Finish, Request, Response};
use super::login::{COOKIES, Session};
use crate::gate::JOB_PREFIX;
use crate::locked;
use crate::messages::{ApiError, ApiResult, Task};
use crate::now;
use crate::view::Phase;

const KEPT_CONNECTIONS: usize = 8;
const RECENT: usize = 12;

/// A connection to an app, and the app's token.
type Link = (SendRequest<Incoming>, String);

/// Idle connections, by user and job. Each costs a process, so they are reused.
#[derive(Default)]
pub struct Connections(Mutex<HashMap<(u32, u32), Vec<Link>>>);

impl Connections {
    async fn take(&self, session: &Session, job: u32) -> ApiResult<Link> {
        let idle = locked(&self.0)
            .get_mut(&(session.viewer.uid, job))
            .and_then(|links| {
                let place = links.iter().position(|(sender, _)| sender.is_ready())?;
                Some(links.swap_remove(place))
            });
        if let Some(link) = idle {
            return Ok(link);
        }
        let (token, stream) = session.begin(&Task::Connect(job)).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .context("The app does not answer")?;
        tokio::spawn(connection.with_upgrades());
        Ok((sender, token))
    }

    fn keep(&self, session: &Session, job: u32, link: Link) {
        let mut all = locked(&self.0);
        all.retain(|_, links| {
            links.retain(|(sender, _)| !sender.is_closed());
            !links.is_empty()
        });
        let links = all.entry((session.viewer.uid, job)).or_default();
        links.extend((links.len() < KEPT_CONNECTIONS).then_some(link));
    }
}

/// The viewer's latest sessions. While the queue is stale, one that was in it is unknown, never finished.
pub async fn list(portal: &Portal, session: &Session) -> ApiResult<Value> {
    let (mut all, mut running) = (Vec::new(), Vec::new());
    {
        let view = portal.view();
        for row in view.jobs_of(session.viewer.uid) {
            let is_live = matches!(row.phase, Phase::Running | Phase::Waiting);
            let app = row.job.name.strip_prefix(JOB_PREFIX);
            if let Some(app) = app.filter(|_| is_live || all.len() < RECENT) {
                let mut shown = to_value(row.shown())?;
                shown["app"] = app.into();
                if is_live && view.is_queue_stale(now()) {
                    (shown["phase"], shown["state"]) = (json!(Phase::Unknown), "UNKNOWN".into());
                }
                running.extend((row.phase == Phase::Running).then_some(row.job.id));
                all.push(shown);
            }
        }
    }
    if !running.is_empty() {
        running = session.ask(&Task::Listening(running)).await?;
    }
    for shown in &mut all {
        shown["is_ready"] = running.iter().any(|id| shown["id"] == *id).into();
    }
    Ok(all.into())
}

pub async fn respond(portal: &Arc<Portal>, request: Request) -> Response {
    route(portal, request)
        .await
        .unwrap_or_else(|ApiError { status, message }| {
            let text = format!("{message}\n\nOpen your apps from the portal's Apps page.\n");
            let response = http::respond("text/plain; charset=utf-8", text).status_of(status);
            response.with("x-content-type-options", "nosniff")
        })
}

async fn route(portal: &Arc<Portal>, mut request: Request) -> ApiResult<Response> {
    http::check_origin(request.method(), request.headers())?;
    let path = request.uri().path();
    let job = path.split('/').nth(2).and_then(|id| id.parse::<u32>().ok());
    let job = job.ok_or_else(|| ApiError::not_found("There is no app at this address."))?;
    let base = format!("/app/{job}/");
    if path.starts_with("/enter/") {
        let session = portal.logins.by_ticket(&request).await?;
        let response = http::empty(303).with("location", &base);
        return Ok(response.with("set-cookie", &portal.logins.pass(&session)));
    }
    if !path.starts_with(&base) {
        return Ok(http::empty(303).with("location", &base));
    }
    let session = portal
        .logins
        .by_pass(request.headers())
        .await?
        .claim(&request)?;
    let strips_prefix = app_of(portal, &session, job)?.strips_prefix;
    let target = request
        .uri()
        .path_and_query()
        .map_or("", |target| target.as_str());
    let target = target.get(if strips_prefix { base.len() - 1 } else { 0 }..);
    *request.uri_mut() = target
        .unwrap_or_default()
        .parse()
        .context("The address is malformed")?;
    forward(portal, session, job, request).await
}

fn app_of<'a>(
    portal: &'a Portal,
    session: &Session,
    job: u32,
) -> ApiResult<&'a proto::portal::App> {
    let (view, mut owner) = (portal.view(), session.viewer.clone());
    owner.is_admin = false;
    let row = view.job(&job.to_string(), &owner)?;
    let name = row
        .job
        .name
        .strip_prefix(JOB_PREFIX)
        .filter(|_| row.phase == Phase::Running);
    let app = portal
        .config
        .apps
        .iter()
        .find(|app| Some(&*app.name) == name);
    app.ok_or_else(|| ApiError::not_found(format!("Job {job} is not running an app.")))
}

async fn forward(
    portal: &Arc<Portal>,
    session: Session,
    job: u32,
    mut request: Request,
) -> ApiResult<Response> {
    let (mut sender, token) = portal.connections.take(&session, job).await?;
    to_app(request.headers_mut(), &token);
    let browser = upgrade::on(&mut request);
    let response = http::within(300, "the app", sender.send_request(request)).await?;
    let mut response = response.context("The app does not answer")?;
    from_app(response.headers_mut());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (app, portal) = (upgrade::on(&mut response), portal.clone());
        tokio::spawn(async move {
            if let Ok((Ok(browser), Ok(app))) =
                http::within(60, "both ends", async { tokio::join!(browser, app) }).await
            {
                let (mut browser, mut app) = (TokioIo::new(browser), TokioIo::new(app));
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut browser, &mut app) => {}
                    () = portal.logins.until_ended(&session) => {}
                }
            }
        });
    } else {
        portal.connections.keep(&session, job, (sender, token));
    }
    Ok(response.map(|body| body.map_err(std::io::Error::other).boxed_unsync()))
}

/// The portal's cookies come to this port too, and go no further.
fn to_app(headers: &mut HeaderMap, token: &str) {
    let theirs = Vec::from_iter(http::cookies(headers).filter(|cookie| !cookie.contains(COOKIES)))
        .join("; ");
    let token = format!("token {token}");
    for (name, value) in [
        ("cookie", &*theirs),
        ("authorization", &token),
        ("x-forwarded-proto", "https"),
        ("x-portal-key", ""),
    ] {
        match HeaderValue::from_bytes(value.as_bytes()) {
            Ok(value) if !value.is_empty() => headers.insert(name, value),
            _ => headers.remove(name),
        };
    }
}

/// Takes out what would reach beyond the app's own path or port.
fn from_app(headers: &mut HeaderMap) {
    let is_theirs =
        |value: &&HeaderValue| !String::from_utf8_lossy(value.as_bytes()).contains(COOKIES);
    let cookies = Vec::from_iter(
        headers
            .get_all(header::SET_COOKIE)
            .iter()
            .filter(is_theirs)
            .cloned(),
    );
    for name in [
        "set-cookie",
        "service-worker-allowed",
        "clear-site-data",
        "strict-transport-security",
        "alt-svc",
    ] {
        headers.remove(name);
    }
    for cookie in cookies {
        headers.append(header::SET_COOKIE, cookie);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_neither_sees_nor_sets_the_portals_cookies() {
        let mut headers = HeaderMap::new();
        headers.append("cookie", format!("a=1; {COOKIES}7=s; b=2").parse().unwrap());
        headers.append("set-cookie", format!("{COOKIES}7=t").parse().unwrap());
        headers.append("set-cookie", "c=3".parse().unwrap());
        to_app(&mut headers, "x");
        from_app(&mut headers);
        assert_eq!(
            [&headers["cookie"], &headers["set-cookie"]],
            ["a=1; b=2", "c=3"]
        );
        assert!(!format!("{headers:?}").contains(COOKIES));
    }
}
