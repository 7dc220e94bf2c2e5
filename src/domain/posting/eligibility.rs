//! Which generators the poster may post for.

use std::{collections::BTreeSet, time::Duration};

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};

use super::Unposted;
use crate::domain::{
    generator::order_types::{Handlers, OrderType},
    ids::{EventId, Timestamp},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PostingMode {
    #[default]
    Off,
    /// Records what would be posted.
    DryRun,
    Backup,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PostingSettings {
    pub mode: PostingMode,
    /// How long the poster waits, so that a watch-tower can post the order first.
    pub delay: Duration,
    /// Owners whose older generators and Merkle leaves may be posted too.
    pub named_owners: BTreeSet<Address>,
    /// Owners and handlers that are never posted for.
    pub skipped_addresses: BTreeSet<Address>,
    pub skipped_generators: BTreeSet<EventId>,
}

/// The order types that are posted. Each sells a fixed amount and has an end. Other types, the stop-loss of 2023 among
/// them, can sell a whole balance or sell again and again while their owner thinks them dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostableType {
    Twap,
    StopLoss,
}

impl PostableType {
    pub fn of(order_type: OrderType) -> Option<Self> {
        match order_type.0.config_name {
            "TWAP" => Some(Self::Twap),
            "StopLoss" => Some(Self::StopLoss),
            _ => None,
        }
    }
}

/// The settings and facts that decide whether a generator's orders may be posted.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub settings: &'a PostingSettings,
    pub handlers: &'a Handlers,
    /// When the chain's mode last changed.
    pub turned_on_at: Timestamp,
}

impl Scope<'_> {
    pub fn postable_handlers(&self) -> Vec<Address> {
        let postable = self.handlers.iter().filter(|(_, order_type)| PostableType::of(**order_type).is_some());
        postable.map(|(handler, _)| *handler).collect()
    }

    /// The order's type, if it may be posted. An owner is named by the account that holds the order or by its user.
    pub fn admit(&self, order: &Unposted) -> Option<PostableType> {
        let (settings, owners) = (self.settings, [order.order_uid.owner(), order.resolved_owner]);
        let is_skipped = settings.skipped_generators.contains(&order.event_id)
            || owners.iter().chain([&order.handler]).any(|address| settings.skipped_addresses.contains(address));
        let is_named = owners.iter().any(|owner| settings.named_owners.contains(owner));
        // An older generator may have been dormant for years, and no watch-tower has ever posted a Merkle leaf.
        let is_new = order.created_at >= self.turned_on_at && !order.is_merkle_leaf;
        if settings.mode == PostingMode::Off || is_skipped || !(is_new || is_named) {
            return None;
        }
        PostableType::of(*self.handlers.get(&order.handler)?)
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::B256;

    use super::*;
    use crate::domain::ids::OrderUid;

    const SHED: Address = Address::repeat_byte(1);
    const USER: Address = Address::repeat_byte(2);
    const HANDLER: Address = Address::repeat_byte(3);

    fn order() -> Unposted {
        Unposted {
            order_uid: OrderUid::new(B256::ZERO, SHED, 9_000),
            event_id: EventId("7".into()),
            created_at: Timestamp(1_000),
            resolved_owner: USER,
            handler: HANDLER,
            ..Unposted::default()
        }
    }

    fn backup() -> PostingSettings {
        PostingSettings { mode: PostingMode::Backup, ..PostingSettings::default() }
    }

    fn admits(settings: &PostingSettings, order_type: &str, order: &Unposted) -> bool {
        let handlers = Handlers::from([(HANDLER, OrderType::named(order_type).unwrap())]);
        Scope { settings, handlers: &handlers, turned_on_at: Timestamp(1_000) }.admit(order).is_some()
    }

    #[test]
    fn only_twaps_and_todays_stop_loss_are_posted_whoever_is_named() {
        let settings = PostingSettings { named_owners: [USER].into(), ..backup() };
        let names = OrderType::definitions().iter().map(|order_type| order_type.0.config_name);
        assert_eq!(Vec::from_iter(names.filter(|name| admits(&settings, name, &order()))), ["TWAP", "StopLoss"]);
        assert!(!admits(&PostingSettings { mode: PostingMode::Off, ..settings }, "TWAP", &order()));
    }

    #[test]
    fn an_older_generator_or_a_merkle_leaf_needs_its_owner_named() {
        for order in [Unposted { created_at: Timestamp(999), ..order() }, Unposted { is_merkle_leaf: true, ..order() }]
        {
            let named = |owner| admits(&PostingSettings { named_owners: [owner].into(), ..backup() }, "TWAP", &order);
            assert_eq!([SHED, USER, HANDLER].map(named), [true, true, false]);
        }
    }

    #[test]
    fn skipping_outranks_naming() {
        let named = PostingSettings { named_owners: [USER].into(), ..backup() };
        for address in [SHED, USER, HANDLER] {
            assert!(!admits(
                &PostingSettings { skipped_addresses: [address].into(), ..named.clone() },
                "TWAP",
                &order()
            ));
        }
        assert!(!admits(&PostingSettings { skipped_generators: [order().event_id].into(), ..named }, "TWAP", &order()));
    }
}
