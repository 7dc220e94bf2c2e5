//! What programs that were written against version 0.1.0 rely on. It may grow, but nothing in it may go or narrow.

use std::{collections::BTreeSet, fs, path::Path};

use alloy::primitives::Bloom;
use async_graphql::{
    Positioned,
    parser::{
        parse_schema,
        types::{InputValueDefinition, TypeKind, TypeSystemDefinition},
    },
};
use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    api::client::{Reply, get_json, send},
    harness::{
        ADMIN_TOKEN, Indexer, Launch, Stage, eventually, open_folder,
        tamper::{misbehave, result},
    },
    webhooks::receiver::{Manner, Receiver, manage},
};

const GRAPHQL: &str = include_str!("../fixtures/promise/schema.graphql");
const OPENAPI: &str = include_str!("../fixtures/promise/openapi.json");
const ROUTES: &str = include_str!("../fixtures/promise/routes.txt");
const SQL_NAMES: &str = include_str!("../fixtures/promise/sql.txt");
const SETTINGS: &str = include_str!("../fixtures/promise/settings.txt");
const CONFIG_FILE: &str = include_str!("../fixtures/promise/config.toml");
const COMMANDS: &str = include_str!("../fixtures/promise/commands.txt");
const METRICS: &str = include_str!("../fixtures/promise/metrics.txt");
const ANSWERS: &str = include_str!("../fixtures/promise/answers.txt");

/// An interface, as short statements that can be compared.
#[derive(Default)]
struct Terms {
    /// What a program may use. None may go.
    offers: BTreeSet<String>,
    /// What a program must send or put up with, and at which offer. Only a new offer may bring a new one.
    burdens: BTreeSet<(String, String)>,
}

impl Terms {
    fn offer(&mut self, what: impl Into<String>) {
        self.offers.insert(what.into());
    }

    fn burden(&mut self, place: &str, what: impl Into<String>) {
        self.burdens.insert((place.into(), what.into()));
    }

    fn broken_by(&self, now: &Self) -> Vec<String> {
        let gone = self.offers.difference(&now.offers).map(|offer| format!("gone: {offer}"));
        let added = now.burdens.difference(&self.burdens).filter(|(place, _)| self.offers.contains(place));
        gone.chain(added.map(|(place, burden)| format!("new: {place} {burden}"))).collect()
    }

    fn kept_by(&self, now: &Self) -> Result<(), String> {
        assert!(self.offers.len() > 20, "the fixture was not understood");
        let breaks = self.broken_by(now);
        if breaks.is_empty() { Ok(()) } else { Err(format!("the promise is broken\n{}", breaks.join("\n"))) }
    }
}

