//! Finds the contract that an order has its solver call before the trade.

use alloy::primitives::Address;
use serde::Deserialize;

#[derive(Deserialize)]
struct AppData {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    hooks: Calls,
    /// A wrapper runs the settlement inside a call of its own, so it can bring funds as a pre-hook can.
    wrappers: Vec<Call>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Calls {
    pre: Vec<Call>,
}

#[derive(Deserialize)]
struct Call {
    #[serde(alias = "address")]
    target: Address,
}

/// Takes an order's `fullAppData` and `interactions`, both as JSON.
///
/// The interactions name only the trampoline through which hooks are called, so a hook's own target comes from the app
/// data. If the hooks have several targets, the trampoline stands for them all.
pub fn pre_hook(app_data: Option<&str>, interactions: Option<&str>) -> Option<Address> {
    let app_data = app_data.and_then(|json| serde_json::from_str::<AppData>(json).ok());
    let Metadata { hooks, wrappers } = app_data.map(|data| data.metadata).unwrap_or_default();
    let interactions: Calls = interactions.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let sole_hook = hooks.pre.first().filter(|first| hooks.pre.iter().all(|hook| hook.target == first.target));
    wrappers.first().or(sole_hook).or(interactions.pre.first()).map(|call| call.target)
}

/// Every contract that an app data document has a solver call before the trade.
pub fn pre_hooks(app_data: &str) -> Vec<Address> {
    let Metadata { hooks, wrappers } =
        serde_json::from_str(app_data).map(|data: AppData| data.metadata).unwrap_or_default();
    wrappers.iter().chain(&hooks.pre).map(|call| call.target).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_hook_is_known_by_its_own_target_only_if_there_is_no_other() {
        let [trampoline, poller, other] = [1, 2, 3].map(Address::repeat_byte);
        let found = |metadata: Value, interactions: Value| {
            let app_data = json!({ "metadata": metadata }).to_string();
            pre_hook(Some(&app_data), Some(&json!({ "pre": interactions }).to_string()))
        };
        let through_trampoline = || json!([{ "target": trampoline }]);
        assert_eq!(found(json!({ "hooks": { "post": [{ "target": other }] } }), json!([])), None);
        assert_eq!(found(json!({ "hooks": { "pre": [{ "target": poller }] } }), through_trampoline()), Some(poller));
        let two = json!({ "hooks": { "pre": [{ "target": poller }, { "target": other }] } });
        assert_eq!(found(two, through_trampoline()), Some(trampoline));
        assert_eq!(found(json!("odd"), through_trampoline()), Some(trampoline));
        assert_eq!(found(json!({ "wrappers": [{ "address": other }] }), json!([])), Some(other));
    }
}
