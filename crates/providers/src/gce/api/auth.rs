//! Google's tokens. No credentials are looked for until a request needs them.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use google_cloud_auth::credentials::{
    self, CacheableResource, Credentials, external_account, impersonated, service_account,
    user_account,
};
use host::parallel::locked;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::runtime::Handle;

const DEADLINE: Duration = Duration::from_secs(30);

pub struct Auth {
    /// With none, the application defaults.
    file: Option<PathBuf>,
    source: Mutex<Option<Source>>,
}

struct Source {
    credentials: Credentials,
    runtime: Handle,
    /// Its end stops the thread that renews the token.
    _alive: mpsc::Sender<()>,
}

impl Auth {
    pub fn new(file: Option<PathBuf>) -> Self {
        let source = Mutex::default();
        Self { file, source }
    }

    pub fn headers(&self) -> Result<HeaderMap> {
        let mut slot = locked(&self.source);
        // One that fails is not put back, so that a mended file is read again.
        let source = slot.take().map_or_else(|| self.open(), Ok);
        let (headers, source) = source
            .and_then(|source| Ok((source.headers()?, source)))
            .with_context(|| match &self.file {
                Some(file) => format!("can't sign in to Google with {}", file.display()),
                None => "can't sign in to Google; run `gcloud auth application-default login`, \
                    or set GOOGLE_APPLICATION_CREDENTIALS"
                    .into(),
            })?;
        *slot = Some(source);
        Ok(headers)
    }

    fn open(&self) -> Result<Source> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let credentials = {
            let _inside = runtime.enter();
            match &self.file {
                Some(file) => from_file(file)?,
                None => credentials::Builder::default().build()?,
            }
        };
        let (alive, end) = mpsc::channel();
        let handle = runtime.handle().clone();
        let wait = move || runtime.block_on(runtime.spawn_blocking(move || end.recv()));
        std::thread::Builder::new()
            .name("token".into())
            .spawn(wait)?;
        Ok(Source {
            credentials,
            runtime: handle,
            _alive: alive,
        })
    }
}

impl Source {
    fn headers(&self) -> Result<HeaderMap> {
        let (credentials, (tell, told)) = (self.credentials.clone(), mpsc::channel());
        self.runtime.spawn(async move {
            let _ = tell.send(credentials.headers(Default::default()).await);
        });
        match told
            .recv_timeout(DEADLINE)
            .context("Google sent no access token")??
        {
            CacheableResource::New { data, .. } => Ok(data),
            CacheableResource::NotModified => bail!("Google sent no access token"),
        }
    }
}

/// A parser's error may quote the secret, so none is passed on.
fn from_file(path: &Path) -> Result<Credentials> {
    let json: Value = serde_json::from_slice(&std::fs::read(path)?).unwrap_or_default();
    let built = match json["type"].as_str().unwrap_or_default() {
        "service_account" => service_account::Builder::new(json).build(),
        "authorized_user" => user_account::Builder::new(json).build(),
        "external_account" => external_account::Builder::new(json).build(),
        "impersonated_service_account" => impersonated::Builder::new(json).build(),
        _ => bail!("the file is not a Google JSON credentials file"),
    };
    built.map_err(|_| anyhow!("the file has a missing or malformed field"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_file_is_named_and_never_quoted() {
        let name = format!("slurmyard-credentials-{}", std::process::id());
        let path = std::env::temp_dir().join(name);
        for text in [
            "hunter2",
            r#"{"type": "service_account", "private_key": ["hunter2"]}"#,
        ] {
            std::fs::write(&path, text).unwrap();
            let error = format!("{:#}", Auth::new(Some(path.clone())).headers().unwrap_err());
            assert!(error.contains("slurmyard-credentials") && !error.contains("hunter2"));
        }
        std::fs::remove_file(path).unwrap();
    }
}
