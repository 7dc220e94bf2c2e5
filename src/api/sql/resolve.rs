//! Walks a statement's queries, resolves each name as Postgres will, and adds up what the statement costs.
//!
//! A name is accepted only if it is a published table or column, or something that the statement defines. The walk
//! also rewrites the statement so that Postgres cannot read a name in another way: every name is quoted, every
//! computed column gets an explicit alias, and a table with private columns becomes a subquery without them.

use serde_json::Value as Json;
use sqlparser::ast::{
    Distinct, Expr, GroupByExpr, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, OrderByKind, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator, TableAlias, TableFactor, TableWithJoins,
};

use super::{
    catalog::{Catalog, PublishedTable},
    confine::SizeLimits,
    cost::Cost,
    expression::Place,
    scope::{Column, Level, Scope, ValueInfo, find, require_few},
    syntax::{name_of, own_query, quote, quoted, unqualified, without_brackets},
    vet::not_allowed,
};

pub struct Resolver<'a> {
    catalog: &'a Catalog,
    pub params: &'a mut [Json],
    /// Set if the statement is to be given its checks on the sizes of values.
    pub size_limits: Option<SizeLimits>,
    pub scope: Scope,
    /// The CTEs in scope, outermost first.
    ctes: Vec<(String, Output)>,
    /// How many queries the walk is inside of.
    depth: usize,
    pub has_intersect_or_except: bool,
}

/// The result of a query.
#[derive(Clone)]
pub struct Output {
    pub columns: Vec<Column>,
    pub cost: Cost,
    /// What the query's `ORDER BY` can see besides its columns.
    from: Level,
}

impl<'a> Resolver<'a> {
    pub fn new(catalog: &'a Catalog, params: &'a mut [Json], size_limits: Option<SizeLimits>) -> Self {
        let (scope, ctes) = Default::default();
        Self { catalog, params, size_limits, scope, ctes, depth: 0, has_intersect_or_except: false }
    }

    pub fn query(&mut self, query: &mut Query) -> Result<Output, String> {
        let outer_ctes = self.ctes.len();
        self.depth += 1;
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let mut output = self.query(&mut cte.query)?;
            let name = apply_alias(&mut cte.alias, &mut output.columns);
            self.ctes.push((name, output));
        }
        let mut output = self.body(&mut query.body)?;

        self.scope.0.push(output.from.clone());
        let mut cost = self.expressions(&mut query.limit_clause)? + self.expressions(&mut query.fetch)?;
        if let Some(order_by) = &mut query.order_by {
            let OrderByKind::Expressions(keys) = &mut order_by.kind else { return Err(not_allowed(order_by)) };
            cost += Cost::buffers(1) + self.keys(keys.iter_mut().map(|key| &mut key.expr), &output.columns)?;
        }
        self.scope.0.pop();

