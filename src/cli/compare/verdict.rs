//! Classifies a difference as deliberate (see `docs/migrating.md`), too recent to judge, or unexplained.
//!
//! Each rule requires evidence that its case applies, and explains only the fields that this case can change.

use alloy::primitives::U512;
use serde_json::Value;

use super::{
    server::Chain,
    table::{EXECUTED, RowKind, Table},
};

const ZERO_ADDRESS: &str = "0x0000000000000000000000000000000000000000";
const PRECOMPUTED_TYPES: [&str; 3] = ["TWAP", "StopLoss", "CirclesBackingOrder"];
/// The fields that change during a row's life, so that one side can be behind the other.
const CHANGING: &str = "status additionalData executedSellAmount executedBuyAmount executedFee resolvedOwner \
                        ownerAddressType receiver kind sellAmountIntended buyAmountIntended";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Deliberate {
    #[strum(to_string = "fills come from the chain's logs")]
    Fills,
    #[strum(to_string = "totals follow each side's own parts")]
    Totals,
    #[strum(to_string = "resolvedOwner follows a later mapping")]
    LaterMapping,
    #[strum(to_string = "UIDs match the contracts")]
    Uids,
    #[strum(to_string = "forwarder signatures are read")]
    ForwarderSignatures,
    #[strum(to_string = "a polled generator is polled while it is active")]
    PolledForLife,
    #[strum(to_string = "a generator that has run to its end is Completed")]
    Completed,
    #[strum(to_string = "removals and repeated creations are seen at once")]
    Removals,
    #[strum(to_string = "orders under a Merkle root are indexed")]
    MerkleRoots,
    #[strum(to_string = "more handlers are known")]
    MoreHandlers,
    #[strum(to_string = "a TWAP that the contract refuses has no parts")]
    RefusedTwaps,
    #[strum(to_string = "an order belongs to its own owner's generator")]
    SameParams,
    #[strum(to_string = "validTo can be after January 2038")]
    LateValidTo,
    #[strum(to_string = "it depends on when each indexer was watching")]
    Watching,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Deliberate(Deliberate),
    Recent,
    Unexplained,
}

/// What the rules need to know about the two servers, for one chain.
#[derive(Clone, Copy)]
pub struct Comparison {
    /// Whatever happened from this time on, or above this block, may not have reached both sides.
    recent_since: u64,
    common_block: u64,
    /// The time of the newer head.
    now: u64,
    is_reference: bool,
}

impl Comparison {
    pub fn new(ours: &Chain, theirs: &Chain, recent_seconds: u64, is_reference: bool) -> Self {
        Self {
            recent_since: ours.head_time.min(theirs.head_time).saturating_sub(recent_seconds),
            common_block: ours.head_number.min(theirs.head_number),
            now: ours.head_time.max(theirs.head_time),
            is_reference,
        }
    }
}

/// A row as each side has it, with null for a side that lacks it.
pub struct Difference {
    pub table: &'static Table,
    pub key: String,
    pub ours: Value,
    pub theirs: Value,
    /// What we know about the row's generator, or null.
    pub generator: Value,
}

impl Difference {
    pub fn is_one_sided(&self) -> bool {
        self.ours.is_null() != self.theirs.is_null()
    }

