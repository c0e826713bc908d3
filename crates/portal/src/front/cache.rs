//! Caches costly replies for a few seconds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::http::within;
use crate::locked;
use crate::messages::ApiResult;

const LIFETIME: Duration = Duration::from_secs(5);

type Latest = Arc<tokio::sync::Mutex<Option<(Instant, ApiResult<Value>)>>>;

#[derive(Default)]
pub struct Cache(Mutex<HashMap<String, Latest>>);

impl Cache {
    /// Requests for the same name take turns, so that calls don't pile up behind a stuck service.
    pub async fn get(
        &self,
        name: String,
        fetch: impl Future<Output = ApiResult<Value>>,
    ) -> ApiResult<Value> {
        let is_fresh = |(made, _): &(Instant, _)| made.elapsed() < LIFETIME;
        let latest = {
            let mut all = locked(&self.0);
            all.retain(|_, entry| {
                Arc::strong_count(entry) > 1
                    || entry
                        .try_lock()
                        .is_ok_and(|cached| cached.iter().any(is_fresh))
            });
            all.entry(name).or_default().clone()
        };
        let mut latest = within(120, "an earlier request", latest.lock()).await?;
        let fresh = match latest.take().filter(is_fresh) {
            Some(fresh) => fresh,
            None => {
                let answer = fetch.await;
                (Instant::now(), answer)
            }
        };
        latest.insert(fresh).1.clone()
    }
}
