//! The values that describe a generator's outcome. `status`, `lifecycle` and `ending` derive them.

use serde::{Deserialize, Serialize};

use crate::domain::ids::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GeneratorStatus {
    #[default]
    Active,
    Cancelled,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FillStatus {
    None,
    Partial,
    Full,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LifecycleState {
    Invalid,
    Filled,
    Cancelled,
    PartiallyFilled,
    Expired,
    Blocked,
    Scheduled,
    Waiting,
    #[default]
    Trading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// The time to show. It lies within the bounds.
    pub at: Timestamp,
    /// The earliest time at which the generator can have ended.
    pub after: Timestamp,
    /// The latest time at which the generator can have ended.
    pub by: Timestamp,
}
