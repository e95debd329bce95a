//! The parser on its own. What the server answers is in the wire cases.

mod feed;

use proptest::prelude::*;
use tessera_protocol::{Exptime, Operation, Parser, Protocol, Request, Scratch, Store, StoreMode};

use crate::feed::{LIMITS, Parsed, check_nothing_passes_before_login, check_plain, parse};

/// Mostly the protocol's own words, in any order, so that the input gets far into the grammar.
fn random_lines() -> impl Strategy<Value = Vec<u8>> {
    let words = "get gets gat gats set add cas append incr decr touch delete flush_all verbosity \
                 stats version lru_crawler metadump slabs watch \
                 mg ms md ma me mn b q v T1 N-1 O1 MA C0 YQ== \
                 noreply k 0 1 2 30 -1 500 4294967296 99999999999999999999 HTTP/1.1";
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

/// Packets whose headers are mostly right.
fn packets() -> impl Strategy<Value = Vec<u8>> {
    let lengths = |choices: &'static [usize]| prop::sample::select(choices);
    let shape =
        (lengths(&[0, 0, 4, 8, 20]), lengths(&[0, 5, 5, 5, 251]), lengths(&[0, 0, 9, 30, 500]));
    let packet =
        (0..0x26u8, shape, any::<u8>()).prop_map(|(opcode, (extras, key, value), filler)| {
            let mut packet = vec![0x80, opcode, 0, key as u8, extras as u8, 0, 0, 0];
            packet.extend(((extras + key + value) as u32).to_be_bytes());
            packet.resize(24 + extras + key + value, filler % 3);
            packet
        });
    let is_fatal = |packet: &[u8]| {
        let (parser, mut scratch) = (Parser::new(Protocol::Binary, false), Scratch::default());
        matches!(
            parser.parse(packet, &LIMITS, &mut scratch).unwrap().request,
            Request::Close { .. }
        )
    };
    // All that would end the connection but the last are left out.
    prop::collection::vec(packet, 1..80).prop_map(move |mut packets| {
        let last = packets.pop();
        packets.into_iter().filter(|packet| !is_fatal(packet)).chain(last).flatten().collect()
    })
}

fn any_protocol() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![random_lines(), packets()]
}

fn key() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>().prop_filter("ends a key", |b| !b" \r\n".contains(b)), 1..=250)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn where_the_input_is_cut_does_not_matter(input in any_protocol(), piece_bytes in 1..50usize) {
        prop_assert_eq!(parse(input.chunks(piece_bytes)), parse([&input[..]]));
    }

    #[test]
    fn before_login_nothing_reaches_the_cache(input in any_protocol()) {
        check_nothing_passes_before_login(&input);
    }

    #[test]
    fn a_store_reads_back(
        key in key(),
        value in prop::collection::vec(any::<u8>(), 0..80),
        (flags, exptime, id) in (any::<u32>(), 0..i32::MAX as u32, any::<u64>()),
        piece_bytes in 1..400usize,
    ) {
        let numbers = format!(" {flags} {exptime} {} {id}\r\n", value.len());
        let input = [b"cas ", &key[..], numbers.as_bytes(), &value, b"\r\n"].concat();
        let (mode, exptime) = (StoreMode::Cas, Exptime(exptime));
        let store = Store { mode, flags, exptime, compare: id, ..Store::default() };
        let expected = Parsed::Command { operation: Operation::Store(store), key, value };
        prop_assert_eq!(parse(input.chunks(piece_bytes)), [expected]);
    }

    #[test]
    fn usual_requests_take_the_fast_path_and_damaged_ones_read_the_same(
        key in "[!-~]{1,40}|[!-~]{245,250}",
        (flags, exptime, value) in (0..999_999_999, 0..999_999_999, "[a-z]{0,20}"),
        noreply in "( noreply)?",
        (place, byte) in (any::<prop::sample::Index>(), prop::sample::select(b" \r\n\t09-k".to_vec())),
    ) {
        let parser = Parser::new(Protocol::Text, false);
        let set = format!("set {key} {flags} {exptime} {}{noreply}\r\n{value}\r\n", value.len());
        for mut input in [set.into_bytes(), format!("get {key}\r\n").into_bytes()] {
            prop_assert!(check_plain(parser, &input));
            let place = place.index(input.len());
            check_plain(parser, &input[..place]);
            input.insert(place, byte);
            check_plain(parser, &input);
            input.remove(place + 1);
            check_plain(parser, &input);
        }
    }

    #[test]
    fn a_multiget_of_any_length_gives_each_key(key in key(), count in 1..300usize) {
        let keys = [b" ", &key[..]].concat().repeat(count);
        let input = [b"get", &keys[..], b"\r\n"].concat();
        let get = Parsed::Command { operation: Operation::Get, key, value: Vec::new() };
        let parsed = parse(input.chunks(1460));
        prop_assert!(parsed.len() == count && parsed.iter().all(|one| *one == get));
    }
}
