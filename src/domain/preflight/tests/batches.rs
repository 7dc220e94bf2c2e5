//! Calldata, and what the calls around a creation change.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{super::calldata::CalldataError, *};
use crate::domain::{
    chain::contracts::{createCall, createWithContextCall},
    obstacles::diagnosis::FALLBACK_HANDLER_READ,
};

const EXTENSIBLE: Address = Address::repeat_byte(0xe0);
const ORDINARY: Address = Address::repeat_byte(0x0d);

fn packed(target: Address, call: impl SolCall) -> Vec<u8> {
    let data = call.abi_encode();
    [&[0], target.as_slice(), &[0; 32], &U256::from(data.len()).to_be_bytes::<32>(), &data].concat()
}

fn set_handler(handler: Address) -> Vec<u8> {
    packed(OWNER, setFallbackHandlerCall { handler })
}

fn set_verifier() -> Vec<u8> {
    packed(OWNER, setDomainVerifierCall { domain: Domain::of(CHAIN).0, verifier: COMPOSABLE_COW })
}

fn approve(amount: u64) -> Vec<u8> {
    packed(SELL, approveCall { spender: VAULT_RELAYER, amount: U256::from(amount) })
}

fn create_with(factory: Address, dispatch: bool) -> Vec<u8> {
    packed(COMPOSABLE_COW, createWithContextCall { params: TWAP.params(), factory, data: Bytes::new(), dispatch })
}

fn create() -> Vec<u8> {
    create_with(TIMESTAMP_FACTORY, true)
}

fn unknown() -> Vec<u8> {
    packed(BUY, symbolCall {})
}

fn batch(calls: &[Vec<u8>]) -> Vec<u8> {
    multiSendCall { transactions: calls.concat().into() }.abi_encode()
}

fn read(calldata: &[u8]) -> Result<Creation, CalldataError> {
    Creation::of_calldata(calldata, OWNER, Domain::of(CHAIN))
}

fn check(chain: &Chain, calls: &[Vec<u8>]) -> String {
    outline(&chain.check(&planned("TWAP", read(&batch(calls)).unwrap())))
}

fn verifier() -> domainVerifiersCall {
    domainVerifiersCall { safe: OWNER, domain: Domain::of(CHAIN).0 }
}

/// The owner is a Safe with this fallback handler, which has set no verifier and approved nothing.
fn new_safe(handler: Address) -> Chain {
    let answer =
        |handler| if handler == EXTENSIBLE { returned(Address::ZERO) } else { CallOutcome::Reverted(Bytes::new()) };
    Chain::default()
        .allowance(0)
        .with(OWNER, FALLBACK_HANDLER_READ, returned(Bytes::from(handler.into_word())))
        .with(OWNER, verifier(), answer(handler))
        .with(ORDINARY, verifier(), answer(ORDINARY))
        .with(EXTENSIBLE, verifier(), answer(EXTENSIBLE))
}

#[test]
fn a_correct_batch_is_ready_and_each_call_that_it_lacks_is_named() {
    let safe = new_safe(ORDINARY);
    assert_eq!(check(&safe, &[set_handler(EXTENSIBLE), set_verifier(), approve(5_000), create()]), "ready");
    assert_eq!(check(&safe, &[create(), approve(0), set_handler(EXTENSIBLE), approve(5_000), set_verifier()]), "ready");
    assert_eq!(check(&safe, &[set_verifier(), approve(5_000), create()]), "needs_setup fallback_handler");
    assert_eq!(check(&safe, &[set_handler(EXTENSIBLE), approve(5_000), create()]), "needs_setup domain_verifier");
    assert_eq!(check(&safe, &[set_handler(EXTENSIBLE), set_verifier(), create()]), "needs_setup allowance");
    assert_eq!(
        check(&safe, &[set_handler(EXTENSIBLE), set_verifier(), approve(1_000), create()]),
        "needs_setup underfunded"
    );
}

#[test]
fn a_verifier_counts_only_in_the_handler_that_stores_it_and_for_this_chain() {
    let too_early = [set_verifier(), set_handler(EXTENSIBLE), approve(5_000), create()];
    assert_eq!(check(&new_safe(ORDINARY), &too_early), "needs_setup domain_verifier");
    assert_eq!(check(&new_safe(EXTENSIBLE), &too_early), "ready");

    let kept_from_before = new_safe(ORDINARY).with(EXTENSIBLE, verifier(), returned(COMPOSABLE_COW));
    assert_eq!(check(&kept_from_before, &[set_handler(EXTENSIBLE), approve(5_000), create()]), "ready");

    let mainnets = packed(OWNER, setDomainVerifierCall { domain: Domain::of(ChainId(1)).0, verifier: COMPOSABLE_COW });
    assert_eq!(check(&new_safe(EXTENSIBLE), &[mainnets, approve(5_000), create()]), "needs_setup domain_verifier");
}

