//! A generator's parts for a spreadsheet, a slice at a time.

use actix_web::{HttpRequest, HttpResponse, web};
use alloy::primitives::U512;
use futures_util::{StreamExt, stream};

use super::{
    RestError,
    labels::{PART_STATUS, PartStatus},
    parameters::Parameters,
    wallet::select,
};
use crate::{
    api::{
        Api, ApiError, csv,
        load::{ResponseBody, Weight, paced},
    },
    domain::{
        decimal::{Price, with_point},
        format::iso_time,
        ids::{Amount, EventId, Timestamp},
        order::{OrderKind, Terms},
    },
    store::read::parts::{self, PartLine},
};

const SLICE: usize = 2_000;
/// Amounts in whole tokens are empty where a token does not give its decimals. Those in units are always there.
const HEADER: &str = "part,status,status_reason,cause,window_start,valid_to,sell_symbol,buy_symbol,sell_amount,min_buy_amount,\
    executed_sell_amount,executed_buy_amount,price,sell_token,buy_token,sell_units,min_buy_units,executed_sell_units,\
    executed_buy_units,executed_fee_units,executed_fee_token,order_uid,fill_time,tx_hash,fee,fee_symbol,window_start_is_estimate,\
    quoted_amount,quoted_symbol,quoted_units,quoted_price,status_is_estimate\r\n";
const NAME_FIELDS: &str = "orderType hash summary { sellToken { symbol } buyToken { symbol } }";

/// Give a generator's parts as CSV
#[utoipa::path(
    get, path = "/generator/{eventId}/parts.csv", tag = "Generators",
    params(
        ("eventId" = String, Path, description = "The generator's id."),
        ("chainId" = Option<u32>, Query, minimum = 1, description = "Its chain."),
        ("status" = inline(Option<PartStatus>), Query, description = "Only parts with this status."),
    ),
    responses(
        (status = 200, description = "A line for each part, in the order of its schedule. Times are in UTC.", content_type = "text/csv", body = String),
        (status = 404, description = "There is no such generator."),
    )
)]
pub(super) async fn parts_csv(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
) -> Result<HttpResponse, RestError> {
    let mut parameters = Parameters::of(&request);
    let (id, chain, status) = (parameters.event_id(&id), parameters.chain(), parameters.label("status", &PART_STATUS));
    let id = parameters.finish(id)?;
    let generator = select(&api, &id, chain, NAME_FIELDS, "").await?;
    let field = |path| generator.pointer(path).and_then(|value| value.as_str()).unwrap_or_default();
    let (sold, bought) = (field("/summary/sellToken/symbol"), field("/summary/buyToken/symbol"));
    let name = [
        field("/orderType"),
        sold,
        bought,
        field("/hash").get(..10).unwrap_or_default(),
        status.unwrap_or_default(),
        "parts",
    ];
    let header = ResponseBody::new(&api.state.budget, HEADER);
    let slices =
        stream::try_unfold((api, id, None), move |(api, id, after): (web::Data<Api>, EventId, _)| async move {
            let read = || parts::lines(&api.db, &id, status, after, SLICE);
            let lines = api.state.query_slots.run(Weight::Unknown, read).await??;
            let Some(last) = lines.last().map(|line| line.order_uid) else { return Ok::<_, ApiError>(None) };
            let mut out = Vec::new();
            lines.into_iter().for_each(|line| write(&mut out, line));
            Ok(Some((ResponseBody::new(&api.state.budget, out)?, (api, id, Some(last)))))
        });
    Ok(HttpResponse::Ok()
        .content_type(csv::CONTENT_TYPE)
        .insert_header(csv::attachment(name))
        .streaming(paced(stream::iter([header]).chain(slices))))
}

fn write(out: &mut Vec<u8>, line: PartLine) {
    let time = |time: Timestamp| Some(iso_time(time));
    let units = |amount: Option<Amount>| amount.map(|amount| amount.to_string());
    let whole = |amount, decimals: Option<u32>| Some(with_point(&units(amount)?, decimals?.into()));
    let price = |exchange: Option<(Amount, Amount)>| {
        let price = exchange.and_then(|(sold, bought)| Price::new(U512::from(bought.0), U512::from(sold.0)))?;
        Some(price.in_whole_tokens(line.sell_decimals?.try_into().ok()?, line.buy_decimals?.try_into().ok()?))
    };
    let terms = Terms {
        sell_amount: line.sell_amount.unwrap_or_default(),
        buy_amount: line.buy_amount.unwrap_or_default(),
        ..Terms::default()
    };
    let quoted = line.quote.and_then(|quote| quote.amount_for(&terms));
    let (quoted_symbol, quoted_decimals) = match line.quote.map(|quote| quote.kind) {
        Some(OrderKind::Sell) => (line.buy_symbol.clone(), line.buy_decimals),
        Some(OrderKind::Buy) => (line.sell_symbol.clone(), line.sell_decimals),
        None => (None, None),
    };
    let quoted_price = price(line.quote.and_then(|quote| quote.exchange_for(&terms)));
    let price = price(line.executed_sell_amount.zip(line.executed_buy_amount));
    let cells = [
        line.part_number.map(|number| number.to_string()),
        Some(line.status),
        line.status_reason,
        line.cause,
        time(line.window_start),
        time(line.order_uid.valid_to()),
        line.sell_symbol,
        line.buy_symbol,
        whole(line.sell_amount, line.sell_decimals),
        whole(line.buy_amount, line.buy_decimals),
        whole(line.executed_sell_amount, line.sell_decimals),
        whole(line.executed_buy_amount, line.buy_decimals),
        price,
        line.sell_token,
        line.buy_token,
        units(line.sell_amount),
        units(line.buy_amount),
        units(line.executed_sell_amount),
        units(line.executed_buy_amount),
        units(line.executed_fee),
        line.executed_fee_token,
        Some(line.order_uid.to_string()),
        line.fill_time.and_then(time),
        line.tx_hashes,
        line.fee,
        line.fee_symbol,
        Some((line.part_number.is_none() && line.creation_date_is_estimate).to_string()),
        whole(quoted, quoted_decimals),
        quoted_symbol,
        units(quoted),
        quoted_price,
        Some(line.status_is_estimate.to_string()),
    ];
    csv::write_line(out, cells.iter().map(|cell| cell.as_deref().unwrap_or_default()));
}
