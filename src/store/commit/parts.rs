//! Parts with their jobs, and the trades and invalidations of orders.

use std::collections::BTreeMap;

use super::{
    Postgres,
    rows::{by_key, for_each_key, in_blocks, sql_limit},
};
use crate::{
    domain::{
        chain::events::{Invalidation, Trade},
        generator::due::Revisit,
        ids::{BlockNumber, EventId, OrderUid},
        ledger::{Edit, OrderEventFilter, OrderEvents, PartFilter, StampedTrade, Table},
        part::{
            Part,
            job::{Job, Queue},
        },
    },
    store::{
        DbError,
        binary::{Columns, FromColumns, params, select_column, select_with},
        db::Params,
    },
};

const TRADE_KEY: &[&str] = &["order_uid", "block_number", "log_index", "tx_hash"];

impl Table<Part> for Postgres<'_> {
    async fn get(&self, uids: &[OrderUid]) -> Result<Vec<Part>, DbError> {
        self.parts(&by_key("part", "order_uid"), params![self.chain, uids]).await
    }

    async fn select(&self, filter: &PartFilter, limit: usize) -> Result<Vec<Part>, DbError> {
        let (chain, limit) = (self.chain, sql_limit(limit));
        let of_each = |condition: &str| {
            for_each_key(&[("id", "text")], &format!("select * from part where generator_id = key.id {condition}"))
        };
        match filter {
            PartFilter::Revisits(slices) => {
                let (ids, revisits, limits): (Vec<EventId>, Vec<Revisit>, Vec<usize>) =
                    slices.iter().cloned().collect();
                let query = "select found.* from unnest($2::text[], $3::part_revisit[], $4::bigint[]) as key(id, first, after, last, most), lateral (
                                 select * from part where generator_id = key.id and valid_to between key.first and key.last
                                   and (valid_to, order_uid) > (key.first, key.after)
                                 order by valid_to, order_uid limit key.most) found";
                self.parts(query, params![chain, ids, revisits, limits]).await
            }
            PartFilter::Of(ids) => self.parts(&(of_each("") + " limit $3"), params![chain, ids, limit]).await,
            PartFilter::Unlisted(ids, after) => {
                let query = of_each("and valid_to > $3 and book is not distinct from null limit $4");
                self.parts(&query, params![chain, ids, after, limit]).await
            }
            PartFilter::WakingBy(time, trades_from) => {
                let uids = "select order_uid from part_job where chain_id = $1 and wake_at <= $2 and (wake_from is null or wake_from >= $3)
                            order by wake_at desc limit $4";
                self.parts(&parts_of(uids), params![chain, time, trades_from, limit]).await
            }
            PartFilter::ObservedAfter(block, time) => {
                let asked_about = parts_of(
                    "select order_uid from part_job where chain_id = $1 and queue in ('confirm', 'track', 'verify') and due_at is not null",
                );
                let uids = format!(
                    "select order_uid from part where chain_id = $1 and closed_block > $2
                     union select order_uid from part where chain_id = $1 and found_block > $2
                     union select order_uid from ({asked_about}) p where closed_block is null and asked_at > $3
                     limit $4"
                );
                self.parts(&parts_of(&uids), params![chain, block, time, limit]).await
            }
        }
    }

    async fn save(&self, edits: &[Edit<'_, Part>]) -> Result<(), DbError> {
        // Most responses change only the job, so skip the wide row unless it has changed too.
        let row = |part: Option<&Part>| {
            part.map(|part| (Part { job: None, ..part.clone() }, job_row(Some(part)) == part.job.as_ref()))
        };
        let changed = edits.iter().copied().filter(|(before, after)| before.is_none() || row(*before) != row(*after));
        self.table("part", &["order_uid"]).save(changed).await?;
        let jobs = edits.iter().map(|(before, after)| (job_row(*before), job_row(*after)));
        self.table("part_job", &["order_uid"]).save(jobs).await
    }
}

/// The job to store as a row. Every part from history waits for a first response, so that job is stored as the flag
/// `part.is_unasked` instead.
fn job_row(part: Option<&Part>) -> Option<&Job> {
    part?.job.as_ref().filter(|job| job.queue != Some(Queue::First))
}

