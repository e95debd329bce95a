//! Over UDP, each datagram starts with four numbers: request id, sequence, total and zero.

use crate::Style;

pub const HEADER_BYTES: usize = 8;
/// What a reply's datagram carries behind its header.
pub const PAYLOAD_BYTES: usize = 1400 - HEADER_BYTES;
pub const MAX_REPLY_BYTES: usize = u16::MAX as usize * PAYLOAD_BYTES;

/// The request id and what follows the header. `None` unless the request is whole in here.
pub fn split_request(datagram: &[u8]) -> Option<(u16, &[u8])> {
    match datagram.split_first_chunk()? {
        (&[id_high, id_low, _, _, 0, 1, _, _], rest) => {
            Some((u16::from_be_bytes([id_high, id_low]), rest))
        }
        _ => None,
    }
}

/// For an error that stands for the whole reply to these requests.
pub fn style_of(requests: &[u8]) -> Style {
    crate::binary::style_of(requests).unwrap_or_default()
}

pub fn reply_header(request_id: u16, sequence: u16, total: u16) -> impl Iterator<Item = u8> {
    [request_id, sequence, total, 0].into_iter().flat_map(u16::to_be_bytes)
}
