//! Binds the listening sockets.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, UdpSocket};

use socket2::{Socket, Type};
use tessera_drivers::{ListeningSocket, Presence, bind_tcp, bind_udp, bind_unix, listen};
use tessera_host::Failure;
use tessera_reactor::{Listener, Protocol};

use super::inherited::Sockets;
use crate::auth::Certificates;
use crate::config::Config;
use crate::plan::listeners::{ResolvedAddress, is_lacking};

#[derive(Default)]
pub struct Listeners {
    pub described: Vec<Listener>,
    /// The names of those that clients can reach now.
    pub reachable: Vec<String>,
    /// TCP and unix.
    pub stream_sockets: Vec<ListeningSocket>,
    /// Each with its index in `described`.
    pub udp_sockets: Vec<(UdpSocket, usize)>,
    pub tcp_addresses: Vec<SocketAddr>,
    pub udp_addresses: Vec<SocketAddr>,
}

pub fn bind_metrics(
    addresses: &[SocketAddr],
    inherited: &mut Sockets,
) -> Result<Vec<TcpListener>, Failure> {
    const BACKLOG: i32 = 128;
    let mut bound = Vec::new();
    let addresses = inherited.addresses_for(addresses, Type::STREAM);
    let outcome = bind_each(&addresses, "metrics", |address, presence| {
        let socket = TcpListener::from(open_tcp((address, presence), BACKLOG, inherited)?);
        let address = socket.local_addr();
        bound.push(socket);
        address
    });
    outcome.map(|()| bound).map_err(|(address, cause)| {
        let problem = format!("cannot serve metrics on {address}: {cause}");
        Failure::System(format!("{problem}; change metrics.listen"))
    })
}

pub fn socket_kind(address: &ResolvedAddress) -> Type {
    if address.is_udp { Type::DGRAM } else { Type::STREAM }
}

fn open_tcp(
    (address, presence): (SocketAddr, Presence),
    backlog: i32,
    inherited: &mut Sockets,
) -> io::Result<Socket> {
    match inherited.take(address, Type::STREAM) {
        Some(socket) => listen(&socket, backlog).map(|()| socket),
        None => bind_tcp(address, presence, backlog),
    }
}

/// Binds the addresses of one name. Those that the machine lacks come last, and work from the
/// moment that they appear. memcached exits instead, but a floating address may come at any time.
fn bind_each(
    addresses: &[SocketAddr],
    service: &str,
    mut bind: impl FnMut(SocketAddr, Presence) -> io::Result<SocketAddr>,
) -> Result<(), (SocketAddr, io::Error)> {
    let mut lacking = Vec::new();
    for &address in addresses {
        match bind(address, Presence::Required) {
            Ok(_) => {}
            Err(cause) if is_lacking(&cause) => lacking.push(address),
            Err(cause) => return Err((address, cause)),
        }
    }
    let mut has_one = lacking.len() < addresses.len();
    // Where IPv6 is off, localhost still names `::1`, which is not about to appear.
    lacking.retain(|address| !(has_one && address.ip().is_loopback()));
    let mut refusal = None;
    for address in lacking {
        match bind(address, Presence::Awaited) {
            Ok(address) => {
                has_one = true;
                tracing::warn!(
                    "this machine lacks {}, so {service} will be served on {address} only once \
                     that address appears; correct it unless it is yet to come",
                    address.ip()
                );
            }
            Err(cause) if is_lacking(&cause) => refusal = Some((address, cause)),
            Err(cause) => return Err((address, cause)),
        }
    }
    refusal.filter(|_| !has_one).map_or(Ok(()), Err)
}

