//! The GraphQL schema, by introspection.

use async_graphql::{
    Positioned,
    parser::{
        parse_schema,
        types::{InputValueDefinition, TypeKind, TypeSystemDefinition},
    },
};
use serde_json::{Value, json};

use super::{
    client::{each, list},
    world::World,
};

const INTROSPECTION: &str = "
    { __schema { types {
        name description
        fields { name description type { ...Ref } args { name description type { ...Ref } } }
        inputFields { name description type { ...Ref } }
        enumValues { name description }
    } } }
    fragment Ref on __Type { kind name ofType { kind name ofType { kind name ofType { kind name } } } }";

fn types() -> Value {
    World::shared().api.graphql(INTROSPECTION)["__schema"]["types"].take()
}

fn written(kind: &Value) -> String {
    match kind["kind"].as_str() {
        Some("NON_NULL") => format!("{}!", written(&kind["ofType"])),
        Some("LIST") => format!("[{}]", written(&kind["ofType"])),
        _ => kind["name"].as_str().unwrap().into(),
    }
}

fn member<'a>(members: &'a Value, name: &str, place: &str) -> &'a Value {
    list(members).iter().find(|member| member["name"] == name).unwrap_or_else(|| panic!("{place} lacks {name}"))
}

fn assert_has_inputs(ours: &Value, theirs: &[Positioned<InputValueDefinition>], place: &str) {
    for Positioned { node: input, .. } in theirs {
        let ours = member(ours, &input.name.node, place);
        assert_eq!(written(&ours["type"]), input.ty.node.to_string(), "{place} {}", input.name);
    }
}

#[test]
fn it_contains_the_references_schema() {
    let types = types();
    for definition in parse_schema(include_str!("../../fixtures/schema.graphql")).unwrap().definitions {
        let TypeSystemDefinition::Type(Positioned { node: theirs, .. }) = definition else { continue };
        let name = theirs.name.node.as_str();
        // No field of the reference has this type.
        if name == "ViewPageInfo" {
            continue;
        }
        let ours = member(&types, name, "the schema");
        match theirs.kind {
            TypeKind::Object(object) => {
                for Positioned { node: field, .. } in object.fields {
                    let ours = member(&ours["fields"], &field.name.node, name);
                    assert_eq!(written(&ours["type"]), field.ty.node.to_string(), "{name}.{}", field.name);
                    assert_has_inputs(&ours["args"], &field.arguments, &format!("{name}.{}", field.name));
                }
            }
            TypeKind::InputObject(input) => assert_has_inputs(&ours["inputFields"], &input.fields, name),
            TypeKind::Enum(enumeration) => {
                let labels = enumeration.values.iter().map(|value| json!(value.node.value.node.as_str()));
                assert!(list(&each(&ours["enumValues"], "name")).starts_with(&Vec::from_iter(labels)), "{name}");
            }
            _ => {}
        }
    }
}

#[test]
fn everything_in_it_has_a_description() {
    fn check(item: &Value, place: &str) {
        let place = format!("{place} {}", item["name"]);
        assert!(item["description"].as_str().is_some_and(|text| !text.is_empty()), "{place}");
        let members = ["fields", "args", "inputFields", "enumValues"].map(|kind| item[kind].as_array());
        members.into_iter().flatten().flatten().for_each(|member| check(member, &place));
    }
    let is_ours = |kind: &&Value| kind["name"] != "ID" && !kind["name"].as_str().unwrap().starts_with("__");
    list(&types()).iter().filter(is_ours).for_each(|kind| check(kind, "type"));
}

#[test]
fn every_field_and_relation_of_every_table_can_be_read() {
    let (world, types) = (World::shared(), types());
    let fields_of = |kind: &str| list(&member(&types, kind, "the schema")["fields"]);
    let mut tables = 0;
    for plural in fields_of("Query") {
        let kind = written(&plural["type"]);
        let Some(row) = kind.strip_suffix("Page!") else { continue };
        let selection = fields_of(row).iter().map(|field| {
            let is_object = member(&types, written(&field["type"]).trim_end_matches('!'), row)["fields"].is_array();
            let name = field["name"].as_str().unwrap();
            let inner = match name {
                "summary" | "tokens" | "details" => "__typename",
                _ if written(&field["type"]).ends_with("Page") => "totalCount items { chainId }",
                _ => "chainId",
            };
            if is_object { format!("{name} {{ {inner} }}") } else { name.into() }
        });
        let (name, selection) = (plural["name"].as_str().unwrap(), Vec::from_iter(selection).join(" "));
        let page = world.api.graphql(&format!("{{ {name} {{ items {{ {selection} }} }} }}"));
        assert!(!list(&page[name]["items"]).is_empty(), "{name}");
        for item in list(&page[name]["items"]) {
            for field in fields_of(row) {
                let (value, kind) = (&item[field["name"].as_str().unwrap()], written(&field["type"]));
                let fits = match kind.trim_end_matches('!') {
                    _ if value.is_null() => !kind.ends_with('!'),
                    "Int" => value.is_u64(),
                    "Boolean" => value.is_boolean(),
                    "BigInt" => value.as_str().is_some_and(|digits| digits.parse::<u128>().is_ok()),
                    "String" => value.is_string(),
                    _ => value.is_string() || value.is_object(),
                };
                assert!(fits, "{row}.{} is {value}, not {kind}", field["name"]);
            }
        }
        tables += 1;
    }
    assert_eq!(tables, 15);
}
