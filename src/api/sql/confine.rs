//! Rewrites a statement so that Postgres stops before it has built or gathered too much.
//!
//! Postgres lets a value grow to a gigabyte, and checks its time limit only between operations. So every expression
//! that can enlarge a value, or is slow on a large one, is wrapped in a function from `schema/size_limits.sql`. Each
//! such call also lets Postgres check the time limit.

use std::ops::ControlFlow;

use sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, DataType, DuplicateTreatment, Expr, Function, FunctionArg,
    FunctionArgumentClause, FunctionArguments, Ident, InTarget, LimitClause, Offset, OffsetRows, Query, SetExpr,
    TableFactor, Value, visit_expressions,
};

use super::{
    coerce::JSON_FUNCTIONS,
    cost::Cost,
    expression::Place,
    scope::{Scope, ValueInfo, find},
    syntax::{arguments, is_among, is_call_of, own_expr, own_query, wrap},
};
use crate::api::limits;

const GATHERING: &str = "array_agg string_agg json_agg json_object_agg";
/// Functions whose time and memory are proportional to their operands, so they may be given large ones.
const LINEAR: &str = "left right substr lower upper reverse length char_length octet_length concat concat_ws \
    coalesce nullif greatest least min max count array row array_length cardinality json_array_length json_typeof \
    lag lead first_value last_value nth_value";
/// The memory that all copies of a statement's built values may take together.
const ALL_COPIES_BYTES: u64 = 64 << 20;
/// The memory that all of a statement's sorts and hash tables may take together before they spill to disk.
const ALL_BUFFERS_KIB: u64 = 64 << 10;

/// How an expression can make a value that is much larger than its operands.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    Json,
    /// Text or an array.
    Text,
    /// A number, which can reach 131,072 digits.
    Digits,
}

impl Growth {
    pub fn of(expr: &Expr, operands: &[ValueInfo]) -> Option<Self> {
        use BinaryOperator::*;
        let is_literal = |expr: &Expr| matches!(expr, Expr::Value(it) if matches!(it.value, Value::Number(..)));
        // `kind` alone does not prove a plain column, since a union or `coalesce` takes the kind of its first.
        let is_column = |info: &ValueInfo| info.kind.is_some() && info.cost.terms <= 4;
        match expr {
            Expr::BinaryOp { op: StringConcat, .. } => Some(Self::Text),
            Expr::BinaryOp { op: PGExp, .. } => Some(Self::Digits),
            Expr::BinaryOp { op: Multiply, left, right } => {
                let is_small = is_literal(left) && is_literal(right) || operands.iter().all(is_column);
                (!is_small).then_some(Self::Digits)
            }
            // Dividing by a small fraction multiplies.
            Expr::BinaryOp { op: Divide, .. } => (!operands.last().is_some_and(is_column)).then_some(Self::Digits),
            Expr::Cast { data_type, expr, .. } if !matches!(**expr, Expr::Value(_)) => match item_type(data_type) {
                DataType::Numeric(_) | DataType::Decimal(_) | DataType::Dec(_) => Some(Self::Digits),
                DataType::Bytea | DataType::JSONB => Some(Self::Text),
                _ => None,
            },
            Expr::Array(array) if array.named && array.elem.iter().any(|item| !matches!(item, Expr::Value(_))) => {
                Some(Self::Text)
            }
            _ if is_call_of(expr, JSON_FUNCTIONS) || is_call_of(expr, "json_object") => Some(Self::Json),
            _ if is_call_of(expr, "concat concat_ws replace to_char array array_agg string_agg") => Some(Self::Text),
            _ if is_call_of(expr, "pow power exp div") => Some(Self::Digits),
            _ => None,
        }
    }
}

fn item_type(kind: &DataType) -> &DataType {
    if let DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) = kind { item_type(item) } else { kind }
}

