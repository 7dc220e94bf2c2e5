//! How large a statement becomes once its views, CTEs and subqueries are written out, as Postgres's planner does.
//!
//! For example, in `select x + x from (select a + b as x from t) s` the planner puts `a + b` in place of each `x`.
//! Each further level can multiply the size again, so a short statement can take gigabytes to plan.

use std::{
    iter::Sum,
    ops::{Add, AddAssign},
};

use crate::api::limits;

/// The size of a statement or a part of one. The counts saturate, since they can grow exponentially.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// Operators, calls, columns and constants. A long constant counts as several.
    pub terms: u64,
    /// Tables that are read, and subqueries that read none.
    pub tables: u64,
    /// Uses of `UNION`, `INTERSECT` and `EXCEPT`.
    pub set_operations: u64,
    /// Sorts, hash tables and other steps that can each fill `work_mem`.
    pub buffers: u64,
    /// Terms that can each hold a copy of a value that the statement has built.
    pub copies: u64,
    /// Terms that can each hold a copy of a long stored value, such as `static_input`.
    pub long_values: u64,
}

impl Cost {
    pub fn terms(terms: u64) -> Self {
        Self { terms, ..Self::default() }
    }

    /// Joining a table can take a sort of each side.
    pub fn tables(tables: u64) -> Self {
        Self { tables, buffers: 2 * tables, ..Self::default() }
    }

    pub fn buffers(buffers: u64) -> Self {
        Self { buffers, ..Self::default() }
    }

    pub fn times(self, factor: u64) -> Self {
        self.combine(self, |count, _| count.saturating_mul(factor))
    }

    fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            terms: with(self.terms, other.terms),
            tables: with(self.tables, other.tables),
            set_operations: with(self.set_operations, other.set_operations),
            buffers: with(self.buffers, other.buffers),
            copies: with(self.copies, other.copies),
            long_values: with(self.long_values, other.long_values),
        }
    }

    pub fn require_within_limits(self) -> Result<(), String> {
        let over = |limit, unit| {
            Err(format!("over the limit on a statement with its views and CTEs written out, which is {limit} {unit}"))
        };
        if self.tables > limits::SQL_TABLES {
            return over(limits::SQL_TABLES, "tables");
        }
        if self.terms > limits::SQL_TERMS {
            return over(limits::SQL_TERMS, "terms");
        }
        if self.long_values > limits::SQL_LONG_VALUES {
            return over(limits::SQL_LONG_VALUES, "terms on static_input and decoded_params");
        }
        Ok(())
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}
