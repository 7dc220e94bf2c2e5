//! Identifiers and units.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use alloy::primitives::{Address, B256, FixedBytes, U256};
use derive_more::{Display, FromStr};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, Display, FromStr, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);
    };
}

number!(ChainId(u32));
number!(BlockNumber(u64));
number! {
    /// Unix seconds by a chain's clock, on which orders open and close.
    Timestamp(u64)
}
number! {
    /// Unix seconds by this machine's clock, which paces requests.
    WallTime(u64)
}
number! {
    /// A counter that each reorg, restart and change of leader raises. Writes from an older epoch are refused.
    Epoch(u64)
}

impl BlockNumber {
    pub fn plus(self, blocks: u64) -> Self {
        Self(self.0.saturating_add(blocks))
    }

    pub fn minus(self, blocks: u64) -> Self {
        Self(self.0.saturating_sub(blocks))
    }

    /// Zero when `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

macro_rules! clock {
    ($name:ident) => {
        impl $name {
            pub fn plus(self, duration: Duration) -> Self {
                Self(self.0.saturating_add(duration.as_secs()))
            }

            pub fn minus(self, duration: Duration) -> Self {
                Self(self.0.saturating_sub(duration.as_secs()))
            }

            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }

            /// Zero when `earlier` is not earlier.
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_secs(self.0.saturating_sub(earlier.0))
            }
        }

        impl From<SystemTime> for $name {
            fn from(time: SystemTime) -> Self {
                Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
            }
        }
    };
}

clock!(Timestamp);
clock!(WallTime);

impl WallTime {
    /// The earlier of our time and the chain's. Use it to decide that something is old enough to be deleted or
    /// trusted, so that one clock which is ahead cannot cause that alone.
    pub fn at_most(self, chain_time: Timestamp) -> Self {
        Self(self.0.min(chain_time.0))
    }

    /// The later of the two. Use it to stamp what is later judged by its age, so that a clock which is behind
    /// cannot make it look old.
    pub fn at_least(self, chain_time: Timestamp) -> Self {
        Self(self.0.max(chain_time.0))
    }
}

impl Timestamp {
    /// Later than any order's `validTo`.
    pub const NEVER: Self = Self(1 << 32);

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// The only conversion from chain time to wall time. It is accurate only while the chain's clock is.
    pub fn roughly_by_the_wall(self) -> WallTime {
        WallTime(self.0)
    }
}

/// A token amount. It is a decimal string in JSON, as the orderbook and our clients expect.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(pub U256);

impl Amount {
    pub fn is_zero(self) -> bool {
        self.0.is_zero()
    }

    /// Adds, and saturates. Only a token that lies about balances can make a sum exceed 256 bits.
    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        U256::from_str_radix(&text, 10).map(Self).map_err(D::Error::custom)
    }
}

/// An order's EIP-712 digest, then its owner, then its `validTo`.
#[derive(
    Clone, Copy, Debug, Default, Display, FromStr, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct OrderUid(pub FixedBytes<56>);

impl OrderUid {
    pub fn new(digest: B256, owner: Address, valid_to: u32) -> Self {
        let digest_and_owner: FixedBytes<52> = digest.concat_const(owner.0);
        Self(digest_and_owner.concat_const(FixedBytes(valid_to.to_be_bytes())))
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        FixedBytes::try_from(bytes).ok().map(Self)
    }

    pub fn digest(&self) -> B256 {
        B256::from_slice(&self.0[..32])
    }

    pub fn owner(&self) -> Address {
        Address::from_slice(&self.0[32..52])
    }

    pub fn valid_to(&self) -> Timestamp {
        let [.., a, b, c, d] = self.0.0;
        Timestamp(u32::from_be_bytes([a, b, c, d]).into())
    }
}

/// A generator's key. Clients store these, so the digits are those of the reference's checkpoints.
/// It holds the chain id, so it is unique across chains, and it sorts by time.
#[derive(Clone, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventId(pub Arc<str>);

impl EventId {
    pub fn new(chain: ChainId, block: BlockNumber, time: Timestamp, tx: u64, log: u64) -> Self {
        Self(format!("{:010}{:016}{:016}{tx:016}5{log:016}", time.0, chain.0, block.0).into())
    }

    /// The id of one of several generators that come from the same log, or from logs with the same position.
    pub fn member(&self, index: usize) -> Self {
        Self(format!("{}-{index:06}", self.0).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_ids_have_the_reference_layout() {
        let id = EventId::new(ChainId(100), BlockNumber(31_000_123), Timestamp(1_700_000_000), 4, 27);
        let parts = ["1700000000", "0000000000000100", "0000000031000123", "0000000000000004", "5", "0000000000000027"];
        assert_eq!(id.to_string(), parts.concat());
    }
}
