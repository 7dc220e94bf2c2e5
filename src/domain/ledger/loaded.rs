//! The records of one table that a commit has loaded, each as it is stored and as it is to be.

use std::{collections::BTreeMap, ops::RangeBounds};

use super::store::{Edit, InBlock, Record, Table};
use crate::domain::chain::blocks::{BlockRange, BlockSet};

/// The loaded records, by key. Using a key that was never loaded panics, because a forgotten load would otherwise look
/// like a record that does not exist.
pub struct Loaded<R: Record> {
    slots: BTreeMap<R::Key, Slot<R>>,
}

/// One key's record before and after. Records are boxed because most slots are empty on one side.
struct Slot<R> {
    stored: Option<Box<R>>,
    /// `None` until the record is edited. `Some(None)` deletes it.
    edited: Option<Option<Box<R>>>,
}

impl<R> Slot<R> {
    fn holding(stored: Option<R>) -> Self {
        Self { stored: stored.map(Box::new), edited: None }
    }

    fn current(&self) -> Option<&R> {
        self.edited.as_ref().unwrap_or(&self.stored).as_deref()
    }
}

impl<R: Record> Default for Loaded<R> {
    fn default() -> Self {
        Self { slots: BTreeMap::new() }
    }
}

impl<R: Record> Loaded<R> {
    /// Loads those of these keys that are not loaded yet.
    pub async fn load<S: Table<R>>(
        &mut self,
        store: &S,
        keys: impl IntoIterator<Item = R::Key>,
    ) -> Result<(), S::Error> {
        let lacking = self.not_loaded(keys);
        if !lacking.is_empty() {
            store.get(&lacking).await?.into_iter().for_each(|record| self.add_stored(record));
            self.note_absent(lacking);
        }
        Ok(())
    }

    /// Loads the stored records that match, and returns their keys. The filter does not see this commit's edits.
    pub async fn select<S: Table<R>>(
        &mut self,
        store: &S,
        filter: &R::Filter,
        limit: usize,
    ) -> Result<Vec<R::Key>, S::Error> {
        let found = store.select(filter, limit).await?;
        let keys = found.iter().map(R::key).collect();
        found.into_iter().for_each(|record| self.add_stored(record));
        Ok(keys)
    }

    /// Those of the keys that are not loaded yet, sorted and without repeats.
    pub fn not_loaded(&self, keys: impl IntoIterator<Item = R::Key>) -> Vec<R::Key> {
        let mut lacking = Vec::from_iter(keys.into_iter().filter(|key| !self.is_loaded(key)));
        lacking.sort_unstable();
        lacking.dedup();
        lacking
    }

    /// Marks these keys as loaded without a query. The caller must know that any which are not loaded have no stored
    /// record.
    pub fn note_absent(&mut self, keys: impl IntoIterator<Item = R::Key>) {
        for key in keys {
            self.slots.entry(key).or_insert(Slot::holding(None));
        }
    }

    fn add_stored(&mut self, record: R) {
        self.slots.entry(record.key()).or_insert_with(|| Slot::holding(Some(record)));
    }

    pub fn is_loaded(&self, key: &R::Key) -> bool {
        self.slots.contains_key(key)
    }

    #[track_caller]
    fn slot(&self, key: &R::Key) -> &Slot<R> {
        let Some(slot) = self.slots.get(key) else { panic!("{key:?} was read without being loaded") };
        slot
    }

    #[track_caller]
    fn slot_mut(&mut self, key: &R::Key) -> &mut Slot<R> {
        let Some(slot) = self.slots.get_mut(key) else { panic!("{key:?} was edited without being loaded") };
        slot
    }

    #[track_caller]
    fn edited_slot(&mut self, key: &R::Key) -> &mut Option<Box<R>> {
        let slot = self.slot_mut(key);
        slot.edited.get_or_insert_with(|| slot.stored.clone())
    }

    #[track_caller]
    pub fn get(&self, key: &R::Key) -> Option<&R> {
        self.slot(key).current()
    }

