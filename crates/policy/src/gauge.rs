//! What is known of a reactor's load, and of a connection's part in it.

use crate::Average;

/// The weight of a new figure for the service time, as in SKQ.
const SERVICE_WEIGHT: f64 = 0.05;
/// A count has to lead by this many standard errors, and by this many times a connection's own.
/// Above one, so that the count leads no less after a move.
const COUNT_ERRORS: f64 = 2.5;
const COUNT_MARGIN: f64 = 1.5;
/// Clients that wait for each reply ask faster where they are served faster, up to this factor.
const MAX_SPEED_UP: f64 = 2.5;
/// Among equal numbers of connections, so many times more have to be active.
const ACTIVE_MARGIN: f64 = 1.5;
/// Beyond this share of its time, a reactor's queue grows quickly.
const SPARE_BELOW: f64 = 0.8;
/// Less is within what moving partitions leaves uneven.
const EXECUTION_MARGIN: f64 = 0.12;

/// Work by its counts, which the host's noise does not touch. In a gauge they are per second.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand<T = f64> {
    /// Of sockets.
    pub reads: T,
    /// Received and sent.
    pub bytes: T,
    pub keys_parsed: T,
    pub keys_executed: T,
}

impl Demand {
    /// Roughly what it takes on today's machines. Only ratios of this matter.
    pub fn nominal_ns(&self) -> f64 {
        self.reads * 6000.0
            + self.bytes * 0.1
            + self.keys_parsed * 60.0
            + self.keys_executed * 170.0
    }

    pub fn times(self, factor: f64) -> Self {
        self.map(|count| count * factor)
    }
}

impl<T> Demand<T> {
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Demand<U> {
        self.zip(Demand::<()>::default(), |count, ()| change(count))
    }

    pub fn zip<U, V>(self, other: Demand<U>, mut join: impl FnMut(T, U) -> V) -> Demand<V> {
        Demand {
            reads: join(self.reads, other.reads),
            bytes: join(self.bytes, other.bytes),
            keys_parsed: join(self.keys_parsed, other.keys_parsed),
            keys_executed: join(self.keys_executed, other.keys_executed),
        }
    }
}

/// One reactor over a short time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// A share of the time.
    pub busy: f64,
    /// The events that it is handling, averaged over the time. An event is a connection or a peer's
    /// batch that a turn attends to.
    pub queue_length: f64,
    /// For each event, if there was any.
    pub service_ns: Option<f64>,
    /// The connections that it has read from.
    pub active: f64,
    pub demand: Demand,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gauge {
    pub(crate) busy: Average,
    queue_length: Average,
    service_ns: f64,
    active: Average,
    demand: Demand<Average>,
    /// How long it has been awake without turning.
    pub stalled_ns: f64,
}

/// What a connection takes along when it moves.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionLoad {
    pub(crate) busy: f64,
    queue_length: f64,
    active: f64,
    demand: Demand,
}

impl Gauge {
    pub fn steady(sample: Sample) -> Self {
        Self {
            busy: Average::steady(sample.busy),
            queue_length: Average::steady(sample.queue_length),
            service_ns: sample.service_ns.unwrap_or(0.0),
            active: Average::steady(sample.active),
            demand: sample.demand.map(Average::steady),
            stalled_ns: 0.0,
        }
    }

    pub fn add(&mut self, sample: Sample) {
        self.busy.add(sample.busy);
        self.queue_length.add(sample.queue_length);
        self.active.add(sample.active);
        if let Some(service_ns) = sample.service_ns {
            let weight = if self.service_ns == 0.0 { 1.0 } else { SERVICE_WEIGHT };
            self.service_ns += (service_ns - self.service_ns) * weight;
        }
        self.change_demand(sample.demand, Average::add);
    }

    /// Whether it can take on work that would otherwise go to a peer.
    pub fn has_time_to_spare(&self) -> bool {
        self.busy.mean() < SPARE_BELOW
    }

