-- The whole schema of today's version. It runs once, in one transaction, in DATABASE_SCHEMA.
-- Hex values are lower-case text with 0x, times are Unix seconds, and all text sorts by bytes.
-- The public tables' columns are described in src/store/tables/.

create table cow_indexer_schema (version integer not null);
insert into cow_indexer_schema values (7);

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
    'funder_balance', 'funder_allowance', 'not_posted'
);
create type expiry_cause as enum (
    'balance', 'allowance', 'fallback_handler', 'domain_verifier', 'swap_guard', 'signature', 'condition',
    'funder_balance', 'funder_allowance', 'not_posted', 'no_obstacle', 'unobserved'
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

-- Values inside the ledger's records. Each mirrors the type that src/store/records.rs maps it to.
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

---------------------------------------------------------------------------------------------------
-- Public tables

create table transaction (
    hash text collate "C" not null,
    chain_id integer not null,
    block_number numeric(78) not null,
    block_timestamp numeric(78) not null,
    primary key (chain_id, hash)
);
create index on transaction (chain_id, block_number);

create table conditional_order_generator (
    event_id text collate "C" not null,
    chain_id integer not null,
    owner text collate "C" not null,
    resolved_owner text collate "C",
    owner_address_type address_type,
    handler text collate "C" not null,
    salt text collate "C" not null,
    static_input text collate "C" not null,
    hash text collate "C" not null,
    order_type order_type not null,
    order_status order_status not null default 'Active',
    decoded_params json,
    decode_error text collate "C",
    tx_hash text collate "C" not null,
    all_candidates_known boolean not null default false,
    next_check_block numeric(78),
    last_check_block numeric(78),
    last_poll_result text collate "C",
    next_check_timestamp numeric(78),
    consecutive_try_next_block integer not null default 0,
    history_backfilled boolean not null default false,
    updated_at_block numeric(78) not null,
    additional_data json,
    merkle_root text collate "C",
    fill_status fill_status,
    invalid_reason text collate "C",
    limit_hit text collate "C",
    -- Numbers the chain's commits, so that a subscriber can tell changes within one block apart.
    revision bigint not null,
    state lifecycle_state not null,
    sell_token text collate "C",
    buy_token text collate "C",
    ended_at bigint,
    primary key (chain_id, event_id)
-- Polling rewrites unindexed columns in every block. Spare room keeps those updates off the indexes.
) with (fillfactor = 80);
create index on conditional_order_generator (resolved_owner, chain_id, event_id);
create index on conditional_order_generator (owner, hash);
create index on conditional_order_generator (tx_hash);
create index on conditional_order_generator (chain_id, updated_at_block, revision);
create index on conditional_order_generator (chain_id, event_id) where order_status = 'Active';
create index on conditional_order_generator (event_id);
create index on conditional_order_generator using hash (hash);

create table owner_mapping (
    address text collate "C" not null,
    chain_id integer not null,
    owner text collate "C" not null,
    address_type address_type not null,
    tx_hash text collate "C" not null,
    block_number numeric(78) not null,
    resolution_depth integer not null,
    primary key (chain_id, address)
);
create index on owner_mapping (owner);
create index on owner_mapping (chain_id, block_number);

create table flash_loan_order (
    order_uid text collate "C" not null,
    chain_id integer not null,
    adapter text collate "C" not null,
    sell_token text collate "C" not null,
    buy_token text collate "C" not null,
    executed_sell_amount text collate "C" not null,
    executed_buy_amount text collate "C" not null,
    fee_amount text collate "C" not null,
    tx_hash text collate "C" not null,
    block_number numeric(78) not null,
    block_timestamp numeric(78) not null,
    valid_to bigint not null,
    owner text collate "C",
    receiver text collate "C",
    kind flash_loan_order_kind,
    sell_amount_intended text collate "C",
    buy_amount_intended text collate "C",
    source flash_loan_order_source not null default 'aave',
    type flash_loan_order_type,
    enriched_at numeric(78),
    enrichment_attempts integer not null default 0,
    primary key (chain_id, order_uid)
);
create index on flash_loan_order (owner);
create index on flash_loan_order (tx_hash);
create index on flash_loan_order (chain_id, block_number);
create index on flash_loan_order using hash (adapter);
create index on flash_loan_order (block_timestamp);

create table obstacle (
    chain_id integer not null,
    conditional_order_generator_id text collate "C" not null,
    kind obstacle_kind not null,
    since_block bigint not null,
    since_timestamp bigint not null,
    until_block bigint,
    until_timestamp bigint,
    needed numeric(78),
    available numeric(78),
    detail text collate "C",
    advice text collate "C" not null,
    updated_at_block numeric(78) not null,
    revision bigint not null,
    primary key (chain_id, conditional_order_generator_id, kind, since_block)
);
create index obstacle_open on obstacle (chain_id, conditional_order_generator_id) where until_block is null;
create index obstacle_last_block on obstacle (chain_id, coalesce(until_block, since_block));
create index on obstacle (chain_id, updated_at_block, revision);

create table token (
    chain_id integer not null,
    address text collate "C" not null,
    symbol text collate "C",
    name text collate "C",
    decimals integer,
    updated_at_block numeric(78) not null,
    revision bigint not null,
    -- See Token in src/domain/token.rs.
    named_block bigint not null,
    failed_reads integer,
    primary key (chain_id, address)
);
create index on token (chain_id, updated_at_block, revision);
create index on token (chain_id, named_block);
create index token_unread on token (chain_id, failed_reads) where failed_reads is not null;

---------------------------------------------------------------------------------------------------
-- Facts and bookkeeping. The API exposes none of these.

create table chain_state (
    chain_id integer primary key,
    name text not null,
    epoch bigint not null default 0,
    -- See ChainRecord in src/domain/ledger/chain.rs.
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
    -- By the wall's clock, when a head was last committed.
    heard_at_ms bigint not null default 0,
    paused boolean not null default false,
    -- What an operator wants of whichever process leads the chain: 'restart' or 'reindex'.
    command text,
    -- Dropped from the configuration. Its rows stay.
    retired boolean not null default false
) with (fillfactor = 20);

-- What keeps a chain from being ready, as its leader last said it, so that every process can tell.
create table chain_fault (
    chain_id integer not null,
    message text not null
);
create index on chain_fault (chain_id);

create table coverage (
    chain_id integer not null,
    source text collate "C" not null,
    first_block bigint not null,
    blocks int8multirange not null default '{}',
    primary key (chain_id, source)
) with (fillfactor = 20);

-- Recent heads, and for good the blocks that hold facts: these bound a reorg of any depth.
create table block (
    chain_id integer not null,
    number bigint not null,
    hash text not null,
    -- 0 where all that we saw of the block was a trade without one.
    timestamp bigint not null,
    holds_facts boolean not null,
    primary key (chain_id, number)
);

-- See GeneratorState in src/domain/generator.rs.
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
    -- These follow from the above, and are here to select by.
    last_block bigint not null,
    removed_block bigint,
    parts_to_sweep bigint,
    counts_against_chain boolean not null,
    watched watched_span[] not null default '{}',
    is_obstructed boolean not null default false,
    is_blocked boolean not null default false,
    goal generator_goal,
    expired_count bigint not null default 0,
    cancelled_count bigint not null default 0,
    fees_by_token fee_total[] not null default '{}',
    app_code text,
    last_part_filled_at bigint,
    -- See Figures in src/domain/summary.rs.
    figures json,
    restamps_parts boolean not null default false,
    last_traded_at bigint,
    is_followed boolean not null default false,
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

create table root_set (
    event_id text collate "C" primary key,
    chain_id integer not null,
    owner text collate "C" not null,
    root text collate "C" not null,
    block_number bigint not null,
    block_timestamp bigint not null
);
create index on root_set (owner, event_id);
create index on root_set (chain_id, block_number);

-- Each candidate and discrete order. See Part in src/domain/part.rs.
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
    -- Null for a candidate.
    status discrete_order_status,
    status_reason status_reason,
    executed_sell_amount numeric(78),
    executed_buy_amount numeric(78),
    executed_fee numeric(78),
    promoted_at numeric(78),
    updated_at_block numeric(78) not null,
    revision bigint not null,
    cause expiry_cause,
    number bigint,
    sell_token text collate "C",
    buy_token text collate "C",
    fee_token text collate "C",
    lacks_details boolean not null default false,
    primary key (chain_id, order_uid)
);
create index on part (generator_id, valid_to);
create index on part (chain_id, updated_at_block, revision);
create index on part (chain_id, closed_block) where closed_block is not null;
create index on part (chain_id, found_block) where found_block is not null;

