-- A generator's end gets bounds, twins name each other, and removals and reindexing go in slices. Every generator is
-- then derived again in the background, which corrects its row and gives it a new cursor, and writes no event.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

create type fact_removal as (cause text, blocks int8multirange);
create type final_refusal as (reason text, block_number bigint, block_timestamp bigint, was_watched boolean);
create type last_event as (block_number bigint, block_timestamp bigint, valid_to bigint);
create type twin_orders as (
    holder text, order_count bigint, settled_count bigint, fulfilled_count bigint, invalidated_count bigint,
    last_trade last_event, last_invalidation last_event
);

-- Trades are fetched again where some were still to be offered to their generators.
update coverage v set blocks = blocks - int8multirange(int8range(oldest.block_number, null))
from chain_state c, lateral (select min(block_number) from unmatched_trade where chain_id = c.chain_id and block_number >= c.rematch_from) oldest (block_number)
where (v.chain_id, v.source) = (c.chain_id, 'trades') and oldest.block_number is not null;
alter table chain_state drop rematch_from, add removal fact_removal, add is_rebuilding boolean not null default false;

alter table invalidation add block_timestamp bigint;
update invalidation i set block_timestamp = b.timestamp
from block b where (b.chain_id, b.number) = (i.chain_id, i.block_number) and b.timestamp > 0;
create index invalidation_untimed on invalidation (chain_id, block_number) where block_timestamp is null;

alter table part add traded_in bigint, add invalidated_in bigint, add kept_cause expiry_cause,
    add creation_date_is_estimate boolean not null default false, add is_unasked boolean not null default false;
update part p set
    traded_in = (select max(block_number) from matched_trade where (chain_id, order_uid) = (p.chain_id, p.order_uid)),
    invalidated_in = (select min(block_number) from invalidation where (chain_id, order_uid) = (p.chain_id, p.order_uid))
where traded is distinct from null or invalidated;
update part p set is_unasked = true from part_job j where (j.chain_id, j.order_uid, j.queue) = (p.chain_id, p.order_uid, 'first');
delete from part_job where queue = 'first';
alter table part drop invalidated;
alter table part_job add first_looked_at bigint;

alter table generator_state add layout text, add refusal final_refusal, add last_trade last_event,
    add last_invalidation last_event, add untimed_block bigint, add latest_valid_to bigint not null default 0,
    add twin_orders twin_orders, add twin_orders_so_far twin_orders, add missed_windows bigint not null default 0,
    add unknown_fee_count bigint not null default 0, add awaited_trade_count bigint not null default 0,
    add end_is_announced boolean not null default false, add awaits_outcome_since bigint,
    add needs_schedule boolean not null default false, add needs_recount boolean not null default false,
    add is_correction boolean not null default false, add wake_at bigint;

-- These sums follow Tally::of in src/domain/generator/tally.rs. The role may lack the right to make a temporary table.
create table part_sums as
select generator_id, max(valid_to) as latest_valid_to,
       count(*) filter (where executed_sell_amount > 0 and (is_behind or not coalesce(executed_fee > 0 or executed_fee = 0 and trusted, false))) as unknown_fee_count,
       count(*) filter (where case when traded is not distinct from null then (book).status = 'fulfilled' or (book).executed_sell_amount > 0
                                   else (book).executed_buy_amount > (traded).bought end) as awaited_trade_count,
       bool_or(is_behind) as has_lagging_response,
       max(valid_to) filter (where (book).status = 'expired' and status = 'expired') as last_expired_valid_to
from part, lateral (select coalesce((book).status <> 'fulfilled' and coalesce((book).executed_sell_amount, 0) < (traded).sold, false)) b (is_behind)
group by generator_id;

