//! Decides whether a client's statement only reads the public tables. Whatever is not listed here is refused.

use std::ops::ControlFlow;

use sqlparser::{
    ast::{
        AccessExpr, ArrayElemTypeDef, BinaryOperator, CteAsMaterialized, DataType, Expr, Ident, ObjectName, Query,
        Select, SetExpr, Statement, TableFactor, Visit, Visitor,
    },
    dialect::PostgreSqlDialect,
    parser::{Parser, ParserError},
};

use crate::api::{limits, schema::TABLES};

const FUNCTIONS: &str = "avg count max min sum bool_and bool_or array_agg string_agg \
    lower upper length char_length replace substring substr concat left right strpos split_part now to_timestamp date_trunc \
    coalesce nullif greatest least array row \
    json_agg json_build_array json_build_object json_object json_object_agg json_array_length row_to_json to_json \
    row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value \
    abs cbrt ceil ceiling degrees div exp floor ln log log10 mod pi pow power radians random round sign sqrt trunc \
    acos asin atan atan2 cos cot sin tan sinh cosh tanh asinh acosh atanh \
    to_char to_date date date_part date_bin age make_date make_interval make_timestamp justify_interval timezone \
    current_date current_time current_timestamp localtime localtimestamp \
    percentile_cont percentile_disc mode stddev stddev_pop stddev_samp variance var_pop var_samp corr covar_pop covar_samp \
    regr_slope regr_intercept every width_bucket grouping scale trim_scale \
    btrim ltrim rtrim initcap reverse starts_with concat_ws octet_length cardinality array_length json_typeof \
    json_extract_path_text";

/// Of the types that the parser has no name for. `regclass` and its kin would read the catalogues.
const NAMED_TYPES: &str = "order_type order_status address_type discrete_order_status flash_loan_order_source \
    flash_loan_order_type flash_loan_order_kind fill_status status_reason obstacle_kind expiry_cause \
    funding_schedule_status lifecycle_state change_kind";

/// Postgres reads these as functions, though they look like columns.
const DISGUISED: &str = "user current_user session_user system_user current_role current_catalog current_schema";

type Verdict = ControlFlow<String>;

/// What runs is the parser's own printing of the result, so comments and odd quoting never reach Postgres.
pub fn vet(sql: &str) -> Result<Query, String> {
    if sql.chars().count() > limits::SQL_CHARS {
        return Err(format!("over the limit on a statement's length, which is {} characters", limits::SQL_CHARS));
    }
    let query = parse_and_check(sql)?;
    let printed = query.to_string();
    if parse_and_check(&printed)?.to_string() != printed {
        return Err("the statement cannot be read in only one way; pass its strings as parameters".into());
    }
    Ok(query)
}

fn parse_and_check(sql: &str) -> Result<Query, String> {
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(limits::SQL_NESTING);
    let statements =
        parser.try_with_sql(sql).and_then(|mut parser| parser.parse_statements()).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => {
                format!("over the limit on a statement's nesting, which is {}", limits::SQL_NESTING)
            }
            error => error.to_string(),
        })?;
    // Never cloned: a chain of operators nests as deep as it is long, and only cloning does not grow the stack for it.
    let Ok([Statement::Query(query)]) = <[_; 1]>::try_from(statements) else {
        return Err("only one statement is allowed, and it must be a SELECT".into());
    };
    query.visit(&mut Vetting::default()).break_value().map_or(Ok(*query), Err)
}

fn require(holds: bool, what: impl FnOnce() -> String) -> Verdict {
    if holds { Verdict::Continue(()) } else { Verdict::Break(format!("{:.100} is not allowed", what())) }
}

