//! Reads an HTTP reply as the answers to a list of calls.

use serde_json::Value;

use super::{
    endpoint::{Endpoint, RawResult},
    refusal::classify,
    wire::{Call, Response},
};
use crate::{
    net::Reply,
    rpc::{Cause, RpcError},
};

/// Returns a result for each call, or an error if the request failed as a whole.
pub fn read(endpoint: &Endpoint, reply: &Reply, calls: &[Call]) -> Result<Vec<RawResult>, RpcError> {
    let (status, method) = (reply.status.as_u16(), calls.last().map_or("", |call| call.method));
    let parsed: Result<Vec<Response>, _> = if reply.body.trim_ascii_start().starts_with(b"[") {
        serde_json::from_slice(&reply.body)
    } else {
        serde_json::from_slice(&reply.body).map(|one| vec![one])
    };
    let mut responses = parsed.unwrap_or_default();
    if reply.status.is_success() {
        responses.iter_mut().for_each(Response::wrap_bare_error);
    }
    // Responses without an id come first, so an error about the whole request is the one that is found.
    responses.sort_by_key(|response| response.id.map(|id| id.0));
    let ids = responses.iter().map(|response| response.id.map(|id| id.0));
    let complete = responses.len() == calls.len() && (calls.len() == 1 || ids.eq((1..=calls.len() as u64).map(Some)));
    // If no batch this large has succeeded yet, an unexplained refusal may be about the batch's size.
    let untried_size = calls.len() > endpoint.state().limits.largest_batch_answered;

    match responses.iter().find_map(|response| response.error.as_ref()) {
        Some(error) if !complete => {
            let mut error = refusal(endpoint, method, status, error);
            if error.cause == Cause::Other && untried_size && status < 500 {
                error.cause = Cause::BatchTooLarge(None);
            }
            return Err(error);
        }
        None if !reply.status.is_success() || responses.is_empty() => {
            let text = String::from_utf8_lossy(&reply.body[..reply.body.len().min(2_000)]);
            // A partial response or an error page can contain any words, so we trust only those of a 4xx response.
            let cause = match classify(status, None, &text) {
                Cause::Other if untried_size && status == 400 => Cause::BatchTooLarge(None),
                cause if cause != Cause::Other && reply.status.is_client_error() => cause,
                _ if status == 504 || status == 408 => Cause::TimedOut,
                _ if reply.status.is_success() => {
                    // Count it as unreadable in the metrics, but retry as for a gateway that gave up.
                    let message = format!("its answer is unreadable, as it is not JSON-RPC: {text}");
                    return Err(RpcError {
                        cause: Cause::Unreachable,
                        ..endpoint.error(method, Cause::Unreadable, &message)
                    });
                }
                _ => Cause::Unreachable,
            };
            return Err(endpoint.error(method, cause, &format!("HTTP {status} without a JSON-RPC answer: {text}")));
        }
        None if !complete => {
            return Err(endpoint.error(method, Cause::BatchTooLarge(None), "the answers do not match the request"));
        }
        _ => {}
    }
    let answer = |(response, call): (Response, &Call)| match (response.error, response.result) {
        (Some(error), _) => Err(refusal(endpoint, call.method, status, &error)),
        (None, None) => Err(endpoint.error(call.method, Cause::NotYet, "its answer is null")),
        (None, Some(result)) => Ok(result),
    };
    Ok(responses.into_iter().zip(calls).map(answer).collect())
}

fn refusal(endpoint: &Endpoint, method: &'static str, status: u16, error: &Value) -> RpcError {
    let plain = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let message = format!("{} {}", plain(error.get("message").unwrap_or(error)), plain(&error["data"]));
    let cause = classify(status, error["code"].as_i64(), &message);
    let status = if status == 200 { String::new() } else { format!("HTTP {status}, ") };
    endpoint.error(method, cause, &format!("{status}{message}"))
}

#[cfg(test)]
mod tests {
    use reqwest::StatusCode;
    use serde_json::json;

    use super::*;
    use crate::config::{Settings, Sources};

    #[test]
    fn a_rate_limited_member_of_a_batch_is_not_a_cap_on_batches() {
        let folder = tempfile::tempdir().unwrap();
        let environment = [("MAINNET_RPC_URL".into(), "http://127.0.0.1:1".into())].into();
        let settings = Settings::load(&Sources { folder: folder.path().into(), environment, ..Sources::default() });
        let config = settings.unwrap().chains[0].clone();
        let endpoint = Endpoint::new(&config, 1, config.rpc_urls[0].clone());
        let (answered, reverted) = (json!({ "id": 1, "result": "0x1" }), json!({ "id": 1, "error": { "code": 3 } }));
        let bare = json!({ "code": -32005, "message": "Too Many Requests", "data": {} });
        let wrapped = json!({ "id": null, "error": bare });

        for body in [json!([answered, bare]), json!([reverted, bare]), json!([answered, wrapped]), bare.clone()] {
            let reply = Reply { status: StatusCode::OK, retry_after: None, body: body.to_string().into() };
            let error = read(&endpoint, &reply, &[Call::chain_id(), Call::chain_id()]).unwrap_err();
            assert_eq!(error.cause, Cause::RateLimited, "{body}");
        }
    }
}
