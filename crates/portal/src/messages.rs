//! The messages between the portal's processes. Each reply is an [`ApiResult`], as one line of JSON.

use std::io::BufRead;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The longest message, and the largest body of a request that is not an upload.
pub const MAX_MESSAGE_BYTES: u64 = 1 << 20;

pub type ApiResult<T> = Result<T, ApiError>;

/// Why a request failed, in words for the user who made it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApiError {
    /// The HTTP status.
    pub status: u16,
    pub message: String,
}

macro_rules! constructors {
    ($($name:ident: $status:literal,)*) => {
        impl ApiError {
            $(pub fn $name(message: impl Into<String>) -> Self {
                Self { status: $status, message: message.into() }
            })*
        }
    };
}
constructors! {
    bad_request: 400,
    unauthorized: 401,
    forbidden: 403,
    not_found: 404,
    conflict: 409,
    too_large: 413,
    unavailable: 503,
}

impl ApiError {
    pub fn switched_off(what: &str) -> Self {
        Self::forbidden(format!("This site has switched off {what}."))
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::unavailable(format!("{error:#}"))
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(error: serde_json::Error) -> Self {
        Self::bad_request(error.to_string())
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let text = error.to_string();
        let text = format!("{}.", text.split(" (os error").next().unwrap_or_default());
        match error.kind() {
            NotFound => Self::not_found(text),
            PermissionDenied | ReadOnlyFilesystem => Self::forbidden(text),
            AlreadyExists | DirectoryNotEmpty => Self::conflict(text),
            NotADirectory | IsADirectory | InvalidFilename | InvalidInput => {
                Self::bad_request(text)
            }
            _ => Self::unavailable(text),
        }
    }
}

impl From<rustix::io::Errno> for ApiError {
    fn from(error: rustix::io::Errno) -> Self {
        std::io::Error::from(error).into()
    }
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl BufRead) -> anyhow::Result<T> {
    proto::decode(&proto::read_line(stream, 2 * MAX_MESSAGE_BYTES)?)
}

/// From the front to the broker. A session is named by its secret, so the front can act only for those who use it.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with a [`Login`].
    Link(String),
    /// Answered with the URL to send the browser to.
    BeginOidc(Attempt),
    /// Answered with a [`Login`].
    FinishOidc {
        attempt: Attempt,
        code: String,
        state: String,
    },
    /// Answered with a [`Viewer`].
    Who(String),
    Logout(String),
    /// Once this is answered, the connection leads to a worker, which waits for a [`Task`].
    Work {
        session: String,
        /// The task runs the user's login profile, and so gets the limits of a login.
        runs_profile: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    /// The browser keeps this secret during its visit to the identity provider.
    pub secret: String,
    pub redirect: String,
}

/// A session's secret is both together.
#[derive(Serialize, Deserialize)]
pub struct Login {
    /// No script can read the cookie, but browsers send it to every port of the host.
    pub cookie: String,
    /// Only the portal's own pages have the key.
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Viewer {
    pub name: String,
    pub uid: u32,
    pub home: String,
    pub is_admin: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    Files(FileTask),
    /// Answered with an [`Opened`], which the bytes follow.
    Download(String),
    /// Answered when the bytes may be sent, and again when they are stored.
    Upload(Upload),
    /// With no offset, the end of the file.
    Output {
        path: String,
        offset: Option<u64>,
    },
    Submit(Submission),
    Steer {
        job: String,
        action: Action,
    },
    Report(String),
    /// Answered with those of these jobs whose apps listen.
    Listening(Vec<u32>),
    /// Once this is answered, the connection leads to the job's app.
    Connect(u32),
    /// Once this is answered, it takes [`Keystroke`]s and gives the shell's output.
    Terminal,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum FileTask {
    List { path: String },
    MakeFolder { path: String },
    Rename { path: String, to: String },
    Remove { path: String },
}

#[derive(Serialize, Deserialize)]
pub struct Opened {
    pub size: u64,
    pub version: String,
}

#[derive(Serialize, Deserialize)]
pub struct Upload {
    pub path: String,
    pub size: u64,
    /// The version that may be replaced, or `*` for any. Without it, the file must be new.
    pub replaces: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    /// An idempotency key, chosen by the browser: a repeated submission makes no second job.
    pub once: String,
    /// Either this or a script.
    pub app: Option<String>,
    pub script: String,
    pub directory: String,
    /// sbatch's long options, without their dashes.
    pub options: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel,
    Hold,
    Release,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keystroke {
    Input(String),
    /// Columns and rows.
    Resize(u16, u16),
}