pub fn folded(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

pub fn unqualified(name: &ObjectName) -> Option<String> {
    if let [only] = &name.0[..] { only.as_ident().map(folded) } else { None }
}

pub fn is_among(list: &str, name: Option<String>) -> bool {
    name.is_some_and(|name| list.split(' ').any(|listed| listed == name))
}

/// The common table expressions of one query. Each comes into scope once its own body is over.
struct Scope {
    names: Vec<String>,
    visible: usize,
}

#[derive(Default)]
struct Vetting {
    scopes: Vec<Scope>,
}

impl Visitor for Vetting {
    type Break = String;

    fn pre_visit_statement(&mut self, _: &Statement) -> Verdict {
        require(false, || "a statement inside a query".into())
    }

    fn pre_visit_query(&mut self, query: &Query) -> Verdict {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        require(query.locks.is_empty(), || "a locking clause".into())?;
        require(query.with.as_ref().is_none_or(|with| !with.recursive), || "WITH RECURSIVE".into())?;
        require(tables.clone().all(|table| table.materialized != Some(CteAsMaterialized::Materialized)), || {
            "AS MATERIALIZED".into()
        })?;
        let mut bodies = vec![&*query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&**left, &**right]),
                body => require(matches!(body, SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_)), || {
                    body.to_string()
                })?,
            }
        }
        self.scopes.push(Scope { names: tables.map(|table| folded(&table.alias.name)).collect(), visible: 0 });
        Verdict::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> Verdict {
        self.scopes.pop();
        // A query's WITH is visited first, so its first subqueries are the bodies of those tables.
        if let Some(outer) = self.scopes.last_mut() {
            outer.visible += 1;
        }
        Verdict::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> Verdict {
        require(select.into.is_none(), || "SELECT INTO".into())?;
        require(select.lateral_views.is_empty() && select.optimizer_hints.is_empty(), || "this clause".into())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Verdict {
        let plain = matches!(
            factor,
            TableFactor::Table { args: None, sample: None, .. }
                | TableFactor::Derived { .. }
                | TableFactor::NestedJoin { .. }
        );
        require(plain, || format!("{factor} in FROM"))
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> Verdict {
        let known = unqualified(relation).is_some_and(|name| {
            let in_scope =
                self.scopes.iter().flat_map(|scope| scope.names.iter().take(scope.visible)).any(|table| *table == name);
            in_scope && name != "only" || TABLES.iter().any(|table| table.sql == name)
        });
        require(known, || format!("the table {relation}"))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Verdict {
        use Expr::*;
        let allowed = match expr {
            Function(function) => {
                return require(is_among(FUNCTIONS, unqualified(&function.name)), || {
                    format!("the function {}", function.name)
                });
            }
            Identifier(name) => name.quote_style.is_some() || !is_among(DISGUISED, Some(folded(name))),
            // `t.f` calls the function f on the row, if there is no such column.
            CompoundIdentifier(parts) => matches!(&parts[..], [_, column] if !folded(column).starts_with("pg_")),
            // `(x).f` would call the function f.
            CompoundFieldAccess { access_chain, .. } => {
                access_chain.iter().all(|access| matches!(access, AccessExpr::Subscript(_)))
            }
            Cast { data_type, .. } => is_plain_type(data_type),
            TypedString(typed) => is_plain_type(&typed.data_type),
            BinaryOp { op, .. } | AnyOp { compare_op: op, .. } | AllOp { compare_op: op, .. } => {
                !matches!(op, BinaryOperator::PGCustomBinaryOperator(_) | BinaryOperator::Custom(_))
            }
            IsFalse(_) | IsNotFalse(_) | IsTrue(_) | IsNotTrue(_) | IsNull(_) | IsNotNull(_) | IsUnknown(_)
            | IsNotUnknown(_) => true,
            IsDistinctFrom(..) | IsNotDistinctFrom(..) | In { .. } | Between { .. } | Exists { .. } => true,
            Like { .. }
            | ILike { .. }
            | SimilarTo { .. }
            | UnaryOp { .. }
            | AtTimeZone { .. }
            | Collate { .. }
            | Case { .. } => true,
            Extract { .. } | Ceil { .. } | Floor { .. } | Position { .. } | Substring { .. } | Trim { .. } => true,
            Nested(_) | Value(_) | Subquery(_) | Tuple(_) | Array(_) | Interval(_) | GroupingSets(_) | Cube(_)
            | Rollup(_) => true,
            _ => false,
        };
        require(allowed, || expr.to_string())
    }
}

fn is_plain_type(kind: &DataType) -> bool {
    match kind {
        // A cast to `char(n)` or `bit(n)` pads its value to any length.
        _ if kind.to_string().split(|c: char| !c.is_ascii_digit()).any(|length| length.len() > 3) => false,
        DataType::Custom(name, _) => is_among(NAMED_TYPES, unqualified(name)),
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => is_plain_type(item),
        DataType::Array(_) | DataType::Regclass | DataType::Table(_) => false,
        _ => true,
    }
}
