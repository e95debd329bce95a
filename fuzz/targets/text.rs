//! The text protocol, with its admin commands and logins.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.first() != Some(&0x80) {
        tessera_fuzz::check_stream(input);
    }
});
