//! A task in the form in which it travels: small enough to share a cache line with a flag.
//!
//! A boxed future would cost its new core a second miss, which cannot begin until the first has
//! brought the pointer. So a small future travels by value, and is boxed where it will run.

use std::mem::{ManuallyDrop, MaybeUninit};

use super::task::Task;

type Storage = MaybeUninit<[u64; 6]>;

/// Invariant: `storage` holds a closure of the type that `open` was made for, and which is `Send`.
pub(super) struct PackedTask {
    open: unsafe fn(*const Storage) -> Task,
    storage: Storage,
}

impl PackedTask {
    /// `make` is called once: by `unpack` if it fits in the storage, and otherwise now.
    pub fn new<M: FnOnce() -> Task + Send + 'static>(make: M) -> Self {
        Self::by_value(make).unwrap_or_else(|make| Self::from(make()))
    }

    fn by_value<M: FnOnce() -> Task + Send + 'static>(make: M) -> Result<Self, M> {
        if size_of::<M>() > size_of::<Storage>() || align_of::<M>() > align_of::<Storage>() {
            return Err(make);
        }
        let mut storage = Storage::uninit();
        // SAFETY: the check above shows that `storage` has the size and alignment for an `M`.
        unsafe { storage.as_mut_ptr().cast::<M>().write(make) };
        Ok(Self { open: open::<M>, storage })
    }

    pub fn unpack(self) -> Task {
        let packed = ManuallyDrop::new(self);
        // SAFETY: by the invariant `storage` suits `open`. `drop` will not run, so it is read once.
        unsafe { (packed.open)(&packed.storage) }
    }
}

/// # Safety
/// `storage` must hold an `M`, which the caller must not use again.
unsafe fn open<M: FnOnce() -> Task>(storage: *const Storage) -> Task {
    // SAFETY: the caller's promise.
    let make = unsafe { storage.cast::<M>().read() };
    make()
}

impl From<Task> for PackedTask {
    fn from(task: Task) -> Self {
        Self::by_value(move || task).unwrap_or_else(|_| unreachable!("a task is three words"))
    }
}

impl Drop for PackedTask {
    fn drop(&mut self) {
        // SAFETY: by the invariant `storage` suits `open`, and nothing reads it after `drop`.
        drop(unsafe { (self.open)(&self.storage) });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_lite::future::block_on;

    use super::*;
    use crate::runtime::Class;

    #[derive(Clone, Debug, PartialEq)]
    #[repr(align(16))]
    struct Aligned(u8);

    fn check<T: Clone + PartialEq + Send + 'static>(payload: T) {
        let intact = Arc::new(AtomicUsize::new(0));
        let pack = || {
            let (sent, intact) = (payload.clone(), intact.clone());
            let expected = Box::new(payload.clone());
            let future = move || async move {
                intact.fetch_add(usize::from(sent == *expected), Relaxed);
            };
            PackedTask::new(move || Task::new(Class::Normal, future()))
        };
        drop(pack());
        block_on(pack().unpack().future);
        block_on(PackedTask::from(pack().unpack()).unpack().future);
        assert_eq!((intact.load(Relaxed), Arc::strong_count(&intact)), (2, 1));
    }

    #[test]
    fn any_payload_arrives_intact_and_is_dropped_once() {
        check(());
        check(String::from("owned"));
        check([7_u64; 4]);
        check([7_u64; 5]);
        check(Aligned(7));
    }

    #[test]
    fn six_words_travel_by_value() {
        fn fits<const WORDS: usize>() -> bool {
            let payload = [0_u64; WORDS];
            let make = move || {
                Task::new(Class::Normal, async move { assert_eq!(payload[..].len(), WORDS) })
            };
            PackedTask::by_value(make).is_ok()
        }
        assert_eq!((fits::<6>(), fits::<7>()), (true, false));
    }
}
