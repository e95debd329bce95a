//! Checks whether io_uring works, and explains why not.

use std::io;

use tessera_drivers::{Backend, Driver};

use super::{Context, Finding, Status, ok};

const LEAST_KERNEL: [u32; 2] = [6, 1];

/// Tries what a reactor would.
pub fn probe(chosen: Option<Backend>) -> io::Result<()> {
    let backend = chosen.filter(|&one| one == Backend::TokioUring).unwrap_or(Backend::IoUring);
    // A ring that is torn down interrupts the next system call of the thread that made it.
    let thread = std::thread::Builder::new().spawn(move || Driver::prepare(backend).map(drop))?;
    thread.join().expect("a probe does not panic")
}

pub fn works(context: &Context<'_>) -> Finding {
    let backend = context.plan.config.backend;
    let Err(error) = &context.uring else {
        let unused = if backend == Some(Backend::Epoll) { ", but io.backend is epoll" } else { "" };
        return ok(format!("io_uring works{unused}"));
    };
    let (why, remedy) = explain(context, error);
    let detail = format!("io_uring does not work: {why}");
    match backend {
        Some(Backend::Epoll) => ok(format!("io.backend is epoll; {detail}")),
        None => Status::Warn.because(format!("{detail}; the server will use epoll"), remedy),
        Some(_) => Status::Fail.because(detail, format!("set io.backend to auto, or {remedy}")),
    }
}

fn explain(Context { host, .. }: &Context<'_>, error: &io::Error) -> (String, &'static str) {
    let release = host.sysctl("kernel.osrelease").unwrap_or_default();
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|n| n.parse::<u32>().ok()));
    let is_refused =
        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported);
    match host.sysctl("kernel.io_uring_disabled").filter(|level| level != "0") {
        Some(level) if is_refused => (
            format!("kernel.io_uring_disabled is {level}"),
            "run `sysctl kernel.io_uring_disabled=0`, or set 1 and join kernel.io_uring_group",
        ),
        _ if !version.is_empty() && version[..] < LEAST_KERNEL[..] => {
            (format!("the kernel is {release}"), "run Linux 6.1 or later")
        }
        _ if is_refused && host.is_under_seccomp() => (
            "a seccomp filter refuses it".into(),
            "allow io_uring_setup, io_uring_enter and io_uring_register in the container's \
             seccomp profile or the unit's SystemCallFilter",
        ),
        _ if error.kind() == io::ErrorKind::OutOfMemory => {
            (error.to_string(), "raise `ulimit -l` or LimitMEMLOCK, which rings count towards")
        }
        _ => (error.to_string(), "run a kernel with io_uring, and no security policy against it"),
    }
}
