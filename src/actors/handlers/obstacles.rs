//! The two handlers that find out what keeps active generators from trading.
//!
//! Anyone can deploy a token, an owner, a guard or a handler that makes every request which calls it fail. So a
//! generator shares requests with the others only once a check of it has gone well. It is then called *proven*.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use alloy::primitives::Address;
use futures_util::future::{join_all, try_join_all};

use super::{
    turn::{BlockHandler, Next, SWEEP_SPACING, Turn, all},
    visits::{Among, Visitor},
};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::blocks::{Block, Source},
        facts::Facts,
        ids::EventId,
        obstacles::{
            check_history::Timing,
            diagnosis::{Answers, ContractCall, Diagnosis, GeneratorToCheck, diagnose},
        },
        order::Domain,
        scheduling::checks::{CostClass, Entry},
    },
    net::Lane,
    rpc::Caller,
    store::work,
};

/// Stays under the 50 million gas that nodes allow a call.
const GAS_PER_REQUEST: u64 = 40_000_000;

/// Checks the proven generators.
#[derive(Default)]
pub struct ObstacleWatcher {
    visitor: Visitor,
}

impl BlockHandler for ObstacleWatcher {
    const NAME: &'static str = "ObstacleWatcher";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        if knows_enough(turn) {
            let candidates = turn.choose(Among::Active, &mut self.visitor).await?.ids;
            let due = turn.context.visits().await.checks.due(CostClass::Proven, &candidates, turn.head, cap(turn));
            check(turn, CostClass::Proven, due).await?;
        }
        Ok(Next::Wait)
    }
}

/// Checks the generators that are new or have been costly. It also stores how long ended generators were observed.
#[derive(Default)]
pub struct ObstacleProber {
    visitor: Visitor,
}

impl BlockHandler for ObstacleProber {
    const NAME: &'static str = "ObstacleProber";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        if !knows_enough(turn) {
            return Ok(Next::Wait);
        }
        let candidates = turn.choose(Among::Active, &mut self.visitor).await?.ids;
        let (observations, new, costly) = {
            let checks = &mut turn.context.visits().await.checks;
            let costly = checks.due(CostClass::Costly, &candidates, turn.head, cap(turn));
            (checks.take_last_observations(), checks.due_first(cap(turn)), costly)
        };
        turn.report(Lane::Live, Facts { observations, ..Facts::default() }).await?;
        let had_new = !new.is_empty();
        all([check(turn, CostClass::New, new), check(turn, CostClass::Costly, costly)]).await?;
        let has_backlog = had_new && turn.context.visits().await.checks.has_unchecked();
        Ok(if has_backlog { Next::Again } else { Next::AwaitBlock })
    }
}

fn cap(turn: &Turn) -> usize {
    turn.context.config.caps.generators as usize
}

fn knows_enough(turn: &Turn) -> bool {
    turn.view.coverage.is_enough_to_diagnose(turn.head.number)
}

fn lane(class: CostClass) -> Lane {
    if class == CostClass::Costly { Lane::Idle } else { Lane::Live }
}

async fn check(turn: &Turn, class: CostClass, mut entries: HashMap<EventId, Entry>) -> Result<(), RetryReason> {
    let (context, config, epoch) = (&turn.context, &turn.context.config, turn.view.epoch);
    let mut subjects = work::subjects(&context.db, turn.chain, &Vec::from_iter(entries.keys())).await?;
    for subject in &mut subjects {
        subject.order_type = subject.order_type.for_handler(subject.handler, &config.handlers);
        subject.pre_hook = subject.pre_hook.filter(|target| !is_poller(turn, *target));
    }
    work::add_twins_parts(&context.db, turn.chain, &mut subjects).await?;
    let likely = entries.values().flat_map(|entry| entry.calls.iter().cloned()).collect();
    let mut diagnoses = examine(turn, class, &subjects, likely).await?;
    excuse_by_app_data(turn, &subjects, &mut diagnoses).await;

    let timing = Timing { posting_grace: config.posting_grace, step: config.step() };
    let observations = subjects
        .iter()
        .zip(diagnoses)
        .filter_map(|(subject, diagnosis)| entries.get_mut(&subject.event_id)?.note(subject, diagnosis, timing));
    turn.report(lane(class), Facts { observations: observations.collect(), ..Facts::default() }).await?;
    let found = HashSet::<_>::from_iter(subjects.iter().map(|subject| &subject.event_id));
    let missing = Vec::from_iter(entries.extract_if(|id, _| !found.contains(id)).map(|(id, _)| id));
    context.visits().await.checks.put_back(epoch, entries);
    turn.forget_deleted(&missing).await
}

