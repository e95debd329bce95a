//! From the configured addresses to listening sockets.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use nix::libc::EAFNOSUPPORT;

use crate::config::{Address, Config};
use crate::failure::Failure;

/// What one configured address stands for: a name may have several, of either family.
pub type Alternatives = Vec<SocketAddr>;

pub fn resolve(config: &Config) -> Result<Vec<Alternatives>, Failure> {
    let look_up = |key, address: &Address, port| {
        (address.host.as_str(), port).to_socket_addrs().map(Vec::from_iter).map_err(|cause| {
            config
                .objection(key, format_args!("names {address}, which cannot be resolved: {cause}"))
        })
    };
    // The kernel's number for any free port is zero.
    let default_port = (config.port != 0).then_some(config.port.max(0) as u16);
    let mut resolved = Vec::new();
    for (key, list) in [("network.listen", &config.listen), ("listener.address", &config.listeners)]
    {
        for address in list {
            if let Some(port) = address.port.or(default_port) {
                resolved.push(look_up(key, address, port)?);
            }
        }
    }
    if let Some(port) = default_port
        && config.listen.is_empty()
        && config.has_default_listener()
    {
        resolved
            .push(vec![(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()]);
    }
    if resolved.is_empty() {
        let problem = "is 0, which leaves nothing to listen on; give a port from 1 to 65535";
        return Err(config.objection("network.port", problem));
    }
    Ok(resolved)
}

/// An alternative that this machine lacks is passed over, so long as another one works.
pub fn bind(addresses: &[Alternatives], backlog: i32) -> Result<Vec<TcpListener>, Failure> {
    let (mut listeners, mut bound) = (Vec::new(), Vec::new());
    for alternatives in addresses {
        let mut lacking = None;
        for &address in alternatives {
            if bound.contains(&address) && address.port() != 0 {
                continue;
            }
            match tessera_drivers::listen(address, backlog) {
                Ok(listener) => {
                    listeners.push(listener);
                    bound.push(address);
                }
                Err(cause) if is_lacking(&cause) => lacking = Some((address, cause)),
                Err(cause) => return Err(cannot_listen(address, &cause)),
            }
        }
        if let Some((address, cause)) = lacking
            && !alternatives.iter().any(|address| bound.contains(address))
        {
            return Err(cannot_listen(address, &cause));
        }
    }
    Ok(listeners)
}

fn is_lacking(cause: &io::Error) -> bool {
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
