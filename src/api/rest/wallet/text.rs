//! Writes the sentences for the orders that a lookup found. It loads the data that `domain::wording` needs for them.

use std::{collections::BTreeMap, str::FromStr};

use alloy::primitives::{Address, U512};

use super::shapes::{FoundFlashLoan, FoundGenerator, Summary};
use crate::{
    domain::{
        format::Pair,
        ids::{ChainId, Timestamp},
        wording::{Ending, Exchange, OpenObstacle, OrderFacts, Progress, Trigger, flash_loan_text, order_text},
    },
    store::{
        Db, DbError,
        read::labels::{self, TokenLabels, TradedPair},
    },
};

/// A sentence gives the amounts of at most this many pairs. A handler could name new tokens in every order.
const MOST_PAIRS: usize = 4;

pub struct Context {
    chain_times: BTreeMap<ChainId, Timestamp>,
    /// Only for generators whose input does not fix both tokens. A summary has the sums of the others.
    traded_pairs: Vec<TradedPair>,
    labels: TokenLabels,
}

impl Context {
    pub async fn load(db: &Db, generators: &[FoundGenerator], loans: &[FoundFlashLoan]) -> Result<Self, DbError> {
        let without_pair = generators.iter().filter(|generator| fixed_tokens(generator).contains(&None));
        let ids = Vec::from_iter(without_pair.map(|generator| generator.event_id.clone()));
        let traded_pairs =
            if ids.is_empty() { Vec::new() } else { labels::traded_pairs(db, &ids, MOST_PAIRS + 1).await? };

        let mut tokens = Vec::new();
        let mut name =
            |chain, pair: [Option<Address>; 2]| tokens.extend(pair.into_iter().flatten().map(|token| (chain, token)));
        for generator in generators {
            name(generator.chain_id, fixed_tokens(generator));
            name(generator.chain_id, rebalanced_tokens(generator));
            generator.obstacles.items.iter().for_each(|obstacle| name(generator.chain_id, [obstacle.sell_token, None]));
        }
        traded_pairs.iter().for_each(|pair| name(pair.chain_id, [pair.sell_token, pair.buy_token]));
        loans.iter().for_each(|loan| name(loan.chain_id, [Some(loan.sell_token), Some(loan.buy_token)]));
        Ok(Self {
            chain_times: labels::chain_times(db).await?,
            traded_pairs,
            labels: TokenLabels::load(db, tokens).await?,
        })
    }

    pub fn generator_text(&self, generator: &FoundGenerator) -> Vec<String> {
        let [sell, buy] = fixed_tokens(generator);
        let pair = self.labels.pair(generator.chain_id, sell, buy);
        let obstacles = generator.obstacles.items.iter().map(|obstacle| OpenObstacle {
            hindrance: obstacle.hindrance.clone(),
            token: obstacle.sell_token.map(|token| self.labels.get(generator.chain_id, token)).or(pair.sell.clone()),
            since: obstacle.since_timestamp.parse().unwrap_or_default(),
            since_is_estimate: obstacle.since_is_estimate,
        });
        let facts = OrderFacts {
            state: generator.state,
            state_is_estimate: generator.state_is_estimate,
            invalid_reason: generator.invalid_reason.clone(),
            trigger: self.trigger(generator),
            progress: generator.summary.as_ref().map(|summary| self.progress(generator, summary, &pair)),
            obstacles: obstacles.collect(),
            is_unchecked: generator.limit_hit.as_deref() == Some("unchecked"),
            ending: parsed(&generator.ended_after)
                .zip(parsed(&generator.ended_by))
                .map(|(after, by)| Ending { after, by }),
            orders_held_by: generator.orders_held_by.clone(),
            pair,
        };
        order_text(&facts, self.chain_times.get(&generator.chain_id).copied().unwrap_or_default())
    }

    pub fn flash_loan_text(&self, loan: &FoundFlashLoan) -> Vec<String> {
        let exchange = Exchange {
            pair: self.labels.pair(loan.chain_id, Some(loan.sell_token), Some(loan.buy_token)),
            sold: loan.executed_sell_amount.parse().unwrap_or_default(),
            bought: loan.executed_buy_amount.parse().unwrap_or_default(),
        };
        vec![flash_loan_text(&exchange, loan.block_timestamp.parse().unwrap_or_default())]
    }

    fn trigger(&self, generator: &FoundGenerator) -> Option<Trigger> {
        let [a, b] = rebalanced_tokens(generator).map(|token| Some(self.labels.get(generator.chain_id, token?)));
        match generator.order_type.as_str() {
            "StopLoss" => parameter(generator, "strike").map(Trigger::Strike),
            "PerpetualSwap" => Some(Trigger::Rebalancing(a?, b?)),
            _ => None,
        }
    }

    fn progress(&self, generator: &FoundGenerator, summary: &Summary, pair: &Pair) -> Progress {
        let exchanges = match parsed::<U512>(&summary.executed_sell_amount).zip(parsed(&summary.executed_buy_amount)) {
            Some((sold, bought)) => {
                Vec::from_iter((!sold.is_zero()).then(|| Exchange { pair: pair.clone(), sold, bought }))
            }
            None => self.exchanges_of(generator),
        };
        Progress {
            total_parts: summary.total_parts,
            filled_parts: summary.filled_parts,
            filled_fraction: summary.filled_fraction,
            current_part: summary.current_part,
            next_part_at: parsed(&summary.next_part_at),
            starts_at: parsed(&summary.starts_at),
            ends_at: parsed(&summary.ends_at),
            limit_price: parsed(&summary.limit_price),
            average_price: parsed(&summary.average_price),
            quoted_parts: summary.quoted_parts,
            versus_quote_bps: summary.versus_quote_bps,
            may_lack_parts: summary.may_lack_parts,
            has_more_exchanges: exchanges.len() > MOST_PAIRS,
            exchanges: exchanges.into_iter().take(MOST_PAIRS).collect(),
        }
    }

    fn exchanges_of(&self, generator: &FoundGenerator) -> Vec<Exchange> {
        let own = self.traded_pairs.iter().filter(|traded| traded.event_id == generator.event_id);
        let exchange = |traded: &TradedPair| Exchange {
            pair: self.labels.pair(traded.chain_id, traded.sell_token, traded.buy_token),
            sold: traded.sold,
            bought: traded.bought,
        };
        own.map(exchange).collect()
    }
}

/// GraphQL gives large numbers as text.
fn parsed<T: FromStr>(text: &Option<String>) -> Option<T> {
    text.as_ref()?.parse().ok()
}

fn parameter<T: FromStr>(generator: &FoundGenerator, name: &str) -> Option<T> {
    generator.decoded_params[name].as_str()?.parse().ok()
}

fn fixed_tokens(generator: &FoundGenerator) -> [Option<Address>; 2] {
    let Some(summary) = &generator.summary else { return [None; 2] };
    [&summary.sell_token, &summary.buy_token].map(|token| token.as_ref().map(|token| token.address))
}

fn rebalanced_tokens(generator: &FoundGenerator) -> [Option<Address>; 2] {
    ["tokenA", "tokenB"].map(|name| parameter(generator, name))
}
