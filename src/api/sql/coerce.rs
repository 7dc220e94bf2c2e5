//! Makes constants and columns fit each other, where Postgres alone would fail or silently find nothing.
//!
//! Hex is stored in lower case, but wallets show addresses with a checksum in their capitals. Amounts are stored as
//! numbers, but the reference has them as text, and its clients use them as text.

use serde_json::Value as Json;
use sqlparser::ast::{BinaryOperator, DataType, Expr, InTarget};

use super::{
    scope::{Relation, Scope, ValueInfo},
    syntax::{arguments, is_call_of, name_of, own_expr, parameter_index, quoted, string_mut, without_brackets, wrap},
};
use crate::api::schema::Kind;

pub const JSON_FUNCTIONS: &str = "to_json row_to_json json_agg json_object_agg json_build_array json_build_object";
const TEXT_FUNCTIONS: &str = "length char_length octet_length lower upper replace left right strpos split_part \
    starts_with btrim ltrim rtrim reverse string_agg";
const ADDRESS_DIGITS: usize = 40;

/// Lowercases every address, hash or UID in a constant, including those inside a list, JSON or a pattern.
pub fn long_hex_to_lower_case(expr: &mut Expr, params: &mut [Json]) {
    change_constant(expr, params, &|text| {
        for start in Vec::from_iter(text.match_indices("0x").map(|(index, _)| index + 2)) {
            let digits = text[start..].bytes().take_while(u8::is_ascii_hexdigit).count();
            if digits >= ADDRESS_DIGITS {
                text[start..start + digits].make_ascii_lowercase();
            }
        }
    });
}

/// Adapts `expr` to its operands' columns: constants compared with hex are lowercased, and amounts used as text are
/// cast. `operands` are in source order.
pub fn for_columns(expr: &mut Expr, operands: &[ValueInfo], params: &mut [Json]) {
    let is_hex = |info: &ValueInfo| matches!(info.kind, Some(Kind::Hex | Kind::Uid));
    let is_amount = |info: &ValueInfo| matches!(info.kind, Some(Kind::Amount));
    if operands.iter().any(is_hex) {
        for operand in compared(expr) {
            change_constant(operand, params, &|text| text.make_ascii_lowercase());
        }
    }
    if operands.iter().any(is_amount) {
        let has_text = operands.iter().any(|info| matches!(info.kind, Some(Kind::Text)));
        let as_text = if has_text || compared(expr).iter().any(|operand| is_text(operand)) {
            compared(expr)
        } else {
            used_as_text(expr)
        };
        for (operand, _) in as_text.into_iter().zip(operands).filter(|(_, info)| is_amount(info)) {
            wrap(operand, "(it)::text");
        }
    }
}

/// JSON would give a row's amounts as numbers, which JavaScript rounds. So `to_json(t)` gets a row with text for them.
pub fn amounts_in_rows(expr: &mut Expr, scope: &Scope) {
    let is_json = is_call_of(expr, JSON_FUNCTIONS);
    let Expr::Function(function) = expr else { return };
    for argument in arguments(function).into_iter().filter(|_| is_json) {
        let name = match argument {
            Expr::Identifier(name) if scope.column(&name_of(name)).is_none() => name_of(name),
            Expr::CompoundIdentifier(names) if names[1].value == "*" => name_of(&names[0]),
            _ => continue,
        };
        if let Some(row) = scope.relation(&name).ok().and_then(row_with_amounts_as_text) {
            *argument = row;
        }
    }
}

/// Returns `None` if the row has no amount, or has a column without a unique name.
fn row_with_amounts_as_text(relation: &Relation) -> Option<Expr> {
    let (row, mut columns, mut names, mut has_amount) = (quoted(&relation.name), Vec::new(), Vec::new(), false);
    for column in &relation.columns {
        let name = quoted(column.name.as_ref().filter(|name| !names.contains(name))?);
        let is_amount = matches!(column.info.kind, Some(Kind::Amount));
        columns.push(format!("{row}.{name}{}", if is_amount { "::text" } else { "" }));
        names.extend(&column.name);
        has_amount |= is_amount;
    }
    let columns = columns.join(", ");
    // The condition keeps the missing side of an outer join null.
    let select = format!("(select as_text from (select {columns} where {row} is distinct from null) as as_text)");
    has_amount.then(|| own_expr(&select))
}

fn change_constant(expr: &mut Expr, params: &mut [Json], change: &dyn Fn(&mut String)) {
    let Expr::Value(constant) = expr else { return };
    match parameter_index(&constant.value) {
        Some(index) => params.get_mut(index).into_iter().for_each(|param| change_strings(param, change)),
        None => string_mut(&mut constant.value).into_iter().for_each(change),
    }
}

fn change_strings(param: &mut Json, change: &dyn Fn(&mut String)) {
    match param {
        Json::String(text) => change(text),
        Json::Array(items) => items.iter_mut().for_each(|item| change_strings(item, change)),
        Json::Object(fields) => fields.values_mut().for_each(|field| change_strings(field, change)),
        _ => {}
    }
}

fn is_text(expr: &Expr) -> bool {
    matches!(
        without_brackets(expr),
        Expr::Cast { data_type: DataType::Text | DataType::Varchar(_), .. }
            | Expr::BinaryOp { op: BinaryOperator::LongArrow | BinaryOperator::HashLongArrow, .. }
    )
}

/// The operands of a test for equality or for a pattern.
fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use BinaryOperator::{Eq, NotEq};
    let is_prefix_test = is_call_of(expr, "starts_with");
    match expr {
        Expr::BinaryOp { left, op: Eq | NotEq, right }
        | Expr::AnyOp { left, right, .. }
        | Expr::AllOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::Like { expr: left, pattern: right, .. } => vec![left, right],
        Expr::In { expr, target: InTarget::List(items), .. } => [&mut **expr].into_iter().chain(items).collect(),
        Expr::Function(function) if is_prefix_test => arguments(function),
        _ => Vec::new(),
    }
}

/// The leading operands of `expr` that must be text: either it exists only for text, or it would turn an amount into a
/// JSON number.
fn used_as_text(expr: &mut Expr) -> Vec<&mut Expr> {
    use BinaryOperator::*;
    let takes_text = is_call_of(expr, TEXT_FUNCTIONS) || is_call_of(expr, JSON_FUNCTIONS);
    match expr {
        Expr::BinaryOp { left, op: StringConcat, right } => vec![left, right],
        Expr::BinaryOp {
            left: text, op: PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch, ..
        }
        | Expr::Like { expr: text, .. }
        | Expr::ILike { expr: text, .. }
        | Expr::SimilarTo { expr: text, .. }
        | Expr::Substring { expr: text, .. }
        | Expr::Collate { expr: text, .. }
        | Expr::Trim { expr: text, trim_what: None, .. } => vec![text],
        Expr::Function(function) if takes_text => arguments(function),
        _ => Vec::new(),
    }
}
