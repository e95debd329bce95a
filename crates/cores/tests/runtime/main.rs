//! The task runtime, through its public interface.

mod placement;
mod support;
mod tasks;
