//! The task runtime, through its public interface.

mod arbiter;
#[allow(dead_code)]
#[path = "../arbiter/support.rs"]
mod daemon;
mod placement;
mod support;
mod tasks;
