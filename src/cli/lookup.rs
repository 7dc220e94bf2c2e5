//! The `lookup` command: what became of the orders that some text names, in sentences.

use std::process::ExitCode;

use serde_json::{Value, from_value, json};
use url::Url;

use super::{
    remote::{Remote, items, text},
    terminal::say,
};
use crate::{
    config::Settings,
    domain::{
        format::{self, TokenLabel},
        ids::Timestamp,
        wording,
    },
};

const MOST_ORDERS: usize = 10;
const MOST_PARTS: usize = 100;

pub async fn run(settings: &Settings, url: Option<Url>, wanted: &str) -> anyhow::Result<ExitCode> {
    let remote = Remote::new(settings, url)?;
    let found = remote.get("api/lookup", &[("text", wanted), ("limit", &MOST_ORDERS.to_string())]).await?;
    let (generators, loans) = (items(&found["generators"]["items"]), items(&found["flashLoanOrders"]["items"]));
    let total: u64 =
        ["generators", "flashLoanOrders"].iter().filter_map(|list| found[list]["totalCount"].as_u64()).sum();
    let heading = |kind: &str, order: &Value, id: &str| {
        let chain = settings.chains.iter().find(|chain| order["chainId"] == chain.id.0);
        let chain = chain.map_or_else(|| format!("chain {}", order["chainId"]), |chain| chain.name.clone());
        say(format!("{kind} on {chain}, {}", text(&order[id])));
        items(&order["text"]).iter().for_each(|sentence| say(format!("  {}", text(sentence))));
    };

    for generator in generators {
        heading(&text(&generator["orderType"]), generator, "eventId");
        if generators.len() == 1 {
            print_parts(&remote, generator).await?;
        }
        say("");
    }
    for loan in loans {
        heading("Flash loan", loan, "orderUid");
        say("");
    }
    let shown = generators.len() + loans.len();
    if total > shown as u64 {
        say(format!("These are the newest {shown} of {total}."));
    }
    if generators.len() > 1 {
        say("Look up one order's id to see its parts.");
    }
    if total == 0 {
        say("No order was found.");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

async fn print_parts(remote: &Remote, generator: &Value) -> anyhow::Result<()> {
    let query = format!(
        r#"query ($where: partOrderFilter) {{ partOrders(where: $where, orderBy: "sortKey", limit: {MOST_PARTS}) {{
               totalCount items {{
                   partNumber windowStart status statusReason cause sellToken buyToken executedSellAmount executedBuyAmount
               }}
           }} }}"#
    );
    let filter = json!({ "chainId": generator["chainId"], "conditionalOrderGeneratorId": generator["eventId"] });
    let page = remote.graphql(&query, json!({ "where": filter })).await?["partOrders"].take();
    let parts = items(&page["items"]);
    if !parts.is_empty() {
        say(format!("\n  {:>4}  {:<26}{:<13}OUTCOME", "PART", "OPENS", "STATUS"));
    }
    for part in parts {
        let opens = text(&part["windowStart"]).parse().map_or("-".into(), |time| format::time(Timestamp(time)));
        let (number, status) = (text(&part["partNumber"]), text(&part["status"]));
        say(format!("  {number:>4}  {opens:<26}{status:<13}{}", outcome(part, &generator["summary"])).trim_end());
    }
    if let Some(total) = page["totalCount"].as_u64().filter(|total| *total > parts.len() as u64) {
        let id = text(&generator["eventId"]);
        say(format!("  These are the first {} of {total}. All are at /api/generator/{id}/parts.csv.", parts.len()));
    }
    Ok(())
}

/// Says what the part has traded and, if it expired or was cancelled, why.
fn outcome(part: &Value, summary: &Value) -> String {
    let amount = |field: &str, token: &str| {
        let known = ["sellToken", "buyToken"].iter().map(|side| &summary[side]).find(|it| it["address"] == part[token]);
        let label: Option<TokenLabel> = known.and_then(|token| from_value(token.clone()).ok());
        Some(format::amount(part[field].as_str().filter(|digits| *digits != "0")?.parse().ok()?, label.as_ref()))
    };
    let traded = amount("executedSellAmount", "sellToken").zip(amount("executedBuyAmount", "buyToken"));
    let why = (part["status"] == "expired" || part["status"] == "cancelled").then(|| {
        wording::why_unfilled(from_value(part["statusReason"].clone()).ok(), from_value(part["cause"].clone()).ok())
    });
    Vec::from_iter(traded.map(|(sold, bought)| format!("Sold {sold} for {bought}.")).into_iter().chain(why)).join(" ")
}
