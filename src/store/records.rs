//! Which columns hold each of the ledger's records.

use alloy::primitives::B256;

use super::binary::{Columns, Outcome, from_columns, record, to_columns};
use crate::domain::{
    chain::blocks::{Block, BlockRange, Coverage, KeptBlock, SourceCoverage},
    facts::{Creation, FlashLoan, Invalidation, Mapping, OwnerRead, Pass, RootSet, Trade},
    generator::{
        Generator, GeneratorState, Outline, Polling, PublicColumns, Revisit, Segment,
        budgets::{self, Usage},
        goal::Goal,
        history::{History, Lapse, Sighting, Stretch},
        plan::Rules,
        summary::Figures,
        tally::{FeeTotal, Tally},
    },
    ids::Timestamp,
    ledger::{
        ChainRecord, Decoding, FlashLoanJob, FlashLoanRecord, LogEntry, LogMark, LoggedRow, OwnerRecord, PastEvent,
        Transaction,
    },
    obstacles::{
        funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
        obstacle::{Obstacle, Particulars},
    },
    orderbook::listing::{Intent, Progress},
    part::{
        Job, OrderState, Part, Traded,
        cause::WatchedSpan,
        order::{Cadence, Terms},
    },
    token::{Metadata, Token},
};

record!(Block { number hash timestamp });
record!(KeptBlock { holds_facts ..block: Block, });
record!(BlockRange { first last });
record!(SourceCoverage { source first_block blocks });
record!(Rules { max_precomputed_parts read_all_histories });
to_columns!(ChainRecord {
    head first_head history_end doubtful unverified indexed_at reorgs stamp revision sequence forgotten_stamp rules
    replan_after rematch_from
});
from_columns!(ChainRecord {
    epoch head first_head history_end doubtful unverified indexed_at reorgs stamp revision sequence forgotten_stamp
    rules replan_after rematch_from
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
    + claim = |entry| entry.event.as_ref().map(|event| &event.claim),
    + owner = |entry| entry.event.as_ref().map(|event| event.owner),
    + resolved_owner = |entry| entry.event.as_ref().and_then(|event| event.resolved_owner),
    + timestamp = |entry| entry.event.as_ref().map(|event| event.timestamp),
    + data = |entry| entry.event.as_ref().map(|event| &event.data),
    + retracts = |entry| entry.event.as_ref().and_then(|event| event.retracts),
});
from_columns!(PastEvent { claim sequence kind generator_id order_uid owner resolved_owner });
from_columns!(LogMark { sequence updated_at_block });

record!(Stretch { authorised start first_block first_at last_block last_at });
record!(Sighting { first_at last_at });
record!(Lapse { cause after by until });
record!(History { stretches sightings root_lapses replaced_at });
record!(Cadence { interval_seconds open_seconds count });
record!(Segment { first_valid_to count inferred superseded });
record!(Outline { polled needs_history plan_limit wanted_parts start cadence segments lapses last_valid_to alive_until });
record!(Revisit { from_valid_to after_uid to_valid_to });
record!(Goal { sell_token buy_token kind sell_amount buy_amount count starts_at ends_at cadence });
record!(FeeTotal { token amount });
record!(Tally {
    order_count settled_count fulfilled_count expired_count cancelled_count unasked_count sold bought fees fees_by_token
});
record!(GeneratorState {
    event_id owner block_number block_timestamp constants event_limit check_after never_block never_reason poll_limit
    owner_limit over_chain_budget history_read unscanned shares_orders written_parts expanded revisit restamps_parts watch
    wants_history watched is_obstructed is_blocked goal app_code last_part_filled_at last_traded_at is_followed
    is_unchecked pre_hook
    ..history: History,
    ..outline: Outline,
    ..tally: Tally,
    + figures = |state| Figures::of(state),
    + last_block = |state| state.last_block(),
    + removed_block = |state| state.removed_block(),
    + parts_to_sweep = |state| state.has_parts_to_sweep().then(|| state.outline.total_parts()),
    + counts_against_chain = |state| budgets::counts_against_chain(state.outline.wanted_parts),
});
record!(PublicColumns {
    resolved_owner owner_address_type order_status fill_status all_candidates_known limit_hit state sell_token buy_token
    ended_at updated_at_block revision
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
});
to_columns!(Decoding { decoded_params decode_error invalid_reason });
from_columns!(Creation {
    event_id owner handler salt static_input hash order_type constants merkle_root proof event_limit tx_hash
    block_number block_timestamp
});
from_columns!(Usage { event_id owner block_timestamp wanted_parts owner_limit over_chain_budget });
record!(RootSet { event_id owner root block_number block_timestamp });

record!(Terms { order_uid sell_amount buy_amount fee_amount kind });
record!(Traded { sold bought fee });
record!(Progress { status executed_sell_amount executed_buy_amount executed_fee });
record!(OrderState { status status_reason executed_sell_amount executed_buy_amount executed_fee });
record!(Part {
    generator_id origin found_block opens_at creation_date traded invalidated book book_fetched_at trusted asked_at
    missing searched_at closed_block cause promoted_at updated_at_block revision number sell_token buy_token fee_token
    lacks_details
    ..terms: Terms,
    ..state: OrderState,
    + valid_to = |part| part.valid_to(),
});
record!(Job {
    order_uid queue due_at counts_from wake_at wake_from looked_at changed_at book_fetched_at creation_date
    + owner = |job| job.order_uid.owner(),
});
to_columns!(Trade { order_uid tx_hash block_number block_timestamp log_index sell_amount buy_amount fee_amount });
from_columns!(Trade {
    order_uid tx_hash block_number block_timestamp log_index sell_amount buy_amount fee_amount
    + block_hash = |_| B256::ZERO,
});
to_columns!(Invalidation { order_uid block_number });
from_columns!(Invalidation { order_uid block_number + block_hash = |_| B256::ZERO, });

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

/// `None` unless the row has all of it.
pub(super) fn intent(row: &Columns<'_>, sell_amount: &str, buy_amount: &str) -> Outcome<Option<Intent>> {
    let (Some(kind), Some(sell_amount), Some(buy_amount)) =
        (row.get("kind")?, row.get(sell_amount)?, row.get(buy_amount)?)
    else {
        return Ok(None);
    };
    Ok(Some(Intent { kind, receiver: row.get("receiver")?, sell_amount, buy_amount }))
}
