//! `POST /api/preflight`: whether an order will trade. This loads the case, and `domain::preflight` judges it.

mod outside;
mod request;
mod response;

use actix_web::{HttpMessage, HttpRequest, web};
use alloy::primitives::Address;
pub use outside::Preflights;
use outside::Session;
use request::{PreflightRequest, Question};
use response::Preflight;

use super::RestError;
use crate::{
    api::{Api, ApiError, clients::Client, limits, load::Weight},
    clock,
    config::ChainConfig,
    domain::{
        chain::blocks::{Block, Source},
        generator::{input::LARGE_INPUT_BYTES, order_types::OrderType},
        ids::{EventId, Timestamp},
        obstacles::diagnosis::GeneratorToCheck,
        preflight::{Case, Creation, NoReads, Report, Stage},
    },
    store::{
        DbError,
        chain::{self, ChainView},
        preflight as stored,
        read::labels::TokenLabels,
        work,
    },
};

/// A new order is compared with this many of its owner's active ones.
const MOST_SIBLINGS: usize = 500;

/// Check whether an order will trade
///
/// Takes an order that is about to be signed, or one that is running, and tells what stands in its way. It sends no
/// transaction and posts no order.
#[utoipa::path(
    post, path = "/preflight", tag = "Generators", request_body = PreflightRequest,
    responses(
        (status = 200, description = "The verdict, and what it rests on.", body = Preflight),
        (status = 400, description = "A field is not valid, or is over a limit."),
        (status = 404, description = "The server does not index this chain, or there is no such generator."),
        (status = 429, description = "The budget for preflights is spent. `Retry-After` says for how long."),
    )
)]
pub(super) async fn preflight(
    api: web::Data<Api>,
    http: HttpRequest,
    body: web::Payload,
) -> Result<web::Json<Preflight>, RestError> {
    let too_large = format!("it is over the limit of {} KiB", limits::BODY_BYTES >> 10);
    let body = body.to_bytes_limited(limits::BODY_BYTES).await.map_err(|_| RestError::parameter("body", too_large))?;
    let (chain, question) = request::read(&body.map_err(|_| RestError::parameter("body", "it was cut short"))?)?;

    let settings = api.state.settings();
    let view = api.state.query_slots.run(Weight::Light, || chain::view(&api.db, chain)).await??;
    let config = settings.chains.iter().find(|it| it.id == chain && (view.is_some() || !it.rpc_urls.is_empty()));
    let config = config.ok_or_else(|| ApiError::NotFound(format!("this server does not index chain {chain}")))?;
    let client = http.extensions().get::<Client>().cloned();
    let session = api.state.preflights.begin(&api.state, config, client).await?;

    let loader = Loader { api: &api, config, view: view.unwrap_or_default(), session: &session };
    let mut case = match question {
        Question::Planned { owner, creation } => loader.planned(owner, creation).await?,
        Question::Running(id) => loader.running(&id).await?,
    };
    let mut report = session.examine(&mut case).await;
    loader.add_stored_labels(&mut report).await?;
    Ok(web::Json(Preflight::new(&case, report)))
}

struct Loader<'a> {
    api: &'a Api,
    config: &'a ChainConfig,
    view: ChainView,
    session: &'a Session<'a>,
}

