//! The order types. Each one that we decode has a file, and [`DEFINITIONS`] lists them all.

use std::{cmp::Ordering, collections::BTreeMap, fmt, sync::LazyLock};

use alloy::primitives::Address;
pub use definition::{Decoded, Definition, Input, Orders, Param};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Declares a handler's `staticInput`, with `decode` and its `decodedParams` as `params`.
macro_rules! layout {
    ($($kind:ident $field:ident;)*) => {
        alloy::sol! { struct Layout { $($kind $field;)* } }

        impl Layout {
            fn decode(input: &Input<'_>) -> Option<Self> {
                let config = crate::domain::chain::contracts::LIKE_SOLIDITY;
                alloy::sol_types::SolValue::abi_decode_with_config(input.static_input, config).ok()
            }

            fn params(&self) -> serde_json::Map<String, serde_json::Value> {
                [$((stringify!($field).to_owned(), Param::json(&self.$field))),*].into_iter().collect()
            }
        }
    };
}

mod circles_backing;
mod definition;
mod erc4626_fee_burner;
mod good_after_time;
mod perpetual_swap;
mod stop_loss;
mod stop_loss_v1;
mod swap_order;
mod trade_above_threshold;
mod twap;

/// Clients sort by this order, so a new type goes last.
const DEFINITIONS: &[OrderType] = &[
    OrderType(&twap::DEFINITION),
    OrderType(&stop_loss::DEFINITION),
    OrderType(&stop_loss_v1::DEFINITION),
    OrderType(&perpetual_swap::DEFINITION),
    OrderType(&good_after_time::DEFINITION),
    OrderType(&trade_above_threshold::DEFINITION),
    OrderType(&circles_backing::DEFINITION),
    OrderType(&swap_order::DEFINITION),
    OrderType(&erc4626_fee_burner::DEFINITION),
    OrderType(&Definition::opaque("CurveCowSwapBurner")),
    OrderType(&Definition::opaque("BalancerCowSwapFeeBurner")),
    // An AMM posts orders all day long, so its history is too long to read.
    OrderType(&Definition { reads_history: false, ..Definition::opaque("CowAmmConstantProduct") }),
    OrderType::UNKNOWN,
];

static PUBLIC: LazyLock<Vec<OrderType>> =
    LazyLock::new(|| DEFINITIONS.iter().copied().filter(|known| known.0.config_name == known.0.name).collect());

/// Two layouts of one public type are not equal, though both are serialised as its name.
#[derive(Clone, Copy)]
pub struct OrderType(pub &'static Definition);

impl OrderType {
    pub const UNKNOWN: Self = Self(&Definition { reads_history: false, ..Definition::opaque("Unknown") });

    /// One type for each public name.
    pub fn all() -> &'static [Self] {
        &PUBLIC
    }

    /// All types, including second layouts of the same public name.
    pub fn definitions() -> &'static [Self] {
        DEFINITIONS
    }

    pub fn named(config_name: &str) -> Option<Self> {
        DEFINITIONS.iter().copied().find(|known| known.0.config_name.eq_ignore_ascii_case(config_name))
    }

    /// The definition that decodes a generator stored under this public name. Layouts can look alike, so only the
    /// handler's address tells them apart.
    pub fn for_handler(self, handler: Address, handlers: &BTreeMap<Address, Self>) -> Self {
        handlers.get(&handler).copied().filter(|configured| configured.0.name == self.0.name).unwrap_or(self)
    }

    /// Whether the handler needs input from whoever posts the order, so that our polls cannot get it.
    pub fn needs_posters_input(self) -> bool {
        self.0.name == "GoodAfterTime"
    }

    /// Only a TWAP has totals in `additionalData`.
    pub fn has_totals(self) -> bool {
        self.0.name == "TWAP"
    }
}

impl PartialEq for OrderType {
    fn eq(&self, other: &Self) -> bool {
        self.0.config_name == other.0.config_name
    }
}

impl Eq for OrderType {}

impl PartialOrd for OrderType {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for OrderType {
    fn cmp(&self, other: &Self) -> Ordering {
        let place = |wanted| DEFINITIONS.iter().position(|known| known == wanted);
        place(self).cmp(&place(other))
    }
}

impl fmt::Debug for OrderType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.config_name)
    }
}

impl Serialize for OrderType {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.name)
    }
}

impl<'de> Deserialize<'de> for OrderType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| D::Error::custom(format!("unknown order type {name}")))
    }
}

pub type Handlers = BTreeMap<Address, OrderType>;

pub fn type_of(handlers: &Handlers, handler: Address) -> OrderType {
    handlers.get(&handler).copied().unwrap_or(OrderType::UNKNOWN)
}
