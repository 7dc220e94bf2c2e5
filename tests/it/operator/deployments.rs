//! Contracts that newer ones have replaced.

use alloy::{
    primitives::{Address, B256, address},
    sol_types::SolValue,
};
use cow_indexer::devnet::{Network::Gnosis, Program, account};

use crate::harness::{Stage, rows::generator};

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
