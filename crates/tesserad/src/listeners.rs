//! From the configured addresses to listening sockets.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};

use nix::libc::EAFNOSUPPORT;
use tessera_drivers::{Door, Presence, bind_tcp, bind_udp, bind_unix};
use tessera_host::Failure;
use tessera_reactor::{Listener, Priority, Protocol, ReactorId};

use crate::config::{Address, ClientCerts, Config, LISTENER_ADDRESS, ListenerTable, TlsPrefix};
use crate::logins::Logins;
use crate::tls::Certificates;

/// One configured address, for TCP or for UDP.
pub struct Wanted {
    /// A name may stand for several addresses, of either family.
    alternatives: Vec<SocketAddr>,
    is_udp: bool,
    protocol: Protocol,
    priority: Priority,
    pin: Option<ReactorId>,
    /// `None` without TLS.
    pub client_certs: Option<ClientCerts>,
}

/// What one socket is bound to.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub is_udp: bool,
}

#[derive(Default)]
pub struct Listeners {
    pub described: Vec<Listener>,
    /// The names of those that clients can reach now.
    pub reachable: Vec<String>,
    pub doors: Vec<Door>,
    /// Each with its place in `described`.
    pub udp_sockets: Vec<(UdpSocket, usize)>,
    pub tcp_addresses: Vec<SocketAddr>,
    pub udp_addresses: Vec<SocketAddr>,
}

pub fn resolve(config: &Config, logins: Option<&Logins>) -> Result<Vec<Wanted>, Failure> {
    if !config.unix_socket.is_empty() {
        return Ok(Vec::new());
    }
    let everywhere = Address { host: "*".into(), ..Address::default() };
    let default =
        (config.listen.is_empty() && config.has_default_listener()).then_some(&everywhere);
    let listed =
        Vec::from_iter(config.listen.iter().chain(default).cloned().map(ListenerTable::new));
    let tables = config.listeners.iter().map(|table| (LISTENER_ADDRESS, table));
    let mut wanted = Vec::new();
    for (key, table) in listed.iter().map(|table| ("network.listen", table)).chain(tables) {
        let (address, priority, pin) = (&table.address, table.priority, table.pin.map(ReactorId));
        let objection = |problem: &dyn Display| {
            let problem = format!("names {address}, {problem}");
            // The key's own origin is that of the last table.
            match &table.origin {
                Some(origin) => origin.failure(format_args!("{key} {problem}")),
                None => config.objection(key, problem),
            }
        };
        let protocol = match (address.protocol, logins.map(Logins::protocol)) {
            (None, _) => protocol(config, logins)?,
            (Some(own), None) => own,
            (Some(own), Some(needed)) if own == needed || own == Protocol::Either => needed,
            _ => return Err(objection(&"but clients could not log in with that protocol")),
        };
        let client_certs = match address.tls {
            Some(_) if !config.tls.enabled => return Err(objection(&"but TLS is off; add -Z")),
            None => config.tls.enabled.then_some(config.tls.client_certs),
            Some(TlsPrefix::Plain) => None,
            Some(TlsPrefix::NoClientCertificate) => Some(ClientCerts::None),
            Some(TlsPrefix::ClientCertificate) => Some(ClientCerts::Required),
        };
        // The kernel's number for any free port is zero.
        let number = |port: i32| (port != 0).then_some(port.max(0) as u16);
        let udp_port = number(config.udp_port).map(|port| address.port.unwrap_or(port));
        for (is_udp, port) in [(false, address.port.or(number(config.port))), (true, udp_port)] {
            let Some(port) = port else { continue };
            let mut alternatives = look_up(&address.host, port)
                .map_err(|cause| objection(&format_args!("which cannot be resolved: {cause}")))?;
            // A host's name and its address may both be listed, but not with different rules.
            for earlier in wanted.iter().filter(|earlier: &&Wanted| earlier.is_udp == is_udp) {
                let is_repeat = |one: &SocketAddr| port != 0 && earlier.alternatives.contains(one);
                let agrees = (earlier.protocol, earlier.client_certs) == (protocol, client_certs);
                if !agrees && alternatives.iter().any(is_repeat) {
                    return Err(objection(&"but that address is listed with other prefixes too"));
                }
                if (earlier.priority, earlier.pin) != (priority, pin)
                    && alternatives.iter().any(is_repeat)
                {
                    return Err(objection(
                        &"but that address is listed with another priority or reactor too",
                    ));
                }
                alternatives.retain(|one| !is_repeat(one));
            }
            wanted.push(Wanted { alternatives, is_udp, protocol, priority, pin, client_certs });
        }
    }
    Ok(wanted)
}

pub fn resolve_metrics(config: &Config) -> Result<Vec<SocketAddr>, Failure> {
    let Some(address) = &config.metrics else { return Ok(Vec::new()) };
    look_up(&address.host, address.port.unwrap_or_default()).map_err(|cause| {
        let problem = format!("names {address}, which cannot be resolved: {cause}");
        config.objection("metrics.listen", problem)
    })
}

