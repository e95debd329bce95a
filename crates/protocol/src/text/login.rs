//! Under `-Y`, the only request before login is a `set` whose value is `user password`.

use memchr::memchr;

use super::Words;
use crate::parser::{Boundary, CRLF, step};
use crate::{Request, Step, Style, number};

const MIN_LINE_BYTES: usize = 7;
const MAX_LINE_BYTES: usize = 4096;
const MAX_TOKEN_BYTES: usize = 16 << 10;

pub(crate) fn login(input: &[u8]) -> Option<Step<'_>> {
    let (style, then) = (Style::default(), Boundary::LoginLine);
    let refuse = |line, consumed| step(Request::AnsweredWith(line, style), consumed, then);
    let line_bytes = match memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]) {
        None if input.len() < MAX_LINE_BYTES => return None,
        Some(end) if end + 1 >= MIN_LINE_BYTES => end + 1,
        _ => return step(Request::CLOSE_ON_ERROR, input.len(), then),
    };
    let mut words = Words(input[..line_bytes].trim_ascii_end());
    let length = words.nth(4).and_then(number::unsigned::<u32>);
    let Some(token_bytes) = length.filter(|_| input.starts_with(b"set")).map(|n| n as usize) else {
        return refuse("CLIENT_ERROR unauthenticated", line_bytes);
    };
    if token_bytes > MAX_TOKEN_BYTES {
        return refuse("CLIENT_ERROR auth token too long", line_bytes);
    }
    let consumed = line_bytes + token_bytes + CRLF.len();
    let Some(token) = input.get(line_bytes..consumed)?.strip_suffix(CRLF) else {
        return refuse("CLIENT_ERROR bad command line termination", consumed);
    };
    let Some(space) = memchr(b' ', token) else {
        return refuse("CLIENT_ERROR bad authentication token format", consumed);
    };
    let (user, password) = (&token[..space], &token[space + 1..]);
    step(Request::Login { user, password, style }, consumed, then)
}
