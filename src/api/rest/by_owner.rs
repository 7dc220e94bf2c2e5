//! All of an owner's orders. However many there are, only a slice is in memory at a time.

use actix_web::{HttpRequest, HttpResponse, web};
use alloy::primitives::Address;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;

use super::{RestError, parameters::Parameters};
use crate::{
    api::{Api, limits},
    domain::ids::ChainId,
    store::{
        Db, DbError, Sql,
        tables::{ADDRESS_TYPE, ORDER_STATUS},
    },
};

const SLICE: u32 = 4_000;

/// Declares a JSON object, the SQL that selects its fields, and how a row becomes one.
macro_rules! selected {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty = $sql:literal,)* }) => {
        $(#[$doc])*
        #[derive(Serialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        struct $name<'a> {
            $($(#[$field_doc])* #[schema(required)] $field: $kind,)*
        }

        impl<'a> $name<'a> {
            const COLUMNS: &'static [&'static str] = &[$($sql),*];

            fn read(row: &'a Row, columns: &mut std::ops::RangeFrom<usize>) -> Result<Self, DbError> {
                Ok(Self { $($field: row.try_get(columns.next().unwrap_or_default())?,)* })
            }
        }
    };
}

selected! {
    /// Amounts and `creationDate` are decimal strings.
    OrderFields {
        order_uid: &'a str = "d.order_uid",
        chain_id: i32 = "d.chain_id",
        /// open, fulfilled, expired or cancelled.
        status: &'a str = "d.status::text",
        /// Why it ended as it did. Null while it is open.
        status_reason: Option<&'a str> = "d.status_reason::text",
        sell_amount: &'a str = "d.sell_amount",
        buy_amount: &'a str = "d.buy_amount",
        fee_amount: &'a str = "d.fee_amount",
        valid_to: Option<i64> = "d.valid_to",
        creation_date: &'a str = "d.creation_date::text",
        executed_sell_amount: Option<&'a str> = "d.executed_sell_amount::text",
        executed_buy_amount: Option<&'a str> = "d.executed_buy_amount::text",
        generator_id: &'a str = "d.conditional_order_generator_id",
    }
}

selected! {
    /// The programmatic order that yielded an order.
    Generator {
        event_id: &'a str = "g.event_id",
        chain_id: i32 = "g.chain_id",
        order_type: &'a str = "g.order_type::text",
        owner: &'a str = "g.owner",
        resolved_owner: Option<&'a str> = "g.resolved_owner",
        /// Active, Cancelled or Completed.
        status: &'a str = "g.order_status::text",
        hash: &'a str = "g.hash",
        /// cowshed_proxy or flash_loan_helper.
        owner_address_type: Option<&'a str> = "g.owner_address_type::text",
        /// none, partial or full. Null if it is polled.
        fill_status: Option<&'a str> = "g.fill_status::text",
        /// Why its handler would refuse it.
        invalid_reason: Option<&'a str> = "g.invalid_reason",
    }
}

selected! {
    /// An order of an Aave adapter. Amounts, blocks and block times are decimal strings.
    FlashLoanOrder {
        order_uid: &'a str = "order_uid",
        chain_id: i32 = "chain_id",
        adapter: &'a str = "adapter",
        sell_token: &'a str = "sell_token",
        buy_token: &'a str = "buy_token",
        executed_sell_amount: &'a str = "executed_sell_amount",
        executed_buy_amount: &'a str = "executed_buy_amount",
        fee_amount: &'a str = "fee_amount",
        valid_to: i64 = "valid_to",
        owner: Option<&'a str> = "owner",
        receiver: Option<&'a str> = "receiver",
        /// sell or buy.
        kind: Option<&'a str> = "kind::text",
        sell_amount_intended: Option<&'a str> = "sell_amount_intended",
        buy_amount_intended: Option<&'a str> = "buy_amount_intended",
        /// aave.
        source: &'a str = "source::text",
        /// RepayWithCollateral, CollateralSwap or DebtSwap.
        r#type: Option<&'a str> = "type::text",
        tx_hash: &'a str = "tx_hash",
        block_number: &'a str = "block_number::text",
        block_timestamp: &'a str = "block_timestamp::text",
    }
}

/// A discrete order.
#[derive(Serialize, ToSchema)]
struct Order<'a> {
    #[serde(flatten)]
    #[schema(inline)]
    fields: OrderFields<'a>,
    generator: Generator<'a>,
}

/// The answer, which [`Listing`] writes piece by piece.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the answer")]
struct OwnerOrders<'a> {
    orders: Vec<Order<'a>>,
    flash_loan_orders: Vec<FlashLoanOrder<'a>>,
    /// Only with `limit`: whether either list goes on.
    has_more: Option<bool>,
}

