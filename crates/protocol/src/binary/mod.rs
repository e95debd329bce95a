//! The binary protocol. A packet is a header of 24 bytes, then extras, key and value.

mod encode;
mod parse;

pub(crate) use encode::{write_hit_start, write_packet, write_reply};
pub(crate) use parse::{packet, style_of};

use crate::{Direction, StoreMode};

pub(crate) const REQUEST_MAGIC: u8 = 0x80;
const HEADER_BYTES: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Get { with_key: bool },
    GetAndTouch { with_key: bool },
    Touch,
    Store(StoreMode),
    Delete,
    Arithmetic(Direction),
    Quit,
    Flush,
    Noop,
    Version,
    Stat,
    ListMechanisms,
    StartLogin,
    ContinueLogin,
    Unknown,
}

impl Verb {
    #[inline(always)]
    fn of(opcode: u8) -> Self {
        match opcode {
            0x00 | 0x09 => Self::Get { with_key: false },
            0x0c | 0x0d => Self::Get { with_key: true },
            0x01 | 0x11 => Self::Store(StoreMode::Set),
            0x02 | 0x12 => Self::Store(StoreMode::Add),
            0x03 | 0x13 => Self::Store(StoreMode::Replace),
            0x04 | 0x14 => Self::Delete,
            0x05 | 0x15 => Self::Arithmetic(Direction::Increment),
            0x06 | 0x16 => Self::Arithmetic(Direction::Decrement),
            0x07 | 0x17 => Self::Quit,
            0x08 | 0x18 => Self::Flush,
            0x0a => Self::Noop,
            0x0b => Self::Version,
            0x0e | 0x19 => Self::Store(StoreMode::Append),
            0x0f | 0x1a => Self::Store(StoreMode::Prepend),
            0x10 => Self::Stat,
            0x1c => Self::Touch,
            0x1d | 0x1e => Self::GetAndTouch { with_key: false },
            0x23 | 0x24 => Self::GetAndTouch { with_key: true },
            0x20 => Self::ListMechanisms,
            0x21 => Self::StartLogin,
            0x22 => Self::ContinueLogin,
            _ => Self::Unknown,
        }
    }

    #[inline(always)]
    fn returns_key(self) -> bool {
        matches!(self, Self::Get { with_key: true } | Self::GetAndTouch { with_key: true })
    }
}

#[inline(always)]
fn is_quiet(opcode: u8) -> bool {
    matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24)
}
