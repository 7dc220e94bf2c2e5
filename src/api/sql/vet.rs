//! Decides whether a client's statement keeps to the allowed grammar. Whatever is not listed here is refused.

use std::ops::ControlFlow;

use sqlparser::{
    ast::{
        AccessExpr, ArrayElemTypeDef, BinaryOperator, CteAsMaterialized, DataType, Expr, FunctionArguments,
        GroupByExpr, Ident, InTarget, OrderByExpr, OrderBySort, Query, Select, SelectFlavor, Statement, TableFactor,
        Value, ValueWithSpan, Visit, Visitor,
    },
    dialect::PostgreSqlDialect,
    parser::{Parser, ParserError},
};

use super::syntax::{is_among, parameter_index};
use crate::api::limits;

const FUNCTIONS: &str = "avg count max min sum bool_and bool_or array_agg string_agg \
    lower upper length char_length replace substr concat left right strpos split_part now to_timestamp date_trunc \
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

/// Our enums. Other types that the parser does not know, such as `regrole`, could read the catalogues.
const NAMED_TYPES: &str = "order_type order_status address_type discrete_order_status flash_loan_order_source \
    flash_loan_order_type flash_loan_order_kind fill_status status_reason obstacle_kind expiry_cause \
    funding_schedule_status lifecycle_state change_kind posting_outcome";

const COLLATIONS: &str = "C POSIX default ucs_basic";

type Verdict = ControlFlow<String>;

/// Checks the statement, and returns it as the parser prints it, so that comments and odd quoting never reach Postgres.
/// The printed form must parse back to the same statement.
pub fn vet(sql: &str) -> Result<String, String> {
    if sql.chars().count() > limits::SQL_CHARS {
        return Err(format!("over the limit on a statement's length, which is {} characters", limits::SQL_CHARS));
    }
    let printed = parse(sql)?.to_string();
    if parse(&printed)?.to_string() != printed {
        return Err("the statement cannot be read in only one way; pass its strings as parameters".into());
    }
    Ok(printed)
}

/// Parses one `SELECT`, and checks its grammar.
pub fn parse(sql: &str) -> Result<Query, String> {
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(limits::SQL_NESTING);
    let statements =
        parser.try_with_sql(sql).and_then(|mut parser| parser.parse_statements()).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => {
                format!("over the limit on a statement's nesting, which is {}", limits::SQL_NESTING)
            }
            error => error.to_string(),
        })?;
    // Move the query out instead of cloning it. A long chain of operators nests so deeply that a clone would overflow
    // the stack.
    let Ok([Statement::Query(query)]) = <[_; 1]>::try_from(statements) else {
        return Err("only one statement is allowed, and it must be a SELECT".into());
    };
    query.visit(&mut Grammar).break_value().map_or(Ok(*query), Err)
}

pub fn not_allowed(what: impl ToString) -> String {
    format!("{:.100} is not allowed", what.to_string())
}

fn require(holds: bool, what: impl FnOnce() -> String) -> Verdict {
    if holds { Verdict::Continue(()) } else { Verdict::Break(not_allowed(what())) }
}

struct Grammar;

impl Visitor for Grammar {
    type Break = String;

    fn pre_visit_statement(&mut self, _: &Statement) -> Verdict {
        require(false, || "a statement inside a query".into())
    }

