//! Which columns hold each of the ledger's records. `field = "column"` marks the few whose names differ.

use alloy::primitives::B256;

use crate::{
    domain::{
        chain::{
            blocks::{Block, BlockRange, Coverage, KeptBlock, SourceCoverage},
            events::{FlashLoan, Invalidation, Mapping, Trade},
        },
        generator::{
            DerivedSchedule, FinalRefusal, Generator, GeneratorState, PartRange, Polling, PublicColumns,
            authorisation::{AuthorisationPeriod, Authorisations, ObservedOrders, ReadAt},
            budgets::{self, Usage},
            due::{DueWork, Revisit},
            facts::{Creation, RootSet},
            input::{Decoding, Rules},
            outcome::End,
            summary::Figures,
            tally::{FeeTotal, QuotedFills, Tally},
            terms::OrderTerms,
            traces::{LastEvent, LastEvents, OrderTrace, TwinOrders},
        },
        ids::Timestamp,
        ledger::{
            ChainRecord, FlashLoanJob, FlashLoanRecord, KeptGenerator, KeptPart, LogEntry, LoggedRow, PastEvent,
            Removal, StampedTrade, Transaction,
        },
        obstacles::{
            funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
            obstacle::{Obstacle, Particulars},
        },
        order::{Cadence, Terms},
        orderbook::{
            listing::{Intent, Progress},
            owner_history::{OwnerRead, OwnerRecord, Pass},
            quote::Quote,
        },
        part::{
            OrderState, Part, PartFacts, Traded,
            cause::WatchedSpan,
            job::{Job, Queue},
        },
        token::{Metadata, Token},
        unauthorised::UnauthorisedPeriod,
    },
    store::binary::{Columns, Outcome, from_columns, record, to_columns},
};

record!(Block { number hash timestamp });
record!(KeptBlock { holds_facts ..block: Block, });
record!(BlockRange { first last });
record!(SourceCoverage { source first_block blocks });
record!(Rules { max_precomputed_parts read_all_histories });
to_columns!(Removal { cause blocks });
from_columns!(Removal { cause blocks + spared = |_| Vec::new(), });
to_columns!(ChainRecord {
    head first_head history_end doubtful unverified indexed_at reorgs stamp revision sequence rules replan_after removal
    is_rebuilding
});
from_columns!(ChainRecord {
    epoch head first_head history_end doubtful unverified indexed_at reorgs stamp revision sequence forgotten_stamp
    rules replan_after removal is_rebuilding
    + coverage = |row| Coverage(row.get::<Vec<SourceCoverage>>("coverage")?.into_iter().map(|c| (c.source, c)).collect()),
});
to_columns!(LogEntry {
    sequence kind generator_id order_uid updated_at_block revision recorded_at
    + obstacle_kind = |entry| if let Some(LoggedRow::Obstacle(kind, _)) = entry.row { Some(kind) } else { None },
    + since_block = |entry| if let Some(LoggedRow::Obstacle(_, block)) = entry.row { Some(block) } else { None },
    + schedule_id = |entry| if let Some(LoggedRow::Schedule(id, _)) = entry.row { Some(id) } else { None },
    + auth_epoch = |entry| if let Some(LoggedRow::Schedule(_, epoch)) = entry.row { Some(epoch) } else { None },
    + token = |entry| if let Some(LoggedRow::Token(address)) = entry.row { Some(address) } else { None },
    + log_index = |entry| if let Some(LoggedRow::Trade { log_index, .. }) = entry.row { Some(log_index) } else { None },
    + tx_hash = |entry| match entry.row {
        Some(LoggedRow::Trade { tx_hash, .. }) => Some(tx_hash),
        _ => entry.event.as_ref().and_then(|event| event.tx_hash),
    },
    + block_number = |entry| match entry.row {
        Some(LoggedRow::Trade { block_number, .. }) => Some(block_number),
        _ => entry.event.as_ref().map(|event| event.block_number),
    },
    + claim = |entry| entry.event.as_ref().map(|event| &event.key),
    + owner = |entry| entry.event.as_ref().map(|event| event.owner),
    + resolved_owner = |entry| entry.event.as_ref().and_then(|event| event.resolved_owner),
    + timestamp = |entry| entry.event.as_ref().map(|event| event.timestamp),
    + data = |entry| entry.event.as_ref().map(|event| &event.data),
    + retracts = |entry| entry.event.as_ref().and_then(|event| event.retracts),
});
from_columns!(PastEvent { key = "claim" sequence kind generator_id order_uid owner resolved_owner data });

