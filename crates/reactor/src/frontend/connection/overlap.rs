//! Which requests of one connection may be under way together.
//!
//! An owner runs requests in the order they were sent, so any mix may go to one owner. Across
//! owners there is no order, and only requests of one class may overlap.

use tessera_protocol::{Direction, Fetch, Operation, Store, StoreMode};
use tessera_steering::ReactorId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    GetOrSet,
    Add,
    Replace,
    Append,
    Prepend,
    Cas,
    Delete,
    Touch,
    Increment,
    Decrement,
}

impl Class {
    #[inline(always)]
    fn of(operation: Operation) -> Self {
        match operation {
            Operation::Get
            | Operation::Inspect
            | Operation::Fetch(Fetch { touch: None, create: None, recache: None, .. }) => {
                Self::GetOrSet
            }
            Operation::Fetch(_) => Self::Touch,
            Operation::Delete(_) => Self::Delete,
            Operation::Arithmetic(counter) if counter.direction == Direction::Decrement => {
                Self::Decrement
            }
            Operation::Arithmetic(_) | Operation::Refused { store: None, .. } => Self::Increment,
            Operation::Store(Store { mode, .. })
            | Operation::Refused { store: Some(Store { mode, .. }), .. } => match mode {
                StoreMode::Set => Self::GetOrSet,
                StoreMode::Add => Self::Add,
                StoreMode::Replace => Self::Replace,
                StoreMode::Append => Self::Append,
                StoreMode::Prepend => Self::Prepend,
                StoreMode::Cas => Self::Cas,
            },
        }
    }
}

/// What all requests under way have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::frontend) struct Overlap {
    class: Option<Class>,
    owner: Option<ReactorId>,
}

impl Overlap {
    /// Nothing may join this.
    pub const BARRIER: Self = Self { class: None, owner: None };

    /// `owner` is `None` for a request that no owner puts in order.
    #[inline(always)]
    pub fn of(operation: Operation, owner: Option<ReactorId>) -> Self {
        Self { class: Some(Class::of(operation)), owner }
    }

    /// `None` if `next` has to wait until the others are done.
    #[inline(always)]
    pub fn join(self, next: Self) -> Option<Self> {
        let class = self.class.filter(|_| self.class == next.class);
        let owner = self.owner.filter(|_| self.owner == next.owner);
        (class.is_some() || owner.is_some()).then_some(Self { class, owner })
    }
}
