//! Unix times that clients send or see are by the wall clock, which may have been set since the
//! start. The cache's own clock never jumps, so that such a step expires nothing.

use tessera_protocol::Exptime;
use tessera_store::Expiry;

use super::Process;

/// How far it was ahead of the cache's clock when it was last read.
#[derive(Clone, Copy, Default)]
pub(crate) struct WallClock {
    step_seconds: i64,
}

impl WallClock {
    pub fn read(process: &dyn Process) -> Self {
        Self { step_seconds: process.clock_step_seconds() }
    }

    /// What it shows at this second of the cache's clock.
    #[inline(always)]
    pub fn at(self, unix_seconds: u32) -> u32 {
        shifted(unix_seconds, self.step_seconds)
    }

    /// By the cache's clock, which shows `unix_seconds`. Only an absolute time needs a reading.
    #[inline(always)]
    pub fn expiry(&mut self, exptime: Exptime, unix_seconds: u32, process: &dyn Process) -> Expiry {
        match exptime.deadline(unix_seconds) {
            None => Expiry::NEVER,
            Some(deadline) if exptime.is_absolute() => self.convert(deadline, process),
            Some(deadline) => Expiry(deadline),
        }
    }

    #[inline(never)]
    fn convert(&mut self, deadline: u32, process: &dyn Process) -> Expiry {
        *self = Self::read(process);
        let is_never = Expiry(deadline) == Expiry::NEVER;
        Expiry(if is_never { deadline } else { shifted(deadline, -self.step_seconds) })
    }
}

#[inline(always)]
fn shifted(unix_seconds: u32, by_seconds: i64) -> u32 {
    (i64::from(unix_seconds) + by_seconds).clamp(0, u32::MAX.into()) as u32
}
