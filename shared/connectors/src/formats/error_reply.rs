//! Signs that JSON with a status of 200 reports an error.
//!
//! Error replies often have `null` or an object in place of the list, and so look like an empty
//! list or a list of one. Taking one for that would delete the rest of the feed.

use serde_json::Value;

use super::columns::plain;

/// Whether `object` has a field such as `error` or `errorCode`, with something in it.
pub(super) fn has_error(object: &Value) -> bool {
    let is_error = |name: &str| {
        ["error", "exception", "fault"].iter().any(|word| name.starts_with(word)) || name == "err"
    };
    let mut fields = object.as_object().into_iter().flatten();
    fields.any(|(name, value)| is_error(&plain(name)) && !is_blank(value))
}

/// Whether a reply without records has an error, or a status or a message that is not plainly one
/// of success.
pub(super) fn may_report_failure(reply: &Value) -> bool {
    let is_failure = |(name, value): (&String, &Value)| match plain(name).as_str() {
        "success" | "ok" if *value == false => true,
        "status" | "statuscode" | "code" | "result" | "message" | "messages" | "msg" | "detail"
        | "reason"
            if !value.is_object() =>
        {
            !is_blank(value) && !is_success(value)
        }
        _ => may_report_failure(value),
    };
    match reply {
        Value::Object(fields) => has_error(reply) || fields.iter().any(is_failure),
        Value::Array(items) => items.iter().any(may_report_failure),
        _ => false,
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => matches!(text.as_str(), "" | "0"),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
    }
}

fn is_success(value: &Value) -> bool {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
    matches!(text.as_str(), "ok" | "success" | "true" | "200" | "204")
}