#[track_caller]
fn assert_kept(terms: fn(&str) -> Terms, promised: &str, now: &str) {
    if let Err(complaint) = terms(promised).kept_by(&terms(now)) {
        panic!("{complaint}");
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn line_terms(lines: &str) -> Terms {
    Terms { offers: lines.lines().map(String::from).collect(), ..Terms::default() }
}

const INTROSPECTION: &str = "
    { __schema { types {
        kind name
        fields(includeDeprecated: true) { name type { ...Ref } args { ...Input } }
        inputFields { ...Input }
        enumValues(includeDeprecated: true) { name }
    } } }
    fragment Input on __InputValue { name defaultValue type { ...Ref } }
    fragment Ref on __Type { kind name ofType { kind name ofType { kind name ofType { kind name } } } }";

/// The served schema, in the language of the fixture.
fn graphql_schema(indexer: &Indexer) -> String {
    fn written(kind: &Value) -> String {
        match text(&kind["kind"]) {
            "NON_NULL" => format!("{}!", written(&kind["ofType"])),
            "LIST" => format!("[{}]", written(&kind["ofType"])),
            _ => text(&kind["name"]).into(),
        }
    }
    fn members(list: &Value) -> String {
        let member = |member: &Value| {
            let arguments = members(&member["args"]);
            let arguments = if arguments.is_empty() { arguments } else { format!("({arguments})") };
            let kind = member.get("type").map(|kind| format!(": {}", written(kind))).unwrap_or_default();
            let default = member["defaultValue"].as_str().map(|value| format!(" = {value}")).unwrap_or_default();
            format!("{}{arguments}{kind}{default}", text(&member["name"]))
        };
        Vec::from_iter(items(list).map(member)).join(", ")
    }
    let definition = |kind: &Value| {
        let name = text(&kind["name"]);
        match text(&kind["kind"]) {
            "OBJECT" => format!("type {name} {{ {} }}", members(&kind["fields"])),
            "INPUT_OBJECT" => format!("input {name} {{ {} }}", members(&kind["inputFields"])),
            "ENUM" => format!("enum {name} {{ {} }}", members(&kind["enumValues"])),
            _ => format!("scalar {name}"),
        }
    };
    Vec::from_iter(items(&indexer.graphql(INTROSPECTION)["__schema"]["types"]).map(definition)).join("\n")
}

/// Offers a field or an argument with its type. Gives the levels of that which are `required`, or not, innermost first.
fn typed(terms: &mut Terms, place: &str, kind: &str, required: bool) -> Vec<usize> {
    terms.offer(place);
    terms.offer(format!("{place} is {}", kind.replace('!', "")));
    kind.split(']').enumerate().filter(|(_, level)| level.ends_with('!') == required).map(|(level, _)| level).collect()
}

fn graphql_inputs(terms: &mut Terms, parent: &str, inputs: &[Positioned<InputValueDefinition>]) {
    for Positioned { node: input, .. } in inputs {
        let place = format!("{parent}({})", input.name.node);
        for level in typed(terms, &place, &input.ty.node.to_string(), true) {
            terms.burden(&place, format!("refuses null at level {level}"));
        }
        match &input.default_value {
            Some(default) => terms.offer(format!("{place} defaults to {}", default.node)),
            None if !input.ty.node.nullable => terms.burden(parent, format!("needs {}", input.name.node)),
            None => {}
        }
    }
}

fn graphql_terms(schema: &str) -> Terms {
    let mut terms = Terms::default();
    for definition in parse_schema(schema).unwrap().definitions {
        let TypeSystemDefinition::Type(Positioned { node: definition, .. }) = definition else { continue };
        let name = definition.name.node.as_str();
        terms.offer(name);
        match &definition.kind {
            TypeKind::Object(object) => {
                for Positioned { node: field, .. } in &object.fields {
                    let place = format!("{name}.{}", field.name.node);
                    for level in typed(&mut terms, &place, &field.ty.node.to_string(), false) {
                        terms.burden(&place, format!("may be null at level {level}"));
                    }
                    graphql_inputs(&mut terms, &place, &field.arguments);
                }
            }
            TypeKind::InputObject(input) => graphql_inputs(&mut terms, name, &input.fields),
            TypeKind::Enum(enumeration) => {
                for value in &enumeration.values {
                    terms.offer(format!("{name}.{}", value.node.value.node));
                }
            }
            _ => {}
        }
    }
    terms
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Request,
    Response,
}

/// References are followed, so a component may be renamed.
fn json_schema_terms(terms: &mut Terms, document: &Value, side: Side, place: &str, schema: &Value) {
    terms.offer(place);
    for kind in items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str) {
        if kind != "null" {
            terms.offer(format!("{place} is {kind}"));
        }
        if side == Side::Response {
            terms.burden(place, format!("may be {kind}"));
        }
    }
    items(&schema["enum"]).for_each(|value| terms.offer(format!("{place} has {}", text(value))));
    items(&schema["required"]).for_each(|name| terms.offer(format!("{place}.{} is always there", text(name))));
    if side == Side::Request {
        for bound in ["minimum", "maximum", "minLength", "maxLength", "pattern"] {
            if let Some(value) = schema.get(bound) {
                terms.burden(place, format!("has the {bound} {value}"));
            }
        }
        if schema["enum"].is_array() {
            terms.burden(place, "takes only some values");
        }
    }

    let target = schema["$ref"].as_str().and_then(|path| document.pointer(path.trim_start_matches('#')));
    for same in ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|key| items(&schema[key])).chain(target) {
        json_schema_terms(terms, document, side, place, same);
    }
    let each = ["items", "additionalProperties"].into_iter().filter_map(|key| Some(("*", schema.get(key)?)));
    for (name, inner) in entries(&schema["properties"]).map(|(name, inner)| (name.as_str(), inner)).chain(each) {
        json_schema_terms(terms, document, side, &format!("{place}.{name}"), inner);
    }
}

