//! Splits a byte stream into requests.

use arrayvec::ArrayVec;
use memchr::memchr;

use crate::limits::MAX_ECHO_BYTES;
use crate::{
    Admin, Command, Error, Exptime, Limits, MAX_KEY_BYTES, Operation, Reply, Style, binary, text,
};

pub(crate) const CRLF: &[u8] = b"\r\n";

/// One thing that a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Command(Command<'a>),
    /// A storage command whose value follows as `ValuePart`s and one `ValueEnd`.
    ValueStart {
        command: Command<'a>,
        value_bytes: usize,
    },
    ValuePart(&'a [u8]),
    /// `intact` is false if the value did not end where the client had said it would.
    ValueEnd {
        intact: bool,
    },
    Admin(Admin<'a>, Style),
    /// If these are right, go on with [`Parser::logged_in`].
    Login {
        user: &'a [u8],
        password: &'a [u8],
        style: Style,
    },
    /// The answer follows from the request alone.
    Answered(Reply, Style),
    /// The same, for a line that only the text protocol has.
    AnsweredWith(&'static str, Style),
    /// Bytes that need no answer, such as the value of a refused command.
    Skipped,
    /// Send the replies so far and `last_reply`, then close.
    Close {
        last_reply: Option<(Reply, Style)>,
        is_error: bool,
    },
}

impl Request<'_> {
    pub(crate) const CLOSE_ON_ERROR: Self = Self::Close { last_reply: None, is_error: true };

    pub(crate) fn error(error: Error, style: Style) -> Self {
        Self::Answered(Reply::Error(error), style)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// Whichever the first byte belongs to.
    #[default]
    Either,
    /// The meta commands are part of it.
    Text,
    Binary,
}

/// Where in the stream a connection stands.
///
/// Parsing changes nothing: the caller moves on by keeping [`Step::next`]. So a request that cannot
/// be taken yet is simply parsed again later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parser(pub(crate) State);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Line,
    Keys {
        touch: Option<Exptime>,
        with_cas: bool,
    },
    Between(Boundary),
    Value {
        remaining: u32,
        then: Boundary,
    },
    SkipBytes {
        count: u32,
        then: Boundary,
    },
    SkipLine,
    SkipAll,
}

/// What a new request is read as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Boundary {
    FirstByte { needs_login: bool },
    Line,
    LoginLine,
    Packet { needs_login: bool },
}

impl From<Boundary> for State {
    #[inline(always)]
    fn from(boundary: Boundary) -> Self {
        if boundary == Boundary::Line { Self::Line } else { Self::Between(boundary) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step<'a> {
    pub request: Request<'a>,
    pub consumed: usize,
    pub next: Parser,
}

/// Buffers for the parts of a request that are not found as such in its bytes.
#[derive(Default)]
pub struct Scratch {
    pub(crate) key: ArrayVec<u8, MAX_KEY_BYTES>,
    pub(crate) echo: ArrayVec<u8, MAX_ECHO_BYTES>,
}

impl Parser {
    /// Discards all input. It is for a connection that only receives, such as a watcher.
    pub const DISCARDING: Self = Self(State::SkipAll);

    /// One that `needs_login` gives no command until it is [`Self::logged_in`].
    pub fn new(protocol: Protocol, needs_login: bool) -> Self {
        Self(State::from(match protocol {
            Protocol::Either => Boundary::FirstByte { needs_login },
            Protocol::Text if needs_login => Boundary::LoginLine,
            Protocol::Text => Boundary::Line,
            Protocol::Binary => Boundary::Packet { needs_login },
        }))
    }

    pub fn logged_in(self) -> Self {
        match self.0 {
            State::Between(Boundary::Packet { .. }) => Self::new(Protocol::Binary, false),
            State::Between(Boundary::LoginLine) => Self::new(Protocol::Text, false),
            _ => self,
        }
    }

    /// The most common request, its length and the parser after it. [`Self::parse`] comes to the
    /// same, but a caller that tries this first lets the compiler fold away all that a get lacks.
    #[inline(always)]
    pub fn plain_get<'a>(&self, input: &'a [u8]) -> Option<(Command<'a>, usize, Self)> {
        text::plain::get(input, self.0).map(|(get, consumed, next)| (get, consumed, Self(next)))
    }

    /// The same for a set, which leaves the parser as it is.
    #[inline(always)]
    pub fn plain_set<'a>(&self, input: &'a [u8], limits: &Limits) -> Option<(Command<'a>, usize)> {
        if matches!(self.0, State::Line) { text::plain::set(input, limits) } else { None }
    }

