//! One entry of the orderbook's JSON. Each field is parsed separately, so that an unexpected one spoils no other.

use std::{borrow::Cow, time::SystemTime};

use alloy::primitives::{Address, U256};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::hooks;
use crate::domain::{
    ids::{Amount, OrderUid, Timestamp},
    order::OrderKind,
    orderbook::{
        listing::{AppCode, Details, Intent, Listing, OrderStatus, Progress, Signer},
        quote::{Quote, QuoteAnswer},
        signature::signed_params,
    },
    token::is_invisible,
};

type Field<'a> = Option<&'a RawValue>;

/// An order, or the wrapper that `by_uids` puts around an order or an error.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Entry<'a> {
    order: Field<'a>,
    error: Field<'a>,
    uid: Field<'a>,
    owner: Field<'a>,
    status: Field<'a>,
    kind: Field<'a>,
    receiver: Field<'a>,
    sell_token: Field<'a>,
    buy_token: Field<'a>,
    sell_amount: Field<'a>,
    buy_amount: Field<'a>,
    fee_amount: Field<'a>,
    executed_sell_amount: Field<'a>,
    executed_buy_amount: Field<'a>,
    executed_fee: Field<'a>,
    executed_fee_token: Field<'a>,
    full_app_data: Field<'a>,
    interactions: Field<'a>,
    creation_date: Field<'a>,
    signing_scheme: Field<'a>,
    signature: Field<'a>,
    quote: Field<'a>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has no \"{0}\"")]
    Missing(&'static str),
    #[error("its \"{0}\" is {1}")]
    Strange(&'static str, String),
    /// The order exists, and the orderbook says that it cannot show it.
    #[error("the orderbook reports the error {0}")]
    Reported(String),
}

impl<'a> Entry<'a> {
    /// Parses an entry. A value that is not an object reads as an entry with no fields.
    pub fn read(json: &'a RawValue) -> Self {
        let object = |json: &'a RawValue| {
            json.get().starts_with('{').then(|| serde_json::from_str::<Self>(json.get()).ok()).flatten()
        };
        let outer = object(json).unwrap_or_default();
        if let Some(order) = outer.order.and_then(object) {
            return Self { uid: order.uid.or(outer.uid), ..order };
        }
        Self { uid: outer.uid.or_else(|| object(outer.error?)?.uid), ..outer }
    }

    pub fn uid(&self) -> Option<OrderUid> {
        text(self.uid?).parse().ok()
    }

    pub fn owner(&self) -> Option<Address> {
        self.uid().map(|uid| uid.owner()).or_else(|| text(self.owner?).parse().ok())
    }

    /// The generator that the signature names. It fails only if there may be one and we cannot tell.
    pub fn signer(&self) -> Result<Option<Signer>, Unreadable> {
        let scheme = self.signing_scheme.map(word);
        if matches!(scheme.as_deref(), Some("eip712" | "ethsign" | "presign")) {
            return Ok(None);
        }
        let signature = required("signature", self.signature, |json| alloy::hex::decode(&*text(json)).ok())?;
        Ok(signed_params(&signature).map(|params| Signer { handler: params.handler, hash: params.hash() }))
    }

    pub fn listing(&self, now: SystemTime) -> Result<Listing, Unreadable> {
        if let (Some(error), None) = (self.error, self.status) {
            return Err(Unreadable::Reported(error.get().into()));
        }
        let uid = required("uid", self.uid, |_| self.uid())?;
        Ok(Listing {
            uid,
            progress: Progress {
                status: required("status", self.status, status)?,
                executed_sell_amount: optional("executedSellAmount", self.executed_sell_amount, amount)?,
                executed_buy_amount: optional("executedBuyAmount", self.executed_buy_amount, amount)?,
                executed_fee: optional("executedFee", self.executed_fee, amount)?,
            },
            intent: Intent {
                kind: required("kind", self.kind, kind)?,
                receiver: optional("receiver", self.receiver, |json| text(json).parse().ok())?,
                sell_amount: required("sellAmount", self.sell_amount, amount)?,
                buy_amount: required("buyAmount", self.buy_amount, amount)?,
            },
            // The protocol has retired the signed fee, and the orderbook takes no order that has one.
            fee_amount: optional("feeAmount", self.fee_amount, amount)?.unwrap_or_default(),
            // Without a date, assume the latest possible. A guess that is too early would end the reading of an owner's
            // history too soon.
            created_at: self.created_at().unwrap_or_else(|| uid.valid_to().min(now.into())),
            created_at_is_estimate: self.created_at().is_none(),
            signer: self.signer().ok().flatten(),
            tokens: self.tokens(),
            details: Details {
                fee_token: self.executed_fee_token.and_then(|json| text(json).parse().ok()),
                app_code: self.app_code().unwrap_or_default(),
                pre_hook: hooks::pre_hook(
                    self.full_app_data.map(text).as_deref(),
                    self.interactions.map(RawValue::get),
                ),
            },
            quote: self.quote().map_or(QuoteAnswer::Absent, QuoteAnswer::Given),
        })
    }

    /// A quote that cannot be read counts as none, so that it does not keep the order's status from us.
    fn quote(&self) -> Option<Quote> {
        let quote = Self::read(self.quote?);
        Some(Quote {
            kind: kind(self.kind?)?,
            sell_amount: amount(quote.sell_amount?)?,
            buy_amount: amount(quote.buy_amount?)?,
            fee_amount: amount(quote.fee_amount?)?,
        })
    }

    /// The app's name from the app data. Whoever posted the order chose it, so invisible characters are removed.
    fn app_code(&self) -> Option<AppCode> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct AppData {
            app_code: String,
        }
        let AppData { app_code } = serde_json::from_str(&text(self.full_app_data?)).ok()?;
        let mut code = AppCode::new();
        let _ = app_code.trim().chars().filter(|c| !is_invisible(*c)).try_for_each(|c| code.try_push(c));
        Some(code)
    }

    fn tokens(&self) -> Option<[Address; 2]> {
        Some([text(self.sell_token?).parse().ok()?, text(self.buy_token?).parse().ok()?])
    }

    fn created_at(&self) -> Option<Timestamp> {
        let time = Timestamp::from(humantime::parse_rfc3339(&text(self.creation_date?)).ok()?);
        // Zero stands for "unknown", and no order can be created after the last possible `validTo`.
        (Timestamp(0) < time && time < Timestamp::NEVER).then_some(time)
    }
}

