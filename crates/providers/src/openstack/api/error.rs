//! Why a call failed. Each service has its own statuses and bodies for that.

use serde::Deserialize;
use serde_json::Value;

use super::{ApiError, Reason, Service, one_line};
use crate::cloud::reply;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fault {
    message: Option<String>,
    #[serde(rename = "type")]
    kind: String,
}

pub fn of_reply(service: Service, status: u16, body: &[u8], request: &str) -> ApiError {
    let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
    // Most services wrap the fault in an object, whose only key they choose themselves.
    let inner = json.as_object().and_then(|wrapper| wrapper.values().next());
    let inner = inner.filter(|inner| inner.is_object()).unwrap_or(&json);
    let Fault { message, kind } = reply::parse(inner.clone()).unwrap_or_default();
    let message = message.unwrap_or_else(|| without_tags(&String::from_utf8_lossy(body)));
    let is_quota = kind == "OverQuota" || message.to_lowercase().contains("quota");
    let reason = match status {
        401 => Reason::SignedOut,
        403 | 409 | 413 if is_quota => Reason::Quota,
        413 if matches!(service, Service::Volume | Service::Image) => Reason::Quota,
        403 => Reason::Denied,
        404 => Reason::Missing,
        409 => Reason::Conflict,
        413 | 429 => Reason::RateLimit,
        501 => Reason::Unsupported,
        408 | 500 | 502.. => Reason::Unknown,
        _ => Reason::Invalid,
    };
    let source = format!("{} {status} {request}", service.name());
    let text = format!("{} ({})", one_line(&message), one_line(&source));
    ApiError { reason, text }
}

/// Glance and proxies answer in HTML.
fn without_tags(html: &str) -> String {
    let texts = html
        .split('<')
        .map(|part| part.split_once('>').map_or(part, |(_, after)| after));
    Vec::from_iter(texts).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_service_has_its_own_word_for_quota() {
        let of = |service, status, body: &str| of_reply(service, status, body.as_bytes(), "req-1");
        let nova = |said| format!(r#"{{"forbidden": {{"code": 403, "message": "{said}"}}}}"#);
        let neutron =
            |kind| format!(r#"{{"NeutronError": {{"type": "{kind}", "message": "no"}}}}"#);
        let reasons = [
            of(Service::Compute, 403, &nova("Quota exceeded for cores")),
            of(Service::Compute, 403, &nova("Policy doesn't allow it")),
            of(Service::Network, 409, &neutron("OverQuota")),
            of(Service::Network, 409, &neutron("PortInUse")),
            of(
                Service::Volume,
                413,
                r#"{"overLimit": {"message": "VolumeLimitExceeded"}}"#,
            ),
            of(Service::Compute, 413, "[]"),
        ];
        use Reason::*;
        assert_eq!(
            reasons.map(|error| error.reason),
            [Quota, Denied, Quota, Conflict, Quota, RateLimit]
        );
        let proxy = of(
            Service::Image,
            502,
            "<html>\n<h1>Bad\u{1b} Gateway</h1></html>",
        );
        assert_eq!(
            (proxy.reason, &*proxy.text),
            (Unknown, "Bad Gateway (Glance 502 req-1)")
        );
    }
}
