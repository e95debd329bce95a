//! The listening socket, and the files beside it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use socket2::{Domain, SockAddr, Socket, Type};
use tessera_cores::protocol::Channel;
use tessera_host::Failure;

pub struct Listener {
    socket: Socket,
    path: PathBuf,
    _lock: Flock<File>,
}

impl Listener {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let shown = path.display();
        let failed = |cause: io::Error| {
            let remedy = "give --socket a short path in a folder that this user may write";
            Failure::System(format!("cannot listen at {shown}: {cause}; {remedy}"))
        };
        let address = SockAddr::unix(path).map_err(failed)?;
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(failed)?;
        let mut options = File::options();
        options.create(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock = options.open(beside(path, ".lock")).map_err(failed)?;
        let lock = Flock::lock(lock, FlockArg::LockExclusiveNonblock).map_err(|_| {
            Failure::System(format!("another arbiter has {shown}; stop it, or change --socket"))
        })?;

        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        let is_refused = |cause: io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && Channel::connect(path).is_err_and(is_refused) {
            // Left by an arbiter that was killed.
            fs::remove_file(path).map_err(failed)?;
        }
        let listen = || {
            let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
            socket.bind(&address)?;
            // Credentials decide who gets in, so that the others can be told why not.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            socket.listen(128).map(|()| socket)
        };
        Ok(Self { socket: listen().map_err(failed)?, path: path.into(), _lock: lock })
    }

    pub fn accept(&self) -> io::Result<Channel> {
        Ok(self.socket.accept()?.0.into())
    }

    pub fn undo_log_path(&self) -> PathBuf {
        beside(&self.path, ".undo")
    }
}

fn beside(socket: &Path, ending: &str) -> PathBuf {
    let mut path = socket.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
