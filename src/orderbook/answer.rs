//! Parses a whole response, in such a way that an order which could not be read is never taken for absent.

use std::{collections::HashSet, time::SystemTime};

use alloy::primitives::Address;
use serde_json::value::RawValue;

use super::{
    Found,
    wire::{Entry, Unreadable},
};
use crate::domain::{
    ids::OrderUid,
    orderbook::{listing::Listing, quote::QuoteAnswer},
};

#[derive(Debug, Default)]
pub struct ParsedAnswer {
    pub found: Found,
    /// The entries that gave no listing.
    pub skipped: Vec<(Option<OrderUid>, Unreadable)>,
}

/// An answer that is of no use at all.
#[derive(Debug, thiserror::Error)]
pub enum UnreadableAnswer {
    #[error("it is no JSON list: {0}")]
    NoList(String),
    #[error("it holds an order that may be a programmatic one, and {0}")]
    NeededOrder(Unreadable),
}

fn entries(body: &[u8]) -> Result<impl Iterator<Item = Entry<'_>>, UnreadableAnswer> {
    let list: Vec<&RawValue> = serde_json::from_slice(body).map_err(|_| UnreadableAnswer::NoList(excerpt(body)))?;
    Ok(list.into_iter().map(Entry::read))
}

/// The start of a body, for an error message. It is much longer than what is shown, so that a secret is never cut in
/// two before it is scrubbed.
pub fn excerpt(body: &[u8]) -> String {
    match body.trim_ascii() {
        [] => "an empty body".into(),
        [b'<', ..] => "an HTML page".into(),
        body => String::from_utf8_lossy(&body[..body.len().min(4_096)]).into(),
    }
}

pub fn by_uids(body: &[u8], asked: &[OrderUid], now: SystemTime) -> Result<ParsedAnswer, UnreadableAnswer> {
    let (mut answer, mut unanswered) = (ParsedAnswer::default(), asked.iter().copied().collect::<HashSet<_>>());
    let mut nameless = None;
    for entry in entries(body)? {
        answer.found.entries += 1;
        if entry.uid().is_some_and(|uid| !unanswered.remove(&uid)) {
            continue;
        }
        match (entry.listing(now), entry.uid()) {
            (Ok(listing), _) => answer.found.listings.push(listing),
            (Err(why), Some(uid)) => answer.skipped.push((Some(uid), why)),
            (Err(why), None) => nameless = Some(why),
        }
    }
    // An entry without a UID could be any of the orders that have no entry.
    if let Some(why) = nameless {
        let suspects = asked.iter().filter(|uid| unanswered.contains(*uid));
        answer.skipped.extend(suspects.map(|uid| (Some(*uid), why.clone())));
    }
    answer.found.unrenderable = answer.skipped.iter().filter_map(|(uid, _)| *uid).collect();
    Ok(answer)
}

/// Parses a page of an owner's orders. A page may be the only place where we ever see an order, and is not read twice.
/// So the whole page fails if an order that may be a generator's is unreadable. Other unreadable orders are skipped.
pub fn account(body: &[u8], owner: Address, now: SystemTime) -> Result<ParsedAnswer, UnreadableAnswer> {
    let mut answer = ParsedAnswer::default();
    for entry in entries(body)? {
        answer.found.entries += 1;
        let is_foreign = entry.owner().is_some_and(|other| other != owner);
        let listing = entry.listing(now).and_then(|listing| match listing.signer {
            None => entry.signer().map(|_| listing),
            Some(_) => Ok(listing),
        });
        match listing {
            // This route leaves quotes out, so the lack of one says nothing.
            Ok(listing) => answer.found.listings.push(Listing { quote: QuoteAnswer::Unknown, ..listing }),
            Err(why) if is_foreign || matches!(why, Unreadable::Reported(_)) || entry.signer() == Ok(None) => {
                answer.found.unrenderable.extend(entry.uid().filter(|_| !is_foreign));
                if answer.skipped.len() < super::ORDERS_PER_PAGE {
                    answer.skipped.push((entry.uid(), why));
                }
            }
            Err(why) => return Err(UnreadableAnswer::NeededOrder(why)),
        }
    }
    Ok(answer)
}

