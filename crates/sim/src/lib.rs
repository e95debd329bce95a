//! Real reactors under a driver that has no sockets, threads or clock.
//!
//! The caller decides which reactor turns next and how the network cuts up the bytes, so a run can
//! be replayed from a seed, and a benchmark measures the server and not the kernel. A
//! [`Scenario`] decides it from measured [`Costs`], as if each reactor had a CPU.
//!
//! This crate is internal to Tessera, and its interface may change in any release.

#![forbid(unsafe_code)]

mod calibrate;
mod clients;
mod costs;
mod disk;
mod driver;
mod standalone;
mod timed;
mod wire;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use tessera_flash::Io;
use tessera_reactor::{
    Admission, Cipher, DeferredCommand, DiskOperation, Eviction, Features, Listener, Options,
    PartitionMode, Policy, Priority, Process, Protocol, ReactorId, Responder, Scheduling,
    SteeringMode,
};

pub use crate::calibrate::Calibrator;
pub use crate::clients::Traffic;
pub use crate::costs::Costs;
pub use crate::disk::{Disk, Fault};
use crate::driver::SimDriver;
pub use crate::standalone::StandaloneReactor;
pub use crate::timed::{
    Forecast, Mix, MixForecast, Ramp, RampForecast, RampStudy, Scenario, Weight,
};
pub use crate::wire::{Wire, WireId};

/// The Unix time at which virtual time is zero.
const STARTED: Duration = Duration::from_secs(1_700_000_000);

/// `tesserad`'s defaults, with a fixed hash seed and no spinning.
pub fn options(reactors: u16) -> Options {
    Options {
        reactor_cpus: vec![None; reactors.into()],
        may_float: false,
        reactor_nodes: vec![None; reactors.into()],
        reactor_groups: (0..reactors).collect(),
        partition_mode: PartitionMode::SharedNothing,
        rebalance: true,
        hot_keys: true,
        churn: false,
        scheduling: Scheduling::default(),
        elastic: None,
        partitions: NonZeroU16::new(8 * reactors).expect("a server has a reactor"),
        memory_bytes: 64 << 20,
        max_memory_bytes: usize::MAX,
        max_item_bytes: 1 << 20,
        evictions: true,
        eviction: Eviction::default(),
        sizing: true,
        namespaces: Vec::new(),
        flash: None,
        max_connections: 1024,
        steering: SteeringMode::Eventfd,
        spin_us: 0,
        ring_slots: 16,
        oversubscribed: false,
        hash_seed: 1,
        started: STARTED,
        listeners: listeners(Priority::Normal),
        login: None,
        features: Features::default(),
        is_timed: false,
    }
}

/// `tesserad`'s defaults, with a fixed hash seed.
pub fn spinning(reactors: u16) -> Options {
    Options { steering: SteeringMode::Adaptive, spin_us: 50, ..options(reactors) }
}

/// Flash of one file, for a cache of `memory_bytes`.
pub fn flash(segments: usize, segment_bytes: usize, memory_bytes: usize) -> tessera_flash::Options {
    let geometry =
        tessera_flash::Geometry::new(&[(segments * segment_bytes) as u64], segment_bytes);
    tessera_flash::Options {
        read_alignment: 512,
        ..tessera_flash::Options::new(geometry, memory_bytes, 1)
    }
}

/// A normal listener, and a second of this priority.
pub fn listeners(priority: Priority) -> Vec<Listener> {
    let normal = Listener::new("memory".into(), Protocol::Either);
    vec![normal.clone(), Listener { priority, ..normal }]
}

/// Connections are assigned in rotation, and stay.
pub fn in_rotation() -> Scheduling {
    Scheduling { policy: Policy::QueueAffinity, stealing: false, ..Scheduling::default() }
}

pub struct Simulation {
    admission: Admission,
    drivers: Vec<SimDriver>,
    wires: Vec<Wire>,
    kernel: Arc<Kernel>,
    pub disk: Disk,
    /// The operations for which this is true wait for [`Self::finish_disk`]. Others end at once.
    pub holds_disk: fn(&Io) -> bool,
    /// With their reactors, the oldest first.
    held: Vec<(usize, DiskOperation)>,
    pub now_ns: u64,
}