-- See Job in src/domain/part.rs.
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

-- Trades of known owners whose UID is not known, or not yet.
create table unmatched_trade (
    chain_id integer not null,
    order_uid text collate "C" not null,
    tx_hash text collate "C" not null,
    block_number bigint not null,
    block_timestamp bigint,
    log_index bigint not null,
    sell_amount numeric(78) not null,
    buy_amount numeric(78) not null,
    fee_amount numeric(78) not null,
    -- A log's index alone is not enough: some providers repeat it.
    primary key (chain_id, order_uid, block_number, log_index, tx_hash)
);
create index on unmatched_trade (chain_id, block_number);

create table matched_trade (
    like unmatched_trade,
    updated_at_block numeric(78) not null,
    revision bigint not null,
    primary key (chain_id, order_uid, block_number, log_index, tx_hash)
);
create index on matched_trade (chain_id, block_number);
create index trade_untimed on matched_trade (chain_id, block_number) where block_timestamp is null;
create index on matched_trade using hash (tx_hash);
create index on matched_trade (chain_id, updated_at_block, revision);

create table invalidation (
    chain_id integer not null,
    order_uid text collate "C" not null,
    block_number bigint not null,
    primary key (chain_id, order_uid, block_number)
);
create index on invalidation (chain_id, block_number);

