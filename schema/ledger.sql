-- Facts and bookkeeping. The API exposes none of these tables.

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
    -- By the wall's clock, when a head was last committed.
    heard_at_ms bigint not null default 0,
    paused boolean not null default false,
    -- What an operator wants of whichever process leads the chain: 'restart' or 'reindex'.
    command text,
    -- Dropped from the configuration. Its rows stay.
    retired boolean not null default false,
    removal fact_removal,
    is_rebuilding boolean not null default false,
    -- The backup poster's mode, and when that last changed. Only generators created since then are posted for.
    posting_mode text not null default 'off',
    posting_since bigint not null default 0
) with (fillfactor = 20);

-- What keeps a chain from being ready, as its leader last said it, so that every process can tell.
create table chain_fault (
    chain_id integer not null,
    message text not null
);
create index on chain_fault (chain_id);
-- Under a publication, Postgres refuses to delete from a table without a key unless it has this.
alter table chain_fault replica identity full;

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

-- See GeneratorState in src/domain/generator/mod.rs.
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
    goal generator_goal not null,
    expired_count bigint not null default 0,
    cancelled_count bigint not null default 0,
    fees_by_token fee_total[] not null default '{}',
    app_code text,
    -- See Figures in src/domain/generator/summary.rs.
    figures json,
    restamps_parts boolean not null default false,
    is_followed boolean not null default false,
    is_unchecked boolean not null default false,
    pre_hook text collate "C",
    -- The config's name for its order type, where that differs from the public one.
    layout text,
    refusal final_refusal,
    last_trade last_event,
    last_invalidation last_event,
    -- The block of its last trade, while that trade has no time.
    untimed_block bigint,
    latest_valid_to bigint not null default 0,
    twin_orders twin_orders,
    twin_orders_so_far twin_orders,
    missed_windows bigint not null default 0,
    unknown_fee_count bigint not null default 0,
    awaited_trade_count bigint not null default 0,
    end_is_announced boolean not null default false,
    awaits_outcome_since bigint,
    needs_schedule boolean not null default false,
    needs_recount boolean not null default false,
    is_correction boolean not null default false,
    wake_at bigint,
    -- See QuotedFills in src/domain/generator/tally.rs.
    quoted_count bigint not null default 0,
    promised_sold numeric not null default 0,
    promised_bought numeric not null default 0,
    delivered_sold numeric not null default 0,
    delivered_bought numeric not null default 0,
    obstacles_are_known boolean not null default true,
    earlier_reads read_at[] not null default '{}',
    primary key (chain_id, event_id)
) with (fillfactor = 80);
create index on generator_state (chain_id, owner, block_timestamp);
create index on generator_state (chain_id, block_number);
create index on generator_state (chain_id, last_block);
create index generator_state_unswept on generator_state (chain_id, parts_to_sweep) where parts_to_sweep is not null;
create index generator_state_watched on generator_state (chain_id, watch, event_id) where watch is not null;
create index generator_state_wanting_history on generator_state (chain_id, owner) where wants_history;
create index generator_state_polled on generator_state (chain_id, owner) where polled and watch in ('first', 'often');
create index generator_state_unasked on generator_state (chain_id, owner) where unasked_count > 0;
create index generator_state_unscanned on generator_state (chain_id) where unscanned is distinct from null;
create index generator_state_waking on generator_state (chain_id, wake_at) where wake_at is not null;
create index generator_state_untimed on generator_state (chain_id, untimed_block) where untimed_block is not null;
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

-- Each candidate and discrete order. See Part in src/domain/part/mod.rs.
create table part (
    chain_id integer not null,
    order_uid text collate "C" not null,
    generator_id text collate "C" not null,
    sell_amount numeric(78) not null,
    buy_amount numeric(78) not null,
    fee_amount numeric(78) not null,
    kind text,
    origin text not null,
    valid_to bigint not null,
    found_block bigint,
    opens_at numeric(78),
    creation_date numeric(78) not null,
    traded trade_sums,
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
    traded_in bigint,
    invalidated_in bigint,
    kept_cause expiry_cause,
    creation_date_is_estimate boolean not null default false,
    -- It waits for the orderbook's first answer. That job has no row in part_job.
    is_unasked boolean not null default false,
    quote order_quote,
    quote_is_known boolean not null default false,
    quoted_amount numeric(78),
    status_is_estimate boolean not null default false,
    primary key (chain_id, order_uid)
);
create index on part (generator_id, valid_to);
create index on part (chain_id, updated_at_block, revision);
create index on part (chain_id, closed_block) where closed_block is not null;
create index on part (chain_id, found_block) where found_block is not null;
create index part_lacking_quote on part (chain_id, order_uid) where not quote_is_known and book is distinct from null;

-- See Job in src/domain/part/job.rs.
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
    first_looked_at bigint,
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
    block_timestamp bigint,
    primary key (chain_id, order_uid, block_number)
);
create index on invalidation (chain_id, block_number);
create index invalidation_untimed on invalidation (chain_id, block_number) where block_timestamp is null;

-- See OwnerRecord in src/domain/orderbook/owner_history.rs.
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

-- See FundingSchedule in src/domain/obstacles/funding.rs.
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

-- What a reindex keeps. See src/domain/ledger/reindex.rs.
create table kept_generator (
    chain_id integer not null,
    event_id text collate "C" not null,
    hash text not null,
    stretches generator_stretch[] not null,
    watched watched_span[] not null,
    refusal final_refusal,
    is_followed boolean not null,
    public_row json,
    latest_valid_to bigint not null default 0,
    sightings generator_sighting[] not null default '{}',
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
