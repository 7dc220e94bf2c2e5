//! Walks one expression from its leaves up, and works out the [`ValueInfo`] of each part from those of its operands.

use std::ops::ControlFlow::{self, Break, Continue};

use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArgOperator, FunctionArguments, Ident, InTarget, Query,
    UnaryOperator, VisitMut, VisitorMut,
};

use super::{
    coerce,
    confine::{self, Growth},
    constants,
    cost::Cost,
    resolve::Resolver,
    scope::ValueInfo,
    syntax::{is_call_of, own_query, quote, without_brackets},
    vet::not_allowed,
};
use crate::api::limits;

/// Where an expression stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// It is a column of the statement's answer.
    Answer,
    /// It is a `WHERE` clause, or one of the conditions that `AND` joins in one.
    Where,
    /// It is an operand of something that can be slow on a large value, such as `LIKE`.
    CostlyOperand,
    Other,
}

impl Resolver<'_> {
    pub fn expression(&mut self, expr: &mut Expr, place: Place) -> Result<ValueInfo, String> {
        Ok(ValueInfo::either(&self.walk(expr, place)?))
    }

    /// The cost of all the expressions in a clause.
    pub fn expressions(&mut self, clause: &mut impl VisitMut) -> Result<Cost, String> {
        Ok(ValueInfo::combining(&self.walk(clause, Place::Other)?).cost)
    }

    fn walk(&mut self, node: &mut impl VisitMut, place: Place) -> Result<Vec<ValueInfo>, String> {
        let root = Parent { place_of_operands: place, operands: Vec::new() };
        let mut walk = Walk { resolver: self, parents: vec![root], subquery: None };
        match node.visit(&mut walk) {
            Break(refusal) => Err(refusal),
            Continue(()) => Ok(walk.parents.remove(0).operands),
        }
    }
}

/// An expression whose operands are being walked.
struct Parent {
    place_of_operands: Place,
    operands: Vec<ValueInfo>,
}

struct Walk<'w, 'a> {
    resolver: &'w mut Resolver<'a>,
    parents: Vec<Parent>,
    /// The resolver walks subqueries itself, so the subquery is parked here to hide it from the visitor.
    subquery: Option<Query>,
}

impl VisitorMut for Walk<'_, '_> {
    type Break = String;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<String> {
        let output = self.resolver.query(query).map_or_else(Break, Continue)?;
        let columns = Vec::from_iter(output.columns.iter().map(|column| column.info));
        let info = ValueInfo { cost: output.cost + Cost::buffers(1), ..ValueInfo::either(&columns) };
        self.parent().operands.push(info);
        self.subquery = Some(std::mem::replace(query, *own_query("select")));
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<String> {
        *query = self.subquery.take().expect("it was put aside on entering");
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        normalise_arguments(expr).map_or_else(Break, Continue)?;
        coerce::amounts_in_rows(expr, &self.resolver.scope);
        let keeps_place = match &*expr {
            Expr::Nested(_) | Expr::BinaryOp { op: BinaryOperator::And, .. } => true,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => matches!(without_brackets(expr), Expr::Exists { .. }),
            _ => false,
        };
        let place_of_operands = match self.parent().place_of_operands {
            Place::Where if keeps_place => Place::Where,
            _ if confine::is_costly(expr) => Place::CostlyOperand,
            _ => Place::Other,
        };
        self.parents.push(Parent { place_of_operands, operands: Vec::new() });
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        let operands = self.parents.pop().expect("it was pushed on entering").operands;
        let place = self.parent().place_of_operands;
        let info = self.finish(expr, &operands, place).map_or_else(Break, Continue)?;
        self.parent().operands.push(info);
        Continue(())
    }
}

impl Walk<'_, '_> {
    fn parent(&mut self) -> &mut Parent {
        self.parents.last_mut().expect("the root is never popped")
    }

