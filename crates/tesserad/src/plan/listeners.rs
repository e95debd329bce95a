//! From the configured addresses to those that sockets will be bound to.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use nix::libc::EAFNOSUPPORT;
use tessera_host::Failure;
use tessera_reactor::{Priority, Protocol, ReactorId};

use crate::auth::Logins;
use crate::config::{Address, ClientCerts, Config, LISTENER_ADDRESS, ListenerTable, TlsPrefix};

/// One configured address, for TCP or for UDP.
pub struct ResolvedAddress {
    /// A name may stand for several addresses, of either family.
    pub alternatives: Vec<SocketAddr>,
    pub is_udp: bool,
    pub protocol: Protocol,
    pub priority: Priority,
    pub pin: Option<ReactorId>,
    /// `None` without TLS.
    pub client_certs: Option<ClientCerts>,
}

/// What one socket is bound to.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub is_udp: bool,
}

pub fn resolve(config: &Config, logins: Option<&Logins>) -> Result<Vec<ResolvedAddress>, Failure> {
    if !config.unix_socket.is_empty() {
        return Ok(Vec::new());
    }
    let everywhere = Address { host: "*".into(), ..Address::default() };
    let default =
        (config.listen.is_empty() && config.has_default_listener()).then_some(&everywhere);
    let listed =
        Vec::from_iter(config.listen.iter().chain(default).cloned().map(ListenerTable::new));
    let tables = config.listeners.iter().map(|table| (LISTENER_ADDRESS, table));
    let mut resolved = Vec::new();
    for (key, table) in listed.iter().map(|table| ("network.listen", table)).chain(tables) {
        let (address, priority, pin) = (&table.address, table.priority, table.pin.map(ReactorId));
        let key_error = |problem: &dyn Display| {
            let problem = format!("names {address}, {problem}");
            // The key's own origin is that of the last table.
            match &table.origin {
                Some(origin) => origin.failure(format_args!("{key} {problem}")),
                None => config.key_error(key, problem),
            }
        };
        let protocol = match (address.protocol, logins.map(Logins::protocol)) {
            (None, _) => protocol(config, logins)?,
            (Some(own), None) => own,
            (Some(own), Some(needed)) if own == needed || own == Protocol::Either => needed,
            _ => return Err(key_error(&"but clients could not log in with that protocol")),
        };
        let client_certs = match address.tls {
            Some(_) if !config.tls.enabled => return Err(key_error(&"but TLS is off; add -Z")),
            None => config.tls.enabled.then_some(config.tls.client_certs),
            Some(TlsPrefix::NoTls) => None,
            Some(TlsPrefix::NoClientCertificate) => Some(ClientCerts::None),
            Some(TlsPrefix::ClientCertificate) => Some(ClientCerts::Required),
        };
        // The kernel's number for any free port is zero.
        let number = |port: i32| (port != 0).then_some(port.max(0) as u16);
        let udp_port = number(config.udp_port).map(|port| address.port.unwrap_or(port));
        for (is_udp, port) in [(false, address.port.or(number(config.port))), (true, udp_port)] {
            let Some(port) = port else { continue };
            let mut alternatives = look_up(&address.host, port)
                .map_err(|cause| key_error(&format_args!("which cannot be resolved: {cause}")))?;
            // A host's name and its address may both be listed, but not with different rules.
            for earlier in
                resolved.iter().filter(|earlier: &&ResolvedAddress| earlier.is_udp == is_udp)
            {
                let is_repeat = |one: &SocketAddr| port != 0 && earlier.alternatives.contains(one);
                let agrees = (earlier.protocol, earlier.client_certs) == (protocol, client_certs);
                if !agrees && alternatives.iter().any(is_repeat) {
                    return Err(key_error(&"but that address is listed with other prefixes too"));
                }
                if (earlier.priority, earlier.pin) != (priority, pin)
                    && alternatives.iter().any(is_repeat)
                {
                    return Err(key_error(
                        &"but that address is listed with another priority or reactor too",
                    ));
                }
                alternatives.retain(|one| !is_repeat(one));
            }
            resolved.push(ResolvedAddress {
                alternatives,
                is_udp,
                protocol,
                priority,
                pin,
                client_certs,
            });
        }
    }
    Ok(resolved)
}

pub fn resolve_metrics(config: &Config) -> Result<Vec<SocketAddr>, Failure> {
    let Some(address) = &config.metrics else { return Ok(Vec::new()) };
    look_up(&address.host, address.port.unwrap_or_default()).map_err(|cause| {
        let problem = format!("names {address}, which cannot be resolved: {cause}");
        config.key_error("metrics.listen", problem)
    })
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
        .key_error("network.protocol", "must be ascii with -Y and binary with -S, or be left out"))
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

impl ResolvedAddress {
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.alternatives.iter().map(|&address| Endpoint { address, is_udp: self.is_udp })
    }

    /// Its addresses that other hosts can reach.
    pub fn public(&self) -> impl Iterator<Item = Endpoint> {
        self.endpoints().filter(|one| !one.address.ip().to_canonical().is_loopback())
    }

    /// Its addresses that other hosts can use without a certificate.
    pub fn unauthenticated(&self) -> impl Iterator<Item = String> {
        let is_guarded = !self.is_udp && self.client_certs == Some(ClientCerts::Required);
        self.public().filter(move |_| !is_guarded).map(|one| one.to_string())
    }
}

/// Whether a bind failed because this machine has no such address, or no IPv6.
pub fn is_lacking(cause: &io::Error) -> bool {
    cause.kind() == ErrorKind::AddrNotAvailable || cause.raw_os_error() == Some(EAFNOSUPPORT)
}