-- See OwnerRecord in src/domain/ledger/owners.rs.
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

-- Flash-loan orders that the orderbook is still to be asked about.
create table flash_loan_job (
    chain_id integer not null,
    order_uid text collate "C" not null,
    from_history boolean not null,
    due_at bigint not null,
    primary key (chain_id, order_uid)
);
create index on flash_loan_job (chain_id, from_history, due_at);

-- See FundingSchedule in src/domain/funding.rs.
create table funding_registration (
    chain_id integer not null,
    poller text collate "C" not null,
    id text collate "C" not null,
    auth_epoch numeric(78) not null,
    block_number bigint not null,
    tx_index bigint not null,
    log_index bigint not null,
    owner text collate "C" not null,
    funder text collate "C" not null,
    params_hash text collate "C" not null,
    generator_id text collate "C",
    revoked_block bigint,
    status funding_schedule_status not null,
    pulled_amount numeric(78) not null,
    updated_at_block numeric(78) not null,
    revision bigint not null,
    primary key (chain_id, id, auth_epoch, poller)
);
create index on funding_registration (chain_id, poller, id, block_number);
create index on funding_registration (chain_id, block_number);
create index on funding_registration (owner, params_hash, block_number);
create index on funding_registration (generator_id, funder);
create index on funding_registration (chain_id, updated_at_block, revision);
create index funding_live on funding_registration (generator_id, block_number) where revoked_block is null;
create index funding_pulled on funding_registration (generator_id, block_number)
    where revoked_block is null and pulled_amount > 0;

-- Pulls, and with no digest revocations.
create table funding_event (
    chain_id integer not null,
    poller text collate "C" not null,
    id text collate "C" not null,
    block_number bigint not null,
    tx_index bigint not null,
    log_index bigint not null,
    order_digest text collate "C",
    amount numeric(78) not null,
    primary key (chain_id, poller, id, block_number, tx_index, log_index)
);
create index on funding_event (chain_id, block_number);

-- See src/domain/ledger/change_log.rs.
create table change_log (
    chain_id integer not null,
    sequence bigint not null,
    kind change_kind not null,
    generator_id text collate "C",
    order_uid text collate "C",
    updated_at_block numeric(78) not null,
    revision bigint not null,
    recorded_at bigint not null,
    -- For a withdrawal, the public row as it was.
    withdrawn json,
    -- The key of an obstacle, a funding schedule or a token.
    obstacle_kind obstacle_kind,
    since_block bigint,
    schedule_id text collate "C",
    auth_epoch numeric(78),
    token text collate "C",
    -- That of a trade. An event has the first two as well.
    tx_hash text collate "C",
    block_number bigint,
    log_index bigint,
    -- For an event. See src/domain/ledger/timeline.rs.
    claim text collate "C",
    owner text collate "C",
    resolved_owner text collate "C",
    timestamp bigint,
    data json,
    retracts bigint,
    primary key (chain_id, sequence)
);
create index on change_log (chain_id, updated_at_block, revision);
create index on change_log (generator_id, sequence) where claim is not null;
create index on change_log using hash (claim) where claim is not null;

