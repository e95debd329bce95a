//! The binary protocol.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tessera_fuzz::check_stream(&[&[0x80], input].concat()));
