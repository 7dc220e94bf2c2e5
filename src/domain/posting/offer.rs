//! The calls that get an order and its signature from the contracts, and what their answers allow.

use alloy::primitives::{Address, B256, Bytes};

use crate::domain::{
    chain::{
        call::CallOutcome,
        contracts::{OrderData, Params, getTradeableOrderWithSignatureCall},
        periphery::filledAmountCall,
    },
    ids::OrderUid,
    order::Domain,
};

/// An order as ComposableCoW offers it, ready to be posted.
#[derive(Clone, Debug)]
pub struct Offer {
    pub uid: OrderUid,
    pub order: OrderData,
    pub signature: Bytes,
}

/// The `offchainInput` is always empty, because with any other we would be choosing the owner's terms.
pub fn offer_call(owner: Address, params: Params, proof: Vec<B256>) -> getTradeableOrderWithSignatureCall {
    getTradeableOrderWithSignatureCall { owner, params, offchainInput: Bytes::new(), proof }
}

pub fn filled_call(uid: OrderUid) -> filledAmountCall {
    filledAmountCall { orderUid: uid.0.into() }
}

impl Offer {
    /// Reads the two calls' outcomes. `None` unless the contracts offer exactly the order `uid`, and it is unspent.
    ///
    /// The index already leaves out orders that were filled or invalidated up to our head. `filled` adds the blocks
    /// since then, which under a long step are many.
    pub fn of(uid: OrderUid, domain: Domain, offered: &CallOutcome, filled: &CallOutcome) -> Option<Self> {
        let answer = offered.value::<getTradeableOrderWithSignatureCall>()?;
        let is_spent = !filled.value::<filledAmountCall>()?.is_zero();
        let is_expected = answer.order.uid(domain, uid.owner()) == uid;
        (is_expected && !is_spent).then_some(Self { uid, order: answer.order, signature: answer.signature })
    }
}

#[cfg(test)]
mod tests {
    use alloy::{primitives::U256, sol_types::SolValue};

    use super::*;
    use crate::domain::ids::ChainId;

    #[test]
    fn only_the_expected_order_is_taken_and_only_while_it_is_unspent() {
        let (domain, expected) = (Domain::of(ChainId(100)), OrderData { validTo: 500, ..OrderData::plain() });
        let uid = expected.uid(domain, Address::repeat_byte(1));
        let signature = |offered: &OrderData, filled: U256| {
            let offered = CallOutcome::Returned((offered.clone(), Bytes::from([7])).abi_encode_params().into());
            let filled = CallOutcome::Returned(filled.abi_encode().into());
            Offer::of(uid, domain, &offered, &filled).map(|offer| offer.signature.to_vec())
        };
        assert_eq!(signature(&expected, U256::ZERO), Some(vec![7]));
        assert_eq!(signature(&expected, U256::MAX), None);
        let offered = CallOutcome::Returned((expected.clone(), Bytes::from([7])).abi_encode_params().into());
        assert!(Offer::of(uid, domain, &offered, &CallOutcome::Exhausted).is_none(), "it may be spent");
        assert_eq!(signature(&OrderData { validTo: 501, ..expected }, U256::ZERO), None);
    }
}
