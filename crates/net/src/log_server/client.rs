//! The few calls that OpenSearch and Elasticsearch have in common.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use host::wait::{self, Poll};
use proto::logs::{Login, Server};
use reqwest::{Certificate, Method};
use serde_json::{Value, json};

use crate::client;

const TIMEOUT: Duration = Duration::from_secs(55);
const MAX_REPLY_BYTES: u64 = 128 << 20;
const BATCH_BYTES: usize = 4 << 20;

pub struct Client<'a> {
    pub server: &'a Server,
    http: reqwest::blocking::Client,
}

pub struct Document {
    pub index: String,
    pub id: String,
    pub source: Value,
}

pub struct Reply {
    pub status: u16,
    body: Value,
    call: String,
}

impl Reply {
    pub fn checked(self) -> Result<Value> {
        ensure!(
            (200..300).contains(&self.status),
            "{} answered {}: {:.300}",
            self.call,
            self.status,
            self.body.to_string()
        );
        Ok(self.body)
    }
}

impl<'a> Client<'a> {
    pub fn new(server: &'a Server) -> Result<Self> {
        let mut builder = match &server.address {
            Some(address) => client::direct_as(proto::logs::SERVER_NAME, address)?,
            None => client::direct(),
        };
        if let Some(authority) = &server.authority {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(authority.as_bytes())?);
        } else if server.url.starts_with("http:") {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            server,
            http: client::blocking(builder, TIMEOUT)?,
        })
    }

    pub fn call(&self, method: Method, path: &str, body: String) -> Result<Reply> {
        let url = format!("{}/{path}", self.server.url);
        let call = format!("{method} {url}");
        let kind = if path == "_bulk" {
            "application/x-ndjson"
        } else {
            "application/json"
        };
        let request = self
            .http
            .request(method, url)
            .header("content-type", kind)
            .body(body);
        let request = match &self.server.login {
            Some(Login::Password { user, password }) => request.basic_auth(user, Some(password)),
            Some(Login::ApiKey(key)) => request.header("authorization", format!("ApiKey {key}")),
            None => request,
        };
        let reply = client::send(request, MAX_REPLY_BYTES)
            .with_context(|| format!("can't reach the log server for {call}"))?;
        let (status, bytes) = (reply.status.as_u16(), reply.body);
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(Reply { status, body, call })
    }

    /// Creates the documents in bulk. Succeeds once the server has all but those that its mapping
    /// rejects, which are returned with the reason.
    pub fn create(&self, documents: &[Document]) -> Result<Vec<Value>> {
        let (mut rejected, mut rest) = (Vec::new(), documents);
        while !rest.is_empty() {
            let (mut body, mut count) = (String::new(), 0);
            for Document { index, id, source } in rest.iter().take(1000) {
                body += &format!("{}\n{source}\n", create_action(&json!(index), &json!(id)));
                count += 1;
                if body.len() > BATCH_BYTES {
                    break;
                }
            }
            let (batch, later) = rest.split_at(count);
            rejected.extend(rejected_documents(
                batch,
                &self.call(Method::POST, "_bulk", body)?.checked()?,
            )?);
            rest = later;
        }
        Ok(rejected)
    }
}

/// The line of a bulk request that precedes a new document.
pub(super) fn create_action(index: &Value, id: &Value) -> String {
    format!(r#"{{"create":{{"_index":{index},"_id":{id}}}}}"#)
}

/// A bulk call succeeds even if every document in it fails.
fn rejected_documents(batch: &[Document], reply: &Value) -> Result<Vec<Value>> {
    let items = reply["items"]
        .as_array()
        .filter(|items| items.len() == batch.len());
    let items = items.context("the log server did not answer for each document")?;
    let mut rejected = Vec::new();
    for (document, item) in batch.iter().zip(items) {
        let error = &item["create"]["error"];
        match (item["create"]["status"].as_u64(), error["type"].as_str()) {
            (Some(201 | 409), _) => {}
            (Some(400), Some("mapper_parsing_exception" | "document_parsing_exception")) => {
                rejected.push(json!({"error": error, "document": document.source}));
            }
            _ => bail!(
                "the log server rejected a document: {:.300}",
                error.to_string()
            ),
        }
    }
    Ok(rejected)
}

/// Waits a little for the server to take documents.
pub fn await_server(server: &Server) -> Result<()> {
    let client = Client::new(server)?;
    wait::until("the log server", Duration::from_secs(5), || {
        let health = client.call(
            Method::GET,
            "_cluster/health?wait_for_status=yellow&timeout=5s",
            String::new(),
        );
        Ok(health.and_then(Reply::checked).map_or_else(
            |error| {
                std::thread::sleep(Duration::from_millis(500));
                Poll::Pending(format!("{error:#}"))
            },
            |_| Poll::Ready(()),
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_document_that_can_never_fit_is_passed_over() {
        let batch = [Document {
            index: "i".into(),
            id: "1".into(),
            source: json!({}),
        }];
        let rejected = |status: u16, kind: &str| {
            let reply = json!({"items": [{"create": {"status": status, "error": {"type": kind}}}]});
            rejected_documents(&batch, &reply)
                .ok()
                .map(|rejected| rejected.len())
        };
        assert_eq!(rejected(409, "version_conflict_engine_exception"), Some(0));
        assert_eq!(rejected(400, "mapper_parsing_exception"), Some(1));
        assert_eq!(rejected(400, "index_closed_exception"), None);
        assert_eq!(rejected(429, "cluster_block_exception"), None);
        assert!(rejected_documents(&batch, &json!("<html>Sign in</html>")).is_err());
    }
}