/// Reads an optional field. Null and the empty string count as absent. A value that cannot be read is an error and
/// never ignored, since it may be an amount.
fn optional<T>(
    name: &'static str,
    field: Field<'_>,
    read: impl Fn(&RawValue) -> Option<T>,
) -> Result<Option<T>, Unreadable> {
    let given = field.filter(|json| json.get() != "\"\"");
    given.map(|json| read(json).ok_or_else(|| Unreadable::Strange(name, json.get().into()))).transpose()
}

fn required<T>(name: &'static str, field: Field<'_>, read: impl Fn(&RawValue) -> Option<T>) -> Result<T, Unreadable> {
    optional(name, field, read)?.ok_or(Unreadable::Missing(name))
}

/// A string's content, or any other value as it is written, which keeps every digit of a number.
fn text(json: &RawValue) -> Cow<'_, str> {
    let json = json.get();
    let borrowed = serde_json::from_str::<&str>(json).map(Cow::Borrowed);
    borrowed.or_else(|_| serde_json::from_str::<String>(json).map(Cow::Owned)).unwrap_or(Cow::Borrowed(json))
}

/// Normalises a label, so that `presignaturePending` and `PRESIGNATURE_PENDING` are the same.
fn word(json: &RawValue) -> String {
    text(json).replace(['_', '-'], "").to_ascii_lowercase()
}

fn status(json: &RawValue) -> Option<OrderStatus> {
    match word(json).as_str() {
        "open" | "presignaturepending" | "unfilled" => Some(OrderStatus::Open),
        "fulfilled" => Some(OrderStatus::Fulfilled),
        "expired" => Some(OrderStatus::Expired),
        "cancelled" | "canceled" => Some(OrderStatus::Cancelled),
        _ => None,
    }
}

fn kind(json: &RawValue) -> Option<OrderKind> {
    match word(json).as_str() {
        "sell" => Some(OrderKind::Sell),
        "buy" => Some(OrderKind::Buy),
        _ => None,
    }
}

fn amount(json: &RawValue) -> Option<Amount> {
    let text = text(json);
    let (digits, radix) = text.strip_prefix("0x").map_or((&*text, 10), |hex| (hex, 16));
    let plain = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
    plain.then(|| U256::from_str_radix(digits, radix.into()).ok().map(Amount))?
}
