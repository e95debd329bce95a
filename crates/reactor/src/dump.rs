//! The state of a reply that is made in slices. Its connection asks for one slice at a time, and
//! only while it has credit, so a slow reader slows nothing but its own dump.

use std::collections::BTreeMap;

use tessera_protocol::{Dump, Style};
use tessera_store::Cursor;

use crate::clock::MILLISECOND_NS;

const FIRST_TEST_AFTER_NS: u64 = 50 * MILLISECOND_NS;

#[derive(Default)]
pub(crate) struct Dumping {
    /// `None` once the last slice has come.
    pub next: Option<Place>,
    pub items: usize,
    /// For `stats sizes`: how many items there are of each size.
    pub sizes: BTreeMap<usize, u64>,
    /// Once the client's input has ended: since when it has been sent nothing.
    pub silence: Option<Silence>,
}

pub(crate) struct Silence {
    since_ns: u64,
    test_after_ns: u64,
}

impl Dumping {
    /// For a client whose input has ended. It is true ever more seldom while nothing is sent.
    pub fn is_due_to_test_client(&mut self, now_ns: u64) -> bool {
        let first = Silence { since_ns: now_ns, test_after_ns: FIRST_TEST_AFTER_NS };
        let Silence { since_ns, test_after_ns } = self.silence.get_or_insert(first);
        let is_due = now_ns - *since_ns >= *test_after_ns;
        if is_due {
            *test_after_ns = 2 * (now_ns - *since_ns);
        }
        is_due
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    /// A partition, or for connections a reactor.
    pub part: u16,
    pub cursor: Cursor,
    pub connection: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct SliceOrder {
    pub dump: Dump,
    pub style: Style,
    pub place: Place,
    pub max_items: usize,
}

#[derive(Default)]
pub(crate) struct Slice {
    pub text: Vec<u8>,
    pub items: usize,
    pub sizes: Vec<usize>,
    pub next: Option<Place>,
}

impl Place {
    /// The start of the next of `parts`.
    pub fn next_part(self, parts: usize) -> Option<Self> {
        (usize::from(self.part) + 1 < parts)
            .then(|| Self { part: self.part + 1, ..Self::default() })
    }
}
