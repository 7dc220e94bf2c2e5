//! Asks the chain and the orderbook for a preflight, within a budget that all clients share.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use alloy::primitives::B256;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{timeout, timeout_at},
};

use crate::{
    api::{ApiError, State, clients::Client},
    config::ChainConfig,
    domain::{
        chain::{blocks::Block, call::CallOutcome},
        ids::ChainId,
        obstacles::diagnosis::{Answers, ContractCall},
        preflight::{AppData, Case, NoReads, Report, assess},
    },
    net::{self, Limiter},
    orderbook::{self, Orderbook},
    rpc::Rpc,
};

const AT_ONCE: usize = 4;
const QUEUE_WAIT: Duration = Duration::from_secs(5);
/// How long one check waits for the node and the orderbook in all. What they have not answered by then is unchecked.
const PATIENCE: Duration = Duration::from_secs(8);
/// The orderbook gets less, so that its silence leaves time for the node.
const ORDERBOOK_PATIENCE: Duration = Duration::from_secs(4);
/// Which call is worth making depends on earlier answers. Most checks take one or two rounds of one request each.
const MOST_ROUNDS: usize = 8;
const CACHED_CALL_BYTES: u64 = 8 << 20;
const CACHED_DOCUMENT_BYTES: u64 = 1 << 20;
/// The memory that a cache entry uses in addition to its contents.
const ENTRY_BYTES: usize = 256;

/// What the preflights of one process share.
pub struct Preflights {
    spent_until: Mutex<Instant>,
    turns: Semaphore,
    /// The outcomes of calls. The key has the block's hash, so an entry is never stale.
    outcomes: Cache<(B256, ContractCall), CallOutcome>,
    /// Only documents that were found. One that is missing may be uploaded at any moment.
    documents: Cache<(ChainId, B256), AppData>,
    /// Clients for the chains that this process does not lead.
    own_clients: Mutex<BTreeMap<ChainId, (Arc<ChainConfig>, Clients)>>,
    own_limiter: Arc<Limiter>,
}

#[derive(Clone)]
struct Clients {
    rpc: Option<Arc<Rpc>>,
    orderbook: Arc<Orderbook>,
}

/// One check's permission to ask the node and the orderbook.
pub struct Session<'a> {
    shared: &'a Preflights,
    clients: Clients,
    deadline: tokio::time::Instant,
    _turn: SemaphorePermit<'a>,
}

impl Default for Preflights {
    fn default() -> Self {
        let outcomes = Cache::builder()
            .weigher(|(_, call): &(B256, ContractCall), outcome: &CallOutcome| {
                (ENTRY_BYTES + call.data.len() + outcome.data().len()) as u32
            })
            .max_capacity(CACHED_CALL_BYTES)
            .time_to_live(Duration::from_secs(60));
        let documents = Cache::builder()
            .weigher(|_, document: &AppData| match document {
                AppData::Uploaded { pre_hooks } => (ENTRY_BYTES + size_of_val(pre_hooks.as_slice())) as u32,
                AppData::Missing | AppData::Unanswered => ENTRY_BYTES as u32,
            })
            .max_capacity(CACHED_DOCUMENT_BYTES)
            .time_to_live(Duration::from_hours(1));
        Self {
            spent_until: Instant::now().into(),
            turns: Semaphore::new(AT_ONCE),
            outcomes: outcomes.build(),
            documents: documents.build(),
            own_clients: Mutex::default(),
            own_limiter: Limiter::new(orderbook::IN_FLIGHT).into(),
        }
    }
}

impl Preflights {
    /// Takes one check from the budget. `client` is given if limits apply to it.
    pub async fn begin(
        &self,
        state: &State,
        config: &Arc<ChainConfig>,
        client: Option<Client>,
    ) -> Result<Session<'_>, ApiError> {
        let settings = state.settings();
        let a_minute = settings.access.preflight_rate_limit;
        client.map_or(Ok(()), |client| client.count_preflight(a_minute))?;
        net::spend(&self.spent_until, a_minute).map_err(|wait| ApiError::OverClientLimit {
            limit: format!("this server's preflights a minute, which is {a_minute}"),
            wait,
        })?;
        let turn = timeout(QUEUE_WAIT, self.turns.acquire()).await.ok().and_then(Result::ok);
        let turn = turn.ok_or_else(|| ApiError::OverClientLimit {
            limit: format!("this server's preflights at once, which is {AT_ONCE}"),
            wait: QUEUE_WAIT,
        })?;

