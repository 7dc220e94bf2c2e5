-- The views that clients read.

-- Postgres drops a left join whose columns are not asked for.
create view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is not null;

create view candidate_discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, opens_at as possible_valid_after_timestamp,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is null;

create view part_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || p.chain_id) collate "C" as sort_key, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       p.updated_at_block, p.revision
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
       buy_token, ended_at
from conditional_order_generator g
join generator_state s using (chain_id, event_id);

create view event as
select chain_id, sequence, kind, generator_id as conditional_order_generator_id, order_uid, owner, resolved_owner, tx_hash,
       block_number, timestamp, data, retracts, updated_at_block, revision
from change_log where claim is not null;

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
