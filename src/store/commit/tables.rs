//! The ledger's smaller tables.
//!
//! In this file, `+ 0` keeps the planner from using an index that would read far more rows than the intended one.

use alloy::primitives::{Address, B256};

use super::{
    Postgres,
    rows::{by_key, for_each_key, in_blocks, sql_limit},
};
use crate::{
    domain::{
        chain::{
            blocks::{BlockRange, BlockSet},
            events::Mapping,
        },
        generator::facts::RootSet,
        ids::{Amount, BlockNumber, EventId, OrderUid},
        ledger::{
            Any, Edit, FlashLoanRecord, FundingEventFilter, KeptGenerator, KeptPart, ObstacleFilter, Record, RestingOn,
            RootFilter, ScheduleFilter, Table, Transaction,
        },
        obstacles::{
            funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
            obstacle::{Obstacle, ObstacleKey},
        },
        orderbook::owner_history::OwnerRecord,
        token::Token,
    },
    store::{
        DbError, Sql,
        binary::{params, select},
    },
};

/// A table whose key is one column besides `chain_id`. The closure finds its records by their filter.
macro_rules! keyed_table {
    ($record:ty, $table:literal, $key:literal, |$store:ident, $filter:pat_param, $limit:ident| $select:expr) => {
        impl Table<$record> for Postgres<'_> {
            async fn get(&self, keys: &[<$record as Record>::Key]) -> Result<Vec<$record>, DbError> {
                self.select_by_key(&by_key($table, $key), keys).await
            }

            async fn select(
                &self,
                $filter: &<$record as Record>::Filter,
                limit: usize,
            ) -> Result<Vec<$record>, DbError> {
                let ($store, $limit) = (self, sql_limit(limit));
                $select
            }

            async fn save(&self, edits: &[Edit<'_, $record>]) -> Result<(), DbError> {
                self.table($table, &[$key]).save(edits.iter().copied()).await
            }
        }
    };
    // The records of chain events are found by their blocks.
    ($record:ty, $table:literal, $key:literal) => {
        keyed_table!($record, $table, $key, |store, blocks, limit| {
            store.select_in_blocks(&in_blocks($table), blocks, limit).await
        });
    };
}

keyed_table!(Transaction, "transaction", "hash");
keyed_table!(Mapping, "owner_mapping", "address");

keyed_table!(RootSet, "root_set", "event_id", |store, filter, limit| match filter {
    RootFilter::InBlocks(blocks) => store.select_in_blocks(&in_blocks("root_set"), blocks, limit).await,
    RootFilter::SetBy(owners) => {
        let newest =
            "select * from root_set where owner = key.owner and chain_id + 0 = $1 order by event_id desc limit $3";
        select(store.tx, &for_each_key(&[("owner", "text")], newest), params![store.chain, owners, limit]).await
    }
});

keyed_table!(OwnerRecord, "owner_history", "owner", |store, RestingOn(block), limit| {
    let query = "select * from owner_history where chain_id = $1 and last_block >= $2 limit $3";
    select(store.tx, query, params![store.chain, block, limit]).await
});

keyed_table!(Token, "token", "address", |store, RestingOn(block), limit| {
    let query = "select * from token where chain_id = $1 and named_block >= $2 limit $3";
    select(store.tx, query, params![store.chain, block, limit]).await
});

keyed_table!(KeptPart, "kept_part", "order_uid", |store, Any, limit| {
    select(store.tx, "select * from kept_part where chain_id = $1 limit $2", params![store.chain, limit]).await
});

impl Table<KeptGenerator> for Postgres<'_> {
    async fn get(&self, ids: &[EventId]) -> Result<Vec<KeptGenerator>, DbError> {
        self.select_by_key(&by_key("kept_generator", "event_id"), ids).await
    }

    async fn select(&self, _: &Any, limit: usize) -> Result<Vec<KeptGenerator>, DbError> {
        select(self.tx, "select * from kept_generator where chain_id = $1 limit $2", params![self.chain, limit]).await
    }

    /// Each kept generator also copies its public row, which the notice of its deletion needs if it never comes back.
    async fn save(&self, edits: &[Edit<'_, KeptGenerator>]) -> Result<(), DbError> {
        self.table("kept_generator", &["event_id"]).save(edits.iter().copied()).await?;
        let ids = Vec::from_iter(edits.iter().filter_map(|(_, after)| Some(&(*after)?.event_id)));
        let copy = "update kept_generator k set public_row = (select to_json(g) from programmatic_order g where chain_id = $1 and event_id = k.event_id)
                    where chain_id = $1 and event_id = any($2)";
        self.tx.execute(copy, params![self.chain, ids]).await.map(drop)
    }
}

/// Adds its job to each row of `flash_loan_order` that `loans` selects.
fn with_jobs(loans: &str) -> String {
    format!(
        "select f.*, (select j from flash_loan_job j where chain_id = $1 and order_uid = f.order_uid) as job from ({loans}) f"
    )
}

impl Table<FlashLoanRecord> for Postgres<'_> {
    async fn get(&self, uids: &[OrderUid]) -> Result<Vec<FlashLoanRecord>, DbError> {
        self.select_by_key(&with_jobs(&by_key("flash_loan_order", "order_uid")), uids).await
    }

    async fn select(&self, blocks: &BlockSet, limit: usize) -> Result<Vec<FlashLoanRecord>, DbError> {
        self.select_in_blocks(&with_jobs(&in_blocks("flash_loan_order")), blocks, limit).await
    }

    async fn save(&self, edits: &[Edit<'_, FlashLoanRecord>]) -> Result<(), DbError> {
        self.table("flash_loan_order", &["order_uid"]).save(edits.iter().copied()).await?;
        let jobs = edits.iter().map(|(before, after)| [before, after].map(|side| (*side)?.job.as_ref()).into());
        self.table("flash_loan_job", &["order_uid"]).save(jobs).await
    }
}

