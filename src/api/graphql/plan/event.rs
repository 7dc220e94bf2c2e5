//! Plans an event's `tokens` and `details`.

use super::{Fields, Planned, Planning, Row, RowChoice};
use crate::api::{
    graphql::{error::Failure, parse::Selected},
    schema::{DataObject, EVENT_TOKENS, Table},
};

/// A field of an object in an event's `data`.
pub enum DetailPart {
    TypeName(&'static str),
    Value(String),
    Object(&'static str, Fields<Self>),
}

impl<'a> Planning<'_, 'a> {
    pub(super) fn event_tokens(&mut self, tokens: &Selected<'a>, count: u64) -> Result<Planned, Failure> {
        let mut sides = Fields::new();
        for field in self.operation.inside(tokens)? {
            let planned = match (EVENT_TOKENS.iter().find(|side| side.field == field.name), Table::named("token")) {
                (Some(side), Some(table)) => {
                    let fields = self.fields(&field, table, count)?;
                    Planned::Row(Row { table, choice: RowChoice::Related(side), fields })
                }
                _ => Planned::type_name("EventTokens"),
            };
            sides.push((field.key.into(), planned));
        }
        Ok(Planned::Group(sides))
    }

    pub(super) fn details(&self, parent: &Selected<'a>, object: &DataObject) -> Result<Fields<DetailPart>, Failure> {
        let mut parts = Fields::new();
        for field in self.operation.inside(parent)? {
            let part = match object.objects.iter().find(|(key, ..)| *key == field.name) {
                Some((key, inner, _)) => DetailPart::Object(key, self.details(&field, inner)?),
                None if field.name == "__typename" => DetailPart::TypeName(object.name),
                None => DetailPart::Value(field.name.into()),
            };
            parts.push((field.key.into(), part));
        }
        Ok(parts)
    }
}
