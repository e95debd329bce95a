//! Meta commands. A zero byte begins the next, so that few lines are anything else.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let commands = input.split(|&byte| byte == 0).map(|rest| [b"m", rest, b"\r\n"].concat());
    tessera_fuzz::check_stream(&Vec::from_iter(commands).concat());
});
