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
/// The light connection is looked at after so many others.
const EVENTS_PER_LOOK: usize = 2;
const STALL: Duration = Duration::from_micros(200);

pub struct Flood {
    /// Half gets and half sets.
    bursts: Vec<Vec<u8>>,
    gets: Vec<Vec<u8>>,
    rng: fastrand::Rng,
}

#[derive(Default)]
pub struct Tally {
    /// Of the light connection, from when each get was due.
    pub latencies: Latencies,
    /// By address.
    pub per_second: Vec<f64>,
    /// The share of the time that the host kept this client from its CPU.
    pub stalled: f64,
}

struct Link {
    stream: TcpStream,
    heard_bytes: usize,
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
    ) -> Result<Tally> {
        let hit_bytes = format!("VALUE  0 {VALUE_BYTES}\r\n\r\nEND\r\n").len()
            + (KEY_BYTES + VALUE_BYTES) as usize;
        let burst_bytes = DEPTH / 2 * (hit_bytes + "STORED\r\n".len());
        let (epoll, mut links) = (Epoll::new(EpollCreateFlags::empty())?, Vec::new());
        for (class, &(address, count)) in bulk.iter().enumerate() {
            for _ in 0..count {
                let link = Link::connect(address)?;
                epoll
                    .add(&link.stream, EpollEvent::new(EpollFlags::EPOLLIN, links.len() as u64))?;
                links.push((link, class));
            }
        }
        let (mut light, mut sent, mut buffer) =
            (Link::connect(light)?, VecDeque::new(), vec![0; 64 << 10]);
        links.iter_mut().try_for_each(|(link, _)| link.send(&self.bursts, &mut self.rng))?;

        let mut tally = Tally { per_second: vec![0.0; bulk.len()], ..Tally::default() };
        let (mut now, mut events) = (Instant::now(), [EpollEvent::empty(); EVENTS_PER_LOOK]);
        let (mut due, start) = (now, now + warm_up);
        while now < start + time {
            let (gap, weight) = (now.elapsed(), f64::from(now >= start) / time.as_secs_f64());
            now += gap;
            tally.stalled += if gap > STALL { gap.as_secs_f64() * weight } else { 0.0 };
            if due <= now {
                light.send(&self.gets, &mut self.rng)?;
                sent.push_back(due);
                due += LIGHT_GAP.mul_f64(-(1.0 - self.rng.f64()).ln());
            }
            if !sent.is_empty() {
                for due in
                    sent.drain(..light.hear(hit_bytes, &mut buffer)?).filter(|&due| due >= start)
                {
                    tally.latencies.record(due.elapsed().as_nanos() as u64, 1);
                }
            }
            let ready = epoll.wait(&mut events, EpollTimeout::ZERO)?;
            for event in &events[..ready] {
                let (link, class) = &mut links[event.data() as usize];
                if link.hear(burst_bytes, &mut buffer)? > 0 {
                    if link.heard_bytes > 0 {
                        return Err("a burst's replies are too long".into());
                    }
                    tally.per_second[*class] += DEPTH as f64 * weight;
                    link.send(&self.bursts, &mut self.rng)?;
                }
            }
        }
        Ok(tally)
    }
}

impl Link {
    fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).and(stream.set_nonblocking(true))?;
        Ok(Self { stream, heard_bytes: 0 })
    }

    fn send(&mut self, choices: &[Vec<u8>], rng: &mut fastrand::Rng) -> Result<()> {
        Ok(self.stream.write_all(&choices[rng.usize(..choices.len())])?)
    }

    /// Gives how many replies of that length have become whole.
    fn hear(&mut self, reply_bytes: usize, buffer: &mut [u8]) -> Result<usize> {
        let heard_bytes = match self.stream.read(buffer) {
            Ok(0) => return Err("the server has closed a connection".into()),
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(0),
            count => self.heard_bytes + count?,
        };
        self.heard_bytes = heard_bytes % reply_bytes;
        Ok(heard_bytes / reply_bytes)
    }
}
