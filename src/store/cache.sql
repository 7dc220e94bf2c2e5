-- The shape of cow_cache, which the reference shares. It also brings the reference's older shapes up
-- to date. valid_to stays a 32-bit integer for its sake: we leave it null where it would not fit, and
-- read the time from the UID. The columns after cache_version are ours alone, and null in its rows.

create table if not exists cow_cache.order_uid_cache (
    chain_id integer not null,
    order_uid text collate "C" not null,
    status text not null,
    fetched_at bigint not null,
    executed_sell_amount text,
    executed_buy_amount text,
    primary key (chain_id, order_uid)
);
alter table cow_cache.order_uid_cache
    add column if not exists executed_fee text,
    add column if not exists kind text,
    add column if not exists receiver text,
    add column if not exists sell_amount text,
    add column if not exists buy_amount text,
    add column if not exists valid_to integer,
    add column if not exists terminal_since bigint,
    add column if not exists cache_version integer,
    add column if not exists executed_fee_token bytea,
    add column if not exists app_code text,
    add column if not exists pre_hook bytea,
    -- Null until the order has been asked about by its UID.
    add column if not exists has_quote boolean,
    add column if not exists quote_kind text,
    add column if not exists quote_sell_amount text,
    add column if not exists quote_buy_amount text,
    add column if not exists quote_fee_amount text;

create table if not exists cow_cache.composable_order (
    chain_id integer not null,
    order_uid text collate "C" not null,
    owner text collate "C" not null,
    generator_hash text not null,
    order_type text not null,
    status text not null,
    sell_amount text not null,
    buy_amount text not null,
    fee_amount text not null,
    valid_to integer,
    creation_date bigint not null,
    executed_sell_amount text,
    executed_buy_amount text,
    fetched_at bigint not null,
    primary key (chain_id, order_uid)
);
alter table cow_cache.composable_order
    add column if not exists executed_fee text,
    add column if not exists terminal_since bigint,
    add column if not exists cache_version integer,
    add column if not exists executed_fee_token bytea,
    add column if not exists app_code text,
    add column if not exists sell_token bytea,
    add column if not exists buy_token bytea,
    add column if not exists creation_date_is_estimate boolean,
    add column if not exists pre_hook bytea,
    -- Null until the order has been asked about by its UID.
    add column if not exists has_quote boolean,
    add column if not exists quote_kind text,
    add column if not exists quote_sell_amount text,
    add column if not exists quote_buy_amount text,
    add column if not exists quote_fee_amount text;
create index if not exists composable_order_owner_idx on cow_cache.composable_order (chain_id, owner);

create table if not exists cow_cache.owner_drain (
    chain_id integer not null,
    owner text not null,
    next_offset integer not null default 0,
    fully_drained boolean not null default false,
    delta_cursor bigint,
    last_attempt_at bigint,
    primary key (chain_id, owner)
);