    pub fn fields(&self) -> Vec<&'static str> {
        self.table.differing_fields(&self.ours, &self.theirs)
    }

    pub fn verdict(&self, comparison: Comparison) -> Verdict {
        if self.is_one_sided() {
            let rule = self.explain_absence(comparison.is_reference).map(Verdict::Deliberate);
            return rule.unwrap_or(if self.is_recent(comparison) { Verdict::Recent } else { Verdict::Unexplained });
        }
        // If no field differs any more, one side has caught up since the first reading.
        let (mut first_rule, mut has_recent) = (None, false);
        for field in self.fields() {
            match self.explain_field(field, comparison.is_reference) {
                Some(rule) => first_rule = first_rule.or(Some(rule)),
                None if CHANGING.split_whitespace().any(|it| it == field) && self.is_recent(comparison) => {
                    has_recent = true
                }
                None => return Verdict::Unexplained,
            }
        }
        first_rule.filter(|_| !has_recent).map_or(Verdict::Recent, Verdict::Deliberate)
    }

    fn is_recent(&self, comparison: Comparison) -> bool {
        let row = if self.ours.is_null() { &self.theirs } else { &self.ours };
        // An event id begins with the time of its block.
        let created_at = self.table.generator_of(row).and_then(|id| id.get(..10)?.parse().ok());
        let closed_at =
            number(&row["validTo"]).filter(|time| self.table.kind == RowKind::Order && *time <= comparison.now);
        let last_event_at = number(&self.generator["events"]["items"][0]["timestamp"]);
        // An event says nothing about those of the generator's orders whose windows had closed before it.
        let last_event_at = last_event_at.filter(|_| closed_at.is_none());
        let times =
            [created_at, closed_at, last_event_at, number(&row["blockTimestamp"]), number(&row["creationDate"])];
        times.into_iter().flatten().any(|time| time >= comparison.recent_since)
            || number(&row["blockNumber"]).is_some_and(|block| block > comparison.common_block)
    }

    fn is_polled(&self) -> bool {
        let generator = &self.generator;
        let is_stop_loss_of_2023 =
            generator["orderType"] == "StopLoss" && generator["decodedParams"]["validTo"].is_null();
        generator["orderType"].as_str().is_some_and(|name| !PRECOMPUTED_TYPES.contains(&name)) || is_stop_loss_of_2023
    }

    fn has_wrong_uids_in_the_reference(&self) -> bool {
        let params = &self.generator["decodedParams"];
        !self.is_polled()
            && (params["receiver"] == ZERO_ADDRESS
                || params["isSellOrder"] == true
                || params["isPartiallyFillable"] == true)
    }

    fn last_poll_starts_with(&self, prefix: &str) -> bool {
        self.generator["lastPollResult"].as_str().is_some_and(|result| result.starts_with(prefix))
    }

    fn explain_absence(&self, is_reference: bool) -> Option<Deliberate> {
        let (generator, only_ours, is_order) =
            (&self.generator, self.theirs.is_null(), self.table.kind == RowKind::Order);
        let row = if only_ours { &self.ours } else { &self.theirs };
        // Only polling shows an order that nobody posted.
        let was_never_posted =
            row["status"].is_null() || row["statusReason"] == "never_posted" || row["statusReason"] == "parent_removed";
        if is_order && self.is_polled() && was_never_posted {
            return Some(Deliberate::Watching);
        }
        let created = items(&self.ours["conditionalOrderGenerators"]);
        let only_sets_roots = !created.is_empty() && created.iter().all(|generator| !generator["merkleRoot"].is_null());
        let order_type = generator["orderType"].as_str().unwrap_or_default();
        let rules = [
            (Deliberate::MerkleRoots, only_ours && (only_sets_roots || !generator["merkleRoot"].is_null())),
            (Deliberate::RefusedTwaps, is_order && !only_ours && !generator["invalidReason"].is_null()),
            (Deliberate::Uids, is_order && self.has_wrong_uids_in_the_reference()),
            (Deliberate::LateValidTo, only_ours && number(&row["validTo"]) > Some(i32::MAX as u64)),
            (
                Deliberate::ForwarderSignatures,
                is_order && only_ours && self.is_polled() && generator["ownerAddressType"] == "cowshed_proxy",
            ),
            (
                Deliberate::PolledForLife,
                is_order && only_ours && ["GoodAfterTime", "TradeAboveThreshold"].contains(&order_type),
            ),
        ];
        rules.into_iter().find(|(_, applies)| is_reference && *applies).map(|(rule, _)| rule)
    }

    fn explain_field(&self, field: &str, is_reference: bool) -> Option<Deliberate> {
        let (ours, theirs) = (&self.ours, &self.theirs);
        let either_way = |one: &str, other: &str| {
            [(ours, theirs), (theirs, ours)].iter().any(|(a, b)| a[field] == one && b[field] == other)
        };
        let (rule, applies) = match (self.table.kind, field) {
            (RowKind::Generator, "additionalData") if [ours, theirs].into_iter().all(totals_match_parts) => {
                (Deliberate::Totals, true)
            }
            // A removal has no event, so an indexer that came later can only estimate which parts it cut off.
            (RowKind::Order, "status") if either_way("cancelled", "expired") => {
                (Deliberate::Watching, self.last_poll_starts_with("cancelled:"))
            }
            // A polled order is dated by when it was found, or else by when it was posted.
            (RowKind::Order, "creationDate") => (Deliberate::Watching, self.is_polled()),
            _ if !is_reference => return None,
            (RowKind::Generator, "resolvedOwner" | "ownerAddressType") => (
                Deliberate::LaterMapping,
                theirs["resolvedOwner"] == theirs["owner"] && !ours["ownerAddressType"].is_null(),
            ),
            (RowKind::Generator, "orderType" | "decodedParams" | "decodeError") => {
                (Deliberate::MoreHandlers, theirs["orderType"] == "Unknown" && ours["orderType"] != "Unknown")
            }
            (RowKind::Generator, "status") if ours["status"] == "Completed" => (
                Deliberate::Completed,
                self.last_poll_starts_with("precompute:") || self.last_poll_starts_with("pollNever"),
            ),
            (RowKind::Generator, "status") if ours["status"] == "Cancelled" => {
                (Deliberate::Removals, self.last_poll_starts_with("cancelled:"))
            }
            (RowKind::Generator, "status") => (Deliberate::Uids, self.has_wrong_uids_in_the_reference()),
            (RowKind::Order, "conditionalOrderGeneratorId") => {
                // A UID holds its owner's address.
                let their_owner =
                    theirs["conditionalOrderGenerator"]["owner"].as_str().and_then(|owner| owner.get(2..));
                (Deliberate::SameParams, their_owner.is_some_and(|owner| !self.key.contains(owner)))
            }
            (RowKind::Order, "status") if ours["statusReason"] == "parent_removed" => {
                (Deliberate::Removals, theirs["status"].is_null() || theirs["status"] == "open")
            }
            (RowKind::Order, _) if field == "status" || EXECUTED.contains(&field) => {
                let traded = sum(items(&ours["trades"]), "buyAmount");
                (
                    Deliberate::Fills,
                    amount(&ours["executedBuyAmount"]) == traded
                        && amount(&theirs["executedBuyAmount"]).is_zero()
                        && !traded.is_zero(),
                )
            }
            _ => return None,
        };
        applies.then_some(rule)
    }
}

fn totals_match_parts(generator: &Value) -> bool {
    let parts = items(&generator["discreteOrders"]);
    EXECUTED.iter().all(|field| amount(&generator["additionalData"][field]) == sum(parts, field))
}

fn items(page: &Value) -> &[Value] {
    page["items"].as_array().map_or(&[], Vec::as_slice)
}

/// GraphQL gives an `Int` as a number and a `BigInt` as a string.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

fn amount(value: &Value) -> U512 {
    value.as_str().and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

fn sum(rows: &[Value], field: &str) -> U512 {
    rows.iter().map(|row| amount(&row[field])).fold(U512::ZERO, U512::saturating_add)
}
