//! Each namespace's hits and misses. A reactor counts those, since a replica's read touches no
//! partition. The store counts the rest.

use std::sync::Arc;

use tessera_store::{NamespaceCounts, Namespaces, Partition};

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Hit,
    Miss,
}

#[derive(Default)]
pub(super) struct NamespaceReads {
    namespaces: Arc<Namespaces>,
    /// By number, and then by [`Outcome`]. Empty if there are no namespaces.
    reads: Box<[[u64; 2]]>,
}

/// One reactor's figures, by the numbers of its version of the namespaces.
#[derive(Default)]
pub(crate) struct NamespaceFigures {
    pub namespaces: Arc<Namespaces>,
    /// Hits and misses.
    pub reads: Box<[[u64; 2]]>,
    pub counts: Box<[NamespaceCounts]>,
    /// Some partition's items and bytes are still too low.
    pub is_counting: bool,
}

impl NamespaceReads {
    pub fn follow(&mut self, namespaces: Arc<Namespaces>) {
        if !Arc::ptr_eq(&namespaces, &self.namespaces) {
            *self =
                Self { reads: namespaces.carry_over(&self.namespaces, &self.reads), namespaces };
        }
    }

    #[inline(always)]
    pub fn count(&mut self, key: &[u8], outcome: Outcome) {
        if !self.reads.is_empty() {
            self.reads[self.namespaces.number_of(key)][outcome as usize] += 1;
        }
    }

    pub fn reset(&mut self) {
        self.reads.fill([0; 2]);
    }

    pub fn figures(&self) -> NamespaceFigures {
        let counts = vec![NamespaceCounts::default(); self.reads.len()].into();
        NamespaceFigures {
            namespaces: Arc::clone(&self.namespaces),
            reads: self.reads.clone(),
            counts,
            is_counting: false,
        }
    }
}

impl NamespaceFigures {
    pub(in crate::shard) fn add_partition(&mut self, partition: &Partition) {
        self.is_counting |= partition.is_counting();
        let counts = partition.namespace_counts(&self.namespaces);
        self.counts.iter_mut().zip(counts).for_each(|(sum, counts)| *sum += counts);
    }
}
