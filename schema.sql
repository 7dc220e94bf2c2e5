-- The whole schema of today's version. It runs once, in one transaction, in DATABASE_SCHEMA.
-- Hex values are lower-case text with 0x, times are Unix seconds, and all text sorts by bytes.
-- The public tables' columns are described in src/store/tables/.

create table cow_indexer_schema (version integer not null);
insert into cow_indexer_schema values (2);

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

---------------------------------------------------------------------------------------------------
-- Public tables

create table transaction (
    hash text collate "C" not null,
    chain_id integer not null,
    block_number numeric(78) not null,
    block_timestamp numeric(78) not null,
    primary key (chain_id, hash)
);
create index on transaction (block_number);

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
    primary key (chain_id, event_id)
-- Polling rewrites unindexed columns in every block. Spare room keeps those updates off the indexes.
) with (fillfactor = 80);
create index on conditional_order_generator (resolved_owner, chain_id, event_id);
create index on conditional_order_generator (owner, hash);
create index on conditional_order_generator (tx_hash);
create index on conditional_order_generator (chain_id, updated_at_block, revision);
create index on conditional_order_generator (chain_id, event_id) where order_status = 'Active';
create index on conditional_order_generator (chain_id, owner) where not history_backfilled;

create table discrete_order (
    order_uid text collate "C" not null,
    chain_id integer not null,
    conditional_order_generator_id text collate "C" not null,
    status discrete_order_status not null,
    sell_amount text collate "C" not null,
    buy_amount text collate "C" not null,
    fee_amount text collate "C" not null,
    valid_to bigint,
    creation_date numeric(78) not null,
    executed_sell_amount numeric(78),
    executed_buy_amount numeric(78),
    executed_fee numeric(78),
    promoted_at numeric(78),
    updated_at_block numeric(78) not null,
    status_reason status_reason,
    revision bigint not null,
    primary key (chain_id, order_uid)
);
create index on discrete_order (conditional_order_generator_id, chain_id, creation_date);
create index on discrete_order (chain_id, updated_at_block, revision);

create table candidate_discrete_order (
    order_uid text collate "C" not null,
    chain_id integer not null,
    conditional_order_generator_id text collate "C" not null,
    sell_amount text collate "C" not null,
    buy_amount text collate "C" not null,
    fee_amount text collate "C" not null,
    valid_to bigint,
    creation_date numeric(78) not null,
    possible_valid_after_timestamp numeric(78),
    primary key (chain_id, order_uid)
);
create index on candidate_discrete_order (conditional_order_generator_id, chain_id);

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
create index on owner_mapping (block_number);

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
create index on flash_loan_order (block_number);

