-- A part becomes one row, a generator gets a history, work moves to tables of jobs, and tombstones become the change log.

-- A writer takes chain_state first, so this waits for its commit. A process of the older format cannot go on after it:
-- the statements by which it leads and writes name columns that are gone.
lock table chain_state;
lock table conditional_order_generator, generator_state, discrete_order, candidate_discrete_order, known_order, trade,
    unmatched_trade, invalidation, transaction, owner_mapping, flash_loan_order, flash_loan_look, owner_history,
    root_set, tombstone;

-- The tables that are replaced step aside, and their indexes give up their names.
do $$
declare
    old text;
    index regclass;
begin
    foreach old in array '{chain_state, generator_state, owner_history, discrete_order, candidate_discrete_order}'::text[] loop
        for index in select indexrelid from pg_index where indrelid = old::regclass loop
            execute format('alter index %s rename to %I', index, 'old_index_' || index::oid);
        end loop;
        execute format('alter table %I rename to %I', old, 'old_' || old);
    end loop;
end $$;

create type block_ref as (number bigint, hash text, timestamp bigint);
create type block_span as (first bigint, last bigint);
create type plan_rules as (max_precomputed_parts bigint, read_all_histories boolean);
create type order_progress as (
    status discrete_order_status, executed_sell_amount numeric, executed_buy_amount numeric, executed_fee numeric
);
create type trade_sums as (sold numeric, bought numeric, fee numeric);
create type generator_stretch as (
    authorised boolean, start numeric, first_block bigint, first_at bigint, last_block bigint, last_at bigint
);
create type generator_sighting as (first_at bigint, last_at bigint);
create type generator_lapse as (cause text, after bigint, by bigint, until bigint);
create type schedule_cadence as (interval_seconds bigint, open_seconds bigint, count bigint);
create type schedule_segment as (first_valid_to bigint, count bigint, inferred boolean, superseded generator_lapse);
create type part_revisit as (from_valid_to bigint, after_uid text, to_valid_to bigint);
create type history_pass as (
    began_block bigint, began_at bigint, back_to bigint, next_offset bigint, pages bigint, failures bigint,
    has_holes boolean, newest_order_at bigint
);

create table chain_state (
    chain_id integer primary key,
    name text not null,
    epoch bigint not null default 0,
    head block_ref,
    first_head block_ref,
    history_end block_ref,
    doubtful int8multirange not null default '{}',
    unverified int8multirange not null default '{}',
    indexed_at bigint,
    reorgs bigint not null default 0,
    stamp bigint not null default 0,
    revision bigint not null default 0,
    sequence bigint not null default 0,
    forgotten_stamp bigint,
    rules plan_rules,
    replan_after text collate "C",
    rematch_from bigint,
    heard_at_ms bigint not null default 0,
    paused boolean not null default false,
    command text,
    retired boolean not null default false
) with (fillfactor = 20);

create table generator_state (
    chain_id integer not null,
    event_id text collate "C" not null,
    owner text collate "C" not null,
    block_number bigint not null,
    block_timestamp bigint not null,
    constants text[] not null,
    proof text[] not null,
    event_limit text,
    stretches generator_stretch[] not null,
    sightings generator_sighting[] not null,
    root_lapses generator_lapse[] not null,
    replaced_at bigint,
    check_after bigint,
    never_block bigint,
    never_reason text,
    poll_limit text,
    owner_limit text,
    over_chain_budget boolean not null,
    history_read boolean not null,
    unscanned block_span,
    shares_orders boolean not null,
    polled boolean not null,
    needs_history boolean not null,
    plan_limit text,
    wanted_parts bigint not null,
    start numeric,
    cadence schedule_cadence,
    segments schedule_segment[] not null,
    lapses generator_lapse[] not null,
    last_valid_to bigint not null,
    alive_until bigint not null,
    written_parts bigint not null,
    expanded boolean not null,
    revisit part_revisit,
    order_count bigint not null,
    settled_count bigint not null,
    fulfilled_count bigint not null,
    unasked_count bigint not null,
    sold numeric not null,
    bought numeric not null,
    fees numeric not null,
    watch text collate "C",
    wants_history boolean not null,
    last_block bigint not null,
    removed_block bigint,
    parts_to_sweep bigint,
    counts_against_chain boolean not null,
    primary key (chain_id, event_id)
) with (fillfactor = 80);
create index on generator_state (chain_id, owner, block_timestamp);
create index on generator_state (chain_id, block_number);
create index on generator_state (chain_id, last_block);
create index generator_state_unswept on generator_state (chain_id, parts_to_sweep) where parts_to_sweep is not null;
create index generator_state_watched on generator_state (chain_id, watch, event_id) where watch is not null;
create index generator_state_wanting_history on generator_state (chain_id, owner) where wants_history;
create index generator_state_unasked on generator_state (chain_id, owner) where unasked_count > 0;
create index generator_state_unscanned on generator_state (chain_id) where unscanned is distinct from null;
create index generator_state_large on generator_state (chain_id, block_timestamp) where counts_against_chain;