impl Loader<'_> {
    fn is_recent(&self, block: Block) -> bool {
        clock::age_of(block) <= self.config.allowed_lag()
    }

    fn index_is_current(&self) -> bool {
        self.view.head.is_some_and(|head| self.is_recent(head) && self.view.coverage.is_enough_to_diagnose(head.number))
    }

    fn case(&self, subject: GeneratorToCheck, stage: Stage, no_reads: Option<NoReads>) -> Case {
        let poller = |source: &Source| if let Source::Poller(address) = source { Some(*address) } else { None };
        Case {
            chain: self.config.id,
            subject,
            stage,
            pollers: self.config.sources.keys().filter_map(poller).collect(),
            index_is_current: self.index_is_current(),
            no_reads,
            app_data: Default::default(),
        }
    }

    /// A new order is read at the node's newest block, so that an approval of a moment ago counts.
    async fn planned(&self, owner: Address, creation: Box<Creation>) -> Result<Case, RestError> {
        let newest = self.session.newest_block().await;
        let newest = newest.and_then(|block| self.is_recent(block).then_some(block).ok_or(NoReads::NodeBehind));
        let by_our_clock = Block { timestamp: Timestamp(clock::now().0), ..Block::default() };
        let head = newest.ok().or(self.view.head.filter(|head| self.is_recent(*head))).unwrap_or(by_our_clock);

        let order_type = self.config.handlers.get(&creation.params.handler).copied().unwrap_or(OrderType::UNKNOWN);
        let mut subject = GeneratorToCheck::planned(head, owner, &creation.params, order_type);
        let (db, chain, hash, handler) = (&self.api.db, self.config.id, subject.hash, subject.handler);
        let load = || async {
            let user = stored::resolved_owner(db, chain, owner).await?;
            let schedules = stored::schedules(db, chain, (owner, hash), user).await?;
            Ok::<_, DbError>((user, schedules, stored::siblings(db, chain, owner, handler, MOST_SIBLINGS + 1).await?))
        };
        let (user, schedules, siblings) = self.api.state.query_slots.run(Weight::Light, load).await??;
        subject.resolved_owner = Some(user);
        subject.schedules = if creation.has_salt { schedules } else { Vec::new() };
        let stage = Stage::Planned { creation, has_more_siblings: siblings.len() > MOST_SIBLINGS, siblings };
        Ok(self.case(subject, stage, newest.err()))
    }

    /// A running order is read at the newest indexed block, so that its funds and its fills are of the same moment.
    async fn running(&self, id: &EventId) -> Result<Case, RestError> {
        let (db, chain, slots) = (&self.api.db, self.config.id, &self.api.state.query_slots);
        let not_found = || ApiError::NotFound("there is no generator with this id on this chain".into());
        let standing = slots.run(Weight::Light, || stored::standing(db, chain, id)).await??.ok_or_else(not_found)?;
        if standing.has_large_input {
            let message = format!("its order's staticInput is over the limit of {} KiB", LARGE_INPUT_BYTES >> 10);
            return Err(RestError::parameter("eventId", message));
        }
        let load = || async {
            let Some(mut subject) = work::subjects(db, chain, &[id]).await?.pop() else { return Ok(None) };
            subject.order_type = subject.order_type.for_handler(subject.handler, &self.config.handlers);
            work::add_twins_parts(db, chain, std::slice::from_mut(&mut subject)).await?;
            let mut stage = Stage::Ended;
            if standing.is_active {
                let settled_early = stored::settled_early(db, id, subject.head.timestamp).await?;
                let mut siblings = stored::siblings(db, chain, subject.owner, subject.handler, MOST_SIBLINGS).await?;
                // Of two twins, only the later one is the duplicate. Ids sort by time.
                siblings.retain(|sibling| sibling.event_id < *id && sibling.hash != subject.hash);
                stage = Stage::Running { settled_early, siblings };
            }
            Ok::<_, DbError>(Some((subject, stage)))
        };
        let (subject, stage) = slots.run(Weight::Light, load).await??.ok_or_else(not_found)?;
        let no_reads = match self.session.has_node() {
            true => (!self.index_is_current()).then_some(NoReads::IndexBehind),
            false => Some(NoReads::NoRpcUrl),
        };
        Ok(self.case(subject, stage, no_reads))
    }

    /// Adds the stored labels of the tokens that were not read from the chain.
    async fn add_stored_labels(&self, report: &mut Report) -> Result<(), RestError> {
        let (chain, unread) = (self.config.id, report.tokens.iter_mut().filter(|token| token.decimals.is_none()));
        let unread = Vec::from_iter(unread);
        if !unread.is_empty() {
            let load = || TokenLabels::load(&self.api.db, Vec::from_iter(unread.iter().map(|it| (chain, it.address))));
            let labels = self.api.state.query_slots.run(Weight::Light, load).await??;
            unread.into_iter().for_each(|token| *token = labels.get(chain, token.address));
        }
        Ok(())
    }
}
