//! The batch that is filling in each lane, and how far each lane has been answered.

use tessera_steering::{LaneId, Layout, Priority, ReactorId};

use crate::batch::Requests;

pub(super) struct Lanes {
    pub layout: Layout,
    /// Those to this reactor included.
    lanes: Vec<Lane>,
}

#[derive(Default)]
pub(super) struct Lane {
    pub filling: Requests,
    /// The batch that is filling has found the ring full.
    pub is_stalled: bool,
    pub batches_sent: u64,
    pub batches_answered: u64,
}

/// Stands for all the requests that a lane had taken at some moment.
#[derive(Clone, Copy)]
pub(crate) struct Watermark {
    pub(super) lane: LaneId,
    batches: u64,
}

impl Lanes {
    pub fn new(layout: Layout) -> Self {
        Self { layout, lanes: layout.all().map(|_| Lane::default()).collect() }
    }

    #[inline(always)]
    pub fn get(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id.index()]
    }

    /// The batch that is filling. `None` if it is full, or if there is no such lane.
    #[inline(always)]
    pub fn open(&mut self, id: LaneId) -> Option<&mut Requests> {
        Some(&mut self.lanes.get_mut(id.index())?.filling).filter(|filling| !filling.is_full())
    }

    /// By priority: the requests that may be under way to `owner` now.
    pub fn watermarks(&self, owner: ReactorId) -> [Watermark; 2] {
        Priority::BOTH.map(|priority| {
            let id = self.layout.lane(owner, priority);
            let Lane { filling, batches_sent, .. } = &self.lanes[id.index()];
            Watermark { lane: id, batches: batches_sent + u64::from(!filling.jobs.is_empty()) }
        })
    }

    #[inline]
    pub fn is_answered(&self, watermark: Watermark) -> bool {
        self.lanes[watermark.lane.index()].batches_answered >= watermark.batches
    }
}
