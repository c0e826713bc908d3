//! As much of Cloud Storage as it takes to hand Compute Engine a file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::RequestBuilder;
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderMap, LOCATION, RANGE};
use serde::Deserialize;
use serde_json::Value;

use super::{Answer, Api, Method, Query, RESUME_INCOMPLETE, Reason, Reply, exchange, parse};
use crate::cloud::reply::number;
use crate::cloud::retry::back_off;

const NAME: &str = "Cloud Storage";
const STORAGE: &str = "https://storage.googleapis.com";
/// Google takes multiples of 256 KiB.
const CHUNK: u64 = 16 << 20;
const CHUNK_DEADLINE: Duration = Duration::from_secs(600);
/// In a row, with nothing gained.
const MAX_FAILURES: u32 = 7;

#[derive(Deserialize)]
struct Object {
    #[serde(deserialize_with = "number")]
    size: u64,
}

/// How Compute Engine is told of an object.
pub fn object_url(bucket: &str, object: &str) -> String {
    format!("{STORAGE}/{bucket}/{object}")
}

impl Api {
    fn storage_endpoint(&self) -> &str {
        self.endpoint.as_deref().unwrap_or(STORAGE)
    }

    fn ask_storage(&self, request: impl Fn() -> Reply<RequestBuilder>) -> Reply<Answer> {
        self.with_retries(NAME, MAX_FAILURES, || exchange(request()?, NAME))
    }

    /// `path` follows the API's version, like `b/BUCKET`.
    pub fn storage(
        &self,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Reply {
        let url = format!("{}/storage/v1/{path}", self.storage_endpoint());
        let answer = self.ask_storage(|| self.request(method.clone(), &url, query, body))?;
        Ok(answer.body)
    }

    /// A piece at a time, going on from wherever a failure left it. `progress` gets the percentage.
    pub fn upload(
        &self,
        file: &File,
        [bucket, object]: [&str; 2],
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        let (endpoint, size) = (self.storage_endpoint(), file.metadata()?.len());
        let url = format!("{endpoint}/upload/storage/v1/b/{bucket}/o");
        let query = [("uploadType", "resumable"), ("name", object)];
        let begun = self.ask_storage(|| self.request(Method::POST, &url, &query, None))?;
        // It gets the operator's token, and is itself as good as one.
        let session = begun
            .headers
            .get(LOCATION)
            .and_then(|header| header.to_str().ok());
        let session = session.filter(|url| url.starts_with(&format!("{endpoint}/")));
        let session = session.context("Cloud Storage's reply has no upload URL on its own host")?;
        let piece = |range: &str, bytes: Vec<u8>| -> Reply<_> {
            let request = (self.request(Method::PUT, session, &[], None)?)
                .header(CONTENT_TYPE, "application/gzip")
                .header(CONTENT_LENGTH, bytes.len())
                .header(CONTENT_RANGE, format!("bytes {range}/{size}"));
            Ok(request.body(bytes).timeout(CHUNK_DEADLINE))
        };

        let (mut sent, mut failures) = (0, 0);
        loop {
            ensure!(
                sent < size,
                "Cloud Storage asked for bytes beyond the end of the file"
            );
            progress(100 * sent / size);
            let end = size.min(sent + CHUNK);
            let mut bytes = vec![0; usize::try_from(end - sent)?];
            file.read_exact_at(&mut bytes, sent)?;
            let request = piece(&format!("{sent}-{}", end - 1), bytes)?;
            let (answer, trouble) = match exchange(request, NAME) {
                // Only Google knows how much of it came.
                Err(error) if matches!(error.reason, Reason::RateLimit | Reason::Unknown) => {
                    (self.ask_storage(|| piece("*", Vec::new()))?, error.text)
                }
                other => (other?, "Cloud Storage stored none of a chunk".into()),
            };
            if answer.status != RESUME_INCOMPLETE {
                let Object { size: stored } = parse(answer.body)?;
                ensure!(stored == size, "Cloud Storage has {stored} of {size} bytes");
                return Ok(());
            }
            let kept = bytes_kept(&answer.headers);
            failures = if kept > sent { 0 } else { failures + 1 };
            ensure!(
                failures < MAX_FAILURES,
                "the upload is making no progress: {trouble}"
            );
            back_off(failures);
            sent = kept;
        }
    }
}

/// From `Range: bytes=0-LAST`, which is left out if there are none.
fn bytes_kept(headers: &HeaderMap) -> u64 {
    let range = headers.get(RANGE).and_then(|header| header.to_str().ok());
    let last = range.and_then(|range| range.strip_prefix("bytes=0-")?.parse::<u64>().ok());
    last.map_or(0, |last| last.saturating_add(1))
}
