//! Compares the time to query a page of 100 generators with and without their summaries.

use std::time::Instant;

use cow_indexer::devnet::{Twap, account};

use crate::{
    Scale,
    harness::rows,
    scene::{Scene, TWAPS_PER_OWNER, make_history, query_uncached},
    times::Times,
};

const PLAIN: &str = "eventId status decodedParams additionalData creationDate partOrdersCount";
const SUMMARY: &str = "summary {
    sellToken { symbol decimals } buyToken { symbol decimals }
    totalParts filledParts expiredParts cancelledParts remainingParts currentPart nextPartAt startsAt endsAt
    sellAmount minBuyAmount executedSellAmount executedBuyAmount filledFraction limitPrice averagePrice surplus
    fees { token amount } appCode
}";

pub fn run(scale: Scale) {
    let (generators, long_parts, rounds) = scale.pick((100, 100_000, 301), (5, 50, 1));
    let scene = Scene::new();
    make_history(&scene.chain, generators / TWAPS_PER_OWNER);
    let long = scene.chain.create(account("whale"), Twap::new(long_parts, 600));
    let indexer = scene.launch().ready();
    scene.db.shows(&rows::generator(&long, "all_candidates_known"), &["t"]);

    let page = |fields: String| {
        format!(
            "{{ programmaticOrders(where: {{ chainId: 100 }}, orderBy: \"eventId\", orderDirection: \"desc\",
                                   limit: {generators}) {{ items {{ {fields} }} }} }}"
        )
    };
    let queries = [PLAIN.into(), format!("{PLAIN} {SUMMARY}")].map(page);
    assert_eq!(query_uncached(&indexer, &queries[1]).unwrap().matches("totalParts").count(), generators);

    // Alternate between the two queries, so that other load on the machine slows both alike.
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        for (query, times) in queries.iter().zip(&mut times) {
            let started = Instant::now();
            query_uncached(&indexer, query).unwrap();
            times.push(started.elapsed());
        }
    }
    let [without, with] = times.map(Times::of);
    println!("{:<22}{without}", format!("{generators} generators"));
    println!("{:<22}{with}", "with summaries");
    println!("{:<22}{:>10.2} times as long", "summaries take", with.median.div_duration_f64(without.median));
    indexer.stop();
}
