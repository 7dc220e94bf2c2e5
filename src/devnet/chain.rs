//! The methods by which a script controls one chain. They stand in for users, solvers, miners and providers.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use alloy::{
    primitives::{Address, B256, Bytes, U256, address, keccak256},
    sol_types::SolValue,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::{
    Network, RPC_KEY, Ticker,
    book::{Book, BookRequest, Entry},
    ledger::{Adapter, Ledger, PollAnswer, Slot},
    node::{Node, Provider},
    posts::Posts,
    program::{Generator, Order, Program, Start, plain_order},
};
use crate::domain::{chain::contracts::*, generator::merkle, order::Domain};

const SHED_FACTORY: Address = address!("221c28ec177cf7da6f837dfd0052ba8f265fb4ca");
const ADAPTER_FACTORY: Address = address!("decc46a4b09162f5369c5c80383aaa9159bcf192");
const COLLATERAL_SWAP: Address = address!("029d584e847373b6373b01dfad1a0c9bfb916382");

/// How a `MerkleRootSet` event lists its leaves.
#[derive(Clone, Copy, Debug)]
pub enum ProofLayout {
    /// One array of (proof, params).
    Tuples,
    /// An array of byte strings, each an encoded proof and params.
    ByteStrings,
}

/// All the state of one chain, which the script and the HTTP server share.
pub(super) struct World {
    pub ledger: Ledger,
    pub book: Book,
    pub posts: Posts,
    pub nodes: [Node; 2],
    pub before_range_read: Option<Box<dyn FnOnce() + Send>>,
    /// While this is true, transactions join the pending block and no block is mined.
    is_mining_paused: bool,
}

/// One chain, with its orderbook and its two RPC endpoints, 0 and 1.
///
/// Each transaction is mined at once in its own block, one second after the previous block. Use [`Self::in_one_block`]
/// to mine several together.
#[derive(Clone)]
pub struct Chain {
    pub(super) network: Network,
    pub(super) world: Arc<Mutex<World>>,
    pub(super) new_heads: watch::Sender<()>,
    address: SocketAddr,
    domain: Domain,
}

/// Methods that mine blocks and move the clock.
impl Chain {
    pub(super) fn new(network: Network, address: SocketAddr, genesis_time: u64) -> Self {
        let ledger = Ledger::new(network.id(), genesis_time as u32);
        let world = World {
            ledger,
            book: Book::default(),
            posts: Posts::default(),
            nodes: Default::default(),
            before_range_read: None,
            is_mining_paused: false,
        };
        let (world, new_heads) = (Arc::new(world.into()), watch::Sender::new(()));
        Self { network, world, new_heads, address, domain: Domain::of(network.id()) }
    }

    /// The newest block's number.
    pub fn head(&self) -> u64 {
        self.world.lock().ledger.head().number
    }

    /// The newest block's hash.
    pub fn head_hash(&self) -> B256 {
        self.world.lock().ledger.head().hash
    }

    /// The newest block's time.
    pub fn now(&self) -> u32 {
        self.world.lock().ledger.head().time
    }

    /// Mines empty blocks.
    pub fn mine(&self, blocks: u64) {
        (0..blocks).for_each(|_| self.mine_at(0));
    }

    /// Mines an empty block at `time`. If that is not after the head's time, the block comes one second after the head.
    pub fn mine_at(&self, time: u32) {
        self.seal(&mut self.world.lock(), time);
    }

    /// Makes an empty block with this number and time the head. The skipped blocks are empty too, and use no memory.
    pub fn skip_to(&self, number: u64, time: u32) {
        let ledger = &mut self.world.lock().ledger;
        let hash = ledger.unique();
        ledger.blocks.push(number, hash, time, Vec::new());
        self.new_heads.send_replace(());
    }

    /// Mines empty blocks in the background.
    pub fn mine_every(&self, pause: Duration) -> Ticker {
        let chain = self.clone();
        Ticker::start(pause, move || chain.mine(1))
    }

    /// Mines all the transactions that `script` sends in one block.
    pub fn in_one_block<T>(&self, script: impl FnOnce() -> T) -> T {
        self.world.lock().is_mining_paused = true;
        let output = script();
        self.world.lock().is_mining_paused = false;
        self.mine(1);
        output
    }