update generator_state s set
    layout = case when g.order_type::text = 'StopLoss' and g.decoded_params ->> 'validityBucketSeconds' is not null then 'StopLossV1' end,
    refusal = case when never_block is not null
                   then row(never_reason, never_block, coalesce(g.ended_at, (c.head).timestamp, 0), false)::final_refusal end,
    goal = case when goal is distinct from null then goal else row(null, null, null, null, null, null, null, null, null)::generator_goal end,
    figures = figures::jsonb || jsonb_build_object('partsWithUnknownFee', coalesce(p.unknown_fee_count, 0)),
    latest_valid_to = coalesce(p.latest_valid_to, 0),
    unknown_fee_count = coalesce(p.unknown_fee_count, 0),
    awaited_trade_count = coalesce(p.awaited_trade_count, 0),
    end_is_announced = g.ended_at is not null,
    written_parts = case when shares_orders then 0 else written_parts end,
    -- A part is revisited if the orderbook's word on it lacks our trade, or has overruled a removal that we saw.
    revisit = case when p.has_lagging_response or exists (select from unnest(lapses) l where l.by <= p.last_expired_valid_to)
                   then row(0, '0x' || repeat('0', 112), 4294967296)::part_revisit else revisit end,
    needs_schedule = true,
    needs_recount = true,
    is_correction = true,
    parts_to_sweep = order_count
from conditional_order_generator g join chain_state c using (chain_id) left join part_sums p on p.generator_id = g.event_id
where (g.chain_id, g.event_id) = (s.chain_id, s.event_id);
drop table part_sums;

alter table generator_state drop never_block, drop never_reason, drop last_part_filled_at, drop last_traded_at,
    alter goal set not null;
create index generator_state_waking on generator_state (chain_id, wake_at) where wake_at is not null;
create index generator_state_untimed on generator_state (chain_id, untimed_block) where untimed_block is not null;

-- Until a generator has been derived again, all that is sure of its end is that it lies between its creation and the head.
alter table conditional_order_generator add ended_after bigint, add ended_by bigint,
    add ended_at_is_estimate boolean not null default false, add orders_held_by text collate "C";
update conditional_order_generator g set ended_after = least(s.block_timestamp, ended_at),
    ended_by = greatest((c.head).timestamp, ended_at), ended_at_is_estimate = true
from generator_state s join chain_state c using (chain_id)
where (s.chain_id, s.event_id) = (g.chain_id, g.event_id) and ended_at is not null;

create table kept_generator (
    chain_id integer not null,
    event_id text collate "C" not null,
    hash text not null,
    stretches generator_stretch[] not null,
    watched watched_span[] not null,
    refusal final_refusal,
    is_followed boolean not null,
    public_row json,
    primary key (chain_id, event_id)
);

create table kept_part (
    chain_id integer not null,
    order_uid text collate "C" not null,
    generator_id text collate "C" not null,
    sell_amount numeric(78) not null,
    buy_amount numeric(78) not null,
    fee_amount numeric(78) not null,
    kind text,
    creation_date bigint not null,
    sell_token text,
    buy_token text,
    found_block bigint,
    cause expiry_cause,
    primary key (chain_id, order_uid)
);

create or replace view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       creation_date_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is not null;

create or replace view candidate_discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, opens_at as possible_valid_after_timestamp,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start,
       creation_date_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is null;

create or replace view part_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || p.chain_id) collate "C" as sort_key, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       p.updated_at_block, p.revision,
       creation_date_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create or replace view programmatic_order as
select event_id, chain_id, g.owner, resolved_owner, owner_address_type, handler, salt, static_input, hash, order_type,
       order_status, decoded_params, decode_error, tx_hash, all_candidates_known, next_check_block, last_check_block,
       last_poll_result, next_check_timestamp, consecutive_try_next_block, history_backfilled, updated_at_block,
       additional_data, merkle_root, fill_status, invalid_reason, limit_hit, revision,
       s.block_timestamp::numeric(78) as creation_date, s.order_count::integer as part_orders_count, state, sell_token,
       buy_token, ended_at,
       ended_at_is_estimate, ended_after, ended_by, orders_held_by
from conditional_order_generator g
join generator_state s using (chain_id, event_id);
