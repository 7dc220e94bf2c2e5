//! Example values for the OpenAPI document. Many routes share fields such as `owner` and `eventId`, so each example is
//! given once here, by the field's name. An example in a field's own annotation is kept.

use serde_json::{Map, Value, json};

const OWNER: &str = "0x1111111111111111111111111111111111111111";
const EVENT_ID: &str = "177012750000000000000000010000000024376000000000000000001250000000000000034";

pub fn add_to(document: &mut Value) {
    let paths = document["paths"].as_object_mut().into_iter().flat_map(Map::values_mut);
    for operation in paths.filter_map(Value::as_object_mut).flat_map(Map::values_mut) {
        add_to_operation(operation);
    }
    add_to_schemas(&mut document["components"]["schemas"]);
}

fn add_to_operation(operation: &mut Value) {
    let parameters = operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten();
    // "Try it out" sends every example, so an example for an optional parameter would filter the response unasked.
    for parameter in parameters.filter(|parameter| parameter["required"] == true) {
        if let Some(example) = parameter["name"].as_str().and_then(parameter_example) {
            parameter["example"] = example;
        }
    }
    if let Some(example) = operation["operationId"].as_str().and_then(body_example)
        && let Some(body) = operation.pointer_mut("/requestBody/content/application~1json")
    {
        body["example"] = example;
    }
}

/// Adds examples to the properties of every schema within `value`, however deeply it is nested.
fn add_to_schemas(value: &mut Value) {
    for (name, property) in value.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
        let Some(example) = field_example(name) else { continue };
        // One name can have two types: `sellToken` is an address in one schema and an object in another.
        let example_type = if example.is_string() { "string" } else { "integer" };
        if property["type"].to_string().contains(example_type) && property["example"].is_null() {
            property["example"] = example;
        }
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_to_schemas),
        Value::Object(object) => object.values_mut().for_each(add_to_schemas),
        _ => {}
    }
}

fn parameter_example(name: &str) -> Option<Value> {
    match name {
        "text" => Some(json!(OWNER)),
        "name" => Some(json!("gnosis")),
        "id" => Some(json!("wh_3f9c2a7b1d4e8065")),
        _ => field_example(name),
    }
}

fn field_example(name: &str) -> Option<Value> {
    let example = match name {
        "chainId" | "chain_id" => json!(1),
        "owner" | "resolvedOwner" | "receiver" => json!(OWNER),
        "eventId" | "generatorId" | "conditionalOrderGeneratorId" | "conditional_order_generator_id" => json!(EVENT_ID),
        // A UID is the order's digest, its owner and its validTo.
        "orderUid" | "order_uid" => json!(format!("0x{}{}698202e3", "ab".repeat(32), &OWNER[2..])),
        "txHash" | "tx_hash" => json!(format!("0x{}", "cd".repeat(32))),
        "hash" => json!(format!("0x{}", "ef".repeat(32))),
        "sellToken" | "sell_token" => json!("0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"),
        "buyToken" | "buy_token" => json!("0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"),
        "executedSellAmount" | "sellAmountIntended" => json!("200000000"),
        "executedBuyAmount" | "buyAmountIntended" => json!("66000000000000000"),
        "feeAmount" => json!("0"),
        "creationDate" | "blockTimestamp" => json!("1770127500"),
        _ => return None,
    };
    Some(example)
}

/// Without an example, `/docs` makes up a body that has every field. These routes would refuse such a body.
fn body_example(operation_id: &str) -> Option<Value> {
    match operation_id {
        "preflight" => Some(json!({ "chainId": 1, "eventId": EVENT_ID })),
        "addWebhook" => Some(json!({ "url": "https://example.com/cow", "owners": [OWNER], "kinds": ["completed"] })),
        "editWebhook" => Some(json!({ "addOwners": [OWNER] })),
        "replayWebhook" => Some(json!({ "fromTime": "2026-01-31T12:00:00Z" })),
        "skipWebhookEvent" => Some(json!({ "chainId": 1, "sequence": "42" })),
        _ => None,
    }
}