pub fn bind_metrics(addresses: &[SocketAddr]) -> Result<Vec<TcpListener>, Failure> {
    const BACKLOG: i32 = 128;
    let mut bound = Vec::new();
    let outcome = bind_each(addresses, "metrics", |address, presence| {
        let socket = TcpListener::from(bind_tcp(address, presence, BACKLOG)?);
        let address = socket.local_addr();
        bound.push(socket);
        address
    });
    outcome.map(|()| bound).map_err(|(address, cause)| {
        let problem = format!("cannot serve metrics on {address}: {cause}");
        Failure::System(format!("{problem}; change metrics.listen"))
    })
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

/// The protocol of listeners that do not name their own.
pub fn protocol(config: &Config, logins: Option<&Logins>) -> Result<Protocol, Failure> {
    let Some(needed) = logins.map(Logins::protocol) else { return Ok(config.protocol) };
    let is_open =
        config.protocol == Protocol::Either && !config.is_given_by_flag("network.protocol");
    if is_open || config.protocol == needed {
        return Ok(needed);
    }
    Err(config
        .objection("network.protocol", "must be ascii with -Y and binary with -S, or be left out"))
}

fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    match host {
        "*" => Ok(vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()]),
        _ => (host, port).to_socket_addrs().map(Vec::from_iter),
    }
}

impl Endpoint {
    /// Whether the two cannot be bound at once.
    pub fn clashes_with(self, other: Self) -> bool {
        let kind = |one: Self| (one.is_udp, one.address.is_ipv6(), one.address.port());
        let [ours, theirs] = [self, other].map(|one| one.address.ip());
        let overlaps =
            self.address == other.address || ours.is_unspecified() || theirs.is_unspecified();
        kind(self) == kind(other) && self.address.port() != 0 && overlaps
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.address, if self.is_udp { " (UDP)" } else { "" })
    }
}

impl Wanted {
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.alternatives.iter().map(|&address| Endpoint { address, is_udp: self.is_udp })
    }

    /// Its addresses that other hosts can reach.
    pub fn public(&self) -> impl Iterator<Item = Endpoint> {
        self.endpoints().filter(|one| !one.address.ip().to_canonical().is_loopback())
    }

    /// Its addresses that other hosts can use without a certificate.
    pub fn open_to_strangers(&self) -> impl Iterator<Item = String> {
        let is_guarded = !self.is_udp && self.client_certs == Some(ClientCerts::Required);
        self.public().filter(move |_| !is_guarded).map(|one| one.to_string())
    }
}

impl Listeners {
    /// An IPv6 address on a kernel without IPv6 is passed over if another address works.
    pub fn bind(
        all: &[Wanted],
        backlog: i32,
        certificates: Option<&Certificates>,
    ) -> Result<Self, Failure> {
        let (mut listeners, mut lacking) = (Self::default(), Vec::new());
        for wanted in all {
            let service = if wanted.is_udp { "UDP" } else { "TCP" };
            let add =
                |address, presence| listeners.add(address, presence, wanted, backlog, certificates);
            match bind_each(&wanted.alternatives, service, add) {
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
    pub fn add_unix(&mut self, config: &Config, protocol: Protocol) -> Result<(), Failure> {
        let path = &config.unix_socket;
        let socket =
            bind_unix(path.as_ref(), config.unix_mask, config.backlog).map_err(|cause| {
                let remedy = if cause.kind() == ErrorKind::AddrInUse {
                    "; a server or another file has that path"
                } else {
                    ""
                };
                Failure::System(format!("cannot listen on {path}: {cause}{remedy}"))
            })?;
        self.doors.push(Door { socket, number: self.described.len(), tls: None });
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
        address: SocketAddr,
        presence: Presence,
        wanted: &Wanted,
        backlog: i32,
        certificates: Option<&Certificates>,
    ) -> io::Result<SocketAddr> {
        let number = self.described.len();
        let (name, address) = if wanted.is_udp {
            let socket = bind_udp(address, presence)?;
            let address = socket.local_addr()?;
            self.udp_sockets.push((socket, number));
            self.udp_addresses.push(address);
            ("udp", address)
        } else {
            let socket = bind_tcp(address, presence, backlog)?;
            let address = socket.local_addr()?.as_socket().unwrap_or(address);
            let tls = certificates.zip(wanted.client_certs).map(|(all, mode)| all.slot(mode));
            self.doors.push(Door { socket, number, tls });
            self.tcp_addresses.push(address);
            ("tcp", address)
        };
        let name = format!("{name}{}:{address}", family_mark(&address));
        let Wanted { protocol, priority, pin, .. } = *wanted;
        self.reachable.extend((presence == Presence::Required).then(|| name.clone()));
        self.described.push(Listener { name, protocol, priority, pin });
        Ok(address)
    }
}

fn family_mark(address: &SocketAddr) -> &'static str {
    if address.is_ipv6() { "6" } else { "" }
}

pub fn is_lacking(cause: &io::Error) -> bool {
    cause.kind() == ErrorKind::AddrNotAvailable || cause.raw_os_error() == Some(EAFNOSUPPORT)
}

fn cannot_listen(address: SocketAddr, cause: &io::Error) -> Failure {
    let remedy = match cause.kind() {
        ErrorKind::AddrInUse => "stop the server that has the port, or choose another with -p",
        ErrorKind::PermissionDenied => "a port below 1024 needs root or CAP_NET_BIND_SERVICE",
        _ => "give -l an address that this machine has",
    };
    Failure::System(format!("cannot listen on {address}: {cause}; {remedy}"))
}
