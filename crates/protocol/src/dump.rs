//! Lines that list keys. A key may hold any byte, so none is written in a way that could end a
//! word or a line.

use std::fmt::Display;
use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use crate::{Dump, Facts};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The key as in a URL.
pub fn escaped(key: &[u8]) -> impl Display {
    percent_encode(key, RESERVED)
}

/// The same, but only as far as a word of `stats` or a metric's label needs it.
pub fn lightly_escaped(prefix: &[u8]) -> impl Display {
    const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'"').add(b'\\');
    percent_encode(prefix, UNSAFE)
}

/// Whether the key cannot stand as a word of the text protocol.
pub fn is_unprintable(key: &[u8]) -> bool {
    memchr::memchr3(b' ', b'\r', b'\n', key).is_some()
}

/// Writes an item's line, if it has one in this kind of dump.
pub fn write_item(out: &mut Vec<u8>, dump: Dump, item: &Facts<'_>) {
    let written = match dump {
        Dump::Metadata(_) => {
            let Facts { cas, class, item_bytes, flags, .. } = item;
            writeln!(
                out,
                "key={} exp={} la={} cas={cas} fetch={} cls={class} size={item_bytes} \
                 flags={flags} ",
                escaped(item.key),
                item.expires_at.map_or(-1, i64::from),
                item.now - item.idle_seconds,
                if item.was_fetched { "yes" } else { "no" },
            )
        }
        Dump::Keys(_) if needs_base64(item) => {
            out.extend_from_slice(b"mg ");
            write_base64(out, item.key);
            out.write_all(b" b\r\n")
        }
        Dump::Keys(_) => {
            [b"mg ", item.key, b"\r\n"].iter().try_for_each(|part| out.write_all(part))
        }
        Dump::Items { .. } if !needs_base64(item) => {
            out.extend_from_slice(b"ITEM ");
            out.extend_from_slice(item.key);
            write!(out, " [{} b; {} s]\r\n", item.value_bytes, item.expires_at.unwrap_or(0))
        }
        Dump::Items { .. } | Dump::Sizes | Dump::Largest | Dump::Connections => Ok(()),
    };
    written.expect("writing to a Vec cannot fail");
}

pub(crate) fn needs_base64(item: &Facts<'_>) -> bool {
    item.has_binary_key || is_unprintable(item.key)
}

pub(crate) fn write_base64(out: &mut Vec<u8>, key: &[u8]) {
    let start = out.len();
    out.resize(start + key.len().div_ceil(3) * 4, 0);
    STANDARD.encode_slice(key, &mut out[start..]).expect("the room is exact");
}