    /// The record as it was before this commit.
    #[track_caller]
    pub fn stored(&self, key: &R::Key) -> Option<&R> {
        self.slot(key).stored.as_deref()
    }

    #[track_caller]
    pub fn edit(&mut self, key: &R::Key) -> Option<&mut R> {
        self.edited_slot(key).as_deref_mut()
    }

    #[track_caller]
    pub fn edit_or(&mut self, key: &R::Key, new: impl FnOnce() -> R) -> &mut R {
        self.edited_slot(key).get_or_insert_with(|| Box::new(new()))
    }

    /// Passes the record through a rule, unless it has been deleted.
    #[track_caller]
    pub fn update(&mut self, key: &R::Key, rule: impl FnOnce(R) -> R) {
        self.update_from_stored(key, |record, _| rule(record));
    }

    /// Like `update`, for a rule that also reads the record as it is stored.
    #[track_caller]
    pub fn update_from_stored(&mut self, key: &R::Key, rule: impl FnOnce(R, Option<&R>) -> R) {
        let Slot { stored, edited } = self.slot_mut(key);
        let current = edited.take().unwrap_or_else(|| stored.clone());
        *edited = Some(current.map(|record| Box::new(rule(*record, stored.as_deref()))));
    }

    /// Marks the record as edited, so that it is derived again.
    #[track_caller]
    pub fn mark_due(&mut self, key: &R::Key) {
        self.edited_slot(key);
    }

    #[track_caller]
    pub fn insert(&mut self, record: R) {
        let key = record.key();
        *self.edited_slot(&key) = Some(Box::new(record));
    }

    #[track_caller]
    pub fn delete(&mut self, key: &R::Key) {
        *self.edited_slot(key) = None;
    }

    /// All loaded records that exist, in key order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &R> {
        self.range(..)
    }

    pub fn range(&self, keys: impl RangeBounds<R::Key>) -> impl DoubleEndedIterator<Item = &R> {
        self.slots.range(keys).filter_map(|(_, slot)| slot.current())
    }

    /// Like `range`, but gives the records as they were before this commit.
    pub fn stored_range(&self, keys: impl RangeBounds<R::Key>) -> impl Iterator<Item = &R> {
        self.slots.range(keys).filter_map(|(_, slot)| slot.stored.as_deref())
    }

    pub fn keys_where(&self, wanted: impl Fn(&R) -> bool) -> Vec<R::Key> {
        self.iter().filter(|record| wanted(record)).map(R::key).collect()
    }

    /// Every record that was opened for editing, whether or not it now differs.
    pub fn edits(&self) -> impl Iterator<Item = Edit<'_, R>> {
        let edits = self.slots.values().filter(|slot| slot.edited.is_some());
        edits.map(|slot| (slot.stored.as_deref(), slot.current()))
    }

    /// The keys of the edited records that still exist.
    pub fn edited_keys(&self) -> Vec<R::Key> {
        self.edits().filter_map(|(_, after)| Some(after?.key())).collect()
    }

    /// The records that differ from what is stored.
    pub fn changes(&self) -> impl Iterator<Item = Edit<'_, R>> {
        self.edits().filter(|(before, after)| before != after)
    }

    /// Writes the changed records, and returns their number.
    pub async fn save<S: Table<R>>(&self, store: &S) -> Result<usize, S::Error> {
        let changes = Vec::from_iter(self.changes());
        if !changes.is_empty() {
            store.save(&changes).await?;
        }
        Ok(changes.len())
    }
}

impl<R: InBlock<Filter = BlockSet>> Loaded<R> {
    /// Deletes up to `limit` of the records of these blocks, and returns their keys.
    pub async fn delete_in<S: Table<R>>(
        &mut self,
        store: &S,
        blocks: &BlockSet,
        limit: usize,
    ) -> Result<Vec<R::Key>, S::Error> {
        let keys = self.select(store, blocks, limit).await?;
        for key in &keys {
            assert!(self.stored(key).is_some_and(|lost| blocks.overlaps(BlockRange::single(lost.block_number()))));
            self.delete(key);
        }
        Ok(keys)
    }
}
