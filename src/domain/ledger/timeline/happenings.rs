//! Which claims a commit has made true or false, and which of them are news and not history.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};

use super::{Claim, Claims, Event, Happening, Tell};
use crate::domain::{
    chain::blocks::Block,
    facts::Trade,
    generator::{
        Generator, GeneratorState, GeneratorStatus,
        history::{Lapse, LapseCause, Stretch},
    },
    ids::{BlockNumber, EventId, OrderUid, Timestamp},
    ledger::{ChangeKind, Draft, OrderEvents},
    obstacles::obstacle::Obstacle,
    orderbook::listing::OrderStatus,
    part::{Part, StatusReason},
};

/// This long after a backfill, every active generator has been looked at for obstacles.
const FIRST_LOOKS: Duration = Duration::from_secs(300);

fn news(is_watched: bool) -> Tell {
    if is_watched { Tell::Always } else { Tell::AfterRetraction }
}

fn generator_ending(generator: &Generator) -> Option<ChangeKind> {
    match generator.public.order_status {
        GeneratorStatus::Active => None,
        GeneratorStatus::Completed => Some(ChangeKind::Completed),
        GeneratorStatus::Cancelled => Some(ChangeKind::Cancelled),
    }
}

/// A fill is told of with its trade.
fn part_ending(part: &Part) -> Option<ChangeKind> {
    match part.state.status? {
        OrderStatus::Expired => Some(ChangeKind::PartExpired),
        OrderStatus::Cancelled => Some(ChangeKind::PartCancelled),
        OrderStatus::Open | OrderStatus::Fulfilled => None,
    }
}

fn trade_claim(trade: &Trade) -> Claim {
    Claim::new(ChangeKind::PartTraded, format_args!("{} {} {}", trade.order_uid, trade.block_number, trade.log_index))
}

/// A return goes with the latest stretch, so that a reorg which loses that takes it back.
fn return_claim(id: &EventId, stretch: &Stretch) -> Claim {
    Claim::new(ChangeKind::Created, format_args!("{id} again {}", stretch.first_block))
}

fn lost_stretches<'a>(before: Option<&'a Generator>, after: Option<&Generator>) -> impl Iterator<Item = &'a Stretch> {
    let last_kept = after.and_then(|after| after.state.history.stretches.last()).map(|last| last.first_block);
    let stretches = before.into_iter().flat_map(|before| &before.state.history.stretches);
    stretches.filter(move |stretch| Some(stretch.first_block) > last_kept)
}

fn obstacle_claim(kind: ChangeKind, obstacle: &Obstacle) -> Claim {
    let Obstacle { generator_id, since_block, .. } = obstacle;
    Claim::new(kind, format_args!("{generator_id} {} {since_block}", <&str>::from(obstacle.kind)))
}

