//! Discrete orders and their UIDs.

use std::{ops::Range, sync::LazyLock};

use alloy::{
    primitives::{Address, B256, Keccak256, U256, keccak256},
    sol_types::{SolValue, eip712_domain},
};
use serde::{Deserialize, Serialize};

use super::{
    chain::contracts::{OrderData, SETTLEMENT},
    ids::{Amount, ChainId, OrderUid, Timestamp},
};

pub static TYPE_HASH: LazyLock<B256> = LazyLock::new(|| {
    keccak256(
        "Order(address sellToken,address buyToken,address receiver,uint256 sellAmount,\
         uint256 buyAmount,uint32 validTo,bytes32 appData,uint256 feeAmount,string kind,\
         bool partiallyFillable,string sellTokenBalance,string buyTokenBalance)",
    )
});
static SELL: LazyLock<B256> = LazyLock::new(|| keccak256("sell"));
static BUY: LazyLock<B256> = LazyLock::new(|| keccak256("buy"));
static ERC20: LazyLock<B256> = LazyLock::new(|| keccak256("erc20"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OrderKind {
    Sell,
    Buy,
}

impl OrderKind {
    pub fn hash(self) -> B256 {
        match self {
            Self::Sell => *SELL,
            Self::Buy => *BUY,
        }
    }
}

/// The settlement contract's EIP-712 domain on one chain.
#[derive(Clone, Copy, Debug)]
pub struct Domain(pub B256);

impl Domain {
    pub fn of(chain: ChainId) -> Self {
        let domain = eip712_domain! {
            name: "Gnosis Protocol",
            version: "v2",
            chain_id: chain.0.into(),
            verifying_contract: SETTLEMENT,
        };
        Self(domain.separator())
    }
}

/// The fields that we keep of an order, from whatever source it came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub order_uid: OrderUid,
    pub sell_amount: Amount,
    pub buy_amount: Amount,
    pub fee_amount: Amount,
    /// Unknown for an order that comes from `cow_cache`.
    pub kind: Option<OrderKind>,
}

impl OrderData {
    /// An empty fill-or-kill sell order with no fee and `erc20` balances, to fill in.
    pub fn plain() -> Self {
        Self {
            sellToken: Address::ZERO,
            buyToken: Address::ZERO,
            receiver: Address::ZERO,
            sellAmount: U256::ZERO,
            buyAmount: U256::ZERO,
            validTo: 0,
            appData: B256::ZERO,
            feeAmount: U256::ZERO,
            kind: *SELL,
            partiallyFillable: false,
            sellTokenBalance: *ERC20,
            buyTokenBalance: *ERC20,
        }
    }

    pub fn order_kind(&self) -> OrderKind {
        if self.kind == *BUY { OrderKind::Buy } else { OrderKind::Sell }
    }

    pub fn uid(&self, domain: Domain, owner: Address) -> OrderUid {
        let mut fields = Keccak256::new();
        fields.update(*TYPE_HASH);
        fields.update(self.abi_encode());
        let mut digest = Keccak256::new();
        digest.update([0x19, 0x01]);
        digest.update(domain.0);
        digest.update(fields.finalize());
        OrderUid::new(digest.finalize(), owner, self.validTo)
    }

    pub fn terms(&self, domain: Domain, owner: Address) -> Terms {
        Terms {
            order_uid: self.uid(domain, owner),
            sell_amount: Amount(self.sellAmount),
            buy_amount: Amount(self.buyAmount),
            fee_amount: Amount(self.feeAmount),
            kind: Some(self.order_kind()),
        }
    }
}

/// How the windows of a schedule follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cadence {
    pub interval_seconds: u32,
    /// From the first second of a window to its last.
    pub open_seconds: u32,
    pub count: u32,
}

impl Cadence {
    pub fn opening(self, valid_to: Timestamp) -> Timestamp {
        Timestamp(valid_to.0.saturating_sub(self.open_seconds.into()))
    }

