//! The JSON objects of the answer, each with the SQL that selects it.

use serde::Serialize;
use serde_json::value::RawValue;
use tokio_postgres::Row;
use utoipa::ToSchema;

use crate::{
    api::rest::labels::{
        FillStatus, FlashLoanKind, FlashLoanSource, FlashLoanType, GeneratorStatus, OrderStatus, OrderType,
        OwnerAddressType, StatusReason,
    },
    store::DbError,
};

/// Declares a JSON object, the SQL that selects its fields, and how a row becomes one.
macro_rules! selected {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty = $sql:literal,)* }) => {
        $(#[$doc])*
        #[derive(Serialize, ToSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name<'a> {
            $($(#[$field_doc])* #[schema(required)] pub $field: $kind,)*
        }

        impl<'a> $name<'a> {
            pub const COLUMNS: &'static [&'static str] = &[$($sql),*];

            pub fn read(row: &'a Row, columns: &mut std::ops::RangeFrom<usize>) -> Result<Self, DbError> {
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
        #[schema(value_type = OrderStatus)]
        status: &'a str = "d.status::text",
        /// Why it ended as it did. Null while it is open.
        #[schema(value_type = Option<StatusReason>)]
        status_reason: Option<&'a str> = "d.status_reason::text",
        #[schema(example = "200000000")]
        sell_amount: &'a str = "d.sell_amount::text",
        #[schema(example = "60000000000000000")]
        buy_amount: &'a str = "d.buy_amount::text",
        fee_amount: &'a str = "d.fee_amount::text",
        valid_to: Option<i64> = "d.valid_to",
        #[schema(example = "1770127500")]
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
        #[schema(value_type = OrderType)]
        order_type: &'a str = "g.order_type::text",
        owner: &'a str = "g.owner",
        resolved_owner: Option<&'a str> = "g.resolved_owner",
        #[schema(value_type = GeneratorStatus)]
        status: &'a str = "g.order_status::text",
        hash: &'a str = "g.hash",
        #[schema(value_type = Option<OwnerAddressType>)]
        owner_address_type: Option<&'a str> = "g.owner_address_type::text",
        /// Null if it is polled.
        #[schema(value_type = Option<FillStatus>)]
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
        executed_sell_amount: &'a str = "executed_sell_amount::text",
        executed_buy_amount: &'a str = "executed_buy_amount::text",
        fee_amount: &'a str = "fee_amount::text",
        valid_to: i64 = "valid_to",
        owner: Option<&'a str> = "owner",
        receiver: Option<&'a str> = "receiver",
        #[schema(value_type = Option<FlashLoanKind>)]
        kind: Option<&'a str> = "kind::text",
        sell_amount_intended: Option<&'a str> = "sell_amount_intended::text",
        buy_amount_intended: Option<&'a str> = "buy_amount_intended::text",
        #[schema(value_type = FlashLoanSource)]
        source: &'a str = "source::text",
        #[schema(value_type = Option<FlashLoanType>)]
        r#type: Option<&'a str> = "type::text",
        tx_hash: &'a str = "tx_hash",
        block_number: &'a str = "block_number::text",
        block_timestamp: &'a str = "block_timestamp::text",
    }
}

/// A discrete order.
#[derive(Serialize, ToSchema)]
pub struct Order<'a> {
    #[serde(flatten)]
    #[schema(inline)]
    pub fields: OrderFields<'a>,
    #[schema(value_type = Generator)]
    pub generator: &'a RawValue,
}

/// An owner's orders of both kinds.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the answer")]
pub struct OwnerOrders<'a> {
    orders: Vec<Order<'a>>,
    flash_loan_orders: Vec<FlashLoanOrder<'a>>,
    /// Only with `limit`: whether either list goes on.
    has_more: Option<bool>,
}
