//! A client that can saturate a reactor from one CPU, with a light connection beside the flood.
//!
//! `tessera-load` checks every value, and so is no faster than the server. This one sends bursts
//! that it has made beforehand, and checks only the length of their replies.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use tessera_load::{KeyBuffer, Latencies};

use crate::{ITEMS, KEY_BYTES, Result, VALUE_BYTES, items};

const DEPTH: usize = 32;
const BURSTS: usize = 16_384;
const LIGHT_GAP: Duration = Duration::from_millis(1);
/// Few, so that the light connection is read again soon.
const EVENTS_PER_WAIT: usize = 2;
const STALL: Duration = Duration::from_micros(200);

pub struct Flood {
    /// Half gets and half sets.
    bursts: Vec<Vec<u8>>,
    gets: Vec<Vec<u8>>,
    rng: fastrand::Rng,
}

#[derive(Default)]
pub struct FloodResult {
    /// Of the light connection, from when each get was due.
    pub latencies: Latencies,
    /// By address.
    pub per_second: Vec<f64>,
    /// The share of the time that the host kept this client from its CPU.
    pub stalled: f64,
}

pub struct Connection {
    stream: TcpStream,
    received_bytes: usize,
}

impl Flood {
    pub fn new() -> Self {
        let (items, mut rng, mut key) =
            (items(VALUE_BYTES), fastrand::Rng::with_seed(1), KeyBuffer::default());
        let mut request = |is_set: bool| {
            let (id, sizes) = (rng.u64(..ITEMS), format!(" 0 0 {VALUE_BYTES}\r\n"));
            match (items.key(id, &mut key), is_set) {
                (key, true) => [b"set ", key, sizes.as_bytes(), items.value(id), b"\r\n"].concat(),
                (key, false) => [b"get ", key, b"\r\n"].concat(),
            }
        };
        let bursts = (0..BURSTS)
            .map(|_| (0..DEPTH).flat_map(|place| request(place % 2 == 0)).collect())
            .collect();
        Self { bursts, gets: (0..BURSTS).map(|_| request(false)).collect(), rng }
    }

    /// `bulk` has addresses, each with its number of connections.
    pub fn run(
        &mut self,
        bulk: &[(&str, usize)],
        light: &str,
        [warm_up, time]: [Duration; 2],
    ) -> Result<FloodResult> {
        let hit_bytes = format!("VALUE  0 {VALUE_BYTES}\r\n\r\nEND\r\n").len()
            + (KEY_BYTES + VALUE_BYTES) as usize;
        let burst_bytes = DEPTH / 2 * (hit_bytes + "STORED\r\n".len());
        let (epoll, mut connections) = (Epoll::new(EpollCreateFlags::empty())?, Vec::new());
        for (class, &(address, count)) in bulk.iter().enumerate() {
            for _ in 0..count {
                let connection = Connection::connect(address)?;
                epoll.add(
                    &connection.stream,
                    EpollEvent::new(EpollFlags::EPOLLIN, connections.len() as u64),
                )?;
                connections.push((connection, class));
            }
        }
        let (mut light, mut sent, mut buffer) =
            (Connection::connect(light)?, VecDeque::new(), vec![0; 64 << 10]);
        connections
            .iter_mut()
            .try_for_each(|(connection, _)| connection.send(&self.bursts, &mut self.rng))?;

        let mut result =
            FloodResult { per_second: vec![0.0; bulk.len()], ..FloodResult::default() };
        let (mut now, mut events) = (Instant::now(), [EpollEvent::empty(); EVENTS_PER_WAIT]);
        let (mut due, start) = (now, now + warm_up);
        while now < start + time {
            let (gap, weight) = (now.elapsed(), f64::from(now >= start) / time.as_secs_f64());
            now += gap;
            result.stalled += if gap > STALL { gap.as_secs_f64() * weight } else { 0.0 };
            if due <= now {
                light.send(&self.gets, &mut self.rng)?;
                sent.push_back(due);
                due += LIGHT_GAP.mul_f64(-(1.0 - self.rng.f64()).ln());
            }
            if !sent.is_empty() {
                for due in
                    sent.drain(..light.receive(hit_bytes, &mut buffer)?).filter(|&due| due >= start)
                {
                    result.latencies.record(due.elapsed().as_nanos() as u64, 1);
                }
            }
            let ready = epoll.wait(&mut events, EpollTimeout::ZERO)?;
            for event in &events[..ready] {
                let (connection, class) = &mut connections[event.data() as usize];
                if connection.receive(burst_bytes, &mut buffer)? > 0 {
                    if connection.received_bytes > 0 {
                        return Err("a burst's replies are too long".into());
                    }
                    result.per_second[*class] += DEPTH as f64 * weight;
                    connection.send(&self.bursts, &mut self.rng)?;
                }
            }
        }
        Ok(result)
    }
}

impl Connection {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
        Ok(Self { stream, received_bytes: 0 })
    }

    pub fn send(&mut self, choices: &[Vec<u8>], rng: &mut fastrand::Rng) -> Result<()> {
        Ok(self.stream.write_all(&choices[rng.usize(..choices.len())])?)
    }

    /// Gives how many replies of that length have become whole.
    pub fn receive(&mut self, reply_bytes: usize, buffer: &mut [u8]) -> Result<usize> {
        let received_bytes = match self.stream.read(buffer) {
            Ok(0) => return Err("the server has closed a connection".into()),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(0),
            count => self.received_bytes + count?,
        };
        self.received_bytes = received_bytes % reply_bytes;
        Ok(received_bytes / reply_bytes)
    }
}