    pub fn closing(self, opens: Timestamp) -> Timestamp {
        Timestamp(opens.0 + u64::from(self.open_seconds))
    }

    pub fn after(self, time: Timestamp, intervals: u32) -> Timestamp {
        Timestamp(time.0 + u64::from(intervals) * u64::from(self.interval_seconds))
    }

    pub fn last_opening(self, start: Timestamp) -> Timestamp {
        self.after(start, self.count.saturating_sub(1))
    }

    /// The `i` below `count` for which `time` is exactly `i` intervals after `first`, if there is one.
    pub fn index(self, first: Timestamp, time: Timestamp) -> Option<u32> {
        let (elapsed, interval) = (time.0.checked_sub(first.0)?, u64::from(self.interval_seconds));
        let index = elapsed.checked_div(interval).filter(|index| index * interval == elapsed)?;
        u32::try_from(index).ok().filter(|index| *index < self.count)
    }

    /// How many windows of a schedule have opened by `time`.
    pub fn opened(self, start: Timestamp, time: Timestamp) -> u32 {
        let index = time.0.checked_sub(start.0).and_then(|elapsed| elapsed.checked_div(self.interval_seconds.into()));
        index.map_or(0, |index| (index + 1).min(self.count.into()) as u32)
    }
}

/// Orders that differ only in their windows, which are evenly spaced.
#[derive(Clone, Debug)]
pub struct Schedule {
    first: OrderData,
    first_opens: Option<Timestamp>,
    interval_seconds: u32,
    count: u32,
}

impl Schedule {
    /// One order that may be posted at any time.
    pub fn single(order: OrderData) -> Self {
        Self { first: order, first_opens: None, interval_seconds: 0, count: 1 }
    }

    /// A repeating schedule, without the orders whose `validTo` would not fit in 32 bits.
    pub fn repeating(first: OrderData, opens: Timestamp, interval_seconds: u32, count: u32) -> Self {
        let later = (u32::MAX - first.validTo).checked_div(interval_seconds).unwrap_or(0);
        let count = count.min(later.saturating_add(1));
        Self { first, first_opens: Some(opens), interval_seconds, count }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// `None` for a single order.
    pub fn cadence(&self) -> Option<Cadence> {
        let open_seconds = self.first_valid_to().since(self.first_opens?).as_secs() as u32;
        Some(Cadence { interval_seconds: self.interval_seconds, open_seconds, count: self.count })
    }

    pub fn first_valid_to(&self) -> Timestamp {
        Timestamp(self.first.validTo.into())
    }

    /// The indexes of the orders whose windows have not closed.
    pub fn unclosed(&self, now: Timestamp) -> Range<u32> {
        let closed = match self.cadence() {
            Some(cadence) => cadence.opened(self.first_valid_to(), now.previous()),
            None => (self.first_valid_to() < now).into(),
        };
        closed..self.count
    }

    /// Whether one of its windows closes at this time.
    pub fn closes_at(&self, valid_to: Timestamp) -> bool {
        let first = self.first_valid_to();
        self.cadence().map_or(first == valid_to, |cadence| cadence.index(first, valid_to).is_some())
    }

    /// The order that the schedule would yield if one of its windows closed at `valid_to`.
    pub fn order_until(&self, valid_to: Timestamp) -> Option<OrderData> {
        Some(OrderData { validTo: valid_to.0.try_into().ok()?, ..self.first.clone() })
    }

    pub fn last_valid_to(&self) -> Timestamp {
        Timestamp(self.part(self.count.saturating_sub(1)).0.validTo.into())
    }

    /// The order at `index`, which is below `count`, and when its window opens.
    pub fn part(&self, index: u32) -> (OrderData, Option<Timestamp>) {
        let shift = index * self.interval_seconds;
        let order = OrderData { validTo: self.first.validTo + shift, ..self.first.clone() };
        (order, self.first_opens.map(|opens| Timestamp(opens.0 + u64::from(shift))))
    }
}