impl Draft<'_> {
    pub(super) fn claims(&self) -> Claims {
        let mut claims = Claims::default();
        let Some(first) = self.chain.first_head else { return claims };
        self.claims_of_trades(&mut claims);
        self.claims_of_parts(&mut claims, first);
        self.claims_of_generators(&mut claims, first);
        self.claims_of_obstacles(&mut claims);
        self.claims_of_flash_loans(&mut claims);
        claims
    }

    fn is_watched(&self, block: BlockNumber) -> bool {
        self.chain.first_head.is_some_and(|first| block > first.number)
    }

    /// A first read of the contract does not tell when what it finds came about.
    fn saw_begin(&self, lapse: Lapse, state: &GeneratorState, first: Block) -> bool {
        let is_dated = match lapse.cause {
            LapseCause::Removed => state.history.authorised_at().is_some(),
            LapseCause::Restarted => state.history.starts_read().count() > 1,
            LapseCause::CreatedAgain | LapseCause::RootReplaced => true,
        };
        self.is_watched(state.block_number) || is_dated && lapse.by > first.timestamp
    }

    fn saw_invalidation(&self, part: &Part) -> bool {
        let mut events = self.order_events.get(&part.uid()).into_iter().flat_map(|all| &all.invalidations);
        events.any(|event| self.is_watched(event.block_number))
    }

    /// What the first look at an order from history finds may have held for years.
    fn saw_arise(&self, obstacle: &Obstacle, state: &GeneratorState) -> bool {
        self.is_watched(state.block_number)
            || state.watched.first().is_some_and(|span| span.since < obstacle.since_timestamp)
            || self.chain.indexed_at.is_some_and(|time| self.now.since(time) > FIRST_LOOKS)
    }

    /// As of the head, unless the caller knows better.
    fn happening(&self, kind: ChangeKind, generator: &Generator, uid: Option<OrderUid>, data: Value) -> Happening {
        let (head, id) = (self.head(), &generator.state.event_id);
        let event = Event {
            claim: uid.map_or_else(|| Claim::new(kind, id), |uid| Claim::new(kind, uid)),
            owner: generator.state.owner,
            resolved_owner: generator.public.resolved_owner,
            tx_hash: None,
            block_number: head.number,
            timestamp: head.timestamp,
            data,
            retracts: None,
        };
        Happening { kind, generator_id: Some(id.clone()), order_uid: uid, event, tell: Tell::Always }
    }

    fn part_happening(&self, kind: ChangeKind, part: &Part) -> Option<Happening> {
        let generator = self.generators.get(&part.generator_id)?;
        let data = json!({
            "status": part.state.status,
            "statusReason": part.state.status_reason,
            "cause": part.cause,
            "partNumber": part.number,
            "validTo": part.valid_to(),
            "sellToken": part.sell_token.or(generator.public.sell_token),
            "buyToken": part.buy_token.or(generator.public.buy_token),
            "sellAmount": part.terms.sell_amount,
            "buyAmount": part.terms.buy_amount,
        });
        Some(self.happening(kind, generator, Some(part.uid()), data))
    }

    fn claims_of_trades(&self, claims: &mut Claims) {
        for (before, after) in self.order_events.changes() {
            let [before, after] = [before, after].map(OrderEvents::public_trades);
            claims.lost.extend(before.iter().filter(|trade| !after.contains(trade)).map(trade_claim));
            for trade in after.iter().filter(|trade| self.is_watched(trade.block_number) && !before.contains(trade)) {
                let part = self.parts.get(&trade.order_uid);
                let Some(mut traded) = part.and_then(|part| self.part_happening(ChangeKind::PartTraded, part)) else {
                    continue;
                };
                let event = &mut traded.event;
                (event.claim, event.tx_hash) = (trade_claim(trade), Some(trade.tx_hash));
                event.block_number = trade.block_number;
                event.timestamp = trade.block_timestamp.unwrap_or(event.timestamp);
                event.data["sellAmount"] = json!(trade.sell_amount);
                event.data["buyAmount"] = json!(trade.buy_amount);
                event.data["feeAmount"] = json!(trade.fee_amount);
                claims.made.push(traded);
            }
        }
    }

    fn claims_of_parts(&self, claims: &mut Claims, first: Block) {
        for (before, after) in self.parts.changes() {
            let [was, is] = [before, after].map(|part| part.and_then(|part| part.state.status));
            if was == is {
                let invalidated = after.filter(|_| before.is_some_and(|before| !before.invalidated));
                claims.made.extend(invalidated.and_then(|part| self.late_invalidation(part)));
                continue;
            }
            let Some(part) = after.or(before) else { continue };
            let lost = before.and_then(part_ending).into_iter().chain(is.is_none().then_some(ChangeKind::PartPosted));
            claims.lost.extend(lost.map(|kind| Claim::new(kind, part.uid())));
            let Some(parent) = self.generators.get(&part.generator_id).filter(|_| is.is_some()) else { continue };

            let is_recent = part.available_at() > first.timestamp;
            let was_heard_of = before.is_some_and(|before| before.asked_at.is_some() || before.book.is_some());
            let (kind, tell) = match (part_ending(part), part.state.status_reason) {
                (None, _) if is != Some(OrderStatus::Open) => continue,
                (None, _) if was.is_some() => (ChangeKind::PartPosted, Tell::AgainAfterRetraction),
                (None, _) => (ChangeKind::PartPosted, news(part.book.is_some() && was_heard_of || is_recent)),
                (Some(kind @ ChangeKind::PartExpired), _) => (kind, news(part.valid_to() >= first.timestamp)),
                (Some(kind), Some(StatusReason::ParentRemoved)) => {
                    let cut = parent.state.parent_of(part.valid_to()).cut;
                    (kind, news(cut.is_some_and(|lapse| self.saw_begin(lapse, &parent.state, first))))
                }
                (Some(kind), Some(StatusReason::Invalidated)) => (kind, news(self.saw_invalidation(part))),
                (Some(kind), _) => (kind, news(is_recent || was_heard_of && part.valid_to() >= first.timestamp)),
            };
            // History's parts are many, and mostly nothing is retracted.
            if tell == Tell::AfterRetraction && before.is_none_or(|before| before.state.status.is_none()) {
                continue;
            }
            let Some(mut happening) = self.part_happening(kind, part) else { continue };
            if kind == ChangeKind::PartExpired {
                happening.event.timestamp = happening.event.timestamp.min(part.valid_to().next());
            }
            claims.made.push(Happening { tell, ..happening });
        }
    }

    /// The orderbook's word, or a removal, can come before the log and pass for history.
    fn late_invalidation(&self, part: &Part) -> Option<Happening> {
        let kind = part_ending(part).filter(|_| self.saw_invalidation(part))?;
        Some(Happening { tell: Tell::UnlessStanding, ..self.part_happening(kind, part)? })
    }

    fn claims_of_generators(&self, claims: &mut Claims, first: Block) {
        let told = claims.made.iter().filter(|happening| happening.tell == Tell::Always);
        let with_news: BTreeSet<EventId> = told.filter_map(|happening| happening.generator_id.clone()).collect();
        for (before, after) in self.generators.changes() {
            let [was, is] = [before, after].map(|generator| generator.and_then(generator_ending));
            let Some(generator @ Generator { state, public, .. }) = after.or(before) else { continue };
            let lost = was.filter(|_| was != is).into_iter().chain(after.is_none().then_some(ChangeKind::Created));
            claims.lost.extend(lost.map(|kind| Claim::new(kind, &state.event_id)));
            claims.lost.extend(lost_stretches(before, after).map(|stretch| return_claim(&state.event_id, stretch)));
            let is_recent = self.is_watched(state.block_number);
            let is_created = before.is_none() && is_recent;
            if after.is_none() || !is_created && was == is {
                continue;
            }

            let happening = |kind| {
                let data = json!({
                    "orderType": generator.order_type,
                    "state": public.state,
                    "sellToken": public.sell_token,
                    "buyToken": public.buy_token,
                });
                self.happening(kind, generator, None, data)
            };
            if is_created {
                let mut created = happening(ChangeKind::Created);
                created.event.tx_hash = self.effects.creations.get(&state.event_id).map(|creation| creation.tx_hash);
                (created.event.block_number, created.event.timestamp) = (state.block_number, state.block_timestamp);
                claims.made.push(created);
            }
            let is_watched = match is {
                _ if is_recent || state.is_followed => true,
                Some(ChangeKind::Cancelled) => {
                    state.outline.ending().is_some_and(|end| self.saw_begin(end, state, first))
                }
                Some(_) => {
                    let closed_since = (first.timestamp..self.head().timestamp).contains(&state.outline.last_valid_to);
                    closed_since || with_news.contains(&state.event_id)
                }
                None => false,
            };
            match is {
                Some(kind) if was != is => {
                    let mut ended = Happening { tell: news(is_watched), ..happening(kind) };
                    ended.event.timestamp = public.ended_at.unwrap_or(ended.event.timestamp);
                    claims.made.push(ended);
                }
                // Its owner has brought it back, and no event of its end is there to retract.
                None if was.is_some() && is_watched => {
                    let Some(stretch) = state.history.stretches.last() else { continue };
                    let mut again = Happening { tell: Tell::UnlessRetraction, ..happening(ChangeKind::Created) };
                    again.event.claim = return_claim(&state.event_id, stretch);
                    claims.made.push(again);
                }
                _ => {}
            }
        }
    }

    fn claims_of_obstacles(&self, claims: &mut Claims) {
        for (before, after) in self.obstacles.changes() {
            let Some(obstacle) = after.or(before).filter(|it| !self.forgotten_obstacles.contains(&it.key())) else {
                continue;
            };
            type Moment = fn(&Obstacle) -> Option<(BlockNumber, Timestamp)>;
            let moments: [(_, Moment); 2] = [
                (ChangeKind::ObstacleOpened, |it| Some((it.since_block, it.since_timestamp))),
                (ChangeKind::ObstacleClosed, |it| it.until_block.zip(it.until_timestamp)),
            ];
            for (kind, moment) in moments {
                match (before.and_then(moment), after.and_then(moment), self.generators.get(&obstacle.generator_id)) {
                    (Some(_), None, _) => claims.lost.push(obstacle_claim(kind, obstacle)),
                    (None, Some(moment), Some(generator)) => {
                        let data = json!({
                            "kind": obstacle.kind,
                            "sinceBlock": obstacle.since_block.to_string(),
                            "sinceIsEstimate": obstacle.since_is_estimate,
                            "sellToken": obstacle.particulars.sell_token,
                            "needed": obstacle.particulars.needed,
                            "available": obstacle.particulars.available,
                            "detail": obstacle.particulars.detail,
                            "advice": obstacle.advice(),
                        });
                        let mut happening = self.happening(kind, generator, None, data);
                        happening.event.claim = obstacle_claim(kind, obstacle);
                        (happening.event.block_number, happening.event.timestamp) = moment;
                        let is_news = kind == ChangeKind::ObstacleClosed || self.saw_arise(obstacle, &generator.state);
                        claims.made.push(Happening { tell: news(is_news), ..happening });
                    }
                    _ => {}
                }
            }
        }
    }

    fn claims_of_flash_loans(&self, claims: &mut Claims) {
        let kind = ChangeKind::FlashLoanTraded;
        for change in self.flash_loans.changes() {
            match change {
                (Some(gone), None) => claims.lost.push(Claim::new(kind, gone.loan.order_uid)),
                (None, Some(new)) if self.is_watched(new.loan.block_number) => {
                    let loan = &new.loan;
                    let event = Event {
                        claim: Claim::new(kind, loan.order_uid),
                        owner: loan.adapter,
                        resolved_owner: loan.owner,
                        tx_hash: Some(loan.tx_hash),
                        block_number: loan.block_number,
                        timestamp: loan.block_timestamp,
                        data: json!({
                            "type": loan.r#type,
                            "sellToken": loan.sell_token,
                            "buyToken": loan.buy_token,
                            "sellAmount": loan.executed_sell_amount,
                            "buyAmount": loan.executed_buy_amount,
                            "feeAmount": loan.fee_amount,
                        }),
                        retracts: None,
                    };
                    let order_uid = Some(loan.order_uid);
                    claims.made.push(Happening { kind, generator_id: None, order_uid, event, tell: Tell::Always });
                }
                _ => {}
            }
        }
    }
}
