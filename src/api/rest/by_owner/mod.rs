//! `/api/orders/by-owner/{owner}`.

mod answers;
mod listing;
mod shapes;

use actix_web::{HttpRequest, HttpResponse, web};
pub use answers::Answers;
use futures_util::{StreamExt, stream};
use listing::{Listing, Question};
use shapes::OwnerOrders;

use super::{RestError, parameters::Parameters};
use crate::api::{
    Api, ApiError, limits,
    load::{ResponseBody, Weight, paced},
    schema::{ADDRESS_TYPE, ORDER_STATUS},
};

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
    let question = Question { owner, chain, status, address_type, limit, offset };

    let mut response = HttpResponse::Ok();
    response.content_type("application/json");
    let (start, unfinished) = api.state.owner_answers.answer(&api, question).await?;
    let start = ResponseBody::new(&api.state.budget, start)?;
    let Some(listing) = unfinished else { return Ok(response.body(start.into_body())) };
    // The memory for one slice stays reserved to the end, so that a full budget cannot cut off a response that has
    // begun.
    let permit = api.state.budget.reserve_spare(start.bytes.len())?;
    let rest =
        stream::try_unfold((listing, api, permit), async |(mut listing, api, permit): (Listing, web::Data<Api>, _)| {
            let (slot, mut slice) = (api.state.query_slots.take(Weight::Unknown).await?, Vec::new());
            listing.write_slice(&api.db, &mut slice).await?;
            drop(slot);
            let slice = ResponseBody { bytes: slice.into(), _permit: api.state.budget.reserve(0)? };
            Ok::<_, ApiError>((!slice.bytes.is_empty()).then_some((slice, (listing, api, permit))))
        });
    Ok(response.streaming(paced(stream::iter([Ok(start)]).chain(rest))))
}