    /// The request at the start of `input`, or `None` until more bytes have come.
    #[inline(always)]
    pub fn parse<'a>(
        &self,
        input: &'a [u8],
        limits: &Limits,
        scratch: &'a mut Scratch,
    ) -> Option<Step<'a>> {
        match self.0 {
            _ if input.is_empty() => None,
            State::Line => text::command_line(input, limits, scratch),
            State::Keys { touch, with_cas } => text::next_key(input, touch, with_cas),
            State::Between(Boundary::Packet { needs_login }) => {
                binary::packet(input, limits, needs_login)
            }
            _ => self.parse_rare(input),
        }
    }

    /// Whether `unparsed`, for which [`Self::parse`] wants more, is a line too long to wait for.
    pub fn is_overlong(&self, unparsed: &[u8]) -> bool {
        matches!(self.0, State::Line | State::Between(Boundary::LoginLine))
            && text::is_overlong(unparsed, self.0 == State::Line)
    }

    /// Whether a value is partly read.
    pub fn is_within_value(&self) -> bool {
        matches!(self.0, State::Value { .. } | State::SkipBytes { .. })
    }

    /// How many of the next bytes are value, and need not be shown to the parser.
    pub fn skippable_value_bytes(&self) -> usize {
        match self.0 {
            // The last one stands for the end of a binary value.
            State::Value { remaining, .. } => remaining.saturating_sub(1) as usize,
            _ => 0,
        }
    }

    pub fn after_value_bytes(self, count: usize) -> Self {
        assert!(count <= self.skippable_value_bytes());
        let State::Value { remaining, then } = self.0 else { return self };
        Self(State::Value { remaining: remaining - count as u32, then })
    }

    fn parse_rare<'a>(&self, input: &'a [u8]) -> Option<Step<'a>> {
        match self.0 {
            State::Between(Boundary::FirstByte { needs_login }) => {
                let is_binary = input[0] == binary::REQUEST_MAGIC;
                let protocol = if is_binary { Protocol::Binary } else { Protocol::Text };
                step(Request::Skipped, 0, Self::new(protocol, needs_login).0)
            }
            State::Between(Boundary::LoginLine) => text::login(input),
            State::Value { remaining: 0, then: Boundary::Line } => {
                let intact = input.get(..CRLF.len())? == CRLF;
                step(Request::ValueEnd { intact }, CRLF.len(), State::Line)
            }
            // Nothing follows a binary value, so its last byte is kept back to stand for its end.
            State::Value { remaining: 0, then } => {
                step(Request::ValueEnd { intact: true }, 1, then)
            }
            State::Value { remaining, then } => {
                let part = &input[..input.len().min(remaining as usize)];
                let remaining = remaining - part.len() as u32;
                let kept_back = usize::from(remaining == 0 && then != Boundary::Line);
                step(
                    Request::ValuePart(part),
                    part.len() - kept_back,
                    State::Value { remaining, then },
                )
            }
            State::SkipBytes { count, then } => {
                let skipped = input.len().min(count as usize);
                step(Request::Skipped, skipped, skip(count as usize - skipped, then))
            }
            State::SkipLine => match memchr(b'\n', input) {
                Some(end) => step(Request::Skipped, end + 1, State::Line),
                None => step(Request::Skipped, input.len(), State::SkipLine),
            },
            State::SkipAll => step(Request::Skipped, input.len(), State::SkipAll),
            State::Line | State::Keys { .. } | State::Between(_) => unreachable!("it is not rare"),
        }
    }
}

#[inline(always)]
pub(crate) fn step(
    request: Request<'_>,
    consumed: usize,
    next: impl Into<State>,
) -> Option<Step<'_>> {
    Some(Step { request, consumed, next: Parser(next.into()) })
}

/// Lengths on the wire have 32 bits, or fewer.
pub(crate) fn skip(count: usize, then: Boundary) -> State {
    if count == 0 { then.into() } else { State::SkipBytes { count: count as u32, then } }
}

/// Takes the value of a storage command, which starts `head_bytes` into `input`.
#[inline(always)]
pub(crate) fn with_value<'a>(
    command: Command<'a>,
    (input, head_bytes, value_bytes): (&'a [u8], usize, usize),
    limits: &Limits,
    then: Boundary,
) -> Option<Step<'a>> {
    let ending = if then == Boundary::Line { CRLF } else { &[] };
    let data_bytes = value_bytes + ending.len();
    if let Operation::Store(store) = command.operation
        && !limits.item_fits(command.key.len(), store.flags, value_bytes)
    {
        let operation = Operation::Refused { store: Some(store), error: Error::TooLarge };
        let refusal = Request::Command(Command { operation, ..command });
        return step(refusal, head_bytes, skip(data_bytes, then));
    }
    if value_bytes > limits.max_buffered_value_bytes {
        let start = Request::ValueStart { command, value_bytes };
        return step(start, head_bytes, State::Value { remaining: value_bytes as u32, then });
    }
    let request = match input[head_bytes..].get(..data_bytes)?.strip_suffix(ending) {
        Some(value) => Request::Command(Command { value, ..command }),
        None => Request::error(Error::BadDataChunk, command.style),
    };
    step(request, head_bytes + data_bytes, then)
}
