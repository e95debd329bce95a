//! A cache that is never cold: upgrades in place, warming from another server, and socket activation.

mod clients;
mod failures;
mod format;
mod load;
mod prefixes;
#[path = "../support/mod.rs"]
mod support;
mod warming;

use support::Client;

fn value(number: usize) -> Vec<u8> {
    let bytes = if number.is_multiple_of(500) { 100_000 } else { number % 300 };
    format!("{number},").bytes().cycle().take(bytes).collect()
}

fn fill(client: &mut Client, count: usize) {
    for number in 0..count {
        let value = value(number);
        let line = format!("set k{number} {number} 0 {} noreply\r\n", value.len());
        client.send([line.as_bytes(), &value, b"\r\n"].concat());
    }
    assert_eq!(client.ask("mn"), "MN");
}

/// Any value that is found must be right.
fn count_hits(client: &mut Client, numbers: impl Iterator<Item = usize>) -> usize {
    let mut hits = 0;
    for few in Vec::from_iter(numbers).chunks(100) {
        client.send(few.iter().map(|number| format!("get k{number}\r\n")).collect::<String>());
        for &number in few {
            let found =
                client.value().inspect(|found| assert!(*found == value(number), "k{number}"));
            hits += usize::from(found.is_some());
        }
    }
    hits
}
