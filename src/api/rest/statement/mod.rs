//! `/api/statement`: every fill of a user, for accounting.

mod period;

use actix_web::{HttpRequest, HttpResponse, web};
use futures_util::{StreamExt, stream};
use period::Period;
use serde_json::{Map, Value, json};

use super::{RestError, parameters::Parameters};
use crate::{
    api::{
        Api, ApiError, csv,
        load::{ResponseBody, Weight, paced},
    },
    clock,
    store::read::{
        parts::fills::{self, Fill, Position, Scope},
        status::{self, ChainStatus},
    },
};

const SLICE: usize = 2_000;
const GAPS_HEADER: &str = "May-Lack-Fills";

#[derive(Clone, Copy, PartialEq, utoipa::ToSchema)]
#[schema(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

/// List a user's fills
///
/// Gives every fill of the address, itself or through a proxy or a flash loan, oldest first.
#[utoipa::path(
    get, path = "/statement", tag = "Orders",
    params(
        ("owner" = String, Query, pattern = "^0x[a-fA-F0-9]{40}$", description = "A user, a Safe or a proxy, in any case."),
        ("from" = Option<String>, Query, description = "The first day in UTC, as in 2026-01-01, or an ISO time, or Unix seconds."),
        ("to" = Option<String>, Query, description = "The last day or second, which is included."),
        ("chainId" = Option<u32>, Query, minimum = 1, description = "Only this chain."),
        ("format" = inline(Option<Format>), Query, description = "JSON unless given."),
    ),
    responses(
        (status = 200, description = "The fills. The header `May-Lack-Fills` is set if some may be missing.", content((Vec<Fill> = "application/json"), (String = "text/csv"))),
        (status = 400, description = "A parameter is not valid."),
        (status = 503, description = "A chain's history is still being indexed, so fills would be missing."),
    )
)]
pub(super) async fn statement(api: web::Data<Api>, request: HttpRequest) -> Result<HttpResponse, RestError> {
    let (scope, format) = read_parameters(&request)?;
    let chains = require_history(&api, scope).await?;
    let gaps = gaps(&api, scope, &chains).await?;

    // The first slice is read before the answer begins, so that a failure there still gets its status.
    let (first, next) = slice(&api, scope, format, None).await?;
    let rest = stream::try_unfold((api, next), move |(api, next): (web::Data<Api>, Option<Position>)| async move {
        let Some(after) = next else { return Ok::<_, ApiError>(None) };
        let (body, next) = slice(&api, scope, format, Some(after)).await?;
        Ok(Some((body, (api, next))))
    });
    let mut response = HttpResponse::Ok();
    if !gaps.is_empty() {
        response.insert_header((GAPS_HEADER, gaps.join(", ")));
    }
    match format {
        Format::Json => response.content_type("application/json"),
        Format::Csv => {
            // Nobody sees the headers of a download, so its name carries the warning too.
            let warning = if gaps.is_empty() { "" } else { "incomplete" };
            let name = csv::attachment(["statement", &format!("{:#x}", scope.owner), warning]);
            response.content_type(csv::CONTENT_TYPE).insert_header(name)
        }
    };
    Ok(response.streaming(paced(stream::iter([Ok(first)]).chain(rest))))
}

fn read_parameters(request: &HttpRequest) -> Result<(Scope, Format), RestError> {
    let mut parameters = Parameters::of(request).without_empty_values();
    let owner = parameters.text("owner").unwrap_or_default();
    let (owner, chain) = (parameters.address("owner", &owner.trim().to_lowercase()), parameters.chain());
    let mut named = |name| match parameters.text(name).map(|text| Period::named_by(&text)) {
        Some(Ok(period)) => period,
        Some(Err(error)) => parameters.fault(name, "invalid_date", error.to_string()).unwrap_or(Period::ALL_TIME),
        None => Period::ALL_TIME,
    };
    let (from, to) = (named("from").from, named("to").to);
    if from > to {
        parameters.fault::<()>("to", "too_small", "it lies before `from`");
    }
    let format = match parameters.text("format").map(|text| text.to_lowercase()).as_deref() {
        None | Some("json") => Some(Format::Json),
        Some("csv") => Some(Format::Csv),
        Some(_) => parameters.fault("format", "invalid_enum_value", "it must be json or csv"),
    };
    parameters.finish(owner.map(|owner| Scope { owner, chain, from, to }).zip(format))
}

