//! The settings and the limits under which a commit runs.

use std::{collections::BTreeMap, time::Duration};

use crate::domain::{
    chain::blocks::Source,
    generator::input::Rules,
    ids::{BlockNumber, ChainId},
};

/// Bounds a commit, so that the tip never waits long for one of history.
pub const PARTS_PER_COMMIT: usize = 3_000;

/// The part of a chain's configuration that the rules depend on.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub chain: ChainId,
    pub rules: Rules,
    pub sources: &'a BTreeMap<Source, BlockNumber>,
    pub finality_blocks: u64,
    pub reorg_window: Duration,
    /// How many parts one commit may write, revisit or remove. Other records are limited in proportion.
    pub parts_per_commit: usize,
}

impl Policy<'_> {
    /// How many generators one commit takes up, beyond those that its facts name.
    pub(super) fn generators_per_commit(&self) -> usize {
        self.parts_per_commit.div_ceil(10)
    }
}
