//! Puts the reactors of one server together, and takes them apart at its end.

use std::sync::Arc;

use tessera_steering::{Inbox, Mailboxes};
use tessera_store::{Contents, Partition, PartitionId};

use crate::handles::{Admission, ControlHandle};
use crate::message::ControlMessage;
use crate::reactor::Reactor;
use crate::router::Mesh;
use crate::shared::{Options, Process, Shared};

/// A reactor before it has allocated anything, so that it can do so on its own CPU.
pub struct ReactorBuilder {
    shared: Arc<Shared>,
    mesh: Mesh,
    inbox: Inbox<ControlMessage>,
    mailboxes: Mailboxes<ControlMessage>,
    owned: Vec<(PartitionId, Partition)>,
}

impl ReactorBuilder {
    pub fn build(self) -> Reactor {
        let Self { shared, mesh, inbox, mailboxes, owned } = self;
        tessera_store::prefer_node(shared.options.reactor_nodes[mesh.id().index()]);
        tessera_store::use_block_cache(mesh.id().index());
        Reactor::new(shared, mesh, inbox, &mailboxes, owned)
    }
}

/// Gives one builder per reactor, in the order of their ids. `contents` began as
/// [`Options::empty_contents`].
pub fn build(
    options: Options,
    mut contents: Contents,
    process: Box<dyn Process>,
) -> (Admission, Vec<ReactorBuilder>) {
    let (doorbells, meshes) = tessera_steering::mesh(options.layout(), options.ring_slots);
    let (mailboxes, inboxes) = tessera_steering::mailboxes(options.reactors());
    let shared = Arc::new(Shared::new(options, &mut contents, process, doorbells));
    let builder = |(mesh, inbox)| {
        let (shared, mailboxes) = (Arc::clone(&shared), mailboxes.clone());
        ReactorBuilder { shared, mesh, inbox, mailboxes, owned: Vec::new() }
    };
    let mut builders = Vec::from_iter(meshes.into_iter().zip(inboxes).map(builder));
    let partitions = (0..).map(PartitionId).zip(contents.partitions);
    for (partition, owner) in partitions.zip(shared.options.first_owners()) {
        builders[owner.index()].owned.push(partition);
    }
    (Admission::new(ControlHandle::new(shared, mailboxes)), builders)
}

/// For all of a server's reactors, once they have halted. `now_ns` is by their clock.
pub fn take_contents(reactors: &mut [Reactor], now_ns: u64) -> Contents {
    let mut partitions = Vec::new();
    reactors.iter_mut().for_each(|reactor| partitions.extend(reactor.give_up_partitions(now_ns)));
    let shared = reactors[0].shared();
    assert_eq!(partitions.len(), usize::from(shared.options.partitions.get()));
    partitions.sort_by_key(|(id, _)| *id);
    Contents {
        pool: Arc::clone(&shared.pool),
        hasher: shared.hasher,
        nodes: vec![None; partitions.len()],
        partitions: partitions.into_iter().map(|(_, partition)| partition).collect(),
        pending_flush: shared.flushes.pending(),
    }
}
