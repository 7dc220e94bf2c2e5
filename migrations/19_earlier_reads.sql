-- A generator keeps a few of its earlier reads, for a reorg to fall back on. Generators that have a twin, were created
-- again or have changed since their first read are derived again in the background, because the rules for them are new.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

create type read_at as (block_number bigint, block_timestamp bigint);
alter table generator_state add earlier_reads read_at[] not null default '{}';
alter table kept_generator add latest_valid_to bigint not null default 0, add sightings generator_sighting[] not null default '{}';
create index generator_state_polled on generator_state (chain_id, owner) where polled and watch in ('first', 'often');

update generator_state
set needs_schedule = true, revisit = row(0, '0x' || repeat('0', 112), 4294967296), is_correction = true,
    written_parts = case when shares_orders then 0 else written_parts end, parts_to_sweep = order_count,
    twin_orders_so_far = case when not shares_orders then twin_orders_so_far end
where shares_orders or replaced_at is not null or cardinality(stretches) > 1 or cardinality(segments) > 1
   or (stretches[1]).start <> block_timestamp or removed_block is not null and (last_trade).block_timestamp >= last_valid_to;