/// A hook that calls a known funding poller excuses nothing. Its funds are judged from the poller's schedules instead.
fn is_poller(turn: &Turn, target: Address) -> bool {
    turn.context.config.sources.contains_key(&Source::Poller(target))
}

/// Withdraws a finding of too few funds where the order's app data names a pre-hook. A listed order shows its hooks, but
/// a TWAP that starts tomorrow has none listed yet.
async fn excuse_by_app_data(turn: &Turn, subjects: &[GeneratorToCheck], diagnoses: &mut [Diagnosis]) {
    let mut short = Vec::from_iter(subjects.iter().zip(diagnoses).filter(|(_, diagnosis)| diagnosis.lacks_funds()));
    // The lookups have a budget, and those that can prevent a false alarm go first.
    short.sort_by_key(|(subject, _)| subject.open_obstacles.iter().any(|open| open.kind.is_lack_of_funds()));
    let context = &turn.context;
    let excuses = short.into_iter().map(async |(subject, diagnosis)| {
        let Some(hash) = diagnosis.next_order.as_ref().map(|order| order.appData) else { return };
        let hooks = context.app_hooks.of(&context.orderbook, hash).await;
        diagnosis.allow_for_pre_hooks(subject, hooks.map(|hooks| hooks.iter().any(|hook| !is_poller(turn, *hook))));
    });
    join_all(excuses).await;
}

/// Diagnoses the generators, and makes further calls until no diagnosis lacks any. If nothing has changed, the `likely`
/// calls from the last check are enough.
async fn examine(
    turn: &Turn,
    class: CostClass,
    subjects: &[GeneratorToCheck],
    likely: Vec<ContractCall>,
) -> Result<Vec<Diagnosis>, RetryReason> {
    let Some(head) = subjects.first().map(|subject| subject.head) else { return Ok(Vec::new()) };
    let (domain, mut answers) = (Domain::of(turn.chain), Answers::new());
    ask(turn, class, head, likely, &mut answers).await?;
    let mut diagnoses = Vec::from_iter(subjects.iter().map(|subject| diagnose(subject, domain, &answers)));
    loop {
        let is_open = |diagnosis: &Diagnosis| diagnosis.calls.iter().any(|call| !answers.contains_key(call));
        let open = Vec::from_iter((0..subjects.len()).filter(|place| is_open(&diagnoses[*place])));
        if open.is_empty() {
            if class == CostClass::Proven {
                let first_request = requests(diagnoses.iter().flat_map(|it| it.calls.iter())).into_iter().next();
                turn.context.rpc().expect_calls(Caller::Obstacles, first_request.unwrap_or_default());
            }
            return Ok(diagnoses);
        }
        let calls = open.iter().flat_map(|place| diagnoses[*place].calls.iter().cloned()).collect();
        ask(turn, class, head, calls, &mut answers).await?;
        open.into_iter().for_each(|place| diagnoses[place] = diagnose(&subjects[place], domain, &answers));
    }
}

/// Makes the calls that are not in `answers` yet, and adds their results.
async fn ask(
    turn: &Turn,
    class: CostClass,
    at: Block,
    mut calls: Vec<ContractCall>,
    answers: &mut Answers,
) -> Result<(), RetryReason> {
    let mut seen = HashSet::new();
    calls.retain(|call| !answers.contains_key(call) && seen.insert(call.clone()));
    let requests = requests(calls.iter());
    let rpc = turn.context.rpc();
    let results = requests.iter().enumerate().map(async |(index, request)| match class {
        CostClass::Proven if index == 0 => rpc.call_shared(Caller::Obstacles, at, request).await,
        _ => rpc.call_untrusted(lane(class), at, request, class == CostClass::Costly).await,
    });
    let results = try_join_all(results).await?;
    answers.extend(calls.into_iter().zip(results.into_iter().flatten().map(Result::ok)));
    Ok(())
}

/// Splits the calls into requests by the gas that they need. A call that is repeated is sent once.
fn requests<'a>(calls: impl Iterator<Item = &'a ContractCall>) -> Vec<Vec<ContractCall>> {
    let (mut requests, mut seen, mut gas) = (Vec::<Vec<ContractCall>>::new(), HashSet::new(), 0);
    for call in calls.filter(|call| seen.insert(*call)) {
        gas += call.gas();
        requests.resize_with(gas.div_ceil(GAS_PER_REQUEST) as usize, Vec::new);
        requests.last_mut().into_iter().for_each(|request| request.push(call.clone()));
    }
    requests
}
