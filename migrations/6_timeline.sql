-- The change log's events, and webhooks.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

create type change_kind as enum (
    'created', 'part_posted', 'part_traded', 'part_expired', 'part_cancelled', 'obstacle_opened', 'obstacle_closed',
    'completed', 'cancelled', 'flash_loan_traded', 'retracted', 'generator_withdrawn', 'part_withdrawn',
    'candidate_withdrawn', 'trade_withdrawn', 'obstacle_withdrawn', 'schedule_withdrawn', 'token_withdrawn'
);

-- Nothing could read these, and they lack all that an event says.
delete from change_log where kind not like '%_withdrawn';
drop index change_log_chain_id_updated_at_block_revision_idx;
alter table change_log alter kind type change_kind using kind::change_kind, add tx_hash text collate "C",
    add block_number bigint, add log_index bigint, add claim text collate "C", add owner text collate "C",
    add resolved_owner text collate "C", add timestamp bigint, add data json, add retracts bigint;
create index on change_log (chain_id, updated_at_block, revision);
create index on change_log (generator_id, sequence) where claim is not null;
create index on change_log using hash (claim) where claim is not null;

alter table generator_state add is_followed boolean not null default false;
update generator_state set is_followed = true
where watch = 'often' and unasked_count = 0 and chain_id in (select chain_id from chain_state where indexed_at is not null);

create view event as
select chain_id, sequence, kind, generator_id as conditional_order_generator_id, order_uid, owner, resolved_owner, tx_hash,
       block_number, timestamp, data, retracts, updated_at_block, revision
from change_log where claim is not null;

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

-- The webhooks' tables hold secrets, so nobody inherits a right to those.
do $$
declare
    heir record;
begin
    for heir in
        select new, case grantee when 0 then 'public' else grantee::regrole::text end as reader
        from (values ('conditional_order_generator', 'event')) as names (old, new)
        join pg_class on oid = old::regclass, aclexplode(relacl)
        where privilege_type = 'SELECT' and grantee <> relowner
    loop
        execute format('grant select on %I to %s', heir.new, heir.reader);
    end loop;
end $$;
