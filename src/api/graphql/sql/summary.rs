//! The subqueries of a generator's summary: its stored figures, and the tokens and the time if they are needed.

use super::{
    shape::{Fields, Shape, Slots, SummaryShape},
    statement::Statement,
};
use crate::api::graphql::plan::{Planned, SummaryPart};

/// Postgres works this out once for the whole statement.
const CHAIN_TIMES: &str = "(select jsonb_object_agg(chain_id, (head).timestamp) from chain_state)";

impl Statement {
    pub(super) fn summary(&mut self, parts: Fields<SummaryPart<Planned>>, parent: &str, slots: &mut Slots) -> Shape {
        let (mut tokens, mut needs_token, mut needs_time) = ([Slots::default(), Slots::default()], [false; 2], false);
        tokens.iter_mut().for_each(|token| _ = token.add("k.decimals".into()));
        let mut fields = Fields::new();
        for (key, part) in parts {
            needs_time |= matches!(part, SummaryPart::CurrentPart | SummaryPart::NextPartAt);
            let shape = match part {
                SummaryPart::Token(side, selected) => {
                    needs_token[side] = true;
                    SummaryPart::Token(side, self.select_all(selected, "k", &mut tokens[side]))
                }
                SummaryPart::Price(name) => {
                    needs_token = [true; 2];
                    SummaryPart::Price(name)
                }
                SummaryPart::TypeName => SummaryPart::TypeName,
                SummaryPart::Fees(names) => SummaryPart::Fees(names),
                SummaryPart::CurrentPart => SummaryPart::CurrentPart,
                SummaryPart::NextPartAt => SummaryPart::NextPartAt,
                SummaryPart::Figure(name) => SummaryPart::Figure(name),
            };
            fields.push((key, shape));
        }
        let token = |side: usize, column| match needs_token[side] {
            true => format!(
                "(select {} from token k where k.chain_id = {parent}.chain_id and k.address = {parent}.{column})",
                tokens[side].sql()
            ),
            false => "null".into(),
        };
        let time = if needs_time { format!("{CHAIN_TIMES} -> {parent}.chain_id::text") } else { "null".into() };
        let figures = format!(
            "(select figures from generator_state where chain_id = {parent}.chain_id and event_id = {parent}.event_id)"
        );
        let all = format!("json_build_array({figures}, {time}, {}, {})", token(0, "sell_token"), token(1, "buy_token"));
        Shape::Summary(slots.add(all), SummaryShape(fields))
    }
}
