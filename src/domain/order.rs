//! Discrete orders and their UIDs.

use std::sync::LazyLock;

use alloy::{
    primitives::{Address, B256, Keccak256, U256, keccak256},
    sol_types::{SolValue, eip712_domain},
};
use serde::{Deserialize, Serialize};

use super::{
    contracts::{OrderData, SETTLEMENT},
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

/// What we keep of an order, whoever told us of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    /// Leaves out the orders whose `validTo` would not fit in 32 bits.
    pub fn repeating(first: OrderData, opens: Timestamp, interval_seconds: u32, count: u32) -> Self {
        let later = (u32::MAX - first.validTo).checked_div(interval_seconds).unwrap_or(0);
        let count = count.min(later.saturating_add(1));
        Self { first, first_opens: Some(opens), interval_seconds, count }
    }

    pub fn count(&self) -> u32 {
        self.count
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
