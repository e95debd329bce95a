//! The messages between the arbiter and its clients.

#![no_main]

use tessera_cores::protocol::{ToArbiter, ToClient};

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    if let Ok(message) = ToArbiter::decode(packet) {
        assert!(packet.len() <= ToArbiter::MAX_BYTES);
        assert_eq!(ToArbiter::decode(&message.encode()), Ok(message));
    }
    if let Ok(message) = ToClient::decode(packet) {
        assert_eq!(ToClient::decode(&message.encode()), Ok(message));
    }
});
