//! The orderbook: what was posted, and what it answers, which can be behind the chain.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::Address;

use super::{BUY_AMOUNT, Order, SELL_AMOUNT, TOKENS, World, amount, small};
use crate::domain::{
    ids::{BlockNumber, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
    order::OrderKind,
    orderbook::{
        listing::{AppCode, Details, Intent, Listing, OrderStatus, Progress, Signer},
        quote::{Quote, QuoteAnswer},
    },
};

pub const APP_CODE: &str = "Simulation";

#[derive(Default)]
pub struct Orderbook {
    pub orders: BTreeMap<OrderUid, Posted>,
    pub flash_loans: BTreeSet<OrderUid>,
    /// While this is set, the orderbook's own indexer knows of no later block.
    pub(super) stalled_at: Option<BlockNumber>,
}

pub struct Posted {
    pub order: Order,
    /// The program that its signature names.
    pub program: usize,
    pub at: u64,
}

/// A quote for [`SELL_AMOUNT`], and what follows from it for a limit of [`BUY_AMOUNT`], worked out by hand.
#[derive(Clone, Copy)]
pub struct Market {
    gross: u64,
    fee: u64,
    pub net: u64,
    pub obstacle: Option<ObstacleKind>,
}

const MARKETS: [Market; 5] = [
    Market { gross: 100, fee: 20, net: 98, obstacle: None },
    Market { gross: 20, fee: 500, net: 10, obstacle: None },
    Market { gross: 60, fee: 0, net: 60, obstacle: None },
    Market { gross: 9, fee: 50, net: 9, obstacle: Some(ObstacleKind::Price) },
    Market { gross: 20, fee: 600, net: 8, obstacle: Some(ObstacleKind::TooSmall) },
];

impl Orderbook {
    pub fn lists(&self, uid: OrderUid) -> bool {
        self.orders.contains_key(&uid)
    }

    /// What the market was when the order was posted. Some orders find no solver to quote them.
    pub fn market_for(&self, uid: OrderUid) -> Option<Market> {
        MARKETS.get(usize::from(uid.0[0] % 6)).copied().filter(|_| self.lists(uid))
    }

    pub fn flash_loan_intent(&self, uid: OrderUid) -> Option<Intent> {
        self.flash_loans.contains(&uid).then(intent)
    }
}

pub fn fee_for(sold: u64) -> u64 {
    sold / 100
}

/// The orderbook charges some orders in the token that they sell, and others in the one that they buy.
pub fn fee_token(uid: OrderUid) -> Address {
    TOKENS[uid.valid_to().0 as usize % 2]
}

fn intent() -> Intent {
    Intent { kind: OrderKind::Sell, receiver: None, sell_amount: amount(SELL_AMOUNT), buy_amount: amount(BUY_AMOUNT) }
}

impl World {
    /// The orderbook's answer. An order expires by the clock, even while the orderbook has yet to see its trades.
    pub fn listing(&self, uid: OrderUid) -> Option<Listing> {
        let (posted, settled) = (self.orderbook.orders.get(&uid)?, self.settled(uid));
        let is_indexed = |block| self.orderbook.stalled_at.is_none_or(|last| block <= last);
        let trades = || settled.trades.iter().filter(|trade| is_indexed(trade.block_number));
        let sold = trades().map(|trade| small(trade.sell_amount)).sum();
        let bought = trades().map(|trade| small(trade.buy_amount)).sum();
        let status = if sold == SELL_AMOUNT {
            OrderStatus::Fulfilled
        } else if settled.invalidated_in.is_some_and(|block| is_indexed(block.number)) {
            OrderStatus::Cancelled
        } else if posted.order.closes < self.now {
            OrderStatus::Expired
        } else {
            OrderStatus::Open
        };
        let [executed_sell_amount, executed_buy_amount, executed_fee] =
            [sold, bought, fee_for(sold)].map(|value| Some(amount(value)));
        let program = &self.programs[posted.program];
        Some(Listing {
            uid,
            progress: Progress { status, executed_sell_amount, executed_buy_amount, executed_fee },
            intent: intent(),
            fee_amount: amount(0),
            created_at: Timestamp(posted.at),
            created_at_is_estimate: false,
            signer: Some(Signer { handler: program.params.handler, hash: program.hash }),
            tokens: Some(TOKENS),
            details: Details {
                fee_token: Some(fee_token(uid)),
                app_code: AppCode::from(APP_CODE).unwrap(),
                pre_hook: None,
            },
            quote: self.orderbook.market_for(uid).map_or(QuoteAnswer::Absent, |market| {
                let [sell_amount, buy_amount, fee_amount] = [SELL_AMOUNT, market.gross, market.fee].map(amount);
                QuoteAnswer::Given(Quote { kind: OrderKind::Sell, sell_amount, buy_amount, fee_amount })
            }),
        })
    }
}
