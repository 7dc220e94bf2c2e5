//! `doctor`: checks everything that the indexer depends on, concurrently, and changes nothing.

mod database;
mod endpoints;
mod orderbook;
mod report;

use std::process::ExitCode;

use futures_util::future::join_all;
use report::Report;

use super::terminal::say;
use crate::{VERSION, config::Settings};

pub async fn run(settings: &Settings, as_json: bool) -> anyhow::Result<ExitCode> {
    let surveys = join_all(settings.active_chains().map(endpoints::Survey::of));
    let (surveys, orderbooks, database) = tokio::join!(surveys, orderbook::ask(settings), database::examine(settings));

    let mut report = Report::default();
    if let Err(error) = settings.require_a_chain() {
        report.stop(error);
    }
    endpoints::describe(&surveys, database.chains(), &mut report);
    orderbook::describe(settings, &orderbooks, &mut report);
    database.describe(settings, &mut report);
    say(if as_json { report.to_json().to_string() } else { format!("cow-indexer {VERSION}\n\n{report}") });
    Ok(if report.has_stops() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
