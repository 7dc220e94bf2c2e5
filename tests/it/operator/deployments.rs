//! What is deployed: the examples that an operator starts from, and contracts that newer ones have replaced.

use alloy::{
    primitives::{Address, B256, address},
    sol_types::SolValue,
};
use cow_indexer::devnet::{Network::Gnosis, Program, account};
use serde_json::Value;

use crate::{
    api::client::list,
    harness::{Stage, eventually, rows::generator},
    promise::{indexer_with_every_series, labels, samples},
};

const STOP_LOSS_2023: Address = address!("e8212f30c28b4aab467df3725c14d6e89c2eb967");
const SHED_FACTORY_1_0_0: Address = address!("00e989b87700514118fa55326cd1cce82faebef6");

#[test]
fn a_database_that_did_not_know_the_old_stop_loss_polls_it_without_a_reindex() {
    let stage = Stage::new();
    let (alice, token) = (account("alice"), account("token"));
    let order = (token, token, 1_000_u32, 500_u32, B256::ZERO, Address::ZERO, true, false, 900_u32);
    let input = (order, token, token, 5_i64, 3_600_u32).abi_encode();
    let shed = stage.gnosis.build_shed_by(SHED_FACTORY_1_0_0, alice);
    let stop = stage.gnosis.create(shed, Program::Raw(STOP_LOSS_2023, input.into()));
    stage.configure(&[Gnosis], &format!("handlers.Unknown = '{STOP_LOSS_2023}'"));
    stage.index().stop();
    let columns = "order_type, decoded_params->>'validityBucketSeconds', order_status, all_candidates_known, \
                   part_orders_count, resolved_owner";
    assert_eq!(stage.db.rows(&generator(&stop, columns)), [format!("Unknown - Active f 0 {alice:#x}")]);

    stage.configure(&[Gnosis], "");
    let _indexer = stage.index();

    stage.db.shows(&generator(&stop, columns), &[&format!("StopLoss 900 Active f 0 {alice:#x}")]);
}

/// Prometheus adds these to every series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// What stands between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| rest.split(close).next())
}

/// What a query, or the legend or summary after it, reads that is not in the scrape.
fn missing(query: &str, scrape: &str) -> Vec<String> {
    let samples = samples(scrape);
    let shared = ["by (", "on (", "$labels."].into_iter().flat_map(|open| {
        between(query, open, if open == "$labels." { ' ' } else { ')' }).flat_map(|names| names.split(", "))
    });
    let in_legend = between(query, "{{", '}').filter(|name| name.chars().all(is_in_name));
    let shared = Vec::from_iter(shared.chain(in_legend).map(|name| (name, "")));

    let mut missing = Vec::new();
    for (start, _) in query.match_indices("cow_indexer_").chain(query.match_indices("ponder_")) {
        let rest = query[start..].trim_start_matches(is_in_name);
        let series = &query[start..query.len() - rest.len()];
        let found = Vec::from_iter(samples.iter().filter(|(name, _)| *name == series).map(|(_, labels)| labels));
        if found.is_empty() {
            missing.push(series.to_owned());
            continue;
        }
        let selector = rest.strip_prefix('{').and_then(|rest| rest.split('}').next()).unwrap_or_default();
        for (matcher, value) in labels(selector).into_iter().chain(shared.iter().copied()) {
            let label = matcher.trim_end_matches(['=', '!', '~']);
            // Only a failing server has a status of 5XX.
            let any_value_will_do = !matcher.ends_with('=') || value == "5XX";
            let is_there = found
                .iter()
                .flat_map(|labels| labels.iter())
                .any(|(name, has)| name.trim_end_matches('=') == label && (any_value_will_do || *has == value));
            if !is_there && !TARGET_LABELS.contains(&label) {
                missing.push(format!("{series} {matcher}{value}"));
            }
        }
    }
    missing
}

#[test]
fn every_series_and_label_of_the_grafana_dashboard_and_the_alerts_exists() {
    let dashboard: Value = serde_json::from_str(include_str!("../../../deploy/grafana.json")).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let targets = list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row");
    let targets = targets.flat_map(|panel| list(&panel["targets"]));
    let panels = targets.map(|target| format!("{} {}", text(&target["expr"]), text(&target["legendFormat"])));
    let variables = list(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query");
    let alerts = include_str!("../../../deploy/alerts.yaml").split("- alert: ").skip(1).map(String::from);
    let queries = Vec::from_iter(panels.chain(variables.map(|variable| text(&variable["query"]))).chain(alerts));
    let reads_a_series = |query: &String| ["cow_indexer_", "ponder_", "(up{"].iter().any(|it| query.contains(it));
    assert!(queries.len() > 30 && queries.iter().all(reads_a_series), "{queries:#?}");

    let stage = Stage::new();
    let indexer = indexer_with_every_series(&stage);

    let scrape = eventually(|| {
        let scrape = indexer.get("/metrics").1;
        let absent = Vec::from_iter(queries.iter().flat_map(|query| missing(query, &scrape)));
        if absent.is_empty() { Ok(scrape) } else { Err(format!("/metrics lacks {absent:?}")) }
    });
    for wrong in [
        "cow_indexer_lag",
        r#"cow_indexer_paused{network=~"$chain"}"#,
        r#"cow_indexer_actor_state{actor="Nobody"}"#,
        "max by (chain) (cow_indexer_database_up)",
        "cow_indexer_paused {{kind}}",
        "cow_indexer_paused {{ $labels.kind }}",
    ] {
        assert_eq!(missing(wrong, &scrape).len(), 1, "{wrong}");
    }
}
