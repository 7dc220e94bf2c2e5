-- The change log, and the webhooks that deliver it.

-- See src/domain/ledger/log.rs.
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
    -- For an event. See src/domain/ledger/changes/events.rs.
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
create index on change_log (chain_id, retracts) where retracts is not null;

-- A null list lets everything through. So does a webhook without `has_owners`.
create table webhook (
    id text collate "C" primary key,
    url text not null,
    secret text not null,
    chain_ids integer[],
    kinds change_kind[],
    has_owners boolean not null,
    is_active boolean not null default true,
    last_error text,
    last_error_at bigint,
    finalized_only boolean not null default false,
    -- After a rotation, requests are signed with the secret before it too.
    old_secret text,
    old_secret_until bigint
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
    -- Rises when an operator changes the queue, which makes the sender read it afresh.
    version bigint not null default 0,
    last_success_at bigint,
    -- The event that holds the queue up, if any. The columns after it describe its last attempt.
    failing_sequence bigint,
    attempts integer not null default 0,
    error text,
    response text,
    next_try_at bigint,
    primary key (webhook_id, chain_id)
) with (fillfactor = 20);

-- The events that a webhook has been sent, so that it always gets their retractions.
create table webhook_sent (
    webhook_id text collate "C" not null,
    chain_id integer not null,
    sequence bigint not null,
    primary key (webhook_id, chain_id, sequence)
);

-- Shows whether commits may have been lost. See src/store/cursors.rs.
create unlogged table chain_continuity (
    chain_id integer primary key,
    written_by xid not null
);
