-- What webhooks need in order to be operated, the evidence of lost commits, and deletions for readers who poll.

alter table webhook
    add finalized_only boolean not null default false,
    add old_secret text,
    add old_secret_until bigint;

alter table webhook_position
    add version bigint not null default 0,
    add last_success_at bigint,
    add failing_sequence bigint,
    add attempts integer not null default 0,
    add error text,
    add response text,
    add next_try_at bigint;

create index on change_log (chain_id, retracts) where retracts is not null;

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

insert into chain_continuity select chain_id, pg_current_xact_id()::xid from chain_state;

-- The other webhooks get every retraction through their filter.
insert into webhook_sent
select w.id, e.chain_id, e.sequence
from webhook w
join webhook_position p on p.webhook_id = w.id and (w.chain_ids is null or p.chain_id = any(w.chain_ids))
join change_log e on e.chain_id = p.chain_id and e.sequence <= p.sequence and e.kind = any(w.kinds)
where 'retracted' <> all(w.kinds)
  and (not w.has_owners or exists (select from webhook_owner o where webhook_id = w.id and o.owner in (e.owner, e.resolved_owner)));

-- The tokens are those that the event names, or else its generator's.
create or replace view event as
select chain_id, sequence, kind, generator_id as conditional_order_generator_id, order_uid, owner, resolved_owner, tx_hash,
       block_number, timestamp, data, retracts, updated_at_block, revision, claim as key,
       coalesce(data ->> 'sellToken', data -> 'data' ->> 'sellToken', (
           select sell_token from conditional_order_generator g where (g.chain_id, g.event_id) = (e.chain_id, e.generator_id)
       )) collate "C" as sell_token,
       coalesce(data ->> 'buyToken', data -> 'data' ->> 'buyToken', (
           select buy_token from conditional_order_generator g where (g.chain_id, g.event_id) = (e.chain_id, e.generator_id)
       )) collate "C" as buy_token
from change_log e where claim is not null;

-- One entry of the change log can stand for a row of two tables, such as a generator and its programmatic order.
create view deletion as
select chain_id, sequence, type collate "C" as type,
       case kind
           when 'generator_withdrawn' then json_build_object('eventId', withdrawn ->> 'event_id')
           when 'trade_withdrawn' then json_build_object(
               'blockNumber', withdrawn ->> 'block_number', 'logIndex', withdrawn -> 'log_index',
               'orderUid', withdrawn ->> 'order_uid', 'txHash', withdrawn ->> 'tx_hash')
           when 'obstacle_withdrawn' then json_build_object(
               'conditionalOrderGeneratorId', withdrawn ->> 'conditional_order_generator_id', 'kind', withdrawn ->> 'kind',
               'sinceBlock', withdrawn ->> 'since_block')
           when 'schedule_withdrawn' then json_build_object('id', withdrawn ->> 'id', 'authEpoch', withdrawn ->> 'auth_epoch')
           when 'token_withdrawn' then json_build_object('address', withdrawn ->> 'address')
           else json_build_object('orderUid', withdrawn ->> 'order_uid')
       end as key,
       coalesce(withdrawn ->> 'conditional_order_generator_id', withdrawn ->> 'event_id') collate "C"
           as conditional_order_generator_id,
       (withdrawn ->> 'resolved_owner') collate "C" as resolved_owner, updated_at_block
from change_log join (values
    ('generator_withdrawn'::change_kind, 'conditionalOrderGenerator'), ('generator_withdrawn', 'programmaticOrder'),
    ('part_withdrawn', 'discreteOrder'), ('part_withdrawn', 'partOrder'), ('candidate_withdrawn', 'partOrder'),
    ('trade_withdrawn', 'trade'), ('obstacle_withdrawn', 'obstacle'), ('schedule_withdrawn', 'fundingSchedule'),
    ('token_withdrawn', 'token')
) as types (kind, type) using (kind)
where withdrawn is not null;
