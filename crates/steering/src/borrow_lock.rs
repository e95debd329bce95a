//! A lock that nobody has to wait for. A borrower that finds it taken does without. An owner that
//! finds it taken leaves its number, which keeps further borrowers out and tells the present one
//! whom to wake.

use crate::atomic::Ordering::{Relaxed, SeqCst};
use crate::atomic::{AtomicU32, fence};
use crate::sync::{Mutex, MutexGuard};

const NOBODY: u32 = u32::MAX;

pub struct BorrowLock<T> {
    value: Mutex<T>,
    wanted_by: AtomicU32,
}

/// Shows that the locks which were held before it was made have been released.
pub struct Released(());

impl Released {
    /// Call after dropping the guards. One call does for any number of them.
    #[inline]
    pub fn fence() -> Self {
        // Pairs with the fence in `try_own`. Without both, the owner can find the lock taken while
        // we miss its number, and then it waits for a wakeup that never comes.
        fence(SeqCst);
        Self(())
    }
}

impl<T> BorrowLock<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), wanted_by: AtomicU32::new(NOBODY) }
    }

    /// For those who share the value as equals, and so do wait.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock().expect("a panic ends the process")
    }

    /// The caller must ask [`Self::waiting_owner`] when it has let go.
    #[inline]
    pub fn try_borrow(&self) -> Option<MutexGuard<'_, T>> {
        if self.wanted_by.load(Relaxed) == NOBODY { self.value.try_lock().ok() } else { None }
    }

    /// After `None`, the borrower that has the lock will wake `owner`. If a later call gets the lock
    /// before the borrower has looked, that wakeup never comes, and `wake_self` is called instead.
    #[inline]
    pub fn try_own(&self, owner: u16, wake_self: impl FnOnce()) -> Option<MutexGuard<'_, T>> {
        let guard = self.value.try_lock().ok().or_else(|| {
            self.wanted_by.store(owner.into(), Relaxed);
            fence(SeqCst);
            self.value.try_lock().ok()
        })?;
        if self.wanted_by.load(Relaxed) != NOBODY {
            self.wanted_by.store(NOBODY, Relaxed);
            wake_self();
        }
        Some(guard)
    }

    #[inline]
    pub fn waiting_owner(&self, _: &Released) -> Option<u16> {
        self.wanted_by.load(Relaxed).try_into().ok()
    }
}
