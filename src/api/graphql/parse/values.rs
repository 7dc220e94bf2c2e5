//! Reads a client's value as one of a column's.

use alloy::primitives::U512;
use async_graphql::Value;
use serde_json::Value as Json;

use crate::api::{
    graphql::error::Failure,
    schema::{Column, Kind},
};

/// Normalises a decimal or `0x` hex integer, which may be negative, to decimal.
pub fn big_integer(text: &str) -> Option<String> {
    let (sign, digits) = text.trim().strip_prefix('-').map_or(("", text.trim()), |digits| ("-", digits));
    let (digits, radix) = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).map_or((digits, 10), |hex| (hex, 16));
    let plain = !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix));
    Some(format!("{sign}{}", U512::from_str_radix(digits, radix.into()).ok().filter(|_| plain)?))
}

/// JSON has one kind of number, so `1.0` is an integer too.
pub fn integer(value: &Value) -> Option<i64> {
    let Value::Number(number) = value else { return None };
    number.as_i64().or_else(|| {
        number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15).map(|float| float as i64)
    })
}

/// `value` as a parameter to compare `column` with.
pub fn parameter(column: &Column, value: &Value) -> Result<Json, Failure> {
    let label = |label: &str| match column.kind {
        Kind::Enum(enumeration) => {
            (enumeration.labels)().iter().any(|(known, _)| *known == label).then(|| label.into())
        }
        _ => None,
    };
    let parameter = match (column.kind, value) {
        (_, Value::Null) => Some(Json::Null),
        (_, Value::String(text)) if text.contains('\0') => {
            return Err(Failure::invalid("a value holds a NUL character"));
        }
        (Kind::Text, Value::String(text)) => Some(text.as_str().into()),
        (Kind::Uid, Value::String(text)) => Some(text.to_lowercase().into()),
        (Kind::Hex, Value::String(text)) => Some(match text.to_lowercase().strip_prefix("0x") {
            Some(digits) if digits.len() % 2 == 1 => format!("0x0{digits}").into(),
            _ => text.to_lowercase().into(),
        }),
        (Kind::BigInt | Kind::Amount, Value::String(text)) => big_integer(text).map(Json::from),
        (Kind::Int | Kind::BigInt, number) => integer(number).map(Json::from),
        (Kind::Boolean, Value::Boolean(flag)) => Some((*flag).into()),
        (_, Value::Enum(name)) => label(name),
        (_, Value::String(text)) => label(text),
        _ => None,
    };
    parameter.ok_or_else(|| {
        Failure::invalid(format!("{:.80} is not a valid value for \"{}\"", value.to_string(), column.field))
    })
}
