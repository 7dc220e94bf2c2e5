//! Decides which generator each order belongs to.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::{Address, B256};

use super::{Draft, Key, Wanted, creations::MOST_NAMESAKES, records::grouped};
use crate::domain::{
    facts::{Answer, Route, SignedOrder, Trade},
    generator::{Generator, GeneratorState},
    ids::{BlockNumber, EventId, OrderUid, Timestamp},
    orderbook::trust::Trust,
    part::{
        Origin, Part,
        order::{Schedule, Terms},
    },
};

/// A trade of an unknown order is tried on this many of its owner's newest generators.
const MOST_ADOPTERS: usize = 500;

/// A generator's word that it yields an order.
pub(super) struct Offer {
    pub terms: Terms,
    pub generator_id: EventId,
    pub origin: Origin,
    pub found_block: Option<BlockNumber>,
    pub opens_at: Option<Timestamp>,
    pub creation_date: Timestamp,
    /// What it sells and buys, where the generator does not say.
    pub tokens: Option<[Address; 2]>,
}

/// An order of a known owner that is no part. It may be one under a start time that we have not read.
#[derive(Clone, Copy)]
pub(super) struct Stray {
    uid: OrderUid,
    evidence: Evidence,
}

#[derive(Clone, Copy)]
enum Evidence {
    TradedIn(BlockNumber),
    SignedFor(B256),
}

impl Stray {
    pub fn traded(trade: &Trade) -> Self {
        Self { uid: trade.order_uid, evidence: Evidence::TradedIn(trade.block_number) }
    }
}

