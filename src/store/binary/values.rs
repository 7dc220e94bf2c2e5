//! Encodes and decodes single values. A number adapts to its column's type, because the public tables keep the
//! reference's types.

use std::fmt::{self, Write};

use alloy::primitives::{Address, B256, Bytes, FixedBytes, U128, U256, U512, ruint::UintTryFrom};
use bytes::{Buf, BufMut, BytesMut};
use serde::{Deserialize, Serialize, de::value::StrDeserializer};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type};

use super::{Binary, Decode, Encode, Outcome};
use crate::domain::{
    chain::{
        blocks::{BlockRange, BlockSet, Source},
        events::{AddressType, FlashLoanType},
    },
    generator::{
        FillStatus, GeneratorStatus, Watch, input::LimitHit, order_types::OrderType, outcome::LifecycleState,
        summary::Figures,
    },
    ids::{Amount, BlockNumber, ChainId, Epoch, EventId, OrderUid, Timestamp, WallTime},
    ledger::{ChangeKind, EventKey, RemovalCause},
    obstacle_kind::ObstacleKind,
    obstacles::funding::ScheduleStatus,
    order::OrderKind,
    orderbook::{listing::OrderStatus, owner_history::Staleness},
    part::{Origin, StatusReason, cause::Cause, job::Queue},
    posting::{eligibility::PostingMode, reaction::Outcome as PostingOutcome},
    unauthorised::UnauthorisedCause,
};

/// Postgres stores a `numeric` as digits in this base.
const NUMERIC_BASE: u64 = 10_000;
/// The flags of a range that has both bounds, and includes the lower.
const HALF_OPEN: u8 = 0x02;

macro_rules! value {
    ($($kind:ty),* => |$value:ident, $column:pat_param, $out:ident| $encode:expr, |$from:pat_param, $raw:ident| $decode:expr) => {
        $(impl Encode for $kind {
            fn encode(&self, $column: &Type, $out: &mut BytesMut) -> Outcome<IsNull> {
                let $value = self;
                $encode;
                Ok(IsNull::No)
            }
        }

        impl Decode for $kind {
            fn decode($from: &Type, $raw: &[u8]) -> Outcome<Self> {
                Ok($decode)
            }
        })*
    };
}

value!(bool => |value, kind, out| value.to_sql(kind, out)?, |kind, raw| Self::from_sql(kind, raw)?);
value!(String => |value, _, out| out.put_slice(value.as_bytes()), |_, raw| str::from_utf8(raw)?.into());
value!(EventId => |value, _, out| out.put_slice(value.0.as_bytes()), |_, raw| Self(str::from_utf8(raw)?.into()));
value!(EventKey => |value, _, out| out.put_slice(value.0.as_bytes()), |_, raw| Self(str::from_utf8(raw)?.into()));
value!(Address =>
|value, kind, out| match *kind {
    Type::BYTEA => out.put_slice(value.as_slice()),
    _ => out.put_slice(alloy::hex::encode_prefixed(value).as_bytes()),
},
|kind, raw| if *kind == Type::BYTEA { raw.try_into()? } else { alloy::hex::FromHex::from_hex(raw)? });
value!(B256, FixedBytes<56>, Bytes =>
    |value, _, out| out.put_slice(alloy::hex::encode_prefixed(value).as_bytes()),
    |_, raw| alloy::hex::FromHex::from_hex(raw)?);
value!(u32, usize =>
    |value, kind, out| (*value as u64).encode(kind, out)?,
    |kind, raw| u64::decode(kind, raw)?.try_into()?);
value!(ChainId, BlockNumber, Timestamp, WallTime, Epoch, Amount, OrderUid =>
    |value, kind, out| value.0.encode(kind, out)?,
    |kind, raw| Self(Decode::decode(kind, raw)?));
value!(U256 =>
    |value, kind, out| U512::from(*value).encode(kind, out)?,
    |kind, raw| Self::uint_try_from(U512::decode(kind, raw)?).map_err(|_| "it passes 256 bits")?);
value!(
    Cause, LifecycleState, ObstacleKind, ScheduleStatus,
    AddressType, ChangeKind, FillStatus, FlashLoanType, GeneratorStatus, UnauthorisedCause, LimitHit, OrderKind, OrderStatus,
    OrderType, Origin, PostingMode, PostingOutcome, Queue, RemovalCause, Source, Staleness, StatusReason, Watch =>
    |value, _, out| write!(out, "{}", fmt::from_fn(|f| value.serialize(f)))?,
    |_, raw| Self::deserialize(StrDeserializer::<serde::de::value::Error>::new(str::from_utf8(raw)?))?
);

value!(u64 =>
|value, kind, out| match *kind {
    Type::INT8 => out.put_i64((*value).try_into()?),
    Type::INT4 => out.put_i32((*value).try_into()?),
    _ => put_numeric(U512::from(*value), out),
},
|kind, raw| match *kind {
    Type::INT8 => i64::from_sql(kind, raw)?.try_into()?,
    Type::INT4 => i32::from_sql(kind, raw)?.try_into()?,
    _ => Self::try_from(get_numeric(raw)?).map_err(|_| "it passes 64 bits")?,
});