fn openapi_terms(document: &str) -> Terms {
    let (mut terms, document) = (Terms::default(), serde_json::from_str::<Value>(document).unwrap());
    for (path, operations) in entries(&document["paths"]) {
        for (method, operation) in entries(operations) {
            let route = format!("{method} {}{path}", text(&document["servers"][0]["url"]));
            terms.offer(&route);
            // Generated clients name their methods after it.
            terms.offer(format!("{route} is called {}", text(&operation["operationId"])));
            for parameter in items(&operation["parameters"]) {
                let name = format!("{} {}", text(&parameter["in"]), text(&parameter["name"]));
                let place = format!("{route} {name}");
                json_schema_terms(&mut terms, &document, Side::Request, &place, &parameter["schema"]);
                if parameter["required"] == true {
                    terms.burden(&route, format!("needs {name}"));
                }
            }
            for (status, response) in entries(&operation["responses"]) {
                terms.offer(format!("{route} {status}"));
                for (format, body) in entries(&response["content"]) {
                    let place = format!("{route} {status} {format}");
                    json_schema_terms(&mut terms, &document, Side::Response, &place, &body["schema"]);
                }
            }
        }
    }
    terms
}

/// Reads the output of `-h` for several commands, each of which begins at its `Usage:` line.
fn command_terms(helps: &str) -> Terms {
    let mut terms = Terms::default();
    for help in helps.split("Usage: ").skip(1) {
        let usage = help.lines().next().unwrap();
        let command = usage.split(['[', '<']).next().unwrap().trim();
        terms.offer(command);
        terms.offer(format!("{command} takes {} arguments", usage.matches('<').count()));
        for line in help.lines().map(str::trim).filter(|line| line.starts_with(['-', '<', '['])) {
            let form = line.split("  ").next().unwrap();
            for flag in form.split([',', ' ']).filter(|word| word.starts_with('-')) {
                terms.offer(format!("{command} {flag}{}", if form.contains('<') { " VALUE" } else { "" }));
            }
            let values = line.split_once("[possible values: ").and_then(|(_, rest)| rest.split(']').next());
            for value in values.into_iter().flat_map(|values| values.split(", ")) {
                terms.offer(format!("{command} {value}"));
            }
        }
    }
    terms
}

/// The name, with its operator, and the value of each label in the text between a series' braces.
pub fn labels(between_braces: &str) -> Vec<(&str, &str)> {
    let pieces = Vec::from_iter(between_braces.split('"'));
    pieces.chunks_exact(2).map(|pair| (pair[0].trim_matches([',', ' ']), pair[1])).collect()
}

/// Each sample's series and labels.
pub fn samples(scrape: &str) -> Vec<(&str, Vec<(&str, &str)>)> {
    let lines = scrape.lines().filter(|line| !line.starts_with('#'));
    lines.filter_map(|line| line.split_once(['{', ' '])).map(|(series, rest)| (series, labels(rest))).collect()
}

fn metric_terms(scrape: &str) -> Terms {
    let mut terms = Terms::default();
    scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")).for_each(|declared| terms.offer(declared));
    for (series, labels) in samples(scrape) {
        terms.offer(series);
        labels.iter().for_each(|(label, _)| terms.offer(format!("{series} {label}")));
    }
    terms
}

