//! Why a call to a cloud's API failed. Each cloud's client maps its own codes to a [`Reason`].

use serde_json::Value;

const MAX_TEXT: usize = 600;

pub type Reply<T = Value> = Result<T, ApiError>;

/// Of several errors, the one whose reason comes first here is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Quota,
    Stockout,
    RateLimit,
    /// The API is not enabled in the project.
    Disabled,
    Denied,
    /// Another resource has that name.
    Taken,
    /// The resource is in use, or in the wrong state for the call.
    Conflict,
    /// The resource is not ready yet, or has changed since it was read.
    Busy,
    Missing,
    Invalid,
    /// Such as the console log of a bare-metal server.
    Unsupported,
    Other,
    /// The request was not carried out, for lack of a token.
    SignedOut,
    /// There was no usable answer, so the request may have been carried out.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{text}")]
pub struct ApiError {
    pub reason: Reason,
    /// One line, in the cloud's own words.
    pub text: String,
}

impl ApiError {
    pub fn new(reason: Reason, text: impl AsRef<str>) -> Self {
        let text = one_line(text.as_ref());
        Self { reason, text }
    }

    /// Whether the same request is worth sending again.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.reason,
            Reason::RateLimit | Reason::Busy | Reason::SignedOut | Reason::Unknown
        )
    }
}

/// For `map_err`: gives a local error this reason.
pub fn as_reason(reason: Reason) -> impl Fn(anyhow::Error) -> ApiError {
    move |error| ApiError::new(reason, format!("{error:#}"))
}

pub fn absent_is_fine<T>(reply: Reply<T>) -> Reply<Option<T>> {
    match reply {
        Err(error) if error.reason == Reason::Missing => Ok(None),
        reply => reply.map(Some),
    }
}

/// Makes a cloud's text safe to show in a terminal or a log.
pub fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    line.chars().take(MAX_TEXT).collect()
}
