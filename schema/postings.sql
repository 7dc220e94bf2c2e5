create type posting_outcome as enum ('dry_run', 'unanswered', 'posted', 'duplicate', 'failed', 'refused');

-- Each attempt of the backup poster. Clients read it directly.
create table posting (
    chain_id integer not null,
    order_uid text collate "C" not null,
    attempt integer not null,
    conditional_order_generator_id text collate "C" not null,
    owner text collate "C" not null,
    resolved_owner text collate "C" not null,
    timestamp bigint not null,
    block_number bigint not null,
    outcome posting_outcome not null,
    http_status integer,
    error_type text collate "C",
    description text collate "C",
    primary key (chain_id, order_uid, attempt)
);
create index on posting (chain_id, timestamp);
create index on posting (conditional_order_generator_id, timestamp);
create index on posting (resolved_owner, timestamp);
