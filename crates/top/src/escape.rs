//! Turns what a server sends into printable ASCII.
//!
//! Valid UTF-8 is escaped too, since it has control, invisible and right-to-left characters.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use tessera_protocol::MAX_KEY_BYTES;

const MAX_MESSAGE_BYTES: usize = 100;
const MAX_SENTENCE_BYTES: usize = 1000;
const IN_KEYS: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const IN_PATTERNS: &AsciiSet = &IN_KEYS.add(b'*');

/// Takes a key as a server encodes it, and gives it with only the escapes that it needs.
pub fn key(encoded: &[u8]) -> String {
    let key = Vec::from_iter(percent_decode(encoded).take(MAX_KEY_BYTES));
    percent_encode(&key, IN_KEYS).to_string()
}

/// For part of a key in a pattern, where `*` has a meaning.
pub fn literal(bytes: &[u8]) -> String {
    percent_encode(bytes, IN_PATTERNS).to_string()
}

pub fn message(bytes: &[u8]) -> String {
    percent_encode(&bytes[..bytes.len().min(MAX_MESSAGE_BYTES)], CONTROLS).to_string()
}

/// For a library's message, which is short but may quote the server.
pub fn sentence(text: &str) -> String {
    percent_encode(&text.as_bytes()[..text.len().min(MAX_SENTENCE_BYTES)], CONTROLS).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sentence_is_cut() {
        assert_eq!(sentence(&"a".repeat(60_000)).len(), MAX_SENTENCE_BYTES);
    }

    #[test]
    fn every_byte_becomes_printable_and_can_be_recovered() {
        for byte in 0..=u8::MAX {
            let shown = key(format!("%{byte:02X}41").as_bytes());
            assert!(shown.bytes().all(|byte| byte.is_ascii_graphic()), "{shown:?}");
            assert_eq!(Vec::from_iter(percent_decode(shown.as_bytes())), [byte, b'4', b'1']);
            assert!(message(&[byte]).bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        }
    }
}