        self.depth -= 1;
        self.ctes.truncate(outer_ctes);
        output.cost += cost;
        output.cost.require_within_limits()?;
        Ok(output)
    }

    fn body(&mut self, body: &mut SetExpr) -> Result<Output, String> {
        match body {
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, op, right, .. } => {
                self.has_intersect_or_except |= *op != SetOperator::Union;
                let (mut left, right) = (self.body(left)?, self.body(right)?);
                for (column, other) in left.columns.iter_mut().zip(right.columns) {
                    column.info = ValueInfo::either(&[column.info, other.info]);
                }
                let cost = left.cost + right.cost + Cost { set_operations: 1, ..Cost::buffers(1) };
                Ok(Output { from: Level::of(None, left.columns.clone()), columns: left.columns, cost })
            }
            SetExpr::Values(values) => {
                let mut columns: Vec<Column> = Vec::new();
                for (index, cell) in values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate()) {
                    let info = self.expression(cell, Place::Other)?;
                    match columns.get_mut(index) {
                        Some(column) => column.info = ValueInfo::either(&[column.info, info]),
                        None => columns.push(Column { name: Some(format!("column{}", index + 1)), info }),
                    }
                }
                let cost = Cost::tables(1) + cost_of(&columns);
                // Postgres gives the list this name.
                Ok(Output { from: Level::of(Some("*VALUES*".into()), columns.clone()), columns, cost })
            }
            other => Err(not_allowed(other)),
        }
    }

    fn select(&mut self, select: &mut Select) -> Result<Output, String> {
        let (mut from, mut from_cost) = (Level::default(), Cost::tables(select.from.is_empty().into()));
        for item in &mut select.from {
            let level = self.joins(item, &from, &mut from_cost)?;
            from = from.beside(level)?;
        }
        self.scope.0.push(from.clone());

        let mut columns = Vec::new();
        for item in &mut select.projection {
            columns.extend(self.select_item(item, &from)?);
            require_few(&columns)?;
        }
        let mut cost = cost_of(&columns) + self.expressions(&mut select.named_window)?;
        if let Some(Distinct::On(keys)) = &mut select.distinct {
            cost += self.keys(keys.iter_mut(), &columns)?;
        }
        let mut grouping_sets = 1;
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by
            && !keys.is_empty()
        {
            grouping_sets = keys.iter().map(count_grouping_sets).fold(1, u64::saturating_mul);
            cost += Cost::buffers(1) + self.keys(keys.iter_mut(), &columns)?;
            group_by_dependent_columns(keys, &from);
        }
        let mut filters = self.expressions(&mut select.having)?;
        if let Some(condition) = &mut select.selection {
            filters += self.expression(condition, Place::Where)?.cost;
        }
        // The planner copies a filter into each branch of a union that it reads.
        filters.terms = filters.terms.saturating_mul(from_cost.set_operations.saturating_add(1));
        cost += filters + Cost::buffers(select.distinct.is_some().into());
        // Each grouping set is a step of the plan, with a sort and a copy of the columns.
        cost.terms = cost.terms.saturating_mul(grouping_sets);
        cost.buffers = cost.buffers.saturating_mul(grouping_sets);
        cost += Cost::terms(grouping_sets.saturating_mul(grouping_sets));

        self.scope.0.pop();
        Ok(Output { columns, cost: cost + from_cost, from })
    }

    fn select_item(&mut self, item: &mut SelectItem, from: &Level) -> Result<Vec<Column>, String> {
        if let SelectItem::UnnamedExpr(expr) = item
            && let Some(name) = default_name(expr)
        {
            let expr = std::mem::replace(expr, Expr::Tuple(Vec::new()));
            *item = SelectItem::ExprWithAlias { expr, alias: quoted(&name) };
        }
        let place = if self.depth == 1 { Place::Answer } else { Place::Other };
        match item {
            SelectItem::UnnamedExpr(expr) => Ok(vec![Column { name: None, info: self.expression(expr, place)? }]),
            SelectItem::ExprWithAlias { expr, alias } => {
                Ok(vec![Column { name: Some(quote(alias)), info: self.expression(expr, place)? }])
            }
            SelectItem::Wildcard(_) => Ok(from.columns.clone()),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                Ok(self.scope.relation(&quote_unqualified(name)?)?.columns.clone())
            }
            other => Err(not_allowed(other)),
        }
    }

    /// A key of `ORDER BY`, `GROUP BY` or `DISTINCT ON` can also be the name of one of the query's `columns`.
    fn keys<'k>(&mut self, keys: impl IntoIterator<Item = &'k mut Expr>, columns: &[Column]) -> Result<Cost, String> {
        let mut cost = Cost::default();
        for key in keys {
            cost += match key {
                Expr::Identifier(name) if is_output_column(&name_of(name), columns) => {
                    self.scope.column(&quote(name)).map(|input| input.info.cost).unwrap_or_default()
                }
                Expr::Nested(inner) => self.keys([&mut **inner], columns)?,
                Expr::Tuple(members) => self.keys(members.iter_mut(), columns)?,
                Expr::GroupingSets(sets) | Expr::Cube(sets) | Expr::Rollup(sets) => {
                    self.keys(sets.iter_mut().flatten(), columns)?
                }
                _ => self.expression(key, Place::Other)?.cost,
            };
        }
        Ok(cost)
    }

    /// One item of a `FROM` list. `earlier` is what a `LATERAL` subquery in it can see of the items before it.
    fn joins(&mut self, item: &mut TableWithJoins, earlier: &Level, cost: &mut Cost) -> Result<Level, String> {
        let mut left = self.relation(&mut item.relation, earlier, cost)?;
        for join in &mut item.joins {
            let right = self.relation(&mut join.relation, &earlier.clone().beside(left.clone())?, cost)?;
            let shared = match constraint_of(&mut join.join_operator)? {
                JoinConstraint::On(condition) => {
                    self.scope.0.push(left.clone().beside(right.clone())?);
                    let mut filter = self.expression(condition, Place::Other)?.cost;
                    filter.terms = filter.terms.saturating_mul(cost.set_operations.saturating_add(1));
                    *cost += filter;
                    self.scope.0.pop();
                    Vec::new()
                }
                JoinConstraint::Using(names) => names.iter_mut().map(quote_unqualified).collect::<Result<_, _>>()?,
                JoinConstraint::Natural => {
                    let names = left.columns.iter().filter_map(|column| column.name.clone());
                    names.filter(|name| find(&right.columns, name).is_some()).collect()
                }
                JoinConstraint::None => Vec::new(),
                JoinConstraint::UsingAlias(..) => return Err(not_allowed("an alias after USING")),
            };
            left = left.joined(right, &shared)?;
            // Each merged column is a comparison, and the planner pairs it with those of the other joins.
            *cost += cost_of(&left.columns[..shared.len()]).times(4);
        }
        Ok(left)
    }

    fn relation(&mut self, factor: &mut TableFactor, earlier: &Level, cost: &mut Cost) -> Result<Level, String> {
        match factor {
            TableFactor::Table { name, alias, .. } => {
                let own_name = quote_unqualified(name).map_err(|_| not_allowed(format!("the table {name}")))?;
                if let Some((_, cte)) = self.ctes.iter().rfind(|(cte, _)| *cte == own_name) {
                    *cost += cte.cost;
                    return Ok(named(alias, Some(own_name), cte.columns.clone()));
                }
                let table = self.catalog.table(&own_name).ok_or_else(|| not_allowed(format!("the table {name}")))?;
                let columns = Vec::from_iter(table.columns.iter().map(|(name, kind)| Column {
                    name: Some(name.clone()),
                    info: ValueInfo {
                        cost: Cost::terms(1),
                        kind: Some(*kind),
                        is_long: table.long_columns.contains(&name.as_str()),
                        ..ValueInfo::default()
                    },
                }));
                *cost += Cost::tables(table.tables) + cost_of(&columns);
                let mut level = named(alias, Some(own_name.clone()), columns);
                if table.has_private_columns {
                    level.relations[0].lost_key = table.key.clone();
                    *factor = published_columns_of(table, &own_name, alias.take());
                }
                Ok(level)
            }
            TableFactor::Derived { lateral, subquery, alias, .. } => {
                self.scope.0.push(if *lateral { earlier.clone() } else { Level::default() });
                let output = self.query(subquery)?;
                self.scope.0.pop();
                *cost += output.cost;
                Ok(named(alias, None, output.columns))
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let level = self.joins(table_with_joins, earlier, cost)?;
                // An alias hides the names of the tables inside.
                Ok(if alias.is_some() { named(alias, None, level.columns) } else { level })
            }
            other => Err(not_allowed(other)),
        }
    }
}