impl Simulation {
    /// What a turn takes in [`Self::settle`].
    const TURN_NS: u64 = 1000;

    pub fn new(options: Options) -> Self {
        let contents = options.empty_contents();
        let run_queue_ns = options.reactor_cpus.iter().map(|_| 0.into()).collect();
        let kernel = Arc::new(Kernel { clock_step_seconds: 0.into(), run_queue_ns });
        let process = NoProcess(Arc::clone(&kernel));
        let (admission, builders) = tessera_reactor::build(options, contents, Box::new(process));
        let drivers = builders.into_iter().map(|builder| SimDriver::new(builder.build())).collect();
        let (wires, disk, held) = Default::default();
        Self { admission, drivers, wires, kernel, disk, holds_disk: |_| false, held, now_ns: 0 }
    }

    pub fn connect(&mut self) -> WireId {
        self.connect_to(0, None)
    }

    pub fn connect_to(&mut self, listener: usize, receive_source: Option<u32>) -> WireId {
        self.admit(listener, receive_source, None)
    }

    /// The wire carries what the cipher encrypts and decrypts.
    pub fn connect_with(&mut self, cipher: Box<dyn Cipher>) -> WireId {
        self.admit(0, None, Some(cipher))
    }

    fn admit(
        &mut self,
        listener: usize,
        receive_source: Option<u32>,
        cipher: Option<Box<dyn Cipher>>,
    ) -> WireId {
        /// Above those of the listeners.
        const FIRST_NUMBER: usize = 100;
        let id = WireId(self.wires.len());
        self.wires.push(Wire { receive_source, ..Wire::default() });
        let client = self.admission.register((FIRST_NUMBER + id.0) as u32, listener, None);
        if let Some(sleeper) =
            self.admission.admit(client, Box::new(id), cipher, receive_source, self.now_ns)
        {
            self.drivers[sleeper.index()].wake();
        }
        id
    }

    pub fn deliver(&mut self, datagram: &[u8], responder: Responder) {
        if let Some(sleeper) = self.admission.deliver(0, datagram, responder, self.now_ns) {
            self.drivers[sleeper.index()].wake();
        }
    }

    pub fn wire(&mut self, id: WireId) -> &mut Wire {
        &mut self.wires[id.0]
    }

    pub fn admission(&self) -> Admission {
        self.admission.clone()
    }

    pub fn reactors(&self) -> usize {
        self.drivers.len()
    }

    pub fn active_reactors(&self) -> u16 {
        self.drivers[0].reactor.active_reactors()
    }

    /// Sets the wall clock forward, or back if `seconds` is negative.
    pub fn step_wall_clock(&mut self, seconds: i64) {
        self.kernel.clock_step_seconds.fetch_add(seconds, Relaxed);
    }

    /// The reactor will be told that it has waited so much longer for its CPU.
    pub fn add_run_queue_time(&mut self, reactor: usize, time: Duration) {
        self.kernel.run_queue_ns[reactor].fetch_add(time.as_nanos() as u64, Relaxed);
    }

    /// Call when the arbiter has changed a core grant.
    pub fn grants_changed(&mut self) {
        self.wake_any(self.admission.control_handle().grants_changed());
    }

    /// Wakes the sleeping reactors that a call to `ControlHandle` has returned.
    pub fn wake_any(&mut self, sleepers: impl IntoIterator<Item = ReactorId>) {
        sleepers.into_iter().for_each(|sleeper| self.drivers[sleeper.index()].wake());
    }

    /// Whether a real driver would be out of its sleep.
    pub fn is_runnable(&self, reactor: usize) -> bool {
        self.drivers[reactor].is_runnable(&self.wires, self.now_ns)
    }

