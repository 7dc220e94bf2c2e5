//! What streams and handlers report. The writer stores these and derives everything else.

use alloy::primitives::Address;

use super::{
    chain::{
        blocks::{Block, BlockRange, Source},
        events::{FlashLoan, Invalidation, Mapping, Trade},
    },
    generator::facts::{Authorisation, Creation, Poll, RootSet},
    ids::EventId,
    obstacles::{
        funding::{FundingEvent, FundingSchedule},
        obstacle::Observation,
    },
    orderbook::{
        answers::{Answer, Enrichment, SignedOrder},
        owner_history::OwnerRead,
    },
    token::TokenRead,
};

macro_rules! facts {
    ($($(#[$doc:meta])* $field:ident: $kind:ty,)*) => {
        #[derive(Clone, Debug, Default)]
        pub struct Facts {
            $($(#[$doc])* pub $field: Vec<$kind>,)*
        }

        impl Facts {
            pub fn append(&mut self, mut other: Self) {
                $(self.$field.append(&mut other.$field);)*
            }

            pub fn count(&self) -> usize {
                0 $(+ self.$field.len())*
            }
        }
    };
}

facts! {
    heads: Head,
    /// Blocks that hold facts. Their hashes are kept for good.
    blocks: Block,
    covered: Covered,
    rechecks: Recheck,
    creations: Creation,
    roots: RootSet,
    mappings: Mapping,
    flash_loans: FlashLoan,
    trades: Trade,
    invalidations: Invalidation,
    /// Blocks whose trades came without a timestamp.
    trade_times: Block,
    owner_scans: OwnerScan,
    authorisations: Authorisation,
    polls: Poll,
    signed_orders: SignedOrder,
    answers: Answer,
    owner_reads: OwnerRead,
    /// Generators whose owner's whole history has been attached.
    backfilled: EventId,
    enrichments: Enrichment,
    registrations: FundingSchedule,
    funding_events: FundingEvent,
    /// The blocks of the registrations and the funding events. A block's time may be zero.
    funding_blocks: Block,
    observations: Observation,
    token_reads: TokenRead,
}

impl Facts {
    /// The size of the only facts that can be large: generators' input and their proofs.
    pub fn input_bytes(&self) -> usize {
        self.creations.iter().map(|creation| creation.static_input.len() + 32 * creation.proof.len()).sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub block: Block,
    /// Whether the blocks before this one were missed, as after downtime. They then count as history.
    pub after_gap: bool,
}

#[derive(Clone, Debug)]
pub struct Covered {
    pub source: Source,
    pub range: BlockRange,
    /// Set if the logs were filtered by owner. The range then counts as covered only if no relevant owner was left out.
    pub owners: Option<Vec<Address>>,
}

/// The trades of these generators' owners have been fetched.
#[derive(Clone, Debug)]
pub struct OwnerScan {
    pub generators: Vec<EventId>,
    pub range: BlockRange,
}

/// A change to the sets of blocks that must be read a second time.
#[derive(Clone, Copy, Debug)]
pub enum Recheck {
    /// The blocks were read before they were final.
    Unverified(BlockRange),
    /// The blocks were read from a node that may not have had them yet.
    Doubtful(BlockRange),
    Rechecked(BlockRange),
    Verified(BlockRange),
}
