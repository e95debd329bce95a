//! How the process takes its connections and its partitions away from running reactors.
//!
//! The reactors go on sending what they owe, so a slow client delays only itself.

use std::sync::Arc;

use crossbeam::channel::{Receiver, unbounded};
use tessera_steering::ReactorId;
use tessera_store::{Contents, Partition};

use super::ControlHandle;
use crate::message::{ControlMessage, HandoverStep};

impl ControlHandle {
    /// Each reactor answers whether it is done. The caller must wake those that this gives.
    #[must_use]
    pub fn hand_over(&self, step: &HandoverStep) -> (Receiver<bool>, Vec<ReactorId>) {
        let (answers, receiver) = unbounded();
        (receiver, self.post_to_all(|| ControlMessage::Handover(step.clone(), answers.clone())))
    }

    /// Each reactor takes a turn.
    #[must_use]
    pub fn wake_all(&self) -> Vec<ReactorId> {
        self.post_to_all(|| ControlMessage::Wake)
    }

    pub fn reactor_count(&self) -> usize {
        self.shared.options.reactors().into()
    }

    pub fn partitions(&self) -> usize {
        self.shared.options.partitions.get().into()
    }

    /// Call before [`HandoverStep::Surrender`]. No segment of the flash files is freed after this.
    pub fn freeze_flash(&self) {
        self.shared.pool.flash().inspect(|flash| flash.begin_loading());
    }

    /// `partitions` are all that were surrendered, by id.
    pub fn contents(&self, partitions: Vec<Partition>, pending_flush: Option<u32>) -> Contents {
        let (pool, nodes) = (Arc::clone(&self.shared.pool), vec![None; partitions.len()]);
        Contents { pool, hasher: self.shared.hasher, nodes, partitions, pending_flush }
    }

    /// The Unix second of a flush that is still to come.
    pub fn pending_flush(&self) -> Option<u32> {
        self.shared.flushes.pending()
    }
}
