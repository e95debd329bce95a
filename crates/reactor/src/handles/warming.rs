//! How the process feeds a warming cache.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use tessera_steering::ReactorId;
use tessera_store::{Shipment, Warming, WarmingState};

use super::ControlHandle;
use crate::message::ControlMessage;
use crate::shard::{self, Parcel};

/// The caller must wake the reactors that a method gives.
#[derive(Clone)]
pub struct WarmingHandle {
    control: ControlHandle,
    shipped: u16,
}

/// Tells when a shipment has been installed.
pub struct Receipt(Receiver<Infallible>);

impl ControlHandle {
    pub fn warming(&self) -> WarmingHandle {
        WarmingHandle { control: self.clone(), shipped: 0 }
    }
}

impl WarmingHandle {
    pub fn progress(&self) -> &Warming {
        self.control.shared.pool.warming()
    }

    /// Whether `-I` allows an item. One that it does not is counted.
    pub fn admits(&self, key_bytes: usize, flags: u32, value_bytes: usize) -> bool {
        let fits = self.control.shared.limits.item_fits(key_bytes, flags, value_bytes);
        if !fits {
            self.progress().dropped_items.fetch_add(1, Relaxed);
        }
        fits
    }

    /// Whether further items would push others out of the cache.
    pub fn is_full(&self) -> bool {
        let pool = &self.control.shared.pool;
        pool.flash().is_none() && pool.free_blocks() < pool.capacity_blocks() / 64
    }

    /// The keys that requests are waiting for. Each must be answered, unless warming ends.
    pub fn wanted_keys(&self) -> &Receiver<Box<[u8]>> {
        &self.control.shared.wanted_keys.receiver
    }

    pub fn new_shipment(&self) -> Shipment {
        let shared = &self.control.shared;
        Shipment::new(shared.hasher, shared.options.partitions)
    }

    /// Shipments may overtake each other.
    #[must_use]
    pub fn ship(&mut self, shipment: Shipment) -> (Receipt, Option<ReactorId>) {
        let (sender, receiver) = bounded(0);
        if shipment.answers() == 0 {
            return (Receipt(receiver), None);
        }
        self.shipped = self.shipped.wrapping_add(1);
        let to = ReactorId(self.shipped % self.control.shared.active_set.len());
        let message = shard::Message::Install(Parcel::new(shipment, sender));
        (Receipt(receiver), self.control.post(to, ControlMessage::Shard(message)))
    }

    /// Call at the end even if the cache has ended warming itself, since requests may be waiting.
    #[must_use]
    pub fn end(&self, how: WarmingState) -> Vec<ReactorId> {
        self.progress().end(how);
        self.control.shared.pool.flash().inspect(|flash| flash.finish_loading());
        self.control.wake_all()
    }
}

impl Receipt {
    /// False if the shipment is still under way after that time.
    pub fn wait(&self, time: Duration) -> bool {
        self.0.recv_timeout(time) == Err(RecvTimeoutError::Disconnected)
    }
}
