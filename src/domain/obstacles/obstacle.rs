//! An obstacle is a period in which one thing kept one active generator from trading.

use std::collections::BTreeMap;

use alloy::primitives::{Address, U256};

use super::flaw::Flaw;
use crate::domain::{
    chain::blocks::Block,
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
    posting::reaction::refusal_advice,
};

/// The details of an obstacle, which can change while it lasts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Particulars {
    /// The token that `needed` and `available` count.
    pub sell_token: Option<Address>,
    pub needed: Option<Amount>,
    pub available: Option<Amount>,
    pub detail: Option<String>,
}

impl Particulars {
    pub fn short(token: Address, needed: U256, available: U256) -> Self {
        Self { sell_token: Some(token), needed: Some(Amount(needed)), available: Some(Amount(available)), detail: None }
    }

    pub fn flawed(flaw: Flaw) -> Self {
        Self { detail: Some(flaw.detail().into()), ..Self::default() }
    }

    pub fn blaming(address: Address) -> Self {
        Self { detail: (!address.is_zero()).then(|| format!("{address:#x}")), ..Self::default() }
    }
}

pub type ObstacleKey = (EventId, ObstacleKind, BlockNumber);

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub generator_id: EventId,
    pub kind: ObstacleKind,
    pub since_block: BlockNumber,
    pub since_timestamp: Timestamp,
    /// True if no check came shortly before the one that found the obstacle, so that it may have begun earlier.
    pub since_is_estimate: bool,
    /// For a closed obstacle, the time of the last check that still found it, if that is known.
    pub last_seen_at: Option<Timestamp>,
    pub until_block: Option<BlockNumber>,
    pub until_timestamp: Option<Timestamp>,
    pub particulars: Particulars,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

impl Obstacle {
    /// The obstacle that `seen` is the first to find.
    pub fn opened(seen: &Observation, kind: ObstacleKind, particulars: Particulars) -> Self {
        Self {
            generator_id: seen.event_id.clone(),
            kind,
            since_block: seen.block.number,
            since_timestamp: seen.block.timestamp,
            since_is_estimate: seen.follows_a_gap,
            last_seen_at: None,
            until_block: None,
            until_timestamp: None,
            particulars,
            updated_at_block: BlockNumber(0),
            revision: 0,
        }
    }

    /// Closes the obstacle at `at`. `previous` is the check before that, or `None` if the obstacle ends with its
    /// generator.
    pub fn close(&mut self, at: Block, previous: Option<Block>) {
        (self.until_block, self.until_timestamp) = (Some(at.number), Some(at.timestamp));
        self.last_seen_at = previous.map(|check| check.timestamp.max(self.since_timestamp));
    }

    /// Reopens the obstacle, after a reorg has removed the block in which it closed.
    pub fn reopen(&mut self) {
        (self.until_block, self.until_timestamp, self.last_seen_at) = (None, None, None);
    }

    pub fn advice(&self) -> &'static str {
        let detail = self.particulars.detail.as_deref();
        let specific = match self.kind {
            ObstacleKind::Refused => detail.and_then(refusal_advice),
            _ => detail.and_then(Flaw::from_detail).map(Flaw::advice),
        };
        specific.unwrap_or(self.kind.advice())
    }

    pub fn key(&self) -> ObstacleKey {
        (self.generator_id.clone(), self.kind, self.since_block)
    }

    pub fn is_open(&self) -> bool {
        self.until_block.is_none()
    }

    /// The newest block that the obstacle depends on.
    pub fn last_block(&self) -> BlockNumber {
        self.until_block.unwrap_or(self.since_block)
    }
}

/// For each kind that could be judged, its particulars if it holds. A kind that is missing is neither opened nor
/// closed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings(pub BTreeMap<ObstacleKind, Option<Particulars>>);

impl Findings {
    pub fn set(&mut self, kind: ObstacleKind, particulars: Option<Particulars>) {
        self.0.insert(kind, particulars);
    }

    pub fn rule_out(&mut self, kinds: &[ObstacleKind]) {
        self.0.extend(kinds.iter().map(|kind| (*kind, None)));
    }

    pub fn holding(&self) -> impl Iterator<Item = ObstacleKind> {
        self.0.iter().filter(|(_, found)| found.is_some()).map(|(kind, _)| *kind)
    }

    pub fn any_holds(&self) -> bool {
        self.holding().next().is_some()
    }

    /// Counts the owner's kinds and `not_posted`. The other kinds need no call, so they cannot fail to be judged.
    pub fn judges_all_but(&self, left_out: Option<ObstacleKind>) -> bool {
        let mut kinds =
            ObstacleKind::ALL.iter().filter(|kind| kind.is_the_owners() || **kind == ObstacleKind::NotPosted);
        kinds.all(|kind| Some(*kind) == left_out || self.0.contains_key(kind))
    }

    pub fn differ_from(&self, open: &[Obstacle]) -> bool {
        let stored = |kind| open.iter().find(|obstacle| obstacle.kind == kind).map(|obstacle| &obstacle.particulars);
        self.0.iter().any(|(kind, found)| found.as_ref() != stored(*kind))
    }
}

/// What a check of a generator found at one block.
#[derive(Clone, Debug)]
pub struct Observation {
    pub event_id: EventId,
    pub block: Block,
    /// The last conclusive check before this one.
    pub previous: Option<Block>,
    /// True if neither a conclusive check nor the generator's creation came shortly before this check.
    pub follows_a_gap: bool,
    pub findings: Findings,
    /// From this block to `block`, conclusive checks followed one another closely.
    pub watched_since: Option<Block>,
    /// An order to ask the orderbook about, because its last response is too old to rely on.
    pub ask_about: Option<OrderUid>,
    /// Whether the generator's checks keep failing or cannot see its funds, so that it may have an unseen obstacle.
    pub is_unchecked: bool,
    /// Whether the stored obstacles, with these findings, are certainly all that stands in the generator's way.
    pub obstacles_are_known: bool,
}

/// When a generator's other obstacles ended. Both are 0 if it is not known to have had any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ObstacleEnds {
    /// The end of the owner's last obstacle of any kind.
    pub any_at: Timestamp,
    /// The end of the last lack of balance or allowance.
    pub funds_at: Timestamp,
}