value!(U512 =>
|value, kind, out| match *kind {
    Type::NUMERIC => put_numeric(*value, out),
    _ => write!(out, "{value}")?,
},
|kind, raw| match *kind {
    Type::NUMERIC => get_numeric(raw)?,
    _ => Self::from_str_radix(str::from_utf8(raw)?, 10)?,
});

value!(BlockSet => |value, _, out| put_multirange(value, out)?, |_, raw| get_multirange(raw)?);

fn put_numeric(value: U512, out: &mut BytesMut) {
    // Dividing all 512 bits for each digit is slow, and nearly every value is small.
    let digits: Vec<_> = match u128::try_from(value) {
        Ok(small) => U128::from(small).to_base_le(NUMERIC_BASE).collect(),
        Err(_) => value.to_base_le(NUMERIC_BASE).collect(),
    };
    let count = digits.len() as u16;
    // The header: the number of digits, the weight of the first, the sign and the scale.
    [count, count.saturating_sub(1), 0, 0].into_iter().for_each(|word| out.put_u16(word));
    digits.into_iter().rev().for_each(|digit| out.put_u16(digit as u16));
}

fn get_numeric(mut raw: &[u8]) -> Outcome<U512> {
    let (count, weight, sign, _) = (raw.try_get_i16()?, raw.try_get_i16()?, raw.try_get_u16()?, raw.try_get_u16()?);
    if sign != 0 || count > weight.saturating_add(1) {
        return Err("it is no whole number from zero up".into());
    }
    // Postgres omits trailing zero digits.
    Ok(U512::from_base_be(NUMERIC_BASE, (0..=weight).map(|_| raw.try_get_u16().unwrap_or(0).into()))?)
}

fn put_multirange(blocks: &BlockSet, out: &mut BytesMut) -> Outcome<()> {
    out.put_u32(blocks.ranges().count().try_into()?);
    for range in blocks.ranges() {
        out.put_u32(1 + 2 * (4 + 8));
        out.put_u8(HALF_OPEN);
        for bound in [range.first, range.last.plus(1)] {
            out.put_u32(8);
            out.put_i64(bound.0.try_into()?);
        }
    }
    Ok(())
}

fn get_multirange(mut raw: &[u8]) -> Outcome<BlockSet> {
    let mut blocks = BlockSet::default();
    for _ in 0..raw.try_get_u32()? {
        raw.try_get_u32()?;
        if raw.try_get_u8()? != HALF_OPEN {
            return Err("a range of blocks has no end".into());
        }
        let mut bound = || raw.try_get_u32().and_then(|_| raw.try_get_u64()).map(BlockNumber);
        blocks.insert(BlockRange { first: bound()?, last: bound()?.minus(1) });
    }
    Ok(blocks)
}

impl Encode for str {
    fn encode(&self, _: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        out.put_slice(self.as_bytes());
        Ok(IsNull::No)
    }
}

/// For the columns that clients get as JSON.
macro_rules! json {
    ($($kind:ty),*) => {
        $(impl Encode for $kind {
            fn encode(&self, _: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
                serde_json::to_writer(out.writer(), self)?;
                Ok(IsNull::No)
            }
        })*
    };
}

json!(serde_json::Map<String, serde_json::Value>, serde_json::Value, Figures);

impl Decode for serde_json::Value {
    fn decode(_: &Type, raw: &[u8]) -> Outcome<Self> {
        Ok(serde_json::from_slice(raw)?)
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        T::encode(self, kind, out)
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        self.as_ref().map_or(Ok(IsNull::Yes), |value| value.encode(kind, out))
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(kind: &Type, raw: &[u8]) -> Outcome<Self> {
        T::decode(kind, raw).map(Some)
    }

    fn decode_null() -> Outcome<Self> {
        Ok(None)
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        self.iter().map(Binary).collect::<Vec<_>>().to_sql(kind, out)
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        self[..].encode(kind, out)
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(kind: &Type, raw: &[u8]) -> Outcome<Self> {
        Ok(Vec::<Binary<T>>::from_sql(kind, raw)?.into_iter().map(|item| item.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numeric_has_postgres_layout_and_survives_the_trip_at_every_size() {
        // Postgres sends 20,000 as one digit with a weight of one.
        assert_eq!(get_numeric(&[0, 1, 0, 1, 0, 0, 0, 0, 0, 2]).unwrap(), U512::from(20_000));
        for value in [U512::ZERO, U512::from(9_999), U512::from(10_000), U512::from(U256::MAX), U512::MAX] {
            let mut out = BytesMut::new();
            put_numeric(value, &mut out);
            assert_eq!(get_numeric(&out).unwrap(), value);
        }
        assert!(get_numeric(&[0, 1, 0, 0, 0x40, 0, 0, 0, 0, 2]).is_err());
    }
}
