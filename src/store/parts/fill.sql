select to_timestamp(f.block_timestamp) as time, c.name as chain, f.order_type, f.order_uid, f.tx_hash,
       s.symbol as sell_symbol, b.symbol as buy_symbol,
       trim_scale(f.sell_units * ('1e-' || s.decimals)::numeric) as sell_amount,
       trim_scale(f.buy_units * ('1e-' || b.decimals)::numeric) as buy_amount,
       trim_scale(f.buy_units * ('1e-' || b.decimals)::numeric / nullif(f.sell_units * ('1e-' || s.decimals)::numeric, 0)) as price,
       trim_scale(f.fee_units * ('1e-' || k.decimals)::numeric) as fee, k.symbol as fee_symbol,
       f.sell_units, f.buy_units, f.fee_units, f.sell_token, f.buy_token, f.fee_token,
       f.chain_id, f.owner, f.resolved_owner, f.conditional_order_generator_id, f.part_number, f.app_code,
       f.block_number, f.log_index, f.block_timestamp, f.window_start, f.valid_to
from (
    -- A part without a trade is one whose fill only the orderbook has reported.
    select p.chain_id, g.order_type::text as order_type, p.order_uid, t.tx_hash,
           coalesce(t.sell_amount, p.executed_sell_amount)::numeric as sell_units,
           coalesce(t.buy_amount, p.executed_buy_amount)::numeric as buy_units,
           -- The orderbook gives one fee for the whole order, so it stands on the first fill alone.
           case when p.executed_fee is null then null
                when exists (
                    select from trade earlier where (earlier.chain_id, earlier.order_uid) = (t.chain_id, t.order_uid)
                    and (earlier.block_number, earlier.log_index, earlier.tx_hash) < (t.block_number, t.log_index, t.tx_hash)
                ) then 0
                else p.executed_fee::numeric end as fee_units,
           p.sell_token, p.buy_token, coalesce(p.executed_fee_token, p.sell_token) as fee_token,
           g.owner, g.resolved_owner, p.conditional_order_generator_id, p.part_number, (select app_code from generator_state where (chain_id, event_id) = (g.chain_id, g.event_id)) as app_code,
           t.block_number, t.log_index, t.block_timestamp, p.window_start::bigint as window_start, p.valid_to
    from conditional_order_generator g
    join discrete_order p on (p.chain_id, p.conditional_order_generator_id) = (g.chain_id, g.event_id)
    left join trade t on (t.chain_id, t.order_uid) = (p.chain_id, p.order_uid)
    where p.executed_sell_amount > 0 or p.executed_buy_amount > 0
    union all
    select chain_id, 'FlashLoan', order_uid, tx_hash, executed_sell_amount::numeric, executed_buy_amount::numeric, null,
           sell_token, buy_token, null, adapter, owner, null, null, null,
           block_number::bigint, null, block_timestamp::bigint, null, valid_to
    from flash_loan_order
) f
left join chain_state c on c.chain_id = f.chain_id
left join token s on (s.chain_id, s.address) = (f.chain_id, f.sell_token)
left join token b on (b.chain_id, b.address) = (f.chain_id, f.buy_token)
left join token k on (k.chain_id, k.address) = (f.chain_id, f.fee_token)
