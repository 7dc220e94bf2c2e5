//! The command line.

mod args;
mod database;
mod demo;
mod progress;
mod reindex;
mod remote;
mod run;
mod terminal;
mod verify;

use std::process::ExitCode;

use args::{Args, Command};
use clap::Parser;
use terminal::{Terminal, say};

use crate::config::{LogFormat, Settings};

/// The command could not do its job. `verify` exits with 1 when it did, and found differences.
const TROUBLE: u8 = 2;

/// Runs the `cow-indexer` command with the process's arguments and environment.
pub fn main() -> ExitCode {
    let args = Args::parse();
    let mut json_logs = false;
    let result = actix::System::new().block_on(async {
        if let Some(Command::Demo) = args.command {
            return demo::run(args.sources()).await;
        }
        let sources = args.sources();
        let settings = Settings::load(&sources)?;
        let terminal = Terminal::set_up(&settings);
        json_logs = settings.log_format == LogFormat::Json;
        match args.command {
            None | Some(Command::Demo) => {
                run::run(run::Job::IndexAndServe, settings, sources, terminal, |_| {}).await?
            }
            Some(Command::Serve) => run::run(run::Job::Serve, settings, sources, terminal, |_| {}).await?,
            Some(Command::Config) => print_settings(&settings),
            Some(Command::Status { url }) => remote::status(&settings, url).await?,
            Some(Command::Chain { action, name, url }) => remote::steer(&settings, url, action, &name).await?,
            Some(Command::Reindex { chain }) => reindex::run(&settings, &chain).await?,
            Some(Command::Verify(options)) => return verify::run(&settings, options).await,
        }
        Ok(ExitCode::SUCCESS)
    });
    result.unwrap_or_else(|error: anyhow::Error| {
        if json_logs {
            tracing::error!("{error:#}");
        } else {
            eprintln!("error: {error:#}");
        }
        ExitCode::from(TROUBLE)
    })
}

fn print_settings(settings: &Settings) {
    let width = settings.in_force.iter().map(|setting| setting.name.len() + setting.shown.len()).max().unwrap_or(0);
    for setting in &settings.in_force {
        say(format!(
            "{:width$}  # {}",
            format!("{}={}", setting.name, setting.shown),
            setting.origin,
            width = width + 1
        ));
    }
    for chain in settings.active_chains() {
        say(format!("\n{} (chain {})", chain.name, chain.id));
        say(format!("  endpoints: {} RPC, {} WebSocket", chain.rpc_urls.len(), chain.ws_urls.len()));
        say(format!(
            "  block time {:?}, reorg window {:?}, final after {} blocks",
            chain.block_time, chain.reorg_window, chain.finality_blocks
        ));
        chain
            .sources
            .iter()
            .for_each(|(source, first)| say(format!("  logs of {} from block {first}", String::from(*source))));
        chain
            .handlers
            .iter()
            .for_each(|(handler, order_type)| say(format!("  handler {handler:#x} is {order_type:?}")));
        chain.adapters.iter().for_each(|(adapter, kind)| say(format!("  adapter {adapter:#x} is {kind:?}")));
    }
}
