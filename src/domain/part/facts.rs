//! What the chain and the orderbook have said of one order.

use serde::{Deserialize, Serialize};

use super::cause::Cause;
use crate::domain::{
    chain::{
        blocks::Block,
        events::{Invalidation, Trade},
    },
    ids::{Amount, BlockNumber, Timestamp, WallTime},
    orderbook::{
        listing::{OrderStatus, Progress},
        quote::Quote,
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PartFacts {
    pub origin: Origin,
    /// The block of the poll that found the order, while nothing else has confirmed it.
    pub found_block: Option<BlockNumber>,
    pub traded: Option<Traded>,
    /// The block of its latest trade.
    pub traded_in: Option<BlockNumber>,
    /// The block in which the owner first invalidated the order.
    pub invalidated_in: Option<BlockNumber>,
    /// The orderbook's latest response that had the order.
    pub book: Option<Progress>,
    pub book_fetched_at: Option<WallTime>,
    /// Whether that response is too old for a reorg to change it.
    pub trusted: bool,
    /// Whether that response is a cached one without [`crate::domain::orderbook::listing::Details`].
    pub lacks_details: bool,
    pub quote: Option<Quote>,
    /// Whether the orderbook has given the quote, said that there is none, or no longer has the order.
    pub quote_is_known: bool,
    /// The chain's time at the latest request to the orderbook that was answered.
    pub asked_at: Option<Timestamp>,
    /// Whether the response to that request lacked the order.
    pub missing: bool,
    /// The chain's time at the latest search of its owner's orders.
    pub searched_at: Option<Timestamp>,
    /// A block at which the order could no longer trade, and up to which all its trades were indexed.
    pub closed_block: Option<BlockNumber>,
    /// The cause that was observed before a reindex.
    pub kept_cause: Option<Cause>,
}

/// How we came to know of a part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Schedule,
    Poll,
    Orderbook,
}

/// The sums of an order's `Trade` events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traded {
    pub sold: Amount,
    pub bought: Amount,
    pub fee: Amount,
}

impl PartFacts {
    /// Replaces what is known from the settlement contract's events.
    pub fn count_events<'a>(
        &mut self,
        trades: impl Iterator<Item = &'a Trade> + Clone,
        invalidations: &[Invalidation],
    ) {
        let each = trades.clone().map(|t| Traded { sold: t.sell_amount, bought: t.buy_amount, fee: t.fee_amount });
        self.traded = each.reduce(|a, b| Traded {
            sold: a.sold.plus(b.sold),
            bought: a.bought.plus(b.bought),
            fee: a.fee.plus(b.fee),
        });
        self.traded_in = trades.map(|trade| trade.block_number).max();
        self.invalidated_in = invalidations.iter().map(|event| event.block_number).min();
    }

    /// Resets the orderbook's response to "open" after a reorg has removed an event that it rested on. Its time is
    /// moved forward, so that the older copy in the cache cannot replace it.
    pub fn invalidate_response(&mut self, now: WallTime) {
        let zero = Some(Amount::default());
        let open = Progress {
            status: OrderStatus::Open,
            executed_sell_amount: zero,
            executed_buy_amount: zero,
            executed_fee: zero,
        };
        (self.book, self.book_fetched_at) = (self.book.map(|_| open), Some(now.next()));
        (self.trusted, self.missing) = (false, false);
    }

    /// Forgets what rested on blocks above `ancestor`. The new branch's clock may be behind the lost one's, so request
    /// times are moved back too, or they could seem to be after the part closed.
    pub fn rewind_to(&mut self, ancestor: Block, now: WallTime) {
        // The orderbook may have seen an event on the lost branch that we never indexed.
        let is_cancelled = self.book.is_some_and(|book| book.status == OrderStatus::Cancelled);
        let has_unseen_event = self.book_is_ahead() || is_cancelled && self.invalidated_in.is_none();
        if has_unseen_event && !self.trusted && self.asked_at > Some(ancestor.timestamp) {
            self.invalidate_response(now);
        }
        self.closed_block = self.closed_block.filter(|block| *block <= ancestor.number);
        self.found_block = self.found_block.min(Some(ancestor.number));
        if self.closed_block.is_none() {
            let time = Some(ancestor.timestamp);
            (self.asked_at, self.searched_at) = (self.asked_at.min(time), self.searched_at.min(time));
        }
    }

    pub fn was_asked_since(&self, time: Timestamp) -> bool {
        self.asked_at.is_some_and(|asked_at| asked_at >= time)
    }

    /// Whether the orderbook's response lacks a trade that we have. Its own indexer can lag by any amount, so the age
    /// of such a response proves nothing.
    pub fn book_is_behind(&self) -> bool {
        let (Some(book), Some(traded)) = (self.book, self.traded) else { return false };
        book.status != OrderStatus::Fulfilled && book.executed_sell_amount.unwrap_or_default() < traded.sold
    }

    /// Whether the orderbook reports a trade that we have not indexed yet.
    pub fn book_is_ahead(&self) -> bool {
        let Some(book) = self.book else { return false };
        match self.traded {
            None => book.status == OrderStatus::Fulfilled || book.executed_sell_amount.is_some_and(|a| !a.is_zero()),
            Some(traded) => book.executed_buy_amount > Some(traded.bought),
        }
    }
}