/// Fails while a chain's history is being indexed, because a statement that lacked some fills would look complete.
async fn require_history(api: &Api, scope: Scope) -> Result<Vec<ChainStatus>, ApiError> {
    let wanted = scope.chain.map_or_else(|| api.state.chain_ids(), |chain| vec![chain]);
    let stored = status::chains(&api.db, &wanted).await?;
    let unfinished = |chain: &str| {
        ApiError::Busy(format!(
            "the history of {chain} is not fully indexed, so fills would be missing: try again later, or name another \
             chain with chainId"
        ))
    };
    if let Some(id) = wanted.iter().find(|id| stored.iter().all(|chain| chain.chain_id != **id)) {
        let is_configured = api.state.chain_ids().contains(id);
        let unknown = || ApiError::NotFound(format!("chain {id} is not indexed here"));
        return Err(if is_configured { unfinished(&format!("chain {id}")) } else { unknown() });
    }
    let lacking =
        api.state.query_slots.run(Weight::Light, || fills::chains_lacking_history(&api.db, scope.owner)).await??;
    let is_whole = |chain: &ChainStatus| {
        chain.view.head.is_some() && chain.view.has_history_of(|_| true) && !lacking.contains(&chain.chain_id)
    };
    match stored.iter().find(|chain| !is_whole(chain)) {
        Some(chain) => Err(unfinished(&chain.name)),
        None => Ok(stored),
    }
}

/// The names of the reasons why the statement may lack fills.
async fn gaps(api: &Api, scope: Scope, chains: &[ChainStatus]) -> Result<Vec<&'static str>, ApiError> {
    let settings = api.state.settings();
    let is_behind = chains.iter().any(|chain| {
        let config = settings.chains.iter().find(|config| config.id == chain.chain_id);
        let head_time = chain.view.head.unwrap_or_default().timestamp;
        head_time <= scope.to && config.is_none_or(|config| clock::now().0 > head_time.plus(config.allowed_lag()).0)
    });
    let gaps = api.state.query_slots.run(Weight::Unknown, || fills::gaps(&api.db, scope)).await??;
    let reasons = [
        (is_behind, "index_behind"),
        (gaps.awaits_trade_scan || gaps.awaits_orderbook, "still_reading"),
        (gaps.has_unmatched_trade, "unread_history"),
    ];
    Ok(reasons.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect())
}

/// The text of the slice that follows `after`, and where the next slice begins if there may be one.
async fn slice(
    api: &Api,
    scope: Scope,
    format: Format,
    after: Option<Position>,
) -> Result<(ResponseBody, Option<Position>), ApiError> {
    let (is_first, after) = (after.is_none(), after.unwrap_or_default());
    let fills = api.state.query_slots.run(Weight::Unknown, || fills::list(&api.db, scope, &after, SLICE)).await??;
    let next = fills.get(SLICE - 1).map(|fill| fill.position.clone());
    let mut out = Vec::new();
    match format {
        Format::Json => write_json(&mut out, &fills, is_first, next.is_none()),
        Format::Csv => write_csv(&mut out, &fills, is_first),
    }
    Ok((ResponseBody::new(&api.state.budget, out)?, next))
}

fn write_json(out: &mut Vec<u8>, fills: &[Fill], is_first: bool, is_last: bool) {
    out.extend(is_first.then_some(b'['));
    for (index, fill) in fills.iter().enumerate() {
        out.extend((index > 0 || !is_first).then_some(b','));
        serde_json::to_writer(&mut *out, fill).expect("a Vec takes any write");
    }
    out.extend(is_last.then_some(b']'));
}

/// The columns are the JSON object's fields.
fn write_csv(out: &mut Vec<u8>, fills: &[Fill], is_first: bool) {
    let fields = |fill: &Fill| if let Value::Object(fields) = json!(fill) { fields } else { Map::new() };
    if is_first {
        csv::write_line(out, fields(&Fill::default()).keys().map(String::as_str));
    }
    for fill in fills {
        let cells = Vec::from_iter(fields(fill).into_values().map(|value| match value {
            Value::Null => String::new(),
            Value::String(text) => text,
            number => number.to_string(),
        }));
        csv::write_line(out, cells.iter().map(String::as_str));
    }
}