    /// Drops the newest blocks and undoes their transactions. Mining after that makes a reorg.
    pub fn rewind(&self, blocks: u64) {
        let ledger = &mut self.world.lock().ledger;
        ledger.rewind_to(ledger.head().number.saturating_sub(blocks));
    }

    /// Gives the next log this `logIndex`, regardless of its position in the block.
    pub fn set_next_log_index(&self, index: u64) {
        self.world.lock().ledger.next_log_index = Some(index);
    }

    fn seal(&self, world: &mut World, time: u32) {
        if !world.is_mining_paused {
            world.ledger.seal(time.max(world.ledger.next_time()));
            self.new_heads.send_replace(());
        }
    }

    pub(super) fn transact<T>(&self, transaction: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut world = self.world.lock();
        world.ledger.begin_transaction();
        let output = transaction(&mut world.ledger);
        self.seal(&mut world, 0);
        output
    }
}

/// Methods that send transactions.
impl Chain {
    /// Creates a generator, as ComposableCoW's `create` does.
    pub fn create(&self, owner: Address, program: impl Into<Program>) -> Generator {
        self.transact(|ledger| {
            let generator = Generator::new(self.domain, owner, program.into(), ledger.unique(), ledger.next_time());
            register(ledger, generator)
        })
    }

    /// Creates a generator with the same handler and input but another salt. Both generators yield the same orders.
    pub fn create_twin(&self, generator: &Generator) -> Generator {
        self.transact(|ledger| {
            let mut twin = generator.clone();
            twin.created_at = ledger.next_time();
            twin.params.salt = ledger.unique();
            twin.hash = twin.params.hash();
            register(ledger, twin)
        })
    }

    /// Creates the generator again with the same params, and so with the same hash.
    pub fn create_again(&self, generator: &Generator) -> Generator {
        self.transact(|ledger| {
            let mut again = generator.clone();
            again.created_at = ledger.next_time();
            register(ledger, again)
        })
    }

    /// Creates the generator again without emitting a log, as `create` does with `dispatch = false`. If it is a TWAP
    /// that reads its start time from the cabinet, `start` sets that time.
    pub fn create_silently(&self, generator: &Generator, start: Start) -> Generator {
        self.transact(|ledger| {
            let mut again = generator.clone();
            again.created_at = ledger.next_time();
            if let Program::Twap(twap) = &mut again.program {
                twap.start = start;
            }
            authorise(ledger, &again);
            again
        })
    }

    /// Removes the generator and clears its cabinet. Like the real contract, this emits no log.
    pub fn remove(&self, generator: &Generator) {
        self.transact(|ledger| {
            ledger.store(Slot::SingleOrder(generator.owner, generator.hash), B256::ZERO);
            ledger.store(Slot::Cabinet(generator.owner, generator.hash), B256::ZERO);
        });
    }

    /// Authorises two generators with one Merkle root, and publishes both leaves in the log.
    pub fn set_root(&self, owner: Address, programs: [Program; 2], layout: ProofLayout) -> [Generator; 2] {
        let ledger = || parking_lot::MutexGuard::map(self.world.lock(), |world| &mut world.ledger);
        let time = ledger().next_time();
        let generators = programs.map(|program| Generator::new(self.domain, owner, program, ledger().unique(), time));
        self.set_root_of(&generators, Some(layout));
        generators
    }

    /// Sets the owner's Merkle root to that of two existing generators. If `layout` is `None`, the log does not publish
    /// the leaves.
    pub fn set_root_of(&self, generators: &[Generator; 2], layout: Option<ProofLayout>) {
        self.transact(|ledger| {
            let (owner, time) = (generators[0].owner, ledger.next_time());
            let hashes = generators.each_ref().map(|generator| keccak256(generator.hash));
            let leaves = [0, 1].map(|i| Leaf { proof: vec![hashes[1 - i]], params: generators[i].params.clone() });
            let data = match layout {
                None => Vec::new(),
                Some(ProofLayout::Tuples) => leaves.to_vec().abi_encode(),
                Some(ProofLayout::ByteStrings) => {
                    leaves.map(|leaf| Bytes::from((leaf.proof, leaf.params).abi_encode_params())).to_vec().abi_encode()
                }
            };
            let root = merkle::parent(hashes[0], hashes[1]);
            ledger.store(Slot::Root(owner), root);
            ledger.store(Slot::Cabinet(owner, B256::ZERO), U256::from(time).into());
            let proof = Proof { location: U256::from(layout.is_some()), data: data.into() };
            ledger.emit(COMPOSABLE_COW, &MerkleRootSet { owner, root, proof });
        });
    }

