//! The task runtime, through its public interface.

mod arbiter;
mod placement;
mod support;
mod tasks;