    /// Of one of its connections.
    pub fn connection_load(&self, demand: Demand) -> ConnectionLoad {
        let whole_ns = self.demand.map(|count| count.mean()).nominal_ns();
        let share = (demand.nominal_ns() / whole_ns.max(1.0)).min(1.0);
        let (busy, queue_length) = (self.busy.mean() * share, self.queue_length.mean() * share);
        let active = (demand.reads / self.reads_each()).min(1.0);
        ConnectionLoad { busy, queue_length, active, demand }
    }

    /// So that the next decision need not wait for samples to show the move.
    pub fn take_on(&mut self, load: &ConnectionLoad) {
        self.shift(load, 1.0);
    }

    pub fn shed(&mut self, load: &ConnectionLoad) {
        self.shift(load, -1.0);
    }

    /// A stalled thread shows a short queue, because it shows nothing new. SKQ's guard keeps its
    /// expected start from lying in the past; a connection stays, so we expect as long again.
    pub(crate) fn expected_wait_ns(&self) -> Average {
        self.queue_length.scaled(self.service_ns, self.stalled_ns)
    }

    pub(crate) fn wait_due_to(&self, load: &ConnectionLoad) -> f64 {
        load.queue_length * self.service_ns
    }

    /// Time alone is poor evidence: a noisy host makes one of two equal reactors look busier, and
    /// then the other. So a connection leaves only a reactor that leads by some count too.
    pub(crate) fn has_more_to_do(
        &self,
        other: &Self,
        load: &ConnectionLoad,
        speed_up: f64,
        by_execution: bool,
    ) -> bool {
        let lead =
            |own: Average, its: Average| own.lead_over(&its.scaled(speed_up, 0.0), COUNT_ERRORS);
        let leads = self.demand.zip(other.demand, lead);
        let Demand { reads, bytes, keys_parsed, .. } =
            leads.zip(load.demand, |lead, own| lead > own * COUNT_MARGIN);
        let [own, its] = [self, other].map(|gauge| gauge.demand.keys_executed);
        let executes_more = own.lead_over(&its, COUNT_ERRORS) > its.mean() * EXECUTION_MARGIN;
        reads || bytes || keys_parsed || (by_execution && executes_more)
    }

    /// By how much its counts may exceed the other's merely because it serves its clients faster.
    pub(crate) fn speed_up(
        &self,
        other: &Self,
        load: &ConnectionLoad,
        has_more_connections: bool,
    ) -> f64 {
        // Reads per active connection understate the speed-up between reactors with about as many
        // connections, because the slower one also reads from fewer of them in a window. The faster
        // one would then seem to have more to do, so their total reads are compared instead.
        let has_as_many =
            !has_more_connections && self.active.mean() < other.active.mean() * ACTIVE_MARGIN;
        let ratio = match has_as_many {
            true => (self.demand.reads.mean() + 1.0) / (other.demand.reads.mean() + 1.0),
            false => self.reads_each() / other.reads_each(),
        };
        let is_ordinary = load.demand.reads < other.reads_each() * MAX_SPEED_UP;
        if is_ordinary { ratio.clamp(1.0, MAX_SPEED_UP) } else { 1.0 }
    }

    /// Moving a reactor's only active connection would just swap two reactors' roles. The margins
    /// on its load do not rule that out: measured just after a stall, the connection looks like a
    /// small part of a load that is all its own, and it would move back and forth.
    pub(crate) fn has_one_active(&self) -> bool {
        self.active.mean() < 1.5
    }

    /// Of an active connection.
    fn reads_each(&self) -> f64 {
        (self.demand.reads.mean() + 1.0) / self.active.mean().max(0.01)
    }

    fn shift(&mut self, load: &ConnectionLoad, sign: f64) {
        self.busy.shift(load.busy * sign);
        self.queue_length.shift(load.queue_length * sign);
        self.active.shift(load.active * sign);
        self.change_demand(load.demand.times(sign), Average::shift);
    }

    fn change_demand(&mut self, by: Demand, change: fn(&mut Average, f64)) {
        self.demand = self.demand.zip(by, |mut average, by| {
            change(&mut average, by);
            average
        });
    }
}