create table trade (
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
create index on trade (block_number);
create index on trade (chain_id, block_number) where block_timestamp is null;

---------------------------------------------------------------------------------------------------
-- Facts and bookkeeping. The API exposes none of these.

create table chain_state (
    chain_id integer primary key,
    name text not null,
    epoch bigint not null default 0,
    -- The highest updatedAtBlock issued, and the number of commits that changed a public row.
    stamp bigint not null default 0,
    revision bigint not null default 0,
    head json,
    -- The first head after the last stretch that nobody watched. What lies before it is history.
    history_end json,
    -- By the wall's clock: when a head was last committed, in milliseconds, and when history was last completed.
    heard_at_ms bigint not null default 0,
    indexed_at bigint,
    reorgs bigint not null default 0,
    -- Blocks that get a second look: soon, and once they are final.
    doubtful int8multirange not null default '{}',
    unverified int8multirange not null default '{}',
    -- The settings under which the generators were planned.
    rules jsonb,
    paused boolean not null default false,
    -- What an operator wants of whichever process leads the chain: 'restart' or 'reindex'.
    requested text,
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

create table generator_state (
    event_id text collate "C" primary key,
    chain_id integer not null,
    owner text collate "C" not null,
    block_number bigint not null,
    block_timestamp bigint not null,
    constants json not null,
    proof json not null,
    event_limit text,
    -- Read from the contracts.
    cabinet text,
    cabinet_block bigint,
    authorised_block bigint,
    authorised_at bigint,
    removed_block bigint,
    removed_at bigint,
    never_block bigint,
    never_reason text,
    poll_limit text,
    history_read boolean not null default false,
    -- Derived from the input.
    flood text,
    plan_limit text,
    uses_cabinet boolean not null default false,
    polled boolean not null default false,
    needs_history boolean not null default false,
    wanted_parts bigint not null default 0,
    total_parts bigint not null default 0,
    alive_until bigint not null default 0,
    -- Derived from everything.
    ending jsonb,
    order_count bigint not null default 0,
    -- Parts are written, and later derived again, in slices. This is how far that has got.
    swept_parts bigint not null default 0,
    expanded boolean not null default false,
    -- Another generator of its owner yields some of the same UIDs.
    shares_orders boolean not null default false
) with (fillfactor = 80);
create index on generator_state (block_number);
create index on generator_state (owner, block_timestamp);
create index on generator_state (chain_id) where swept_parts < total_parts;

create table root_set (
    event_id text collate "C" primary key,
    chain_id integer not null,
    owner text collate "C" not null,
    root text collate "C" not null,
    block_number bigint not null,
    block_timestamp bigint not null
);
create index on root_set (owner, event_id);

-- One row for each candidate and discrete order. See OrderFacts and Agenda in src/domain/lifecycle.rs.
create table known_order (
    chain_id integer not null,
    order_uid text collate "C" not null,
    generator_id text collate "C" not null,
    owner text collate "C" not null,
    sell_amount text not null,
    buy_amount text not null,
    fee_amount text not null,
    kind text,
    valid_to bigint not null,
    opens_at bigint,
    creation_date bigint not null,
    -- Set while a poll at this block is all that we know it by.
    found_block bigint,
    book json,
    book_fetched_at bigint,
    trusted boolean not null default false,
    asked_at bigint,
    missing boolean not null default false,
    searched_at bigint,
    looked_at bigint,
    changed_at bigint,
    closed_block bigint,
    look text collate "C",
    look_at bigint,
    wake_at bigint,
    wake_from bigint,
    settled boolean not null default false,
    primary key (chain_id, order_uid)
) with (fillfactor = 70);
create index on known_order (generator_id, valid_to);
create index on known_order (chain_id, look, look_at) where look in ('confirm', 'track', 'verify');
create index on known_order (chain_id, look, owner) where look in ('first', 'search', 'last_look');
create index on known_order (chain_id, wake_at) where wake_at is not null;
create index on known_order (closed_block) where closed_block is not null;
create index on known_order (found_block) where found_block is not null;

-- Trades of known owners whose UID is not known, or not yet.
create table unmatched_trade (like trade, primary key (chain_id, order_uid, block_number, log_index, tx_hash));
create index on unmatched_trade (block_number);

create table invalidation (
    chain_id integer not null,
    order_uid text collate "C" not null,
    block_number bigint not null,
    primary key (chain_id, order_uid, block_number)
);
create index on invalidation (block_number);

create table owner_history (
    chain_id integer not null,
    owner text collate "C" not null,
    running json,
    finished json,
    -- Why its newer orders must be read: a 'trade' of an unknown UID, or a 'gap', at this block.
    stale text,
    stale_block bigint,
    tried_at timestamptz,
    primary key (chain_id, owner)
);
create index on owner_history (chain_id) where stale is not null;

-- Flash-loan orders that the orderbook is still to be asked about.
create table flash_loan_look (
    chain_id integer not null,
    order_uid text collate "C" not null,
    from_history boolean not null,
    look_at bigint not null default 0,
    primary key (chain_id, order_uid)
);
create index on flash_loan_look (chain_id, from_history, look_at);

-- Public rows that were deleted, for subscribers.
create table tombstone (
    chain_id integer not null,
    relation text not null,
    key text collate "C" not null,
    updated_at_block numeric(78) not null,
    revision bigint not null,
    content json not null,
    primary key (chain_id, relation, key)
);
create index on tombstone (chain_id, updated_at_block, revision);

---------------------------------------------------------------------------------------------------
-- Public views

create view part_order as
select *, (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || chain_id) collate "C" as sort_key
from (
    select order_uid, chain_id, conditional_order_generator_id, status::text collate "C" as status, sell_amount,
           buy_amount, fee_amount, valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee,
           status_reason
    from discrete_order
    union all
    select order_uid, chain_id, conditional_order_generator_id, 'unconfirmed'::text collate "C", sell_amount,
           buy_amount, fee_amount, valid_to, creation_date, null::numeric(78), null::numeric(78), null::numeric(78),
           null::status_reason
    from candidate_discrete_order
) parts;

create view programmatic_order as
select g.*, s.block_timestamp::numeric(78) as creation_date, s.order_count::integer as part_orders_count
from conditional_order_generator g
join generator_state s using (event_id);
