//! Lends the API the clients of the chains that this process leads, so that its requests queue behind theirs.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::{domain::ids::ChainId, orderbook::Orderbook, rpc::Rpc};

type Lent = (Weak<Rpc>, Weak<Orderbook>);

/// The clients of each chain. An entry is gone once its chain's actors have stopped.
#[derive(Clone, Default)]
pub struct LeaderClients(Arc<Mutex<BTreeMap<ChainId, Lent>>>);

impl LeaderClients {
    pub(super) fn lend(&self, chain: ChainId, rpc: &Arc<Rpc>, orderbook: &Arc<Orderbook>) {
        self.0.lock().insert(chain, (Arc::downgrade(rpc), Arc::downgrade(orderbook)));
    }

    pub fn of(&self, chain: ChainId) -> Option<(Arc<Rpc>, Arc<Orderbook>)> {
        self.0.lock().get(&chain).and_then(|(rpc, orderbook)| rpc.upgrade().zip(orderbook.upgrade()))
    }
}