#[cfg(test)]
mod recorded_quotes;

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use alloy::primitives::B256;
    use serde_json::{Value, json};

    use super::*;
    use crate::domain::orderbook::listing::OrderStatus;

    const OWNER: Address = Address::repeat_byte(1);
    const NOW: u32 = 1_800_000_000;

    fn uid(number: u8) -> OrderUid {
        OrderUid::new(B256::repeat_byte(number), OWNER, NOW + 600)
    }

    fn order(number: u8, changes: Value) -> Value {
        let mut order =
            json!({ "uid": uid(number), "status": "open", "kind": "sell", "sellAmount": "5", "buyAmount": "6" });
        order.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        order
    }

    fn ask(body: impl ToString) -> Result<Found, UnreadableAnswer> {
        let now = UNIX_EPOCH + Duration::from_secs(NOW.into());
        by_uids(body.to_string().as_bytes(), &[uid(1), uid(2), uid(3)], now).map(|answer| answer.found)
    }

    fn page(order: Value) -> Result<Found, UnreadableAnswer> {
        account(json!([order]).to_string().as_bytes(), OWNER, SystemTime::now()).map(|answer| answer.found)
    }

    #[test]
    fn five_fields_make_a_listing_whatever_the_hints_say() {
        let hints = json!({ "creationDate": {}, "signingScheme": 7, "signature": null, "receiver": "", "new": [] });
        let found = ask(json!([{ "order": order(1, json!({})) }, order(2, hints)])).unwrap();
        assert_eq!((found.listings.len(), found.unrenderable.len()), (2, 0));
        assert!(
            found
                .listings
                .iter()
                .all(|listing| listing.created_at.0 == u64::from(NOW) && listing.created_at_is_estimate)
        );
    }

    #[test]
    fn the_creation_date_is_read_as_the_orderbook_writes_it() {
        for date in ["2023-11-14T22:13:20Z", "2023-11-14T22:13:20.814523Z", "2023-11-14T22:13:20+00:00"] {
            let found = ask(json!([order(1, json!({ "creationDate": date }))])).unwrap();
            assert_eq!(found.listings[0].created_at.0, 1_700_000_000, "{date}");
            assert!(!found.listings[0].created_at_is_estimate);
        }
    }

    #[test]
    fn other_spellings_keep_their_value() {
        let changes = json!({ "status": "CANCELED", "buyAmount": "0x10", "executedFee": "BIG" });
        let body = json!([order(1, changes)]).to_string().replace("\"BIG\"", "123456789012345678901234567");
        let listing = ask(body).unwrap().listings[0];
        assert_eq!(listing.progress.status, OrderStatus::Cancelled);
        assert_eq!(listing.intent.buy_amount.to_string(), "16");
        assert_eq!(listing.progress.executed_fee.unwrap().to_string(), "123456789012345678901234567");
    }

    #[test]
    fn an_odd_order_is_not_absent_and_spoils_no_other() {
        let odd = [json!({ "status": "parked" }), json!({ "sellAmount": null }), json!({ "executedFee": 1.5e30 })];
        for changes in odd {
            let found = ask(json!([order(1, changes), order(2, json!({}))])).unwrap();
            assert_eq!((found.listings[0].uid, found.unrenderable), (uid(2), vec![uid(1)]));
        }
    }

    #[test]
    fn an_entry_without_a_uid_may_be_any_order_that_is_left() {
        for entry in [json!(null), json!([]), json!({ "error": "oops" }), json!({ "data": order(1, json!({})) })] {
            assert_eq!(ask(json!([entry, order(2, json!({}))])).unwrap().unrenderable, [uid(1), uid(3)]);
        }
    }

    #[test]
    fn what_is_no_list_is_no_answer() {
        for body in ["", "null", "{}", r#"{"orders":[]}"#, "<html>", "[{"] {
            assert!(ask(body).is_err(), "{body}");
        }
    }

    #[test]
    fn a_page_fails_only_for_an_order_that_may_be_a_generators() {
        let foreign = OrderUid::new(B256::ZERO, Address::repeat_byte(2), NOW);
        assert_eq!(page(order(1, json!({ "uid": foreign, "status": "parked" }))).unwrap().entries, 1);
        for harmless in [
            order(1, json!({ "status": "parked", "signingScheme": "presign" })),
            order(1, json!({ "kind": "swap", "signature": "0x1234" })),
            json!({ "error": { "uid": uid(1) } }),
        ] {
            assert_eq!(page(harmless).unwrap().unrenderable, [uid(1)]);
        }
        assert!(page(order(1, json!({ "signingScheme": "eip1271" }))).is_err());
        assert!(page(json!(null)).is_err());
    }
}
