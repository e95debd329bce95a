//! The listening sockets and the file locks that this process was given: by systemd, or by the
//! process that it takes over from.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use listenfd::ListenFd;
use socket2::{SockAddr, Socket, Type};
use tessera_host::Failure;

#[derive(Default)]
pub struct Sockets {
    untaken: Vec<(Name, Socket)>,
    /// Those that systemd made, taken or not.
    activated: Vec<Name>,
    /// One for each configured listener.
    ports: Vec<(u16, Type)>,
}

#[derive(PartialEq)]
struct Name {
    address: SockAddr,
    kind: Type,
}

/// Open files that bear a lock. A lock lasts as long as any process has its file.
#[derive(Default)]
pub struct Locks {
    inherited: Vec<File>,
    pub held: Vec<File>,
}

impl Name {
    fn of(socket: &Socket) -> io::Result<Self> {
        Ok(Self { address: socket.local_addr()?, kind: socket.r#type()? })
    }
}

impl Sockets {
    /// Call while the process has one thread, since it changes the environment.
    pub fn from_systemd() -> Result<Self, Failure> {
        let (mut passed, mut sockets) = (ListenFd::from_env(), Self::default());
        for number in 0..passed.len() {
            let taken = (passed.take_tcp_listener(number).map(|one| one.map(OwnedFd::from)))
                .or_else(|_| passed.take_udp_socket(number).map(|one| one.map(OwnedFd::from)))
                .or_else(|_| passed.take_unix_listener(number).map(|one| one.map(OwnedFd::from)));
            let added = taken.and_then(|one| one.map_or(Ok(()), |one| sockets.add(one, true)));
            added.map_err(Failure::system("cannot use a socket that systemd has passed"))?;
        }
        Ok(sockets)
    }

    pub fn add(&mut self, socket: OwnedFd, is_activated: bool) -> io::Result<()> {
        let socket = Socket::from(socket);
        self.activated.extend(is_activated.then(|| Name::of(&socket)).transpose()?);
        self.untaken.push((Name::of(&socket)?, socket));
        Ok(())
    }

    /// Call for each configured listener, before any socket is taken.
    pub fn expect(&mut self, addresses: &[SocketAddr], kind: Type) {
        self.ports.extend(addresses.first().map(|address| (address.port(), kind)));
    }

    /// systemd's sockets stand in for a listener's `addresses` if they have its port. Where several
    /// listeners have that port, each takes only its own address, since their rules may differ.
    pub fn addresses_for(&self, addresses: &[SocketAddr], kind: Type) -> Vec<SocketAddr> {
        let has_port = |one: &SocketAddr| {
            addresses.iter().any(|ours| ours.port() == one.port())
                && self.ports.iter().filter(|&&port| port == (one.port(), kind)).count() == 1
        };
        let passed =
            |name: &Name| name.address.as_socket().filter(|one| name.kind == kind && has_port(one));
        if self.activated.iter().any(|name| passed(name).is_some()) {
            self.untaken.iter().filter_map(|(name, _)| passed(name)).collect()
        } else {
            addresses.into()
        }
    }

    /// Port 0 stands for any port.
    pub fn take(&mut self, wanted: SocketAddr, kind: Type) -> Option<Socket> {
        let fits =
            |had: SocketAddr| had == wanted || (wanted.port() == 0 && had.ip() == wanted.ip());
        self.take_first(|name| name.kind == kind && name.address.as_socket().is_some_and(fits))
    }

    pub fn take_unix(&mut self, path: &Path) -> Option<Socket> {
        self.take_first(|name| name.address.as_pathname() == Some(path))
    }

    pub fn has_activated(&self) -> bool {
        !self.activated.is_empty()
    }

    pub fn is_activated(&self, socket: &Socket) -> bool {
        Name::of(socket).is_ok_and(|name| self.activated.contains(&name))
    }

    /// Closes those that no setting names.
    pub fn close_untaken(&mut self) {
        for (Name { address, .. }, _) in self.untaken.drain(..) {
            let path = address.as_pathname().unwrap_or(Path::new("a unix socket")).display();
            let name = address.as_socket().map_or_else(|| path.to_string(), |one| one.to_string());
            tracing::warn!(
                "{name} was passed to this process, but is not served: no setting names it"
            );
        }
    }

    fn take_first(&mut self, fits: impl Fn(&Name) -> bool) -> Option<Socket> {
        let place = self.untaken.iter().position(|(name, _)| fits(name))?;
        Some(self.untaken.remove(place).1)
    }
}

impl Locks {
    pub fn add(&mut self, file: OwnedFd) {
        self.inherited.push(file.into());
    }

    pub fn has_inherited(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| self.place_of(&file).is_some())
    }

    /// Calls `lock` unless this process was given the file's lock.
    pub fn acquire(
        &mut self,
        file: &File,
        lock: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let bearer = match self.place_of(&file.metadata()?) {
            Some(place) => self.inherited.remove(place),
            None => lock().and_then(|()| file.try_clone())?,
        };
        self.held.push(bearer);
        Ok(())
    }

    pub fn release_unused(&mut self) {
        self.inherited.clear();
    }

    fn place_of(&self, file: &impl MetadataExt) -> Option<usize> {
        let is_same =
            |other: std::fs::Metadata| (other.dev(), other.ino()) == (file.dev(), file.ino());
        self.inherited.iter().position(|one| one.metadata().is_ok_and(is_same))
    }
}