fn is_output_column(name: &str, columns: &[Column]) -> bool {
    // In `GROUP BY`, Postgres would prefer a table's system column to ours of the same name.
    find(columns, name).is_some() && !["ctid", "xmin", "xmax", "cmin", "cmax", "tableoid"].contains(&name)
}

fn cost_of(columns: &[Column]) -> Cost {
    columns.iter().map(|column| column.info.cost).sum()
}

fn quote_unqualified(name: &mut ObjectName) -> Result<String, String> {
    match &mut name.0[..] {
        [ObjectNamePart::Identifier(only)] => Ok(quote(only)),
        _ => Err(not_allowed(format!("the qualified name {name}"))),
    }
}

/// Renames the first of `columns` as in `t(a, b)`, and gives the relation's new name.
fn apply_alias(alias: &mut TableAlias, columns: &mut [Column]) -> String {
    for (column, renamed) in columns.iter_mut().zip(&mut alias.columns) {
        column.name = Some(quote(&mut renamed.name));
    }
    quote(&mut alias.name)
}

fn named(alias: &mut Option<TableAlias>, own_name: Option<String>, mut columns: Vec<Column>) -> Level {
    let name = alias.as_mut().map(|alias| apply_alias(alias, &mut columns));
    Level::of(name.or(own_name), columns)
}

