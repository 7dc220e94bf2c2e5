//! A map that remembers the block in which each value was set. So it can be read as of any block, and rewound for a
//! reorg.

use std::{collections::HashMap, hash::Hash};

pub struct Journal<K, V>(HashMap<K, Vec<(u64, V)>>);

impl<K, V> Default for Journal<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, V> Journal<K, V> {
    pub fn set(&mut self, key: K, block: u64, value: V) {
        self.0.entry(key).or_default().push((block, value));
    }

    pub fn at(&self, key: &K, block: u64) -> Option<&V> {
        self.0.get(key)?.iter().rev().find(|(since, _)| *since <= block).map(|(_, value)| value)
    }

    pub fn rewind_to(&mut self, block: u64) {
        self.0.values_mut().for_each(|values| values.retain(|(since, _)| *since <= block));
    }
}
