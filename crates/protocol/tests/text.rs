//! The text parser on its own. What the server answers is in the wire cases.

use proptest::prelude::*;
use tessera_protocol::text::Parser;
use tessera_protocol::{Command, Exptime, Limits, Operation, Request, StoreMode};

const LIMITS: Limits = Limits { max_item_bytes: 400, max_buffered_value_bytes: 20 };

/// A request that owns its bytes, with a value that came in parts put together.
#[derive(Debug, PartialEq)]
enum Parsed {
    Command { operation: Operation, key: Vec<u8>, value: Vec<u8> },
    Other(String),
}

/// Feeds the pieces one at a time, as a connection would.
fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Parsed> {
    let (mut parser, mut unparsed, mut parsed) = (Parser::default(), Vec::new(), Vec::new());
    for piece in pieces {
        unparsed.extend_from_slice(piece);
        while let Some(step) = parser.parse(&unparsed, &LIMITS) {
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
                (other, _) => parsed.push(Parsed::Other(format!("{other:?}"))),
            }
            parser = step.next;
            unparsed.drain(..step.consumed);
        }
        assert!(unparsed.len() < 17_000, "it buffers without bound");
    }
    parsed
}

/// Mostly the protocol's own words, in any order, so that the input gets far into the grammar.
fn babble() -> impl Strategy<Value = Vec<u8>> {
    let words = "get gets gat gats set add cas append incr decr touch delete flush_all verbosity \
                 stats version noreply k 0 1 2 30 -1 500 4294967296 99999999999999999999 HTTP/1.1";
    let word = prop_oneof![
        60 => prop::sample::select(words.split(' ').map(Vec::from).collect::<Vec<_>>()),
        6 => prop::collection::vec(any::<u8>(), 0..40),
        2 => (248..254usize).prop_map(|len| vec![b'k'; len]),
        1 => Just(b"key ".repeat(5000)),
    ];
    let gap = prop::sample::select(&[" ", " ", " ", " ", "  ", "\r\n", "\r\n", "\n", "\r", ""][..]);
    let pairs = prop::collection::vec((word, gap), 0..60);
    pairs
        .prop_map(|pairs| pairs.into_iter().flat_map(|(w, gap)| [w, gap.into()].concat()).collect())
}

fn key() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>().prop_filter("ends a key", |b| !b" \r\n".contains(b)), 1..=250)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn where_the_input_is_cut_does_not_matter(input in babble(), piece_bytes in 1..50usize) {
        prop_assert_eq!(parse(input.chunks(piece_bytes)), parse([&input[..]]));
    }

    #[test]
    fn a_store_reads_back(
        key in key(),
        value in prop::collection::vec(any::<u8>(), 0..80),
        (flags, exptime, id, piece_bytes) in (any::<u32>(), any::<i32>(), any::<u64>(), 1..400usize),
    ) {
        let numbers = format!(" {flags} {exptime} {} {id}\r\n", value.len());
        let input = [b"cas ", &key[..], numbers.as_bytes(), &value, b"\r\n"].concat();
        let operation = Operation::Store { mode: StoreMode::Cas(id), flags, exptime: Exptime(exptime) };
        prop_assert_eq!(parse(input.chunks(piece_bytes)), [Parsed::Command { operation, key, value }]);
    }

    #[test]
    fn a_multiget_of_any_length_gives_each_key(key in key(), count in 1..300usize) {
        let input = [b"get".to_vec(), [b" ", &key[..]].concat().repeat(count), b"\r\n".into()].concat();
        let get = Parsed::Command { operation: Operation::Get, key, value: Vec::new() };
        let parsed = parse(input.chunks(1460));
        prop_assert!(parsed.len() == count && parsed.iter().all(|one| *one == get));
    }
}
