//! Past trades of more owners than one request can name.

use alloy::primitives::Address;
use cow_indexer::devnet::{Program, Start, Twap, account};

use crate::harness::Stage;

#[test]
fn a_trade_of_an_order_that_seemed_to_have_ended_is_found_among_many_owners() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.mine_at(chain.now() + 10_000);
    let crowd = |index: u32| _ = chain.create(account(&index.to_string()), Program::Raw(Address::ZERO, [].into()));
    chain.in_one_block(|| (0..1_000).for_each(crowd));
    chain.mine(300);
    let restarted = chain.create_silently(&twap, Start::AtCreation);
    chain.fill(&restarted.part(0));
    chain.remove(&twap);
    chain.mine(300);

    let _indexer = stage.launch().env("ETH_GET_LOGS_BLOCK_RANGE_100", "100").start();

    stage.db.shows("select order_uid from trade", &[&restarted.part(0).uid()]);
    stage.db.shows("select blocks::text from partial_trade_scan", &["{}"]);
}
