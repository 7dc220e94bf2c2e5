//! The two handlers that find out what keeps active generators from trading.
//!
//! Anyone can deploy a token, an owner, a guard or a handler that sinks every request which calls it. So a generator
//! shares requests with the proven ones only once a look at it has gone well.

use std::{collections::HashSet, time::Duration};

use super::turn::{BlockHandler, Next, SWEEP_SPACING, Turn, all};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::blocks::{Block, Source},
        facts::Facts,
        obstacles::{
            check_history::Timing,
            diagnosis::{Answers, Call, Diagnosis, Subject, diagnose},
        },
        part::order::Domain,
        scheduling::checks::Standing,
    },
    net::Lane,
    rpc::ContractCall,
    store::work,
};

/// Nodes allow a call 50 million.
const GAS_PER_REQUEST: u64 = 40_000_000;

/// Looks at the proven generators.
#[derive(Default)]
pub struct ObstacleWatcher;

impl BlockHandler for ObstacleWatcher {
    const NAME: &'static str = "ObstacleWatcher";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        if knows_enough(turn) {
            look(turn, Standing::Proven).await?;
        }
        Ok(Next::Wait)
    }
}

/// Keeps the rota up to date, and looks at the generators that are new or have been costly.
#[derive(Default)]
pub struct ObstacleProber;

impl BlockHandler for ObstacleProber {
    const NAME: &'static str = "ObstacleProber";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        if !knows_enough(turn) {
            return Ok(Next::Wait);
        }
        let active = work::diagnosable(&turn.context.db, turn.chain).await?;
        let observations = turn.context.rota().enrol(active);
        turn.report(Lane::Live, Facts { observations, ..Facts::default() }).await?;
        all([look(turn, Standing::New), look(turn, Standing::Costly)]).await?;
        Ok(Next::AwaitBlock)
    }
}

/// A fill, a schedule or a shed that is not indexed yet would make for a false alarm.
fn knows_enough(turn: &Turn) -> bool {
    turn.view.coverage.is_complete(turn.head.number, |source| !matches!(source, Source::AdapterFactory(_)))
}

fn lane(standing: Standing) -> Lane {
    if standing == Standing::Costly { Lane::Idle } else { Lane::Live }
}

async fn look(turn: &Turn, standing: Standing) -> Result<(), RetryReason> {
    let (context, config, epoch) = (&turn.context, &turn.context.config, turn.view.epoch);
    let mut entries = context.rota().due(standing, turn.head, config.caps.generators as usize);
    let mut subjects = work::subjects(&context.db, turn.chain, &Vec::from_iter(entries.keys())).await?;
    for subject in &mut subjects {
        subject.order_type = subject.order_type.for_handler(subject.handler, &config.handlers);
        // What a known poller pays is judged by its schedules.
        subject.pre_hook = subject.pre_hook.filter(|target| !config.sources.contains_key(&Source::Poller(*target)));
    }
    work::add_twins_parts(&context.db, turn.chain, &mut subjects).await?;
    let likely = entries.values().flat_map(|entry| entry.calls.iter().cloned()).collect();
    let diagnoses = examine(turn, standing, &subjects, likely).await?;

    let timing = Timing { posting_grace: config.posting_grace, step: Duration::ZERO };
    let observations = subjects
        .iter()
        .zip(diagnoses)
        .filter_map(|(subject, diagnosis)| entries.get_mut(&subject.event_id)?.note(subject, diagnosis, timing));
    turn.report(lane(standing), Facts { observations: observations.collect(), ..Facts::default() }).await?;
    context.rota().put_back(epoch, entries);
    Ok(())
}

/// While nothing changes, the `likely` calls are all that it takes.
async fn examine(
    turn: &Turn,
    standing: Standing,
    subjects: &[Subject],
    likely: Vec<Call>,
) -> Result<Vec<Diagnosis>, RetryReason> {
    let Some(head) = subjects.first().map(|subject| subject.head) else { return Ok(Vec::new()) };
    let (domain, mut answers) = (Domain::of(turn.chain), Answers::new());
    ask(turn, standing, head, likely, &mut answers).await?;
    let mut diagnoses = Vec::from_iter(subjects.iter().map(|subject| diagnose(subject, domain, &answers)));
    loop {
        let is_open = |diagnosis: &Diagnosis| diagnosis.calls.iter().any(|call| !answers.contains_key(call));
        let open = Vec::from_iter((0..subjects.len()).filter(|place| is_open(&diagnoses[*place])));
        if open.is_empty() {
            return Ok(diagnoses);
        }
        let calls = open.iter().flat_map(|place| diagnoses[*place].calls.iter().cloned()).collect();
        ask(turn, standing, head, calls, &mut answers).await?;
        open.into_iter().for_each(|place| diagnoses[place] = diagnose(&subjects[place], domain, &answers));
    }
}

/// Makes each of the calls that has not been made.
async fn ask(
    turn: &Turn,
    standing: Standing,
    at: Block,
    mut calls: Vec<Call>,
    answers: &mut Answers,
) -> Result<(), RetryReason> {
    let (mut seen, mut gas) = (HashSet::new(), 0);
    calls.retain(|call| !answers.contains_key(call) && seen.insert(call.clone()));
    let mut requests = Vec::<Vec<ContractCall>>::new();
    for call in &calls {
        gas += call.gas();
        requests.resize_with(gas.div_ceil(GAS_PER_REQUEST) as usize, Vec::new);
        let member = ContractCall { target: call.target, data: call.data.clone() };
        requests.last_mut().into_iter().for_each(|request| request.push(member.clone()));
    }
    let results = requests
        .iter()
        .map(|request| turn.context.rpc().call_strangers(lane(standing), at, request, standing == Standing::Costly));
    let results = futures_util::future::try_join_all(results).await?;
    answers.extend(calls.into_iter().zip(results.into_iter().flatten().map(Result::ok)));
    Ok(())
}
