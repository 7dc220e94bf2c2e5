-- The files of this folder make a new database of today's format, in one transaction, in DATABASE_SCHEMA.
-- Hex values are lower-case text with 0x, times are Unix seconds, and all text sorts by bytes.

-- Labels are in the order that clients sort by. Order types are added at start, from the code.
create type order_type as enum ();
create type order_status as enum ('Active', 'Cancelled', 'Completed');
create type address_type as enum ('cowshed_proxy', 'flash_loan_helper');
create type discrete_order_status as enum ('open', 'fulfilled', 'unfilled', 'expired', 'cancelled');
create type flash_loan_order_source as enum ('aave');
create type flash_loan_order_type as enum ('RepayWithCollateral', 'CollateralSwap', 'DebtSwap');
create type flash_loan_order_kind as enum ('sell', 'buy');
create type fill_status as enum ('none', 'partial', 'full');
create type status_reason as enum (
    'filled', 'partially_filled', 'never_posted', 'posted_not_filled', 'parent_removed', 'invalidated',
    'cancelled_on_orderbook'
);
create type obstacle_kind as enum (
    'balance', 'allowance', 'fallback_handler', 'domain_verifier', 'swap_guard', 'signature', 'condition',
    'funder_balance', 'funder_allowance', 'not_posted', 'too_small', 'price', 'refused'
);
create type expiry_cause as enum (
    'balance', 'allowance', 'fallback_handler', 'domain_verifier', 'swap_guard', 'signature', 'condition',
    'funder_balance', 'funder_allowance', 'not_posted', 'too_small', 'price', 'refused', 'no_obstacle', 'unobserved'
);
create type funding_schedule_status as enum ('live', 'revoked');
create type lifecycle_state as enum (
    'invalid', 'filled', 'cancelled', 'partially_filled', 'expired', 'blocked', 'scheduled', 'waiting', 'trading'
);
create type change_kind as enum (
    'created', 'part_posted', 'part_traded', 'part_expired', 'part_cancelled', 'obstacle_opened', 'obstacle_closed',
    'completed', 'cancelled', 'flash_loan_traded', 'retracted', 'generator_withdrawn', 'part_withdrawn',
    'candidate_withdrawn', 'trade_withdrawn', 'obstacle_withdrawn', 'schedule_withdrawn', 'token_withdrawn'
);

-- Values inside the ledger's records. Each mirrors the type that src/store/commit/records.rs maps it to.
create type block_ref as (number bigint, hash text, timestamp bigint);
create type block_span as (first bigint, last bigint);
create type plan_rules as (max_precomputed_parts bigint, read_all_histories boolean);
create type order_progress as (
    status discrete_order_status, executed_sell_amount numeric, executed_buy_amount numeric, executed_fee numeric
);
create type order_quote as (kind text, sell_amount numeric, buy_amount numeric, fee_amount numeric);
create type trade_sums as (sold numeric, bought numeric, fee numeric);
create type generator_stretch as (
    authorised boolean, start numeric, first_block bigint, first_at bigint, last_block bigint, last_at bigint
);
create type read_at as (block_number bigint, block_timestamp bigint);
create type generator_sighting as (first_at bigint, last_at bigint);
create type generator_lapse as (cause text, after bigint, by bigint, until bigint);
create type watched_span as (since bigint, last_block bigint, last_at bigint, until bigint);
create type schedule_cadence as (interval_seconds bigint, open_seconds bigint, count bigint);
create type schedule_segment as (first_valid_to bigint, count bigint, inferred boolean, superseded generator_lapse);
create type generator_goal as (
    sell_token text, buy_token text, kind text, sell_amount numeric, buy_amount numeric, count bigint, starts_at bigint,
    ends_at bigint, cadence schedule_cadence
);
create type fee_total as (token text, amount numeric);
create type part_revisit as (from_valid_to bigint, after_uid text, to_valid_to bigint);
create type history_pass as (
    began_block bigint, began_at bigint, back_to bigint, next_offset bigint, pages bigint, failures bigint,
    has_holes boolean, newest_order_at bigint
);
create type fact_removal as (cause text, blocks int8multirange);
create type final_refusal as (reason text, block_number bigint, block_timestamp bigint, was_watched boolean);
create type last_event as (block_number bigint, block_timestamp bigint, valid_to bigint);
create type twin_orders as (
    holder text, order_count bigint, settled_count bigint, fulfilled_count bigint, invalidated_count bigint,
    last_trade last_event, last_invalidation last_event
);
