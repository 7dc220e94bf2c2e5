-- Obstacles, the cause of an expired part, funding schedules and tokens. The pollers have no coverage yet, so their
-- logs, and no others, are scanned after this.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

create type obstacle_kind as enum (
    'balance', 'allowance', 'fallback_handler', 'domain_verifier', 'swap_guard', 'signature', 'condition',
    'funder_balance', 'funder_allowance', 'not_posted'
);
create type expiry_cause as enum (
    'balance', 'allowance', 'fallback_handler', 'domain_verifier', 'swap_guard', 'signature', 'condition',
    'funder_balance', 'funder_allowance', 'not_posted', 'no_obstacle', 'unobserved'
);
create type funding_schedule_status as enum ('live', 'revoked');
create type watched_span as (since bigint, last_block bigint, last_at bigint, until bigint);

alter table generator_state add watched watched_span[] not null default '{}', add is_obstructed boolean not null default false;
alter table change_log add obstacle_kind obstacle_kind, add since_block bigint, add schedule_id text collate "C",
    add auth_epoch numeric(78), add token text collate "C";
alter table part add cause expiry_cause;
update part set cause = 'unobserved' where status = 'expired';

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

create or replace view discrete_order as
select order_uid, chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, updated_at_block,
       status_reason, revision, cause
from part where status is not null;

create or replace view part_order as
select order_uid, chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || chain_id) collate "C" as sort_key, cause
from part;

insert into token (chain_id, address, updated_at_block, revision, named_block, failed_reads)
select chain_id, address, stamp, revision, min(block_number), 0
from (
    select chain_id, decoded_params ->> field as address, block_number
    from conditional_order_generator join generator_state using (chain_id, event_id),
         unnest('{sellToken, buyToken, tokenA, tokenB, tokenIn}'::text[]) field
    union all
    select chain_id, unnest(array[sell_token, buy_token]), block_number from flash_loan_order
) named join chain_state using (chain_id)
where address is not null
group by chain_id, address, stamp, revision;

-- Whoever can read the generators can read what is said about them, and likewise for the bookkeeping.
do $$
declare
    heir record;
begin
    for heir in
        select new, case grantee when 0 then 'public' else grantee::regrole::text end as reader
        from (values ('conditional_order_generator', 'obstacle'), ('conditional_order_generator', 'token'),
                     ('conditional_order_generator', 'funding_schedule'), ('generator_state', 'funding_registration'),
                     ('generator_state', 'funding_event')) as names (old, new)
        join pg_class on oid = old::regclass, aclexplode(relacl)
        where privilege_type = 'SELECT' and grantee <> relowner
    loop
        execute format('grant select on %I to %s', heir.new, heir.reader);
    end loop;
end $$;
