//! Small helpers for reading and changing a parsed statement.

use std::ops::ControlFlow::Continue;

use sqlparser::{
    ast::{
        Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, Query, Value,
        visit_expressions_mut,
    },
    dialect::PostgreSqlDialect,
    parser::Parser,
};

/// Postgres cuts a longer name to this length.
const NAME_BYTES: usize = 63;

/// The name that Postgres takes `ident` for.
pub fn name_of(ident: &Ident) -> String {
    let name = &ident.value[..ident.value.floor_char_boundary(NAME_BYTES)];
    if ident.quote_style.is_some() { name.into() } else { name.to_ascii_lowercase() }
}

/// Quotes `ident` and gives its name. Unquoted, Postgres would read a name such as `user` as a function.
pub fn quote(ident: &mut Ident) -> String {
    *ident = quoted(&name_of(ident));
    ident.value.clone()
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn unqualified(name: &ObjectName) -> Option<String> {
    if let [only] = &name.0[..] { only.as_ident().map(name_of) } else { None }
}

/// Whether `name` is in `list`, whose names are separated by spaces.
pub fn is_among(list: &str, name: &ObjectName) -> bool {
    unqualified(name).is_some_and(|name| list.split(' ').any(|listed| listed == name))
}

pub fn is_call_of(expr: &Expr, names: &str) -> bool {
    matches!(expr, Expr::Function(function) if is_among(names, &function.name))
}

pub fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let mut found = Vec::new();
    for FunctionArg::Unnamed(arg) | FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. } in
        &mut list.args
    {
        if let FunctionArgExpr::Expr(expr) = arg {
            found.push(expr);
        }
    }
    found
}

pub fn without_brackets(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The index of a parameter such as `$1`, from 0.
pub fn parameter_index(value: &Value) -> Option<usize> {
    let Value::Placeholder(name) = value else { return None };
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

pub fn string_mut(value: &mut Value) -> Option<&mut String> {
    match value {
        Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Some(text),
        Value::DollarQuotedString(string) => Some(&mut string.value),
        _ => None,
    }
}

fn parser(sql: &str) -> Parser<'static> {
    Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).expect("our own SQL is valid")
}

pub fn own_expr(sql: &str) -> Expr {
    parser(sql).parse_expr().expect("our own SQL is valid")
}

pub fn own_query(sql: &str) -> Box<Query> {
    parser(sql).parse_query().expect("our own SQL is valid")
}

/// Replaces `expr` by `template`, in which the word `it` stands for `expr`.
pub fn wrap(expr: &mut Expr, template: &str) {
    let mut wrapped = own_expr(template);
    let _ = visit_expressions_mut(&mut wrapped, |place| {
        if matches!(place, Expr::Identifier(ident) if ident.value == "it") {
            std::mem::swap(place, expr);
        }
        Continue::<()>(())
    });
    *expr = wrapped;
}
