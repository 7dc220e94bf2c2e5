//! Logs that are too large to be fetched or committed at once.

use alloy::primitives::Address;
use cow_indexer::devnet::{Program, account};

use super::GENERATORS;
use crate::harness::Stage;

const INPUT_BYTES: usize = 200_000;
const LARGEST_COMMIT: &str = "select max(count) from (select count(*) from inserted group by transaction) commits";

fn create_large(stage: &Stage, name: &str, blocks: usize, each: usize) {
    let program = Program::Raw(Address::repeat_byte(7), vec![1; INPUT_BYTES].into());
    for block in 0..blocks {
        let create = |index| _ = stage.gnosis.create(account(&format!("{name} {block} {index}")), program.clone());
        stage.gnosis.in_one_block(|| (0..each).for_each(create));
    }
}

#[test]
fn large_creations_are_all_indexed_a_few_megabytes_at_a_time() {
    let stage = Stage::new();
    let indexer = stage.index();
    stage.db.rows(
        "create table inserted (transaction bigint default txid_current());
         create function note() returns trigger language plpgsql as $$ begin insert into inserted default values; return null; end $$;
         create trigger note after insert on conditional_order_generator for each row execute function note()",
    );
    create_large(&stage, "at the tip", 1, 18);
    stage.db.shows(GENERATORS, &["18"]);
    indexer.stop();

    create_large(&stage, "in history", 6, 4);
    stage.gnosis.mine(300);
    let _indexer = stage.index();

    assert_eq!(stage.db.number(GENERATORS), 42);
    let bytes = stage.db.number(LARGEST_COMMIT) as usize * INPUT_BYTES;
    assert!(bytes < 3_500_000, "one commit held {bytes} bytes of input");
}