fn constraint_of(operator: &mut JoinOperator) -> Result<&mut JoinConstraint, String> {
    use JoinOperator::*;
    match operator {
        CrossJoin(constraint) => Ok(constraint),
        Join(constraint)
        | Inner(constraint)
        | Left(constraint)
        | LeftOuter(constraint)
        | Right(constraint)
        | RightOuter(constraint)
        | FullOuter(constraint)
            if !matches!(constraint, JoinConstraint::None) =>
        {
            Ok(constraint)
        }
        _ => Err(not_allowed("a join of this kind, or one without ON or USING,")),
    }
}

fn published_columns_of(table: &PublishedTable, name: &str, alias: Option<TableAlias>) -> TableFactor {
    let columns = Vec::from_iter(table.columns.iter().map(|(column, _)| quoted(column).to_string())).join(", ");
    let own_name = TableAlias { explicit: true, name: quoted(name), columns: Vec::new(), at: None };
    TableFactor::Derived {
        lateral: false,
        subquery: own_query(&format!("select {columns} from {}", quoted(name))),
        alias: Some(alias.unwrap_or(own_name)),
        sample: None,
    }
}

/// Postgres lets a query that groups by a table's primary key use its other columns. A subquery has no key, so for a
/// table that we replaced by one, those columns are added to the grouping. That leaves the groups as they were.
fn group_by_dependent_columns(keys: &mut Vec<Expr>, from: &Level) {
    for relation in from.relations.iter().filter(|relation| !relation.lost_key.is_empty()) {
        let qualified = |column: &str| Expr::CompoundIdentifier(vec![quoted(&relation.name), quoted(column)]);
        let is_key =
            |column: &&str| keys.contains(&qualified(column)) || keys.contains(&Expr::Identifier(quoted(column)));
        if relation.lost_key.iter().all(is_key) {
            keys.extend(relation.columns.iter().filter_map(|column| column.name.as_deref()).map(qualified));
        }
    }
}

fn count_grouping_sets(key: &Expr) -> u64 {
    match key {
        Expr::Cube(members) => 2u64.saturating_pow(members.len() as u32),
        Expr::Rollup(members) => members.len() as u64 + 1,
        Expr::GroupingSets(sets) => sets
            .iter()
            .map(|set| set.iter().map(count_grouping_sets).fold(1, u64::saturating_mul))
            .fold(0, u64::saturating_add),
        _ => 1,
    }
}

/// The name that Postgres gives a column without an alias, for the kinds of expression that have a useful one.
fn default_name(mut expr: &Expr) -> Option<String> {
    loop {
        expr = match without_brackets(expr) {
            Expr::Cast { expr, .. } | Expr::Collate { expr, .. } | Expr::CompoundFieldAccess { root: expr, .. } => expr,
            Expr::Identifier(name) => return Some(name_of(name)),
            Expr::CompoundIdentifier(names) => return names.last().map(name_of),
            Expr::Function(function) => return unqualified(&function.name),
            Expr::Subquery(query) => match query.body.as_select()?.projection.first()? {
                SelectItem::UnnamedExpr(expr) => expr,
                SelectItem::ExprWithAlias { alias, .. } => return Some(name_of(alias)),
                _ => return None,
            },
            Expr::Extract { .. } => return Some("extract".into()),
            Expr::Substring { shorthand, .. } => return Some(if *shorthand { "substr" } else { "substring" }.into()),
            Expr::Floor { .. } => return Some("floor".into()),
            Expr::Ceil { .. } => return Some("ceil".into()),
            _ => return None,
        };
    }
}
