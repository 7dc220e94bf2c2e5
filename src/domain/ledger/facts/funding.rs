//! The pollers' events, in whatever order they are found: registrations of funding schedules, pulls and revocations.

use std::collections::{BTreeMap, BTreeSet};

use super::kind::{FactKind, Removed};
use crate::domain::{
    chain::blocks::BlockRange,
    facts::Facts,
    ids::Amount,
    ledger::{FundingEventFilter, OrderName, Removal, ScheduleFilter, Store, loaded::Loaded, rows::Rows},
    obstacles::funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
};

/// Anyone can register schedules for an order, so only this many of the oldest are linked to a later creation of it.
const MOST_LINKED: usize = 1_000;

/// For each id, the blocks in which its events have changed.
type Touched = Vec<(ScheduleId, BlockRange)>;

pub struct Funding;

impl FactKind for Funding {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let registered = facts.registrations.iter().map(|new| (new.schedule, new.position));
        let touched = touched(registered.chain(facts.funding_events.iter().map(FundingEvent::key)));
        let mut events = Loaded::default();
        load_around(store, &touched, &mut events, rows).await?;
        rows.schedules.load(store, facts.registrations.iter().map(FundingSchedule::key)).await?;

        let mut names = BTreeSet::new();
        for new in &facts.registrations {
            if rows.schedules.get(&new.key()).is_none() {
                rows.schedules.insert(new.clone());
                rows.report.new_events += 1;
                names.insert((new.owner, new.params_hash));
            }
        }
        // Another endpoint may give the same log another index.
        let content = |event: &FundingEvent| (event.schedule, event.position.block_number, event.order_digest);
        let stored = BTreeSet::from_iter(events.iter().map(content));
        events.note_absent(facts.funding_events.iter().map(FundingEvent::key));
        facts
            .funding_events
            .iter()
            .filter(|new| !stored.contains(&content(new)))
            .for_each(|new| events.insert(new.clone()));
        facts.funding_blocks.iter().for_each(|block| rows.keep_if_not_final(*block));

        touched.into_iter().for_each(|(id, range)| recount(id, range, &events, &mut rows.schedules));
        rows.report.new_events += events.save(store).await? as u64;
        link_to_generators(store, &names, rows).await
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let (mut events, limit) = (Loaded::<FundingEvent>::default(), rows.policy.parts_per_commit);
        let schedules = rows.schedules.select(store, &ScheduleFilter::InBlocks(removal.blocks.clone()), limit).await?;
        let lost_events = events.select(store, &FundingEventFilter::InBlocks(removal.blocks.clone()), limit).await?;
        let registered =
            schedules.iter().filter_map(|key| rows.schedules.stored(key)).map(|it| (it.schedule, it.position));
        let touched = touched(registered.chain(lost_events.iter().copied()));
        load_around(store, &touched, &mut events, rows).await?;

        schedules.iter().for_each(|key| rows.schedules.delete(key));
        lost_events.iter().for_each(|key| events.delete(key));
        touched.into_iter().for_each(|(id, range)| recount(id, range, &events, &mut rows.schedules));
        events.save(store).await?;
        Ok(Removed::up_to(schedules.len().max(lost_events.len()), limit))
    }
}

fn touched(events: impl Iterator<Item = (ScheduleId, LogPosition)>) -> Touched {
    let mut touched = BTreeMap::new();
    for (id, LogPosition { block_number, .. }) in events {
        let range = touched.entry(id).or_insert(BlockRange::single(block_number));
        *range = BlockRange { first: range.first.min(block_number), last: range.last.max(block_number) };
    }
    Vec::from_iter(touched)
}

async fn load_around<S: Store>(
    store: &S,
    touched: &Touched,
    events: &mut Loaded<FundingEvent>,
    rows: &mut Rows<'_>,
) -> Result<(), S::Error> {
    if !touched.is_empty() {
        rows.schedules.select(store, &ScheduleFilter::Around(touched.clone()), usize::MAX).await?;
        events.select(store, &FundingEventFilter::Around(touched.clone()), usize::MAX).await?;
    }
    Ok(())
}

/// Recomputes the pulled amounts and revocations after a change. Each pull or revocation belongs to the registration
/// before it.
///
/// The events from `changed` up to the next registration are subtracted from the schedules that had them, and added to
/// those that have them now. Earlier events are not read, so a pull costs the same however many came before it.
fn recount(
    id: ScheduleId,
    changed: BlockRange,
    events: &Loaded<FundingEvent>,
    schedules: &mut Loaded<FundingSchedule>,
) {
    let first_epoch = (id, Amount::default());
    let by_position =
        |schedule: &FundingSchedule| (schedule.schedule == id).then(|| (schedule.position, schedule.key()));
    let before = BTreeMap::from_iter(schedules.stored_range(first_epoch..).map_while(by_position));
    let after = BTreeMap::from_iter(schedules.range(first_epoch..).map_while(by_position));
    let holder = |schedules: &BTreeMap<LogPosition, _>, event: &FundingEvent| {
        schedules.range(..event.position).next_back().map(|(_, key)| *key)
    };

    let from = (id, LogPosition { block_number: changed.first, tx_index: 0, log_index: 0 });
    let end = before.keys().find(|position| position.block_number > changed.last);
    let is_affected = |event: &&FundingEvent| event.schedule == id && end.is_none_or(|end| event.position < *end);
    for event in events.stored_range(from..).take_while(is_affected) {
        if let Some(schedule) = holder(&before, event).and_then(|key| schedules.edit(&key)) {
            schedule.pulled_amount.0 = schedule.pulled_amount.0.saturating_sub(event.amount.0);
            schedule.revoked_block = schedule.revoked_block.filter(|block| *block < changed.first);
        }
    }
    for event in events.range(from..).take_while(is_affected) {
        if let Some(schedule) = holder(&after, event).and_then(|key| schedules.edit(&key)) {
            schedule.pulled_amount = schedule.pulled_amount.plus(event.amount);
            let revocation = event.order_digest.is_none().then_some(event.position.block_number);
            schedule.revoked_block = schedule.revoked_block.or(revocation);
        }
    }
}

/// Links each funding schedule to the newest creation of its order. A Merkle leaf cannot be funded.
pub async fn link_to_generators<S: Store>(
    store: &S,
    names: &BTreeSet<OrderName>,
    rows: &mut Rows<'_>,
) -> Result<(), S::Error> {
    if names.is_empty() {
        return Ok(());
    }
    rows.schedules.select(store, &ScheduleFilter::For(names.iter().copied().collect()), MOST_LINKED).await?;
    let named = rows.schedules.iter().map(|schedule| (schedule.key(), (schedule.owner, schedule.params_hash)));
    let named = Vec::from_iter(named.filter(|(_, name)| names.contains(name)));
    rows.load_named(store, named.iter().map(|(_, name)| *name)).await?;

    let fundable = rows.generators.iter().filter(|generator| generator.merkle_root.is_none());
    let newest =
        BTreeMap::from_iter(fundable.map(|generator| ((generator.state.owner, generator.hash), generator.id())));
    for (key, name) in named {
        rows.schedules.edit(&key).into_iter().for_each(|row| row.generator_id = newest.get(&name).copied().cloned());
    }
    Ok(())
}