fn run_sql(indexer: &Indexer, sql: &str) -> Reply {
    let envelope = json!({ "json": { "sql": sql, "params": [] } });
    send(indexer.request(Method::GET, "/sql/db").query(&[("sql", envelope.to_string())]))
}

/// A series appears with its first sample, so this has something of every kind happen.
pub fn indexer_with_every_series(stage: &Stage) -> Indexer {
    let (chain, alice) = (&stage.gnosis, account("alice"));
    chain.fill(&chain.create(alice, Twap::new(2, 600)).part(0));
    chain.flash_loan(alice);
    stage.forget_sockets();
    let indexer = stage.launch().env("WEBHOOKS_ALLOW_PRIVATE", "true").ready();
    assert!(run_sql(&indexer, "select 1 / 0").body.contains("division by zero"));
    let webhook = json!({ "url": format!("http://127.0.0.1:{}/nope", indexer.port) });
    send(indexer.request(Method::POST, "/admin/webhooks").bearer_auth(ADMIN_TOKEN).json(&webhook)).json(200);

    chain.tamper_with_orderbook(|entries| entries.push(json!({ "order": "unreadable" })));

    // The next block's logs are withheld at first, for a second look to find.
    stage.db.shows("select doubtful from chain_state", &["{}"]);
    misbehave(chain, |call, answer| {
        if call["params"][0].get("blockHash").is_some() {
            return Some(result(json!([])));
        }
        let mut header = answer.as_object()?.clone();
        header.insert("logsBloom".into(), json!(Bloom::repeat_byte(0xff)));
        Some(result(header))
    });
    chain.create(account("bob"), Twap::new(2, 600));
    indexer
}

#[test]
fn the_graphql_schema_is_kept() {
    let stage = Stage::new();
    assert_kept(graphql_terms, GRAPHQL, &graphql_schema(&stage.index()));
}

#[test]
fn the_routes_and_their_openapi_document_are_kept() {
    let stage = Stage::new();
    let indexer = stage.index();
    assert_kept(openapi_terms, OPENAPI, &get_json(&indexer, "/openapi.json").to_string());
    for (method, path) in ROUTES.lines().map(|line| line.split_once(' ').unwrap()) {
        let status = send(indexer.request(method.parse().unwrap(), path)).status;
        assert!([200, 400, 401].contains(&status), "{method} {path} gives {status}");
    }
}

#[test]
fn the_sql_names_are_kept_and_clients_may_read_them() {
    let stage = Stage::new();
    let indexer = stage.index();
    let names = stage.db.rows(
        "select concat(relname, '.', attname, ' is ', format_type(atttypid, atttypmod))
         from pg_attribute join pg_class on pg_class.oid = attrelid
         where relnamespace = 'public'::regnamespace and attnum > 0 and not attisdropped
         union all
         select concat(typname, ' has ', enumlabel) from pg_enum join pg_type on pg_type.oid = enumtypid",
    );
    // The changelog names one deliberate break: the amounts that were text are numbers. `/sql` still takes them as text.
    let is_amount =
        |line: &&str| line.ends_with(" is text") && line.split(['.', '_', ' ']).any(|word| word == "amount");
    let mut promised = String::from(SQL_NAMES);
    for line in SQL_NAMES.lines().filter(is_amount) {
        promised = promised.replace(line, &line.replace(" is text", " is numeric(78,0)"));
        let (table, column) = line.trim_end_matches(" is text").split_once('.').unwrap();
        run_sql(&indexer, &format!("select length({column}) from {table} where {column} like '1%'")).json(200);
    }
    assert_kept(line_terms, &promised, &names.join("\n"));

    let columns = Vec::from_iter(SQL_NAMES.lines().filter_map(|line| line.split_once(" is ")?.0.split_once('.')));
    for of_table in columns.chunk_by(|one, next| one.0 == next.0) {
        let quoted = Vec::from_iter(of_table.iter().map(|(_, column)| format!("\"{column}\"")));
        run_sql(&indexer, &format!("select {} from \"{}\"", quoted.join(", "), of_table[0].0)).json(200);
    }
}

