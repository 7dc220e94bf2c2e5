//! Whatever bytes a stranger puts on chain, reading them ends in a value that the rest of the indexer can use.

use std::sync::LazyLock;

use alloy::primitives::{Address, B256, Bytes, U256, keccak256};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use super::{
    chain::{
        call::CallOutcome,
        contracts::{MerkleRootSet, Proof},
        events::Log,
    },
    decode,
    generator::{
        input::DecodedInput,
        merkle,
        order_types::{Handlers, Input, OrderType},
        poll::{NextPoll, Polled, Verdict},
    },
    ids::{BlockNumber, ChainId, Timestamp},
    orderbook::signature::signed_params,
    vectors::{Case, RULES, cases, list, log, read, vectors},
};

static CASES: LazyLock<Vec<Case>> = LazyLock::new(cases);

/// Words at the edges of offsets, lengths and integer types.
fn edge_word() -> impl Strategy<Value = U256> {
    let around_a_power = (select(&[0, 5, 8, 31, 32, 53, 63, 64, 160, 255][..]), 0..3u8)
        .prop_map(|(bits, step)| (U256::ONE << bits) + U256::from(step) - U256::ONE);
    prop_oneof![around_a_power, (0..40u32).prop_map(|words| U256::from(32 * words)), Just(U256::MAX)]
}

/// `valid` with a few words replaced, a byte changed or its end cut off, or else plain noise.
fn damaged(valid: Bytes) -> impl Strategy<Value = Bytes> {
    let edits = (vec((any::<Index>(), edge_word()), 0..3), vec(any::<(Index, u8)>(), 0..2), any::<Index>(), 0..8u8);
    let edited = edits.prop_map(move |(words, bytes, cut, dice)| {
        let mut data = valid.to_vec();
        let (selector, word_count) = (data.len() % 32, data.len() / 32);
        for (place, word) in words.into_iter().filter(|_| word_count > 0) {
            data[selector + 32 * place.index(word_count)..][..32].copy_from_slice(&word.to_be_bytes::<32>());
        }
        for (place, byte) in bytes.into_iter().filter(|_| !valid.is_empty()) {
            *place.get_mut(&mut data) = byte;
        }
        if dice == 0 {
            data.truncate(cut.index(data.len() + 1));
        }
        data
    });
    prop_oneof![5 => edited, 1 => vec(any::<u8>(), 0..400)].prop_map(Bytes::from)
}

fn recorded_in_polls(fields: &[&str]) -> Vec<Bytes> {
    let polls = CASES.iter().flat_map(Case::polls);
    polls.flat_map(|poll| fields.iter().filter_map(|field| poll.get(field))).map(read).collect()
}

fn static_inputs() -> Vec<Bytes> {
    CASES.iter().map(|case| case.creation.static_input.clone()).collect()
}

fn recorded_logs() -> Vec<Log> {
    let mut logs = Vec::new();
    for (file, event) in [("handlers", "/created"), ("merkle", "/rootSet"), ("cowshed", "")] {
        let events: Vec<_> = vectors(file).iter().map(|vector| vector.pointer(event).unwrap().clone()).collect();
        logs.extend(events.iter().map(|event| log(&event["log"], &event["blockTimestamp"])));
    }
    for step in vectors("settlement").iter().flat_map(|vector| list(&vector["steps"])) {
        logs.extend(list(&step["logs"]).iter().map(|entry| log(entry, &step["timestamp"])));
    }
    logs
}

fn damaged_log() -> impl Strategy<Value = Log> {
    select(recorded_logs()).prop_flat_map(|log| {
        (damaged(log.data.clone()), prop_oneof![5 => Just(log.topics.len()), 1 => 0..5usize]).prop_map(
            move |(data, topic_count)| {
                let mut topics = log.topics.clone();
                topics.resize(topic_count, B256::repeat_byte(0xff));
                Log { data, topics, ..log.clone() }
            },
        )
    })
}

fn damaged_tree() -> impl Strategy<Value = (B256, Bytes)> {
    let trees: Vec<MerkleRootSet> = recorded_logs().iter().filter_map(Log::decode).collect();
    select(trees).prop_flat_map(|tree| (Just(tree.root), damaged(tree.proof.data)))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_input_gives_every_order_type_one_way_to_find_its_orders(
        input in select(static_inputs()).prop_flat_map(damaged),
        cabinet in edge_word(),
        constants in vec(edge_word().prop_map(B256::from), 0..3),
    ) {
        let input = Input { static_input: &input, owner: Address::repeat_byte(7), cabinet, constants: &constants };
        for order_type in OrderType::definitions() {
            let plan = DecodedInput::new(*order_type, &input, None, RULES);
            let ways = [plan.polled, plan.schedule.is_some(), plan.decoding.invalid_reason.is_some()];
            prop_assert_eq!(ways.iter().filter(|way| **way).count(), 1);
            prop_assert!(plan.total_parts <= RULES.max_precomputed_parts);
            if let Some(schedule) = plan.schedule {
                for (order, opens) in [0, plan.total_parts - 1].map(|index| schedule.part(index)) {
                    let valid_to = Timestamp(order.validTo.into());
                    prop_assert!(opens <= Some(valid_to) && valid_to <= plan.alive_until);
                }
            }
        }
    }

    #[test]
    fn any_answer_to_a_poll_gives_a_next_look_that_postgres_can_store(
        data in select(recorded_in_polls(&["returnData", "revertData"])).prop_flat_map(damaged),
        tries_before in prop_oneof![0..300u32, Just(u32::MAX)],
    ) {
        let block = BlockNumber(1_000);
        let poll = Polled { block, tries_before, limit: None, answer_bytes: data.len(), trust_block_hints: true };
        for outcome in [CallOutcome::Returned(data.clone()), CallOutcome::Reverted(data)] {
            let verdict = Verdict::of(&outcome);
            let next = NextPoll::after(&verdict, &poll);
            prop_assert!(next.next_check_block > block && i64::try_from(next.next_check_block.0).is_ok());
            prop_assert!(i64::try_from(next.next_check_timestamp.unwrap_or_default().0).is_ok());
            prop_assert!(i32::try_from(next.consecutive_try_next_block).is_ok());
            prop_assert!(!matches!(verdict, Verdict::Never(reason) if reason.contains(char::is_control)));
        }
    }

    #[test]
    fn a_signature_names_only_params_that_it_holds(
        signature in select(recorded_in_polls(&["signature"])).prop_flat_map(damaged),
    ) {
        if let Some(params) = signed_params(&signature) {
            prop_assert!(signature.windows(32).any(|word| word == params.salt));
            prop_assert!(params.staticInput.len() < signature.len());
        }
    }

    #[test]
    fn only_leaves_that_prove_their_root_are_published((root, data) in damaged_tree()) {
        for (_, leaf) in merkle::published(root, &Proof { location: U256::ONE, data }).leaves {
            prop_assert_eq!(leaf.proof.into_iter().fold(keccak256(leaf.params.hash()), merkle::parent), root);
        }
    }

    #[test]
    fn no_log_panics_a_decoder_or_counts_as_two_events(log in damaged_log()) {
        let logs = [log];
        let mut facts = decode::generators(ChainId(1), &Handlers::new(), &logs);
        facts.append(decode::sheds(&logs));
        facts.append(decode::trades(&logs));
        let single_orders = facts.creations.iter().filter(|creation| creation.merkle_root.is_none()).count();
        let others = facts.roots.len() + facts.mappings.len() + facts.trades.len() + facts.invalidations.len();
        prop_assert!(single_orders + others <= 1);
    }
}
