//! Says where an order stands: what it has done so far, and what comes next.

use alloy::primitives::{I256, U512};

use super::reasons::Hindrance;
use crate::domain::{
    decimal::with_point,
    format::{
        Pair, TokenLabel, amount, count, counted, duration, incomplete_share, outside_text, percent, shortened, symbol,
        time,
    },
    generator::outcome::LifecycleState,
    ids::{EventId, Timestamp},
};

/// A stop-loss compares its strike with the ratio of two oracles' prices, scaled to this many decimals.
const STRIKE_DECIMALS: i64 = 18;

/// All that the sentences say of one generator.
#[derive(Clone, Debug, Default)]
pub struct OrderFacts {
    pub state: LifecycleState,
    pub state_is_estimate: bool,
    pub invalid_reason: Option<String>,
    pub pair: Pair,
    pub trigger: Option<Trigger>,
    /// `None` while its summary is being worked out.
    pub progress: Option<Progress>,
    pub obstacles: Vec<OpenObstacle>,
    /// True if its checks for obstacles keep failing, or cannot see its funds.
    pub is_unchecked: bool,
    pub ending: Option<Ending>,
    /// A twin that yields the same orders, and counts their fills as its own.
    pub orders_held_by: Option<EventId>,
}

/// What makes an order trade, for the types that do not follow a schedule.
#[derive(Clone, Debug)]
pub enum Trigger {
    Strike(I256),
    Rebalancing(TokenLabel, TokenLabel),
}

/// The figures of a generator's summary.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub total_parts: u64,
    pub filled_parts: u64,
    pub filled_fraction: Option<f64>,
    pub current_part: Option<u64>,
    pub next_part_at: Option<Timestamp>,
    pub starts_at: Option<Timestamp>,
    /// `None` for an order that goes on until it is cancelled.
    pub ends_at: Option<Timestamp>,
    pub limit_price: Option<f64>,
    pub average_price: Option<f64>,
    pub quoted_parts: u64,
    pub versus_quote_bps: Option<f64>,
    /// What it has traded, for each direction in which it has. Most types have only one.
    pub exchanges: Vec<Exchange>,
    pub may_lack_parts: bool,
    /// True if it has traded in too many directions to list them all.
    pub has_more_exchanges: bool,
}

impl Progress {
    fn has_traded(&self) -> bool {
        self.filled_parts > 0 || !self.exchanges.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub pair: Pair,
    pub sold: U512,
    pub bought: U512,
}

#[derive(Clone, Debug)]
pub struct OpenObstacle {
    pub hindrance: Hindrance,
    /// The token that its amounts count.
    pub token: Option<TokenLabel>,
    pub since: Timestamp,
    /// True if it may have begun before `since`, when we first looked.
    pub since_is_estimate: bool,
}

/// An order ended at some time from `after` to `by`. They are equal if the time is known exactly.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub after: Timestamp,
    pub by: Timestamp,
}

/// The order's sentences. `now` is the time of its chain.
pub fn order_text(order: &OrderFacts, now: Timestamp) -> Vec<String> {
    if order.state == LifecycleState::Invalid {
        return vec![match &order.invalid_reason {
            Some(reason) => format!("It can never trade: its handler says “{}”.", outside_text(reason)),
            None => "It can never trade: its input cannot be read.".into(),
        }];
    }
    let Some(progress) = &order.progress else { return vec!["Its figures are being worked out.".into()] };
    let trigger = order.trigger.as_ref().filter(|_| order.ending.is_none());
    let trigger = trigger.map(|trigger| describe_trigger(trigger, &order.pair));
    let twin = order.orders_held_by.as_ref();
    let twin =
        twin.map(|id| format!("It yields the same orders as the order {id}, and their fills are counted there."));
    // "Nothing has been sold" would be false if the shared orders have traded.
    let so_far = (twin.is_none() || progress.has_traded()).then(|| so_far(progress));
    let gaps = match order.state {
        _ if progress.may_lack_parts => Some("Fills from times when we were not watching it are left out.".into()),
        LifecycleState::Expired if order.state_is_estimate && has_exact_end(order) => {
            Some("It may have been restarted, and fills from before that can count for an identical order.".into())
        }
        _ => None,
    };
    let doubt = (order.state == LifecycleState::Blocked && order.state_is_estimate)
        .then(|| "It could not be checked in full, so it may trade all the same.".into());
    [so_far, gaps, twin, Some(outlook(order, progress, now)), doubt, trigger].into_iter().flatten().collect()
}

pub fn flash_loan_text(exchange: &Exchange, settled_at: Timestamp) -> String {
    format!("Sold {} on {}.", describe_exchange(exchange), time(settled_at))
}

fn describe_exchange(Exchange { pair, sold, bought }: &Exchange) -> String {
    format!("{} for {}", amount(*sold, pair.sell.as_ref()), amount(*bought, pair.buy.as_ref()))
}

pub(super) fn describe_trigger(trigger: &Trigger, pair: &Pair) -> String {
    match trigger {
        Trigger::Strike(strike) => format!(
            "It sells only while its oracles price one {} at {}{} {} or less.",
            symbol(pair.sell.as_ref()),
            if strike.is_negative() { "-" } else { "" },
            shortened(&with_point(&strike.unsigned_abs().to_string(), STRIKE_DECIMALS)),
            symbol(pair.buy.as_ref()),
        ),
        Trigger::Rebalancing(a, b) => {
            format!("It swaps between {} and {} until it is cancelled.", symbol(Some(a)), symbol(Some(b)))
        }
    }
}

