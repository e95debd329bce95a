//! How long a thread has waited for a CPU, by the scheduler's own count.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// It keeps the file open, so that a reading is one system call.
pub struct SchedStat(File);

impl SchedStat {
    pub fn of_this_thread() -> io::Result<Self> {
        File::open("/proc/thread-self/schedstat").map(Self)
    }

    /// The time for which the thread has been ready to run and has not run, since it began.
    pub fn run_queue_time(&self) -> io::Result<Duration> {
        let mut bytes = [0; 64];
        let length = self.0.read_at(&mut bytes, 0)?;
        let waited = String::from_utf8_lossy(&bytes[..length]).split(' ').nth(1).map(str::parse);
        waited
            .and_then(Result::ok)
            .map(Duration::from_nanos)
            .ok_or(io::ErrorKind::InvalidData.into())
    }
}