#[test]
fn the_settings_and_the_keys_of_a_config_file_are_kept() {
    let folder = open_folder();
    let file = folder.path().join("indexer.toml");
    fs::write(&file, CONFIG_FILE).unwrap();
    let settings = Vec::from_iter(SETTINGS.lines().map(|line| line.split_once('=').unwrap()));
    let launch = settings.iter().fold(Launch::new(folder.path()), |launch, (name, value)| launch.env(name, value));

    // An unknown key in the file would be an error.
    let config = launch.config(&file).args(&["config"]).run();

    assert_eq!(config.code, Some(0), "{config:?}");
    let taken = config.stdout.lines().filter(|line| line.ends_with("# environment"));
    let taken = Vec::from_iter(taken.filter_map(|line| line.split('=').next()));
    let promised = Vec::from_iter(settings.iter().map(|(name, _)| *name));
    assert_kept(line_terms, &promised.join("\n"), &taken.join("\n"));
}

#[test]
fn the_commands_and_their_flags_are_kept() {
    fn help(folder: &Path, usage: &str) -> String {
        let words = Vec::from_iter(usage.split(' ').take_while(|word| !word.starts_with(['[', '<'])));
        // The main help lists the flags for settings. A command that did not take one would refuse it before `-h`.
        let main_help = Launch::new(folder).args(&["-h"]).run().stdout;
        let shared =
            Vec::from_iter(main_help.lines().filter(|line| line.trim().starts_with("--") && line.contains('<')));
        let flags = Vec::from_iter(shared.iter().flat_map(|line| [line.split_whitespace().next().unwrap(), "x"]));
        Launch::new(folder).args(&words).args(&flags).args(&["-h"]).run().stdout + &shared.join("\n") + "\n"
    }
    let folder = open_folder();
    let usages = COMMANDS.lines().filter_map(|line| line.strip_prefix("Usage: cow-indexer "));
    assert_kept(command_terms, COMMANDS, &String::from_iter(usages.map(|usage| help(folder.path(), usage))));
}

#[test]
fn the_metrics_and_their_labels_are_kept() {
    let stage = Stage::new();
    let (indexer, promised) = (indexer_with_every_series(&stage), metric_terms(METRICS));
    eventually(|| promised.kept_by(&metric_terms(&indexer.get("/metrics").1)));
}

/// Adds a line for each key inside `value`, and one for the type of each value that is not null.
fn describe(lines: &mut BTreeSet<String>, place: &str, value: &Value) {
    lines.insert(place.into());
    match value {
        Value::Null => {}
        Value::Bool(_) => drop(lines.insert(format!("{place} is boolean"))),
        Value::Number(_) => drop(lines.insert(format!("{place} is number"))),
        Value::String(_) => drop(lines.insert(format!("{place} is string"))),
        Value::Array(list) => list.iter().for_each(|item| describe(lines, &format!("{place}.*"), item)),
        Value::Object(keys) => keys.iter().for_each(|(key, inner)| describe(lines, &format!("{place}.{key}"), inner)),
    }
}

/// Has an event of every kind posted to the receiver, and gives the id of a generator that has traded.
fn cause_every_event(stage: &Stage, receiver: &Receiver) -> String {
    let chain = &stage.gnosis;
    let arrives = |kind: &str| {
        eventually(|| {
            // Obstacles are checked only as blocks come.
            chain.mine(1);
            receiver.events().into_iter().find(|event| event["kind"] == kind).ok_or(format!("no {kind} has come"))
        })
    };
    let (alice, bob) = (account("alice"), account("bob"));
    let (twap, _short_twap) = (chain.create(alice, Twap::new(4, 10_000)), chain.create(bob, Twap::new(2, 5_000)));
    chain.post(&twap.part(0));
    arrives("part_posted");
    chain.fill(&twap.part(0));
    let traded = arrives("part_traded");
    chain.flash_loan(alice);
    arrives("flash_loan_traded");
    chain.mine_at(twap.part(1).opens_at + 10);
    arrives("part_expired");
    arrives("completed");
    chain.set_balance(alice, 0);
    arrives("obstacle_opened");
    chain.remove(&twap);
    for kind in ["obstacle_closed", "part_cancelled", "cancelled"] {
        arrives(kind);
    }
    chain.create(account("carol"), Twap::new(2, 10_000));
    stage.caught_up();
    chain.rewind(1);
    arrives("retracted");
    text(&traded["conditionalOrderGeneratorId"]).into()
}

