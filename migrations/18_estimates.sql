-- A state, a status or a start that is a guess says so. A generator that has ended at an unknown time is derived again in
-- the background, and counts as a guess until then.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

alter table conditional_order_generator add state_is_estimate boolean not null default false;
alter table generator_state add obstacles_are_known boolean not null default true;
alter table part add status_is_estimate boolean not null default false;

update conditional_order_generator g set state_is_estimate = true
from generator_state s
where (s.chain_id, s.event_id) = (g.chain_id, g.event_id) and state not in ('invalid', 'filled')
  and (ended_at_is_estimate or state = 'expired' and polled and not needs_history
       or ended_at is null and limit_hit in ('unchecked', 'gas', 'owner_generators', 'input_size'));

update part p set status_is_estimate = true
from generator_state s
where (s.chain_id, s.event_id) = (p.chain_id, p.generator_id) and (status = 'expired' or status_reason = 'parent_removed')
  and (exists (select from unnest(lapses) l
               where valid_to > l.after and (valid_to < l.by or l.cause = 'removed' and valid_to < l.until))
       or exists (select from unnest(segments) r where valid_to > (r.superseded).after and valid_to < (r.superseded).by));

update generator_state set figures = (figures::jsonb || jsonb_build_object(
    'mayLackParts', polled and not needs_history,
    'startIsEstimate', exists (select from unnest(segments) where inferred)
        or start is not null and exists (select from unnest(lapses) where until is null)
           and not exists (select from unnest(stretches) r where r.start is not null)
))::json
where figures is not null;

-- The statement for parts above knows only the plain cases, so these generators' parts are derived again too.
update generator_state s
set needs_schedule = true, revisit = row(0, '0x' || repeat('0', 112), 4294967296), is_correction = true, parts_to_sweep = order_count
from conditional_order_generator g
where (g.chain_id, g.event_id) = (s.chain_id, s.event_id)
  and (ended_at_is_estimate or ended_at is not null and s.figures ->> 'startIsEstimate' = 'true');

create or replace view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       creation_date_is_estimate, quoted_amount, status_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id)
where status is not null;

create or replace view part_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id,
       coalesce(status::text, 'unconfirmed') collate "C" as status, sell_amount, buy_amount, fee_amount, valid_to,
       creation_date, executed_sell_amount, executed_buy_amount, executed_fee, status_reason,
       (lpad(valid_to::text, 10, '0') || ':' || order_uid || ':' || p.chain_id) collate "C" as sort_key, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       p.updated_at_block, p.revision,
       creation_date_is_estimate, quoted_amount, status_is_estimate
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create or replace view programmatic_order as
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

create or replace view order_summary as
select g.chain_id, c.name as chain, g.event_id, g.order_type, g.state, g.owner, g.resolved_owner, gs.app_code,
       to_timestamp(gs.block_timestamp) as creation_time, g.ended_at, g.ended_at_is_estimate,
       g.sell_token, g.buy_token, s.symbol as sell_symbol, b.symbol as buy_symbol,
       f."totalParts" as total_parts, f."filledParts" as filled_parts, f."expiredParts" as expired_parts,
       f."cancelledParts" as cancelled_parts, f."remainingParts" as remaining_parts, f."startsAt" as starts_at, f."endsAt" as ends_at,
       f."sellAmount" as sell_amount, f."minBuyAmount" as min_buy_amount, f."executedSellAmount" as executed_sell_amount,
       f."executedBuyAmount" as executed_buy_amount, f."filledFraction" as filled_fraction,
       trim_scale(f."minBuyAmount" * ('1e' || s.decimals - b.decimals)::numeric / nullif(f."sellAmount", 0)) as limit_price,
       trim_scale(f."executedBuyAmount" * ('1e' || s.decimals - b.decimals)::numeric / nullif(f."executedSellAmount", 0))
           as average_price,
       f.surplus, f.fees, f."partsWithUnknownFee" as parts_with_unknown_fee, gs.quoted_count as quoted_parts,
       trim_scale(gs.promised_bought * ('1e' || s.decimals - b.decimals)::numeric / nullif(gs.promised_sold, 0)) as quoted_price,
       f."versusQuoteBps" as versus_quote_bps, g.state_is_estimate, f."mayLackParts" as may_lack_parts,
       f."startIsEstimate" as start_is_estimate
from conditional_order_generator g
join generator_state gs on (gs.chain_id, gs.event_id) = (g.chain_id, g.event_id)
cross join lateral json_to_record(gs.figures) as f(
    "totalParts" bigint, "filledParts" bigint, "expiredParts" bigint, "cancelledParts" bigint, "remainingParts" bigint,
    "startsAt" bigint, "endsAt" bigint, "sellAmount" numeric, "minBuyAmount" numeric, "executedSellAmount" numeric,
    "executedBuyAmount" numeric, "filledFraction" numeric, surplus numeric, fees json, "partsWithUnknownFee" bigint,
    "versusQuoteBps" numeric, "mayLackParts" boolean, "startIsEstimate" boolean
)
left join chain_state c on c.chain_id = g.chain_id
left join token s on (s.chain_id, s.address) = (g.chain_id, g.sell_token)
left join token b on (b.chain_id, b.address) = (g.chain_id, g.buy_token);

-- A follower of events needs the deletions too, so whoever may read the one may read the other.
do $$
declare
    reader text;
begin
    for reader in
        select case grantee when 0 then 'public' else grantee::regrole::text end
        from pg_class, aclexplode(relacl) where oid = 'event'::regclass and privilege_type = 'SELECT' and grantee <> relowner
    loop
        execute format('grant select on deletion to %s', reader);
    end loop;
end $$;
