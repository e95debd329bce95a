//! Random requests. In text, `<N>` stands for the cas id that key N had before the burst.

use fastrand::Rng;

use crate::support::Packet;

/// Few, so that requests meet each other's items.
pub const KEYS: [&str; 4] = ["ant", "bee", "cat", "dog"];
const BASE64_KEYS: [&str; 4] = ["YW50", "YmVl", "Y2F0", "ZG9n"];
/// Counters are on the keys from here up, and `ms b` stores those below, because memcached forgets
/// that a key was in base64 when a counter grows.
const FIRST_COUNTER: usize = 2;
/// Ids from here up are chosen by the client.
pub const FIRST_CHOSEN_CAS: u64 = 1 << 50;

/// Requests that are sent together.
#[derive(Debug)]
pub enum Burst {
    Text(Vec<String>),
    /// Each with the key whose cas id it is to carry.
    Binary(Vec<(Packet, Option<usize>)>),
}

impl Burst {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(requests) => requests.len(),
            Self::Binary(packets) => packets.len(),
        }
    }
}

/// Arithmetic comes only first, because memcached does not pad a number while a reply holds it.
pub fn burst(rng: &mut Rng) -> Burst {
    let places = 0..rng.usize(1..8);
    match rng.u8(..4) {
        0 => Burst::Binary(places.map(|place| packet(rng, place == 0)).collect()),
        1 => Burst::Text(places.map(|place| classic(rng, place == 0)).collect()),
        _ => Burst::Text(places.map(|place| meta(rng, place == 0)).collect()),
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn value(rng: &mut Rng) -> String {
    match rng.u8(..30) {
        0 => "x".repeat(rng.usize(950..980)),
        1 => "y".repeat(rng.usize(3000..40_000)),
        _ => pick(
            rng,
            &["", "0", "9", "10", "100", " 7", "5 apples", "text", "-1", "18446744073709551615"],
        )
        .into(),
    }
}

fn number(rng: &mut Rng) -> u64 {
    pick(rng, &[0, 1, 1, 9, 95, 1 << 32, u64::MAX])
}

/// Far from the present and from each other, so that no outcome hangs on a tick of the clock.
fn time(rng: &mut Rng) -> u32 {
    pick(rng, &[0, 0, 1000, 3000, 2_592_000])
}

fn cas(rng: &mut Rng, key: usize) -> String {
    match rng.u8(..6) {
        0 => "0".into(),
        1 => (FIRST_CHOSEN_CAS + rng.u64(..3)).to_string(),
        _ => format!("<{key}>"),
    }
}

fn classic(rng: &mut Rng, may_count: bool) -> String {
    let place = rng.usize(..KEYS.len());
    let may_count = may_count && place >= FIRST_COUNTER;
    let (key, noreply) = (KEYS[place], pick(rng, &["", "", "", " noreply"]));
    let exptime =
        if rng.u8(..12) == 0 { pick(rng, &[-1, 2_592_001]) } else { i64::from(time(rng)) };
    let keys: Vec<_> = (0..rng.usize(1..5)).map(|_| pick(rng, &KEYS)).collect();
    match rng.u8(..16) {
        0..=2 if may_count => {
            format!("{} {key} {}{noreply}\r\n", pick(rng, &["incr", "decr"]), number(rng))
        }
        0..=2 => format!("{} {}\r\n", pick(rng, &["get", "gets"]), keys.join(" ")),
        3..=4 => format!("{} {exptime} {}\r\n", pick(rng, &["gat", "gats"]), keys.join(" ")),
        5 => format!("delete {key}{noreply}\r\n"),
        6 => format!("touch {key} {exptime}{noreply}\r\n"),
        7 => format!("{}{noreply}\r\n", pick(rng, &ODD_LINES)),
        _ => {
            let verb = pick(rng, &["set", "set", "add", "replace", "append", "prepend", "cas"]);
            let (flags, value) = (number(rng) as u32, value(rng));
            let id = if verb == "cas" { format!(" {}", cas(rng, place)) } else { String::new() };
            format!("{verb} {key} {flags} {exptime} {}{id}{noreply}\r\n{value}\r\n", value.len())
        }
    }
}

const ODD_LINES: [&str; 26] = [
    "flush_all",
    "flush_all x",
    "verbosity",
    "verbosity 0",
    "incr ant x",
    "touch ant x",
    "touch",
    "bogus",
    "set ant 0 0",
    "GET ant",
    "cache_memlimit 1",
    "cache_memlimit",
    "slabs",
    "slabs automove 3",
    "slabs automove window 1",
    "slabs automove ratio 0.8",
    "slabs reassign 1 1",
    "slabs reassign 1 99",
    "lru tune 50 40 1 1",
    "lru tune 20 40 0 1",
    "lru mode x",
    "lru_crawler sleep 1000001",
    "lru_crawler crawl 0",
    "stats cachedump 64 1",
    "stats detail x",
    "shutdown",
];

fn meta(rng: &mut Rng, may_count: bool) -> String {
    let place = rng.usize(..KEYS.len());
    let may_count = may_count && place >= FIRST_COUNTER;
    let verb =
        pick(rng, &["mg", "mg", "mg", "ms", "ms", "md", if may_count { "ma" } else { "mg" }]);
    let own_letters = match verb {
        "mg" => "cfhlstuvvCENRT",
        "ms" => "csCEFIMNT",
        "md" => "xxCEFIIT",
        _ => "ctvCDEJMNT",
    };
    let mut letters: Vec<_> = own_letters.chars().chain("kqOPb".chars()).collect();
    rng.shuffle(&mut letters);
    letters.truncate(rng.usize(..7));
    if rng.u8(..20) > 0 {
        letters = letters
            .iter()
            .enumerate()
            .filter(|&(at, one)| !letters[..at].contains(one))
            .map(|(_, &one)| one)
            .collect();
    }
    // memcached forgets that a key was in base64 unless a plain `ms` stores the item.
    let forgets = if verb == "ms" { "M" } else { "Nx" };
    if letters.iter().any(|&letter| forgets.contains(letter))
        || (verb == "ms" && place >= FIRST_COUNTER)
    {
        letters.retain(|&letter| letter != 'b');
    }
    // memcached loses the T and E of an `ma` whose number grows longer.
    let must_not_grow = verb == "ma" && letters.iter().any(|letter| "TE".contains(*letter));
    if must_not_grow {
        letters.retain(|&letter| letter != 'M');
    }
    let key = if letters.contains(&'b') { BASE64_KEYS[place] } else { KEYS[place] };
    let mut flag = |letter: char| match letter {
        _ if rng.u8(..100) == 0 => pick(rng, &["z", "Tx", "C", "F-1", "Dx", "Jx"]).into(),
        'C' => format!("C{}", cas(rng, place)),
        'E' => format!("E{}", FIRST_CHOSEN_CAS + rng.u64(..3)),
        'N' | 'T' => format!("{letter}{}", time(rng)),
        'R' => format!("R{}", pick(rng, &[0, 500, 2000, 9000])),
        'F' => format!("F{}", number(rng) as u32),
        'D' | 'J' | 'O' | 'P' => format!("{letter}{}", number(rng)),
        'M' => format!(
            "M{}",
            pick(
                rng,
                if verb == "ms" {
                    &['S', 'E', 'R', 'A', 'A', 'P', '?']
                } else {
                    &['I', 'D', '+', '-', '?']
                }
            )
        ),
        _ => letter.to_string(),
    };
    let flags: String = letters.into_iter().map(|letter| format!(" {}", flag(letter))).collect();
    if verb == "ms" {
        let value = value(rng);
        return format!("ms {key} {}{flags}\r\n{value}\r\n", value.len());
    }
    format!("{verb} {key}{flags}{}\r\n", if must_not_grow { " MD" } else { "" })
}

fn packet(rng: &mut Rng, may_count: bool) -> (Packet, Option<usize>) {
    let place = rng.usize(..KEYS.len());
    let (key, may_count) = (KEYS[place].as_bytes(), may_count && place >= FIRST_COUNTER);
    let exptime = if rng.u8(..12) == 0 { 2_592_001 } else { time(rng) }.to_be_bytes();
    let mut packet = match rng.u8(..16) {
        0..=4 if may_count => {
            let exptime = pick(rng, &[exptime, [0xff; 4]]);
            let extras =
                [&number(rng).to_be_bytes()[..], &number(rng).to_be_bytes(), &exptime].concat();
            Packet { extras, ..Packet::new(pick(rng, &[0x05, 0x06, 0x15, 0x16]), key, b"") }
        }
        0..=4 => Packet::new(pick(rng, &[0x00, 0x09, 0x0c, 0x0d]), key, b""),
        5..=6 => Packet {
            extras: exptime.into(),
            ..Packet::new(pick(rng, &[0x1c, 0x1d, 0x1e, 0x23, 0x24]), key, b"")
        },
        7 => Packet::new(pick(rng, &[0x04, 0x14]), key, b""),
        8..=9 => Packet::new(pick(rng, &[0x0e, 0x0f, 0x19, 0x1a]), key, value(rng).as_bytes()),
        10 => Packet::new(pick(rng, &[0x08, 0x18, 0x0a, 0x0a, 0x1b, 0x20, 0x30]), b"", b""),
        _ => {
            let extras = [(number(rng) as u32).to_be_bytes(), exptime].concat();
            let opcode = pick(rng, &[0x01, 0x02, 0x03, 0x11, 0x12, 0x13]);
            Packet { extras, ..Packet::new(opcode, key, value(rng).as_bytes()) }
        }
    };
    (packet.opaque, packet.cas) = (rng.u32(..1000), pick(rng, &[0, 0, 0, 0, FIRST_CHOSEN_CAS]));
    (packet, (rng.u8(..4) == 0).then_some(place))
}
