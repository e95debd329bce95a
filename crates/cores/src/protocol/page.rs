//! The shared page: a word for each seat. The arbiter only ever writes it.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{io, ptr};

use memmap2::{MmapMut, MmapRaw};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::time::TimeSpec;

use super::{MAX_SEATS, Word};

type Words = [AtomicU32; MAX_SEATS];
const BYTES: usize = size_of::<Words>();

pub struct Page(MmapRaw);

impl Page {
    /// With the file to send to the client.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create("tessera-arbiter", flags)?);
        file.set_len(BYTES as u64)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
        Ok((Self::open(&file)?, file.into()))
    }

    /// Refuses a file that could shrink, since touching the lost part would raise SIGBUS.
    pub(crate) fn open(file: &File) -> io::Result<Self> {
        let seals = SealFlag::from_bits_truncate(fcntl(file.as_fd(), FcntlArg::F_GET_SEALS)?);
        if !seals.contains(SealFlag::F_SEAL_SHRINK) || file.metadata()?.len() != BYTES as u64 {
            return Err(io::Error::other("the shared page is not sealed at its size"));
        }
        MmapRaw::map_raw(file).map(Self)
    }

    #[inline]
    fn words(&self) -> &Words {
        // SAFETY: The mapping is page-aligned, cannot shrink below `BYTES`, and lives as long as
        // `self`. Any bits are valid atomics, whoever else writes them.
        unsafe { &*self.0.as_ptr().cast() }
    }

    #[inline]
    pub(crate) fn get(&self, seat: usize) -> Word {
        Word(self.words()[seat].load(SeqCst))
    }

    pub fn set(&self, seat: usize, word: Word) {
        self.words()[seat].store(word.0, SeqCst);
    }

    /// Ends the seat's grant, unless it has ended or a later one has taken its place.
    pub(crate) fn end(&self, seat: usize, grant: Word) {
        let ended = |now| (Word(now).ended() == grant.ended()).then_some(grant.ended().0);
        _ = self.words()[seat].fetch_update(SeqCst, SeqCst, ended);
    }

    /// Returns at once if the word is no longer `seen`, and may return early.
    pub(crate) fn sleep(&self, seat: usize, seen: Word, timeout: Duration) {
        let timeout = TimeSpec::from_duration(timeout.min(Duration::from_secs(3600)));
        self.futex(seat, libc::FUTEX_WAIT, seen.0, timeout.as_ref());
    }

    pub fn wake(&self, seat: usize) {
        self.futex(seat, libc::FUTEX_WAKE, i32::MAX as u32, ptr::null());
    }

    fn futex(&self, seat: usize, operation: i32, value: u32, timeout: *const libc::timespec) {
        let word = self.words()[seat].as_ptr();
        // SAFETY: Waiting and waking only read the word and the timeout, which outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, word, operation, value, timeout) };
    }
}

/// Shows the current connection's page at one address, so that seats read it without a lock.
pub(crate) struct PageView(Page);

impl PageView {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Page(MmapMut::map_anon(BYTES)?.into())))
    }

    #[inline]
    pub fn page(&self) -> &Page {
        &self.0
    }

    /// Returns a mapping of the same page that stays when the view shows another.
    pub fn show(&self, file: &File) -> io::Result<Page> {
        let page = Page::open(file)?;
        self.map(Some(file.as_fd())).map(|()| page)
    }

    pub fn blank(&self) -> io::Result<()> {
        self.map(None)
    }

    fn map(&self, file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let (flags, file) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
        };
        let (address, access) = (self.0.0.as_mut_ptr().cast(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: This replaces our own mapping in one step, with zeros or with a file that
        // `Page::open` has checked. To other threads it is as if their atomics had been written.
        let mapped =
            unsafe { libc::mmap(address, BYTES, access, flags | libc::MAP_FIXED, file, 0) };
        if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_side_can_resize_the_page() {
        let file = File::from(Page::create().unwrap().1);
        assert!(file.set_len(0).is_err() && file.set_len(1 << 30).is_err());

        let unsealed = File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap());
        unsealed.set_len(BYTES as u64).unwrap();
        assert!(Page::open(&unsealed).is_err());
    }

    #[test]
    fn ending_an_old_grant_leaves_the_new_one() {
        let (page, _) = Page::create().unwrap();
        let [old, new] = [1, 2].map(|serial| Word::granted(3, serial));
        page.set(0, new);
        page.end(0, old.recalled());
        assert_eq!(page.get(0), new);
        page.end(0, new);
        assert_eq!(page.get(0), new.ended());
    }
}
