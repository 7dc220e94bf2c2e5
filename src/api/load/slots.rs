//! Divides the API's connections by the weight of statements, so that heavy ones never hold them all.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::api::{ApiError, limits};

/// A statement that runs longer than this counts as heavy.
pub const QUICK: Duration = Duration::from_millis(400);
const MOST_HEAVY_WAITING: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Weight {
    /// The statement's result is small, whatever the rows contain.
    Light,
    Unknown,
    Heavy,
}

pub struct QuerySlots {
    all: Semaphore,
    unknown: Semaphore,
    heavy: Semaphore,
    heavy_queue: Semaphore,
}

pub struct QuerySlot<'a> {
    slots: &'a QuerySlots,
    weight: Weight,
    of_its_weight: Option<SemaphorePermit<'a>>,
    _connection: SemaphorePermit<'a>,
}

impl QuerySlots {
    /// One of the connections is kept free for the probes.
    pub fn new(connections: usize) -> Self {
        let (all, heavy) = (connections.saturating_sub(1).max(1), if connections < 8 { 1 } else { 2 });
        Self {
            all: Semaphore::new(all),
            unknown: Semaphore::new((all - heavy).div_ceil(2).max(1)),
            heavy: Semaphore::new(heavy),
            heavy_queue: Semaphore::new(MOST_HEAVY_WAITING),
        }
    }

    pub async fn take(&self, weight: Weight) -> Result<QuerySlot<'_>, ApiError> {
        let slot = async {
            let of_its_weight = match weight {
                Weight::Light => None,
                Weight::Unknown => self.unknown.acquire().await.ok(),
                Weight::Heavy => {
                    let _place = self.heavy_queue.try_acquire().ok()?;
                    self.heavy.acquire().await.ok()
                }
            };
            Some(QuerySlot { slots: self, weight, of_its_weight, _connection: self.all.acquire().await.ok()? })
        };
        timeout(limits::QUEUE_WAIT, slot).await.ok().flatten().ok_or_else(|| ApiError::busy("statements"))
    }

    /// Runs `work`. If it proves slow while all heavy slots are taken, it is cancelled and run again once one is free.
    pub async fn run<T, F: Future<Output = T>>(&self, weight: Weight, work: impl Fn() -> F) -> Result<T, ApiError> {
        if let Some(output) = self.take(weight).await?.run(work()).await {
            return Ok(output);
        }
        let _slot = self.take(Weight::Heavy).await?;
        Ok(work().await)
    }
}

impl QuerySlot<'_> {
    /// Runs `work`, and moves to a heavy slot if it proves slow. If none is free, `work` is dropped and `None`
    /// returned.
    pub async fn run<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        if self.weight != Weight::Heavy {
            if let Ok(output) = timeout(QUICK, &mut work).await {
                return Some(output);
            }
            (self.of_its_weight, self.weight) = (Some(self.slots.heavy.try_acquire().ok()?), Weight::Heavy);
        }
        Some(work.await)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_statements_cannot_take_the_turns_of_quick_ones() {
        let slots = QuerySlots::new(5);
        let mut first = slots.take(Weight::Light).await.unwrap();
        assert_eq!(first.run(sleep(2 * QUICK)).await, Some(()));
        assert_eq!(slots.take(Weight::Light).await.unwrap().run(sleep(2 * QUICK)).await, None);
        assert!(slots.take(Weight::Heavy).await.is_err());

        let _unknown = [slots.take(Weight::Unknown).await.unwrap(), slots.take(Weight::Unknown).await.unwrap()];
        assert!(slots.take(Weight::Unknown).await.is_err());
        assert_eq!(slots.take(Weight::Light).await.unwrap().run(sleep(QUICK / 2)).await, Some(()));
    }
}
