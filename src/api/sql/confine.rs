//! Rewrites a vetted statement so that Postgres stops before it has built a huge value.
//!
//! Postgres has no limit of its own below a gigabyte. So whatever can make a value larger than its inputs is wrapped in
//! one of the schema's functions that check sizes.

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow::{self, Continue},
};

use sqlparser::{
    ast::{
        BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
        FunctionArguments, Ident, LimitClause, Offset, OffsetRows, Query, Select, SelectItem, SetExpr, TableFactor,
        Value, Visit, VisitMut, Visitor, VisitorMut, visit_expressions, visit_expressions_mut,
    },
    dialect::PostgreSqlDialect,
    parser::Parser,
};

use super::vet::{folded, is_among, unqualified};
use crate::api::limits;

const GROWING: &str = "concat concat_ws to_char to_json row_to_json json_build_array json_build_object json_object";
const GATHERING: &str = "array_agg string_agg json_agg json_object_agg";
/// Shared among the places that can each hold a copy of a large value.
const ALL_COPIES_BYTES: usize = 4 * limits::ANSWER_BYTES;
/// What all of a statement's aggregates may gather.
const GATHERED_BYTES: usize = 2 * limits::ANSWER_BYTES;
/// The planner writes a subquery's expressions out at each use, which multiplies from one level to the next.
const MOST_INLINED_LEVELS: usize = 3;

pub fn confine(mut query: Query) -> String {
    let mut survey = Survey::default();
    let _ = Visit::visit(&query, &mut survey);
    let copies = survey.uses.values().max().unwrap_or(&0) + survey.growing;
    let most_bytes = (ALL_COPIES_BYTES / copies.max(1)).min(limits::ANSWER_BYTES);
    let _ = VisitMut::visit(&mut query, &mut Confiner { most_bytes, relations: survey.relations, multiplying: 0 });
    query.to_string()
}

/// `template`, with each of the `parts` in place of its name.
fn filled(template: &str, mut parts: Vec<(&str, Expr)>) -> Expr {
    let parser = Parser::new(&PostgreSqlDialect {}).try_with_sql(template);
    let mut expr = parser.and_then(|mut parser| parser.parse_expr()).expect("the templates are valid");
    let _ = visit_expressions_mut(&mut expr, |place| {
        let is_named = |(name, _): &(&str, _)| matches!(&*place, Expr::Identifier(ident) if ident.value == *name);
        if let Some(index) = parts.iter().position(is_named) {
            *place = parts.swap_remove(index).1;
        }
        Continue::<()>(())
    });
    expr
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

fn wrap(expr: &mut Expr, template: &str) {
    *expr = filled(template, vec![("it", take(expr))]);
}

fn is_called(function: &Function, names: &str) -> bool {
    is_among(names, unqualified(&function.name))
}

fn grows(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryOp { op, .. } => *op == BinaryOperator::StringConcat,
        Expr::Array(array) => array.named && array.elem.iter().any(|item| !matches!(item, Expr::Value(_))),
        Expr::Function(function) => {
            [GROWING, GATHERING, "array replace"].iter().any(|names| is_called(function, names))
        }
        _ => false,
    }
}

#[derive(Default)]
struct Survey {
    /// How often each name stands in the statement.
    uses: HashMap<String, usize>,
    growing: usize,
    /// The names that stand for a whole row.
    relations: HashSet<String>,
}

impl Visitor for Survey {
    type Break = ();

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        let is_wildcard =
            |item: &&SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
        *self.uses.entry("*".into()).or_default() += select.projection.iter().filter(is_wildcard).count();
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, .. } = factor {
            self.relations.extend(unqualified(name));
        }
        if let TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } = factor {
            self.relations.extend(alias.iter().map(|alias| folded(&alias.name)));
        }
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(names) => names.last(),
            _ => None,
        };
        name.into_iter().for_each(|name| *self.uses.entry(folded(name)).or_default() += 1);
        self.growing += usize::from(grows(expr));
        Continue(())
    }
}

struct Confiner {
    most_bytes: usize,
    relations: HashSet<String>,
    multiplying: usize,
}

