-- States and summaries, the tokens and numbers of parts, stamps on trades, and the indexes of `lookup`.
-- No `updatedAtBlock` moves. The ledger then goes over every generator, and the orderbook is asked for what is lacking.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

create type lifecycle_state as enum (
    'invalid', 'filled', 'cancelled', 'partially_filled', 'expired', 'blocked', 'scheduled', 'waiting', 'trading'
);
create type generator_goal as (
    sell_token text, buy_token text, kind text, sell_amount numeric, buy_amount numeric, count bigint, starts_at bigint,
    ends_at bigint, cadence schedule_cadence
);
create type fee_total as (token text, amount numeric);

drop index part_chain_id_updated_at_block_revision_idx;
alter table part add number bigint, add sell_token text collate "C", add buy_token text collate "C",
    add fee_token text collate "C", add lacks_details boolean not null default false;
update part p set lacks_details = book is distinct from null, number = (
    select coalesce((p.valid_to - (segments[1]).first_valid_to) / (cadence).interval_seconds, 0) + 1
    from generator_state where (chain_id, event_id) = (p.chain_id, p.generator_id) and cardinality(segments) = 1
    and p.valid_to >= (segments[1]).first_valid_to
    and coalesce((p.valid_to - (segments[1]).first_valid_to) % (cadence).interval_seconds, 0) = 0
    and coalesce((p.valid_to - (segments[1]).first_valid_to) / (cadence).interval_seconds, 0) < (segments[1]).count
);
create index on part (chain_id, updated_at_block, revision);
insert into part_job (chain_id, order_uid, owner, queue, due_at, book_fetched_at, creation_date)
select chain_id, order_uid, '0x' || substr(order_uid, 67, 40), 'details', 0, book_fetched_at, creation_date
from part where lacks_details
on conflict (chain_id, order_uid) do update set queue = 'details', due_at = 0 where part_job.queue is null;

alter table trade rename to matched_trade;
alter index trade_pkey rename to matched_trade_pkey;
alter index trade_chain_id_block_number_idx rename to matched_trade_chain_id_block_number_idx;
alter table matched_trade add updated_at_block numeric(78) not null default 0, add revision bigint not null default 0;
update matched_trade t set (updated_at_block, revision) = (p.updated_at_block, p.revision)
from part p where (p.chain_id, p.order_uid) = (t.chain_id, t.order_uid);
alter table matched_trade alter updated_at_block drop default, alter revision drop default;
create index on matched_trade using hash (tx_hash);
create index on matched_trade (chain_id, updated_at_block, revision);

alter table generator_state add is_blocked boolean not null default false, add goal generator_goal,
    add expired_count bigint not null default 0, add cancelled_count bigint not null default 0,
    add fees_by_token fee_total[] not null default '{}', add app_code text, add last_part_filled_at bigint, add figures json,
    add restamps_parts boolean not null default false, add last_traded_at bigint;
update generator_state s set
    (expired_count, cancelled_count) = (
        select count(*) filter (where status = 'expired'), count(*) filter (where status = 'cancelled')
        from part where generator_id = s.event_id
    ),
    fees_by_token = array(select row(null, fees)::fee_total where fees > 0),
    is_blocked = exists (
        select from obstacle where (chain_id, conditional_order_generator_id) = (s.chain_id, s.event_id)
        and until_block is null and kind <> 'condition'
    ),
    last_traded_at = (
        select max(block_timestamp) from part p join matched_trade using (chain_id, order_uid) where generator_id = s.event_id
    ),
    last_part_filled_at = (
        select max(block_timestamp) from part p join matched_trade using (chain_id, order_uid)
        where generator_id = s.event_id and valid_to = s.last_valid_to and status = 'fulfilled'
    );

alter table conditional_order_generator add state lifecycle_state not null default 'trading',
    add sell_token text collate "C", add buy_token text collate "C", add ended_at bigint;
update conditional_order_generator g set
    sell_token = decoded_params ->> 'sellToken',
    buy_token = decoded_params ->> 'buyToken',
    state = case
        when decode_error is not null or invalid_reason is not null then 'invalid'
        when fill_status = 'full' then 'filled'
        when order_status = 'Cancelled' then 'cancelled'
        when order_status = 'Completed' and sold > 0 then 'partially_filled'
        when order_status = 'Completed' then 'expired'
        when is_blocked then 'blocked'
        when is_obstructed then 'waiting'
        else 'trading'
    end::lifecycle_state
from generator_state s where (s.chain_id, s.event_id) = (g.chain_id, g.event_id);
alter table conditional_order_generator alter state drop default;
create index on conditional_order_generator (event_id);
create index on conditional_order_generator using hash (hash);
create index on flash_loan_order using hash (adapter);
create index on flash_loan_order (block_timestamp);

update chain_state set replan_after = '';

-- Postgres drops a left join whose columns are not asked for.
create or replace view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is not null;

create or replace view candidate_discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, opens_at as possible_valid_after_timestamp,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is null;

create or replace view part_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || p.chain_id) collate "C" as sort_key, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       p.updated_at_block, p.revision
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create or replace view trade as
select t.*, p.generator_id as conditional_order_generator_id,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner
from matched_trade t
left join part p on (p.chain_id, p.order_uid) = (t.chain_id, t.order_uid)
left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create or replace view programmatic_order as
select event_id, chain_id, g.owner, resolved_owner, owner_address_type, handler, salt, static_input, hash, order_type,
       order_status, decoded_params, decode_error, tx_hash, all_candidates_known, next_check_block, last_check_block,
       last_poll_result, next_check_timestamp, consecutive_try_next_block, history_backfilled, updated_at_block,
       additional_data, merkle_root, fill_status, invalid_reason, limit_hit, revision,
       s.block_timestamp::numeric(78) as creation_date, s.order_count::integer as part_orders_count, state, sell_token,
       buy_token, ended_at
from conditional_order_generator g
join generator_state s using (chain_id, event_id);

do $$
declare
    heir record;
begin
    for heir in
        select new, case grantee when 0 then 'public' else grantee::regrole::text end as reader
        from (values ('matched_trade', 'trade')) as names (old, new)
        join pg_class on oid = old::regclass, aclexplode(relacl)
        where privilege_type = 'SELECT' and grantee <> relowner
    loop
        execute format('grant select on %I to %s', heir.new, heir.reader);
    end loop;
end $$;