    /// Sets the result of polling the generator, from the next block on. By default a TWAP returns its open part, and
    /// other types revert with `PollTryNextBlock`.
    pub fn answer_polls(&self, generator: &Generator, answer: PollAnswer) {
        self.transact(|ledger| ledger.answers.set((generator.owner, generator.hash), ledger.next_number(), answer));
    }

    /// Builds the user's CoWShed, and returns its address.
    pub fn build_shed(&self, user: Address) -> Address {
        self.build_shed_by(SHED_FACTORY, user)
    }

    /// Like [`Self::build_shed`], but through the given factory.
    pub fn build_shed_by(&self, factory: Address, user: Address) -> Address {
        let shed = factory.create2(user.into_word(), B256::ZERO);
        self.transact(|ledger| ledger.emit(factory, &COWShedBuilt { user, shed }));
        shed
    }

    /// Fills the whole order at a price 20% better than its limit. The order is posted first if it is not listed yet.
    pub fn fill(&self, order: &Order) {
        self.fill_partly(order, 100);
    }

    /// Like [`Self::fill`], but for only `percent` of the order.
    pub fn fill_partly(&self, order: &Order, percent: u8) {
        self.post(order);
        self.transact(|ledger| trade(ledger, order, percent));
    }

    /// Like [`Self::fill`], but with exactly these amounts.
    pub fn fill_for(&self, order: &Order, sold: u128, bought: u128) {
        self.post(order);
        self.transact(|ledger| settle(ledger, order, U256::from(sold), U256::from(bought)));
    }

    /// Cancels an order on the settlement contract.
    pub fn invalidate(&self, order: &Order) {
        self.transact(|ledger| {
            ledger.settle(order.uid, |settled| settled.invalidated = true);
            ledger.emit(SETTLEMENT, &OrderInvalidated { owner: order.owner, orderUid: order.uid.0.into() });
        });
    }

    /// Posts and fills a collateral swap for the user. The order's owner is a new Aave adapter.
    pub fn flash_loan(&self, user: Address) -> Order {
        self.flash_loan_with(user, |_| {})
    }

    /// Like [`Self::flash_loan`], but `change` can set the order's terms first.
    pub(super) fn flash_loan_with(&self, user: Address, change: impl FnOnce(&mut OrderData)) -> Order {
        let salt = self.world.lock().ledger.unique();
        let mut data = OrderData { receiver: user, ..plain_order(salt, self.now() + 600) };
        change(&mut data);
        let order = Order::new(self.domain, Address::from_word(salt), data, self.now(), None);
        self.post(&order);
        self.transact(|ledger| {
            let adapter = Adapter { factory: ADAPTER_FACTORY, implementation: COLLATERAL_SWAP, owner: user };
            ledger.adapters.set(order.owner, ledger.next_number(), adapter);
            trade(ledger, &order, 100);
            ledger.emit(SETTLEMENT, &Settlement { solver: FLASH_LOAN_ROUTER });
        });
        order
    }
}

/// Methods that control the orderbook and the RPC endpoints.
impl Chain {
    /// Lists the order in the orderbook. This happens off chain, so no block is mined and no reorg undoes it.
    pub fn post(&self, order: &Order) {
        self.amend(order, |_| {});
    }

    /// Posts the order with a quote. An order that already has a quote keeps the old one.
    pub fn post_quoted(&self, order: &Order, quote: super::Quote) {
        self.amend(order, |entry| entry.quote = entry.quote.or(Some(quote)));
    }

    /// Changes what the orderbook reports about the order. The order is posted first if it is not listed yet.
    pub fn amend(&self, order: &Order, change: impl FnOnce(&mut Entry)) {
        let World { ledger, book, .. } = &mut *self.world.lock();
        change(book.entry(order, ledger.head().time));
    }

