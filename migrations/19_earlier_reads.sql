-- A generator keeps a few of its earlier reads, for a reorg to fall back on.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

create type read_at as (block_number bigint, block_timestamp bigint);
alter table generator_state add earlier_reads read_at[] not null default '{}';
alter table kept_generator add latest_valid_to bigint not null default 0;
