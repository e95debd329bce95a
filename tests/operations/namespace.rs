//! Runs a test again in namespaces of its own, where it may add addresses and mount files.

#![allow(unsafe_code, reason = "std has no namespaces, mounts or interface requests")]

use std::ffi::CString;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid, write};
use socket2::{Domain, Socket, Type};

use crate::support::not_tested;

const IS_INSIDE: &str = "TESSERA_TEST_IN_NAMESPACE";

/// Proof that this process has its own network and mounts.
pub struct Namespace(());

pub fn in_namespace(test: impl FnOnce(Namespace)) {
    if std::env::var_os(IS_INSIDE).is_some() {
        let mut request = interface_request("lo");
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        control(Domain::IPV4, libc::SIOCSIFFLAGS, &request);
        return test(Namespace(()));
    }
    let name = std::thread::current().name().expect("the harness names it").to_owned();
    let files = [
        (c"/proc/self/setgroups", "deny".into()),
        (c"/proc/self/uid_map", format!("0 {} 1", geteuid())),
        (c"/proc/self/gid_map", format!("0 {} 1", getegid())),
    ];
    let enter = move || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
        for (path, text) in &files {
            write(open(*path, OFlag::O_WRONLY, Mode::empty())?, text.as_bytes())?;
        }
        Ok(())
    };
    let mut command = Command::new(std::env::current_exe().unwrap());
    // SAFETY: `enter` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(enter) };
    match command.args(["--exact", &name]).env(IS_INSIDE, "").output() {
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stdout);
            assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
        }
        Err(cause) => not_tested(&format!("{name}; the kernel refuses a namespace: {cause}")),
    }
}

impl Namespace {
    pub fn add_v4(&self, address: Ipv4Addr) {
        let ([a, b, c, d], mut request) =
            (address.octets().map(|n| n as _), interface_request("lo:1"));
        let sa_data = [0, 0, a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0];
        request.ifr_ifru.ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
        control(Domain::IPV4, libc::SIOCSIFADDR, &request);
    }

    pub fn add_v6(&self, address: Ipv6Addr) {
        const LOOPBACK_INDEX: i32 = 1;
        let ifr6_addr = libc::in6_addr { s6_addr: address.octets() };
        let request =
            libc::in6_ifreq { ifr6_addr, ifr6_prefixlen: 128, ifr6_ifindex: LOOPBACK_INDEX };
        control(Domain::IPV6, libc::SIOCSIFADDR, &request);
    }

    /// Makes `source`, with all that is mounted below it, appear at `target`.
    pub fn mount(&self, source: &Path, target: &Path) {
        let [source, target] =
            [source, target].map(|path| CString::new(path.to_str().unwrap()).unwrap());
        let (none, flags) = (std::ptr::null(), libc::MS_BIND | libc::MS_REC);
        // SAFETY: both paths end in a zero byte, and a bind mount reads neither null pointer.
        let result =
            unsafe { libc::mount(source.as_ptr(), target.as_ptr(), none, flags, none.cast()) };
        assert_eq!(result, 0, "{}", io::Error::last_os_error());
    }
}

fn interface_request(name: &str) -> libc::ifreq {
    // SAFETY: it is integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as _);
    request
}

fn control<T>(family: Domain, command: libc::c_ulong, request: &T) {
    let socket = Socket::new(family, Type::DGRAM, None).unwrap();
    // SAFETY: each caller gives the structure that its command reads, and none of them writes.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), command as _, request) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}