/// The answers and requests that no schema describes.
fn describe_answers() -> String {
    let (stage, receiver, mut lines) = (Stage::new(), Receiver::start(Manner::Answers(200)), BTreeSet::new());
    let indexer = stage.launch().env("WEBHOOKS_ALLOW_PRIVATE", "true").env("POSTING_GRACE_SECONDS", "100000").ready();
    let mut webhooks = |method: Method, path: &str, body: Value| {
        let (status, answer) = manage(&indexer, method.clone(), path, &body);
        assert_eq!(status, 200, "{method} {body}: {answer}");
        let (answer, id) = (serde_json::from_str(&answer).unwrap(), if path.is_empty() { "" } else { "/{id}" });
        describe(&mut lines, &format!("{method} /admin/webhooks{id} body"), &answer);
        answer
    };
    let (alice, bob) = (account("alice"), account("bob"));
    let filtered = json!({ "url": receiver.url, "owners": [alice], "chainIds": [100], "kinds": ["created"] });
    let path = format!("/{}", text(&webhooks(Method::POST, "", filtered)["id"]));
    webhooks(Method::PATCH, &path, json!({ "addOwners": [bob], "removeOwners": [alice], "active": false }));
    webhooks(Method::GET, &path, Value::Null);
    webhooks(Method::GET, "", Value::Null);
    webhooks(Method::DELETE, &path, Value::Null);
    webhooks(Method::POST, "", json!({ "url": receiver.url }));

    let generator = cause_every_event(&stage, &receiver);
    for attempt in receiver.attempts() {
        describe(&mut lines, &format!("webhook {} body", text(&attempt.json()["type"])), &attempt.json());
        let own_headers = attempt.headers.keys().filter(|name| name.as_str().starts_with("webhook-"));
        lines.extend(own_headers.map(|name| format!("webhook header {name}")));
    }
    for path in ["/status", "/healthz", "/sql/tables"] {
        describe(&mut lines, &format!("GET {path} body"), &get_json(&indexer, path));
    }
    let statement = json!({ "sql": "select sell_amount from part_order where chain_id = $1", "params": [100] });
    describe(&mut lines, "POST /sql body", &send(indexer.request(Method::POST, "/sql").json(&statement)).json(200));
    let csv = indexer.get(&format!("/api/generator/{generator}/parts.csv")).1;
    let columns = csv.lines().next().unwrap().split(',').enumerate();
    lines.extend(columns.map(|(index, name)| format!("parts.csv column {index:02} is {name}")));
    Vec::from_iter(lines).join("\n")
}

#[test]
fn the_events_and_the_answers_outside_the_schemas_are_kept() {
    assert_kept(line_terms, ANSWERS, &describe_answers());
}

/// Each case is a text in `original`, its replacement, and words of the complaint. Without those there must be none.
#[track_caller]
fn assert_judges(terms: fn(&str) -> Terms, original: &str, cases: &[(&str, &str, &str)]) {
    for (old, new, words) in cases {
        assert!(original.contains(old), "no {old:?} to replace");
        let breaks = terms(original).broken_by(&terms(&original.replacen(old, new, 1))).join("\n");
        assert!(breaks.contains(words) && breaks.is_empty() == words.is_empty(), "{old:?} to {new:?}: {breaks:?}");
    }
}