fn so_far(progress: &Progress) -> String {
    let Progress { total_parts, filled_parts, .. } = *progress;
    if !progress.has_traded() {
        return "Nothing has been sold.".into();
    }
    let done = match (progress.ends_at, progress.filled_fraction) {
        (Some(_), _) if total_parts == 1 && filled_parts == 1 => "Sold all of it".into(),
        (Some(_), Some(fraction)) if total_parts == 1 => format!("Sold {} of it", incomplete_share(fraction)),
        _ if filled_parts == 0 => "Traded in part".into(),
        (Some(_), _) => format!("Sold {} of {} parts", count(filled_parts), count(total_parts)),
        (None, _) => format!("Filled {}", counted(filled_parts, "order")),
    };
    if progress.exchanges.is_empty() {
        return format!("{done}.");
    }
    let exchanges = Vec::from_iter(progress.exchanges.iter().map(describe_exchange)).join(", and ");
    let more = if progress.has_more_exchanges { ", among other pairs" } else { "" };
    // The quote comes first: a usual limit lies 10% below the market, so any ordinary fill beats it by about that.
    let comparisons = Vec::from_iter([against_quote(progress), against_limit(progress)].into_iter().flatten());
    let comma = if comparisons.is_empty() { "" } else { ", " };
    format!("{done}: {exchanges}{more}{comma}{}.", comparisons.join(" and "))
}

fn against_quote(progress: &Progress) -> Option<String> {
    let gain = progress.versus_quote_bps? / 10_000.0;
    let comparison = if gain == 0.0 { "as quoted".into() } else { format!("{} than quoted", better_or_worse(gain)) };
    Some(if progress.quoted_parts < progress.filled_parts {
        format!("{comparison} (for the {} with a quote)", counted(progress.quoted_parts, "part"))
    } else {
        comparison
    })
}

fn better_or_worse(gain: f64) -> String {
    format!("{} {}", percent(gain.abs()), if gain > 0.0 { "better" } else { "worse" })
}

fn against_limit(progress: &Progress) -> Option<String> {
    let gain = progress.average_price? / progress.limit_price.filter(|limit| *limit > 0.0)? - 1.0;
    Some(if gain.abs() < 1e-9 { "at the limit".into() } else { format!("{} than the limit", better_or_worse(gain)) })
}

fn outlook(order: &OrderFacts, progress: &Progress, now: Timestamp) -> String {
    let when = match order.ending {
        Some(Ending { after, by }) if after == by => format!(" on {}", time(by)),
        Some(Ending { after, by }) => format!(" at some time between {} and {}", time(after), time(by)),
        None => String::new(),
    };
    match order.state {
        LifecycleState::Blocked => {
            held_up("Blocked", order.obstacles.iter().filter(|obstacle| !obstacle.hindrance.is_waiting()), now)
        }
        LifecycleState::Waiting => held_up("Waiting", order.obstacles.iter(), now),
        LifecycleState::Scheduled => {
            format!("It starts in {}.", duration(progress.starts_at.unwrap_or(now).since(now)))
        }
        LifecycleState::Trading if order.is_unchecked => {
            "It cannot be checked, so it is not known whether it can trade.".into()
        }
        LifecycleState::Trading => under_way(progress, now),
        LifecycleState::Filled => format!("It finished{when}."),
        // A removal leaves no trace of its time, so one that nobody watched may have come after the last window.
        LifecycleState::Cancelled if may_have_run_out(order, progress) => {
            format!("It ended{when}. Its owner has removed it, but perhaps only after its time had run out.")
        }
        LifecycleState::Cancelled => format!("Its owner cancelled it{when}."),
        LifecycleState::PartiallyFilled | LifecycleState::Expired
            if order.state_is_estimate && !progress.may_lack_parts && !has_exact_end(order) =>
        {
            format!("It ended{when}. Its time has run out, but its owner may have cancelled it before that.")
        }
        // An order can end before its time is up: for example, a TWAP ends when its last part fills.
        LifecycleState::PartiallyFilled | LifecycleState::Expired | LifecycleState::Invalid => {
            match (progress.ends_at, order.ending) {
                (Some(deadline), Some(ending)) if ending.after >= deadline => {
                    format!("Its time ran out on {}.", time(deadline))
                }
                _ => format!("It ended{when}."),
            }
        }
    }
}

fn has_exact_end(order: &OrderFacts) -> bool {
    order.ending.is_some_and(|ending| ending.after == ending.by)
}

fn may_have_run_out(order: &OrderFacts, progress: &Progress) -> bool {
    order.state_is_estimate && progress.ends_at.is_some()
}

fn held_up<'a>(state: &str, obstacles: impl Iterator<Item = &'a OpenObstacle>, now: Timestamp) -> String {
    let obstacles = Vec::from_iter(obstacles);
    let Some(oldest) = obstacles.iter().min_by_key(|obstacle| obstacle.since) else {
        return format!("{state}.");
    };
    let is_estimate = obstacles.iter().any(|obstacle| obstacle.since_is_estimate);
    let clauses = Vec::from_iter(obstacles.iter().map(|obstacle| obstacle.hindrance.clause(obstacle.token.as_ref())));
    let at_least = if is_estimate { "at least " } else { "" };
    format!("{state} for {at_least}{}: {}.", duration(now.since(oldest.since)), clauses.join(", and "))
}

fn under_way(progress: &Progress, now: Timestamp) -> String {
    let current = match progress.current_part.filter(|_| progress.total_parts > 1) {
        Some(part) => format!("Part {} is under way.", count(part)),
        None => "Nothing is known to be in its way.".into(),
    };
    match progress.next_part_at {
        Some(next) => format!("{current} The next part opens in {}.", duration(next.since(now))),
        None => current,
    }
}

#[cfg(test)]
mod tests;
