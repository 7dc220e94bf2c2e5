//! A generator's parts in few enough groups to draw, however many they are.

use actix_web::{HttpRequest, web};

use super::{RestError, parameters::Parameters};
use crate::{
    api::{Api, load::Weight},
    store::read::parts::{self, PartGroup},
};

const MOST_GROUPS: u32 = 120;

/// Give a generator's parts in up to 120 groups
#[utoipa::path(
    get, path = "/generator/{eventId}/chart", tag = "Generators",
    params(("eventId" = String, Path, description = "The generator's id.")),
    responses((status = 200, description = "The groups, in the order of time. None for an unknown generator.", body = Vec<PartGroup>))
)]
pub(super) async fn chart(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
) -> Result<web::Json<Vec<PartGroup>>, RestError> {
    let (id, _) = Parameters::generator(&request, &id)?;
    let _slot = api.state.query_slots.take(Weight::Unknown).await?;
    Ok(web::Json(parts::groups(&api.db, &id, MOST_GROUPS).await?))
}
