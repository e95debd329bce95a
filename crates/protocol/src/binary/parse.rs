use std::num::NonZeroU64;

use super::{HEADER_BYTES, REQUEST_MAGIC, Verb, is_quiet};
use crate::parser::{Boundary, State, skip, step, with_value};
use crate::style::Form;
use crate::text::{self, Words};
use crate::{
    Admin, Arithmetic, Command, Delete, Error, Exptime, Fetch, Limits, MAX_KEY_BYTES, Operation,
    Reply, Request, Step, Store, StoreMode, Style,
};

const MAX_BODY_BYTES: usize = 1 << 30;
const MAX_LOGIN_BYTES: usize = 4096;
/// As a counter's time to live, it means that a missing counter is not created.
const DO_NOT_CREATE: u32 = u32::MAX;

struct RequestHeader {
    verb: Verb,
    style: Style,
    extras_bytes: usize,
    key_bytes: usize,
    body_bytes: usize,
    cas: u64,
}

#[inline(never)]
pub(crate) fn packet<'a>(input: &'a [u8], limits: &Limits, needs_login: bool) -> Option<Step<'a>> {
    let bytes = input.first_chunk::<HEADER_BYTES>()?;
    if bytes[0] != REQUEST_MAGIC {
        return step(Request::CLOSE_ON_ERROR, HEADER_BYTES, State::SkipAll);
    }
    let header = RequestHeader::read(bytes);
    let RequestHeader { verb, style, extras_bytes, key_bytes, body_bytes, cas } = header;
    let then = Boundary::Packet { needs_login };
    if let Some(error) = header.fatal_error(needs_login) {
        let last_reply = Some((Reply::Error(error), style));
        return step(Request::Close { last_reply, is_error: true }, HEADER_BYTES, State::SkipAll);
    }
    if verb == Verb::Unknown || (verb.is_about_login() && !limits.offers_sasl) {
        return step(
            Request::error(Error::UnknownCommand, style),
            HEADER_BYTES,
            skip(body_bytes, then),
        );
    }

    let head_bytes = HEADER_BYTES + extras_bytes + key_bytes;
    let (extras, key) = input.get(HEADER_BYTES..head_bytes)?.split_at(extras_bytes);
    let value_bytes = body_bytes - extras_bytes - key_bytes;
    let extra_at = |at| if extras.is_empty() { 0 } else { u32_at(extras, at) };
    let exptime_at = |at| Exptime(extra_at(at));
    let command = |operation| Request::Command(Command::new(operation, key, style));
    let request = match verb {
        Verb::Get { .. } => command(Operation::Get),
        Verb::GetAndTouch { .. } | Verb::Touch => {
            command(Operation::Fetch(Fetch { touch: Some(exptime_at(0)), ..Fetch::default() }))
        }
        Verb::Store(mode) => {
            let store = Store::new(mode, extra_at(0), exptime_at(4), cas);
            // With an id, a set, an add and a replace all become a compare.
            let mode = if cas != 0 && !extras.is_empty() { StoreMode::Cas } else { mode };
            let command = Command::new(Operation::Store(Store { mode, ..store }), key, style);
            return with_value(command, (input, head_bytes, value_bytes), limits, then);
        }
        Verb::Delete => command(Operation::Delete(Delete {
            compare: (cas != 0).then_some(cas),
            ..<_>::default()
        })),
        Verb::Arithmetic(direction) => command(Operation::Arithmetic(Arithmetic {
            direction,
            delta: u64_at(extras, 0),
            initial: u64_at(extras, 8),
            create: Some(exptime_at(16)).filter(|time| time.0 != DO_NOT_CREATE),
            compare: NonZeroU64::new(cas),
            ..Arithmetic::default()
        })),
        Verb::Quit => Request::Close { last_reply: Some((Reply::Ok, style)), is_error: false },
        Verb::Flush => Request::Admin(Admin::FlushAll(exptime_at(0)), style),
        Verb::Noop => Request::Answered(Reply::Noop, style),
        Verb::Version => Request::Admin(Admin::Version, style),
        Verb::Stat => text::stats(Words(key), style),
        Verb::ListMechanisms => Request::Answered(Reply::Mechanisms, style),
        Verb::StartLogin | Verb::ContinueLogin | Verb::Unknown => {
            return login(&header, key, input, head_bytes);
        }
    };
    step(request, head_bytes, then)
}

