//! What the process asks of the operating system. Nothing here knows the configuration, and all of
//! the crate's `unsafe` code is here.

#[allow(unsafe_code)]
pub mod daemon;
pub mod files;
pub mod logging;
#[allow(unsafe_code)]
pub mod malloc;
pub mod process;
#[allow(unsafe_code)]
pub mod realtime;
pub mod signals;
#[allow(unsafe_code)]
pub mod startup_code;
pub mod systemd;
