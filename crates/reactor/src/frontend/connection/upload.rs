use std::sync::Arc;

use arrayvec::ArrayVec;
use tessera_protocol::{Command, MAX_ECHO_BYTES, MAX_KEY_BYTES, Operation, Style};
use tessera_store::{Pool, SizeClass, ValueBuilder};

use crate::shared::MILLISECOND_NS;
use crate::shared::TransitShortage;

/// A value that takes longer than this keeps no others waiting for memory that it has yet to use.
const ADMISSION_NS: u64 = 500 * MILLISECOND_NS;

/// A large value on its way in. It goes straight into the blocks that it will be stored in.
pub(in crate::frontend) struct Upload {
    /// Its command as it was received, in case another process has to go on with it.
    pub head: Box<[u8]>,
    pub key: ArrayVec<u8, MAX_KEY_BYTES>,
    pub echo: ArrayVec<u8, MAX_ECHO_BYTES>,
    pub operation: Operation,
    pub style: Style,
    pub size_class: SizeClass,
    /// Its place among all values that have had to wait.
    waiter: Option<u64>,
    admitted_ns: u64,
    /// `None` once memory has run out, and the rest of the value is only to be skipped.
    pub builder: Option<ValueBuilder>,
}

impl Upload {
    pub fn new(
        (command, head): (Command<'_>, &[u8]),
        value_bytes: usize,
        pool: &Arc<Pool>,
    ) -> Self {
        Self {
            head: head.into(),
            key: command.key.try_into().expect("the parser checks a key's length"),
            echo: command.echo.try_into().expect("the parser made it in as much room"),
            operation: command.operation,
            style: command.style,
            size_class: SizeClass::for_item(command.key.len(), value_bytes),
            waiter: None,
            admitted_ns: 0,
            builder: Some(ValueBuilder::new(Arc::clone(pool), value_bytes, Vec::new())),
        }
    }

    /// Whether it may take the blocks for `bytes` more. If not, it has to ask again later.
    pub fn admit(&mut self, bytes: usize, shortage: &TransitShortage, now_ns: u64) -> bool {
        let is_favoured = self.waiter.is_some_and(|waiter| shortage.favours(waiter));
        let Some(builder) = &mut self.builder else { return true };
        if !builder.is_admitted() {
            self.admitted_ns = now_ns;
        }
        if !builder.admit(bytes, is_favoured) {
            self.waiter.get_or_insert_with(|| shortage.add_waiter());
            shortage.record(now_ns);
            return false;
        }
        if builder.is_admitted() || builder.blob_bytes_to_come() <= bytes {
            self.stop_waiting(shortage);
        }
        true
    }

    pub fn stop_waiting(&mut self, shortage: &TransitShortage) {
        self.waiter.take().inspect(|&waiter| shortage.remove_waiter(waiter));
    }

    /// Call while other values wait, and this one waits only for its client.
    pub fn yield_if_slow(&mut self, now_ns: u64) {
        if now_ns >= self.admitted_ns + ADMISSION_NS {
            self.builder.iter_mut().for_each(ValueBuilder::yield_admission);
        }
    }

    pub fn refuse(&mut self, shortage: &TransitShortage) {
        self.stop_waiting(shortage);
        self.builder = None;
        self.operation = self.operation.without_memory();
    }
}
