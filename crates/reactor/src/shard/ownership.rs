//! Who owns each partition, as far as this reactor has heard.

use tessera_steering::ReactorId;
use tessera_store::PartitionId;

use crate::shared::Options;

pub(super) struct Ownership {
    reactor: ReactorId,
    by_partition: Vec<ReactorId>,
    by_owner: Vec<Vec<PartitionId>>,
}

impl Ownership {
    pub fn new(options: &Options, reactor: ReactorId) -> Self {
        let by_partition = Vec::from_iter(options.first_owners());
        let mut by_owner = vec![Vec::new(); options.reactors().into()];
        for (id, owner) in (0..).map(PartitionId).zip(&by_partition) {
            by_owner[owner.index()].push(id);
        }
        Self { reactor, by_partition, by_owner }
    }

    #[inline(always)]
    pub fn reactor(&self) -> ReactorId {
        self.reactor
    }

    pub fn by_partition(&self) -> &[ReactorId] {
        &self.by_partition
    }

    #[inline(always)]
    pub fn owner(&self, id: PartitionId) -> ReactorId {
        self.by_partition[id.index()]
    }

    #[inline(always)]
    pub fn is_ours(&self, id: PartitionId) -> bool {
        self.owner(id) == self.reactor
    }

    #[inline]
    pub fn of(&self, owner: ReactorId) -> &[PartitionId] {
        &self.by_owner[owner.index()]
    }

    #[inline]
    pub fn ours(&self) -> &[PartitionId] {
        self.of(self.reactor)
    }

    pub fn set(&mut self, id: PartitionId, owner: ReactorId) {
        let before = std::mem::replace(&mut self.by_partition[id.index()], owner);
        if before != owner {
            self.by_owner[before.index()].retain(|&other| other != id);
            self.by_owner[owner.index()].push(id);
        }
    }
}
