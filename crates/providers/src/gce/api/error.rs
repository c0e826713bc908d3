//! Google's errors. The code decides the reason, since one HTTP status has several meanings.

use serde::Deserialize;
use serde_json::Value;

use super::{ApiError, Reason};
use crate::cloud::reply;

/// The body of an HTTP error.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorReply {
    error: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    message: String,
    status: String,
    errors: Vec<Cause>,
    details: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cause {
    reason: String,
}

/// Why an operation, or an attempt to create a VM, failed.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ErrorList {
    errors: Vec<ListedError>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListedError {
    code: String,
    message: String,
    error_details: Vec<ErrorDetail>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ErrorDetail {
    quota_info: QuotaInfo,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct QuotaInfo {
    limit_name: Option<String>,
}

/// A body that is not Google's, such as a proxy's, leaves the status to decide.
pub fn of_reply(status: u16, body: Value) -> ApiError {
    let ErrorReply { error } = reply::parse(body).unwrap_or_default();
    let causes = error.errors.iter().chain(&error.details);
    let codes = causes.map(|cause| &*cause.reason).chain([&*error.status]);
    let codes: Vec<&str> = codes.filter(|code| !code.is_empty()).collect();
    let known = codes.iter().find_map(|code| classify(code));
    let reason = known.unwrap_or(match status {
        429 => Reason::RateLimit,
        401 | 403 => Reason::Denied,
        404 => Reason::Missing,
        409 => Reason::Taken,
        412 => Reason::Busy,
        400 => Reason::Invalid,
        408 | 500.. => Reason::Unknown,
        _ => Reason::Other,
    });
    let status = format!("HTTP {status}");
    let code = codes.first().copied().unwrap_or(&status);
    ApiError::new(reason, format!("{code}: {}", error.message))
}

impl ErrorList {
    pub fn most_telling(&self) -> Option<ApiError> {
        let each = self.errors.iter().map(|error| {
            let ListedError { code, message, .. } = error;
            let mut details = error.error_details.iter();
            let quota = details.find_map(|detail| detail.quota_info.limit_name.as_deref());
            let quota = quota.filter(|name| !message.contains(name));
            let quota = quota.map(|name| format!(" ({name})")).unwrap_or_default();
            let reason = classify(code).unwrap_or(Reason::Other);
            ApiError::new(reason, format!("{code}: {message}{quota}"))
        });
        each.min_by_key(|error| error.reason)
    }
}

fn classify(code: &str) -> Option<Reason> {
    Some(match &*code.replace('_', "").to_lowercase() {
        "insufficientcapacity" | "insufficientresourcecapacity" => Reason::Stockout,
        code if code.contains("resourcepoolexhausted") => Reason::Stockout,
        "quotaexceeded" => Reason::Quota,
        "ratelimitexceeded"
        | "userratelimitexceeded"
        | "resourceoperationrateexceeded"
        | "concurrentoperationsquotaexceeded" => Reason::RateLimit,
        "accessnotconfigured" | "servicedisabled" => Reason::Disabled,
        "forbidden" | "insufficientpermissions" | "permissionserror" => Reason::Denied,
        "alreadyexists" | "resourcealreadyexists" | "memberalreadyexists" => Reason::Taken,
        "resourceinusebyanotherresource" => Reason::Conflict,
        "resourcenotready" | "conditionnotmet" => Reason::Busy,
        "notfound" | "resourcenotfound" => Reason::Missing,
        "invalid" | "invalidfieldvalue" | "invalidusage" | "badrequest" => Reason::Invalid,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_reason_decides_and_not_the_status() {
        let reason = |status, reason| {
            let body = json!({"error": {"errors": [{"reason": reason}]}});
            of_reply(status, body).reason
        };
        assert_eq!(reason(403, "quotaExceeded"), Reason::Quota);
        assert_eq!(reason(403, "rateLimitExceeded"), Reason::RateLimit);
        assert_eq!(reason(403, "accessNotConfigured"), Reason::Disabled);
        assert_eq!(reason(403, "somethingNew"), Reason::Denied);
        assert_eq!(reason(503, "insufficientCapacity"), Reason::Stockout);
        assert_eq!(reason(503, "backendError"), Reason::Unknown);
        assert_eq!(of_reply(502, json!([1])).reason, Reason::Unknown);
    }

    #[test]
    fn a_missed_minimum_is_told_by_its_cause_on_one_line() {
        let errors = json!({"errors": [
            {"code": "VM_MIN_COUNT_NOT_REACHED", "message": "too few"},
            {"code": "QUOTA_EXCEEDED", "message": "no\nroom\u{1b}",
             "errorDetails": [{"quotaInfo": {"limitName": "CPUS-per-project-region"}}]},
        ]});
        let told = "QUOTA_EXCEEDED: no room (CPUS-per-project-region)";
        let errors: ErrorList = reply::parse(errors).unwrap();
        assert_eq!(errors.most_telling().unwrap().text, told);
    }
}