record!(AuthorisationPeriod { authorised start first_block first_at last_block last_at });
record!(ReadAt { block_number block_timestamp });
record!(ObservedOrders { first_at last_at });
record!(UnauthorisedPeriod { cause after by until });
record!(Authorisations {
    periods = "stretches" earlier_reads observed_orders = "sightings" other_root_periods = "root_lapses" replaced_at
});
record!(Cadence { interval_seconds open_seconds count });
record!(PartRange { first_valid_to count inferred superseded });
record!(DerivedSchedule { polled needs_history plan_limit wanted_parts start cadence part_ranges = "segments" unauthorised_periods = "lapses" last_valid_to alive_until });
record!(Revisit { from_valid_to after_uid to_valid_to });
record!(OrderTerms { sell_token buy_token kind sell_amount buy_amount count starts_at ends_at cadence });
record!(FeeTotal { token amount });
record!(QuotedFills { quoted_count promised_sold promised_bought delivered_sold delivered_bought });
record!(Tally {
    order_count settled_count fulfilled_count expired_count cancelled_count unasked_count unknown_fee_count
    awaited_trade_count sold bought fees fees_by_token
    ..quoted: QuotedFills,
});
record!(FinalRefusal { reason block_number block_timestamp was_watched });
record!(LastEvent { block_number block_timestamp valid_to });
record!(LastEvents { last_trade last_invalidation });
record!(TwinOrders { holder order_count settled_count fulfilled_count invalidated_count ..last_events: LastEvents, });
to_columns!(DueWork {
    needs_schedule needs_recount written_parts revisit restamps_parts is_correction wake_at
    + twin_orders_so_far = |due| unless_empty(&due.twin_orders_so_far),
});
from_columns!(DueWork {
    needs_schedule needs_recount written_parts revisit restamps_parts is_correction wake_at
    + twin_orders_so_far = |row| row.get::<Option<_>>("twin_orders_so_far")?.unwrap_or_default(),
});
to_columns!(GeneratorState {
    event_id owner block_number block_timestamp constants refusal event_limit poll_limit owner_limit over_chain_budget
    history_read unscanned watched is_unchecked app_code pre_hook terms = "goal" expanded latest_valid_to shares_orders missed_windows
    obstacles_are_known is_obstructed is_blocked is_followed end_is_announced awaits_outcome_since watch check_after wants_history
    ..authorisations: Authorisations,
    ..schedule: DerivedSchedule,
    ..tally: Tally,
    ..last_events: LastEvents,
    ..due: DueWork,
    + twin_orders = |state| unless_empty(&state.twin_orders),
    + figures = |state| Figures::of(state),
    + untimed_block = |state| state.last_events.last_trade.filter(|it| it.block_timestamp.is_none()).map(|it| it.block_number),
    + last_block = |state| state.last_block(),
    + removed_block = |state| state.removed_block(),
    + parts_to_sweep = |state| state.has_due_work().then(|| state.schedule.total_parts()),
    + counts_against_chain = |state| budgets::counts_against_chain(state.schedule.wanted_parts),
});
from_columns!(GeneratorState {
    event_id owner block_number block_timestamp constants refusal event_limit poll_limit owner_limit over_chain_budget
    history_read unscanned watched is_unchecked app_code pre_hook terms = "goal" expanded latest_valid_to shares_orders missed_windows
    obstacles_are_known is_obstructed is_blocked is_followed end_is_announced awaits_outcome_since watch check_after wants_history
    ..authorisations: Authorisations,
    ..schedule: DerivedSchedule,
    ..tally: Tally,
    ..last_events: LastEvents,
    ..due: DueWork,
    + twin_orders = |row| row.get::<Option<_>>("twin_orders")?.unwrap_or_default(),
});
to_columns!(PublicColumns {
    resolved_owner owner_address_type order_status fill_status all_candidates_known limit_hit state sell_token buy_token
    state_is_estimate orders_held_by updated_at_block revision
    + ended_at = |public| public.end.map(|end| end.at),
    + ended_after = |public| public.end.map(|end| end.after),
    + ended_by = |public| public.end.map(|end| end.by),
    + ended_at_is_estimate = |public| public.end.is_some_and(End::is_estimate),
});
from_columns!(PublicColumns {
    resolved_owner owner_address_type order_status fill_status all_candidates_known limit_hit state sell_token buy_token
    state_is_estimate orders_held_by updated_at_block revision
    + end = |row| match row.get("ended_at")? {
        Some(at) => Some(End { at, after: row.get("ended_after")?, by: row.get("ended_by")? }),
        None => None,
    },
});
record!(Polling {
    last_check_block last_poll_result next_check_block next_check_timestamp consecutive_try_next_block history_backfilled
});
// These are the public columns that can change.
to_columns!(Generator {
    order_type
    ..public: PublicColumns,
    ..polling: Polling,
    + event_id = |generator| generator.state.event_id,
    + additional_data = |generator| generator.additional_data(),
});
from_columns!(Generator {
    handler hash merkle_root order_type static_input undecodable
    ..state: GeneratorState,
    ..public: PublicColumns,
    ..polling: Polling,
    + new_creation = |_| None,
    + new_decoding = |_| None,
});
to_columns!(Decoding { decoded_params decode_error invalid_reason });
from_columns!(Creation {
    event_id owner handler salt static_input hash order_type constants merkle_root proof event_limit tx_hash
    block_number block_timestamp
});
from_columns!(OrderTrace { generator_id order_uid posted_at traded_in invalidated_in });
record!(KeptGenerator {
    event_id hash periods = "stretches" observed_orders = "sightings" watched refusal is_followed latest_valid_to
});
record!(KeptPart { generator_id creation_date sell_token buy_token found_block cause ..terms: Terms, });
from_columns!(Usage { event_id owner block_timestamp wanted_parts owner_limit over_chain_budget });
record!(RootSet { event_id owner root block_number block_timestamp });

