-- The views that clients read.

-- Postgres drops a left join whose columns are not asked for.
create view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       creation_date_is_estimate, quoted_amount, status_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is not null;

create view candidate_discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, opens_at as possible_valid_after_timestamp,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start,
       creation_date_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is null;

create view part_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || p.chain_id) collate "C" as sort_key, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       p.updated_at_block, p.revision,
       creation_date_is_estimate, quoted_amount, status_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create view trade as
select t.*, p.generator_id as conditional_order_generator_id,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner
from matched_trade t
left join part p on (p.chain_id, p.order_uid) = (t.chain_id, t.order_uid)
left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create view programmatic_order as
select event_id, chain_id, g.owner, resolved_owner, owner_address_type, handler, salt, static_input, hash, order_type,
       order_status, decoded_params, decode_error, tx_hash, all_candidates_known, next_check_block, last_check_block,
       last_poll_result, next_check_timestamp, consecutive_try_next_block, history_backfilled, updated_at_block,
       additional_data, merkle_root, fill_status, invalid_reason, limit_hit, revision,
       s.block_timestamp::numeric(78) as creation_date, s.order_count::integer as part_orders_count, state, sell_token,
       buy_token, ended_at,
       ended_at_is_estimate, ended_after, ended_by, orders_held_by,
       s.app_code collate "C" as app_code, (s.figures ->> 'sellAmount')::numeric as sell_amount,
       (s.figures ->> 'minBuyAmount')::numeric as min_buy_amount,
       (s.figures ->> 'executedSellAmount')::numeric as executed_sell_amount,
       (s.figures ->> 'executedBuyAmount')::numeric as executed_buy_amount, state_is_estimate
from conditional_order_generator g
join generator_state s using (chain_id, event_id);

-- The tokens are those that the event names, or else its generator's.
create view event as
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
