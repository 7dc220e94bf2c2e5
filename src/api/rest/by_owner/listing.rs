//! Writes an owner's orders as JSON. However many there are, only a slice is in memory at a time.

use alloy::primitives::Address;
use serde_json::value::to_raw_value;
use tokio_postgres::Row;

use super::shapes::{FlashLoanOrder, Generator, Order, OrderFields};
use crate::{
    domain::ids::ChainId,
    store::{DbError, Sql},
};

const SLICE: u32 = 2_500;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Question {
    pub owner: Address,
    pub chain: Option<ChainId>,
    pub status: Option<&'static str>,
    pub address_type: Option<&'static str>,
    pub limit: Option<u32>,
    pub offset: u32,
}

#[derive(PartialEq)]
enum Stage {
    Orders,
    FlashLoans,
    Done,
}

pub struct Listing {
    question: Question,
    stage: Stage,
    /// The sort key of the last row of this stage's last slice.
    after: Option<(String, String)>,
    has_more: bool,
}

impl Listing {
    /// Writes the first slice of each list, which completes nearly every answer. Returns the listing if more is left.
    pub async fn start(db: &impl Sql, question: Question, out: &mut Vec<u8>) -> Result<Option<Self>, DbError> {
        let mut listing = Self { question, stage: Stage::Orders, after: None, has_more: false };
        out.extend(b"{\"orders\":[");
        for _ in 0..2 {
            listing.write_slice(db, out).await?;
        }
        Ok((listing.stage != Stage::Done).then_some(listing))
    }

    /// Writes the next slice, or nothing if the answer is complete.
    pub async fn write_slice(&mut self, db: &impl Sql, out: &mut Vec<u8>) -> Result<(), DbError> {
        if self.stage == Stage::Done {
            return Ok(());
        }
        let size = self.question.limit.unwrap_or(SLICE) as usize;
        let rows = self.rows(db, size + 1).await?;
        let continues = self.after.take().is_some();
        let (mut generator_id, mut generator) = ("", Box::default());
        for (index, row) in rows.iter().take(size).enumerate() {
            out.extend((continues || index > 0).then_some(b','));
            let (columns, is_last) = (&mut (0..), index + 1 == size);
            if self.stage == Stage::Orders {
                let fields = OrderFields::read(row, columns)?;
                // The generator makes up half of an order's JSON, so its text is reused for the following orders that
                // share it.
                if generator_id != fields.generator_id {
                    (generator_id, generator) = (fields.generator_id, to_raw_value(&Generator::read(row, columns)?)?);
                }
                self.after = is_last.then(|| (generator_id.into(), fields.order_uid.into()));
                serde_json::to_writer(&mut *out, &Order { fields, generator: &generator })?;
            } else {
                let loan = FlashLoanOrder::read(row, columns)?;
                self.after = is_last.then(|| (loan.chain_id.to_string(), loan.order_uid.into()));
                serde_json::to_writer(&mut *out, &loan)?;
            }
        }
        if rows.len() > size && self.question.limit.is_none() {
            return Ok(());
        }
        self.has_more |= rows.len() > size;
        let (end, next) = match (&self.stage, self.question.limit) {
            (Stage::Orders, _) => ("],\"flashLoanOrders\":[".into(), Stage::FlashLoans),
            (_, None) => ("]}".into(), Stage::Done),
            (_, Some(_)) => (format!("],\"hasMore\":{}}}", self.has_more), Stage::Done),
        };
        out.extend(end.bytes());
        (self.stage, self.after) = (next, None);
        Ok(())
    }

    async fn rows(&self, db: &impl Sql, limit: usize) -> Result<Vec<Row>, DbError> {
        let (first, second) = self.after.clone().unwrap_or_default();
        let window = format!("limit {limit} offset $7");
        let sql = if self.stage == Stage::Orders {
            // `resolved_owner` follows the mappings of the generator's own chain, so no join with them is needed.
            // Generators come first and in order, so that Postgres sorts only one generator's orders at a time.
            format!(
                "select {}, {} from (
                     select * from conditional_order_generator
                     where (owner = $1 or resolved_owner = $1) and coalesce(chain_id = $2, true) and event_id >= $5
                       and ($4::address_type is null or owner_address_type = $4)
                     order by event_id offset 0
                 ) g, lateral (
                     select * from discrete_order
                     where conditional_order_generator_id = g.event_id and coalesce(status = $3, true) and (g.event_id > $5 or order_uid > $6)
                     order by order_uid offset 0
                 ) d {window}",
                OrderFields::COLUMNS.join(", "),
                Generator::COLUMNS.join(", "),
            )
        } else {
            format!(
                "select {} from flash_loan_order
                 where owner = $1 and coalesce(chain_id = $2, true) and coalesce($3::text = 'fulfilled', true)
                   and $4::text is distinct from 'cowshed_proxy' and (chain_id::text, order_uid) > ($5, $6)
                 order by chain_id::text, order_uid {window}",
                FlashLoanOrder::COLUMNS.join(", "),
            )
        };
        let Question { owner, chain, status, address_type, offset, .. } = self.question;
        let offset = if self.after.is_some() { 0 } else { offset };
        Ok(db.query(&sql, &[&owner, &chain, &status, &address_type, &first, &second, &offset]).await?.0)
    }
}
