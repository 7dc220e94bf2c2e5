//! Tokens' symbols and decimals: the native coin's, and those that change.

use alloy::{
    primitives::{Address, B256, Bytes, U256, keccak256},
    sol_types::SolValue,
};
use cow_indexer::devnet::{Program, Reply, TWAP_HANDLER, account};

use crate::harness::Stage;

#[test]
fn the_native_coin_has_a_name_and_a_token_that_changes_is_read_again() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let (proxy, coin) = (Address::repeat_byte(1), Address::repeat_byte(0xee));
    let answer = |call: &str, reply| chain.answer_call(proxy, Bytes::copy_from_slice(&keccak256(call)[..4]), reply);
    answer("symbol()", Reply::Return("OLD".abi_encode().into()));
    answer("decimals()", Reply::Return(U256::from(18).abi_encode().into()));
    let input = (proxy, coin, Address::ZERO, 10, 5, chain.now(), 2, 100_000, 0, B256::ZERO).abi_encode();
    chain.create(account("alice"), Program::Raw(TWAP_HANDLER, input.into()));
    let indexer = stage.index();
    let tokens = "select symbol, decimals from token order by address";
    db.shows(tokens, &["OLD 18", "xDAI 18"]);
    indexer.stop();

    answer("symbol()", Reply::Revert(Bytes::new()));
    answer("decimals()", Reply::Return(U256::from(6).abi_encode().into()));
    let _indexer = stage.index();
    chain.mine(1);
    db.shows(tokens, &["OLD 6", "xDAI 18"]);
}
