//! Compute API errors, each in two forms: a refused request and a failed operation.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Invalid,
    NotFound,
    Exists,
    MemberExists,
    InUse,
    NotReady,
    Stale,
    Stockout,
    NoAddresses,
    TooFew,
    Quota,
    Rate,
    Forbidden,
    Disabled,
    Backend,
    Internal,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    /// An `errorInfo` or a `quotaInfo`, under that key.
    detail: Option<Box<Value>>,
}

impl Kind {
    /// The status, the reason of a refusal, and the code in an operation.
    fn words(self) -> (u16, &'static str, &'static str) {
        match self {
            Self::Invalid => (400, "invalid", "INVALID_FIELD_VALUE"),
            Self::NotFound => (404, "notFound", "RESOURCE_NOT_FOUND"),
            Self::Exists => (409, "alreadyExists", "RESOURCE_ALREADY_EXISTS"),
            Self::MemberExists => (409, "alreadyExists", "MEMBER_ALREADY_EXISTS"),
            Self::InUse => (
                400,
                "resourceInUseByAnotherResource",
                "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
            ),
            Self::NotReady => (400, "resourceNotReady", "RESOURCE_NOT_READY"),
            Self::Stale => (412, "conditionNotMet", "CONDITION_NOT_MET"),
            Self::Stockout => (503, "insufficientCapacity", "ZONE_RESOURCE_POOL_EXHAUSTED"),
            Self::NoAddresses => (400, "invalid", "IP_SPACE_EXHAUSTED"),
            Self::TooFew => (503, "insufficientCapacity", "VM_MIN_COUNT_NOT_REACHED"),
            Self::Quota => (403, "quotaExceeded", "QUOTA_EXCEEDED"),
            Self::Rate => (403, "rateLimitExceeded", "RESOURCE_OPERATION_RATE_EXCEEDED"),
            Self::Forbidden => (403, "forbidden", "PERMISSIONS_ERROR"),
            Self::Disabled => (403, "accessNotConfigured", "PERMISSIONS_ERROR"),
            Self::Backend => (503, "backendError", "INTERNAL_ERROR"),
            Self::Internal => (500, "internalError", "INTERNAL_ERROR"),
        }
    }

    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            kind: self,
            message: message.into(),
            detail: None,
        }
    }
}

/// Refuses a request unless the rule holds.
pub fn require(holds: bool, otherwise: &str) -> Result<()> {
    holds
        .then_some(())
        .ok_or_else(|| Kind::Invalid.because(otherwise))
}

impl Failure {
    pub fn field(field: &str, value: impl Display, why: &str) -> Self {
        Kind::Invalid.because(format!(
            "Invalid value for field '{field}': '{value}'. {why}"
        ))
    }

    pub fn not_found(path: &str) -> Self {
        Kind::NotFound.because(format!("The resource '{path}' was not found"))
    }

    pub fn exists(path: &str) -> Self {
        Kind::Exists.because(format!("The resource '{path}' already exists"))
    }

    pub fn not_ready(path: &str) -> Self {
        Kind::NotReady.because(format!("The resource '{path}' is not ready"))
    }

    pub fn in_use(path: &str, user: &str) -> Self {
        Kind::InUse.because(format!(
            "The resource '{path}' is already being used by '{user}'"
        ))
    }

    pub fn stale() -> Self {
        Kind::Stale.because("The fingerprint is missing, or the resource has changed since.")
    }

    pub fn internal() -> Self {
        Kind::Backend.because("Internal error. Please try again.")
    }

    pub fn with_info(self, reason: &str) -> Self {
        self.with(json!({"errorInfo": {"reason": reason, "domain": "googleapis.com"}}))
    }

    pub fn with(mut self, detail: Value) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn status(&self) -> u16 {
        self.kind.words().0
    }

    /// The body of a refusal.
    pub fn refusal(&self) -> Value {
        let (status, reason, _) = self.kind.words();
        let domain = match self.kind {
            Kind::Quota | Kind::Rate | Kind::Disabled => "usageLimits",
            _ => "global",
        };
        let entry = json!({"message": self.message, "domain": domain, "reason": reason});
        let mut error = json!({"code": status, "message": self.message, "errors": [entry]});
        if let Some(mut info) = self
            .detail
            .as_ref()
            .and_then(|d| d.get("errorInfo"))
            .cloned()
        {
            info["@type"] = "type.googleapis.com/google.rpc.ErrorInfo".into();
            error["details"] = json!([info]);
        }
        json!({"error": error})
    }

    /// An entry in the `errors` of an operation or a last attempt.
    pub fn entry(&self) -> Value {
        let mut entry = json!({"code": self.kind.words().2, "message": self.message});
        if let Some(detail) = &self.detail {
            entry["errorDetails"] = json!([detail]);
        }
        entry
    }
}