-- A null list allows all. So does a webhook that has never had a list of owners.
create table webhook (
    id text collate "C" primary key,
    url text not null,
    secret text not null,
    chain_ids integer[],
    kinds change_kind[],
    has_owners boolean not null,
    is_active boolean not null default true,
    last_error text,
    last_error_at bigint
);

create table webhook_owner (
    webhook_id text collate "C" not null,
    owner text collate "C" not null,
    primary key (webhook_id, owner)
);

-- The change log is delivered up to here. A chain without a row has had nothing delivered.
create table webhook_position (
    webhook_id text collate "C" not null references webhook on delete cascade,
    chain_id integer not null,
    sequence bigint not null,
    primary key (webhook_id, chain_id)
) with (fillfactor = 20);

-- With these the API stops a statement whose values outgrow a limit, before all are built. `cow_indexer.bytes` counts
-- until the transaction ends.
create function counted_bytes() returns bigint language sql stable
return coalesce(nullif(current_setting('cow_indexer.bytes', true), '')::bigint, 0);

create function count_bytes(total bigint, most bigint) returns boolean language plpgsql as $$
begin
    if total > most then
        raise program_limit_exceeded using message = format('over the limit on the size of values, which is %s bytes', most);
    end if;
    return set_config('cow_indexer.bytes', total::text, true) is not null;
end $$;

-- `before` is the count from before `value` was built, so what that has counted is not counted twice.
create function counted(before bigint, value anyelement, most bigint) returns anyelement language plpgsql as $$
declare
    is_within boolean := count_bytes(before + coalesce(octet_length(value::text), 0), most);
begin
    return value;
end $$;

create function bounded(value anyelement, most bigint) returns anyelement language plpgsql stable as $$
begin
    return case when octet_length(value::text) <= most or value::text is null or count_bytes(most + 1, most) then value end;
end $$;

create function bounded_replace(value text, old text, new text, most bigint) returns text language plpgsql stable strict as $$
declare
    found bigint := (octet_length(value) - octet_length(replace(value, old, ''))) / greatest(octet_length(old), 1);
    size bigint := octet_length(value) + found * (octet_length(new) - octet_length(old));
begin
    return case when size <= most or count_bytes(size, most) then replace(value, old, new) end;
end $$;

---------------------------------------------------------------------------------------------------
-- Public views

-- Postgres drops a left join whose columns are not asked for.
create view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is not null;

create view candidate_discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, opens_at as possible_valid_after_timestamp,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is null;

create view part_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || p.chain_id) collate "C" as sort_key, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       p.updated_at_block, p.revision
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create view trade as
select t.*, p.generator_id as conditional_order_generator_id,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner
from matched_trade t
left join part p on (p.chain_id, p.order_uid) = (t.chain_id, t.order_uid)
left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create view programmatic_order as
select event_id, chain_id, g.owner, resolved_owner, owner_address_type, handler, salt, static_input, hash, order_type,
       order_status, decoded_params, decode_error, tx_hash, all_candidates_known, next_check_block, last_check_block,
       last_poll_result, next_check_timestamp, consecutive_try_next_block, history_backfilled, updated_at_block,
       additional_data, merkle_root, fill_status, invalid_reason, limit_hit, revision,
       s.block_timestamp::numeric(78) as creation_date, s.order_count::integer as part_orders_count, state, sell_token,
       buy_token, ended_at
from conditional_order_generator g
join generator_state s using (chain_id, event_id);

create view event as
select chain_id, sequence, kind, generator_id as conditional_order_generator_id, order_uid, owner, resolved_owner, tx_hash,
       block_number, timestamp, data, retracts, updated_at_block, revision
from change_log where claim is not null;

-- Two pollers can have the same id and epoch. The later registration is the one that shows.
create view funding_schedule as
select chain_id, id, auth_epoch, poller, owner, funder, params_hash, generator_id as conditional_order_generator_id,
       status, pulled_amount, updated_at_block, revision
from funding_registration r
where not exists (
    select from funding_registration later
    where (later.chain_id, later.id, later.auth_epoch) = (r.chain_id, r.id, r.auth_epoch)
      and (later.block_number, later.poller) > (r.block_number, r.poller)
);
