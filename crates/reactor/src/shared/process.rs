//! What reactors need from the process around them.

use std::time::Duration;

use tessera_steering::ReactorId;

/// What clients can ask of the process itself. Reactors call these, so none may take long.
pub trait Process: Send + Sync {
    fn id(&self) -> u32;
    /// User time, then system time.
    fn cpu_time(&self) -> [Duration; 2];
    /// The CPU time of the calling thread.
    fn thread_time(&self) -> Duration;
    /// How long the calling reactor has waited for a CPU. `None` if the kernel does not tell.
    fn run_queue_time(&self, reactor: ReactorId) -> Option<Duration>;
    /// Unpins the calling reactor, or pins it again. False if that has failed.
    fn set_floating(&self, reactor: ReactorId, is_floating: bool) -> bool;
    /// A reactor has freed buffers that a burst had left behind.
    fn buffers_freed(&self, bytes: usize);
    /// By how many seconds the wall clock has been set forward since the server started.
    fn clock_step_seconds(&self) -> i64;
    fn verbosity(&self) -> u32;
    fn set_verbosity(&self, level: u32);
    /// Lines of `stats` about things that reactors do not know.
    fn other_stats(&self) -> Vec<(&'static str, u64)>;
    /// The same for `stats settings`.
    fn other_settings(&self) -> Vec<(&'static str, String)>;
    fn reset_stats(&self);
    fn accepts_login(&self, user: &[u8], password: &[u8]) -> bool;
    fn refresh_certificates(&self, command: DeferredCommand);
    fn shut_down(&self, is_graceful: bool);
}

/// A text command that another thread carries out, while its connection waits for the reply.
pub struct DeferredCommand(Box<SendReply>);

type SendReply = dyn FnOnce(&str) -> Option<ReactorId> + Send;

impl DeferredCommand {
    pub(crate) fn new(send_reply: impl FnOnce(&str) -> Option<ReactorId> + Send + 'static) -> Self {
        Self(Box::new(send_reply))
    }

    /// Gives the reactor that the caller must now wake, if it is asleep.
    #[must_use]
    pub fn finish(self, reply_line: &str) -> Option<ReactorId> {
        (self.0)(&reply_line.replace(['\r', '\n'], " "))
    }
}