#[test]
fn the_comparison_refuses_a_narrower_graphql_schema_and_allows_a_wider_one() {
    let schema = "type Query { orders(owner: String!, limit: Int = 50, where: Filter): [Order!]! }
                  type Order { uid: String! fee: Int }
                  input Filter { kinds: [Kind] }
                  enum Kind { sell buy }";
    let cases = [
        (" fee: Int", "", "gone: Order.fee"),
        (", where: Filter", "", "gone: Query.orders(where)"),
        ("uid: String!", "uid: String", "new: Order.uid may be null"),
        ("[Order!]!", "[Order]!", "new: Query.orders may be null"),
        ("where: Filter", "where: Filter!", "new: Query.orders needs where"),
        ("[Kind]", "[Kind!]", "new: Filter(kinds) refuses null"),
        ("[Kind]", "[Kind] chain: Int!", "new: Filter needs chain"),
        ("fee: Int", "fee: String", "gone: Order.fee is Int"),
        ("= 50", "= 20", "defaults to 50"),
        (" buy", "", "gone: Kind.buy"),
        ("fee: Int", "fee: Int! parts(first: Int!): Int", ""),
        ("owner: String!", "owner: String, after: String", ""),
    ];
    assert_judges(graphql_terms, schema, &cases);
}

#[test]
fn the_comparison_refuses_a_narrower_openapi_document_and_allows_a_wider_one() {
    let document = r##"{
        "paths": { "/orders": { "get": {
            "parameters": [{ "in": "query", "name": "limit", "required": false, "schema": { "type": "integer" } }],
            "responses": { "200": { "content": { "json": { "schema": { "$ref": "#/Order" } } } } } } } },
        "Order": { "required": ["uid"], "properties": { "uid": { "type": "string" }, "kind": { "enum": ["buy"] } } }
    }"##;
    let cases = [
        ("/orders", "/parts", "gone: get /orders"),
        ("limit", "first", "gone: get /orders query limit"),
        ("false", "true", "new: get /orders needs query limit"),
        (r#""integer""#, r#""integer", "maximum": 9"#, "has the maximum 9"),
        ("kind", "side", "gone: get /orders 200 json.kind"),
        (r#"["uid"]"#, "[]", "uid is always there"),
        (r#""string""#, r#"["string", "null"]"#, "uid may be null"),
        (r#""string""#, r#""number""#, "uid is string"),
        ("buy", "sell", "kind has buy"),
        (r#""kind""#, r#""fee": { "type": "null" }, "kind""#, ""),
    ];
    assert_judges(openapi_terms, document, &cases);
}

#[test]
fn the_comparison_misses_no_column_command_flag_metric_or_label() {
    let columns = [("trade.tx_hash is text", "trade.tx_hash is bytea", "gone: trade.tx_hash is text")];
    assert_judges(line_terms, SQL_NAMES, &columns);
    let commands = [
        ("cow-indexer serve", "cow-indexer answer", "gone: cow-indexer serve"),
        ("--repair", "--mend", "gone: cow-indexer verify --repair"),
        ("--repair", "--repair <HOW>", "gone: cow-indexer verify --repair"),
        ("<ACTION> <NAME>", "<ACTION> <NAME> <WHY>", "takes 2 arguments"),
        ("restart, pause, resume]", "restart, resume]", "gone: cow-indexer chain pause"),
    ];
    assert_judges(command_terms, COMMANDS, &commands);
    let metrics = [
        ("\ncow_indexer_paused{", "\ncow_indexer_idle{", "gone: cow_indexer_paused"),
        ("cow_indexer_paused{chain=", "cow_indexer_paused{network=", "gone: cow_indexer_paused chain"),
        ("cow_indexer_paused gauge", "cow_indexer_paused counter", "gone: cow_indexer_paused gauge"),
        ("cow_indexer_paused{", "cow_indexer_paused{by=\"me\",", ""),
    ];
    assert_judges(metric_terms, METRICS, &metrics);
}
