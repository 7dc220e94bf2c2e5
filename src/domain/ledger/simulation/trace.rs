//! Prints a commit and what it changed, for finding the cause of a fault.

use std::{collections::BTreeMap, fmt::Debug, sync::LazyLock};

use super::rows::{EventRow, Rows, Stamped};
use crate::domain::ledger::Change;

pub fn is_on() -> bool {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("LEDGER_TRACE").is_some());
    *IS_ON
}

pub fn print(name: &str, change: &Change, [before, after]: [&Rows; 2], events: &[EventRow]) {
    let change = format!("{change:?}");
    let without_empty_lists = Vec::from_iter(change.split(", ").filter(|field| !field.ends_with(": []")));
    println!("At {name}: {}", without_empty_lists.join(", "));
    print_changes(&before.generators, &after.generators);
    print_changes(&before.parts, &after.parts);
    print_changes(&before.obstacles, &after.obstacles);
    events.iter().for_each(|event| println!("    {event:?}"));
}

fn print_changes<Key: Ord + Debug, Row: PartialEq + Debug>(
    before: &BTreeMap<Key, Stamped<Row>>,
    after: &BTreeMap<Key, Stamped<Row>>,
) {
    before.keys().filter(|key| !after.contains_key(key)).for_each(|key| println!("    {key:?} is deleted"));
    for (key, row) in after.iter().filter(|(key, row)| before.get(key).is_none_or(|old| old.row != row.row)) {
        println!("    {key:?} is {:?}", row.row);
    }
}
