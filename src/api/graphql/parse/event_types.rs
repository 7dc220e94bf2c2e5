//! The fields of an event that are not columns: its sentence, its tokens, and a typed form of its `data`.

use async_graphql::dynamic::{Field, Object, SchemaBuilder, TypeRef};

use super::schema::{field, type_name};
use crate::api::schema::{DataObject, EVENT_DETAILS, EVENT_PROGRESS, EVENT_TOKENS};

pub fn fields() -> [Field; 3] {
    [
        field(
            "text",
            TypeRef::named_nn(TypeRef::STRING),
            "What happened, in plain English. It can quote a token's symbol.",
        ),
        field("tokens", TypeRef::named_nn("EventTokens"), "Its tokens, with their symbols and decimals."),
        field("details", TypeRef::named(EVENT_DETAILS.name), "The same as `data`, with a type for each key."),
    ]
}

pub fn register(schema: SchemaBuilder) -> SchemaBuilder {
    let tokens = EVENT_TOKENS.iter().map(|side| field(side.field, TypeRef::named(side.target), side.doc));
    let tokens = tokens.fold(Object::new("EventTokens").description("The tokens of an event."), Object::field);
    schema.register(tokens).register(object_type(&EVENT_DETAILS)).register(object_type(&EVENT_PROGRESS))
}

fn object_type(object: &DataObject) -> Object {
    let values = (object.values)().into_iter().map(|it| field(it.field, TypeRef::named(type_name(it.kind)), it.doc));
    let objects = object.objects.iter().map(|(key, inner, doc)| field(key, TypeRef::named(inner.name), *doc));
    values.chain(objects).fold(Object::new(object.name).description(object.doc), Object::field)
}
