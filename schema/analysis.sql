-- Views for statements and analysis. They are published in SQL, and not in GraphQL.

create view fill as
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

comment on view fill is 'Each fill of a programmatic order or a flash loan, as a statement lists it.';
comment on column fill.time is 'The time of its block. Null until that is known.';
comment on column fill.tx_hash is 'Null while only the orderbook has reported the fill.';
comment on column fill.sell_amount is 'In whole tokens, as buy_amount and fee are. Null if the token gives no decimals.';
comment on column fill.sell_units is 'In the smallest unit of the token, as buy_units and fee_units are.';
comment on column fill.price is 'Whole buy tokens for one whole sell token.';
comment on column fill.quoted_price is 'The price that the quote at posting promised, after the network fee. Null without a quote.';
comment on column fill.versus_quote_bps is 'How much better than that quote it did, in basis points. Negative if worse.';
comment on column fill.fee is 'The fee of the whole order on its first fill, and 0 on later ones. Null if unknown.';
comment on column fill.resolved_owner is 'The user behind owner, which may be a proxy or an adapter.';

create view order_summary as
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

comment on view order_summary is 'Each generator with its summary. Amounts are in smallest units, and null where its type has none.';
comment on column order_summary.app_code is 'The app that its orders name. Whoever posts them chooses the text.';
comment on column order_summary.filled_fraction is 'How much of the side that it fixes has traded, from 0 to 1.';
comment on column order_summary.limit_price is 'Whole buy tokens for one whole sell token, as average_price is.';
comment on column order_summary.quoted_price is 'The price that the quotes of its quoted_parts promised together.';
comment on column order_summary.versus_quote_bps is 'How much better than their quotes they did, in basis points. Negative if worse.';
comment on column order_summary.surplus is 'Its gain over the limit: buy tokens, or for a buy order sell tokens saved.';
comment on column order_summary.fees is 'One {token, amount} for each token. Incomplete if parts_with_unknown_fee is above 0.';
