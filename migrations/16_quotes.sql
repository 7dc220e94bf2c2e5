-- A part keeps the orderbook's quote, and there are three more obstacles. The quotes of stored parts are fetched later,
-- in the background.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

alter type obstacle_kind add value 'too_small';
alter type obstacle_kind add value 'price';
alter type obstacle_kind add value 'refused';
alter type expiry_cause add value 'too_small' before 'no_obstacle';
alter type expiry_cause add value 'price' before 'no_obstacle';
alter type expiry_cause add value 'refused' before 'no_obstacle';

create type order_quote as (kind text, sell_amount numeric, buy_amount numeric, fee_amount numeric);
alter table part
    add quote order_quote,
    add quote_is_known boolean not null default false,
    add quoted_amount numeric(78);
create index part_lacking_quote on part (chain_id, order_uid) where not quote_is_known and book is distinct from null;
alter table generator_state
    add quoted_count bigint not null default 0,
    add promised_sold numeric not null default 0,
    add promised_bought numeric not null default 0,
    add delivered_sold numeric not null default 0,
    add delivered_bought numeric not null default 0;
update generator_state set figures = (figures::jsonb || '{"quotedParts": 0}')::json where figures is not null;

create or replace view discrete_order as
select order_uid, p.chain_id, generator_id as conditional_order_generator_id, status, sell_amount, buy_amount, fee_amount,
       valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee, promoted_at, p.updated_at_block,
       status_reason, p.revision, cause,
       coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token, g.resolved_owner,
       number as part_number, coalesce(opens_at, creation_date) as window_start, fee_token as executed_fee_token,
       creation_date_is_estimate, quoted_amount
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
       creation_date_is_estimate, quoted_amount
from part p left join conditional_order_generator g on (g.chain_id, g.event_id) = (p.chain_id, p.generator_id);

create or replace view fill as
select to_timestamp(f.block_timestamp) as time, c.name as chain, f.order_type, f.order_uid, f.tx_hash,
       s.symbol as sell_symbol, b.symbol as buy_symbol,
       trim_scale(f.sell_units * ('1e-' || s.decimals)::numeric) as sell_amount,
       trim_scale(f.buy_units * ('1e-' || b.decimals)::numeric) as buy_amount,
       trim_scale(f.buy_units * ('1e-' || b.decimals)::numeric / nullif(f.sell_units * ('1e-' || s.decimals)::numeric, 0)) as price,
       trim_scale(f.fee_units * ('1e-' || k.decimals)::numeric) as fee, k.symbol as fee_symbol,
       f.sell_units, f.buy_units, f.fee_units, f.sell_token, f.buy_token, f.fee_token,
       f.chain_id, f.owner, f.resolved_owner, f.conditional_order_generator_id, f.part_number, f.app_code,
       f.block_number, f.log_index, f.block_timestamp, f.window_start, f.valid_to,
       trim_scale(f.promised_bought * ('1e-' || b.decimals)::numeric / nullif(f.promised_sold * ('1e-' || s.decimals)::numeric, 0))
           as quoted_price,
       trim_scale(round(10000 * case f.quote_kind
           when 'sell' then f.buy_units * f.promised_sold / nullif(f.sell_units * f.promised_bought, 0) - 1
           else 1 - f.sell_units * f.promised_bought / nullif(f.buy_units * f.promised_sold, 0) end, 2)) as versus_quote_bps
from (
    -- A part without a trade is one whose fill only the orderbook has reported.
    select p.chain_id, g.order_type::text as order_type, p.order_uid, t.tx_hash,
           coalesce(t.sell_amount, p.executed_sell_amount) as sell_units, coalesce(t.buy_amount, p.executed_buy_amount) as buy_units,
           -- The first two cases are those of Part::has_unknown_fee. A known fee stands on the order's first fill alone.
           case when p.executed_fee is null or p.executed_fee = 0 and not p.trusted then null
                when (p.book).status <> 'fulfilled' and coalesce((p.book).executed_sell_amount, 0) < (p.traded).sold then null
                when exists (
                    select from matched_trade earlier where (earlier.chain_id, earlier.order_uid) = (t.chain_id, t.order_uid)
                    and (earlier.block_number, earlier.log_index, earlier.tx_hash) < (t.block_number, t.log_index, t.tx_hash)
                ) then 0
                else p.executed_fee end as fee_units,
           coalesce(p.sell_token, g.sell_token) as sell_token, coalesce(p.buy_token, g.buy_token) as buy_token,
           coalesce(p.fee_token, p.sell_token, g.sell_token) as fee_token,
           g.owner, g.resolved_owner, p.generator_id as conditional_order_generator_id, p.number as part_number, gs.app_code,
           t.block_number, t.log_index, t.block_timestamp, coalesce(p.opens_at, p.creation_date)::bigint as window_start, p.valid_to,
           (p.quote).kind as quote_kind, case (p.quote).kind when 'sell' then p.sell_amount else p.quoted_amount end as promised_sold,
           case (p.quote).kind when 'buy' then p.buy_amount else p.quoted_amount end as promised_bought
    from conditional_order_generator g
    join part p on (p.chain_id, p.generator_id) = (g.chain_id, g.event_id)
    left join generator_state gs on (gs.chain_id, gs.event_id) = (g.chain_id, g.event_id)
    left join matched_trade t on (t.chain_id, t.order_uid) = (p.chain_id, p.order_uid)
    where p.executed_sell_amount > 0 or p.executed_buy_amount > 0
    union all
    select chain_id, 'FlashLoan', order_uid, tx_hash, executed_sell_amount, executed_buy_amount, null,
           sell_token, buy_token, null, adapter, owner, null, null, null,
           block_number::bigint, null, block_timestamp::bigint, null, valid_to, null, null, null
    from flash_loan_order
) f
left join chain_state c on c.chain_id = f.chain_id
left join token s on (s.chain_id, s.address) = (f.chain_id, f.sell_token)
left join token b on (b.chain_id, b.address) = (f.chain_id, f.buy_token)
left join token k on (k.chain_id, k.address) = (f.chain_id, f.fee_token);

comment on column fill.quoted_price is 'The price that the quote at posting promised, after the network fee. Null without a quote.';
comment on column fill.versus_quote_bps is 'How much better than that quote it did, in basis points. Negative if worse.';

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
       f."versusQuoteBps" as versus_quote_bps
from conditional_order_generator g
join generator_state gs on (gs.chain_id, gs.event_id) = (g.chain_id, g.event_id)
cross join lateral json_to_record(gs.figures) as f(
    "totalParts" bigint, "filledParts" bigint, "expiredParts" bigint, "cancelledParts" bigint, "remainingParts" bigint,
    "startsAt" bigint, "endsAt" bigint, "sellAmount" numeric, "minBuyAmount" numeric, "executedSellAmount" numeric,
    "executedBuyAmount" numeric, "filledFraction" numeric, surplus numeric, fees json, "partsWithUnknownFee" bigint,
    "versusQuoteBps" numeric
)
left join chain_state c on c.chain_id = g.chain_id
left join token s on (s.chain_id, s.address) = (g.chain_id, g.sell_token)
left join token b on (b.chain_id, b.address) = (g.chain_id, g.buy_token);

comment on column order_summary.quoted_price is 'The price that the quotes of its quoted_parts promised together.';
comment on column order_summary.versus_quote_bps is 'How much better than their quotes they did, in basis points. Negative if worse.';
