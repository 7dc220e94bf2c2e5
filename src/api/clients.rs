//! Limits each client of a public server: its requests a minute, and what it has in flight.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use actix_web::{
    Error, HttpMessage, HttpRequest,
    body::{BoxBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
    http::header::{AUTHORIZATION, UPGRADE, X_FORWARDED_FOR},
    middleware::Next,
    web,
};
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Api, ApiError, graphql, limits, load::Observed};
use crate::{config::Access, net::spend};

const PROBES: [&str; 6] = ["/health", "/healthz", "/ready", "/readyz", "/status", "/metrics"];
const MINUTE: Duration = Duration::from_secs(60);
/// Once this many clients are tracked, all new ones share one allowance.
const MOST_CLIENTS: usize = 100_000;

#[derive(Default)]
pub struct Clients(Mutex<Known>);

#[derive(Default)]
struct Known {
    allowances: HashMap<IpNet, Arc<Allowance>>,
    swept_at: Option<Instant>,
}

struct Allowance {
    /// Each request moves this forward by its share of a minute. Requests are refused once it is a minute ahead of the
    /// clock.
    spent_until: Mutex<Instant>,
    preflights_spent_until: Mutex<Instant>,
    requests: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

#[derive(Clone)]
pub struct Client {
    allowance: Arc<Allowance>,
    requests_a_minute: u32,
}

impl Clients {
    fn allowance(&self, address: IpAddr) -> Arc<Allowance> {
        let (Known { allowances: known, swept_at }, now) = (&mut *self.0.lock(), Instant::now());
        if swept_at.is_none_or(|at| now - at > MINUTE) {
            let in_flight = |it: &Allowance| Arc::strong_count(&it.requests) + Arc::strong_count(&it.streams) > 2;
            known.retain(|_, it| {
                in_flight(it) || *it.spent_until.lock() > now || *it.preflights_spent_until.lock() > now
            });
            *swept_at = Some(now);
        }
        // An IPv6 client usually controls a whole /64, so count that as one.
        let network = IpNet::new_assert(address, if address.is_ipv4() { 32 } else { 64 }).trunc();
        let key = if known.len() < MOST_CLIENTS || known.contains_key(&network) { network } else { IpNet::default() };
        let fresh = || Allowance {
            spent_until: now.into(),
            preflights_spent_until: now.into(),
            requests: Semaphore::new(limits::CLIENT_REQUESTS).into(),
            streams: Semaphore::new(limits::CLIENT_STREAMS).into(),
        };
        known.entry(key).or_insert_with(|| fresh().into()).clone()
    }
}

impl Client {
    pub fn count_request(&self) -> Result<(), ApiError> {
        spend(&self.allowance.spent_until, self.requests_a_minute).map_err(|wait| {
            let limit = format!("a client's requests a minute, which is {}", self.requests_a_minute);
            ApiError::OverClientLimit { limit, wait }
        })
    }

    /// `budget` is the server's preflights a minute. One client gets a quarter of it.
    pub fn count_preflight(&self, budget: u32) -> Result<(), ApiError> {
        let share = budget.div_ceil(4);
        spend(&self.allowance.preflights_spent_until, share).map_err(|wait| ApiError::OverClientLimit {
            limit: format!("a client's preflights a minute, which is {share}"),
            wait,
        })
    }

    pub fn begin_statement(&self) -> Result<OwnedSemaphorePermit, ApiError> {
        place(&self.allowance.requests, "requests in flight", limits::CLIENT_REQUESTS)
    }
}

fn place(places: &Arc<Semaphore>, what: &str, most: usize) -> Result<OwnedSemaphorePermit, ApiError> {
    let limit = || format!("a client's {what}, which is {most}");
    places.clone().try_acquire_owned().map_err(|_| ApiError::OverClientLimit { limit: limit(), wait: Duration::ZERO })
}

/// The client's address: the nearest hop that is not a trusted proxy. Earlier hops in the header may be forged by that
/// client.
fn address_of(request: &HttpRequest, access: &Access) -> Option<IpAddr> {
    let headers = request.headers().get_all(X_FORWARDED_FOR).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let forwarded = Vec::from_iter(headers).join(",");
    let parse = |hop: &str| hop.parse().or_else(|_| hop.parse().map(|it: std::net::SocketAddr| it.ip())).ok();
    let hops = forwarded.rsplit(',').map_while(|hop| parse(hop.trim()));
    let mut address = request.peer_addr()?.ip().to_canonical();
    for hop in hops {
        if !access.trusted_proxies.iter().any(|proxies| proxies.contains(&address)) {
            break;
        }
        address = IpAddr::to_canonical(&hop);
    }
    Some(address)
}

pub fn bearer_token(request: &HttpRequest) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Identifies the client, or returns `None` if no limit applies. A key may also be in the query, because a browser
/// cannot set headers on a socket.
fn identify(api: &Api, request: &HttpRequest) -> Option<Client> {
    let settings = api.state.settings();
    let requests_a_minute = settings.access.client_rate_limit.filter(|_| !PROBES.contains(&request.path()))?;
    let in_header = request.headers().get("x-api-key").and_then(|value| value.to_str().ok());
    let in_query = url::form_urlencoded::parse(request.query_string().as_bytes()).find(|(name, _)| name == "apiKey");
    let mut given = [in_header, bearer_token(request), in_query.as_ref().map(|(_, key)| &**key)].into_iter().flatten();
    if given.any(|given| settings.access.api_keys.iter().chain(&settings.admin_token).any(|key| key.is(given))) {
        return None;
    }
    Some(Client { allowance: api.state.clients.allowance(address_of(request, &settings.access)?), requests_a_minute })
}

pub async fn limit(
    api: web::Data<Api>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    let Some(client) = identify(&api, request.request()) else {
        return Ok(next.call(request).await?.map_into_boxed_body());
    };
    let (path, is_socket) = (request.match_info().as_str(), request.headers().contains_key(UPGRADE));
    let admitted = client.count_request().and_then(|()| match path {
        _ if is_socket || path == "/sql/live" => {
            place(&client.allowance.streams, "sockets and streams", limits::CLIENT_STREAMS).map(Some)
        }
        // A browser asks for a page's files all at once.
        _ if path.starts_with("/assets/") || path.starts_with("/docs/") => Ok(None),
        _ => client.begin_statement().map(Some),
    });
    let place = match admitted {
        Ok(place) => place,
        Err(refusal) if graphql::is_query(request.request()) => {
            return Ok(request.into_response(graphql::refuse(refusal)));
        }
        Err(refusal) => return Ok(request.error_response(refusal)),
    };
    request.extensions_mut().insert(client);
    let response = next.call(request).await?;
    Ok(response.map_body(|_, body| Observed(body.boxed(), move || _ = place.as_ref()).boxed()))
}