impl Listeners {
    /// An IPv6 address on a kernel without IPv6 is passed over if another address works.
    pub fn bind(
        all: &[ResolvedAddress],
        backlog: i32,
        certificates: Option<&Certificates>,
        inherited: &mut Sockets,
    ) -> Result<Self, Failure> {
        let (mut listeners, mut lacking) = (Self::default(), Vec::new());
        for resolved in all {
            let service = if resolved.is_udp { "UDP" } else { "TCP" };
            let addresses = inherited.addresses_for(&resolved.alternatives, socket_kind(resolved));
            let add = |address, presence| {
                listeners.add((address, presence), resolved, backlog, certificates, inherited)
            };
            match bind_each(&addresses, service, add) {
                Ok(()) => {}
                Err((address, cause)) if is_lacking(&cause) => {
                    lacking.push(cannot_listen(address, &cause))
                }
                Err((address, cause)) => return Err(cannot_listen(address, &cause)),
            }
        }
        if listeners.described.is_empty() && !lacking.is_empty() {
            return Err(lacking.swap_remove(0));
        }
        lacking.iter().for_each(|failure| tracing::warn!("{failure}"));
        Ok(listeners)
    }

    /// The socket belongs to whoever calls this. There is no TLS on it.
    pub fn add_unix(
        &mut self,
        config: &Config,
        protocol: Protocol,
        inherited: &mut Sockets,
    ) -> Result<(), Failure> {
        let path = &config.unix_socket;
        let socket = match inherited.take_unix(path.as_ref()) {
            Some(socket) => listen(&socket, config.backlog).map(|()| socket),
            None => bind_unix(path.as_ref(), config.unix_mask, config.backlog),
        };
        let socket = socket.map_err(|cause| {
            let remedy = if cause.kind() == ErrorKind::AddrInUse {
                "; a server or another file has that path"
            } else {
                ""
            };
            Failure::System(format!("cannot listen on {path}: {cause}{remedy}"))
        })?;
        self.stream_sockets.push(ListeningSocket {
            socket,
            number: self.described.len(),
            tls: None,
        });
        self.reachable.push(format!("unix:{path}"));
        self.described.push(Listener::new(format!("unix:{path}"), protocol));
        Ok(())
    }

    /// As memcached writes it to `MEMCACHED_PORT_FILENAME`.
    pub fn port_file(&self) -> String {
        let lines = |name, addresses: &[SocketAddr]| -> String {
            let line =
                |one: &SocketAddr| format!("{name} INET{}: {}\n", family_mark(one), one.port());
            addresses.iter().map(line).collect()
        };
        lines("TCP", &self.tcp_addresses) + &lines("UDP", &self.udp_addresses)
    }

    fn add(
        &mut self,
        (address, presence): (SocketAddr, Presence),
        resolved: &ResolvedAddress,
        backlog: i32,
        certificates: Option<&Certificates>,
        inherited: &mut Sockets,
    ) -> io::Result<SocketAddr> {
        let number = self.described.len();
        let (name, address) = if resolved.is_udp {
            let socket = match inherited.take(address, Type::DGRAM) {
                Some(socket) => socket.set_nonblocking(false).map(|()| socket.into()),
                None => bind_udp(address, presence),
            }?;
            let address = socket.local_addr()?;
            self.udp_sockets.push((socket, number));
            self.udp_addresses.push(address);
            ("udp", address)
        } else {
            let socket = open_tcp((address, presence), backlog, inherited)?;
            let address = socket.local_addr()?.as_socket().unwrap_or(address);
            let tls = certificates.zip(resolved.client_certs).map(|(all, mode)| all.slot(mode));
            self.stream_sockets.push(ListeningSocket { socket, number, tls });
            self.tcp_addresses.push(address);
            ("tcp", address)
        };
        let name = format!("{name}{}:{address}", family_mark(&address));
        let ResolvedAddress { protocol, priority, pin, .. } = *resolved;
        self.reachable.extend((presence == Presence::Required).then(|| name.clone()));
        self.described.push(Listener { name, protocol, priority, pin });
        Ok(address)
    }
}

fn family_mark(address: &SocketAddr) -> &'static str {
    if address.is_ipv6() { "6" } else { "" }
}

fn cannot_listen(address: SocketAddr, cause: &io::Error) -> Failure {
    let remedy = match cause.kind() {
        ErrorKind::AddrInUse => "stop the server that has the port, or choose another with -p",
        ErrorKind::PermissionDenied => "a port below 1024 needs root or CAP_NET_BIND_SERVICE",
        _ => "give -l an address that this machine has",
    };
    Failure::System(format!("cannot listen on {address}: {cause}; {remedy}"))
}
