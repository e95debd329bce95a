use std::sync::Arc;

use arrayvec::ArrayVec;
use tessera_protocol::{Command, MAX_ECHO_BYTES, MAX_KEY_BYTES, Operation, Style};
use tessera_store::{Pool, ValueBuilder};

/// A large value on its way in. It goes straight into the blocks that it will be stored in.
pub(crate) struct Upload {
    pub key: ArrayVec<u8, MAX_KEY_BYTES>,
    pub echo: ArrayVec<u8, MAX_ECHO_BYTES>,
    pub operation: Operation,
    pub style: Style,
    /// `None` once memory has run out, and the rest of the value is only to be skipped.
    pub builder: Option<ValueBuilder>,
}

impl Upload {
    pub fn new(command: Command<'_>, value_bytes: usize, pool: &Arc<Pool>) -> Self {
        Self {
            key: command.key.try_into().expect("the parser checks a key's length"),
            echo: command.echo.try_into().expect("the parser made it in as much room"),
            operation: command.operation,
            style: command.style,
            builder: Some(ValueBuilder::new(Arc::clone(pool), value_bytes, Vec::new())),
        }
    }

    pub fn refuse(&mut self) {
        self.builder = None;
        self.operation = self.operation.without_memory();
    }
}