record!(Terms { order_uid sell_amount buy_amount fee_amount kind });
record!(Traded { sold bought fee });
record!(Progress { status executed_sell_amount executed_buy_amount executed_fee });
record!(OrderState { status status_reason status_is_estimate executed_sell_amount executed_buy_amount executed_fee });
record!(Quote { kind sell_amount buy_amount fee_amount });
record!(PartFacts {
    origin found_block traded traded_in invalidated_in book book_fetched_at trusted lacks_details asked_at missing searched_at
    closed_block kept_cause quote quote_is_known
});
to_columns!(Part {
    generator_id opens_at creation_date creation_date_is_estimate number sell_token buy_token fee_token cause promoted_at
    quoted_amount updated_at_block revision
    ..terms: Terms,
    ..state: OrderState,
    ..facts: PartFacts,
    + valid_to = |part| part.valid_to(),
    + is_unasked = |part| part.job.is_some_and(|job| job.queue == Some(Queue::First)),
});
from_columns!(Part {
    generator_id opens_at creation_date creation_date_is_estimate number sell_token buy_token fee_token cause promoted_at
    quoted_amount updated_at_block revision
    ..terms: Terms,
    ..state: OrderState,
    ..facts: PartFacts,
    + job = |_| None,
});
record!(Job {
    order_uid queue due_at counts_from wake_at wake_from looked_at changed_at first_looked_at book_fetched_at
    creation_date
    + owner = |job| job.order_uid.owner(),
});
to_columns!(Trade { order_uid tx_hash block_number block_timestamp log_index sell_amount buy_amount fee_amount });
from_columns!(Trade {
    order_uid tx_hash block_number block_timestamp log_index sell_amount buy_amount fee_amount
    + block_hash = |_| B256::ZERO,
});
record!(StampedTrade { updated_at_block revision ..trade: Trade, });
to_columns!(Invalidation { order_uid block_number block_timestamp });
from_columns!(Invalidation { order_uid block_number block_timestamp + block_hash = |_| B256::ZERO, });

