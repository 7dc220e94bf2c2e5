//! Renders a summary from its stored figures. Only the prices and the current and next part are computed here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::Renderer;
use crate::{
    api::graphql::{
        error::Failure,
        plan::SummaryPart,
        sql::{Fields, SummaryShape, type_name},
    },
    domain::{decimal::Price, generator::summary::Windows, ids::Timestamp},
};

type Object<'a> = BTreeMap<&'a str, &'a RawValue>;
type TokenRow<'a> = Option<Vec<&'a RawValue>>;

fn text<'a>(object: &Object<'a>, name: &str) -> &'a str {
    object.get(name).map_or("null", |value| value.get())
}

fn read<'a, T: Deserialize<'a>>(object: &Object<'a>, name: &str) -> serde_json::Result<Option<T>> {
    serde_json::from_str(text(object, name))
}

impl<'s> Renderer<'s> {
    pub(super) fn summary(&mut self, SummaryShape(fields): &'s SummaryShape, json: &str) -> Result<(), Failure> {
        let (figures, now, sold, bought): (Option<Object>, Option<Timestamp>, TokenRow, TokenRow) =
            serde_json::from_str(json)?;
        let Some(figures) = figures else {
            self.json += "null";
            return Ok(());
        };
        let tokens = [sold, bought];
        let decimals = |side: usize| tokens[side].as_ref()?.first()?.get().parse().ok();
        let windows = || read::<Windows>(&figures, "windows").map(|windows| windows.zip(now));
        self.object(fields, |out, part| {
            match part {
                SummaryPart::TypeName => out.json += &type_name("Summary"),
                SummaryPart::Figure(name) => out.json += text(&figures, name),
                SummaryPart::Token(side, fields) => match &tokens[*side] {
                    Some(row) => out.slots(fields, row)?,
                    None => out.json += "null",
                },
                SummaryPart::Fees(names) => out.fees(names, &read::<Vec<_>>(&figures, "fees")?.unwrap_or_default())?,
                SummaryPart::Price(name) => {
                    let price = read::<Price>(&figures, name)?;
                    let price = price.and_then(|price| Some(price.in_whole_tokens(decimals(0)?, decimals(1)?)));
                    out.json += &json!(price).to_string();
                }
                SummaryPart::CurrentPart => {
                    out.json += &json!(windows()?.and_then(|(windows, now)| windows.current_part(now))).to_string();
                }
                SummaryPart::NextPartAt => {
                    let next = windows()?.and_then(|(windows, now)| windows.next_part_at(now));
                    out.json += &json!(next.map(|time| time.to_string())).to_string();
                }
            }
            Ok(())
        })
    }

    fn fees(&mut self, names: &'s Fields<String>, fees: &[Object]) -> Result<(), Failure> {
        self.json.push('[');
        for (index, fee) in fees.iter().enumerate() {
            self.json += if index == 0 { "" } else { "," };
            self.object(names, |out, name| {
                out.json += if name == "__typename" { "\"Fee\"" } else { text(fee, name) };
                Ok(())
            })?;
        }
        self.json.push(']');
        Ok(())
    }
}
