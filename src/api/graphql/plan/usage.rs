//! Tracks how much of each limit one request has used.

use serde_json::Value as Json;

use crate::api::{graphql::error::Failure, limits};

#[derive(Default)]
pub struct LimitUsage {
    value_bytes: usize,
    conditions: usize,
    rows: u64,
}

impl LimitUsage {
    /// Counts a filter's value against the limit, and returns it.
    pub fn count_value(&mut self, value: Json) -> Result<Json, Failure> {
        let length = |value: &Json| value.as_str().map_or(8, str::len);
        self.value_bytes += value.as_array().map_or(length(&value), |items| items.iter().map(length).sum());
        if self.value_bytes > 8 * limits::BODY_BYTES {
            return Err(Failure::over_limit("the size of all filters' values", 8 * limits::BODY_BYTES));
        }
        Ok(value)
    }

    pub fn count_condition(&mut self) -> Result<(), Failure> {
        self.conditions += 1;
        if self.conditions > limits::CONDITIONS {
            Err(Failure::over_limit("filter conditions", limits::CONDITIONS))
        } else {
            Ok(())
        }
    }

    pub fn count_rows(&mut self, rows: u64) {
        self.rows = self.rows.saturating_add(rows);
    }

    /// Call this after all pages are counted, so that the error can state the full total.
    pub fn check_rows(&self) -> Result<(), Failure> {
        if self.rows > limits::PAGE_PRODUCT {
            let (most, rows, usual) = (limits::PAGE_PRODUCT, self.rows, limits::DEFAULT_PAGE);
            let limit = format!("{most}: this request comes to {rows}, where a page with no limit counts as {usual}");
            Err(Failure::over_limit("the product of nested page sizes", limit))
        } else {
            Ok(())
        }
    }
}
