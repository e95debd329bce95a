//! Opens the flash files: locks them, reserves their space, and reads and writes their labels.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{
    FallocateFlags, FcntlArg, OFlag, PosixFadviseAdvice, fallocate, fcntl, posix_fadvise,
};
use nix::libc;
use rustix::fs::{AtFlags, StatxFlags, statx};
use tessera_drivers::Disk;
use tessera_flash::{BLOCK_BYTES, Label, Options};
use tessera_host::Failure;

use super::inherited::Locks;
use crate::config::{Config, Size};

/// The kernel keeps a killed server's lock until its last reads and writes have ended.
const LOCK_WITHIN: Duration = Duration::from_secs(1);
const MODE: u32 = 0o600;

#[repr(align(4096))]
struct AlignedBlock([u8; BLOCK_BYTES]);

struct Opened {
    file: File,
    /// `None` unless the file is as a Tessera has left it.
    label: Option<Label>,
    /// `None` if the page cache is used.
    direct_alignment: Option<usize>,
}

/// Completes `options` with what the files tell.
pub fn open(config: &Config, options: &mut Options, locks: &mut Locks) -> Result<Disk, Failure> {
    let (mut opened, mut created) = (Vec::new(), Vec::new());
    for one in &config.flash.files {
        let path = config.path(&one.path);
        let is_new = !path.exists();
        // A start that fails must not leave the disk full.
        let remove_created = |_: &_| created.iter().for_each(|path| _ = fs::remove_file(path));
        opened.push(
            open_one(&path, one.size, config.flash.direct_io, locks).inspect_err(remove_created)?,
        );
        created.extend(is_new.then_some(path));
    }
    let run = opened[0].label.map(|label| label.run);
    let is_of = |run| (0..).zip(&opened).all(|(file, one)| one.label == Some(Label { run, file }));
    options.previous_run = run.filter(|&run| is_of(run));
    options.read_alignment =
        opened.iter().filter_map(|one| one.direct_alignment).max().unwrap_or(1);
    Ok(Disk::new(opened.into_iter().map(|one| one.file).collect()))
}

/// From now on, no earlier restart file is believed about these files.
pub fn write_labels(disk: &Disk, options: &Options) -> Result<(), Failure> {
    let write = |(number, file): (u16, &File)| {
        let block = AlignedBlock(Label { run: options.run, file: number }.to_block());
        let what = format!("cannot write to flash file {}", number + 1);
        file.write_all_at(&block.0, 0).map_err(Failure::system(what))
    };
    (0..).zip(disk.files()).try_for_each(write)
}

fn open_one(
    path: &Path,
    size: Size,
    wants_direct: bool,
    locks: &mut Locks,
) -> Result<Opened, Failure> {
    let (name, bytes) = (path.display(), size.0 as u64);
    let failure = |what: &str| Failure::system(format!("cannot {what} the flash file {name}"));
    let mut how = File::options();
    // Opening a FIFO for both would not block, and is refused below.
    let file =
        how.read(true).write(true).create(true).mode(MODE).open(path).map_err(failure("open"))?;
    if !file.metadata().map_err(failure("examine"))?.is_file() {
        return Err(Failure::System(format!("the flash file {name} is not a plain file")));
    }
    locks.acquire(&file, || Ok(lock(&file)?)).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::PermissionDenied => Failure::System(format!(
            "another server has the flash file {name}; wait until that has stopped, or name \
             another file"
        )),
        _ => failure("lock")(cause),
    })?;
    file.set_permissions(Permissions::from_mode(MODE)).map_err(failure("set mode 0600 on"))?;

    let old_bytes = file.metadata().map_err(failure("examine"))?.len();
    let mut first = [0; BLOCK_BYTES];
    let label = file.read_exact_at(&mut first, 0).ok().and_then(|()| Label::from_block(&first));
    match label {
        None if old_bytes > 0 => {
            tracing::warn!("{name} is no flash file of Tessera's, and is overwritten")
        }
        Some(_) if old_bytes != bytes => {
            tracing::warn!("{name} had another size, and starts empty")
        }
        _ => {}
    }
    reserve(&file, old_bytes, bytes, path).map_err(failure(&format!("reserve {size} for")))?;

    let direct_alignment = wants_direct.then(|| use_direct_io(&file)).flatten();
    if direct_alignment.is_none() {
        // It is only advice. Without it, each read would bring its neighbours too.
        _ = posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
    }
    let way = if direct_alignment.is_some() { "with direct I/O" } else { "through the page cache" };
    tracing::info!("flash file {name}: {size}, {way}");
    Ok(Opened { file, label: label.filter(|_| old_bytes == bytes), direct_alignment })
}

/// This kind of lock excludes the one that memcached takes.
fn lock(file: &File) -> nix::Result<()> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let whole = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    let deadline = Instant::now() + LOCK_WITHIN;
    loop {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&whole)) {
            Err(Errno::EAGAIN | Errno::EACCES) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_WITHIN / 50);
            }
            outcome => return outcome.map(drop),
        }
    }
}

fn reserve(file: &File, old_bytes: u64, bytes: u64, path: &Path) -> io::Result<()> {
    if old_bytes > bytes {
        file.set_len(bytes)?;
    }
    match fallocate(file, FallocateFlags::empty(), 0, bytes as libc::off_t) {
        Ok(()) => Ok(()),
        Err(Errno::EOPNOTSUPP) => {
            tracing::warn!("the file system cannot reserve space for {}", path.display());
            file.set_len(bytes)
        }
        Err(cause) => {
            // What it did get would otherwise leave the disk full.
            _ = file.set_len(old_bytes.min(bytes));
            Err(cause.into())
        }
    }
}

/// Gives the alignment that reads need. `None` if the file system has no direct I/O.
fn use_direct_io(file: &File) -> Option<usize> {
    // Linux tells from 6.1 on, and not for every file system.
    let told = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
    let told = told.filter(|told| told.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
    let alignment = told.map_or(BLOCK_BYTES, |told| told.stx_dio_offset_align as usize);
    ((1..=BLOCK_BYTES).contains(&alignment)
        && fcntl(file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_ok())
    .then_some(alignment)
}
