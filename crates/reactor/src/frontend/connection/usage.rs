use tessera_policy::Demand;

/// What a connection has asked for since the scheduler last reviewed it.
#[derive(Clone, Copy)]
pub(in crate::frontend) struct Usage {
    /// The next review comes with its first activity after this.
    pub review_ns: u64,
    since_ns: u64,
    /// The connection's count of requests at that time.
    first_request: u32,
    reads: u32,
    /// The window of its latest read.
    window: u32,
    /// Received and sent.
    pub bytes: u64,
}

impl Usage {
    pub const NEVER: u64 = u64::MAX;

    pub fn starting(now_ns: u64, first_request: u32, review_ns: u64) -> Self {
        Self { review_ns, since_ns: now_ns, first_request, reads: 0, window: u32::MAX, bytes: 0 }
    }

    /// True for its first read in this window.
    #[inline(always)]
    pub fn add_read(&mut self, bytes: usize, window: u32) -> bool {
        // One that is never reviewed may count for ever.
        self.reads = self.reads.wrapping_add(1);
        self.bytes += bytes as u64;
        std::mem::replace(&mut self.window, window) != window
    }

    pub fn windows_since_read(&self, window: u32) -> u32 {
        if self.window == u32::MAX { u32::MAX } else { window.wrapping_sub(self.window) }
    }

    pub fn restart(&mut self, now_ns: u64, first_request: u32) {
        *self =
            Self { window: self.window, ..Self::starting(now_ns, first_request, self.review_ns) };
    }

    pub fn requests(&self, next_request: u32) -> u32 {
        next_request.wrapping_sub(self.first_request)
    }

    /// Per second. `None` after a single read, which may end a silence of any length.
    pub fn demand(&self, now_ns: u64, next_request: u32, executed_share: f64) -> Option<Demand> {
        let keys_parsed = f64::from(self.requests(next_request));
        let (reads, bytes) = (self.reads.into(), self.bytes as f64);
        let counts =
            Demand { reads, bytes, keys_parsed, keys_executed: keys_parsed * executed_share };
        (self.reads > 1 && now_ns > self.since_ns)
            .then(|| counts.times(1e9 / (now_ns - self.since_ns) as f64))
    }
}

impl Default for Usage {
    fn default() -> Self {
        Self::starting(0, 0, Self::NEVER)
    }
}