create table part (
    chain_id integer not null,
    order_uid text collate "C" not null,
    generator_id text collate "C" not null,
    sell_amount text collate "C" not null,
    buy_amount text collate "C" not null,
    fee_amount text collate "C" not null,
    kind text,
    origin text not null,
    valid_to bigint not null,
    found_block bigint,
    opens_at numeric(78),
    creation_date numeric(78) not null,
    traded trade_sums,
    invalidated boolean not null,
    book order_progress,
    book_fetched_at bigint,
    trusted boolean not null,
    asked_at bigint,
    missing boolean not null,
    searched_at bigint,
    closed_block bigint,
    status discrete_order_status,
    status_reason status_reason,
    executed_sell_amount numeric(78),
    executed_buy_amount numeric(78),
    executed_fee numeric(78),
    promoted_at numeric(78),
    updated_at_block numeric(78) not null,
    revision bigint not null,
    primary key (chain_id, order_uid)
);
create index on part (generator_id, valid_to);
create index on part (chain_id, updated_at_block, revision) where status is not null;
create index on part (chain_id, closed_block) where closed_block is not null;
create index on part (chain_id, found_block) where found_block is not null;

create table part_job (
    chain_id integer not null,
    order_uid text collate "C" not null,
    owner text collate "C" not null,
    queue text collate "C",
    due_at bigint,
    counts_from bigint,
    wake_at bigint,
    wake_from bigint,
    looked_at bigint,
    changed_at bigint,
    book_fetched_at bigint,
    creation_date bigint not null,
    primary key (chain_id, order_uid)
);
create index on part_job (chain_id, queue, due_at) where due_at is not null;
create index on part_job (chain_id, queue, owner) where counts_from is not null;
create index on part_job (chain_id, wake_at) where wake_at is not null;

create table owner_history (
    chain_id integer not null,
    owner text collate "C" not null,
    running history_pass,
    finished history_pass,
    stale text,
    stale_block bigint,
    tried_at bigint,
    last_block bigint not null,
    primary key (chain_id, owner)
);
create index on owner_history (chain_id) where stale is not null;
create index on owner_history (chain_id, last_block);

create table flash_loan_job (
    chain_id integer not null,
    order_uid text collate "C" not null,
    from_history boolean not null,
    due_at bigint not null,
    primary key (chain_id, order_uid)
);
create index on flash_loan_job (chain_id, from_history, due_at);

create table change_log (
    chain_id integer not null,
    sequence bigint not null,
    kind text not null,
    generator_id text collate "C",
    order_uid text collate "C",
    updated_at_block numeric(78) not null,
    revision bigint not null,
    recorded_at bigint not null,
    withdrawn json,
    primary key (chain_id, sequence)
);
create index on change_log (chain_id, updated_at_block, revision) where withdrawn is not null;


insert into part
select k.chain_id, k.order_uid, k.generator_id, k.sell_amount, k.buy_amount, k.fee_amount, k.kind,
       case when not s.polled then 'schedule' when k.found_block is null then 'orderbook' else 'poll' end,
       k.valid_to, k.found_block, k.opens_at, k.creation_date,
       (select row(least(sum(sell_amount), most), least(sum(buy_amount), most), least(sum(fee_amount), most))::trade_sums
        from trade t where (t.chain_id, t.order_uid) = (k.chain_id, k.order_uid) having count(*) > 0),
       exists (select from invalidation i where (i.chain_id, i.order_uid) = (k.chain_id, k.order_uid)),
       case when k.book is not null then json_populate_record(null::order_progress, k.book) end,
       k.book_fetched_at, k.trusted, k.asked_at, k.missing, k.searched_at, k.closed_block, d.status, d.status_reason,
       d.executed_sell_amount, d.executed_buy_amount, d.executed_fee, d.promoted_at, coalesce(d.updated_at_block, 0),
       coalesce(d.revision, 0)
