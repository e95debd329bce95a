//! System calls, on a loopback connection of our own.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout};

use super::mean_ns;
use crate::Costs;

const CALLS: u32 = 500;
const SMALL_BYTES: usize = 64;
const LARGE_KIB: usize = 16;

pub(super) fn measure(costs: &mut Costs) -> io::Result<()> {
    let (epoll, events) = (Epoll::new(EpollCreateFlags::empty())?, &mut [EpollEvent::empty()]);
    costs.system_call = mean_ns(CALLS, || Ok(epoll.wait(events, EpollTimeout::ZERO).map(drop)?))?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let (mut server, _) = listener.accept()?;
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    }
    let mut serving_ns = |reply_bytes| {
        let (request, reply) = (&mut [0; SMALL_BYTES], &mut vec![0; reply_bytes]);
        let mut spent = Duration::ZERO;
        for _ in 0..CALLS {
            client.write_all(request)?;
            let started = Instant::now();
            server.read_exact(request)?;
            server.write_all(reply)?;
            spent += started.elapsed();
            client.read_exact(reply)?;
        }
        io::Result::Ok(spent.as_nanos() as f64 / f64::from(CALLS))
    };
    costs.socket = serving_ns(SMALL_BYTES)?;
    costs.socket_kib = (serving_ns(LARGE_KIB << 10)? - costs.socket) / LARGE_KIB as f64;
    Ok(())
}