record!(Transaction { hash block_number block_timestamp });
to_columns!(Mapping {
    address owner address_type tx_hash block_number
    + resolution_depth = |mapping| mapping.address_type.resolution_depth(),
});
from_columns!(Mapping { address owner address_type tx_hash block_number + block_timestamp = |_| Timestamp(0), });
to_columns!(FlashLoan {
    order_uid adapter owner sell_token buy_token executed_sell_amount executed_buy_amount fee_amount valid_to tx_hash
    block_number block_timestamp
    + type = |loan| loan.r#type,
});
from_columns!(FlashLoan {
    order_uid adapter owner sell_token buy_token executed_sell_amount executed_buy_amount fee_amount valid_to tx_hash
    block_number block_timestamp
    + r#type = |row| row.get("type")?,
});
to_columns!(FlashLoanRecord {
    enriched_at enrichment_attempts
    ..loan: FlashLoan,
    + kind = |record| record.intent.map(|intent| intent.kind),
    + receiver = |record| record.intent.and_then(|intent| intent.receiver),
    + sell_amount_intended = |record| record.intent.map(|intent| intent.sell_amount),
    + buy_amount_intended = |record| record.intent.map(|intent| intent.buy_amount),
});
from_columns!(FlashLoanRecord {
    enriched_at enrichment_attempts job
    ..loan: FlashLoan,
    + intent = |row| intent(row, "sell_amount_intended", "buy_amount_intended")?,
});
record!(FlashLoanJob { order_uid from_history due_at });

record!(Pass { began_block began_at back_to next_offset pages failures has_holes newest_order_at });
record!(OwnerRead { owner running finished });
record!(OwnerRecord { stale stale_block tried_at ..read: OwnerRead, + last_block = |record| record.last_block(), });

record!(WatchedSpan { since last_block last_at until });
record!(Particulars { sell_token needed available detail });
to_columns!(Obstacle {
    kind since_block since_timestamp since_is_estimate last_seen_at until_block until_timestamp updated_at_block revision
    ..particulars: Particulars,
    + conditional_order_generator_id = |obstacle| obstacle.generator_id,
    + advice = |obstacle| obstacle.advice(),
});
from_columns!(Obstacle {
    kind since_block since_timestamp since_is_estimate last_seen_at until_block until_timestamp updated_at_block revision
    ..particulars: Particulars,
    + generator_id = |row| row.get("conditional_order_generator_id")?,
});
record!(ScheduleId { poller id });
record!(LogPosition { block_number tx_index log_index });
record!(FundingSchedule {
    auth_epoch owner funder params_hash generator_id revoked_block pulled_amount updated_at_block revision
    ..schedule: ScheduleId,
    ..position: LogPosition,
    + status = |schedule| schedule.status(),
});
record!(FundingEvent { order_digest amount ..schedule: ScheduleId, ..position: LogPosition, });
record!(Metadata { symbol name decimals });
record!(Token { address named_block failed_reads updated_at_block revision ..metadata: Metadata, });

/// The row's intent. `None` unless the row has all of its required columns.
pub fn intent(row: &Columns<'_>, sell_amount: &str, buy_amount: &str) -> Outcome<Option<Intent>> {
    let (Some(kind), Some(sell_amount), Some(buy_amount)) =
        (row.get("kind")?, row.get(sell_amount)?, row.get(buy_amount)?)
    else {
        return Ok(None);
    };
    Ok(Some(Intent { kind, receiver: row.get("receiver")?, sell_amount, buy_amount }))
}

/// Stores empty counts as null, which takes no room. Few generators have a twin.
fn unless_empty(orders: &TwinOrders) -> Option<&TwinOrders> {
    (*orders != TwinOrders::default()).then_some(orders)
}