from known_order k
join old_generator_state s on s.event_id = k.generator_id
left join old_discrete_order d on (d.chain_id, d.order_uid) = (k.chain_id, k.order_uid),
(select trunc(2::numeric ^ 256) - 1 as most) largest_amount;

insert into part_job
select chain_id, order_uid, owner, look, case when look in ('confirm', 'track', 'verify') then look_at end,
       case when look in ('first', 'search', 'last_look') then look_at end, wake_at, wake_from, looked_at,
       coalesce(changed_at, greatest(opens_at, creation_date)), book_fetched_at, creation_date
from known_order where look is not null or wake_at is not null;

with tally as (
    select k.generator_id as event_id, count(*) as order_count, count(*) filter (where settled) as settled_count,
           count(*) filter (where status = 'fulfilled') as fulfilled_count, count(*) filter (where look = 'first') as unasked_count,
           sum(executed_sell_amount) as sold, sum(executed_buy_amount) as bought, sum(executed_fee) as fees,
           min(seen_at) as first_seen_at, max(seen_at) as last_seen_at
    from known_order k join part p using (chain_id, order_uid), lateral (
        select case when p.book is distinct from null or traded is distinct from null or origin = 'orderbook'
                    then coalesce(k.opens_at, k.creation_date) end as seen_at
    ) sighting
    group by k.generator_id
), generator as (
    select s.*, order_status, decoded_params, merkle_root,
           lead(s.block_timestamp) over (partition by s.chain_id, s.owner, hash, merkle_root order by s.event_id) as replaced_at,
           case when order_type = 'TWAP' and total_parts > 0 then (decoded_params ->> 't')::bigint end as interval_seconds,
           case when jsonb_typeof(ending) = 'object' then array[jsonb_populate_record(null::generator_lapse, ending)] else '{}' end as lapses
    from old_generator_state s join conditional_order_generator g using (chain_id, event_id)
)
insert into generator_state
select chain_id, event_id, owner, block_number, block_timestamp, array(select json_array_elements_text(constants)),
       array(select json_array_elements_text(proof)), event_limit,
       array(select row(true, cabinet::numeric, block_number, block_timestamp, authorised_block, authorised_at)::generator_stretch
             where authorised_block is not null
             union all
             select row(false, null, removed_block, removed_at, removed_block, removed_at)::generator_stretch
             where removed_block is not null),
       array(select row(first_seen_at, last_seen_at)::generator_sighting where first_seen_at is not null),
       case when ending ->> 'cause' = 'root_replaced' then lapses else '{}' end,
       replaced_at, null, never_block, never_reason, poll_limit, flood, false, history_read, null, shares_orders, polled,
       needs_history, plan_limit, wanted_parts,
       case when uses_cabinet then coalesce(cabinet::numeric, block_timestamp) end,
       (select row(interval_seconds, coalesce(nullif((decoded_params ->> 'span')::bigint, 0), interval_seconds) - 1, total_parts)::schedule_cadence
        where interval_seconds is not null),
       array(select row(alive_until - (total_parts - 1) * coalesce(interval_seconds, 0), total_parts, false, null)::schedule_segment
             where total_parts > 0),
       lapses, alive_until, alive_until, swept_parts, expanded,
       -- A sweep that was under way also had stored parts to derive again.
       (select row(0, '0x' || repeat('0', 112), 1::bigint << 32)::part_revisit where swept_parts < total_parts),
       coalesce(t.order_count, 0), coalesce(settled_count, 0), coalesce(fulfilled_count, 0), coalesce(unasked_count, 0),
       coalesce(sold, 0), coalesce(bought, 0), coalesce(fees, 0),
       case when order_status <> 'Active' then null when authorised_block is null then 'first' else 'often' end,
       needs_history and not history_read, greatest(block_number, authorised_block, removed_block, never_block), removed_block,
       case when swept_parts < total_parts then total_parts end, wanted_parts > 100
