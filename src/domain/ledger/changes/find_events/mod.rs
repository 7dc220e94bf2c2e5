//! Works out which events a commit has made true or false. Only what happened after indexing began is *news* and gets
//! an event. The rest is history.

mod data;

use std::time::Duration;

use serde_json::Value;

use super::{
    deletions::deleted,
    events::{EmitPolicy, EventChanges, PendingEvent},
};
use crate::domain::{
    chain::{blocks::Block, events::Trade},
    generator::{Generator, GeneratorStatus, authorisation::AuthorisationPeriod, outcome::LifecycleState},
    ids::{EventId, OrderUid},
    ledger::{
        OrderEvents,
        log::{ChangeKind, Event, EventKey},
        rows::Rows,
    },
    obstacles::obstacle::Obstacle,
    orderbook::listing::OrderStatus,
    part::{Part, StatusReason},
};

/// A quote that comes later than this after a part's expiry changes its cause without an event.
const LATEST_NEWS_OF_A_QUOTE: Duration = Duration::from_secs(3_600);

pub fn of(rows: &Rows<'_>, is_continuing: bool) -> EventChanges {
    let Some(first) = rows.chain.first_head else { return EventChanges::default() };
    let mut finder = EventFinder { rows, first, is_continuing, found: EventChanges::default() };
    rows.order_events.changes().for_each(|(before, after)| finder.trades(before, after));
    rows.parts.changes().for_each(|(before, after)| finder.part(before, after));
    rows.generators.changes().for_each(|(before, after)| finder.generator(before, after));
    rows.obstacles.changes().for_each(|(before, after)| finder.obstacle(before, after));
    finder.flash_loans();
    finder.found.now_false.extend(rows.orphaned_events.iter().cloned());
    finder.found
}

struct EventFinder<'a> {
    rows: &'a Rows<'a>,
    /// The head when indexing first began. Whatever happened up to it is history.
    first: Block,
    is_continuing: bool,
    found: EventChanges,
}

impl<'a> EventFinder<'a> {
    /// An event dated at the head. Callers overwrite the fields that they know better.
    fn pending(
        &self,
        kind: ChangeKind,
        generator: &Generator,
        order_uid: Option<OrderUid>,
        data: Value,
    ) -> PendingEvent {
        let (head, id) = (self.rows.chain.head(), generator.id());
        let event = Event {
            key: order_uid.map_or_else(|| EventKey::new(kind, id), |uid| EventKey::new(kind, uid)),
            owner: generator.state.owner,
            resolved_owner: generator.public.resolved_owner,
            tx_hash: None,
            block_number: head.number,
            timestamp: head.timestamp,
            data,
            retracts: None,
        };
        let (generator_id, policy) = (Some(id.clone()), EmitPolicy::Always);
        PendingEvent { kind, generator_id, order_uid, event, happened_at: head.timestamp, policy }
    }

    /// Whether this commit only corrects what an earlier release stored of the generator.
    fn is_correcting(&self, id: &EventId) -> bool {
        self.is_continuing && self.rows.generators.stored(id).is_some_and(|stored| stored.state.due.is_correction)
    }