    /// Checks and rewrites `expr`, whose `operands` are done.
    fn finish(&mut self, expr: &mut Expr, operands: &[ValueInfo], place: Place) -> Result<ValueInfo, String> {
        let Resolver { scope, params, size_limits, .. } = &mut *self.resolver;
        let mut info = match expr {
            Expr::Identifier(name) => scope.bare(&quote(name))?,
            Expr::CompoundIdentifier(names) => match &mut names[..] {
                [relation, star] if *star == Ident::new("*") => scope.relation(&quote(relation))?.whole_row(),
                [relation, column] => scope.qualified(&quote(relation), &quote(column))?,
                _ => return Err(not_allowed(expr)),
            },
            Expr::Value(value) => constants::examine(&mut value.value, params)?,
            Expr::TypedString(typed) => constants::examine(&mut typed.value.value, params)?,
            Expr::Nested(_) | Expr::Subquery(_) => ValueInfo::either(operands),
            _ if is_call_of(expr, "min max coalesce") => {
                ValueInfo { kind: operands.first().and_then(|first| first.kind), ..ValueInfo::combining(operands) }
            }
            _ => ValueInfo::combining(operands),
        };
        info.cost += own_cost(expr, operands);
        info.row_depth = row_depth(expr, info.row_depth)?;

        constants::require_simple_pattern(expr, params)?;
        if place != Place::Answer {
            coerce::long_hex_to_lower_case(expr, params);
        }
        coerce::for_columns(expr, operands, params);

        let growth = Growth::of(expr, operands);
        // The size check that will wrap it adds two terms: a call and a constant.
        info.cost += Cost::terms(if growth.is_some() { 2 } else { 0 });
        info.is_built = match growth {
            Some(growth) => growth != Growth::Digits,
            None => info.is_built && !confine::is_always_small(expr),
        };
        info.cost.copies = info.cost.copies.saturating_add(info.is_built.into());
        // A value that the statement builds has a limit of its own.
        info.is_long &= growth.is_none() && !confine::is_always_small(expr);
        info.cost.long_values = info.cost.long_values.saturating_add(info.is_long.into());
        if let Some(limits) = size_limits {
            confine::keep_subquery_small(expr, place, scope);
            limits.check(expr, growth, info.is_built && place == Place::CostlyOperand);
        }
        Ok(info)
    }
}

/// What `expr` costs besides one use of each operand.
fn own_cost(expr: &Expr, operands: &[ValueInfo]) -> Cost {
    let first = operands.first().map(|operand| operand.cost).unwrap_or_default();
    let extra = match expr {
        // Postgres rewrites these as several comparisons, each with a copy of the left side.
        Expr::Between { .. } => first,
        Expr::In { target: InTarget::List(items), .. } => {
            first.times(items.iter().filter(|item| !matches!(item, Expr::Value(_))).count() as u64)
        }
        Expr::Function(function) => {
            let sorts = matches!(&function.args, FunctionArguments::List(list)
                if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
            let window = if function.over.is_some() { 2 } else { 0 };
            Cost::buffers(window + u64::from(sorts || !function.within_group.is_empty()))
        }
        _ => Cost::default(),
    };
    extra + Cost::terms(1)
}

/// Limits the nesting of rows and arrays. A row's text doubles every quote in the rows inside it, so each level can
/// double its length.
fn row_depth(expr: &Expr, of_operands: u8) -> Result<u8, String> {
    let is_row = matches!(expr, Expr::Tuple(_) | Expr::Array(_)) || is_call_of(expr, "row array array_agg");
    let depth = of_operands.saturating_add(is_row.into());
    if depth > limits::SQL_ROW_NESTING {
        return Err(format!(
            "over the limit on rows and arrays inside each other, which is {}",
            limits::SQL_ROW_NESTING
        ));
    }
    Ok(if is_call_of(expr, coerce::JSON_FUNCTIONS) { 0 } else { depth })
}

/// Turns the argument `t.*` into an expression, so that the visitor sees it, and the `days` of `days => 1` into a name,
/// so that it is not resolved as a column.
fn normalise_arguments(expr: &mut Expr) -> Result<(), String> {
    let Expr::Function(function) = expr else { return Ok(()) };
    let FunctionArguments::List(list) = &mut function.args else { return Ok(()) };
    for argument in &mut list.args {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(_) | FunctionArgExpr::Wildcard) => {}
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(relation)) => {
                let names = relation.0.iter().filter_map(|part| part.as_ident().cloned()).chain([Ident::new("*")]);
                *argument = FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::CompoundIdentifier(names.collect())));
            }
            FunctionArg::ExprNamed {
                name: Expr::Identifier(name),
                arg: arg @ FunctionArgExpr::Expr(_),
                operator: FunctionArgOperator::RightArrow,
            } => {
                let (name, arg) = (name.clone(), std::mem::replace(arg, FunctionArgExpr::Wildcard));
                *argument = FunctionArg::Named { name, arg, operator: FunctionArgOperator::RightArrow };
            }
            FunctionArg::Named { arg: FunctionArgExpr::Expr(_), .. }
            | FunctionArg::ExprNamed { arg: FunctionArgExpr::Expr(_), .. } => {}
            other => return Err(not_allowed(format!("the argument {other}"))),
        }
    }
    Ok(())
}
