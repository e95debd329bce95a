//! A task in the form in which it travels: small enough to share a cache line with a flag.
//!
//! A boxed future would cost its new core a second miss, which cannot begin until the first has
//! brought the pointer. So a small future travels by value, and is boxed where it will run.

use std::mem::{ManuallyDrop, MaybeUninit};

use super::task::Task;

type Room = MaybeUninit<[u64; 6]>;

/// Invariant: `room` holds a closure of the type that `open` was made for, and which is `Send`.
pub(super) struct Parcel {
    open: unsafe fn(*const Room) -> Task,
    room: Room,
}

impl Parcel {
    /// `make` is called once: by `unpack` if it fits in the parcel, and otherwise now.
    pub fn new<M: FnOnce() -> Task + Send + 'static>(make: M) -> Self {
        Self::by_value(make).unwrap_or_else(|make| Self::from(make()))
    }

    fn by_value<M: FnOnce() -> Task + Send + 'static>(make: M) -> Result<Self, M> {
        if size_of::<M>() > size_of::<Room>() || align_of::<M>() > align_of::<Room>() {
            return Err(make);
        }
        let mut room = Room::uninit();
        // SAFETY: the check above shows that `room` is large enough for an `M`, and aligned for it.
        unsafe { room.as_mut_ptr().cast::<M>().write(make) };
        Ok(Self { open: open::<M>, room })
    }

    pub fn unpack(self) -> Task {
        let parcel = ManuallyDrop::new(self);
        // SAFETY: by the invariant `room` suits `open`. `drop` will not run, so it is read once.
        unsafe { (parcel.open)(&parcel.room) }
    }
}

/// # Safety
/// `room` must hold an `M`, which the caller must not use again.
unsafe fn open<M: FnOnce() -> Task>(room: *const Room) -> Task {
    // SAFETY: the caller's promise.
    let make = unsafe { room.cast::<M>().read() };
    make()
}

impl From<Task> for Parcel {
    fn from(task: Task) -> Self {
        Self::by_value(move || task).unwrap_or_else(|_| unreachable!("a task is three words"))
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        // SAFETY: by the invariant `room` suits `open`, and nothing reads it after `drop`.
        drop(unsafe { (self.open)(&self.room) });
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

    fn check<T: Clone + PartialEq + Send + 'static>(cargo: T) {
        let intact = Arc::new(AtomicUsize::new(0));
        let pack = || {
            let (sent, intact) = (cargo.clone(), intact.clone());
            let expected = Box::new(cargo.clone());
            let future = move || async move {
                intact.fetch_add(usize::from(sent == *expected), Relaxed);
            };
            Parcel::new(move || Task::new(Class::Normal, future()))
        };
        drop(pack());
        block_on(pack().unpack().future);
        block_on(Parcel::from(pack().unpack()).unpack().future);
        assert_eq!((intact.load(Relaxed), Arc::strong_count(&intact)), (2, 1));
    }

    #[test]
    fn any_cargo_arrives_intact_and_is_dropped_once() {
        check(());
        check(String::from("owned"));
        check([7_u64; 4]);
        check([7_u64; 5]);
        check(Aligned(7));
    }

    #[test]
    fn six_words_travel_by_value() {
        fn fits<const WORDS: usize>() -> bool {
            let cargo = [0_u64; WORDS];
            let make =
                move || Task::new(Class::Normal, async move { assert_eq!(cargo[..].len(), WORDS) });
            Parcel::by_value(make).is_ok()
        }
        assert_eq!((fits::<6>(), fits::<7>()), (true, false));
    }
}