/// Whether `expr` can take quadratic time, or many times its operands' memory.
pub fn is_costly(expr: &Expr) -> bool {
    use BinaryOperator::*;
    match expr {
        Expr::Function(_) => ![LINEAR, GATHERING, JSON_FUNCTIONS].iter().any(|names| is_call_of(expr, names)),
        Expr::BinaryOp { op, .. } => {
            !matches!(op, And | Or | Eq | NotEq | Lt | Gt | LtEq | GtEq | StringConcat | Arrow | LongArrow)
        }
        Expr::AnyOp { compare_op, .. } | Expr::AllOp { compare_op, .. } => !matches!(compare_op, Eq | NotEq),
        Expr::Cast { data_type, expr, .. } => {
            let is_parameter = matches!(**expr, Expr::Value(_));
            !is_parameter && matches!(data_type, DataType::Array(_) | DataType::JSONB)
        }
        Expr::Substring { shorthand, .. } => !shorthand,
        Expr::Like { .. } | Expr::ILike { .. } | Expr::SimilarTo { .. } | Expr::Position { .. } | Expr::Trim { .. } => {
            true
        }
        _ => false,
    }
}

/// Whether `expr` gives a truth value or a short number, whatever its operands are.
pub fn is_always_small(expr: &Expr) -> bool {
    use BinaryOperator::*;
    match expr {
        Expr::BinaryOp { op, .. } => matches!(op, And | Or | Eq | NotEq | Lt | Gt | LtEq | GtEq),
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::In { .. } | Expr::Exists { .. } | Expr::Between { .. } => true,
        Expr::AnyOp { .. } | Expr::AllOp { .. } | Expr::Like { .. } | Expr::ILike { .. } => true,
        _ => is_call_of(expr, "count length char_length octet_length cardinality array_length json_array_length"),
    }
}

/// The limits for one statement. The more copies of a value it can hold at once, the smaller each must be.
#[derive(Clone, Copy)]
pub struct SizeLimits {
    json_bytes: u64,
}

impl SizeLimits {
    pub fn for_statement(cost: Cost) -> Self {
        Self { json_bytes: (ALL_COPIES_BYTES / cost.copies.max(1)).min(limits::SQL_VALUE_BYTES) }
    }

    fn bytes(self, growth: Growth) -> u64 {
        match growth {
            Growth::Json => self.json_bytes,
            // JSON escapes a control character as six characters, so text gets a lower limit.
            Growth::Text => self.json_bytes / 4,
            Growth::Digits => limits::SQL_DIGITS,
        }
    }

    /// Wraps `expr` in the checks that it needs.
    pub fn check(self, expr: &mut Expr, growth: Option<Growth>, is_large_operand: bool) {
        if let Some(growth) = growth {
            let most = self.bytes(growth);
            if let Expr::Function(function) = expr {
                check_while_building(function, most);
            }
            wrap(expr, &format!("bounded(it, {most})"));
        }
        if is_large_operand {
            wrap(expr, &format!("bounded(it, {})", limits::SQL_OPERAND_BYTES));
        }
    }
}

/// Adds checks inside functions that can build a gigabyte in one call, where checking the result would be too late.
fn check_while_building(function: &mut Function, most: u64) {
    if is_among("replace", &function.name) {
        function.name = Ident::new("bounded_replace").into();
        if let FunctionArguments::List(list) = &mut function.args {
            list.args.push(FunctionArg::Unnamed(own_expr(&most.to_string()).into()));
        }
    } else if let FunctionArguments::Subquery(items) = &mut function.args {
        let template =
            format!("select gathered(counted_bytes(), v, {}) from (select) as items(v)", limits::SQL_GATHERED_BYTES);
        wrap_query(items, &template);
    } else if is_among(GATHERING, &function.name) {
        arguments(function).into_iter().for_each(count_as_gathered);
        let FunctionArguments::List(list) = &mut function.args else { return };
        // With DISTINCT, Postgres requires each sort key to equal an argument, so wrap the keys in the same way.
        if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) {
            for clause in &mut list.clauses {
                if let FunctionArgumentClause::OrderBy(keys) = clause {
                    keys.iter_mut().for_each(|key| count_as_gathered(&mut key.expr));
                }
            }
        }
    } else if is_among("concat_ws", &function.name) {
        // The separator is repeated between all the other arguments.
        let mut arguments = arguments(function);
        let most = most / arguments.len().max(1) as u64;
        arguments.iter_mut().take(1).for_each(|separator| wrap(separator, &format!("bounded((it)::text, {most})")));
    }
}

