-- The tables that clients read directly.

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
    ended_after bigint,
    ended_by bigint,
    ended_at_is_estimate boolean not null default false,
    orders_held_by text collate "C",
    state_is_estimate boolean not null default false,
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
    executed_sell_amount numeric(78) not null,
    executed_buy_amount numeric(78) not null,
    fee_amount numeric(78) not null,
    tx_hash text collate "C" not null,
    block_number numeric(78) not null,
    block_timestamp numeric(78) not null,
    valid_to bigint not null,
    owner text collate "C",
    receiver text collate "C",
    kind flash_loan_order_kind,
    sell_amount_intended numeric(78),
    buy_amount_intended numeric(78),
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
    since_is_estimate boolean not null default true,
    sell_token text collate "C",
    -- Not published. See Obstacle in src/domain/obstacles/obstacle.rs.
    last_seen_at bigint,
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
