//! Runs the parser as a connection would, and checks each step. The fuzz targets use it too.

use tessera_protocol::{Command, Limits, Operation, Parser, Protocol, Request, Scratch};

pub const LIMITS: Limits =
    Limits { max_item_bytes: 400, max_buffered_value_bytes: 20, offers_sasl: true };

/// A request that owns its bytes, with a value that came in parts put together.
#[derive(Debug, PartialEq)]
pub enum Parsed {
    Command { operation: Operation, key: Vec<u8>, value: Vec<u8> },
    Other(String),
}

/// Feeds the pieces one at a time, as a connection would.
pub fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Parsed> {
    parse_with(Parser::new(Protocol::Either, false), pieces)
}

pub fn parse_with<'a>(
    mut parser: Parser,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Vec<Parsed> {
    let (mut scratch, mut unparsed, mut parsed) = (Scratch::default(), Vec::new(), Vec::new());
    for piece in pieces {
        unparsed.extend_from_slice(piece);
        while let Some(step) = parser.parse(&unparsed, &LIMITS, &mut scratch) {
            check_plain(parser, &unparsed);
            assert!(step.consumed > 0 || step.next != parser, "it would loop for ever");
            match (step.request, parsed.last_mut()) {
                (Request::Command(command) | Request::ValueStart { command, .. }, _) => {
                    let Command { operation, key, value, .. } = command;
                    assert!((1..=250).contains(&key.len()));
                    parsed.push(Parsed::Command {
                        operation,
                        key: key.into(),
                        value: value.into(),
                    });
                }
                (Request::ValuePart(part), Some(Parsed::Command { value, .. })) => {
                    value.extend(part)
                }
                (Request::Skipped | Request::ValueEnd { intact: true }, _) => {}
                (Request::Close { .. }, _) => return parsed,
                (other, _) => parsed.push(Parsed::Other(format!("{other:?}"))),
            }
            parser = step.next;
            unparsed.drain(..step.consumed);
        }
        assert!(unparsed.len() < 21_000, "it buffers without bound");
    }
    parsed
}

/// Whatever the fast path takes, the full grammar must read in the same way. True if it took any.
pub fn check_plain(mut parser: Parser, input: &[u8]) -> bool {
    let set = parser.plain_set(input, &LIMITS).map(|(set, consumed)| (set, consumed, parser));
    let Some((command, consumed, next)) = parser.plain_get(input).or(set) else { return false };
    let (mut scratch, mut skipped) = (Scratch::default(), 0);
    loop {
        let step = parser.parse(&input[skipped..], &LIMITS, &mut scratch).unwrap();
        (parser, skipped) = (step.next, skipped + step.consumed);
        if step.request != Request::Skipped {
            assert_eq!(
                (step.request, skipped, parser),
                (Request::Command(command), consumed, next)
            );
            return true;
        }
    }
}

pub fn check_nothing_passes_before_login(input: &[u8]) {
    for parsed in parse_with(Parser::new(Protocol::Either, true), [input]) {
        let is_other = |start| matches!(&parsed, Parsed::Other(it) if it.starts_with(start));
        assert!(["Answered", "Login", "Admin(Version"].into_iter().any(is_other), "{parsed:?}");
    }
}
