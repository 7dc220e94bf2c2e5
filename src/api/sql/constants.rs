//! Checks on literals and parameters, some of which are short to write and costly to use.

use serde_json::Value as Json;
use sqlparser::ast::{Expr, Value};

use super::{
    cost::Cost,
    scope::ValueInfo,
    syntax::{parameter_index, string_mut, wrap},
    vet::is_regular_expression_match,
};
use crate::api::limits;

/// A constant counts as one more term for each this many bytes.
const BYTES_PER_TERM: usize = 32;

/// The text of a literal, or of the parameter that it stands for.
fn text_of(value: &mut Value, params: &[Json]) -> String {
    if let Some(param) = parameter_index(value).and_then(|index| params.get(index)) {
        return param.as_str().map_or_else(|| param.to_string(), str::to_owned);
    }
    string_mut(value).cloned().unwrap_or_else(|| value.to_string())
}

pub fn examine(value: &mut Value, params: &[Json]) -> Result<ValueInfo, String> {
    let text = text_of(value, params);
    // `1e100000` is eight characters here and 100,001 digits in Postgres. It may also be inside an array or JSON.
    let mut words = text.split(|c: char| !(c.is_ascii_alphanumeric() || "+-._".contains(c)));
    if let Some(number) = words.find(|word| has_long_exponent(word)) {
        return Err(format!("over the limit on a number's exponent, which is 999: {number:.40}"));
    }
    let is_built = text.len() > limits::SQL_OPERAND_BYTES;
    Ok(ValueInfo { cost: Cost::terms((text.len() / BYTES_PER_TERM) as u64), is_built, ..ValueInfo::default() })
}

fn has_long_exponent(word: &str) -> bool {
    let number = word.replace('_', "");
    let exponent = number.split_once(['e', 'E']).and_then(|(_, exponent)| exponent.parse::<i32>().ok());
    number.parse::<f64>().is_ok() && exponent.is_some_and(|exponent| exponent.unsigned_abs() > 999)
}

/// Requires a regular expression to be a short constant, because compiling one can take hundreds of megabytes.
pub fn require_simple_pattern(expr: &mut Expr, params: &[Json]) -> Result<(), String> {
    let pattern = match expr {
        Expr::BinaryOp { op, right, .. } if is_regular_expression_match(op) => right,
        Expr::SimilarTo { pattern, .. } => pattern,
        // `substring(x from y)` treats a text `y` as a pattern, so a computed `y` is cast to an integer.
        Expr::Substring { substring_from: Some(from), shorthand: false, .. } => {
            if !matches!(**from, Expr::Value(_)) {
                wrap(from, "(it)::integer");
                return Ok(());
            }
            from
        }
        _ => return Ok(()),
    };
    let Expr::Value(pattern) = &mut **pattern else {
        return Err("a regular expression must be a literal or a parameter".into());
    };
    if written_out_length(&text_of(&mut pattern.value, params)) > limits::SQL_PATTERN_CHARS {
        return Err(format!(
            "over the limit on a regular expression with its repetitions written out, which is {} characters",
            limits::SQL_PATTERN_CHARS
        ));
    }
    Ok(())
}

/// An upper bound on the pattern's length with repetitions expanded. It assumes that each `{n}` or `{m,n}` repeats the
/// whole pattern.
fn written_out_length(pattern: &str) -> usize {
    let repetitions = pattern.split('{').skip(1).map(|rest| {
        let bounds = rest.split('}').next().unwrap_or_default();
        bounds.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse::<usize>().ok()).max().unwrap_or(1)
    });
    // In expanded syntax, a comment can stand between the digits of a bound.
    let options = if pattern.contains('{') && pattern.contains("(?") { 255 } else { 1 };
    repetitions.fold(pattern.len() * options, |length, count| length.saturating_mul(count.max(1)))
}