    fn holder(&self, part: &Part) -> &'a Generator {
        self.rows.generators.get(&part.generator_id).expect("a part has a generator")
    }

    fn trades<'e>(&mut self, before: Option<&'e OrderEvents>, after: Option<&'e OrderEvents>) {
        self.found.now_false.extend(OrderEvents::only_public_in(before, after).map(|lost| trade_key(lost, before)));
        // A trade whose log had no time gets its event once the time has been fetched.
        let timed = |side| {
            OrderEvents::public_trades(side).iter().filter_map(|it| Some((&it.trade, it.trade.block_timestamp?)))
        };
        let new = timed(after).filter(|(trade, _)| timed(before).all(|(logged, _)| logged.log() != trade.log()));
        for (trade, time) in new.filter(|(trade, _)| trade.block_number > self.first.number) {
            let part = self.rows.parts.get(&trade.order_uid).expect("a public trade has a part");
            let (holder, uid) = (self.holder(part), Some(part.uid()));
            let mut traded = self.pending(ChangeKind::PartTraded, holder, uid, data::trade(holder, part, trade));
            traded.happened_at = time;
            let event = &mut traded.event;
            (event.key, event.tx_hash) = (trade_key(trade, after), Some(trade.tx_hash));
            (event.block_number, event.timestamp) = (trade.block_number, time);
            self.found.now_true.push(traded);

            // A trade can be found after the end of its part or generator was announced. Those events must then be
            // repeated after it.
            if !holder.state.end_is_announced {
                // A reindex resets `end_is_announced`, but keeps the events, so one for the end may still stand.
                let ends = [ChangeKind::Completed, ChangeKind::Cancelled].map(|kind| EventKey::new(kind, holder.id()));
                self.found.ends_after_trades.extend(ends.map(|end| [trade_key(trade, after), end]));
            }
            let part_end = part_ending(part).map(|kind| self.part_event(kind, part));
            for end in part_end.into_iter().chain(self.end_event(holder)) {
                self.found
                    .now_true
                    .push(PendingEvent { policy: EmitPolicy::AgainAfter(trade_key(trade, after)), ..end });
            }
        }
    }

    fn part(&mut self, before: Option<&Part>, after: Option<&Part>) {
        let outcome = |part: &Part| {
            let state = (part.state.status, part.state.status_reason, part.cause);
            (state, part.facts.invalidated_in, part.generator_id.clone())
        };
        let part = after.or(before).expect("a change has a side");
        let is_confirmed_now = before.is_some_and(Part::awaits_trades) && !part.awaits_trades();
        // A solver can fill an order in part before anyone posts it.
        let is_listed_now = before.is_some_and(|it| it.facts.book.is_none()) && part.facts.book.is_some();
        let is_posted_now = is_listed_now && part.state.status == Some(OrderStatus::Open);
        if before.map(outcome) == after.map(outcome) && !is_confirmed_now && !is_posted_now
            || self.is_correcting(&part.generator_id)
        {
            return;
        }
        // After an upgrade, quotes arrive for parts that expired long ago. The better cause that they give gets no event.
        let has_gained_only_a_quote = before.zip(after).is_some_and(|(before, after)| {
            let explained = Part { cause: before.cause.map(|cause| cause.or_the_market(after)), ..before.clone() };
            before.facts.quote.is_none() && outcome(&explained) == outcome(after)
        });
        let is_long_over = self.rows.chain.head().timestamp.since(part.valid_to()) > LATEST_NEWS_OF_A_QUOTE;
        if has_gained_only_a_quote && is_long_over && !is_confirmed_now {
            return;
        }
        let [was, is] = [before, after].map(|part| part.and_then(|part| part.state.status));
        let is_no_order_now = was.is_some() && is.is_none();
        let untrue = before.and_then(part_ending).into_iter().chain(is_no_order_now.then_some(ChangeKind::PartPosted));
        self.found.now_false.extend(untrue.map(|kind| EventKey::new(kind, part.uid())));

        let is_decided = after.is_none() || is.is_some() && !self.is_about_to_end(part);
        if is_decided && part.valid_to() >= self.first.timestamp {
            // Retract any other kind of end. A reindex writes the part anew and keeps its events, so `before` does not
            // show every event that stands.
            let ends = [ChangeKind::PartExpired, ChangeKind::PartCancelled].into_iter();
            let others = ends.filter(|kind| Some(*kind) != after.and_then(part_ending));
            self.found.now_false.extend(others.map(|kind| EventKey::new(kind, part.uid())));
        }

        let opening = (is == Some(OrderStatus::Open)).then_some(ChangeKind::PartPosted);
        let Some(kind) = after.and_then(part_ending).or(opening) else { return };
        if part.awaits_trades() {
            return;
        }
        // An order that was first seen filled has had no event for its posting.
        let may_lack_posting = is_posted_now || matches!(was, None | Some(OrderStatus::Fulfilled));
        let is_news = self.is_news(kind, before, part) && (kind != ChangeKind::PartPosted || may_lack_posting);
        // Skip new parts from history. They are many, and have no event that could need retracting.
        if is_news || was.is_some() {
            let policy = if is_news { EmitPolicy::Always } else { EmitPolicy::AfterRetraction };
            self.found.now_true.push(PendingEvent { policy, ..self.part_event(kind, part) });
        }
    }

    /// Whether the part is open, or expired, only because its trades are not indexed yet.
    fn is_about_to_end(&self, part: &Part) -> bool {
        let closes_at = part.closes_at(self.holder(part).state.parent_of(part.valid_to()));
        part.awaits_trades()
            || part.state.status == Some(OrderStatus::Open) && closes_at <= self.rows.chain.head().timestamp
    }

    fn part_event(&self, kind: ChangeKind, part: &Part) -> PendingEvent {
        let holder = self.holder(part);
        let mut pending = self.pending(kind, holder, Some(part.uid()), data::part(holder, part));
        if kind == ChangeKind::PartPosted {
            pending.happened_at = pending.happened_at.min(part.opens().max(holder.state.block_timestamp));
        } else if kind == ChangeKind::PartExpired {
            pending.happened_at = pending.happened_at.min(part.valid_to().next());
            pending.event.timestamp = pending.happened_at;
        }
        pending
    }

    /// The event for the generator's end. `None` unless that end is announced.
    fn end_event(&self, generator: &Generator) -> Option<PendingEvent> {
        let ((kind, _), end) = announced_end(generator).zip(generator.public.end)?;
        let mut ended = self.pending(kind, generator, None, data::generator(generator));
        ended.event.timestamp = end.at;
        Some(ended)
    }

    /// Whether the part reached this state after indexing began.
    fn is_news(&self, kind: ChangeKind, before: Option<&Part>, part: &Part) -> bool {
        let (first, holder) = (self.first, &self.holder(part).state);
        let opened_since = part.available_at() > first.timestamp;
        let closed_since = part.valid_to() >= first.timestamp;
        let was_asked_about =
            before.is_some_and(|before| before.facts.asked_at.is_some() || before.facts.book.is_some());
        match (kind, part.state.status_reason) {
            // The event for its end comes next, or already stands from before a reindex.
            (ChangeKind::PartPosted, _) if self.is_about_to_end(part) => false,
            (ChangeKind::PartPosted, _) => opened_since || was_asked_about && part.facts.book.is_some(),
            // A generator can be created with windows in the past, which nobody was waiting on.
            (ChangeKind::PartExpired, _) => closed_since && part.valid_to() >= holder.block_timestamp,
            (_, Some(StatusReason::ParentRemoved)) => {
                holder.schedule.cut(part.valid_to()).is_some_and(|unauthorised| holder.saw_begin(unauthorised, first))
            }
            (_, Some(StatusReason::Invalidated)) => part.facts.invalidated_in > Some(first.number),
            _ => opened_since || was_asked_about && closed_since,
        }
    }

    fn generator(&mut self, before: Option<&Generator>, after: Option<&Generator>) {
        let generator @ Generator { state, public, .. } = after.or(before).expect("a change has a side");
        if self.is_correcting(generator.id()) {
            return;
        }
        let [was, is] = [before, after].map(|generator| generator.and_then(announced_end));
        // A reindex forgets that an end was announced, so `was` can be `None` while its event stands. `endedAt`, or
        // a read that finds a change, still shows that the generator has come back.
        let has_new_period = |before: &Generator| {
            (1..state.authorisations.periods.len()).contains(&before.state.authorisations.periods.len())
        };
        let runs_again = public.end.is_none() && before.is_some_and(|it| it.public.end.is_some() || has_new_period(it));
        if was != is || runs_again || after.is_none() {
            // Retract both kinds of end. After a reindex or an upgrade, the standing event may be of the other kind.
            let kinds = [ChangeKind::Completed, ChangeKind::Cancelled].into_iter();
            let kinds = kinds.chain(after.is_none().then_some(ChangeKind::Created));
            self.found.now_false.extend(kinds.map(|kind| EventKey::new(kind, generator.id())));
        }
        let last_kept = after.and_then(|after| after.state.authorisations.periods.last()).map(|last| last.first_block);
        let periods = before.into_iter().flat_map(|before| &before.state.authorisations.periods);
        let lost = periods.filter(|period| Some(period.first_block) > last_kept);
        self.found.now_false.extend(lost.map(|period| return_key(generator.id(), period)));
        if after.is_none() {
            return;
        }

        let pending = |kind| self.pending(kind, generator, None, data::generator(generator));
        let (is_recent, mut now_true) = (state.block_number > self.first.number, Vec::new());
        if before.is_none() && is_recent {
            let mut created = pending(ChangeKind::Created);
            created.event.tx_hash = generator.new_creation.as_ref().map(|creation| creation.tx_hash);
            (created.event.block_number, created.event.timestamp) = (state.block_number, state.block_timestamp);
            now_true.push(created);
        }
        if was != is {
            now_true.extend(self.end_event(generator));
        }
        // The owner has brought the generator back. If its end was history, there is no retraction to say so, so
        // announce it again.
        let had_ended = before.is_some_and(|it| it.public.end.is_some() && it.state.awaits_outcome_since.is_none());
        if let Some(period) = state.authorisations.periods.last().filter(|_| had_ended && public.end.is_none())
            && (is_recent || state.is_followed)
        {
            let mut again = PendingEvent { policy: EmitPolicy::UnlessRetraction, ..pending(ChangeKind::Created) };
            again.event.key = return_key(generator.id(), period);
            now_true.push(again);
        }
        self.found.now_true.extend(now_true);
    }

    fn obstacle(&mut self, before: Option<&Obstacle>, after: Option<&Obstacle>) {
        let obstacle = after.or(before).expect("a change has a side");
        if self.rows.forgotten_obstacles.contains(&obstacle.key()) {
            return;
        }
        let opened = [before, after].map(|side| side.map(|it| (it.since_block, it.since_timestamp)));
        let closed = [before, after].map(|side| side.and_then(|it| it.until_block.zip(it.until_timestamp)));
        for (kind, moments) in [(ChangeKind::ObstacleOpened, opened), (ChangeKind::ObstacleClosed, closed)] {
            match moments {
                [Some(_), None] => self.found.now_false.push(obstacle_key(kind, obstacle)),
                [None, Some(moment)] if !self.is_correcting(&obstacle.generator_id) => {
                    let generator =
                        self.rows.generators.get(&obstacle.generator_id).expect("an obstacle has a generator");
                    let mut pending = self.pending(kind, generator, None, data::obstacle(generator, obstacle, kind));
                    pending.event.key = obstacle_key(kind, obstacle);
                    (pending.event.block_number, pending.event.timestamp) = moment;
                    pending.happened_at = pending.event.timestamp;
                    if kind == ChangeKind::ObstacleClosed {
                        pending.policy = EmitPolicy::After(obstacle_key(ChangeKind::ObstacleOpened, obstacle));
                    }
                    self.found.now_true.push(pending);
                }
                _ => {}
            }
        }
    }

    fn flash_loans(&mut self) {
        let kind = ChangeKind::FlashLoanTraded;
        self.found
            .now_false
            .extend(deleted(&self.rows.flash_loans).map(|gone| EventKey::new(kind, gone.loan.order_uid)));
        let new = self.rows.flash_loans.edits().filter_map(|(before, after)| after.filter(|_| before.is_none()));
        for loan in new.map(|record| &record.loan).filter(|loan| loan.block_number > self.first.number) {
            let event = Event {
                key: EventKey::new(kind, loan.order_uid),
                owner: loan.adapter,
                resolved_owner: loan.owner,
                tx_hash: Some(loan.tx_hash),
                block_number: loan.block_number,
                timestamp: loan.block_timestamp,
                data: data::flash_loan(loan),
                retracts: None,
            };
            let (order_uid, happened_at, policy) = (Some(loan.order_uid), loan.block_timestamp, EmitPolicy::Always);
            self.found.now_true.push(PendingEvent { kind, generator_id: None, order_uid, event, happened_at, policy });
        }
    }
}

