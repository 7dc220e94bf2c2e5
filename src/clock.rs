//! The wall's clock. It is kept out of `domain` and `store`, which are told the time.

use std::time::{Duration, SystemTime};

use crate::domain::{chain::blocks::Block, ids::WallTime};

pub fn now() -> WallTime {
    SystemTime::now().into()
}

pub fn age_of(block: Block) -> Duration {
    now().since(block.timestamp.roughly_by_the_wall())
}