    /// Sets the app data document for a hash. With `None`, requests for it get a 404. By default every hash has the
    /// document `{}`.
    pub fn set_app_data(&self, hash: B256, document: Option<Value>) {
        self.world.lock().book.documents.insert(hash, document);
    }

    /// While `down` is true, the orderbook responds to every request with a 503.
    pub fn set_orderbook_down(&self, down: bool) {
        self.world.lock().book.down = down;
    }

    /// Returns the requests to read orders that the orderbook has received since the last call, oldest first.
    pub fn take_orderbook_requests(&self) -> Vec<BookRequest> {
        self.world.lock().book.requests.drain(..).collect()
    }

    /// Replaces an endpoint's limits and faults.
    pub fn set_provider(&self, endpoint: usize, provider: Provider) {
        self.world.lock().nodes[endpoint].provider = provider;
    }

    /// Passes each later call to the endpoint, and its response, to `tamper`, which may change the response.
    pub fn tamper_with_rpc(&self, endpoint: usize, tamper: impl Fn(&Value, &mut Value) + Send + 'static) {
        self.world.lock().nodes[endpoint].tamper = Some(Box::new(tamper));
    }

    /// Passes the orders in each later response of the orderbook to `tamper`, which may change them.
    pub fn tamper_with_orderbook(&self, tamper: impl Fn(&mut Vec<Value>) + Send + 'static) {
        self.world.lock().book.tamper = Some(Box::new(tamper));
    }

    /// Runs `script` once, just before the next `eth_getLogs` for a block range is served. A test can use this to
    /// change the chain between two of the indexer's requests.
    pub fn before_range_read(&self, script: impl FnOnce() + Send + 'static) {
        self.world.lock().before_range_read = Some(Box::new(script));
    }

    /// The number of JSON-RPC calls that the endpoint has served. Each call in a batch counts.
    pub fn rpc_calls(&self, endpoint: usize) -> u64 {
        self.world.lock().nodes[endpoint].calls_answered
    }

    /// An endpoint's URL.
    pub fn rpc_url(&self, endpoint: usize) -> String {
        format!("http://{}/rpc/{}/{endpoint}/{RPC_KEY}", self.address, self.network.name())
    }

    /// The URL of the WebSocket that announces new heads.
    pub fn socket_url(&self) -> String {
        format!("ws://{}/heads/{}/{RPC_KEY}", self.address, self.network.name())
    }
}

fn register(ledger: &mut Ledger, generator: Generator) -> Generator {
    authorise(ledger, &generator);
    ledger.emit(COMPOSABLE_COW, &ConditionalOrderCreated { owner: generator.owner, params: generator.params.clone() });
    generator
}

fn authorise(ledger: &mut Ledger, generator: &Generator) {
    let Generator { owner, hash, .. } = *generator;
    ledger.store(Slot::SingleOrder(owner, hash), B256::with_last_byte(1));
    if let Some(time) = generator.cabinet() {
        ledger.store(Slot::Cabinet(owner, hash), U256::from(time).into());
    }
    if let Program::Twap(_) = generator.program {
        ledger.answers.set((owner, hash), ledger.next_number(), PollAnswer::OpenPart(generator.clone().into()));
    }
}

fn trade(ledger: &mut Ledger, order: &Order, percent: u8) {
    let share = |amount: U256| amount * U256::from(percent) / U256::from(100);
    let (sold, bought) = (share(order.data.sellAmount), share(order.data.buyAmount * U256::from(6) / U256::from(5)));
    settle(ledger, order, sold, bought);
}

fn settle(ledger: &mut Ledger, order: &Order, sold: U256, bought: U256) {
    ledger.settle(order.uid, |settled| (settled.sold, settled.bought) = (settled.sold + sold, settled.bought + bought));
    ledger.change_balance(order.owner, |balance| balance.saturating_sub(sold));
    let event = Trade {
        owner: order.owner,
        sellToken: order.data.sellToken,
        buyToken: order.data.buyToken,
        sellAmount: sold,
        buyAmount: bought,
        feeAmount: U256::ZERO,
        orderUid: order.uid.0.into(),
    };
    ledger.emit(SETTLEMENT, &event);
}
