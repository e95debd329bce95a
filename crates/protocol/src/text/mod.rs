//! The classic text protocol, and the lines that carry the meta commands too.

mod admin;
mod encode;
mod line;
mod login;
pub(crate) mod plain;
mod stream;
mod words;

pub(crate) use admin::stats;
pub(crate) use encode::{error_line, write_hit_start, write_line, write_number, write_reply};
pub(crate) use line::{Line, announced_bytes};
pub(crate) use login::login;
pub(crate) use stream::{command_line, is_overlong, next_key};
pub(crate) use words::Words;