/// List an owner's orders
///
/// Gives the discrete orders of every generator that the address owns, itself or through a proxy, and its flash-loan orders.
#[utoipa::path(
    get, path = "/orders/by-owner/{owner}", tag = "Orders",
    params(
        ("owner" = String, Path, pattern = "^0x[a-fA-F0-9]{40}$", description = "An address, in any case."),
        ("chainId" = Option<u32>, Query, minimum = 1, description = "Only this chain."),
        ("status" = Option<String>, Query, description = "Only orders that are open, fulfilled, unfilled, expired or cancelled."),
        ("ownerAddressType" = Option<String>, Query, description = "Only those placed through a cowshed_proxy or a flash_loan_helper."),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "At most this many of each list. Without it, all."),
        ("offset" = Option<u32>, Query, description = "Skips this many of each list."),
    ),
    responses(
        (status = 200, description = "Both lists, empty for a stranger.", body = OwnerOrders),
        (status = 400, description = "A parameter is not valid."),
    )
)]
pub(super) async fn by_owner(
    api: web::Data<Api>,
    request: HttpRequest,
    owner: web::Path<String>,
) -> Result<HttpResponse, RestError> {
    let mut parameters = Parameters::of(&request);
    let owner = parameters.address("owner", &owner);
    let (chain, status, address_type) = (
        parameters.chain(),
        parameters.label("status", &ORDER_STATUS),
        parameters.label("ownerAddressType", &ADDRESS_TYPE),
    );
    let (limit, offset) =
        (parameters.integer("limit", 1, limits::PAGE as u32), parameters.integer("offset", 0, u32::MAX).unwrap_or(0));
    let owner = parameters.finish(owner)?;
    let mut listing = Listing {
        db: api.db.clone(),
        owner,
        chain,
        status,
        address_type,
        limit,
        offset,
        stage: Stage::Orders,
        after: None,
        has_more: false,
    };

    // Nearly every answer is whole after one slice of each list.
    let mut body = b"{\"orders\":[".to_vec();
    for _ in 0..2 {
        listing.write_slice(&mut body).await?;
    }
    let mut response = HttpResponse::Ok();
    response.content_type("application/json");
    if listing.stage == Stage::Done {
        return Ok(response.body(body));
    }
    let rest = stream::try_unfold(listing, async |mut listing| {
        let mut slice = Vec::new();
        listing.write_slice(&mut slice).await?;
        Ok::<_, DbError>((!slice.is_empty()).then(|| (slice.into(), listing)))
    });
    Ok(response.streaming(stream::iter([Ok(web::Bytes::from(body))]).chain(rest)))
}

#[derive(PartialEq)]
enum Stage {
    Orders,
    FlashLoans,
    Done,
}

struct Listing {
    db: Db,
    owner: Address,
    chain: Option<ChainId>,
    status: Option<&'static str>,
    address_type: Option<&'static str>,
    limit: Option<u32>,
    offset: u32,
    stage: Stage,
    /// The sort key of the last row of this stage's last slice.
    after: Option<(String, String)>,
    has_more: bool,
}

impl Listing {
    async fn write_slice(&mut self, out: &mut Vec<u8>) -> Result<(), DbError> {
        if self.stage == Stage::Done {
            return Ok(());
        }
        let size = self.limit.unwrap_or(SLICE) as usize;
        let rows = self.rows(size + 1).await?;
        let continues = self.after.take().is_some();
        for (index, row) in rows.iter().take(size).enumerate() {
            out.extend((continues || index > 0).then_some(b','));
            let (columns, is_last) = (&mut (0..), index + 1 == size);
            if self.stage == Stage::Orders {
                let order =
                    Order { fields: OrderFields::read(row, columns)?, generator: Generator::read(row, columns)? };
                self.after = is_last.then(|| (order.generator.event_id.into(), order.fields.order_uid.into()));
                serde_json::to_writer(&mut *out, &order)?;
            } else {
                let loan = FlashLoanOrder::read(row, columns)?;
                self.after = is_last.then(|| (loan.chain_id.to_string(), loan.order_uid.into()));
                serde_json::to_writer(&mut *out, &loan)?;
            }
        }
        if rows.len() > size && self.limit.is_none() {
            return Ok(());
        }
        self.has_more |= rows.len() > size;
        let (end, next) = match (&self.stage, self.limit) {
            (Stage::Orders, _) => ("],\"flashLoanOrders\":[".into(), Stage::FlashLoans),
            (_, None) => ("]}".into(), Stage::Done),
            (_, Some(_)) => (format!("],\"hasMore\":{}}}", self.has_more), Stage::Done),
        };
        out.extend(end.bytes());
        (self.stage, self.after) = (next, None);
        Ok(())
    }

    async fn rows(&self, limit: usize) -> Result<Vec<Row>, DbError> {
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
        let offset = if self.after.is_some() { 0 } else { self.offset };
        Ok(self
            .db
            .query(&sql, &[&self.owner, &self.chain, &self.status, &self.address_type, &first, &second, &offset])
            .await?
            .0)
    }
}