/// The kind of event for the part's end. A fill has none, because its trade has an event.
fn part_ending(part: &Part) -> Option<ChangeKind> {
    match part.state.status? {
        OrderStatus::Expired => Some(ChangeKind::PartExpired),
        OrderStatus::Cancelled => Some(ChangeKind::PartCancelled),
        OrderStatus::Open | OrderStatus::Fulfilled => None,
    }
}

fn announced_end(Generator { state, public, .. }: &Generator) -> Option<(ChangeKind, LifecycleState)> {
    let is_cancelled = match public.state {
        LifecycleState::Invalid => public.order_status == GeneratorStatus::Cancelled,
        other => other == LifecycleState::Cancelled,
    };
    let kind = if is_cancelled { ChangeKind::Cancelled } else { ChangeKind::Completed };
    state.end_is_announced.then_some((kind, public.state))
}

/// The key of a trade among its order's `events`. It names the transaction only where a provider has repeated a log
/// index, because another provider may give the same trade another hash.
fn trade_key(trade: &Trade, events: Option<&OrderEvents>) -> EventKey {
    let Trade { order_uid, block_number, log_index, tx_hash, .. } = trade;
    let mut others = events.into_iter().flat_map(OrderEvents::trades).filter(|other| other.tx_hash < *tx_hash);
    let is_repeated = others.any(|other| (other.block_number, other.log_index) == (*block_number, *log_index));
    let transaction = if is_repeated { format!(" {tx_hash}") } else { String::new() };
    EventKey::new(ChangeKind::PartTraded, format_args!("{order_uid} {block_number} {log_index}{transaction}"))
}

/// The key of a generator's return. It names the read that found the return, so a reorg that loses the read retracts
/// the event.
fn return_key(id: &EventId, period: &AuthorisationPeriod) -> EventKey {
    EventKey::new(ChangeKind::Created, format_args!("{id} again {}", period.first_block))
}

fn obstacle_key(kind: ChangeKind, obstacle: &Obstacle) -> EventKey {
    let Obstacle { generator_id, since_block, .. } = obstacle;
    EventKey::new(kind, format_args!("{generator_id} {} {since_block}", <&str>::from(obstacle.kind)))
}
