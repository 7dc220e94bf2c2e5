//! Writes an event's `text` and `details`, which are both made from its `data`.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};

use super::Renderer;
use crate::{
    api::graphql::{
        error::Failure,
        plan::DetailPart,
        sql::{Fields, type_name},
    },
    domain::{format::Pair, wording::event_text},
};

impl<'s> Renderer<'s> {
    /// `json` holds the event's kind, its data and its two tokens.
    pub(super) fn event_text(&mut self, json: &str) -> Result<(), Failure> {
        let (kind, data, sell, buy): (_, Value, _, _) = serde_json::from_str(json)?;
        self.json += &serde_json::to_string(&event_text(kind, &data, &Pair { sell, buy }))?;
        Ok(())
    }

    pub(super) fn details(&mut self, fields: &'s Fields<DetailPart>, json: &str) -> Result<(), Failure> {
        let Some(object) = serde_json::from_str::<Option<BTreeMap<&str, &RawValue>>>(json)? else {
            self.json += "null";
            return Ok(());
        };
        let value = |key: &str| object.get(key).map_or("null", |value| value.get());
        self.object(fields, |out, part| {
            match part {
                DetailPart::TypeName(name) => out.json += &type_name(name),
                DetailPart::Value(key) => out.json += value(key),
                DetailPart::Object(key, inner) => out.details(inner, value(key))?,
            }
            Ok(())
        })
    }
}
