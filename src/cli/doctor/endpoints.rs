//! What a chain's RPC endpoints can do, and whether that is enough between them.

mod rehearsal;

use std::{sync::Arc, time::Duration};

use rehearsal::Rehearsal;

use super::Report;
use crate::{
    clock,
    config::ChainConfig,
    domain::ids::BlockNumber,
    rpc::{
        self, MonthlyCalls,
        survey::{Abilities, EndpointSurvey, Finding, History, Limit, SocketSurvey},
    },
    store::read::status::ChainStatus,
};

const LONG_BACKFILL: Duration = Duration::from_secs(86_400);

pub struct Survey {
    config: Arc<ChainConfig>,
    endpoints: Vec<EndpointSurvey>,
    sockets: Vec<SocketSurvey>,
    rehearsal: Rehearsal,
}

pub fn describe(surveys: &[Survey], stored: &[ChainStatus], report: &mut Report) {
    let endpoints = surveys.iter().flat_map(Survey::endpoint_rows).collect();
    report.table(["RPC", "HOST", "CHAIN ID", "HEAD", "HISTORY", "RANGE LIMIT", "BATCH LIMIT"], endpoints);
    report.table(["SOCKET", "HOST", "NEW HEADS"], surveys.iter().flat_map(Survey::socket_rows).collect());
    let judge = |survey: &Survey| {
        let stored = stored.iter().find(|chain| chain.chain_id == survey.config.id);
        survey.judge_each(report);
        [survey.config.name.clone(), survey.judge_together(stored, report).unwrap_or("-".into())]
    };
    let estimates = surveys.iter().map(judge).collect();
    report.table(["BACKFILL", "LOGS FROM A COLD START"], estimates);
    let heading = ["CALLS A MONTH", "BLOCK TIME", "STEP", "eth_getBlockByNumber", "eth_getLogs", "eth_call", "IN ALL"];
    report.table(heading, surveys.iter().map(Survey::cost_row).collect());
}

impl Survey {
    pub async fn of(config: &Arc<ChainConfig>) -> Self {
        let (endpoints, sockets, rehearsal) =
            tokio::join!(rpc::survey(config.clone()), rpc::survey_sockets(config.clone()), Rehearsal::of(config));
        Self { config: config.clone(), endpoints, sockets, rehearsal }
    }

    fn endpoint_rows(&self) -> impl Iterator<Item = [String; 7]> {
        self.endpoints.iter().zip(&self.config.rpc_urls).map(|(endpoint, url)| {
            let cell = |show: fn(&Abilities) -> String| endpoint.abilities.as_ref().map_or("-".into(), show);
            [
                format!("{} {}", self.config.name, endpoint.number),
                url.host(),
                endpoint.chain_id.as_ref().map_or("no answer".into(), u64::to_string),
                cell(|can| can.head.number.to_string()),
                cell(|can| match can.history {
                    Ok(History::Whole) => "whole".into(),
                    Ok(History::From(block)) => format!("from {block}"),
                    Ok(History::Unknown) | Err(_) => "unknown".into(),
                }),
                cell(|can| limit(&can.range_limit)),
                cell(|can| limit(&can.batch_limit)),
            ]
        })
    }

    fn socket_rows(&self) -> impl Iterator<Item = [String; 3]> {
        self.sockets.iter().zip(&self.config.ws_urls).map(|(socket, url)| {
            let works = if socket.subscribes.is_ok() { "subscribes" } else { "fails" };
            [format!("{} {}", self.config.name, socket.number), url.host(), works.into()]
        })
    }

    /// The estimated calls per month for a synced chain with active orders.
    fn cost_row(&self) -> [String; 7] {
        let config = &self.config;
        let expected = MonthlyCalls::expected(config, self.sockets.iter().any(|socket| socket.subscribes.is_ok()));
        let about = |calls: u64| format!("about {:.2} M", calls as f64 / 1e6);
        [
            config.name.clone(),
            format!("{:.2} s", config.block_interval().as_secs_f64()),
            if config.step().is_zero() { "each block".into() } else { format!("{} s", config.step().as_secs()) },
            about(expected.headers),
            about(expected.logs),
            about(expected.calls),
            about(expected.total()),
        ]
    }

