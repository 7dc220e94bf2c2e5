//! Blocks, ranges of them, and which ranges are indexed.

use std::{collections::BTreeMap, fmt};

use alloy::primitives::{Address, B256};
use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

use crate::domain::ids::{BlockNumber, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub number: BlockNumber,
    pub hash: B256,
    pub timestamp: Timestamp,
}

/// A block whose hash is stored, so that a reorg can be detected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeptBlock {
    pub block: Block,
    pub holds_facts: bool,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockRange {
    pub first: BlockNumber,
    pub last: BlockNumber,
}

impl BlockRange {
    pub fn new(first: BlockNumber, last: BlockNumber) -> Option<Self> {
        (first <= last).then_some(Self { first, last })
    }

    pub fn single(block: BlockNumber) -> Self {
        Self { first: block, last: block }
    }

    /// From `first` to the highest block that can be stored.
    pub fn onwards(first: BlockNumber) -> Self {
        Self { first, last: BlockNumber(i64::MAX as u64 - 1) }
    }

    pub fn count(self) -> u64 {
        self.last.since(self.first) + 1
    }

    pub fn contains(self, block: BlockNumber) -> bool {
        self.first <= block && block <= self.last
    }

    /// The first `blocks` of the range (one at least), and the rest.
    pub fn split(self, blocks: u64) -> (Self, Option<Self>) {
        let last = self.last.min(self.first.plus(blocks.saturating_sub(1)));
        (Self { first: self.first, last }, Self::new(last.plus(1), self.last))
    }
}

impl fmt::Display for BlockRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..={}", self.first, self.last)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlockSet(RangeInclusiveSet<u64>);

impl From<Vec<BlockRange>> for BlockSet {
    fn from(ranges: Vec<BlockRange>) -> Self {
        Self(ranges.iter().map(|range| range.first.0..=range.last.0).collect())
    }
}

impl BlockSet {
    pub fn insert(&mut self, range: BlockRange) {
        self.0.insert(range.first.0..=range.last.0);
    }

    pub fn remove(&mut self, range: BlockRange) {
        self.0.remove(range.first.0..=range.last.0);
    }

    pub fn ranges(&self) -> impl Iterator<Item = BlockRange> {
        self.0.iter().map(|range| BlockRange { first: BlockNumber(*range.start()), last: BlockNumber(*range.end()) })
    }

    pub fn overlaps(&self, range: BlockRange) -> bool {
        self.0.overlaps(&(range.first.0..=range.last.0))
    }

    /// The set's highest blocks: at most `blocks` of them, in at most `ranges` ranges.
    pub fn highest(&self, mut blocks: u64, ranges: usize) -> Self {
        let mut highest = Self::default();
        for range in Vec::from_iter(self.ranges()).into_iter().rev().take(ranges) {
            let first = range.first.max(range.last.plus(1).minus(blocks));
            let Some(range) = BlockRange::new(first, range.last) else { break };
            blocks -= range.count();
            highest.insert(range);
        }
        highest
    }

    /// The range from the set's lowest block to its highest.
    pub fn hull(&self) -> Option<BlockRange> {
        BlockRange::new(self.ranges().next()?.first, self.ranges().last()?.last)
    }
}

/// Something whose logs are indexed, and whose progress is tracked on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Source {
    ComposableCow,
    ShedFactory(Address),
    AdapterFactory(Address),
    Trades,
    Poller(Address),
}

impl Source {
    /// Whether its logs are few enough to fetch unfiltered, all in one scan.
    pub fn is_registry(self) -> bool {
        matches!(self, Self::ComposableCow | Self::ShedFactory(_) | Self::Poller(_))
    }
}

impl From<Source> for String {
    fn from(source: Source) -> Self {
        match source {
            Source::ComposableCow => "composable_cow".into(),
            Source::ShedFactory(factory) => format!("shed:{factory:#x}"),
            Source::AdapterFactory(factory) => format!("adapter:{factory:#x}"),
            Source::Trades => "trades".into(),
            Source::Poller(poller) => format!("poller:{poller:#x}"),
        }
    }
}

