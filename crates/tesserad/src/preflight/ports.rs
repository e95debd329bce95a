//! Whether the server could listen on each of its addresses.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use socket2::{Domain, SockAddr, Socket, Type};
use tessera_drivers::probe_port;

use super::Obstacle;
use super::Severity::{Certain, Likely, Possible};
use super::holders::{Holder, taken};
use crate::plan::Plan;
use crate::plan::listeners::{Endpoint, is_lacking};

pub fn ports(plan: &Plan) -> Vec<Obstacle> {
    let metrics = plan.metrics_addresses.iter().map(|&address| Endpoint { address, is_udp: false });
    let names =
        plan.addresses.iter().map(|address| (Vec::from_iter(address.endpoints()), "-p or -l"));
    let (mut obstacles, mut earlier) = (Vec::new(), Vec::<Endpoint>::new());
    for (endpoints, setting) in names.chain([(metrics.collect(), "metrics.listen")]) {
        let mut lacking = Vec::new();
        for &endpoint in &endpoints {
            if let Some(other) = earlier.iter().find(|other| other.clashes_with(endpoint)) {
                let detail = format!("the server is to listen on both {other} and {endpoint}");
                obstacles.push(Certain.because(detail, "leave one out, or change its port"));
                continue;
            }
            earlier.push(endpoint);
            match probe_port(endpoint.address, endpoint.is_udp) {
                Ok(()) => {}
                Err(cause) if is_lacking(&cause) => lacking.push((endpoint.address, cause)),
                Err(cause) => obstacles.push(refused(plan, endpoint, &cause, setting)),
            }
        }
        // It is usual for one of a name's addresses to be lacking, as `::1` may be for localhost.
        if lacking.len() == endpoints.len() {
            obstacles.extend(lacking.first().map(|(address, cause)| absent(*address, cause)));
        }
    }
    // TCP and UDP lack the same addresses.
    obstacles.dedup_by(|one, other| one.detail == other.detail);
    obstacles.extend(unix_socket(plan));
    obstacles
}

fn absent(address: SocketAddr, cause: &io::Error) -> Obstacle {
    let ip = address.ip();
    if cause.kind() == ErrorKind::AddrNotAvailable {
        let detail = format!("this machine lacks {ip}, so nobody is served there until it appears");
        return Possible.because(detail, "correct the address, unless it is yet to come");
    }
    Possible.because(format!("this kernel has no IPv6, and so no {ip}"), "use an IPv4 address")
}

fn refused(plan: &Plan, endpoint: Endpoint, cause: &io::Error, setting: &str) -> Obstacle {
    let detail = format!("cannot listen on {endpoint}: {cause}");
    match cause.kind() {
        ErrorKind::AddrInUse => taken(plan, endpoint, Holder::holding(endpoint), setting),
        ErrorKind::PermissionDenied => {
            Likely.because(detail, "a port below 1024 needs root or CAP_NET_BIND_SERVICE")
        }
        _ => Likely.because(detail, format!("change {setting}")),
    }
}

fn unix_socket(plan: &Plan) -> Option<Obstacle> {
    let path = Some(&plan.config.unix_socket).filter(|path| !path.is_empty())?;
    let Ok(address) = SockAddr::unix(path) else {
        let detail = format!("{path} is too long for a unix socket");
        return Some(Certain.because(detail, "give -s a path of at most 107 bytes"));
    };
    if !std::fs::symlink_metadata(path).ok()?.file_type().is_socket() {
        let detail = format!("{path} exists, and is not a socket");
        return Some(Certain.because(detail, "remove it, or change -s"));
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
    let holder = match socket.connect(&address) {
        // The server replaces a socket that nobody is behind.
        Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => return None,
        Err(_) => None,
        Ok(()) => {
            getsockopt(&socket, PeerCredentials).ok().and_then(|peer| Holder::new(peer.pid()))
        }
    };
    Some(taken(plan, path, holder, "-s"))
}
