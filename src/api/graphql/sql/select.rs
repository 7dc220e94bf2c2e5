//! The subqueries of rows and pages.

use super::{
    shape::{Fields, PageShape, Shape, Slots},
    statement::Statement,
};
use crate::api::{
    graphql::plan::{Page, PagePart, Planned, Row, RowChoice, Start, Window},
    schema::{Column, Kind, Relation},
};

/// A column as its GraphQL type shows it.
fn column_value(alias: &str, column: &Column) -> String {
    format!("{alias}.{}{}", column.sql, if matches!(column.kind, Kind::BigInt | Kind::Amount) { "::text" } else { "" })
}

fn join(relation: &Relation, parent: &str, alias: &str) -> String {
    format!("{alias}.chain_id = {parent}.chain_id and {alias}.{} = {parent}.{}", relation.theirs, relation.ours)
}

/// The token in a column of the row `alias`, as `format::TokenLabel` reads it.
fn token_label(alias: &str, column: &str) -> String {
    format!(
        "(select json_build_object('address', address, 'symbol', symbol, 'decimals', decimals)
          from (select {alias}.chain_id, {alias}.{column} as address) named left join token using (chain_id, address)
          where address is not null)"
    )
}

impl Statement {
    /// Adds to `slots` what the field needs. `parent` is the alias of the row that it belongs to, if it has one.
    fn select(&mut self, planned: Planned, parent: &str, slots: &mut Slots) -> Shape {
        match planned {
            Planned::Constant(json) => Shape::Constant(json),
            Planned::Group(fields) => Shape::Inline(self.select_all(fields, parent, slots)),
            Planned::Summary(parts) => self.summary(parts, parent, slots),
            Planned::EventText => {
                let [sell, buy] = ["sell_token", "buy_token"].map(|column| token_label(parent, column));
                Shape::EventText(slots.add(format!("json_build_array({parent}.kind, {parent}.data, {sell}, {buy})")))
            }
            Planned::EventDetails(parts) => Shape::EventDetails(slots.add(format!("{parent}.data")), parts),
            Planned::Column(column) if column.can_be_large() => {
                Shape::Slot(slots.add(self.large_value(&column_value(parent, column))))
            }
            Planned::Column(column) => Shape::Slot(slots.add(column_value(parent, column))),
            Planned::Row(row) => self.row(row, parent, slots),
            Planned::Page(page) => self.page(*page, parent, slots),
            Planned::Failed(message, at) => Shape::Failed(message, at),
        }
    }

    pub fn select_all(&mut self, fields: Fields<Planned>, alias: &str, slots: &mut Slots) -> Fields {
        fields.into_iter().map(|(key, planned)| (key, self.select(planned, alias, slots))).collect()
    }

    fn row(&mut self, Row { table, choice, fields }: Row, parent: &str, slots: &mut Slots) -> Shape {
        let (alias, mut own) = (self.alias(), Slots::default());
        let condition = match choice {
            RowChoice::Related(relation) => join(relation, parent, &alias),
            RowChoice::ByKey(key) => {
                let equal =
                    |(column, value): (&Column, _)| format!("{alias}.{} = {}", column.sql, self.operand(column, value));
                key.into_iter().map(equal).collect::<Vec<_>>().join(" and ")
            }
        };
        let fields = self.select_all(fields, &alias, &mut own);
        Shape::Row(
            slots.add(format!("(select {} from {} {alias} where {condition})", self.row_value(&own), table.sql)),
            fields,
        )
    }

    fn page(&mut self, page: Page, parent: &str, slots: &mut Slots) -> Shape {
        let Page { table, relation, conditions, window, parts } = page;
        let (alias, mut row, mut fields) = (self.alias(), Slots::default(), Fields::new());
        let (mut has_items, mut has_info, mut has_count) = (false, false, false);
        for (key, part) in parts {
            has_items |= matches!(part, PagePart::Items(_));
            has_info |= matches!(part, PagePart::Info(_));
            has_count |= matches!(part, PagePart::TotalCount);
            let shape = match part {
                PagePart::Items(items) => PagePart::Items(self.select_all(items, &alias, &mut row)),
                PagePart::Info(names) => PagePart::Info(names),
                PagePart::TotalCount => PagePart::TotalCount,
                PagePart::TypeName(name) => PagePart::TypeName(name),
            };
            fields.push((key, shape));
        }
        let cursor_slot = (has_info && window.start != Start::Offset).then(|| {
            let keys = window.keys.iter().map(|key| format!("'{}', {}", key.field, column_value(&alias, key)));
            row.add(format!("json_build_object({})", keys.collect::<Vec<_>>().join(", ")))
        });

        let mut all = Vec::from_iter(relation.map(|relation| join(relation, parent, &alias)));
        all.extend(self.conditions(&alias, conditions));
        all.push("true".into());
        let from = format!("{} {alias} where {}", table.sql, all.join(" and "));
        let count = if has_count { format!("(select count(*) from {from})") } else { "null".into() };
        let list = if has_items || has_info {
            let window = self.window(&window, &alias, has_info);
            format!("array(select {} from (select * from {from} {window}) {alias})", self.row_value(&row))
        } else {
            "json_build_array()".into()
        };
        let shape = PageShape { fields, limit: window.limit as usize, start: window.start, cursor_slot };
        Shape::Page(slots.add(format!("json_build_array({count}, {list})")), Box::new(shape))
    }

    /// The SQL after the filter: the cursor's condition, the order and the limit. Nulls sort last when ascending, as is
    /// Postgres's default.
    fn window(&mut self, window: &Window, alias: &str, one_more: bool) -> String {
        let descending = window.descending != (window.start == Start::Before);
        let name = |key: &Column| format!("{alias}.{}", key.sql);
        let mut sql = String::new();
        if let (Some(first), Some(value)) = (window.keys.first(), window.cursor.first()) {
            let (mut names, mut values) = (Vec::new(), Vec::new());
            for (key, value) in window.keys.iter().zip(&window.cursor).filter(|(_, value)| !value.is_null()) {
                names.push(name(key));
                values.push(self.operand(key, value.clone()));
            }
            let beyond =
                format!("({}) {} ({})", names.join(", "), if descending { "<" } else { ">" }, values.join(", "));
            sql = match (value.is_null(), descending) {
                (false, false) if first.nullable => format!("and ({beyond} or {} is null)", name(first)),
                (false, _) => format!("and {beyond}"),
                (true, false) => format!("and {} is null and {beyond}", name(first)),
                (true, true) => format!("and ({} is not null or {beyond})", name(first)),
            };
        }
        let order: Vec<_> = window.keys.iter().map(|key| name(key) + if descending { " desc" } else { "" }).collect();
        sql += &format!(" order by {} limit {}", order.join(", "), window.limit + u64::from(one_more));
        if window.offset > 0 {
            sql += &format!(" offset {}", self.placeholder(window.offset.into()));
        }
        sql
    }
}
