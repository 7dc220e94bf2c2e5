//! Reads a preflight's body. Its values are pasted by hand, so stray spaces, quotes and a missing `0x` do no harm.

use alloy::primitives::{Address, B256, Bytes};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{
    api::rest::{RestError, parameters::Parameters},
    domain::{
        chain::contracts::Params,
        generator::input::LARGE_INPUT_BYTES,
        ids::{ChainId, EventId},
        order::Domain,
        preflight::Creation,
        token::is_invisible,
    },
};

const CALLDATA_BYTES: usize = 64 << 10;
const FIELDS: [&str; 7] = ["chainId", "owner", "handler", "staticInput", "salt", "calldata", "eventId"];
const FORMS: &str = "give owner, handler and staticInput, or owner and calldata, or eventId";

/// `chainId`, and one of: `owner`, `handler`, `staticInput` and an optional `salt`; `owner` and `calldata`; `eventId`.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the body, which is read field by field to report every fault")]
pub struct PreflightRequest {
    #[schema(example = 100)]
    chain_id: u32,
    /// The account that will hold the order, such as a Safe.
    owner: Option<String>,
    handler: Option<String>,
    /// Hex, of at most 8 KiB.
    static_input: Option<String>,
    /// 32 bytes. Without it, funding schedules for the order cannot be found.
    salt: Option<String>,
    /// Hex, of at most 64 KiB: `create` or `createWithContext`, alone or in a Safe's `multiSend` or `execTransaction`.
    calldata: Option<String>,
    /// The id of a running order.
    event_id: Option<String>,
}

pub enum Question {
    Planned { owner: Address, creation: Box<Creation> },
    Running(EventId),
}

pub fn read(body: &[u8]) -> Result<(ChainId, Question), RestError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let object: Map<String, Value> = serde_json::from_slice(body)
        .map_err(|_| RestError::parameter("body", format!("it must be a JSON object: {FORMS}, with chainId")))?;
    if let Some(name) = object.keys().find(|name| !FIELDS.contains(&name.as_str())) {
        let name = String::from_iter(name.chars().take(40));
        return Err(RestError::parameter("body", format!("{name:?} is none of its fields: {}", FIELDS.join(", "))));
    }
    let text = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(|c: char| c.is_whitespace() || is_invisible(c) || "\"'`".contains(c), ""),
        other => other.to_string(),
    };
    let pairs = object.into_iter().map(|(name, value)| (name, text(value)));
    let mut fields = Parameters::of_pairs(pairs.collect()).without_empty_values();
    let chain = fields.required_chain();
    let question = question(&mut fields, chain.unwrap_or_default());
    fields.finish(chain.zip(question))
}

fn question(fields: &mut Parameters, chain: ChainId) -> Option<Question> {
    let [owner, handler, input, salt, calldata, id] =
        ["owner", "handler", "staticInput", "salt", "calldata", "eventId"].map(|name| fields.text(name));
    let (owner, creation) = match (owner, handler, input, salt, calldata, id) {
        (None, None, None, None, None, Some(id)) => return fields.event_id(&id).map(Question::Running),
        (Some(owner), None, None, None, Some(calldata), None) => {
            let (owner, calldata) =
                (address(fields, "owner", &owner), bytes(fields, "calldata", &calldata, CALLDATA_BYTES));
            match Creation::of_calldata(&calldata?, owner?, Domain::of(chain)) {
                Ok(creation) if creation.params.staticInput.len() > LARGE_INPUT_BYTES => {
                    return fields.fault("calldata", "too_big", format!("its staticInput {}", over(LARGE_INPUT_BYTES)));
                }
                Ok(creation) => (owner?, creation),
                Err(error) => return fields.fault("calldata", "invalid_string", error.to_string()),
            }
        }
        (Some(owner), Some(handler), Some(input), salt, None, None) => {
            let (owner, handler) = (address(fields, "owner", &owner), address(fields, "handler", &handler));
            let input = bytes(fields, "staticInput", &input, LARGE_INPUT_BYTES);
            let word = salt.as_ref().map_or(Some(B256::ZERO), |salt| {
                digits(salt)
                    .parse()
                    .ok()
                    .or_else(|| fields.fault("salt", "invalid_string", "it must be 0x and 64 hex digits"))
            });
            let params = Params { handler: handler?, salt: word?, staticInput: input? };
            (owner?, Creation::of_params(params, salt.is_some()))
        }
        _ => return fields.fault("body", "invalid_union", FORMS),
    };
    Some(Question::Planned { owner, creation: creation.into() })
}

fn digits(hex: &str) -> &str {
    hex.strip_prefix("0x").or(hex.strip_prefix("0X")).unwrap_or(hex)
}

/// A Safe shows its address after the chain's short name, as in `gno:0x…`.
fn address(fields: &mut Parameters, name: &'static str, text: &str) -> Option<Address> {
    fields.address(name, &format!("0x{}", digits(text.rsplit(':').next().unwrap_or(text))))
}

fn over(limit: usize) -> String {
    format!("is over the limit of {} KiB", limit >> 10)
}

fn bytes(fields: &mut Parameters, name: &'static str, text: &str, limit: usize) -> Option<Bytes> {
    match alloy::hex::decode(digits(text)) {
        Ok(bytes) if bytes.len() <= limit => Some(bytes.into()),
        Ok(_) => fields.fault(name, "too_big", format!("it {}", over(limit))),
        Err(_) => fields.fault(name, "invalid_string", "it must be 0x and an even number of hex digits"),
    }
}