impl TryFrom<String> for Source {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (kind, factory) = text.split_once(':').unwrap_or((&text, ""));
        match (kind, factory.parse()) {
            ("composable_cow", _) => Ok(Self::ComposableCow),
            ("trades", _) => Ok(Self::Trades),
            ("shed", Ok(factory)) => Ok(Self::ShedFactory(factory)),
            ("poller", Ok(poller)) => Ok(Self::Poller(poller)),
            ("adapter", Ok(factory)) => Ok(Self::AdapterFactory(factory)),
            _ => Err(format!("unknown log source {text}")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceCoverage {
    pub source: Source,
    pub first_block: BlockNumber,
    pub blocks: BlockSet,
}

/// The indexed blocks of each configured source. All other blocks are still to be scanned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage(pub BTreeMap<Source, SourceCoverage>);

impl Coverage {
    /// Sets the sources and their first blocks. A source that was configured before keeps its indexed blocks.
    pub fn configure(&mut self, first_blocks: &BTreeMap<Source, BlockNumber>) {
        let configured = first_blocks.iter().map(|(&source, &first_block)| {
            let blocks = self.0.remove(&source).map(|known| known.blocks).unwrap_or_default();
            (source, SourceCoverage { source, first_block, blocks })
        });
        self.0 = configured.collect();
    }

    pub fn cover(&mut self, source: Source, range: BlockRange) {
        self.0.entry(source).and_modify(|known| known.blocks.insert(range));
    }

    pub fn uncover(&mut self, source: Source, range: BlockRange) {
        self.0.entry(source).and_modify(|known| known.blocks.remove(range));
    }

    pub fn covers_any(&self, source: Source, range: BlockRange) -> bool {
        self.0.get(&source).is_some_and(|known| known.blocks.overlaps(range))
    }

    pub fn missing(&self, source: Source, up_to: BlockNumber) -> BlockSet {
        let mut missing = BlockSet::default();
        if let Some(known) = self.0.get(&source)
            && let Some(wanted) = BlockRange::new(known.first_block, up_to)
        {
            missing.insert(wanted);
            known.blocks.ranges().for_each(|range| missing.remove(range));
        }
        missing
    }

    /// The highest block, at most `limit`, with no gap of `source` at or below it.
    pub fn complete_up_to(&self, source: Source, limit: BlockNumber) -> BlockNumber {
        self.missing(source, limit).ranges().next().map_or(limit, |gap| gap.first.minus(1))
    }

    /// The lowest block from which `source` is indexed without a gap up to `head`.
    pub fn unbroken_from(&self, source: Source, head: BlockNumber) -> BlockNumber {
        self.missing(source, head).ranges().last().map_or(BlockNumber(0), |gap| gap.last.plus(1))
    }

    pub fn is_complete(&self, up_to: BlockNumber, wanted: impl Fn(Source) -> bool) -> bool {
        let mut sources = self.0.keys().filter(|source| wanted(**source));
        sources.all(|source| self.complete_up_to(*source, up_to) == up_to)
    }

    /// Whether enough is indexed to say why an order does not trade. A missing fill, funding schedule or shed would cause
    /// a false alarm, but flash loans have no bearing on it.
    pub fn is_enough_to_diagnose(&self, head: BlockNumber) -> bool {
        self.is_complete(head, |source| !matches!(source, Source::AdapterFactory(_)))
    }

    /// Blocks indexed and blocks in all. Each source counts for an equal share of every block.
    pub fn progress(&self, head: BlockNumber) -> (u64, u64) {
        let span = |known: &SourceCoverage| head.plus(1).since(known.first_block);
        let total = self.0.values().map(span).max().unwrap_or(0);
        let wanted: u128 = self.0.values().map(|known| u128::from(span(known))).sum();
        let gaps = self.0.keys().map(|source| self.missing(*source, head));
        let missing: u128 = gaps.map(|gaps| gaps.ranges().map(|gap| u128::from(gap.count())).sum::<u128>()).sum();
        let done = (u128::from(total) * (wanted - missing)).checked_div(wanted).unwrap_or(0);
        (done as u64, total)
    }
}
