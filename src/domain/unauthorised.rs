//! The periods in which a generator was not authorised, which also cut its parts short.

use serde::{Deserialize, Serialize};

use super::ids::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnauthorisedCause {
    Removed,
    CreatedAgain,
    RootReplaced,
    /// The generator continued under another start time.
    Restarted,
}

/// A time without authorisation. If no event marks its beginning, we only know that it began between `after` and `by`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnauthorisedPeriod {
    pub cause: UnauthorisedCause,
    /// The generator counts as authorised up to and including this time.
    pub after: Timestamp,
    /// The generator was no longer authorised at this time.
    pub by: Timestamp,
    /// When the generator was authorised again, if it was.
    pub until: Option<Timestamp>,
}

impl UnauthorisedPeriod {
    /// Whether a window that closes at `valid_to` closes within this period.
    pub fn cuts(&self, valid_to: Timestamp) -> bool {
        valid_to > self.after && self.until.is_none_or(|until| valid_to < until)
    }
}
