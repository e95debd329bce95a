//! Sizes, and the addresses of `-l`. What `--print-config` shows must read back the same.

#![no_main]

// `tesserad` is no library.
#[path = "../../crates/tesserad/src/config/address.rs"]
mod address;
#[allow(dead_code)]
#[path = "../../crates/tesserad/src/config/values.rs"]
mod values;

use address::Address;
use values::Size;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parse = |text: &str| Size::parse(text, 1 << 20, 1..=16 << 40);
    if let Some(size) = parse(text) {
        assert_eq!(parse(&size.to_string()), Some(size));
    }
    for address in
        Address::parse_list(text).into_iter().flatten().chain(Address::parse_or_off(text).flatten())
    {
        assert_eq!(Address::parse(&address.to_string()), Some(address));
    }
});
