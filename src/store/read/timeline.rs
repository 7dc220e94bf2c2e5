//! One generator's timeline. Events exist only from when indexing began, so earlier entries are made from its rows.

use alloy::primitives::{Address, B256};
use serde_json::Value;

use crate::{
    domain::{
        ids::{EventId, OrderUid, Timestamp},
        ledger::ChangeKind,
        orderbook::quote::Shortfall,
        part::Part,
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select},
    },
};

/// An event, or a run of parts that ended in the same way. A run has the values of its newest event.
pub struct Entry {
    /// The entry's position, from 1 for the oldest.
    pub position: u64,
    pub total: u64,
    /// `None` for attempts of the backup poster, which are no events.
    pub kind: Option<ChangeKind>,
    pub data: Value,
    /// `None` for a trade whose block's time is not known yet.
    pub timestamp: Option<Timestamp>,
    pub order_uid: Option<OrderUid>,
    pub tx_hash: Option<B256>,
    pub is_retracted: bool,
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,
    pub parts: u64,
    pub first_part: Option<u64>,
    pub last_part: Option<u64>,
    /// For a part that expired, how its quote missed its limit.
    pub shortfall: Option<Shortfall>,
}

from_columns!(Entry {
    position total kind timestamp order_uid tx_hash is_retracted sell_token buy_token parts first_part last_part
    + data = |columns| serde_json::from_str(&columns.get::<String>("data")?)?,
    + shortfall = |columns| columns.get::<Option<Part>>("expired_part")?.and_then(|part| part.shortfall()),
});

/// Selects entries from both events and rows, in one shape. `sort_time` stands in for a trade's missing time.
const CANDIDATES: &str = "
    select kind, sequence, timestamp, timestamp as sort_time, order_uid, tx_hash, data,
           sequence in (select retracts from event where conditional_order_generator_id = $1 and kind = 'retracted')
               as is_retracted
    from event where conditional_order_generator_id = $1 and kind <> 'retracted'
    union all
    select 'created', null, creation_date::bigint, creation_date::bigint, null, tx_hash, '{}', false from generator
    union all
    select case state when 'cancelled' then 'cancelled' else 'completed' end::change_kind, null, ended_at, ended_at, null, null,
           json_build_object('state', state, 'stateIsEstimate', state_is_estimate, 'endedAtIsEstimate', ended_at_is_estimate),
           false
    from generator where ended_at is not null
    union all
    select 'part_expired', null, valid_to + 1, valid_to + 1, order_uid, null,
           json_build_object('partNumber', part_number, 'statusReason', status_reason, 'cause', cause,
                             'statusIsEstimate', status_is_estimate), false
    from discrete_order where conditional_order_generator_id = $1 and status = 'expired'
    union all
    select 'part_traded', null, t.block_timestamp, coalesce(t.block_timestamp, p.window_start::bigint), order_uid, t.tx_hash,
           json_build_object('partNumber', p.part_number, 'sellToken', p.sell_token, 'buyToken', p.buy_token,
                             'sellAmount', t.sell_amount::text, 'buyAmount', t.buy_amount::text), false
    from discrete_order p join trade t using (chain_id, order_uid) where p.conditional_order_generator_id = $1
    union all
    select null, null, a.timestamp, a.timestamp, order_uid, null,
           json_build_object('partNumber', p.number, 'outcome', outcome, 'httpStatus', http_status, 'errorType', error_type), false
    from posting a left join part p using (chain_id, order_uid) where a.conditional_order_generator_id = $1";

/// Up to `limit` entries before the position `before`, newest first.
pub async fn entries(sql: &impl Sql, id: &EventId, before: u64, limit: u32) -> Result<Vec<Entry>, DbError> {
    // `shown` drops a row's entry if an event says the same. Within one second, the creation comes first and the end
    // last. `runs` groups neighbours of the same class: along a run, `place` and the rank within the class rise
    // together.
    let query = format!(
        "with generator as (select * from programmatic_order where event_id = $1),
         candidates as (
             select *, count(sequence) filter (where not is_retracted) over (
                 partition by case when kind = 'cancelled' then 'completed' else kind end, order_uid,
                              case when kind in ('created', 'part_traded') then tx_hash end
             ) as standing_events
             from ({CANDIDATES}) sources
         ),
         shown as (
             select *, (data ->> 'partNumber')::bigint as part_number,
                    row_number() over (
                        order by sort_time, case kind when 'created' then 0 when 'completed' then 2 when 'cancelled' then 2 else 1 end,
                                 sequence nulls first, order_uid, tx_hash
                    ) as place,
                    case when kind in ('part_expired', 'part_cancelled')
                         then concat_ws(' ', kind, data ->> 'statusReason', data ->> 'cause', is_retracted,
                                        coalesce(data ->> 'statusIsEstimate', 'false'))
                         when kind is null then concat_ws(' ', order_uid, data) end as class
             from candidates where sequence is not null or standing_events = 0
         ),
         runs as (
             select max(place) as place, count(*) as parts, min(part_number) as first_part, max(part_number) as last_part,
                    row_number() over (order by max(place)) as position, count(*) over () as total
             from (select place, class, part_number, row_number() over (partition by class order by place) as rank from shown) ranked
             group by class, case when class is null then place else place - rank end
         )
         select page.*, e.kind, coalesce(e.data::text, 'null') as data, e.timestamp, e.order_uid, e.tx_hash, e.is_retracted,
                coalesce(e.data ->> 'sellToken', g.sell_token) as sell_token, coalesce(e.data ->> 'buyToken', g.buy_token) as buy_token,
                (select p from part p where e.kind = 'part_expired' and (p.chain_id, p.order_uid) = (g.chain_id, e.order_uid))
                    as expired_part
         from (select * from runs where position < $2 order by position desc limit $3) page
         join shown e using (place) cross join generator g
         order by position desc"
    );
    select(sql, &query, params![id, before, limit]).await
}