from generator left join tally t using (event_id);

insert into owner_history
select chain_id, owner, case when json_typeof(running) = 'object' then json_populate_record(null::history_pass, running) end,
       case when json_typeof(finished) = 'object' then json_populate_record(null::history_pass, finished) end,
       stale, case when stale is not null then stale_block end, extract(epoch from tried_at),
       greatest(0, (running ->> 'began_block')::bigint, (finished ->> 'began_block')::bigint, stale_block)
from old_owner_history;

insert into flash_loan_job select * from flash_loan_look;

insert into change_log
select chain_id, row_number() over (partition by chain_id order by revision, relation, key),
       case relation when 'discrete_order' then 'part_withdrawn' else 'generator_withdrawn' end,
       coalesce(content ->> 'conditional_order_generator_id', key), content ->> 'order_uid', updated_at_block, revision,
       extract(epoch from now()), content
from tombstone;

-- The ledger goes over every generator and every unmatched trade once, which mends what the older rules got wrong.
insert into chain_state
select chain_id, name, epoch + 1, new_head, new_head,
       case when json_typeof(history_end) = 'object' then json_populate_record(null::block_ref, history_end) end,
       doubtful, unverified, indexed_at, reorgs, stamp, revision, (select count(*) from tombstone t where t.chain_id = c.chain_id),
       null, case when rules is not null then jsonb_populate_record(null::plan_rules, rules) end, '', 0, heard_at_ms, paused,
       requested, retired
from old_chain_state c,
lateral (select case when json_typeof(head) = 'object' then json_populate_record(null::block_ref, head) end as new_head) h;

create view discrete_order as
select order_uid, chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, updated_at_block,
       status_reason, revision
from part where status is not null;

create view candidate_discrete_order as
select order_uid, chain_id, generator_id as conditional_order_generator_id, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, opens_at as possible_valid_after_timestamp
from part where status is null;

create or replace view part_order as
select order_uid, chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || chain_id) collate "C" as sort_key
from part;

create or replace view programmatic_order as
select g.*, s.block_timestamp::numeric(78) as creation_date, s.order_count::integer as part_orders_count
from conditional_order_generator g
join generator_state s using (chain_id, event_id);

-- Whoever could read a table can read what takes its place.
do $$
declare
    heir record;
begin
    for heir in
        select new, case grantee when 0 then 'public' else grantee::regrole::text end as reader
        from (values ('old_chain_state', 'chain_state'), ('old_chain_state', 'chain_fault'), ('old_generator_state', 'generator_state'),
                     ('old_owner_history', 'owner_history'), ('old_discrete_order', 'discrete_order'), ('known_order', 'part'),
                     ('old_candidate_discrete_order', 'candidate_discrete_order'), ('known_order', 'part_job'),
                     ('flash_loan_look', 'flash_loan_job'), ('tombstone', 'change_log')) as names (old, new)
        join pg_class on oid = old::regclass, aclexplode(relacl)
        where privilege_type = 'SELECT' and grantee <> relowner
    loop
        execute format('grant select on %I to %s', heir.new, heir.reader);
    end loop;
end $$;

drop table old_chain_state, old_generator_state, old_owner_history, old_discrete_order, old_candidate_discrete_order,
    known_order, flash_loan_look, tombstone;

drop index conditional_order_generator_chain_id_owner_idx;
alter index trade_chain_id_block_number_idx rename to trade_untimed;
drop index transaction_block_number_idx;
create index on transaction (chain_id, block_number);
drop index owner_mapping_block_number_idx;
create index on owner_mapping (chain_id, block_number);
drop index flash_loan_order_block_number_idx;
create index on flash_loan_order (chain_id, block_number);
drop index trade_block_number_idx;
create index on trade (chain_id, block_number);
drop index unmatched_trade_block_number_idx;
create index on unmatched_trade (chain_id, block_number);
drop index invalidation_block_number_idx;
create index on invalidation (chain_id, block_number);
create index on root_set (chain_id, block_number);
