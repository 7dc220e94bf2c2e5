//! The GraphQL schema, built from the description of the tables.

use async_graphql::{
    Value,
    dynamic::{
        Enum, EnumItem, Field, FieldFuture, InputObject, InputValue, Object, Scalar, Schema, SchemaBuilder,
        Subscription, SubscriptionField, SubscriptionFieldFuture, TypeRef,
    },
};

use super::{event_types, operators::operators, values::big_integer, wallet_types};
use crate::api::{
    limits,
    schema::{Kind, TABLES, Table},
};

/// Resolvers are never run: `plan` answers for every field that is not introspection.
pub(super) fn field(name: &str, kind: TypeRef, doc: impl Into<String>) -> Field {
    Field::new(name, kind, |_| FieldFuture::Value(None)).description(doc)
}

pub(super) fn argument(name: impl Into<String>, kind: TypeRef, doc: impl Into<String>) -> InputValue {
    InputValue::new(name, kind).description(doc)
}

pub(super) fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Text | Kind::Hex | Kind::Uid | Kind::Amount => TypeRef::STRING,
        Kind::Int => TypeRef::INT,
        Kind::BigInt => "BigInt",
        Kind::Time => TypeRef::STRING,
        Kind::Boolean => TypeRef::BOOLEAN,
        Kind::Json => "JSON",
        Kind::Enum(enumeration) => enumeration.name,
    }
}

pub fn builder() -> SchemaBuilder {
    let meta = field("_meta", TypeRef::named("Meta"), "How far the indexer has got.");
    let mut query = Object::new("Query").description("Everything that can be read.").field(meta);
    let mut subscription = Subscription::new("Subscription").description("Changes, as they are committed.");
    let big_int = Scalar::new("BigInt")
        .description("An integer of any size, as a decimal string. A variable may also be a JSON integer.")
        .validator(|value| matches!(value, Value::String(text) if big_integer(text).is_some()));
    let mut schema = Schema::build("Query", None, Some("Subscription"))
        .register(big_int)
        .register(Scalar::new("JSON").description("Any JSON value."))
        .register(page_info())
        .register(Object::new("Meta").description("The state of the indexer.").field(field(
            "status",
            TypeRef::named("JSON"),
            "The last committed block of each chain, as at `/status`.",
        )));

    for table in TABLES.iter() {
        query = query.field(row_field(table)).field(page_field(table.plural, table, TypeRef::named_nn, table.doc));
        schema = schema.register(row_type(table)).register(page_type(table)).register(filter_type(table));
        if table.withdrawals.is_some() {
            subscription = subscription.field(feed_field(table));
            schema = schema.register(change_type(table));
        }
        for column in &table.columns {
            if let Kind::Enum(enumeration) = column.kind {
                let items =
                    (enumeration.labels)().into_iter().map(|(label, doc)| EnumItem::new(label).description(doc));
                schema = schema.register(Enum::new(enumeration.name).description(enumeration.doc).items(items));
            }
        }
    }
    wallet_types::register(event_types::register(schema))
        .register(query.field(wallet_types::lookup_field()))
        .register(subscription)
}

fn row_field(table: &Table) -> Field {
    let by_key = field(table.name, TypeRef::named(table.name), format!("{} Found by its key, or null.", table.doc));
    table.key_columns().fold(by_key, |by_key, column| {
        // The reference's schema declares `chainId` as a Float, so its clients' queries do too.
        let kind = if column.field == "chainId" { TypeRef::FLOAT } else { type_name(column.kind) };
        by_key.argument(argument(column.field, TypeRef::named_nn(kind), column.doc))
    })
}

fn row_type(table: &Table) -> Object {
    let columns = table.columns.iter().map(|column| {
        let kind = if column.nullable { TypeRef::named } else { TypeRef::named_nn };
        field(column.field, kind(type_name(column.kind)), column.doc)
    });
    let relations = table.relations.iter().filter_map(|relation| match relation.many {
        true => Some(page_field(relation.field, Table::named(relation.target)?, TypeRef::named, relation.doc)),
        false => Some(field(relation.field, TypeRef::named(relation.target), relation.doc)),
    });
    let summary = table.has_summary().then(wallet_types::summary_field);
    let of_event = (table.name == "event").then(event_types::fields).into_iter().flatten();
    columns
        .chain(relations)
        .chain(summary)
        .chain(of_event)
        .fold(Object::new(table.name).description(table.doc), Object::field)
}

fn filter_argument(table: &Table) -> InputValue {
    argument("where", TypeRef::named(format!("{}Filter", table.name)), "Conditions that must all hold.")
}