    /// One turn. `cut` is told how many bytes a read or send could move, and says how many it does.
    pub fn turn(&mut self, reactor: usize, cut: impl FnMut(usize) -> usize) {
        self.drivers[reactor].work(&mut self.wires, self.now_ns, cut);
        self.drivers[reactor].rest(self.now_ns);
        while let Some(peer) = self.drivers[reactor].woken.pop() {
            self.drivers[peer.index()].wake();
        }
        if !self.drivers[reactor].disk_requests.is_empty() {
            self.take_disk_requests(reactor);
        }
    }

    /// The oldest first.
    pub fn held_disk_operations(&self) -> impl ExactSizeIterator<Item = &Io> {
        self.held.iter().map(|(_, operation)| &operation.io)
    }

    /// Ends the operation at this place among the held ones.
    pub fn finish_disk(&mut self, place: usize, fault: Option<Fault>) {
        let (reactor, mut operation) = self.held.remove(place);
        let moved = self.disk.perform(&mut operation.io, fault);
        self.drivers[reactor].disk_results.push((operation, moved));
        self.drivers[reactor].wake();
    }

    #[cold]
    fn take_disk_requests(&mut self, reactor: usize) {
        for operation in std::mem::take(&mut self.drivers[reactor].disk_requests) {
            let is_held = (self.holds_disk)(&operation.io);
            self.held.push((reactor, operation));
            if !is_held {
                self.finish_disk(self.held.len() - 1, None);
            }
        }
    }

    /// Turns the reactors in rotation, over a perfect network, until all of them sleep.
    pub fn settle(&mut self) {
        let (mut reactor, mut sleepers) = (0, 0);
        while sleepers < self.reactors() {
            sleepers += 1;
            if self.is_runnable(reactor) {
                self.turn(reactor, |bytes| bytes);
                self.now_ns += Self::TURN_NS;
                sleepers = 0;
            }
            reactor = (reactor + 1) % self.reactors();
        }
    }

    /// Gives each reactor with its connections, to be turned by a thread of its own.
    pub fn into_standalone(mut self) -> Vec<StandaloneReactor> {
        self.settle();
        let (drivers, wires) = (self.drivers.into_iter(), &mut self.wires);
        drivers.map(|driver| StandaloneReactor::new(driver, wires, self.now_ns)).collect()
    }

    /// Lets time go by, with each reactor waking when its timer expires.
    pub fn pass(&mut self, time: Duration) {
        let end_ns = self.now_ns + time.as_nanos() as u64;
        self.settle();
        while self.now_ns < end_ns {
            self.now_ns =
                self.drivers.iter().filter_map(SimDriver::sleeps_until_ns).fold(end_ns, u64::min);
            self.settle();
        }
    }
}

/// What a test has the kernel report.
struct Kernel {
    clock_step_seconds: AtomicI64,
    /// By reactor.
    run_queue_ns: Vec<AtomicU64>,
}

struct NoProcess(Arc<Kernel>);

impl Process for NoProcess {
    fn id(&self) -> u32 {
        0
    }

    fn cpu_time(&self) -> [Duration; 2] {
        [Duration::ZERO; 2]
    }

    fn thread_time(&self) -> Duration {
        Duration::ZERO
    }

    fn run_queue_time(&self, reactor: ReactorId) -> Option<Duration> {
        Some(Duration::from_nanos(self.0.run_queue_ns[reactor.index()].load(Relaxed)))
    }

    fn set_floating(&self, _: ReactorId, _: bool) -> bool {
        true
    }

    fn buffers_freed(&self, _: usize) {}

    fn clock_step_seconds(&self) -> i64 {
        self.0.clock_step_seconds.load(Relaxed)
    }

    fn verbosity(&self) -> u32 {
        0
    }

    fn set_verbosity(&self, _: u32) {}

    fn other_stats(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    fn other_settings(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn reset_stats(&self) {}

    fn accepts_login(&self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn refresh_certificates(&self, command: DeferredCommand) {
        // The reactor that asked is in its turn, and so needs no waking.
        let _ = command.finish("SERVER_ERROR a simulation has no certificates");
    }

    fn shut_down(&self, _: bool) {}
}
