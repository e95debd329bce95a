//! The batch that is filling in each lane, and how far each lane has been answered.

use tessera_steering::{LaneId, Layout, Priority, ReactorId};

use crate::batch::Requests;
use crate::buffers::Spares;

const SPARE_REQUEST_BYTES: usize = 256 << 10;
/// When this reactor's requests that wait in backlogs take more, it submits no further values.
const MAX_LATE_BYTES: usize = 128 << 10;

pub(super) struct Lanes {
    pub layout: Layout,
    origin: ReactorId,
    /// Those to this reactor included.
    lanes: Vec<Lane>,
    /// The lanes to peers that have a batch filling.
    pub unsent: Vec<LaneId>,
    spares: Spares<Requests>,
    /// The lane and the batch of each piece of ours that waits in a backlog.
    late: Vec<(LaneId, u64)>,
    late_bytes: usize,
}

#[derive(Default)]
pub(super) struct Lane {
    /// `None` while a lane to a peer is unused, so that many lanes take no more memory than few.
    pub filling: Option<Box<Requests>>,
    /// The batch that is filling has found the ring full.
    pub is_stalled: bool,
    /// This is also the number of the batch that is filling.
    pub batches_sent: u64,
    pub batches_answered: u64,
}

/// Stands for all the requests that a lane had taken at some moment.
#[derive(Clone, Copy)]
pub(super) struct Watermark {
    pub lane: LaneId,
    batches: u64,
}

impl Lanes {
    pub fn new(layout: Layout, origin: ReactorId) -> Self {
        let lane = |id| Lane {
            filling: (layout.reactor(id) == origin).then(Box::default),
            ..Lane::default()
        };
        Self {
            layout,
            origin,
            lanes: layout.all().map(lane).collect(),
            unsent: Vec::new(),
            spares: Spares::new(SPARE_REQUEST_BYTES),
            late: Vec::new(),
            late_bytes: 0,
        }
    }

    #[inline(always)]
    pub fn get(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id.index()]
    }

    /// The batch that is filling in a lane from this reactor to itself.
    #[inline(always)]
    pub fn own(&mut self, id: LaneId) -> &mut Requests {
        debug_assert_eq!(self.layout.reactor(id), self.origin);
        self.get(id).filling.as_mut().expect("a reactor's own lanes keep their batches")
    }

    /// The batch that is filling. `None` if it is full, or if there is no such lane.
    #[inline(always)]
    pub fn open(&mut self, id: LaneId) -> Option<&mut Requests> {
        let filling = self.lanes.get_mut(id.index())?.filling.get_or_insert_with(|| {
            self.unsent.push(id);
            self.spares.take()
        });
        Some(&mut **filling).filter(|filling| !filling.is_full())
    }

    pub fn recycle(&mut self, filling: Box<Requests>) {
        self.spares.put(filling);
    }

    pub fn trim_spares(&mut self) -> usize {
        self.spares.trim()
    }

    /// By priority: the requests that may be under way to `owner` now.
    pub fn watermarks(&self, owner: ReactorId) -> [Watermark; 2] {
        Priority::BOTH.map(|priority| {
            let id = self.layout.lane(owner, priority);
            let Lane { filling, batches_sent, .. } = &self.lanes[id.index()];
            let is_filling = filling.as_ref().is_some_and(|filling| !filling.jobs.is_empty());
            Watermark { lane: id, batches: batches_sent + u64::from(is_filling) }
        })
    }

    /// Whether all those batches are back. Some of their requests may wait in a backlog.
    #[inline]
    pub fn is_back(&self, watermark: Watermark) -> bool {
        self.lanes[watermark.lane.index()].batches_answered >= watermark.batches
    }

    pub fn is_answered(&self, watermark: Watermark) -> bool {
        let is_before = |&(lane, batch): &_| lane == watermark.lane && batch < watermark.batches;
        self.is_back(watermark) && !self.late.iter().any(is_before)
    }

    /// A piece of that batch has gone into its executor's backlog.
    pub fn add_late(&mut self, lane: LaneId, batch: u64, bytes: usize) {
        self.late.push((lane, batch));
        self.late_bytes += bytes;
    }

    pub fn remove_late(&mut self, lane: LaneId, batch: u64, bytes: usize) {
        let place = self.late.iter().position(|&piece| piece == (lane, batch));
        self.late.swap_remove(place.expect("a piece is announced before it ends"));
        self.late_bytes -= bytes;
    }

    #[inline(always)]
    pub fn is_congested(&self) -> bool {
        self.late_bytes > MAX_LATE_BYTES
    }
}
