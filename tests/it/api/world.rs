//! Two indexed chains with an order of every kind, for the tests that only read.

use std::sync::{Arc, Weak};

use alloy::primitives::Address;
use cow_indexer::devnet::{Generator, Network, Order, Program, Twap, account};
use parking_lot::Mutex;

use crate::harness::{Indexer, Stage};

pub struct World {
    pub api: Indexer,
    pub stage: Stage,
    /// Alice's, on Gnosis. Its parts are filled, not filled, never posted, open, and two still to come.
    pub twap: Generator,
    /// Alice's on Gnosis, where it has a removed TWAP. On mainnet the same address is a stranger, with a filled part.
    pub shed: Address,
    /// Bob's, valid until the last second of 32 bits, and 40% filled.
    pub stop_loss: Order,
    /// Alice's.
    pub flash_loan: Order,
}

pub fn hex(name: &str) -> String {
    format!("{:#x}", account(name))
}

impl World {
    /// Tests that overlap share one. The last to finish stops it.
    pub fn shared() -> Arc<Self> {
        static CURRENT: Mutex<Weak<World>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock();
        let world = current.upgrade().unwrap_or_else(|| Arc::new(Self::build()));
        *current = Arc::downgrade(&world);
        world
    }

    fn build() -> Self {
        let stage = Stage::starting_ago(1_000);
        stage.configure(&[Network::Mainnet, Network::Gnosis], "");
        let (gnosis, mainnet, alice, bob) = (&stage.gnosis, &stage.mainnet, account("alice"), account("bob"));

        let twap = gnosis.create(alice, Twap::new(6, 100));
        gnosis.fill(&twap.part(0));
        let shed = gnosis.build_shed(alice);
        gnosis.remove(&gnosis.create(shed, Twap::new(2, 10_000)));
        let stop_loss = gnosis.create(bob, Program::StopLoss(u32::MAX)).part(0);
        gnosis.post(&stop_loss);
        gnosis.create(bob, Twap::new(1, 100));
        let flash_loan = gnosis.flash_loan(alice);
        for part in [twap.part(1), twap.part(3)] {
            gnosis.mine_at(part.opens_at);
            gnosis.post(&part);
        }
        for (owner, part_amount) in [(alice, 270), (shed, 1_250)] {
            mainnet.fill(&mainnet.create(owner, Twap { part_amount, ..Twap::new(2, 10_000) }).part(0));
        }

        gnosis.register_schedule(&twap, bob);

        let api = stage.index();
        // A reorg leaves deletions.
        gnosis.create(account("carol"), Twap::new(1, 100));
        stage.db.reaches(gnosis);
        gnosis.rewind(1);
        gnosis.mine(1);
        // History writes no events.
        gnosis.fill_partly(&stop_loss, 40);
        stage.db.reaches(gnosis);
        stage.db.shows("select count(*) from trade", &["4"]);
        stage.db.shows(
            "select status, count(*), count(executed_fee) from part_order group by 1 order by 1",
            &["cancelled 2 0", "expired 2 1", "fulfilled 3 3", "open 2 2", "unconfirmed 4 0"],
        );
        stage.db.shows("select count(enriched_at) from flash_loan_order", &["1"]);
        stage.db.shows("select count(*) > 0 from obstacle", &["t"]);
        stage.db.shows("select count(failed_reads) from token", &["0"]);
        stage.db.shows("select count(*) > 0 from event where chain_id = 100", &["t"]);
        // These chains are too far behind the wall's clock for the backup poster to act.
        stage.db.rows(
            "insert into posting select chain_id, order_uid, 1, conditional_order_generator_id, resolved_owner,
                    resolved_owner, window_start, 2, 'posted', 201
             from discrete_order where chain_id = 1 and status = 'fulfilled' order by order_uid limit 1",
        );
        Self { api, stage, twap, shed, stop_loss, flash_loan }
    }

    /// The `eventId` of [`Self::twap`].
    pub fn twap_id(&self) -> String {
        let query = format!("select event_id from conditional_order_generator where hash = '{}'", self.twap.hash);
        self.stage.db.rows(&query).remove(0)
    }

    /// Another process on the same database, for a test that must have one to itself.
    pub fn serve(&self) -> Indexer {
        self.stage.launch().args(&["serve"]).start()
    }
}
