//! Decides when a mailbox's owner has to be woken. Mail never waits for an owner that sleeps: of the
//! two fences one comes first, so either the sender sees the flag or the owner sees the mail.
//!
//! The atomics come from the parent module, so that `tests/doorbell` can run this file under loom.

use super::{AtomicBool, Ordering, fence};

#[derive(Default)]
pub(super) struct Doorbell {
    is_asleep: AtomicBool,
}

impl Doorbell {
    /// Follows each send. Of all who ask during one sleep, only one has to ring.
    #[inline]
    pub fn must_ring(&self) -> bool {
        fence(Ordering::SeqCst);
        self.is_asleep.load(Ordering::Relaxed)
            && self.is_asleep.compare_exchange(true, false, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    /// Returns whether the owner has to ring for itself, because there is work and no sender will.
    #[inline]
    pub fn fall_asleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        has_work() && self.must_ring()
    }

    #[inline]
    pub fn wake_up(&self) {
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}