impl Confiner {
    fn bound(&self, expr: &mut Expr) {
        wrap(expr, &format!("bounded(it, {})", self.most_bytes));
    }

    fn is_row(&self, mut expr: &Expr) -> bool {
        while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expr {
            expr = inner;
        }
        match expr {
            Expr::Tuple(_) => true,
            Expr::Function(function) => is_called(function, "row"),
            Expr::Identifier(name) => self.relations.contains(&folded(name)),
            _ => false,
        }
    }
}

fn count_gathered(expr: &mut Expr) {
    // A literal has no type until something gives it one.
    let is_untyped = matches!(expr, Expr::Value(it) if !matches!(it.value, Value::Number(..) | Value::Boolean(_)));
    wrap(expr, &format!("counted(counted_bytes(), it{}, {GATHERED_BYTES})", if is_untyped { "::text" } else { "" }));
}

fn count_arguments(function: &mut Function) {
    let FunctionArguments::List(list) = &mut function.args else { return };
    for argument in &mut list.args {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => count_gathered(expr),
            FunctionArg::Unnamed(whole_row @ FunctionArgExpr::QualifiedWildcard(_)) => {
                let FunctionArgExpr::QualifiedWildcard(name) = whole_row.clone() else { continue };
                let mut row =
                    Expr::CompoundIdentifier(name.0.iter().filter_map(|part| part.as_ident().cloned()).collect());
                count_gathered(&mut row);
                *whole_row = FunctionArgExpr::Expr(row);
            }
            _ => {}
        }
    }
    // With DISTINCT, what is sorted by must be an argument.
    for clause in list.clauses.iter_mut().filter(|_| list.duplicate_treatment == Some(DuplicateTreatment::Distinct)) {
        if let FunctionArgumentClause::OrderBy(keys) = clause {
            keys.iter_mut().for_each(|key| count_gathered(&mut key.expr));
        }
    }
}

impl VisitorMut for Confiner {
    type Break = ();

    /// A wrapped column keeps the name that Postgres would have given it.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let name = match &*expr {
                Expr::Function(function) if grows(expr) || self.is_row(expr) => unqualified(&function.name),
                Expr::Identifier(name) if self.is_row(expr) => Some(folded(name)),
                _ => None,
            };
            if let Some(name) = name {
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::with_quote('"', name) };
            }
        }
        Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                && self.is_row(expr)
            {
                self.bound(expr);
            }
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let names_several = |item: &SelectItem| {
            let mut names = 0;
            let _ = visit_expressions(item, |expr| {
                names += usize::from(matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)));
                Continue::<()>(())
            });
            names > 1
        };
        if !matches!(&*query.body, SetExpr::Select(select) if !select.projection.iter().any(names_several)) {
            self.multiplying += 1;
            if self.multiplying > MOST_INLINED_LEVELS && query.fetch.is_none() {
                let offset = Some(Offset { value: filled("0", Vec::new()), rows: OffsetRows::None });
                query.limit_clause.get_or_insert(LimitClause::LimitOffset {
                    limit: None,
                    offset,
                    limit_by: Vec::new(),
                });
            }
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if !grows(expr) {
            return Continue(());
        }
        match expr {
            Expr::Function(function) if is_called(function, "replace") => {
                function.name = Ident::new("bounded_replace").into();
                if let FunctionArguments::List(list) = &mut function.args {
                    list.args.push(FunctionArg::Unnamed(filled(&self.most_bytes.to_string(), Vec::new()).into()));
                }
                return Continue(());
            }
            Expr::Function(Function { args: FunctionArguments::Subquery(items), .. }) => {
                let counted =
                    format!("(select counted(counted_bytes(), v, {GATHERED_BYTES}) from (select 1) as items(v))");
                if let Expr::Subquery(mut outer) = filled(&counted, Vec::new())
                    && let SetExpr::Select(select) = &mut *outer.body
                    && let Some(TableFactor::Derived { subquery, .. }) =
                        select.from.first_mut().map(|from| &mut from.relation)
                {
                    std::mem::swap(subquery, items);
                    *items = outer;
                }
            }
            Expr::Function(function) if is_called(function, GATHERING) => count_arguments(function),
            _ => {}
        }
        self.bound(expr);
        Continue(())
    }
}