impl Postgres<'_> {
    /// Loads the parts that the query `parts` selects, with their jobs.
    async fn parts(&self, parts: &str, params: Params<'_>) -> Result<Vec<Part>, DbError> {
        let query = format!(
            "select p.*, case when not is_unasked then (select j from part_job j where chain_id = $1 and order_uid = p.order_uid) end as job
             from ({parts}) p"
        );
        let read = |row: &Columns<'_>| {
            let part = Part::from_columns(row)?;
            Ok(Part { job: if row.get("is_unasked")? { Some(Job::first(&part)) } else { row.get("job")? }, ..part })
        };
        select_with(self.tx, &query, params, read).await
    }

    /// An order's trades are in `matched_trade` if it is a part, and otherwise in `unmatched_trade`.
    async fn order_events(&self, uids: &[OrderUid], may_be_parts: bool) -> Result<Vec<OrderEvents>, DbError> {
        let mut all = BTreeMap::<OrderUid, OrderEvents>::new();
        let new = |order_uid: &OrderUid| OrderEvents { order_uid: *order_uid, ..OrderEvents::default() };
        if may_be_parts {
            for stamped in self.select_by_key::<StampedTrade>(&by_key("matched_trade", "order_uid"), uids).await? {
                let events = all.entry(stamped.trade.order_uid).or_insert_with_key(new);
                events.matched = true;
                events.trades.push(stamped);
            }
        }
        for trade in self.select_by_key::<Trade>(&by_key("unmatched_trade", "order_uid"), uids).await? {
            let events = all.entry(trade.order_uid).or_insert_with_key(new);
            events.trades.push(StampedTrade { trade, updated_at_block: BlockNumber(0), revision: 0 });
        }
        for event in self.select_by_key::<Invalidation>(&by_key("invalidation", "order_uid"), uids).await? {
            all.entry(event.order_uid).or_insert_with_key(new).invalidations.push(event);
        }
        Ok(all.into_values().collect())
    }
}

fn parts_of(uids: &str) -> String {
    format!(
        "select found.* from ({uids}) u, lateral (select * from part where chain_id = $1 and order_uid = u.order_uid offset 0) found"
    )
}

impl Table<OrderEvents> for Postgres<'_> {
    async fn get(&self, uids: &[OrderUid]) -> Result<Vec<OrderEvents>, DbError> {
        self.order_events(uids, true).await
    }

    async fn select(&self, filter: &OrderEventFilter, limit: usize) -> Result<Vec<OrderEvents>, DbError> {
        match filter {
            OrderEventFilter::Unmatched(uids) => self.order_events(uids, false).await,
            OrderEventFilter::InBlocks(blocks) => {
                let each = ["matched_trade", "unmatched_trade", "invalidation"]
                    .map(|table| format!("select order_uid from ({}) t", in_blocks(table)));
                let query = format!("select distinct order_uid from ({} limit $3) events", each.join(" union all "));
                let ranges = Vec::from_iter(blocks.ranges());
                let uids = select_column(self.tx, &query, params![self.chain, ranges, sql_limit(limit)]).await?;
                self.order_events(&uids, true).await
            }
        }
    }

    async fn save(&self, edits: &[Edit<'_, OrderEvents>]) -> Result<(), DbError> {
        let unmatched = pair_up(edits, |events| events.trades().filter(|_| !events.matched), Trade::log);
        self.table("unmatched_trade", TRADE_KEY).save(unmatched).await?;
        let matched = pair_up(edits, |events| events.trades.iter().filter(|_| events.matched), |it| it.trade.log());
        self.table("matched_trade", TRADE_KEY).save(matched).await?;
        let invalidations = pair_up(edits, |events| events.invalidations.iter(), |event| event.block_number);
        self.table("invalidation", &["order_uid", "block_number"]).save(invalidations).await
    }
}

/// Turns edits of orders into edits of their rows. `list` gives an order's rows, and `key` identifies each.
fn pair_up<'a, T, K: PartialEq, L: Iterator<Item = &'a T>>(
    edits: &[Edit<'a, OrderEvents>],
    list: impl Fn(&'a OrderEvents) -> L,
    key: impl Fn(&T) -> K,
) -> Vec<Edit<'a, T>> {
    let mut pairs = Vec::new();
    for &(before, after) in edits {
        let rows = |side: Option<&'a OrderEvents>| side.into_iter().flat_map(&list);
        let find = |side, row: &T| rows(side).find(|other| key(other) == key(row));
        pairs.extend(rows(before).map(|row| (Some(row), find(after, row))));
        pairs.extend(rows(after).filter(|row| find(before, row).is_none()).map(|row| (None, Some(row))));
    }
    pairs
}
