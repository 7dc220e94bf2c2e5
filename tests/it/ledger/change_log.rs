//! What the change log names.

use cow_indexer::devnet::{Twap, account};

use crate::harness::Stage;

#[test]
fn the_log_names_what_happens_after_the_first_head_and_nothing_of_history() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let old = chain.create(account("bob"), Twap::new(2, 600));
    chain.fill(&old.part(0));
    chain.remove(&old);
    let _indexer = stage.index();
    let mut expected = Vec::new();
    let mut logs = |kinds: &[&'static str]| {
        expected.extend(kinds);
        db.shows("select kind from event where kind::text not like 'obstacle%' order by sequence", &expected);
    };
    logs(&[]);

    let twap = chain.create(account("alice"), Twap::new(2, 600));
    logs(&["created"]);
    chain.post(&twap.part(0));
    logs(&["part_posted"]);
    chain.fill(&twap.part(0));
    logs(&["part_traded"]);
    chain.remove(&twap);
    logs(&["part_cancelled", "cancelled"]);
    chain.rewind(1);
    chain.mine(2);
    logs(&["retracted", "retracted"]);
}