impl Draft<'_> {
    pub(super) fn scheduled_offer(
        &self,
        state: &GeneratorState,
        schedule: &Schedule,
        valid_to: Timestamp,
    ) -> Option<Offer> {
        Some(Offer {
            terms: schedule.order_until(valid_to)?.terms(self.domain, state.owner),
            generator_id: state.event_id.clone(),
            origin: Origin::Schedule,
            found_block: None,
            opens_at: state.outline.cadence.map(|cadence| cadence.opening(valid_to)),
            creation_date: state.block_timestamp,
            tokens: None,
        })
    }

    /// Adds the orders that are new, and moves known ones to a generator with a better hold on them.
    pub(super) fn assign(&mut self, offers: Vec<Offer>) -> Result<(), Wanted> {
        let uids = || offers.iter().map(|offer| offer.terms.order_uid);
        self.need(uids().map(Key::Part))?;
        let history_time = self.history_end().timestamp;
        self.need(
            uids()
                .flat_map(|uid| match self.parts.get(&uid) {
                    Some(part) => [Some(Key::Generator(part.generator_id.clone())), None],
                    None => {
                        [Some(Key::OrderEvents(uid)), (uid.valid_to() < history_time).then_some(Key::CachedAnswer(uid))]
                    }
                })
                .flatten(),
        )?;
        for offer in offers {
            let (uid, tokens) = (offer.terms.order_uid, offer.tokens);
            match self.parts.get(&uid) {
                None => self.add_part(offer),
                Some(part) if part.generator_id != offer.generator_id => self.contest(part.generator_id.clone(), offer),
                // A schedule's or the orderbook's word replaces a poll's, creation time and all.
                Some(part) if part.origin != offer.origin && offer.origin != Origin::Poll => self.hand_over(offer),
                Some(_) => {}
            }
            if let Some(([sell_token, buy_token], part)) = tokens.and_then(|both| Some((both, self.parts.edit(&uid)?)))
            {
                (part.sell_token, part.buy_token) = (Some(sell_token), Some(buy_token));
                self.to_derive.insert(uid);
            }
        }
        Ok(())
    }

    fn add_part(&mut self, offer: Offer) {
        let Offer { terms, generator_id, origin, found_block, opens_at, creation_date, .. } = offer;
        let mut part = Part { terms, generator_id, origin, found_block, opens_at, creation_date, ..Part::default() };
        let (uid, cached) = (part.uid(), self.records.cached.get(&part.uid()));
        if let Some(row) = cached.filter(|row| row.trust(self.policy.reorg_window, self.now) == Trust::Trusted) {
            let answer = Answer::from_row(&(*row, Trust::Trusted), Route::Cache, self.head().timestamp);
            part.hear(&answer);
            self.note_app_code(&part.generator_id, &answer);
        }
        self.parts.set(uid, Some(part));
        self.count_events_of(uid);
    }

    fn contest(&mut self, holder: EventId, offer: Offer) {
        let valid_to = offer.terms.order_uid.valid_to();
        for id in [&holder, &offer.generator_id] {
            if let Some(generator) = self.generators.edit(id) {
                generator.state.shares_orders = true;
            }
        }
        let hold = |id| self.generators.get(id).map(|generator| generator.state.hold_on(valid_to));
        if hold(&offer.generator_id) > hold(&holder) {
            if self
                .parts
                .get(&offer.terms.order_uid)
                .is_some_and(|part| part.is_posted() || part.origin == Origin::Orderbook)
            {
                self.to_recount.insert(holder);
            }
            self.hand_over(offer);
        }
    }

    fn hand_over(&mut self, offer: Offer) {
        let Some(part) = self.parts.edit(&offer.terms.order_uid) else { return };
        (part.generator_id, part.opens_at) = (offer.generator_id, offer.opens_at);
        part.terms.kind = part.terms.kind.or(offer.terms.kind);
        if offer.origin != Origin::Poll {
            (part.origin, part.found_block, part.creation_date) = (offer.origin, None, offer.creation_date);
        } else if part.origin == Origin::Schedule {
            (part.origin, part.found_block) = (offer.origin, offer.found_block);
        }
        self.to_derive.insert(offer.terms.order_uid);
    }

    /// Offers each order to the polled generators of its owner with the hash that its signature names.
    pub(super) fn record_signed_orders(&mut self, orders: &[SignedOrder]) -> Result<(), Wanted> {
        self.need_parts(orders.iter().map(|order| order.terms.order_uid))?;
        let is_in_place = |order: &&SignedOrder| {
            let holder =
                self.parts.get(&order.terms.order_uid).and_then(|part| self.generators.get(&part.generator_id));
            holder.is_some_and(|holder| holder.hash == order.hash && !holder.state.outline.polled)
        };
        let orders: Vec<_> = orders.iter().filter(|order| !is_in_place(order)).collect();
        self.need(
            orders.iter().map(|order| Key::Namesakes(order.terms.order_uid.owner(), order.hash, MOST_NAMESAKES)),
        )?;

        let polled = self.generators.iter().filter(|(_, generator)| generator.state.outline.polled);
        let (polled, mut offers) = (grouped(polled, |generator| (generator.state.owner, generator.hash)), Vec::new());
        let mut named = Vec::new();
        for &SignedOrder { terms, hash, created_at, tokens } in orders {
            let namesakes = polled.get(&(terms.order_uid.owner(), hash)).into_iter().flatten();
            let holds =
                namesakes.filter_map(|id| Some(self.generators.get(id)?.state.hold_on(terms.order_uid.valid_to())));
            let holder = holds.max().map(|(.., id)| id);
            named.extend(
                tokens.zip(holder.and_then(|id| self.generators.get(id)).map(|holder| holder.state.block_number)),
            );
            match holder {
                Some(id) => offers.push(Offer {
                    terms,
                    generator_id: id.clone(),
                    origin: Origin::Orderbook,
                    found_block: None,
                    opens_at: None,
                    creation_date: created_at,
                    tokens,
                }),
                None => self.strays.push(Stray { uid: terms.order_uid, evidence: Evidence::SignedFor(hash) }),
            }
        }
        named.into_iter().for_each(|(tokens, block)| self.name_tokens(tokens, block));
        self.assign(offers)
    }

    /// Gives each stray to a generator that yields it under some start time. True if any found one.
    pub(super) fn adopt_strays(&mut self) -> Result<bool, Wanted> {
        let mut strays = std::mem::take(&mut self.strays);
        strays.retain(|stray| self.parts.get(&stray.uid).is_none());
        let mut last_trades = BTreeMap::<Address, BlockNumber>::new();
        for stray in &strays {
            if let Evidence::TradedIn(block) = stray.evidence {
                last_trades.entry(stray.uid.owner()).and_modify(|last| *last = block.max(*last)).or_insert(block);
            }
        }
        self.need(last_trades.iter().map(|(owner, block)| Key::CabinetUsers(*owner, *block, MOST_ADOPTERS)))?;

        let owners: BTreeSet<_> = strays.iter().map(|stray| stray.uid.owner()).collect();
        let mut adopters = BTreeMap::<Address, Vec<(&Generator, Schedule)>>::new();
        for (_, generator) in self.generators.iter() {
            if owners.contains(&generator.state.owner) && generator.state.outline.movable_cadence().is_some() {
                let schedule = self.plan_from_creation(generator).schedule;
                adopters
                    .entry(generator.state.owner)
                    .or_default()
                    .extend(schedule.map(|schedule| (generator, schedule)));
            }
        }
        let adoption = |stray: &Stray| {
            let able = adopters.get(&stray.uid.owner())?.iter().filter_map(|(generator, schedule)| {
                let rank = stray.rank(generator)?;
                let offer = self.scheduled_offer(&generator.state, schedule, stray.uid.valid_to())?;
                (offer.terms.order_uid == stray.uid).then_some((rank, offer))
            });
            let (_, offer) = able.max_by_key(|(rank, _)| *rank)?;
            let listed = matches!(stray.evidence, Evidence::SignedFor(_));
            Some(Offer { origin: if listed { Origin::Orderbook } else { Origin::Schedule }, ..offer })
        };
        let offers: Vec<_> = strays.iter().filter_map(adoption).collect();
        let any = !offers.is_empty();
        self.assign(offers)?;
        Ok(any)
    }

    /// Has these owners' generators that share orders offer theirs again.
    pub(super) fn reopen_shared_orders(&mut self, owners: &BTreeSet<Address>) -> Result<(), Wanted> {
        self.need(owners.iter().copied().map(Key::Sharers))?;
        for id in self.generators.keys_where(|g| g.state.shares_orders && owners.contains(&g.state.owner)) {
            if let Some(Generator { state, .. }) = self.generators.edit(&id) {
                (state.written_parts, state.history_read) = (0, state.history_read && !state.outline.polled);
            }
        }
        Ok(())
    }
}

impl Stray {
    /// `None` if it cannot be this generator's. Of twins, the best is one whose known starts yield it, then one whose
    /// start was never read, then the newest.
    fn rank<'g>(&self, generator: &'g Generator) -> Option<(bool, bool, &'g EventId)> {
        let (state, valid_to) = (&generator.state, self.uid.valid_to());
        let cadence = state.outline.movable_cadence()?;
        let opens_at = cadence.opening(valid_to);
        let is_known = state.outline.segment_of(valid_to).is_some_and(|segment| !segment.inferred)
            || cadence.index(state.block_timestamp, opens_at).is_some();
        let fits = match self.evidence {
            Evidence::TradedIn(block) => state.block_number <= block,
            // A reorg that moves a creation leaves an order in the orderbook under the start that it lost.
            Evidence::SignedFor(hash) => hash == generator.hash && (is_known || state.start_is_in_doubt()),
        };
        let in_its_life =
            state.block_timestamp <= valid_to && state.history.replaced_at.is_none_or(|end| opens_at <= end);
        (fits && in_its_life).then(|| (is_known, state.history.starts_read().next().is_none(), &state.event_id))
    }
}