    fn judge_each(&self, report: &mut Report) {
        let ChainConfig { name, id, .. } = &*self.config;
        for endpoint in &self.endpoints {
            let url = format!("URL {} of {}", endpoint.number, self.config.rpc_variable());
            match (&endpoint.chain_id, &endpoint.abilities) {
                (Ok(found), _) if *found != u64::from(id.0) => {
                    report.stop(format!(
                        "{url} serves chain {found}, but {name} is chain {id}: point it at a node of {name}"
                    ));
                }
                (_, Err(why)) => report.warn(format!("{url} cannot be used: {why}")),
                (_, Ok(Abilities { range_limit: Err(why), .. })) => report.warn(format!("{url} gives no logs: {why}")),
                (_, Ok(Abilities { history: Err(why), .. })) => {
                    report.warn(format!("{url} did not show how far back its logs go: {why}"));
                }
                (_, Ok(Abilities { history: Ok(History::Unknown), .. })) => {
                    report
                        .warn(format!("{url} may be pruned: the oldest blocks that were tried hold no log to tell by"));
                }
                (_, Ok(Abilities { log_timestamps: Some(false), .. })) => {
                    report.warn(format!(
                        "{url} puts no time in its logs, which costs a call for each block with an event"
                    ));
                }
                _ => {}
            }
        }
        for SocketSurvey { number, subscribes } in &self.sockets {
            if let Err(why) = subscribes {
                report.warn(format!("socket {number} of {name} fails, so new blocks are polled for: {why}"));
            }
        }
    }

    /// Judges whether the endpoints together can index the chain. Returns the estimated cost of a backfill, if one is
    /// possible.
    fn judge_together(&self, stored: Option<&ChainStatus>, report: &mut Report) -> Option<String> {
        let (config, name, variable) = (&self.config, &self.config.name, self.config.rpc_variable());
        let answering = self.endpoints.iter().filter_map(|endpoint| endpoint.abilities.as_ref().ok());
        let usable: Vec<_> = answering.filter_map(|can| Some((can, can.range_limit.clone().ok()?.usable()))).collect();
        let Some(head) = usable.iter().map(|(can, _)| can.head).max_by_key(|head| head.number) else {
            report.stop(format!("no URL of {variable} gives {name}'s logs"));
            return None;
        };
        let age = clock::age_of(head);
        if age > config.allowed_lag() {
            report.stop(format!(
                "the newest block at {variable} is {} s old, and /readyz allows {} s: let the node catch up, or use another",
                age.as_secs(),
                config.allowed_lag().as_secs()
            ));
        }
        if stored.is_some_and(|chain| chain.paused) {
            report.stop(format!("{name} is paused: `cow-indexer chain resume {name}` lets it go on"));
        }
        if let Err(why) = &self.rehearsal.tip {
            report.stop(format!("{name} cannot be followed: {why}"));
        }

        let pruned_below =
            |can: &Abilities| if let Ok(History::From(block)) = can.history { Some(block) } else { None };
        let Some((_, range)) = usable.iter().find(|(can, _)| pruned_below(can).is_none()) else {
            let oldest = usable.iter().filter_map(|(can, _)| pruned_below(can)).min()?;
            let pruned = format!("{variable} has no logs below block {oldest}");
            if stored.is_some_and(|chain| holds_all_below(chain, config, oldest)) {
                report.warn(format!("{pruned}. They are indexed, but a reindex needs an endpoint that has them"));
            } else {
                report.stop(format!("{pruned}: add an endpoint that keeps all of {name}'s history"));
            }
            return None;
        };
        if let Err(why) = &self.rehearsal.history {
            let refused = format!("{name}'s oldest logs cannot be fetched: {why}");
            let indexed_to = stored.map(|chain| chain.view.history_end().number).filter(|end| end.0 > 0);
            if stored.zip(indexed_to).is_some_and(|(chain, end)| holds_all_below(chain, config, end)) {
                report.warn(format!("{refused}. They are indexed, but a reindex needs an endpoint that has them"));
            } else {
                report.stop(refused);
            }
            return None;
        }
        let estimate = rpc::estimate_backfill(config, head.number, *range, None);
        if estimate.time > LONG_BACKFILL {
            report.warn(format!("at {range} blocks a request, a backfill of {name} takes {estimate}"));
        }
        Some(estimate.to_string())
    }
}

/// Whether every source is indexed below `block`. One that is new to the config has no stored coverage, and so is not.
fn holds_all_below(chain: &ChainStatus, config: &ChainConfig, block: BlockNumber) -> bool {
    let coverage = &chain.view.coverage;
    config.sources.iter().filter(|(_, first)| **first < block).all(|(source, _)| {
        let is_stored = coverage.missing(*source, BlockNumber(u64::MAX / 2)).hull().is_some();
        is_stored && coverage.missing(*source, block.minus(1)).hull().is_none()
    })
}

fn limit(found: &Finding<Limit>) -> String {
    match found {
        Ok(Limit::At(size)) => size.to_string(),
        Ok(Limit::AtLeast(size)) => format!("{size} or more"),
        Err(_) => "fails".into(),
    }
}