#[test]
fn a_batch_can_break_an_account_that_was_ready() {
    let safe = new_safe(EXTENSIBLE).allowance(5_000).with(OWNER, verifier(), returned(COMPOSABLE_COW));
    assert_eq!(check(&safe, &[create()]), "ready");
    assert_eq!(check(&safe, &[approve(0), create()]), "needs_setup allowance");
    assert_eq!(check(&safe, &[set_handler(ORDINARY), create()]), "needs_setup fallback_handler");
    let guard = packed(COMPOSABLE_COW, setSwapGuardCall { guard: BUY });
    assert_eq!(check(&safe, &[guard, create()]), "needs_setup swap_guard");
    let remove = packed(COMPOSABLE_COW, removeCall { hash: TWAP.params().hash() });
    assert_eq!(check(&safe, &[create(), remove.clone()]), "will_not_trade invalid");
    assert_eq!(check(&safe, &[remove, create()]), "ready");
}

#[test]
fn a_safes_setup_does_nothing_for_an_account_without_code() {
    let case = planned("TWAP", read(&batch(&[set_handler(EXTENSIBLE), set_verifier(), create()])).unwrap());
    let chain = new_safe(ORDINARY);
    let report = examine(&case, |call| Some(if call.target == OWNER { silence() } else { chain.answer(call) }));
    assert_eq!(outline(&report), "needs_setup allowance signature");
}

#[test]
fn a_call_that_we_do_not_understand_may_supply_whatever_is_lacking() {
    let safe = new_safe(ORDINARY).balance(OWNER, 0);
    assert_eq!(check(&safe, &[unknown(), create()]), "unknown ?batch ?funds ?account");
    assert_eq!(check(&safe, &[approve(1), unknown(), create()]), "unknown ?batch ?funds ?account");
    assert_eq!(check(&safe, &[unknown(), approve(1), create()]), "needs_setup allowance ?batch ?funds ?account");
    // It may as well take away what is there.
    assert_eq!(check(&Chain::default(), &[unknown(), create()]), "unknown ?batch ?funds");

    let mut delegated = approve(5_000);
    delegated[0] = 1;
    assert_eq!(
        read(&batch(&[create(), delegated])).unwrap().batch.unknown_call,
        Some(UnknownCall { number: 2, target: SELL })
    );
}

#[test]
fn the_way_of_its_creation_decides_the_start_and_who_hears_of_it() {
    let chain = Chain::default();
    let without_context = packed(COMPOSABLE_COW, createCall { params: TWAP.params(), dispatch: true });
    let report = chain.check(&planned("TWAP", read(&batch(&[without_context])).unwrap()));
    assert_eq!(report.findings[0].particulars.detail.as_deref(), Some("the order has no start time"));

    assert_eq!(check(&chain, &[create_with(TIMESTAMP_FACTORY, false)]), "unknown ?posting");
    assert_eq!(check(&chain, &[create(), create()]), "unknown ?batch");
    assert_eq!(check(&chain, &[create_with(BUY, true)]), "unknown ?start");
    let chain = chain.with(BUY, getValueCall { data: Bytes::new() }, returned(NOW + 99));
    let report = chain.check(&planned("TWAP", read(&batch(&[create_with(BUY, true)])).unwrap()));
    assert_eq!((&*outline(&report), report.terms.starts_at), ("ready", Some(Timestamp(NOW + 99))));
}

#[test]
fn a_safes_transaction_is_read_like_the_batch_in_it() {
    let inner = batch(&[approve(5_000), create()]);
    let wrapped = |operation| {
        let (zero, nobody, data) = (U256::ZERO, Address::ZERO, Bytes::from(inner.clone()));
        execTransactionCall::new((BUY, zero, data, operation, zero, zero, zero, nobody, nobody, Bytes::new()))
            .abi_encode()
    };
    // Wallets add bytes of their own after the arguments.
    assert_eq!(read(&[wrapped(1), vec![0x5a, 0xfe]].concat()).unwrap(), read(&inner).unwrap());
    assert_eq!(read(&wrapped(0)), Err(CalldataError::NoCreation));
}

#[test]
fn calldata_that_cannot_be_read_is_refused_with_its_cause() {
    assert_eq!(read(&symbolCall {}.abi_encode()), Err(CalldataError::UnknownFunction));
    assert_eq!(read(&batch(&[create()])[..100]), Err(CalldataError::Malformed));
    assert_eq!(read(&batch(&[create(), approve(1)[..90].to_vec()])), Err(CalldataError::CutShort(2)));
    assert_eq!(read(&batch(&vec![create(); 101])), Err(CalldataError::TooManyCalls));
    assert_eq!(read(&batch(&[approve(1)])), Err(CalldataError::NoCreation));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damaged_calldata_is_never_ready_without_answers(damage in vec((any::<usize>(), any::<u8>()), 1..6)) {
        let mut calldata = batch(&[set_handler(EXTENSIBLE), set_verifier(), approve(5_000), create()]);
        let length = calldata.len();
        damage.into_iter().for_each(|(place, byte)| calldata[place % length] = byte);
        if let Ok(creation) = read(&calldata) {
            let case = planned("TWAP", creation);
            prop_assert_ne!(examine(&case, |_| None).verdict(), Verdict::Ready);
            let report = Chain::default().check(&case);
            prop_assert!(report.funded_parts <= report.remaining_parts && report.remaining_parts <= report.total_parts);
        }
    }
}
