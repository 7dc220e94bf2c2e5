//! Prints the settings in force.

use super::terminal::say;
use crate::{VERSION, config::Settings};

pub fn print(settings: &Settings) {
    let database = &settings.database;
    say(format!("# cow-indexer {VERSION}, with the schema `{}` in {}\n", database.schema, database.place()));
    let width =
        settings.in_force.iter().map(|setting| setting.name.len() + setting.shown.chars().count()).max().unwrap_or(0);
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
        for (kind, urls) in
            [("RPC endpoint", &chain.rpc_urls), ("WebSocket", &chain.ws_urls), ("Archive node", &chain.archive_urls)]
        {
            urls.iter().zip(1..).for_each(|(url, number)| say(format!("  {kind} {number} is {}", url.host())));
        }
        say(format!("  the orderbook is {}", chain.orderbook_url.host()));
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
