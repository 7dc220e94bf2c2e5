//! One memory budget for all responses in flight.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::api::{ApiError, limits};

/// A response this small goes straight into the kernel's socket buffer, so it is never refused.
const TINY_BYTES: usize = 32 << 10;

#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

/// A share of the budget, which is returned when the permit is dropped.
pub struct MemoryPermit {
    budget: Budget,
    bytes: usize,
    /// Whether it may use the part of the budget that is reserved for small responses.
    is_urgent: bool,
}

impl Budget {
    pub fn reserve(&self, bytes: usize) -> Result<MemoryPermit, ApiError> {
        self.take(bytes, true)
    }

    /// Like `reserve`, but leaves the reserve for small responses alone. Use it for a subscription, which can wait.
    pub fn reserve_spare(&self, bytes: usize) -> Result<MemoryPermit, ApiError> {
        self.take(bytes, false)
    }

    fn take(&self, bytes: usize, is_urgent: bool) -> Result<MemoryPermit, ApiError> {
        let mut permit = MemoryPermit { budget: self.clone(), bytes: 0, is_urgent };
        permit.resize(bytes).map(|()| permit)
    }

    pub fn used(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl MemoryPermit {
    pub fn resize(&mut self, bytes: usize) -> Result<(), ApiError> {
        let most = match bytes {
            _ if bytes <= self.bytes => usize::MAX,
            ..=TINY_BYTES if self.is_urgent => usize::MAX,
            ..=limits::LIGHT_ANSWER_BYTES if self.is_urgent => limits::BYTES_IN_FLIGHT,
            _ => limits::BYTES_IN_FLIGHT - limits::BYTES_FOR_LIGHT_ANSWERS,
        };
        let resized = |used| Some(used - self.bytes + bytes).filter(|used| *used <= most);
        self.budget.0.fetch_update(Relaxed, Relaxed, resized).map_err(|_| ApiError::busy("large answers in flight"))?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_answers_leave_room_for_light_ones_and_give_theirs_back() {
        let budget = Budget::default();
        let mut large = Vec::from_iter(std::iter::from_fn(|| budget.reserve(limits::ANSWER_BYTES).ok()));
        assert_eq!(large.len(), 4);
        assert!(budget.reserve_spare(1).is_err());
        let light = Vec::from_iter(std::iter::from_fn(|| budget.reserve(limits::LIGHT_ANSWER_BYTES).ok()));
        assert_eq!((light.len(), budget.used()), (16, limits::BYTES_IN_FLIGHT));
        assert!(budget.reserve(TINY_BYTES).is_ok() && large[0].resize(1).is_ok());
        drop((large, light));
        assert_eq!(budget.used(), 0);
    }
}
