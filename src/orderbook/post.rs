//! Posts an order. A post is sent once: the poster decides whether and when to try again.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{ApiRoute, Orderbook, answer::excerpt, is_shut_out};
use crate::{
    domain::{
        chain::call::printable,
        ids::OrderUid,
        posting::{offer::Offer, reaction::PostAnswer},
    },
    net::{Lane, SharePermit},
};

/// The orderbook asks solvers for a quote and simulates the signature before it answers.
const TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_ERROR_TYPE: usize = 64;

/// Lets the holder send one post without further waiting.
pub struct PostPermit<'a>(SharePermit<'a>);

impl Orderbook {
    /// Waits for a place in the allowance, ahead of history. The wait can be long, so it is apart from [`Self::post`],
    /// and the caller checks afterwards that the post should still be sent.
    pub async fn permit_to_post(&self) -> PostPermit<'_> {
        PostPermit(self.share.acquire(Lane::Live).await)
    }

    pub async fn post(&self, permit: PostPermit<'_>, offer: &Offer) -> PostAnswer {
        let url = self.config.orderbook_url.join("api/v1/orders");
        let request = self.client.post(url.expose().clone()).json(&body(offer)).timeout(TIMEOUT);
        match self.send_once(permit.0, ApiRoute::Post, request).await {
            Ok(reply) => {
                if !is_shut_out(&reply) {
                    self.count(ApiRoute::Post, if reply.status.is_server_error() { "failed" } else { "ok" });
                }
                read_answer(offer.uid, reply.status, &reply.body, |text| self.scrub(text))
            }
            Err(error) => {
                self.count(ApiRoute::Post, "failed");
                PostAnswer { description: Some(printable(error.to_string().as_bytes())), ..PostAnswer::default() }
            }
        }
    }
}

/// Every field goes as the contract gave it. A zero receiver or app data hash that was filled in would make another
/// order, whose signature fails.
fn body(Offer { uid, order, signature }: &Offer) -> Value {
    json!({
        "sellToken": order.sellToken,
        "buyToken": order.buyToken,
        "receiver": order.receiver,
        "sellAmount": order.sellAmount.to_string(),
        "buyAmount": order.buyAmount.to_string(),
        "validTo": order.validTo,
        "appData": order.appData,
        "feeAmount": order.feeAmount.to_string(),
        "kind": order.order_kind(),
        "partiallyFillable": order.partiallyFillable,
        // The two handlers that are posted for use no other kind of balance.
        "sellTokenBalance": "erc20",
        "buyTokenBalance": "erc20",
        "signingScheme": "eip1271",
        "signature": signature,
        "from": uid.owner(),
    })
}

/// The texts become public, so `scrub` takes our secrets out of them.
fn read_answer(uid: OrderUid, status: StatusCode, body: &[u8], scrub: impl Fn(&str) -> String) -> PostAnswer {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let names_the_order = json.as_str().and_then(|text| text.parse().ok()) == Some(uid);
    let is_a_name = |name: &String| {
        (1..=LONGEST_ERROR_TYPE).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let description = json["description"].as_str().map_or_else(|| excerpt(body), str::to_owned);
    PostAnswer {
        http_status: Some(status.as_u16()),
        names_the_order,
        error_type: json["errorType"].as_str().map(&scrub).filter(is_a_name),
        description: (!names_the_order).then(|| printable(scrub(&description).as_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::{Address, U256};

    use super::*;
    use crate::domain::{
        chain::contracts::OrderData,
        ids::ChainId,
        order::{Domain, OrderKind},
        posting::reaction::{Outcome, refusal_advice},
    };

    /// Posts to the real orderbook on chain 100, and its answers.
    fn recorded() -> Vec<Value> {
        serde_json::from_str(include_str!("../../tests/fixtures/posts.json")).unwrap()
    }

    fn offer_of(sent: &Value) -> Offer {
        let text = |name: &str| sent[name].as_str().unwrap();
        let address = |name| text(name).parse::<Address>().unwrap();
        let amount = |name| text(name).parse::<U256>().unwrap();
        let order = OrderData {
            sellToken: address("sellToken"),
            buyToken: address("buyToken"),
            receiver: address("receiver"),
            sellAmount: amount("sellAmount"),
            buyAmount: amount("buyAmount"),
            validTo: sent["validTo"].as_u64().unwrap() as u32,
            appData: text("appData").parse().unwrap(),
            kind: if sent["kind"] == "buy" { OrderKind::Buy } else { OrderKind::Sell }.hash(),
            partiallyFillable: sent["partiallyFillable"] == true,
            ..OrderData::plain()
        };
        let uid = order.uid(Domain::of(ChainId(100)), address("from"));
        Offer { uid, order, signature: text("signature").parse().unwrap() }
    }

    #[test]
    fn our_request_is_the_one_that_the_real_orderbook_accepted() {
        let accepted = Vec::from_iter(recorded().into_iter().filter(|post| post["status"] == 201));
        assert_eq!(accepted.len(), 4);
        for post in accepted {
            let offer = offer_of(&post["sent"]);
            assert_eq!(body(&offer), post["sent"], "{}", post["name"]);
            let answer =
                read_answer(offer.uid, StatusCode::CREATED, post["response"].to_string().as_bytes(), str::to_owned);
            assert_eq!(Outcome::of(&answer, 1), Outcome::Posted, "{}", post["name"]);
        }
    }

    #[test]
    fn each_recorded_error_has_its_reaction_and_each_refusal_its_advice() {
        let errors = Vec::from_iter(recorded().into_iter().filter(|post| post["status"] != 201));
        assert!(errors.len() > 10);
        for post in errors {
            let status = StatusCode::from_u16(post["status"].as_u64().unwrap() as u16).unwrap();
            let answer =
                read_answer(OrderUid::default(), status, post["response"].to_string().as_bytes(), str::to_owned);
            let expected = match post["name"].as_str().unwrap() {
                "post_duplicate" | "post_duplicate_after_fill" => Outcome::Duplicate,
                "post_solvers_fail" | "post_under_60_seconds" => Outcome::Failed,
                _ => Outcome::Refused,
            };
            assert_eq!(Outcome::of(&answer, 1), expected, "{}", post["name"]);
            if let (Outcome::Refused, Some(error_type)) = (expected, &answer.error_type) {
                assert!(refusal_advice(error_type).is_some(), "{error_type}");
            }
        }
    }

    #[test]
    fn the_orderbooks_words_are_kept_short_printable_and_free_of_secrets() {
        let said = json!({ "errorType": "<b>No</b>", "description": format!("key\0SECRET{}", "x".repeat(9_000)) });
        let scrub = |text: &str| text.replace("SECRET", "…");
        let answer = read_answer(OrderUid::default(), StatusCode::BAD_REQUEST, said.to_string().as_bytes(), scrub);
        assert_eq!(answer.error_type, None);
        assert_eq!(answer.description, Some(format!("key\u{fffd}…{}", "x".repeat(251))));
    }
}
