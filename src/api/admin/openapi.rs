//! The operator's part of the OpenAPI document: the admin routes, and the requests that a webhook's receiver gets.

use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use super::{Action, ChainCommandResult, webhooks};
use crate::api::schema::{Column, DataObject, EVENT_DETAILS, EVENT_PROGRESS, Kind, Table};

#[derive(OpenApi)]
#[openapi(paths(super::command_chain, super::reload), components(schemas(Action, ChainCommandResult)))]
struct Document;

/// The fields of GraphQL's `event` that a delivery leaves out. It has the tokens under `tokens`.
const NOT_DELIVERED: [&str; 3] = ["updatedAtBlock", "sellToken", "buyToken"];

/// Adds the admin routes and the webhook payloads to the document of the REST routes.
pub fn add_to(mut rest: utoipa::openapi::OpenApi) -> Value {
    rest.merge(Document::openapi());
    rest.merge(webhooks::Document::openapi());
    let mut document = json!(rest);
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    for (_, path) in paths.filter(|(name, _)| name.starts_with("/admin")) {
        path.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(describe_as_admin);
        // The REST routes are under `/api`, and these are not.
        path["servers"] = json!([{ "url": "/" }]);
    }
    document["components"]["securitySchemes"]["adminToken"] = json!({ "type": "http", "scheme": "bearer" });
    for (name, schema) in payload_schemas() {
        document["components"]["schemas"][name] = schema;
    }
    let header = |name| json!({ "name": name, "in": "header", "required": true, "schema": { "type": "string" } });
    document["webhooks"]["event"]["post"] = json!({
        "summary": "An event, posted to a webhook's receiver",
        "operationId": "receiveEvent",
        "parameters": (["webhook-id", "webhook-timestamp", "webhook-signature"].map(header)),
        "requestBody": { "required": true, "content": { "application/json": { "schema": reference("WebhookPayload") } } },
        "responses": {
            "2XX": { "description": "The event is accepted. After any other answer it is sent again." },
            "410": { "description": "Turns the webhook off." },
        },
    });
    document
}

fn describe_as_admin(operation: &mut Value) {
    operation["tags"] = json!(["Admin"]);
    operation["security"] = json!([{ "adminToken": [] }]);
    operation["responses"]["4XX"] = json!({
        "description": "The request is refused, and the text says why.",
        "content": { "text/plain": { "schema": { "type": "string" } } },
    });
}

fn payload_schemas() -> [(&'static str, Value); 5] {
    let columns = Table::named("event").into_iter().flat_map(|table| &table.columns);
    let delivered = columns.filter(|column| !NOT_DELIVERED.contains(&column.field));
    let mut event = Value::from_iter(delivered.map(|column| (column.field, value_schema(column))));
    let token = json!({ "oneOf": [reference("WebhookToken"), { "type": "null" }] });
    event["data"] = reference(EVENT_DETAILS.name);
    event["tokens"] = with_all_required(json!({ "sell": token, "buy": token }));
    event["text"] = json!({ "type": "string", "description": "What happened, in plain English." });

    let time = json!({ "type": "string", "format": "date-time" });
    let test = json!({ "type": "string", "const": "test" });
    let test_data = with_all_required(json!({ "kind": test, "text": { "type": "string" } }));
    let payload = json!({ "oneOf": [
        with_all_required(json!({ "type": event["kind"], "timestamp": time, "data": reference("WebhookEvent") })),
        with_all_required(json!({ "type": test, "timestamp": time, "data": test_data })),
    ] });
    let token_columns = Table::named("token").into_iter().flat_map(|table| &table.columns);
    let label = token_columns.filter(|column| ["address", "symbol", "decimals"].contains(&column.field));
    [
        ("WebhookPayload", payload),
        ("WebhookEvent", with_all_required(event)),
        ("WebhookToken", with_all_required(label.map(|column| (column.field, value_schema(column))).collect())),
        (EVENT_DETAILS.name, data_schema(&EVENT_DETAILS)),
        (EVENT_PROGRESS.name, data_schema(&EVENT_PROGRESS)),
    ]
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

fn with_all_required(properties: Value) -> Value {
    let names = Vec::from_iter(properties.as_object().into_iter().flat_map(Map::keys));
    json!({ "type": "object", "required": names, "properties": properties })
}

fn data_schema(object: &DataObject) -> Value {
    let values = (object.values)().into_iter().map(|column| (column.field, value_schema(&column)));
    let objects = object.objects.iter().map(|(key, inner, _)| (*key, reference(inner.name)));
    json!({ "type": "object", "description": object.doc, "properties": Value::from_iter(values.chain(objects)) })
}

fn value_schema(column: &Column) -> Value {
    let kind = match column.kind {
        Kind::Text | Kind::Hex | Kind::Uid | Kind::BigInt | Kind::Amount | Kind::Time | Kind::Enum(_) => "string",
        Kind::Int => "integer",
        Kind::Boolean => "boolean",
        Kind::Json => "object",
    };
    let kind = if column.nullable { json!([kind, "null"]) } else { json!(kind) };
    let mut schema = json!({ "type": kind, "description": column.doc });
    if let Kind::Enum(enumeration) = column.kind {
        let labels = (enumeration.labels)().into_iter().map(|(label, _)| json!(label));
        schema["enum"] = labels.chain(column.nullable.then_some(Value::Null)).collect();
    }
    schema
}