        self.own_limiter.set_ceiling(settings.orderbook_rate_limit);
        let clients = match state.supervision.as_ref().and_then(|supervision| supervision.clients.of(config.id)) {
            Some((rpc, orderbook)) => Clients { rpc: Some(rpc), orderbook },
            None => self.own_clients(config).map_err(|error| {
                tracing::error!(chain = config.name, %error, "a preflight's clients could not be made");
                ApiError::Internal
            })?,
        };
        Ok(Session { shared: self, clients, deadline: tokio::time::Instant::now() + PATIENCE, _turn: turn })
    }

    fn own_clients(&self, config: &Arc<ChainConfig>) -> anyhow::Result<Clients> {
        let mut own = self.own_clients.lock();
        if let Some((_, clients)) = own.get(&config.id).filter(|(made_for, _)| made_for == config) {
            return Ok(clients.clone());
        }
        let rpc = (!config.rpc_urls.is_empty()).then(|| Rpc::new(config.clone())).transpose()?;
        let orderbook = Orderbook::new(config.clone(), self.own_limiter.clone())?.into();
        let clients = Clients { rpc: rpc.map(Arc::new), orderbook };
        own.insert(config.id, (config.clone(), clients.clone()));
        Ok(clients)
    }
}

impl Session<'_> {
    pub fn has_node(&self) -> bool {
        self.clients.rpc.is_some()
    }

    pub async fn newest_block(&self) -> Result<Block, NoReads> {
        let rpc = self.clients.rpc.as_ref().ok_or(NoReads::NoRpcUrl)?;
        timeout_at(self.deadline, rpc.latest_when_idle()).await.ok().and_then(Result::ok).ok_or(NoReads::NodeFailed)
    }

    /// Assesses the case again and again, each time with the answers that the last assessment lacked.
    pub async fn examine(&self, case: &mut Case) -> Report {
        let mut answers = Answers::new();
        for _ in 0..MOST_ROUNDS {
            let assessment = assess(case, &answers);
            let mut calls = assessment.calls;
            calls.retain(|call| case.no_reads.is_none() && !answers.contains_key(call));
            let hash = assessment.app_data.filter(|hash| !case.app_data.contains_key(hash));
            if calls.is_empty() && hash.is_none() {
                return assessment.report;
            }
            let document = async { Some((hash?, self.document(case.chain, hash?).await)) };
            let (outcomes, document) = tokio::join!(self.call(case.subject.head, calls), document);
            case.app_data.extend(document);
            match outcomes {
                Some(outcomes) => answers.extend(outcomes),
                None => case.no_reads = Some(NoReads::NodeFailed),
            }
        }
        assess(case, &answers).report
    }

    async fn call(&self, at: Block, calls: Vec<ContractCall>) -> Option<Answers> {
        let (cache, mut answers, mut missing) = (&self.shared.outcomes, Answers::new(), Vec::new());
        for call in calls {
            match cache.get(&(at.hash, call.clone())) {
                Some(outcome) => drop(answers.insert(call, Some(outcome))),
                None => missing.push(call),
            }
        }
        if missing.is_empty() {
            return Some(answers);
        }
        let outcomes = timeout_at(self.deadline, self.clients.rpc.as_ref()?.call_when_idle(at, &missing)).await.ok()?;
        let outcomes = outcomes.inspect_err(|error| tracing::debug!(%error, "a preflight's calls failed")).ok()?;
        for (call, outcome) in missing.into_iter().zip(outcomes) {
            cache.insert((at.hash, call.clone()), outcome.clone());
            answers.insert(call, Some(outcome));
        }
        Some(answers)
    }

    async fn document(&self, chain: ChainId, hash: B256) -> AppData {
        if let Some(document) = self.shared.documents.get(&(chain, hash)) {
            return document;
        }
        let answer = timeout(ORDERBOOK_PATIENCE, self.clients.orderbook.app_data(hash)).await;
        let document = answer.unwrap_or(AppData::Unanswered);
        if matches!(document, AppData::Uploaded { .. }) {
            self.shared.documents.insert((chain, hash), document.clone());
        }
        document
    }
}
