//! Whether the server's user can create each file that the settings name.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc::O_NOATIME;
use nix::unistd::{self, AccessFlags, Uid, User};

use super::Severity::{Certain, Likely, Possible};
use super::holders::{Holder, taken};
use super::{Obstacle, Severity, has_service};
use crate::config::Config;
use crate::plan::restart_file::lock_path;
use crate::plan::{Plan, flash};

/// systemd makes these as `tessera.service` starts.
const SERVICE_FOLDERS: [&str; 3] = ["/run/tessera", "/var/run/tessera", "/var/cache/tessera"];

pub fn files(plan: &Plan) -> Vec<Obstacle> {
    let mut obstacles = examine_as_servers_user(&plan.config);
    obstacles.extend(claimed_restart_file(plan));
    obstacles.extend(plan.config.flash.files.iter().filter_map(|file| {
        let server = Holder::with_open(&plan.config.path(&file.path).canonicalize().ok()?)?;
        Some(taken(plan, &file.path, Some(server), "-o ext_path"))
    }));
    obstacles
}

/// Trying the lock would fail a server that starts at that moment, so we look for its holder.
fn claimed_restart_file(plan: &Plan) -> Option<Obstacle> {
    let name = Some(&plan.config.restart_file).filter(|name| !name.is_empty())?;
    let lock = lock_path(&plan.config.path(name)).canonicalize().ok()?;
    let server = Holder::with_open(&lock).filter(Holder::is_tessera)?;
    Some(taken(plan, name, Some(server), "-e"))
}

fn examine_as_servers_user(config: &Config) -> Vec<Obstacle> {
    let user = User::from_name(&config.user).ok().flatten();
    let Some(user) = user.filter(|user| user.uid != Uid::effective()) else {
        return examine(config, Certain);
    };
    if !Uid::effective().is_root() {
        // Root may start the server, and then our own rights say nothing.
        return examine(config, Likely);
    }
    // As the server does. It then has no use for root's groups either.
    _ = unistd::setgroups(&[]);
    let as_user = || {
        // These two hold for this thread alone.
        unistd::setfsgid(user.gid);
        unistd::setfsuid(user.uid);
        examine(config, Certain)
    };
    std::thread::scope(|threads| match std::thread::Builder::new().spawn_scoped(threads, as_user) {
        Ok(thread) => thread.join().expect("a probe does not panic"),
        Err(_) => examine(config, Certain),
    })
}

/// For a running server, which must keep its identity.
pub fn files_for_this_user(config: &Config) -> Vec<Obstacle> {
    // The next start may be as another user, or in another sandbox.
    examine(config, Likely)
}

/// `if_denied` says how far this thread's rights stand for the server's.
fn examine(config: &Config, if_denied: Severity) -> Vec<Obstacle> {
    type Probe = fn(&Path) -> io::Result<()>;
    let probes: [(_, _, Probe, _); 4] = [
        ("memory.file", &config.restart_file, may_save, Certain),
        ("network.unix_socket", &config.unix_socket, may_create, Certain),
        // The server goes on without it, but scripts will not find the server.
        ("process.pid_file", &config.pid_file, may_overwrite, Likely),
        // The arbiter may be started first.
        ("cores.arbiter", &config.cores.arbiter, may_connect, Likely),
    ];
    let flash_files = config.flash.files.iter();
    let flash_files =
        flash_files.map(|file| (flash::KEY, &file.path, may_take_over as Probe, Certain));
    let named = probes.into_iter().chain(flash_files).filter(|(_, name, ..)| !name.is_empty());
    let obstacle = |(key, name, probe, severity): (&str, &String, Probe, Severity)| {
        let path = config.path(name);
        let (cause, folder) = (probe(&path).err()?, folder_of(&path));
        let problem = format!("is {}, which the server cannot use: {cause}", path.display());
        let detail = config.key_error(key, problem).to_string();
        if SERVICE_FOLDERS.iter().any(|one| folder == Path::new(one)) && has_service() {
            let remedy = "start it as tessera.service, which provides that folder";
            return Some(Possible.because(detail, remedy));
        }
        // A sandbox denies a folder by mounting it read-only.
        let is_denied =
            matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem);
        let folder = folder.display();
        let remedy = match cause.kind() {
            _ if key == "cores.arbiter" => "start tessera-arbiter, or name its socket".into(),
            ErrorKind::NotFound => format!("create the folder {folder} for the server's user"),
            _ if is_denied => format!("let the server's user write the file and {folder}"),
            _ => "name a file in a folder that the server's user can write".into(),
        };
        Some(if is_denied { severity.min(if_denied) } else { severity }.because(detail, remedy))
    };
    named.filter_map(obstacle).collect()
}

fn may_save(path: &Path) -> io::Result<()> {
    let lock = lock_path(path);
    // Saving syncs the folder, and so opens it.
    may_create(path).and_then(|()| may(folder_of(path), AccessFlags::R_OK))?;
    may_overwrite(&lock)
        .map_err(|why| io::Error::new(why.kind(), format!("{}: {why}", lock.display())))
}

fn may_create(path: &Path) -> io::Result<()> {
    // The dot makes a file in the folder's place an error.
    may(&folder_of(path).join("."), AccessFlags::W_OK | AccessFlags::X_OK)
}

fn may_overwrite(path: &Path) -> io::Result<()> {
    match path.metadata() {
        Ok(file) if file.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(_) => may(path, AccessFlags::W_OK),
        Err(cause) if cause.kind() == ErrorKind::NotFound => may_create(path),
        Err(cause) => Err(cause),
    }
}

/// The server sets a flash file's mode, which only its owner may do.
fn may_take_over(path: &Path) -> io::Result<()> {
    may_overwrite(path)?;
    match path.metadata() {
        // The kernel has the same rule for this flag.
        Ok(file) if file.is_file() => {
            let opened = File::options().read(true).custom_flags(O_NOATIME).open(path);
            let explain = |why: io::Error| io::Error::new(why.kind(), "its user must own the file");
            opened.map(drop).map_err(explain)
        }
        Ok(_) => Err(io::Error::other("it is not a plain file")),
        Err(_) => Ok(()),
    }
}

fn may_connect(path: &Path) -> io::Result<()> {
    if !path.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("it is not a socket"));
    }
    may(path, AccessFlags::W_OK)
}

fn may(path: &Path, what: AccessFlags) -> io::Result<()> {
    Ok(unistd::faccessat(AT_FDCWD, path, what, AtFlags::AT_EACCESS)?)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
