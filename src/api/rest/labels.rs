//! The API's enumerations as OpenAPI schemas, so that `/docs` and generated clients list their values.

use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::api::schema::{EVENT_KIND, Enumeration, Kind, ORDER_STATUS, Table};

fn schema_of(enumeration: &Enumeration) -> RefOr<Schema> {
    let labels = (enumeration.labels)();
    let meanings = String::from_iter(labels.iter().map(|(label, meaning)| format!("\n- `{label}`: {meaning}")));
    let schema =
        ObjectBuilder::new().schema_type(Type::String).enum_values(Some(labels.iter().map(|(label, _)| *label)));
    schema.description(Some(format!("{}\n{meanings}", enumeration.doc))).into()
}

fn of_column(table: &str, field: &str) -> &'static Enumeration {
    match Table::named(table).and_then(|table| table.column(field)).map(|column| column.kind) {
        Some(Kind::Enum(enumeration)) => enumeration,
        _ => unreachable!("{table} has no enumeration called {field}"),
    }
}

macro_rules! schemas {
    ($($name:ident = $enumeration:expr,)*) => {$(
        pub enum $name {}

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                schema_of($enumeration)
            }
        }

        impl ToSchema for $name {}
    )*};
}

schemas! {
    GeneratorState = of_column("programmaticOrder", "state"),
    GeneratorStatus = of_column("programmaticOrder", "status"),
    OrderType = of_column("programmaticOrder", "orderType"),
    OwnerAddressType = of_column("programmaticOrder", "ownerAddressType"),
    FillStatus = of_column("programmaticOrder", "fillStatus"),
    StatusReason = of_column("discreteOrder", "statusReason"),
    FlashLoanKind = of_column("flashLoanOrder", "kind"),
    FlashLoanSource = of_column("flashLoanOrder", "source"),
    FlashLoanType = of_column("flashLoanOrder", "type"),
    ObstacleKind = of_column("obstacle", "kind"),
    OrderStatus = &ORDER_STATUS,
    TimelineKind = &TIMELINE_KIND,
    PartStatus = &PART_STATUS,
}

pub static PART_STATUS: Enumeration = Enumeration {
    name: "partStatus",
    doc: "Where a part stands.",
    labels: || [(ORDER_STATUS.labels)(), vec![("unconfirmed", "The orderbook does not list it yet.")]].concat(),
};

static TIMELINE_KIND: Enumeration = Enumeration {
    name: "timelineKind",
    doc: "What an entry of the timeline tells of.",
    labels: || {
        [(EVENT_KIND.labels)(), vec![("posting", "The backup poster tried to post one of its orders.")]].concat()
    },
};