fn count_as_gathered(expr: &mut Expr) {
    // A string literal or a parameter has no type until something gives it one.
    let is_untyped = matches!(expr, Expr::Value(it) if !matches!(it.value, Value::Number(..) | Value::Boolean(_)));
    let cast = if is_untyped { "::text" } else { "" };
    wrap(expr, &format!("gathered(counted_bytes(), it{cast}, {})", limits::SQL_GATHERED_BYTES));
}

/// Replaces `query` by `template`, whose one item in `FROM` becomes `query`.
fn wrap_query(query: &mut Box<Query>, template: &str) {
    let mut outer = own_query(template);
    if let SetExpr::Select(select) = &mut *outer.body
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        std::mem::swap(subquery, query);
    }
    *query = outer;
}

/// Bounds an `IN` or `EXISTS` subquery, whose rows Postgres may keep in a hash table that ignores `work_mem`. A plain
/// condition of `WHERE` is safe, because it becomes a join. Elsewhere we count the rows, or prevent the hashing.
pub fn keep_subquery_small(expr: &mut Expr, place: Place, scope: &Scope) {
    let counted = format!(
        "select * from (select) as items where count_bytes(counted_bytes() + 64 + pg_column_size(items.*), {})",
        limits::SQL_GATHERED_BYTES
    );
    match expr {
        Expr::In { expr: left, target: InTarget::Subquery(items), negated, .. } => {
            let becomes_join = place == Place::Where && !*negated && is_own_column(left, scope);
            if !becomes_join {
                wrap_query(items, &counted);
            }
        }
        Expr::AnyOp { right, .. } => {
            if let Expr::Subquery(items) = &mut **right {
                wrap_query(items, &counted);
            }
        }
        Expr::Exists { subquery, .. } => {
            let has_call = visit_expressions(subquery, |expr| match expr {
                Expr::Function(_) => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            });
            if place != Place::Where || subquery.with.is_some() || has_call.is_break() {
                wrap_query(subquery, "select from (select) as items");
                let offset = Some(Offset { value: own_expr("0"), rows: OffsetRows::None });
                subquery.limit_clause = Some(LimitClause::LimitOffset { limit: None, offset, limit_by: Vec::new() });
            }
        }
        _ => {}
    }
}

/// Whether `expr` is a column of the innermost query's own `FROM`, or a row of such columns.
fn is_own_column(expr: &Expr, scope: &Scope) -> bool {
    let Some(from) = scope.0.last() else { return false };
    match expr {
        Expr::Identifier(name) => find(&from.columns, &name.value).is_some(),
        Expr::CompoundIdentifier(names) => from.relations.iter().any(|relation| relation.name == names[0].value),
        Expr::Tuple(items) => items.iter().all(|item| is_own_column(item, scope)),
        _ => false,
    }
}

/// Begins the transaction in which a statement runs, with the planner and the executor held to our limits.
///
/// A hash join on many equal keys, and the hashing of `INTERSECT` and `EXCEPT`, ignore `work_mem`. Parallel workers
/// would each have their own. An exhaustive search for the order of many joins takes memory that grows exponentially.
pub fn begin(cost: Cost, has_intersect_or_except: bool) -> String {
    let work_mem = (ALL_BUFFERS_KIB / cost.buffers.max(1)).clamp(64, 4 << 10);
    let may_hash = !has_intersect_or_except;
    format!(
        "begin read only; set local work_mem = {work_mem}; set local hash_mem_multiplier = 1;
         set local enable_hashjoin = off; set local enable_hashagg = {may_hash};
         set local max_parallel_workers_per_gather = 0; set local geqo = on; set local geqo_threshold = 8;
         set local from_collapse_limit = 7; set local join_collapse_limit = 7"
    )
}
