//! A small blocking client for the Compute API. Paths start at `projects/`.

mod auth;
mod error;
mod instance;
mod operation;
mod resources;
pub mod storage;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

pub use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::auth::Auth;
pub use self::error::ErrorList;
pub use self::instance::{Instance, ResourceStatus};
pub use self::operation::Operation;
pub use self::resources::*;
use crate::cloud::error::as_reason;
pub use crate::cloud::error::{ApiError, Reason, Reply, absent_is_fine};
use crate::cloud::http;
pub use crate::cloud::map_bounded;
use crate::cloud::reply::member;
pub use crate::cloud::reply::{parse, parse_all};
use crate::cloud::retry::{IDEMPOTENT_RETRIES, Throttle, retry};

const GOOGLE: &str = "https://compute.googleapis.com";
const RESOURCE_MANAGER: &str = "https://cloudresourcemanager.googleapis.com";
/// Far more than 100,000 machines fill.
const MAX_PAGES: usize = 2000;
/// The answer to a piece of an upload that is not its last.
const RESUME_INCOMPLETE: u16 = 308;

pub type Query<'q> = &'q [(&'q str, &'q str)];

/// One page of a list. Google leaves out an empty list, and the last page's token.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    #[serde(default = "Vec::new", alias = "managedInstances")]
    pub items: Vec<T>,
    #[serde(default)]
    next_page_token: String,
}

pub struct Api {
    endpoint: Option<String>,
    /// `None` with an endpoint.
    auth: Option<Auth>,
    client: OnceLock<Reply<Client>>,
    throttle: Throttle,
    /// How long a call waits out rate limits. With zero, a call is tried once.
    retry_timeout: Duration,
}

impl Api {
    pub fn new(
        endpoint: Option<&str>,
        credentials: Option<PathBuf>,
        retry_timeout: Duration,
    ) -> Self {
        Self {
            endpoint: endpoint.map(|url| url.trim_end_matches('/').into()),
            auth: endpoint.is_none().then(|| Auth::new(credentials)),
            client: OnceLock::new(),
            throttle: Throttle::new(&[Reason::RateLimit]),
            retry_timeout,
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: Query<'_>) -> Reply<T> {
        parse(self.call(Method::GET, path, query, None)?)
    }

    pub fn find<T: DeserializeOwned>(&self, path: &str) -> Reply<Option<T>> {
        absent_is_fine(self.get(path, &[]))
    }

    /// Google carries out only one request with this id.
    pub fn begin(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        id: &str,
    ) -> Reply<Operation> {
        parse(self.call(method, path, &[("requestId", id)], body)?)
    }

    /// Reads an operation again, unless it has ended, and returns its result if it has one.
    pub fn follow(&self, operation: &mut Operation) -> Reply<Option<Reply<()>>> {
        if operation.result().is_none() {
            *operation = self.get(relative(&operation.self_link), &[])?;
        }
        Ok(operation.result())
    }

    /// The last `bytes` that a VM has written to its serial port.
    pub fn console(&self, vm: &str, bytes: u32) -> Reply<String> {
        let start = format!("-{bytes}");
        let mut output = self.get(&format!("{vm}/serialPort"), &[("start", &start)])?;
        Ok(member::<Option<_>>(&mut output, "contents")?.unwrap_or_default())
    }

    /// The `fields` of each of a collection's items, a page at a time.
    pub fn each<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &str,
        fields: &str,
        mut take: impl FnMut(T),
    ) -> Reply<()> {
        let (method, key) = match path.ends_with("/listManagedInstances") {
            true => (Method::POST, "managedInstances"),
            false => (Method::GET, "items"),
        };
        let fields = match fields {
            "" => String::new(),
            _ => format!("nextPageToken,{key}({fields})"),
        };
        let mut token = String::new();
        for _ in 0..MAX_PAGES {
            let query = [
                ("filter", filter),
                ("fields", &fields),
                ("pageToken", &token),
            ];
            let query = Vec::from_iter(query.into_iter().filter(|(_, value)| !value.is_empty()));
            let page: Page<T> = parse(self.call(method.clone(), path, &query, None)?)?;
            page.items.into_iter().for_each(&mut take);
            token = page.next_page_token;
            if token.is_empty() {
                return Ok(());
            }
        }
        Err(ApiError::new(
            Reason::Unknown,
            format!("the list of {path} still had more pages after {MAX_PAGES}"),
        ))
    }