    fn pre_visit_query(&mut self, query: &Query) -> Verdict {
        require(query.locks.is_empty(), || "a locking clause".into())?;
        require(query.with.as_ref().is_none_or(|with| !with.recursive), || "WITH RECURSIVE".into())?;
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            require(table.materialized != Some(CteAsMaterialized::Materialized), || "AS MATERIALIZED".into())?;
        }
        let is_postgres = query.for_clause.is_none()
            && query.settings.is_none()
            && query.format_clause.is_none()
            && query.pipe_operators.is_empty();
        require(is_postgres, || "a clause of another database's SQL".into())
    }

    fn pre_visit_select(&mut self, select: &Select) -> Verdict {
        require(select.into.is_none(), || "SELECT INTO".into())?;
        let is_postgres = select.flavor == SelectFlavor::Standard
            && matches!(&select.group_by, GroupByExpr::Expressions(_, modifiers) if modifiers.is_empty())
            && select.top.is_none()
            && select.prewhere.is_none()
            && select.qualify.is_none()
            && select.lateral_views.is_empty()
            && select.optimizer_hints.is_empty()
            && select.connect_by.is_empty()
            && select.cluster_by.is_empty()
            && select.distribute_by.is_empty()
            && select.sort_by.is_empty();
        require(is_postgres, || "a clause of another database's SQL".into())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Verdict {
        let is_plain = match factor {
            TableFactor::Table { args: None, sample: None, version: None, inheritance: None, with_hints, .. } => {
                with_hints.is_empty()
            }
            TableFactor::Derived { sample: None, .. } | TableFactor::NestedJoin { .. } => true,
            _ => false,
        };
        require(is_plain, || format!("{factor} in FROM"))
    }

    fn pre_visit_order_by_expr(&mut self, key: &OrderByExpr) -> Verdict {
        require(!matches!(key.options.sort, Some(OrderBySort::Using(_))), || "ORDER BY … USING".into())
    }

    /// The parser prints `a"b` and `a""b` alike, so two names of ours could be one name to Postgres.
    fn pre_visit_ident(&mut self, ident: &Ident) -> Verdict {
        require(!ident.value.contains(['"', '\\']), || format!("a quote or a backslash in the name {ident}"))
    }

    fn pre_visit_value(&mut self, ValueWithSpan { value, .. }: &ValueWithSpan) -> Verdict {
        let allowed = match value {
            Value::Number(..) | Value::Boolean(_) | Value::Null | Value::HexStringLiteral(_) => true,
            Value::SingleQuotedString(_) | Value::EscapedStringLiteral(_) => true,
            Value::DollarQuotedString(string) => {
                string.tag.iter().all(|tag| tag.chars().all(|letter| letter.is_ascii_alphabetic()))
            }
            _ => parameter_index(value).is_some(),
        };
        require(allowed, || value.to_string())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Verdict {
        use Expr::*;
        let allowed = match expr {
            Function(function) => {
                require(is_among(FUNCTIONS, &function.name), || format!("the function {}", function.name))?;
                matches!(function.parameters, FunctionArguments::None)
            }
            CompoundIdentifier(parts) => parts.len() == 2,
            // `(x).f` would call the function f.
            CompoundFieldAccess { access_chain, .. } => {
                access_chain.iter().all(|access| matches!(access, AccessExpr::Subscript(_)))
            }
            Cast { data_type, .. } => is_plain_type(data_type),
            TypedString(typed) => is_plain_type(&typed.data_type),
            Collate { collation, .. } => is_among(COLLATIONS, collation),
            BinaryOp { op, .. } => is_plain_operator(op) || is_regular_expression_match(op),
            AnyOp { compare_op: op, .. } | AllOp { compare_op: op, .. } => is_plain_operator(op),
            In { target, .. } => matches!(target, InTarget::List(_) | InTarget::Subquery(_)),
            SimilarTo { escape_char, .. } => escape_char.is_none(),
            IsFalse(_) | IsNotFalse(_) | IsTrue(_) | IsNotTrue(_) | IsNull(_) | IsNotNull(_) | IsUnknown(_)
            | IsNotUnknown(_) => true,
            IsDistinctFrom(..) | IsNotDistinctFrom(..) | Between { .. } | Exists { .. } | Identifier(_) => true,
            Like { .. } | ILike { .. } | UnaryOp { .. } | AtTimeZone { .. } | Case { .. } => true,
            Extract { .. } | Ceil { .. } | Floor { .. } | Position { .. } | Substring { .. } | Trim { .. } => true,
            Nested(_) | Value(_) | Subquery(_) | Tuple(_) | Array(_) | Interval(_) => true,
            GroupingSets(_) | Cube(_) | Rollup(_) => true,
            _ => false,
        };
        require(allowed, || expr.to_string())
    }
}

pub fn is_regular_expression_match(operator: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(operator, PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch)
}

/// Text search and JSON paths are left out, because each is a language with costs of its own.
fn is_plain_operator(operator: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(operator, Plus | Minus | Multiply | Divide | Modulo | PGExp | And | Or | StringConcat)
        || matches!(operator, Eq | NotEq | Gt | Lt | GtEq | LtEq | Overlaps | PGOverlap | AtArrow | ArrowAt)
        || matches!(operator, BitwiseOr | BitwiseAnd | PGBitwiseXor | PGBitwiseShiftLeft | PGBitwiseShiftRight)
        || matches!(operator, PGLikeMatch | PGILikeMatch | PGNotLikeMatch | PGNotILikeMatch | PGStartsWith)
        || matches!(operator, Arrow | LongArrow | HashArrow | HashLongArrow | HashMinus)
        || matches!(operator, Question | QuestionAnd | QuestionPipe)
}

fn is_plain_type(kind: &DataType) -> bool {
    use DataType::*;
    match kind {
        // A cast to `char(n)` or `bit(n)` pads its value to any length.
        _ if kind.to_string().split(|c: char| !c.is_ascii_digit()).any(|length| length.len() > 3) => false,
        Custom(name, modifiers) => is_among(NAMED_TYPES, name) && modifiers.is_empty(),
        // Each of an array's items would be padded or expanded, so a short text could become a huge array.
        Array(ArrayElemTypeDef::SquareBracket(item, _)) => {
            is_plain_type(item) && !matches!(**item, Char(Some(_)) | Character(Some(_)) | Bit(Some(_)))
        }
        Text | Varchar(_) | CharacterVarying(_) | Char(_) | Character(_) | Bytea | Uuid | JSON | JSONB => true,
        Numeric(_) | Decimal(_) | Dec(_) | Float(_) | Float4 | Float8 | Real | DoublePrecision => true,
        SmallInt(_) | Int(_) | Integer(_) | BigInt(_) | Int2(_) | Int4(_) | Int8(_) | Bool | Boolean => true,
        Date | Time(..) | Timestamp(..) | Interval { .. } | Bit(_) | BitVarying(_) | VarBit(_) => true,
        _ => false,
    }
}
