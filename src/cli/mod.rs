//! The command line.

mod args;
mod backup;
mod compare;
mod database;
mod demo;
mod doctor;
mod lookup;
mod progress;
mod reindex;
mod remote;
mod run;
mod settings;
mod status;
mod terminal;
mod verify;
mod webhook;

use std::process::ExitCode;

use args::{Args, Command};
use clap::CommandFactory;
use terminal::Terminal;

use crate::{
    config::{LogFormat, Settings},
    store::{DbError, backup::RestoreOptions},
};

/// The exit code when a command could not do its job. A check that ran and failed exits with 1 instead.
const COULD_NOT_RUN: u8 = 2;

/// Runs the `cow-indexer` command with the process's arguments and environment.
pub fn main() -> ExitCode {
    let args = Args::from_command_line();
    if let Some(Command::Completions { shell }) = args.command {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Args::command(), "cow-indexer", &mut script);
        terminal::say(String::from_utf8_lossy(&script));
        return ExitCode::SUCCESS;
    }
    let mut json_logs = false;
    let result = actix::System::new().block_on(async {
        if let Some(Command::Demo) = args.command {
            return demo::run(args.sources()).await;
        }
        let sources = args.sources();
        let settings = Settings::load(&sources)?;
        let terminal = Terminal::set_up(&settings);
        json_logs = settings.log_format == LogFormat::Json;
        settings.misspelt.iter().for_each(|variable| tracing::warn!("ignoring {variable}"));
        match args.command {
            Some(Command::Demo | Command::Completions { .. }) => unreachable!("these need no settings, and ran above"),
            None => run::run(run::Job::IndexAndServe, settings, sources, terminal, |_| {}).await?,
            Some(Command::Serve) => run::run(run::Job::Serve, settings, sources, terminal, |_| {}).await?,
            Some(Command::Config) => settings::print(&settings),
            Some(Command::Doctor { json }) => return doctor::run(&settings, json).await,
            Some(Command::Status(options)) => return status::run(&settings, options).await,
            Some(Command::Lookup { text, url }) => return lookup::run(&settings, url, &text).await,
            Some(Command::Reload { url }) => remote::reload(&settings, url).await?,
            Some(Command::Chain { action, name, url }) => remote::command_chain(&settings, url, action, &name).await?,
            Some(Command::Webhook { action, url }) => webhook::run(&settings, url, action).await?,
            Some(Command::Reindex { chain, yes }) => return reindex::run(&settings, &chain, yes).await,
            Some(Command::Backup { file }) => backup::back_up(&settings.database, &file).await?,
            Some(Command::Restore { file, overwrite, without_webhooks }) => {
                backup::restore(&settings.database, &file, RestoreOptions { overwrite, without_webhooks }).await?
            }
            Some(Command::DatabaseUrl) => database::print_url(&settings.database)?,
            Some(Command::Compare(options)) => return compare::run(&settings, &terminal, options).await,
            Some(Command::Verify(options)) => return verify::run(&settings, options).await,
        }
        Ok(ExitCode::SUCCESS)
    });
    result.unwrap_or_else(|error: anyhow::Error| {
        if json_logs {
            tracing::error!("{}", describe(&error));
        } else {
            eprintln!("error: {}", describe(&error));
        }
        ExitCode::from(COULD_NOT_RUN)
    })
}

/// Formats the error with its causes, leaving out any cause that the text already contains.
fn describe(error: &anyhow::Error) -> String {
    error.chain().skip(1).fold(error.to_string(), |text, cause| {
        let words = cause.downcast_ref::<DbError>().map_or_else(|| cause.to_string(), |error| error.clone().cause());
        if text.contains(&words) { text } else { format!("{text}: {cause}") }
    })
}