/// `None` unless `input` starts with a header.
pub(crate) fn style_of(input: &[u8]) -> Option<Style> {
    Some(
        RequestHeader::read(input.first_chunk().filter(|header| header[0] == REQUEST_MAGIC)?).style,
    )
}

/// SASL PLAIN, which takes one step. Trying to log in ends an earlier login.
#[cold]
fn login<'a>(
    header: &RequestHeader,
    mechanism: &[u8],
    input: &'a [u8],
    head_bytes: usize,
) -> Option<Step<'a>> {
    let (style, then) = (header.style, Boundary::Packet { needs_login: true });
    let end = HEADER_BYTES + header.body_bytes;
    let is_plain = header.verb == Verb::StartLogin && mechanism.eq_ignore_ascii_case(b"PLAIN");
    let message =
        if is_plain && end <= MAX_LOGIN_BYTES { input.get(head_bytes..end)? } else { &[] };
    // The first field is whom to act as, and all users are alike.
    let mut fields = message.splitn(3, |&byte| byte == 0).skip(1);
    let (user, password) = fields.next().zip(fields.next()).unwrap_or_default();
    let consumed = head_bytes + message.len();
    step(Request::Login { user, password, style }, consumed, skip(end - consumed, then))
}

impl RequestHeader {
    #[inline(always)]
    fn read(bytes: &[u8; HEADER_BYTES]) -> Self {
        let (opcode, opaque) = (bytes[1], u32_at(bytes, 12).to_be_bytes());
        let quiet = is_quiet(opcode);
        Self {
            verb: Verb::of(opcode),
            style: Style { form: Form::Binary, quiet, opcode, opaque, ..Style::default() },
            extras_bytes: bytes[4].into(),
            key_bytes: u16::from_be_bytes([bytes[2], bytes[3]]).into(),
            body_bytes: u32_at(bytes, 8) as usize,
            cas: u64_at(bytes, 16),
        }
    }

    /// An error after which the connection is closed.
    #[inline(always)]
    fn fatal_error(&self, needs_login: bool) -> Option<Error> {
        let Some(value_bytes) = self.body_bytes.checked_sub(self.extras_bytes + self.key_bytes)
        else {
            return Some(Error::UnknownCommand);
        };
        if self.body_bytes > MAX_BODY_BYTES {
            return Some(Error::BadFormat);
        }
        if needs_login && self.verb != Verb::Version && !self.verb.is_about_login() {
            return Some(Error::LoginFailed);
        }
        let shape = (self.extras_bytes, self.key_bytes > 0, value_bytes > 0);
        let has_its_shape = match self.verb {
            Verb::Get { .. } | Verb::Delete => shape == (0, true, false),
            Verb::GetAndTouch { .. } | Verb::Touch => shape == (4, true, false),
            Verb::Store(StoreMode::Append | StoreMode::Prepend)
            | Verb::StartLogin
            | Verb::ContinueLogin => matches!(shape, (0, true, _)),
            Verb::Store(_) => matches!(shape, (8, true, _)),
            Verb::Arithmetic(_) => shape == (20, true, false),
            Verb::Flush => matches!(shape, (0 | 4, false, false)),
            Verb::Stat => matches!(shape, (0, _, false)),
            Verb::Quit | Verb::Noop | Verb::Version | Verb::ListMechanisms => self.body_bytes == 0,
            Verb::Unknown => true,
        };
        (!has_its_shape || self.key_bytes > MAX_KEY_BYTES).then_some(Error::BadFormat)
    }
}

impl Verb {
    fn is_about_login(self) -> bool {
        matches!(self, Self::ListMechanisms | Self::StartLogin | Self::ContinueLogin)
    }
}

#[inline(always)]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(*bytes[at..].first_chunk().expect("the length was checked"))
}

#[inline(always)]
fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(*bytes[at..].first_chunk().expect("the length was checked"))
}
