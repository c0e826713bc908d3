//! Helpers to read a request's headers, query and body, and to build responses.

use std::time::Duration;

use anyhow::anyhow;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::messages::{ApiError, ApiResult, MAX_MESSAGE_BYTES};

pub type Request = hyper::Request<Incoming>;
pub type Body = UnsyncBoxBody<Bytes, std::io::Error>;
pub type Response = hyper::Response<Body>;

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(header::COOKIE).iter();
    let lines = lines.filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).map(str::trim)
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    cookies(headers).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The portal's origin, as the browser sees it.
pub fn origin(headers: &HeaderMap) -> String {
    format!("https://{}", text(headers, "host").unwrap_or_default())
}

/// Refuses what a page of another origin has caused, unless it only followed a link.
pub fn check_origin(method: &Method, headers: &HeaderMap) -> ApiResult<()> {
    let only_reads =
        [Method::GET, Method::HEAD].contains(method) && !headers.contains_key(header::UPGRADE);
    let is_own = match headers.get(header::ORIGIN) {
        Some(given) => *given == origin(headers),
        None => {
            let is_elsewhere = matches!(
                text(headers, "sec-fetch-site"),
                Some("cross-site" | "same-site")
            );
            only_reads && (!is_elsewhere || text(headers, "sec-fetch-dest") == Some("document"))
        }
    };
    is_own
        .then_some(())
        .ok_or_else(|| ApiError::forbidden("This request came from another site."))
}

/// Every value is text, and an empty one is left out.
pub fn query<T: DeserializeOwned>(request: &Request) -> ApiResult<T> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let pairs = pairs.filter(|(_, value)| !value.is_empty());
    let pairs = pairs.map(|(name, value)| (name.into(), Value::from(value)));
    Ok(serde_json::from_value(Value::Object(pairs.collect()))?)
}

pub fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    let found = pairs.find(|(own, value)| own == name && !value.is_empty());
    found.map(|(_, value)| value.into())
}

pub fn required(request: &Request, name: &str) -> ApiResult<String> {
    parameter(request, name).ok_or_else(|| ApiError::bad_request(format!("`{name}` is missing.")))
}

pub async fn body<T: DeserializeOwned>(request: Request) -> ApiResult<T> {
    let whole = Limited::new(request.into_body(), MAX_MESSAGE_BYTES as usize).collect();
    let whole = within(60, "the request", whole).await?;
    let whole = whole.map_err(|_| ApiError::too_large("A request may have at most 1 MiB."))?;
    Ok(serde_json::from_slice(&whole.to_bytes())?)
}

pub async fn within<T>(seconds: u64, what: &str, work: impl Future<Output = T>) -> ApiResult<T> {
    let outcome = tokio::time::timeout(Duration::from_secs(seconds), work).await;
    Ok(outcome.map_err(|_| anyhow!("Timed out after {seconds} s of waiting for {what}."))?)
}

pub fn respond(kind: &'static str, bytes: impl Into<Bytes>) -> Response {
    let body = Full::new(bytes.into()).map_err(|never| match never {});
    Response::new(body.boxed_unsync()).with("content-type", kind)
}

pub fn json(value: &impl Serialize) -> ApiResult<Response> {
    Ok(respond("application/json", serde_json::to_vec(value)?))
}

pub fn empty(status: u16) -> Response {
    respond("text/plain", "").status_of(status)
}

pub trait Finish {
    fn with(self, name: &'static str, value: &str) -> Self;
    fn status_of(self, status: u16) -> Self;
}

impl Finish for Response {
    fn with(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.headers_mut().append(name, value);
        }
        self
    }

    fn status_of(mut self, status: u16) -> Self {
        *self.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_pages_may_change_anything_or_open_a_socket() {
        let passes = |method: &str, more: &str| {
            let lines = more
                .split_whitespace()
                .chain(["host=a:8"])
                .filter_map(|pair| pair.split_once('='));
            let headers =
                lines.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            check_origin(&method.parse().unwrap(), &headers.collect()).is_ok()
        };
        assert!(passes("GET", "") && passes("POST", "origin=https://a:8"));
        assert!(passes(
            "GET",
            "sec-fetch-site=cross-site sec-fetch-dest=document"
        ));
        for (method, more) in [
            ("POST", ""),
            ("POST", "origin=null"),
            ("PUT", "origin=https://a:9"),
            ("GET", "origin=http://a:8"),
            ("GET", "upgrade=websocket"),
            ("GET", "sec-fetch-site=same-site sec-fetch-dest=iframe"),
        ] {
            assert!(!passes(method, more), "{method} {more}");
        }
    }
}
