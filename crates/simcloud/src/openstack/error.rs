//! API errors, in each OpenStack service's format.

use serde_json::json;

use super::call::Service;
use crate::http::Response;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    /// Neutron's name for the error.
    pub kind: String,
    pub message: String,
}

pub fn refuse<T>(status: u16, message: impl Into<String>) -> Result<T> {
    Err(Refusal::new(status, message))
}

/// As Neutron does, with a name.
pub fn refuse_as<T>(status: u16, kind: &str, message: impl Into<String>) -> Result<T> {
    Err(Refusal {
        kind: kind.into(),
        ..Refusal::new(status, message)
    })
}

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self {
            status,
            kind: format!("HTTP{}", title(status).replace(' ', "")),
            message: message.into(),
        }
    }

    pub fn spell(&self, service: Service) -> Response {
        let Self {
            status,
            kind,
            message,
        } = self;
        let title = title(*status);
        let body = match (service, status) {
            // A proxy in front of the services says these.
            (_, 429 | 503) | (Service::Image, ..=400 | 402..) => {
                let message = message.replace('&', "&amp;").replace('<', "&lt;");
                let page = format!(
                    "<html>\n <body>\n  <h1>{status} {title}</h1>\n  {message}<br /><br />\n </body>\n</html>"
                );
                return Response::new(*status, "text/html; charset=UTF-8", page);
            }
            (Service::Identity, _) | (_, 401) => {
                json!({"error": {"code": status, "title": title, "message": message}})
            }
            (Service::Network, _) => {
                json!({"NeutronError": {"type": kind, "message": message, "detail": ""}})
            }
            _ => {
                let name = match status {
                    400 => "badRequest",
                    403 => "forbidden",
                    404 => "itemNotFound",
                    409 => "conflictingRequest",
                    413 => "overLimit",
                    415 => "badMediaType",
                    501 => "notImplemented",
                    _ => "computeFault",
                };
                json!({name: {"code": status, "message": message}})
            }
        };
        let mut response = Response::new(*status, "application/json", body.to_string());
        if *status == 413 {
            response.headers.push(("Retry-After", "0".into()));
        }
        response
    }
}

fn title(status: u16) -> &'static str {
    match status {
        400 => "Bad Request",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "Not Found",
        406 => "Not Acceptable",
        409 => "Conflict",
        413 => "Request Entity Too Large",
        415 => "Unsupported Media Type",
        429 => "Too Many Requests",
        501 => "Not Implemented",
        503 => "Service Unavailable",
        _ => "Internal Server Error",
    }
}