    pub fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        filter: &str,
        fields: &str,
    ) -> Reply<Vec<T>> {
        let mut all = Vec::new();
        self.each(path, filter, fields, |item| all.push(item))?;
        Ok(all)
    }

    /// Which of these permissions the caller has. This is Resource Manager's API, which may be off.
    pub fn granted(&self, project: &str, permissions: &[&str]) -> Reply<Vec<String>> {
        let base = self.endpoint.as_deref().unwrap_or(RESOURCE_MANAGER);
        let url = format!("{base}/v1/projects/{project}:testIamPermissions");
        let body = serde_json::json!({ "permissions": permissions });
        let mut reply = self.send(Method::POST, &url, &[], Some(&body))?;
        Ok(member::<Option<_>>(&mut reply, "permissions")?.unwrap_or_default())
    }

    pub fn call(
        &self,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Reply {
        let base = self.endpoint.as_deref().unwrap_or(GOOGLE);
        let url = format!("{base}/compute/v1/{path}");
        self.with_retries(bucket(&method, path), IDEMPOTENT_RETRIES, || {
            self.send(method.clone(), &url, query, body)
        })
    }

    fn with_retries<T>(
        &self,
        bucket: &'static str,
        retries: u32,
        send: impl Fn() -> Reply<T>,
    ) -> Reply<T> {
        retry(self.retry_timeout, retries, || {
            self.throttle.within(bucket, &send)
        })
    }

    fn request(
        &self,
        method: Method,
        url: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Reply<RequestBuilder> {
        let client = self
            .client
            .get_or_init(|| self.connect().map_err(as_reason(Reason::Unknown)));
        let client = client.as_ref().map_err(Clone::clone)?;
        let mut request = client.request(method.clone(), url).query(query);
        request = match body {
            Some(body) if !body.is_null() => request.json(body),
            // Google refuses a POST without a length.
            _ if method == Method::POST => request.header("Content-Length", 0),
            _ => request,
        };
        if let Some(auth) = &self.auth {
            request = request.headers(auth.headers().map_err(as_reason(Reason::SignedOut))?);
        }
        Ok(request)
    }

    fn send(&self, method: Method, url: &str, query: Query<'_>, body: Option<&Value>) -> Reply {
        match exchange(self.request(method, url, query, body)?, url)? {
            answer if answer.status != RESUME_INCOMPLETE && answer.body.is_object() => {
                Ok(answer.body)
            }
            _ => Err(ApiError::new(
                Reason::Unknown,
                format!("{url} did not answer in JSON"),
            )),
        }
    }

    fn connect(&self) -> anyhow::Result<Client> {
        Ok(http::client(self.endpoint.as_deref().unwrap_or(GOOGLE)).build()?)
    }
}

type Answer = http::Response<Value>;

fn exchange(request: RequestBuilder, server: &str) -> Reply<Answer> {
    let response = http::send(request, server)?;
    let body = serde_json::from_slice(&response.body).unwrap_or_default();
    match response.status {
        200..300 | RESUME_INCOMPLETE => Ok(response.with_body(body)),
        status => Err(error::of_reply(status, body)),
    }
}

/// Google counts each kind of call apart.
fn bucket(method: &Method, path: &str) -> &'static str {
    match *method {
        Method::GET if path.contains("/operations") => "operations",
        Method::GET => "reads",
        Method::DELETE => "deletes",
        _ if path.ends_with("/listManagedInstances") => "reads",
        _ if path.ends_with("/bulkInsert") => "bulk",
        _ => "writes",
    }
}

/// A link from `projects/` on, whatever its host.
pub fn relative(link: &str) -> &str {
    link.find("projects/").map_or(link, |start| &link[start..])
}

/// The name of the resource that a link leads to.
pub fn last_part(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}