impl Table<Obstacle> for Postgres<'_> {
    async fn get(&self, keys: &[ObstacleKey]) -> Result<Vec<Obstacle>, DbError> {
        let filter = ObstacleFilter::Of(keys.iter().map(|(id, ..)| id.clone()).collect());
        Table::<Obstacle>::select(self, &filter, usize::MAX).await
    }

    async fn select(&self, filter: &ObstacleFilter, limit: usize) -> Result<Vec<Obstacle>, DbError> {
        match filter {
            ObstacleFilter::Of(ids) => {
                self.select_by_key(&by_key("obstacle", "conditional_order_generator_id"), ids).await
            }
            ObstacleFilter::OpenOf(ids) => {
                self.select_by_key(&by_key("obstacle", "until_block is null and conditional_order_generator_id"), ids)
                    .await
            }
            ObstacleFilter::SeenAfter(block) => {
                let query =
                    "select * from obstacle where chain_id = $1 and coalesce(until_block, since_block) > $2 limit $3";
                select(self.tx, query, params![self.chain, block, limit]).await
            }
        }
    }

    async fn save(&self, edits: &[Edit<'_, Obstacle>]) -> Result<(), DbError> {
        self.table("obstacle", &["conditional_order_generator_id", "kind", "since_block"])
            .save(edits.iter().copied())
            .await
    }
}

const SAME_ID: &str = "chain_id = $1 and poller = key.poller and id = key.id";
const AROUND: &[(&str, &str)] = &[("poller", "text"), ("id", "text"), ("first", "bigint"), ("last", "bigint")];

fn around_columns(
    touched: &[(ScheduleId, BlockRange)],
) -> (Vec<Address>, Vec<B256>, Vec<BlockNumber>, Vec<BlockNumber>) {
    touched.iter().map(|(id, range)| (id.poller, id.id, range.first, range.last)).collect()
}

/// The block of the id's first registration after `key.last`.
fn next_registration() -> String {
    format!(
        "coalesce((select min(block_number) from funding_registration where {SAME_ID} and block_number > key.last), {})",
        i64::MAX
    )
}

impl Table<FundingSchedule> for Postgres<'_> {
    async fn get(&self, keys: &[(ScheduleId, Amount)]) -> Result<Vec<FundingSchedule>, DbError> {
        let (pollers, ids, epochs): (Vec<Address>, Vec<B256>, Vec<Amount>) =
            keys.iter().map(|(id, epoch)| (id.poller, id.id, *epoch)).collect();
        let one = format!("select * from funding_registration where {SAME_ID} and auth_epoch = key.epoch");
        let query = for_each_key(&[("poller", "text"), ("id", "text"), ("epoch", "numeric")], &one);
        select(self.tx, &query, params![self.chain, pollers, ids, epochs]).await
    }

    async fn select(&self, filter: &ScheduleFilter, limit: usize) -> Result<Vec<FundingSchedule>, DbError> {
        match filter {
            ScheduleFilter::InBlocks(blocks) => {
                self.select_in_blocks(&in_blocks("funding_registration"), blocks, limit).await
            }
            ScheduleFilter::For(names) => {
                let (owners, hashes): (Vec<Address>, Vec<B256>) = names.iter().copied().unzip();
                let oldest = "select * from funding_registration where owner = key.owner and params_hash = key.hash
                              and chain_id + 0 = $1 order by block_number limit $4";
                let query = for_each_key(&[("owner", "text"), ("hash", "text")], oldest);
                select(self.tx, &query, params![self.chain, owners, hashes, limit]).await
            }
            ScheduleFilter::Around(touched) => {
                let (pollers, ids, firsts, lasts) = around_columns(touched);
                let own = format!("from funding_registration where {SAME_ID} and block_number");
                let previous = format!("coalesce((select max(block_number) {own} < key.first), 0)");
                let query =
                    for_each_key(AROUND, &format!("select * {own} between {previous} and {}", next_registration()));
                select(self.tx, &query, params![self.chain, pollers, ids, firsts, lasts]).await
            }
        }
    }

    async fn save(&self, edits: &[Edit<'_, FundingSchedule>]) -> Result<(), DbError> {
        self.table("funding_registration", &["id", "auth_epoch", "poller"]).save(edits.iter().copied()).await
    }
}

impl Table<FundingEvent> for Postgres<'_> {
    async fn get(&self, keys: &[(ScheduleId, LogPosition)]) -> Result<Vec<FundingEvent>, DbError> {
        let blocks = keys.iter().map(|(id, position)| (*id, BlockRange::single(position.block_number)));
        Table::<FundingEvent>::select(self, &FundingEventFilter::Around(blocks.collect()), usize::MAX).await
    }

    async fn select(&self, filter: &FundingEventFilter, limit: usize) -> Result<Vec<FundingEvent>, DbError> {
        match filter {
            FundingEventFilter::InBlocks(blocks) => {
                self.select_in_blocks(&in_blocks("funding_event"), blocks, limit).await
            }
            FundingEventFilter::Around(touched) => {
                let (pollers, ids, firsts, lasts) = around_columns(touched);
                let next = next_registration();
                let events = format!(
                    "select * from funding_event where {SAME_ID} and block_number between key.first and {next}"
                );
                select(self.tx, &for_each_key(AROUND, &events), params![self.chain, pollers, ids, firsts, lasts]).await
            }
        }
    }

    async fn save(&self, edits: &[Edit<'_, FundingEvent>]) -> Result<(), DbError> {
        let key = &["poller", "id", "block_number", "tx_index", "log_index"];
        self.table("funding_event", key).save(edits.iter().copied()).await
    }
}