pub(super) fn page_field(name: &str, table: &Table, kind: fn(String) -> TypeRef, doc: &str) -> Field {
    let limit = format!("Rows in the page: {} by default, {} at most.", limits::DEFAULT_PAGE, limits::PAGE);
    let arguments = [
        ("orderBy", TypeRef::STRING, "The field to sort by. The primary key breaks ties."),
        ("orderDirection", TypeRef::STRING, "`asc`, the default, or `desc`."),
        ("before", TypeRef::STRING, "A `startCursor`: gives the rows just before it."),
        ("after", TypeRef::STRING, "An `endCursor`: gives the rows just after it."),
        ("limit", TypeRef::INT, &limit),
        ("offset", TypeRef::INT, "Rows to skip. It does not go with a cursor."),
    ];
    let page = field(name, kind(format!("{}Page", table.name)), doc).argument(filter_argument(table));
    arguments.into_iter().fold(page, |page, (name, kind, doc)| page.argument(argument(name, TypeRef::named(kind), doc)))
}

fn page_type(table: &Table) -> Object {
    Object::new(format!("{}Page", table.name))
        .description(format!("A page of `{}` rows.", table.name))
        .field(field("items", TypeRef::named_nn_list_nn(table.name), "The rows."))
        .field(field("pageInfo", TypeRef::named_nn("PageInfo"), "How to get the pages around this one."))
        .field(field(
            "totalCount",
            TypeRef::named_nn(TypeRef::INT),
            "All the rows that the filter selects, on whatever page.",
        ))
}

fn page_info() -> Object {
    Object::new("PageInfo")
        .description("Where a page lies among the others.")
        .field(field("hasNextPage", TypeRef::named_nn(TypeRef::BOOLEAN), "Whether rows follow."))
        .field(field("hasPreviousPage", TypeRef::named_nn(TypeRef::BOOLEAN), "Whether rows come before."))
        .field(field(
            "startCursor",
            TypeRef::named(TypeRef::STRING),
            "Names the first row, for `before`. Null with an offset.",
        ))
        .field(field(
            "endCursor",
            TypeRef::named(TypeRef::STRING),
            "Names the last row, for `after`. Null with an offset.",
        ))
}

fn filter_type(table: &Table) -> InputObject {
    let name = format!("{}Filter", table.name);
    let conditions = table.columns.iter().flat_map(|column| {
        operators(column.kind).map(|operator| {
            let kind = if operator.takes_list() { TypeRef::named_list } else { TypeRef::named };
            argument(
                format!("{}{}", column.field, operator.suffix),
                kind(type_name(column.kind)),
                format!("`{}` {}.", column.field, operator.doc),
            )
        })
    });
    let filter = InputObject::new(&name)
        .description(format!("Selects `{}` rows. Its keys must all hold.", table.name))
        .field(argument("AND", TypeRef::named_list(&name), "All of these hold."))
        .field(argument("OR", TypeRef::named_list(&name), "At least one of these holds."));
    conditions.fold(filter, InputObject::field)
}

fn feed_field(table: &Table) -> SubscriptionField {
    let never_run = || async { Ok(futures_util::stream::empty::<async_graphql::Result<Value>>()) };
    let since = "First sends every change from this `updatedAtBlock` on. Each chain counts its own, so all but 0 need a `chainId` in the filter.";
    SubscriptionField::new(table.plural, TypeRef::named_nn(format!("{}Change", table.name)), move |_| {
        SubscriptionFieldFuture::new(never_run())
    })
    .description(format!("Each `{}` that matches the filter, whenever it changes or is deleted.", table.name))
    .argument(filter_argument(table))
    .argument(argument("since", TypeRef::named("BigInt"), since))
}

fn change_type(table: &Table) -> Object {
    Object::new(format!("{}Change", table.name))
        .description(format!("A `{}` that is new, has changed or was deleted.", table.name))
        .field(field("item", TypeRef::named_nn(table.name), "The row as it is now, or as it was when it was deleted."))
        .field(field("deleted", TypeRef::named_nn(TypeRef::BOOLEAN), "True if the row is gone, as after a reorg."))
        .field(field(
            "matches",
            TypeRef::named_nn(TypeRef::BOOLEAN),
            "False if the row has left the filter or is deleted. Only a subscriber who selects this is told of rows that leave.",
        ))
        .field(field(
            "updatedAtBlock",
            TypeRef::named_nn("BigInt"),
            "Pass the last one that you saw as `since` to resume.",
        ))
}
