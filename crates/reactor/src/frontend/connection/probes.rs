use super::SocketQueues;

/// What probes have found of a client that holds memory and seems to make no progress.
#[derive(Default)]
pub(in crate::frontend) struct ProbeHistory {
    /// How many in a row have found no progress.
    pub without_progress: u8,
    // These are as the last one found them.
    undelivered_bytes: u32,
    heard_at: u32,
}

impl ProbeHistory {
    /// `heard_at` is `None` unless we are waiting for the rest of a value.
    pub fn update(&mut self, queues: SocketQueues, is_sending: bool, heard_at: Option<u32>) {
        let SocketQueues { unread_bytes, undelivered_bytes } = queues;
        // With nothing undelivered, or something unread, the delay is ours.
        let takes = undelivered_bytes == 0 || undelivered_bytes != self.undelivered_bytes;
        // Under TLS, bytes may come for a long time before a record is whole.
        let gives = heard_at.is_some_and(|at| unread_bytes > 0 || at != self.heard_at);
        if (is_sending && takes) || gives {
            self.without_progress = 0;
        }
        (self.undelivered_bytes, self.heard_at) = (undelivered_bytes, heard_at.unwrap_or(0));
    }
}
